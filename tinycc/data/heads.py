"""What a model's outputs mean, and how the user's labels relate to the first."""

from dataclasses import dataclass, replace

import numpy as np

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.namespace import NUMPY
from tinycc.compiler.operators import Concat, Elementwise, Reshape, Slice, Softmax, Transpose
from tinycc.compiler.rewrite import without_dead_nodes
from tinycc.compiler.types import Array
from tinycc.data.dataset import Dataset
from tinycc.errors import TinyccError
from tinycc.passes.matching import CONVERT


def squashing_node(graph: Graph, output: Value) -> Node | None:
    """The softmax, or the logistic function of one number, that makes `output` a probability."""
    producers = graph.producers()
    while (node := producers.get(output)) and (node.op == CONVERT or isinstance(node.op, Reshape)):
        output = node.inputs[0]
    if node and node.op == Elementwise("logistic") and output.type.size == 1:
        return node
    return node if node and isinstance(node.op, Softmax) else None


def before_probabilities(graph: Graph) -> Graph:
    """The graph with logits in place of each output that is a probability."""
    outputs = [node.inputs[0] if (node := squashing_node(graph, x)) else x for x in graph.outputs]
    return without_dead_nodes(replace(graph, outputs=outputs))


def probability_mask(graph: Graph, output: Value) -> Array:
    """Which elements of `output` come from a logistic function or a softmax, or are products of such."""
    masks: dict[Value, Array] = {}
    for node in graph.nodes:
        op, shape = node.op, node.output.type.shape
        if op == Elementwise("logistic") or (isinstance(op, Softmax) and not op.log):
            masks[node.output] = np.ones(shape, bool)
        elif any(x in masks for x in node.inputs):
            operands = [masks.get(x, np.zeros(x.type.shape, bool)) for x in node.inputs]
            if op in (CONVERT, Elementwise("mul")):
                masks[node.output] = np.all(np.broadcast_arrays(*operands), axis=0)
            elif isinstance(op, Concat | Reshape | Slice | Transpose):
                masks[node.output] = op.evaluate(NUMPY, operands, node.signature)
    return np.asarray(masks.get(output, np.zeros(output.type.shape, bool)))


def class_axis(graph: Graph, output: int = 0) -> int:
    """The length of an output's last axis that is longer than 1."""
    return next((length for length in reversed(graph.outputs[output].type.shape) if length > 1), 1)


def predicted_classes(scores: Array, width: int) -> Array:
    """One class for every `width` real outputs. A lone output is the probability of class 1."""
    return scores.reshape(-1, width).argmax(axis=1) if width > 1 else (scores.reshape(-1) > 0.5).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Labels:
    """For each row of a data set: classes, one for every `width` outputs; or with no `width`, the outputs wanted."""

    values: Array
    width: int | None

    @property
    def classes(self) -> int:
        """A lone output tells two apart."""
        return max(self.width or 0, 2)

    @classmethod
    def of(cls, graph: Graph, data: Dataset) -> "Labels | None":
        if data.labels is None:
            return None
        output, width = graph.outputs[0], class_axis(graph)
        values = data.labels.reshape(len(data.labels), -1)
        if not np.isfinite([values.min(), values.max()]).all():
            raise TinyccError(f"the labels in {data.name} hold NaN or infinity; remove those samples")
        is_yes_or_no = width == 1 and squashing_node(graph, output) is not None
        if values.shape[1] == output.type.size and not is_yes_or_no:
            rows = values.reshape(len(values), -1, width)
            is_one_hot = width > 1 and all(map(_is_one_hot, rows))
            return cls(rows.argmax(axis=2), width) if is_one_hot else cls(values, None)
        if values.shape[1] * width != output.type.size:
            raise TinyccError(
                f"{data.name} has {values.shape[1]} labels a sample, which do not fit the model's output, a "
                f"{output.type}; give a class number or the whole output for each sample"
            )
        _check_classes(data, values, cls(values, width).classes)
        return cls(values.astype(np.int64), width)


def _is_one_hot(rows: Array) -> bool:
    return bool(((rows == 1).sum(axis=1) == 1).all() and np.count_nonzero(rows) == len(rows))


def _check_classes(data: Dataset, values: Array, classes: int) -> None:
    if (wrong := values[(values % 1 != 0) | (values < 0) | (values >= classes)]).size:
        raise TinyccError(
            f"{data.name} has the label {wrong[0]}, but the model's classes are 0 to {classes - 1}; "
            "number the classes as the model does"
        )
    if data.class_names and len(data.class_names) != classes:
        raise TinyccError(
            f"{data.name} names {len(data.class_names)} classes and the model has {classes}, so it is "
            "unclear which is which; give every class, or label them by number"
        )

"""The loss that fine-tuning lowers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import tensorflow as tf

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.namespace import Tensor
from tinycc.compiler.operators import Softmax
from tinycc.compiler.operators.movement import Movement
from tinycc.compression.simulation import run_batch
from tinycc.data.heads import Labels, before_probabilities, squashing_node

HINT_SHARE = 0.7
"""What the hints weigh at first, beside the outputs."""
TEMPERATURE = 3.0
"""Softens the original's probabilities, so that its second and third choices teach too."""


def waists(graph: Graph, original: Graph) -> list[Value]:
    """The tensors that both graphs have, and through which all of `graph`'s work passes, as between residual blocks."""
    graph, shared = before_probabilities(graph), original.producers()
    reads, found = Counter(x for node in graph.nodes for x in node.inputs if not x.is_constant), []
    live = {x for x in graph.sources if reads[x]}
    for node in graph.nodes:
        reads.subtract(node.inputs)
        live = {x for x in (*live, *node.outputs) if reads[x] > 0 or x in graph.outputs}
        is_real = node.output.type.quant or node.output.type.dtype.is_float
        if live == {node.output} and node.output in shared and is_real and not isinstance(node.op, Movement):
            found.append(node.output)
    return [x for x in found if x not in graph.outputs]


class TrainingLoss:
    """The first output learns the labels, if there are any. All else learns the original model's outputs.

    `hints` are inner tensors that learn the original's too. They teach much at first, and fade so as to cost nothing.
    """

    def __init__(self, original: Graph, labels: Labels | None, hints: Sequence[Value] = ()) -> None:
        self.original, self.labels, self.hints = original, labels, hints
        self.heads = [squashing_node(original, output) for output in original.outputs]

    def __call__(
        self,
        graph: Graph,
        trained: Mapping[Node, Sequence[Tensor]],
        inputs: Sequence[Tensor],
        wanted: Tensor,
        share_left: Tensor = 0.0,
    ) -> Tensor:
        """The mean over a batch, with that share of the training still to come."""
        outputs, taught = (
            run_batch(replace(each, outputs=[*each.outputs, *self.hints]), inputs, parameters)
            for each, parameters in ((graph, trained), (self.original, {}))
        )
        total = 0.0
        for index, (ours, theirs, head) in enumerate(zip(outputs, taught, self.heads, strict=False)):
            if index == 0 and self.labels and self.labels.width:
                total += _classification(_logits(ours, head), _logits(theirs, head), wanted, self.labels.classes)
            elif index == 0 and self.labels:
                values = tf.nn.softmax(_logits(ours, head)) if head else ours
                total += _relative_error(tf.reshape(values, tf.shape(wanted)), wanted)
            elif head:
                total += tf.reduce_mean(_distillation(_logits(ours, head), _logits(theirs, head)))
            elif ours.dtype.is_floating:
                total += _relative_error(ours, theirs)
        if not self.hints:
            return total
        hinted = sum(map(_relative_error, outputs[len(self.heads) :], taught[len(self.heads) :]))
        return total + HINT_SHARE * share_left * hinted * tf.stop_gradient(total / (hinted + 1e-20))


def _logits(x: Tensor, head: Node | None) -> Tensor:
    """A logistic function is a softmax of two classes, in which the first has the logit 0."""
    if head is None:
        return x
    return x * head.op.beta if isinstance(head.op, Softmax) else tf.stack([tf.zeros_like(x), x], axis=-1)


def _classification(ours: Tensor, theirs: Tensor, wanted: Tensor, classes: int) -> Tensor:
    ours, theirs, wanted = tf.reshape(ours, (-1, classes)), tf.reshape(theirs, (-1, classes)), tf.reshape(wanted, (-1,))
    missed = tf.nn.sparse_softmax_cross_entropy_with_logits(wanted, ours)
    # The original's doubts are worth learning only where it is right, or new data could not correct it.
    is_right = tf.cast(tf.argmax(theirs, axis=-1) == wanted, tf.float32)
    return tf.reduce_mean(missed + is_right * _distillation(ours, theirs))


def _distillation(ours: Tensor, theirs: Tensor) -> Tensor:
    ours, theirs = (tf.nn.log_softmax(x / TEMPERATURE) for x in (ours, theirs))
    return TEMPERATURE**2 * tf.reduce_sum(tf.exp(theirs) * (theirs - ours), axis=-1)


def _relative_error(ours: Tensor, wanted: Tensor) -> Tensor:
    return tf.reduce_mean(tf.square(ours - wanted)) / (tf.reduce_mean(tf.square(wanted)) + 1e-20)

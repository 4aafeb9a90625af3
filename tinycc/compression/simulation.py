"""Runs a graph in TensorFlow on real numbers, rounding them where its integers would, so that it can be trained."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import tensorflow as tf

from tinycc.compiler.fixed_point import dequantize
from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.interpreter import execute
from tinycc.compiler.namespace import Namespace, Tensor
from tinycc.compiler.operators import Conv, Operator, Pad, Scan, Signature
from tinycc.compiler.operators.movement import Movement
from tinycc.compiler.types import DType, TensorType
from tinycc.compression.layers import layers_of
from tinycc.compression.tensorflow_namespace import TENSORFLOW
from tinycc.data.dataset import real
from tinycc.data.heads import before_probabilities

Compute = Callable[[Operator, Sequence[Tensor]], list[Tensor]]
Around = Callable[[Node, Sequence[Tensor], Compute], list[Tensor]]
"""Gives a node's results from its operands, for which it may call `compute(node.op, operands)`."""


@dataclass(frozen=True)
class _Intercepted(Operator):
    node: Node
    around: Around

    def evaluate_all(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> list[Tensor]:
        return self.around(self.node, operands, lambda op, given: op.evaluate_all(xp, given, signature))


def _intercepted(graph: Graph, around: Around, retype: Callable[[Value], Value]) -> Graph:
    """A graph, only for running, in which `around` computes each node but the loops, and values are `retype`d."""

    def copy(node: Node) -> Node:
        op: Operator = _Intercepted(node, around)
        if isinstance(node.op, Scan):
            op = replace(node.op, body=_intercepted(node.op.body, around, retype))
        return Node(op, tuple(map(retype, node.inputs)), tuple(map(retype, node.outputs)))

    return Graph(list(map(retype, graph.sources)), list(map(copy, graph.nodes)), list(map(retype, graph.results)))


@dataclass(frozen=True)
class _LibraryConv(Conv):
    """TensorFlow's own convolutions are several times as fast as sums of taps, but only the usual kinds train."""

    def contract(self, xp: Namespace, x: Tensor, weights: Tensor, signature: Signature) -> Tensor:
        (outputs, height, width, depth), channels = signature.inputs[1].shape, signature.input.shape[3]
        (down, across), pads = self.window.strides, [(0, 0), *self.window.pads, (0, 0)]
        filters = tf.transpose(weights, (1, 2, 3, 0))
        if self.window.dilations == (1, 1) and depth == channels:
            return tf.nn.conv2d(x, filters, (down, across), pads)
        if self.window.dilations == (1, 1) and depth == 1 and down == across:
            filters = tf.reshape(filters, (height, width, channels, outputs // channels))
            return tf.nn.depthwise_conv2d(tf.pad(x, pads), filters, (1, down, across, 1), "VALID")
        return super().contract(xp, x, weights, signature)


def straight_through(x: Tensor, rounded: Tensor) -> Tensor:
    """`rounded`, with the gradient of `x`."""
    return x + tf.stop_gradient(rounded - x)


def run_batch(graph: Graph, inputs: Sequence[Tensor], trained: Mapping[Node, Sequence[Tensor]]) -> list[Tensor]:
    """The real outputs before any softmax, with a first axis of samples. `trained` holds weights and biases."""
    parameters = {
        node: trained.get(node) or [layer.real_weights, layer.real_bias.astype(np.float32)]
        for node, layer in layers_of(graph).items()
    }

    def around(node: Node, operands: Sequence[Tensor], compute: Compute) -> list[Tensor]:
        op, type = node.op, node.output.type
        if isinstance(op, Pad) and type.quant:
            op = replace(op, fill=(op.fill - type.zero_point) * type.scale)
        if isinstance(op, Conv):
            op = _LibraryConv(op.clamp, op.window)
        given = [operands[0], *parameters[node]] if node in parameters else operands
        (result,) = compute(op, list(map(tf.convert_to_tensor, given)))
        return [result if isinstance(op, Movement) else _as_stored(result, type)]

    twin = _intercepted(before_probabilities(graph), around, cache(_as_real))
    given = [_as_stored(x, port.type) for x, port in zip(inputs, graph.inputs, strict=True)]
    starts = real([state.initial for state in graph.states], [state.value for state in graph.states])

    def run(sample: list[Tensor]) -> list[Tensor]:
        sources = dict(zip(twin.inputs, [*sample, *map(tf.constant, starts)], strict=True))
        return execute(twin, sources, TENSORFLOW)[: len(graph.outputs)]

    return list(tf.vectorized_map(run, given))


def _as_stored(x: Tensor, type: TensorType) -> Tensor:
    """Real numbers as they come back from being stored in `type`."""
    if not type.quant:
        return x
    low, high = ((bound - type.zero_point) * type.scale for bound in type.dtype.bounds)
    x = tf.clip_by_value(x, low, high)
    return straight_through(x, tf.round(x / type.scale) * type.scale)


def _as_real(value: Value) -> Value:
    if not value.type.quant:
        return value
    data = None if value.data is None else dequantize(value.data, value.type)
    return Value(value.name, TensorType(value.type.shape, DType.FLOAT32), data)

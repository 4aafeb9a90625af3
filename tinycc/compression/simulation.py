"""Runs a graph in TensorFlow on real numbers, rounding them where its integers would, so that it can be trained."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tinycc.compiler.fixed_point import dequantize
from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.interpreter import execute
from tinycc.compiler.namespace import Tensor
from tinycc.compiler.operators import Pad
from tinycc.compiler.operators.movement import Movement
from tinycc.compiler.types import DType, TensorType
from tinycc.compression.layers import layers_of
from tinycc.compression.tensorflow_namespace import TENSORFLOW
from tinycc.compression.tracing import Compute, intercept
from tinycc.data.dataset import real
from tinycc.data.heads import before_probabilities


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
        given = [operands[0], *parameters[node]] if node in parameters else operands
        (result,) = compute(op, list(map(tf.convert_to_tensor, given)))
        return [result if isinstance(op, Movement) else _as_stored(result, type)]

    twin = intercept(before_probabilities(graph), around, _as_real)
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

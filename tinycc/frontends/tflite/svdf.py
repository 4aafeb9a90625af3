"""SVDF, the streaming layer of keyword spotters."""

import numpy as np

from tinycc.compiler.fixed_point import NO_CLAMP, Clamp
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Dense, Elementwise, Transpose
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType, Quantization
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import linear, reductions, shapes, windows
from tinycc.frontends.tflite.constants import stored_type
from tinycc.frontends.tflite.contraction import bias_of, weights_of
from tinycc.frontends.tflite.layer import Layer, Lowering, element_type
from tinycc.frontends.tflite.recurrent import STATE, activation_of, read_state


def _svdf(layer: Layer) -> Value:
    """Each filter's feature joins those of the last runs; a unit is `rank` filters' weighted sums over that memory."""
    x, builder, rank = layer.input(), layer.builder, layer.option("rank")
    features, by_time = weights_of(layer, 1, 2), weights_of(layer, 2, 2)
    filters, memory = by_time.type.shape
    require(x.type.rank == 2 and rank > 0 and filters % rank == 0, f"{filters} filters do not have the rank {rank}")
    newest = linear.dense(builder, x, features) if x.type.dtype.is_float else _integer_features(layer, features)
    history = shapes.expand_dims(builder, newest, 1)
    if memory > 1:
        history = shapes.concat(builder, [read_state(layer, STATE, (x.type.shape[0], memory - 1, filters)), history], 1)
        layer.variables.assign(layer.tensor(STATE), shapes.index_axis(builder, history, 1, slice(1, None)))
    if x.type.dtype.is_float:
        return activation_of(layer)(builder, _as_convolution(layer, history, by_time, NO_CLAMP))
    if history.type.dtype == by_time.type.dtype == DType.INT8:
        return _as_convolution(layer, history, by_time, layer.clamp())
    return _as_products(layer, history, by_time)


def _as_convolution(layer: Layer, history: Value, by_time: Value, clamp: Clamp) -> Value:
    """With a group for each unit, and a window as long as the memory."""
    builder, memory = layer.builder, by_time.type.shape[1]
    weights = shapes.move_axis(builder, shapes.reshape(builder, by_time, (-1, layer.option("rank"), memory)), 1, 2)
    bias = bias_of(layer, 3, history, weights)
    sums = windows.conv(builder, history, weights, bias, clamp=clamp, quant=layer.result.quant)
    return shapes.squeeze(builder, sums, [1])


def _as_products(layer: Layer, history: Value, by_time: Value) -> Value:
    """For int16 weights, which no convolution takes."""
    builder, (batch, memory, _) = layer.builder, history.type.shape
    steps = layer.in_steps(history), layer.in_steps(layer.fold(Transpose((1, 0)), by_time))
    products = layer.with_quant(layer.apply(Elementwise("mul"), *steps, like=element_type(DType.INT32, 1.0)), None)
    by_unit = shapes.reshape(builder, products, (batch, memory, -1, layer.option("rank")))
    sums = reductions.reduce(builder, by_unit, "sum", (1, 3))
    if layer.has(3):
        sums = builder.elementwise("add", sums, bias_of(layer, 3, history, by_time))
    # Multiplying by one step of the weights applies the product of two scales, which no single float32 holds.
    step = Value.constant(np.ones((), np.int8), quant=Quantization.per_tensor(by_time.type.scale))
    sums = layer.with_quant(sums, Quantization.per_tensor(history.type.scale))
    return layer.apply(Elementwise("mul", clamp=layer.clamp()), sums, step)


def _integer_features(layer: Layer, weights: Value) -> Value:
    x, state = layer.input(), stored_type(layer.tensor(STATE))
    require(x.type.dtype == DType.INT8 and state.quant, f"it cannot keep the features of {x.type} as {state}")
    verify_type(state)
    bias = linear.bias_or_zeros(x, weights, None)
    steps = layer.apply(Dense(), x, weights, bias, like=element_type(state.dtype, state.scale))
    if state.zero_point:  # TFLM saturates first, and then adds the zero point, which may wrap.
        steps = layer.builder.elementwise("add", layer.with_quant(steps, None), state.zero_point)
    return layer.with_quant(steps, state.quant)


LOWERINGS: dict[str, Lowering] = {"SVDF": _svdf}

"""SVDF, the streaming layer of keyword spotters."""

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Dense, Elementwise, Transpose
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType, Quantization
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import linear, reductions, shapes
from tinycc.frontends.tflite.constants import stored_type
from tinycc.frontends.tflite.contraction import bias_of, weights_of
from tinycc.frontends.tflite.layer import Layer, Lowering, element_type
from tinycc.frontends.tflite.recurrent import STATE, activation_of, read_state


def _svdf(layer: Layer) -> Value:
    """Each filter's feature joins those of the last runs; a unit is `rank` filters' weighted sums over that memory."""
    x, builder, rank = layer.input(), layer.builder, layer.option("rank")
    features, by_time = weights_of(layer, 1, 2), layer.fold(Transpose((1, 0)), weights_of(layer, 2, 2))
    memory, filters = by_time.type.shape
    require(x.type.rank == 2 and rank > 0 and filters % rank == 0, f"{filters} filters do not have the rank {rank}")
    newest = linear.dense(builder, x, features) if x.type.dtype.is_float else _integer_features(layer, features)
    history = shapes.expand_dims(builder, newest, 1)
    if memory > 1:
        history = shapes.concat(builder, [read_state(layer, STATE, (x.type.shape[0], memory - 1, filters)), history], 1)
        layer.variables.assign(layer.tensor(STATE), shapes.index_axis(builder, history, 1, slice(1, None)))

    def unit_sums(products: Value) -> Value:
        by_unit = shapes.reshape(builder, products, (x.type.shape[0], memory, -1, rank))
        sums = reductions.reduce(builder, by_unit, "sum", (1, 3))
        return builder.elementwise("add", sums, bias_of(layer, 3, x, by_time)) if layer.has(3) else sums

    if x.type.dtype.is_float:
        return activation_of(layer)(builder, unit_sums(builder.elementwise("mul", history, by_time)))
    steps = layer.in_steps(history), layer.in_steps(by_time)
    products = layer.apply(Elementwise("mul"), *steps, like=element_type(DType.INT32, 1.0))
    # Multiplying by one step of the weights applies the product of two scales, which no single float32 holds.
    sums = layer.with_quant(unit_sums(layer.with_quant(products, None)), Quantization.per_tensor(history.type.scale))
    step = Value.constant(np.ones((), np.int8), quant=Quantization.per_tensor(by_time.type.scale))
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

"""Pools, reductions, normalizations and softmax."""

from functools import partial
from typing import Literal

from tinycc.compiler.fixed_point import NO_CLAMP
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Elementwise, Softmax
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType, Quantization
from tinycc.frontends.lowering import normalization, ordering, reductions, windows
from tinycc.frontends.tflite.constants import stored_type
from tinycc.frontends.tflite.contraction import padding_of, strides_of
from tinycc.frontends.tflite.elementwise import centred_steps, requantize_sum
from tinycc.frontends.tflite.layer import CONVERT, Layer, Lowering, element_type

STEPS = Quantization.per_tensor(1.0)


def _pool(layer: Layer, kind: Literal["max", "average"], x: Value, quant: Quantization | None) -> Value:
    size = layer.option("filter_height"), layer.option("filter_width")
    return windows.pool(layer.builder, x, kind, size, strides_of(layer), padding_of(layer), layer.clamp(), quant)


def _average_pool(layer: Layer) -> Value:
    """A uint8 one stays unsigned, because halves round away from the stored zero."""
    return _pool(layer, "average", layer.stored_input(), layer.stored_result.quant)


def _l2_pool(layer: Layer) -> Value:
    require(layer.result.dtype.is_float, "it takes only float input")
    size = layer.option("filter_height"), layer.option("filter_width")
    squares = layer.builder.elementwise("square", layer.input())
    mean = windows.pool(layer.builder, squares, "average", size, strides_of(layer), padding_of(layer))
    return layer.builder.elementwise("sqrt", mean, clamp=layer.clamp())


def _reduce(layer: Layer, kind: reductions.ReduceKind, x: Value | None = None) -> Value:
    x = x or layer.input()
    axes = layer.ints(1) if x.type.rank else ()  # A scalar has any axis.
    quant = layer.result.quant if kind in ("mean", "sum") else None
    return reductions.reduce(layer.builder, x, kind, axes, layer.option("keep_dims"), quant)


def _product(layer: Layer) -> Value:
    if not layer.input().type.quant:
        return _reduce(layer, "prod")
    reals = layer.apply(CONVERT, layer.input(), like=element_type(DType.FLOAT32))
    return layer.apply(CONVERT, _reduce(layer, "prod", reals))


def _arg_reduce(layer: Layer, kind: Literal["max", "min"]) -> Value:
    return reductions.arg_reduce(layer.builder, layer.input(), kind, layer.scalar(1), dtype=layer.result.dtype)


def _top_k(layer: Layer) -> list[Value]:
    require(len(layer.operator.outputs) == 2, "it must have 2 results")
    values, positions = ordering.top_k(layer.builder, layer.input(), layer.scalar(1))
    wanted = stored_type(layer.operator.outputs[1])
    return [values, positions if wanted.dtype == DType.INT32 else layer.apply(CONVERT, positions, like=wanted)]


def _l2_normalization(layer: Layer) -> Value:
    require(layer.clamp() == NO_CLAMP, "it cannot have a fused activation")
    x, builder = layer.input(), layer.builder
    if x.type.dtype.is_float:
        total = reductions.reduce(builder, builder.elementwise("square", x), "sum", [-1], keep_axes=True)
        return builder.elementwise("div_sqrt", x, total)
    require(x.type.dtype == DType.INT8, f"it cannot normalize {x.type}")
    x = layer.in_steps(x)  # The scale cancels.
    squares = layer.apply(Elementwise("mul"), x, x, like=element_type(DType.INT32, 1.0))
    total = reductions.reduce(builder, layer.with_quant(squares, None), "sum", [-1], keep_axes=True)
    return layer.apply(Elementwise("div_sqrt"), x, layer.with_quant(total, STEPS))


def _cumsum(layer: Layer) -> Value:
    x, flags = layer.input(), (bool(layer.option("exclusive")), bool(layer.option("reverse")))
    terms = centred_steps(layer, x) if x.type.quant else x
    sums = ordering.cumulative_sum(layer.builder, terms, layer.scalar(1), *flags)
    return requantize_sum(layer, sums, x.type.scale) if x.type.quant else sums


def _local_response_normalization(layer: Layer) -> Value:
    size, constants = 2 * layer.option("radius") + 1, map(layer.option, ("bias", "alpha", "beta"))
    return normalization.local_response_norm(layer.builder, layer.input(), size, *constants)


LOWERINGS: dict[str, Lowering] = {
    "ARG_MAX": partial(_arg_reduce, kind="max"),
    "ARG_MIN": partial(_arg_reduce, kind="min"),
    "AVERAGE_POOL_2D": _average_pool,
    "CUMSUM": _cumsum,
    "L2_NORMALIZATION": _l2_normalization,
    "L2_POOL_2D": _l2_pool,
    "LOCAL_RESPONSE_NORMALIZATION": _local_response_normalization,
    "LOG_SOFTMAX": lambda layer: layer.apply(Softmax(log=True), layer.input()),
    "MAX_POOL_2D": lambda layer: _pool(layer, "max", layer.input(), layer.result.quant),
    "MEAN": partial(_reduce, kind="mean"),
    "REDUCE_ALL": partial(_reduce, kind="min"),
    "REDUCE_ANY": partial(_reduce, kind="max"),
    "REDUCE_MAX": partial(_reduce, kind="max"),
    "REDUCE_MIN": partial(_reduce, kind="min"),
    "REDUCE_PROD": _product,
    "SOFTMAX": lambda layer: layer.apply(Softmax(layer.option("beta")), layer.input()),
    "SUM": partial(_reduce, kind="sum"),
    "TOPK_V2": _top_k,
}

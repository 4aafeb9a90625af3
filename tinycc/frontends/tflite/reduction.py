"""Pools, reductions, normalizations and softmax."""

from typing import Literal

import numpy as np

from tinycc.compiler.fixed_point import NO_CLAMP
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Elementwise, Softmax
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType, Quantization
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import linear, reductions, shapes, windows
from tinycc.frontends.tflite.contraction import padding_of, strides_of
from tinycc.frontends.tflite.layer import Layer, Lowering, element_type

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


def _reduce(kind: reductions.ReduceKind) -> Lowering:
    def lowering(layer: Layer) -> Value:
        quant = layer.result.quant if kind in ("mean", "sum") else None
        return reductions.reduce(layer.builder, layer.input(), kind, layer.ints(1), layer.option("keep_dims"), quant)

    return lowering


def _arg_reduce(kind: Literal["max", "min"]) -> Lowering:
    return lambda layer: reductions.arg_reduce(
        layer.builder, layer.input(), kind, layer.scalar(1), dtype=layer.result.dtype
    )


def _l2_normalization(layer: Layer) -> Value:
    require(layer.clamp() == NO_CLAMP, "it cannot have a fused activation")
    x, builder = layer.input(), layer.builder
    if x.type.dtype.is_float:
        return builder.elementwise(
            "div_sqrt", x, reductions.reduce(builder, builder.elementwise("square", x), "sum", [-1], True)
        )
    require(x.type.dtype == DType.INT8, f"it cannot normalize {x.type}")
    x = layer.in_steps(x)  # The scale cancels.
    squares = layer.apply(Elementwise("mul"), x, x, like=element_type(DType.INT32, 1.0))
    total = reductions.reduce(builder, layer.with_quant(squares, None), "sum", [-1], True)
    return layer.apply(Elementwise("div_sqrt"), x, layer.with_quant(total, STEPS))


def _band_sums(layer: Layer, x: Value, first: int, last: int) -> Value:
    """Along the last axis, the sum of the elements from `first` to `last` places on from each."""
    require(x.type.dtype.is_float and x.type.rank, "it takes only float input")
    length = x.type.shape[-1]
    verify_type(x.type.with_shape((length, length)))
    band = np.tri(length, k=min(last, length), dtype=np.float32) - np.tri(
        length, k=max(first, -length) - 1, dtype=np.float32
    )
    return linear.dense(
        layer.builder, x, layer.session.once(("band", length, first, last), lambda: Value.constant(band))
    )


def _cumsum(layer: Layer) -> Value:
    axis, skipped = layer.scalar(1), int(layer.option("exclusive"))
    x = shapes.move_axis(layer.builder, layer.input(), axis, -1)
    band = (skipped, x.type.size) if layer.option("reverse") else (-x.type.size, -skipped)
    return shapes.move_axis(layer.builder, _band_sums(layer, x, *band), -1, axis)


def _local_response_normalization(layer: Layer) -> Value:
    x, radius, builder = layer.input(), layer.option("radius"), layer.builder
    require(radius >= 0, "its radius is negative")
    sums = _band_sums(layer, builder.elementwise("square", x), -radius, radius)
    base = builder.elementwise("add", builder.elementwise("mul", sums, layer.option("alpha")), layer.option("bias"))
    return builder.elementwise("mul", x, builder.elementwise("pow", base, -layer.option("beta")))


LOWERINGS: dict[str, Lowering] = {
    "ARG_MAX": _arg_reduce("max"),
    "ARG_MIN": _arg_reduce("min"),
    "AVERAGE_POOL_2D": _average_pool,
    "CUMSUM": _cumsum,
    "L2_NORMALIZATION": _l2_normalization,
    "L2_POOL_2D": _l2_pool,
    "LOCAL_RESPONSE_NORMALIZATION": _local_response_normalization,
    "LOG_SOFTMAX": lambda layer: layer.apply(Softmax(log=True), layer.input()),
    "MAX_POOL_2D": lambda layer: _pool(layer, "max", layer.input(), layer.result.quant),
    "MEAN": _reduce("mean"),
    "REDUCE_ALL": _reduce("min"),
    "REDUCE_ANY": _reduce("max"),
    "REDUCE_MAX": _reduce("max"),
    "REDUCE_MIN": _reduce("min"),
    "REDUCE_PROD": _reduce("prod"),
    "SOFTMAX": lambda layer: layer.apply(Softmax(layer.option("beta")), layer.input()),
    "SUM": _reduce("sum"),
}

"""Operators that rearrange, repeat or resample elements, and the arithmetic on shapes that steers them."""

import math
from typing import Literal

import numpy as np
import tflite

from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Pad, Resize
from tinycc.compiler.operators.base import require
from tinycc.compiler.operators.elementwise import broadcast_shapes
from tinycc.compiler.operators.resize import FRACTION_BITS
from tinycc.compiler.types import Array, DType
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import shapes
from tinycc.frontends.tflite.layer import CONVERT, Layer, Lowering, element_type
from tinycc.frontends.tflite.scope import view


def _reshape(layer: Layer) -> Value:
    x = layer.input()
    if layer.has(1) and layer.input(1).type.rank == 1:
        shape = layer.result_shape(1)
    else:
        shape = layer.option("new_shape") or layer.result.shape
        shape = () if shape == (0,) else shape  # How old files spell a scalar.
    plain = layer.with_quant(x, None) if x.is_constant else x
    result = shapes.reshape(layer.builder, plain, shape)
    return view(layer.builder, result, layer.result.with_shape(result.type.shape))


def _concatenation(layer: Layer) -> Value:
    result = layer.result
    parts = [
        layer.apply(CONVERT, x) if x.type.quant and result.quant not in (None, x.type.quant) else x
        for x in layer.inputs()
    ]
    return layer.clamped(shapes.concat(layer.builder, parts, layer.option("axis")))


def _pad(layer: Layer) -> Value:
    x, fill = layer.input(), layer.result.zero_point
    if layer.has(2):
        given = layer.constant(2)
        require(given.type.size == 1 and given.type.dtype == x.type.dtype, f"it cannot pad {x.type} with {given.type}")
        fill = given.array.item()
    return layer.apply(Pad(layer.pairs(1, x.type.rank), fill), x)


def _mirror_pad(layer: Layer) -> Value:
    x, mode = layer.input(), layer.option("mode")
    require(mode in (tflite.MirrorPadMode.REFLECT, tflite.MirrorPadMode.SYMMETRIC), "its mode is not known")
    symmetric = mode == tflite.MirrorPadMode.SYMMETRIC
    return layer.apply(Pad(layer.pairs(1, x.type.rank), mode="symmetric" if symmetric else "reflect"), x)


def _resize(layer: Layer, kind: Literal["nearest", "bilinear"]) -> Value:
    height, width = layer.ints(1, 2)
    op = Resize(kind, (height, width), bool(layer.option("align_corners")), bool(layer.option("half_pixel_centers")))
    if kind == "nearest" or layer.tensor(0).element != "uint8":
        return layer.apply(op, layer.input())
    return _interpolate_uint8(layer, op)


def _interpolate_uint8(layer: Layer, op: Resize) -> Value:
    """TFLite does it in float and rounds up. Fixed point does the same only if it holds the weights exactly."""
    x = layer.stored_input()
    verify_type(*op.infer([x.type]))
    floats = element_type(DType.FLOAT32).with_shape(x.type.shape)
    weights = [(op.samples(axis, floats).weight, op.samples(axis, x.type).weight) for axis in (0, 1)]
    if all(np.array_equal(real * (1 << FRACTION_BITS), fixed) for real, fixed in weights):
        return layer.builder.apply(op, x)
    real = layer.builder.apply(op, layer.apply(CONVERT, layer.with_quant(x, None), like=floats))
    return layer.apply(CONVERT, real, like=element_type(DType.UINT8, 1.0))


def _block(layer: Layer) -> tuple[int, int]:
    return layer.option("block_size"), layer.option("block_size")


def _numbers(layer: Layer, numbers: Array | tuple[int, ...] | int) -> Value:
    return Value.constant(np.asarray(numbers).astype(layer.result.dtype.numpy), layer.builder.layer_name)


def _range(layer: Layer) -> Value:
    bounds = [layer.constant(index) for index in range(3)]
    require(all(value.type.size == 1 for value in bounds), "its start, limit and step must be scalars")
    start, limit, step = (value.array.item() for value in bounds)
    require(step and math.isfinite((limit - start) / step), "its range has no end")
    count = max(math.ceil((limit - start) / step), 0)
    verify_type(layer.result.with_shape((count,)))
    return _numbers(layer, start + np.arange(count) * step)


def _zeros_like(layer: Layer) -> Value:
    return shapes.broadcast(layer.builder, _numbers(layer, layer.result.zero_point), layer.input().type.shape)


def _broadcast_args(layer: Layer) -> Value:
    return _numbers(layer, broadcast_shapes(layer.ints(0), layer.ints(1)))


LOWERINGS: dict[str, Lowering] = {
    "BROADCAST_ARGS": _broadcast_args,
    "BROADCAST_TO": lambda layer: shapes.broadcast(layer.builder, layer.input(), layer.ints(1)),
    "CONCATENATION": _concatenation,
    "DEPTH_TO_SPACE": lambda layer: shapes.depth_to_space(layer.builder, layer.input(), _block(layer)),
    "EXPAND_DIMS": lambda layer: shapes.expand_dims(layer.builder, layer.input(), layer.scalar(1)),
    "FILL": lambda layer: shapes.broadcast(layer.builder, layer.input(1), layer.ints(0)),
    "MIRROR_PAD": _mirror_pad,
    "PACK": lambda layer: shapes.stack(layer.builder, layer.inputs(), layer.option("axis")),
    "PAD": _pad,
    "PADV2": _pad,
    "RANGE": _range,
    "RANK": lambda layer: _numbers(layer, layer.input().type.rank),
    "RESHAPE": _reshape,
    "RESIZE_BILINEAR": lambda layer: _resize(layer, "bilinear"),
    "RESIZE_NEAREST_NEIGHBOR": lambda layer: _resize(layer, "nearest"),
    "SHAPE": lambda layer: _numbers(layer, layer.input().type.shape),
    "SPACE_TO_DEPTH": lambda layer: shapes.space_to_depth(layer.builder, layer.input(), _block(layer)),
    "SQUEEZE": lambda layer: shapes.squeeze(layer.builder, layer.input(), layer.option("squeeze_dims") or None),
    "TILE": lambda layer: shapes.tile(layer.builder, layer.input(), layer.ints(1)),
    "TRANSPOSE": lambda layer: shapes.transpose(layer.builder, layer.input(), layer.ints(1)),
    "ZEROS_LIKE": _zeros_like,
}

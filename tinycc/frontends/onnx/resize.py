"""Lowers ONNX's Resize: to the IR's own where that samples the same positions, and otherwise to gathers."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Literal

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Resize
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, DType, Shape, TensorType
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import shapes
from tinycc.frontends.onnx.layer import Layer, Lowering, Operand
from tinycc.frontends.onnx.movement import take

Kind = Literal["nearest", "bilinear"]
POSITION_TOLERANCE = 1e-4
TIE_TOLERANCE = 1e-6
"""A position that float32 leaves this near to halfway is halfway."""

POSITIONS: dict[str, Callable[[Array, float, int], Array]] = {
    "half_pixel": lambda index, scale, length: (index + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda index, scale, length: ((index + 0.5) / scale - 0.5) * (len(index) > 1),
    "align_corners": lambda index, scale, length: index * (length - 1) / max(len(index) - 1, 1),
    "asymmetric": lambda index, scale, length: index / scale,
    "tf_half_pixel_for_nn": lambda index, scale, length: (index + 0.5) / scale,
}
"""Where in the input each position of the result lies."""

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5 - TIE_TOLERANCE),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5 + TIE_TOLERANCE),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _scales_and_shape(layer: Layer, x: TensorType) -> tuple[Array, Shape]:
    layer.choice("keep_aspect_ratio_policy", "stretch")
    axes, index = layer.integers("axes", range(x.rank)), 1 if layer.opset < 11 else 2
    scales, lengths = np.ones(x.rank, np.float32), np.array(x.shape, np.float32)
    if layer.has(3) and layer.array(3).size:
        wanted = np.array(x.shape)
        wanted[axes] = layer.array(3)
        return wanted.astype(np.float32) / lengths, tuple(wanted.tolist())
    scales[axes] = layer.array(index) if layer.has(index) else layer.reals("scales")
    return scales, tuple(map(int, scales * lengths))


def _resize(layer: Layer) -> Operand:
    x = layer.operand(0).value
    kind: Kind = "nearest" if layer.choice("mode", "nearest", "linear", "bilinear") == "nearest" else "bilinear"
    require(kind == "nearest" or x.type.dtype.is_float, "it cannot interpolate integers")
    layer.only("antialias", 0)
    layer.discard("cubic_coeff_a", "exclude_outside", "extrapolation_value")  # They concern modes that are refused.
    scales, shape = _scales_and_shape(layer, x.type)
    require(min(shape) > 0, "its result is empty")
    verify_type(x.type.with_shape(shape))
    is_old = layer.opset < 11
    locate = POSITIONS["asymmetric" if is_old else layer.choice("coordinate_transformation_mode", *POSITIONS)]
    rounding = None if is_old else layer.choice("nearest_mode", *ROUNDINGS)
    positions = []
    for length, count, scale in zip(x.type.shape, shape, scales, strict=True):
        position = np.arange(count, dtype=np.float32)
        if scale != 1:
            position = locate(position, scale, length)
        if kind == "nearest":
            position = ROUNDINGS[rounding or ("ceil" if scale < 1 else "floor")](position)
        positions.append(np.clip(position, 0, length - 1))
    builder = layer.builder
    return layer.move(lambda x: _as_image(builder, x, kind, positions) or _by_gathers(builder, x, kind, positions))


def _changed_axes(x: Value, positions: Sequence[Array]) -> list[int]:
    return [axis for axis, length in enumerate(x.type.shape) if not np.array_equal(positions[axis], range(length))]


def _as_image(builder: Builder, x: Value, kind: Kind, positions: Sequence[Array]) -> Value | None:
    changed = _changed_axes(x, positions)
    if x.type.rank not in (3, 4) or not changed:
        return None
    channel_axis = 1 if x.type.rank - 1 in changed else x.type.rank - 1
    spatial = [positions[axis] for axis in range(1, x.type.rank) if axis != channel_axis]
    if {0, channel_axis} & set(changed):
        return None
    moved = shapes.move_axis(builder, x, channel_axis, -1)
    image = moved if x.type.rank == 4 else shapes.expand_dims(builder, moved, 2)
    rows, columns, *_ = *spatial, np.zeros(1)
    for half_pixel, aligned in product((False, True), repeat=2):
        op = Resize(kind, (len(rows), len(columns)), aligned, half_pixel)
        if _samples_at(op, 0, image, rows) and _samples_at(op, 1, image, columns):
            shape = (x.type.shape[0], *map(len, spatial), x.type.shape[channel_axis])
            return shapes.move_axis(builder, builder.reshape(builder.apply(op, image), shape), -1, channel_axis)
    return None


def _samples_at(op: Resize, axis: int, image: Value, positions: Array) -> bool:
    lower, upper, weight = op.samples(axis, TensorType(image.type.shape, DType.FLOAT32))
    return np.allclose(lower + weight * (upper - lower), positions, rtol=0, atol=POSITION_TOLERANCE)


def _by_gathers(builder: Builder, x: Value, kind: Kind, positions: Sequence[Array]) -> Value:
    for axis in _changed_axes(x, positions):
        position = positions[axis]
        below = take(builder, x, axis, np.floor(position).astype(np.int64))
        if kind == "bilinear":
            above = take(builder, x, axis, np.ceil(position).astype(np.int64))
            weight = (position % 1).reshape(-1, *[1] * (x.type.rank - 1 - axis))
            rise = builder.elementwise("mul", builder.elementwise("sub", above, below), weight)
            below = builder.elementwise("add", below, rise)
        x = below
    return x


LOWERINGS: dict[str, Lowering] = {"Resize": _resize, "Upsample": _resize}

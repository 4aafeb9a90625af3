"""Lowers ONNX's Resize: to the IR's own where that samples the same positions, and otherwise to gathers."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Resize
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, DType, Quantization, Shape, TensorType
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import shapes
from tinycc.frontends.lowering.indexing import take
from tinycc.frontends.onnx.layer import CONVERT, Layer, Lowering, Operand, relabel

Kind = Literal["nearest", "bilinear", "cubic"]
KINDS: dict[str, Kind] = {"nearest": "nearest", "linear": "bilinear", "bilinear": "bilinear", "cubic": "cubic"}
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


class Tap(NamedTuple):
    """For each position of the result along one axis, an element of the input and its share."""

    indices: Array
    weights: Array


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


def _positions(layer: Layer, kind: Kind) -> list[Array]:
    """For each axis. Those of a nearest-neighbour resize are whole."""
    x, is_old = layer.operand(0).value.type, layer.opset < 11
    scales, shape = _scales_and_shape(layer, x)
    require(min(shape) > 0, "its result is empty")
    verify_type(TensorType(shape, DType.FLOAT32))
    locate = POSITIONS["asymmetric" if is_old else layer.choice("coordinate_transformation_mode", *POSITIONS)]
    rounding = None if is_old else layer.choice("nearest_mode", *ROUNDINGS)
    positions = []
    for length, count, scale in zip(x.shape, shape, scales, strict=True):
        position = np.arange(count, dtype=np.float32)
        if scale != 1:
            position = locate(position, scale, length)
        if kind == "nearest":
            position = ROUNDINGS[rounding or ("ceil" if scale < 1 else "floor")](position)
        positions.append(position if kind == "cubic" else np.clip(position, 0, length - 1))
    return positions


def _resize(layer: Layer) -> Operand:
    layer.only("antialias", 0)
    layer.discard("extrapolation_value")  # It concerns tf_crop_and_resize, which is refused.
    builder, kind = layer.builder, KINDS[layer.choice("mode", *KINDS)]
    sharpness, excludes_outside = layer.real("cubic_coeff_a", -0.75), layer.flag("exclude_outside")
    positions = _positions(layer, kind)

    def resample(x: Value) -> Value:
        if kind != "cubic" and (image := _as_image(builder, x, kind, positions)):
            return image
        for axis in _changed_axes(x, positions):
            if kind == "cubic":
                taps = _cubic_taps(positions[axis], x.type.shape[axis], sharpness, excludes_outside)
                x = _weighted_sum(builder, x, axis, taps)
            elif kind == "bilinear":
                x = _weighted_sum(builder, x, axis, _linear_taps(positions[axis]))
            else:
                x = take(builder, x, axis, Value.constant(positions[axis].astype(np.int64)))
        return x

    if kind == "nearest" or layer.operand(0).value.type.dtype.is_float:
        return layer.move(resample)
    return layer.move(lambda x: _in_floats(builder, x, resample))


def _in_floats(builder: Builder, x: Value, change: Callable[[Value], Value]) -> Value:
    """A change to integers, between conversions that the passes fuse with it."""
    require(x.type.dtype in (DType.INT8, DType.UINT8, DType.INT16), f"it cannot interpolate {x.type.dtype}")
    quant = x.type.quant or Quantization.per_tensor(1)
    real = builder.apply(CONVERT, relabel(builder, x, quant), dtype=DType.FLOAT32)
    return relabel(builder, builder.apply(CONVERT, change(real), dtype=x.type.dtype, quant=quant), x.type.quant)


def _changed_axes(x: Value, positions: Sequence[Array]) -> list[int]:
    return [axis for axis, length in enumerate(x.type.shape) if not np.array_equal(positions[axis], range(length))]


def _as_image(
    builder: Builder, x: Value, kind: Literal["nearest", "bilinear"], positions: Sequence[Array]
) -> Value | None:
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


def _linear_taps(position: Array) -> list[Tap]:
    return [Tap(np.floor(position), 1 - position % 1), Tap(np.ceil(position), position % 1)]


def _cubic_taps(position: Array, length: int, sharpness: float, excludes_outside: bool) -> list[Tap]:
    """Keys's kernel, over the four nearest elements."""
    indices = np.floor(position) + np.arange(-1, 3)[:, None]
    distances = np.abs(indices - position)
    near = ((sharpness + 2) * distances - (sharpness + 3)) * distances**2 + 1
    far = sharpness * (distances - 1) * (distances - 2) ** 2
    weights = np.where(distances <= 1, near, far)
    if excludes_outside:
        weights *= (indices >= 0) & (indices < length)
        weights /= weights.sum(axis=0)
    return list(map(Tap, np.clip(indices, 0, length - 1), weights))


def _weighted_sum(builder: Builder, x: Value, axis: int, taps: Sequence[Tap]) -> Value:
    def term(tap: Tap) -> Value:
        elements = take(builder, x, axis, Value.constant(tap.indices.astype(np.int64)))
        return builder.elementwise("mul", elements, tap.weights.reshape(-1, *[1] * (x.type.rank - 1 - axis)))

    return reduce(partial(builder.elementwise, "add"), map(term, taps))


LOWERINGS: dict[str, Lowering] = {"Resize": _resize, "Upsample": _resize}

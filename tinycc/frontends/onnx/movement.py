"""Lowers the ONNX operators that select, join and rearrange elements."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Gather, Pad
from tinycc.compiler.operators.base import require
from tinycc.compiler.operators.window import Pair
from tinycc.compiler.types import Array, DType, Shape, TensorType
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import shapes
from tinycc.frontends.onnx.layer import UNSIGNED_OFFSET, Layer, Lowering, Operand

PAD_MODES: tuple[Literal["constant", "reflect", "edge", "wrap"], ...] = ("constant", "reflect", "edge", "wrap")


def _slice(layer: Layer) -> Operand:
    x = layer.operand(0).value
    starts, ends = layer.integers("starts", index=1), layer.integers("ends", index=2)
    axes, steps = layer.integers("axes", range(len(starts)), index=3), layer.integers("steps", [1] * len(starts), 4)
    key = [slice(None)] * x.type.rank
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        key[axis] = slice(max(start, -x.type.shape[axis]), end, step)
    return layer.move(lambda x: _constant_if_empty(shapes.index(layer.builder, x, key)))


def _constant_if_empty(x: Value) -> Value:
    return x if x.type.size else Value.constant(np.zeros(x.type.shape, x.type.dtype.numpy), quant=x.type.quant)


def _split(layer: Layer) -> list[Operand]:
    x = layer.operand(0)
    axis, count = layer.axis(x.value.type.rank, 0), layer.integer("num_outputs", layer.output_count)
    require(count == layer.output_count, f"it has {layer.output_count} outputs, not {count}")
    sizes = layer.integers("split", [math.ceil(x.value.type.shape[axis] / count)] * (count - 1) + [-1], index=1)
    return [Operand(_constant_if_empty(part), x.shifted) for part in shapes.split(layer.builder, x.value, axis, sizes)]


def concat(layer: Layer) -> Operand:
    operands = [layer.operand(index) for index in range(len(layer.inputs))]
    alike = len({(x.value.type.quant, x.shifted) for x in operands}) == 1
    values = [x.value for x in operands] if alike else layer.all_inputs()
    joined = shapes.concat(layer.builder, values, layer.integer("axis", 1 if layer.opset < 4 else None))
    return Operand(joined, alike and operands[0].shifted)


def _pad(layer: Layer) -> Operand:
    builder, x = layer.builder, layer.operand(0)
    rank, widths = x.value.type.rank, layer.integers("paddings" if layer.opset < 2 else "pads", index=1)
    axes, pairs = layer.integers("axes", range(rank), index=3), [(0, 0)] * rank
    for axis, before, after in zip(axes, widths[: len(axes)], widths[len(axes) :], strict=True):
        pairs[axis] = before, after
    fill = layer.array(2).item() if layer.has(2) else layer.real("value", 0)
    fill = fill if x.value.type.dtype.is_float else int(fill) - UNSIGNED_OFFSET * x.shifted
    mode = layer.choice("mode", *PAD_MODES)
    cropped = shapes.pad_or_crop(builder, x.value, [(min(before, 0), min(after, 0)) for before, after in pairs])
    pads = tuple((max(before, 0), max(after, 0)) for before, after in pairs)
    if mode == "wrap":
        return Operand(_wrap(builder, cropped, pads), x.shifted)
    return Operand(builder.apply(Pad(pads, fill, mode), cropped) if any(map(any, pads)) else cropped, x.shifted)


def _wrap(builder: Builder, x: Value, pads: Sequence[Pair]) -> Value:
    for axis, ((before, after), length) in enumerate(zip(pads, x.type.shape, strict=True)):
        require(max(before, after) <= length, "it wraps around more than once")
        tail, head = (shapes.index_axis(builder, x, axis, end) for end in (slice(length - before, None), slice(after)))
        x = shapes.concat(builder, [tail, x, head], axis)
    return x


def _wrapped(indices: Array, lengths: int | Shape) -> Array:
    bound = np.array(lengths)
    require(indices.dtype.kind == "i" and np.all((-bound <= indices) & (indices < bound)), "an index is out of range")
    return np.asarray(indices.astype(np.int64) % bound)


def take(builder: Builder, x: Value, axis: int, indices: Array) -> Value:
    """Constant indices along one axis: a slice, when they are evenly spaced."""
    positions = _wrapped(indices, x.type.shape[axis])
    steps = np.unique(np.diff(positions.ravel())).tolist() or [1]
    if len(steps) > 1 or steps == [0] or not positions.size:
        return builder.apply(Gather(axis), x, Value.constant(positions.astype(np.int32)))
    stop = int(positions.flat[-1]) + steps[0]
    part = shapes.index_axis(builder, x, axis, slice(int(positions.flat[0]), stop if stop >= 0 else None, steps[0]))
    return builder.reshape(part, (*x.type.shape[:axis], *indices.shape, *x.type.shape[axis + 1 :]))


def _gather(layer: Layer) -> Operand:
    axis, indices = layer.axis(layer.operand(0).value.type.rank, 0), layer.input(1)
    if indices.is_constant:
        return layer.move(lambda x: take(layer.builder, x, axis, indices.array))
    return layer.move(lambda x: layer.builder.apply(Gather(axis), x, indices))


def _flat_positions(indices: Array, shape: Shape) -> Array:
    """Where each tuple of leading indices lies, when those axes are made one."""
    leading = shape[: indices.shape[-1]]
    return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(_wrapped(indices, leading), -1, 0)), leading))


def _gather_nd(layer: Layer) -> Value:
    layer.only("batch_dims", 0)
    x, indices = layer.input(), layer.array(1)
    rows = shapes.reshape(layer.builder, x, (-1, *x.type.shape[indices.shape[-1] :]))
    return take(layer.builder, rows, 0, _flat_positions(indices, x.type.shape))


def _scatter_nd(layer: Layer) -> Value:
    """An assignment to constant positions, which PyTorch writes for `x[a:b] = y`."""
    layer.choice("reduction", "none")
    builder, x, indices, updates = layer.builder, layer.input(), layer.array(1), layer.input(2)
    depth, positions = indices.shape[-1], _flat_positions(indices, x.type.shape).ravel()
    rest = x.type.shape[depth:]
    require(updates.type.shape == (*indices.shape[:-1], *rest), f"{updates.type} does not fit its indices")
    if not positions.size:
        return x
    corner, last = (np.array(np.unravel_index(positions[end], x.type.shape[:depth])) for end in (0, -1))
    box = tuple(np.maximum(last - corner + 1, 0).tolist())
    numbered = np.arange(math.prod(x.type.shape[:depth]), dtype=np.int32)
    in_box = numbered.reshape(x.type.shape[:depth])[tuple(map(slice, corner, last + 1))]
    if np.array_equal(in_box.ravel(), positions):
        return _paste(builder, x, builder.reshape(updates, (*box, *rest)), corner.tolist())
    numbered[positions] = len(numbered) + np.arange(len(positions))
    both = shapes.concat(builder, [shapes.reshape(builder, part, (-1, *rest)) for part in (x, updates)], 0)
    return builder.reshape(take(builder, both, 0, numbered), x.type.shape)


def _paste(builder: Builder, x: Value, patch: Value, corner: Sequence[int], axis: int = 0) -> Value:
    if x.type.shape == patch.type.shape:
        return patch
    before, band, after = shapes.split(builder, x, axis, [corner[axis], patch.type.shape[axis], -1])
    return shapes.concat(builder, [before, _paste(builder, band, patch, corner, axis + 1), after], axis)


def _blocks(layer: Layer, spread: bool) -> Operand:
    """DepthToSpace, or with `spread` off SpaceToDepth."""
    builder, size = layer.builder, layer.integer("blocksize")
    channels_outermost = layer.choice("mode", "DCR", *["CRD"] * spread) == "CRD"

    def rearrange(x: Value) -> Value:
        image = shapes.move_axis(builder, x, 1, -1)
        if spread:
            groups = x.type.shape[1] // size**2 if channels_outermost else 1
            return shapes.move_axis(builder, shapes.depth_to_space(builder, image, (size, size), groups), -1, 1)
        return shapes.move_axis(builder, shapes.space_to_depth(builder, image, (size, size)), -1, 1)

    return layer.move(rearrange)


def _reverse_sequence(layer: Layer) -> Operand:
    layer.discard("batch_axis")
    axis = layer.integer("time_axis", 0)
    is_whole = np.all(layer.array(1) == layer.operand(0).value.type.shape[axis])
    require(is_whole, "sequences of different lengths are not supported")
    return layer.move(lambda x: shapes.index_axis(layer.builder, x, axis, slice(None, None, -1)))


def _trilu(layer: Layer) -> Value:
    x, diagonal = layer.input(), int(layer.array(1).item()) if layer.has(1) else 0
    rows, columns = x.type.shape[-2:]
    if layer.integer("upper", 1):
        kept = ~np.tri(rows, columns, diagonal - 1, dtype=bool)
    else:
        kept = np.tri(rows, columns, diagonal, dtype=bool)
    return layer.builder.elementwise("select", Value.constant(kept), x, 0)


def _one_hot(layer: Layer) -> Value:
    builder, indices, depth = layer.builder, layer.input(), int(layer.array(1).item())
    require(indices.type.dtype in (DType.INT32, DType.INT64), "its indices must be int32 or int64")
    rank, (off, on) = indices.type.rank + 1, map(Value.constant, layer.array(2))
    axis = layer.axis(rank, -1)
    verify_type(TensorType((depth,), DType.INT64))
    numbers, indices = (
        np.arange(depth).reshape(-1, *[1] * (rank - 1 - axis)),
        shapes.expand_dims(builder, indices, axis),
    )
    matches = (builder.elementwise("equal", indices, numbers - shift) for shift in (0, depth))
    return builder.elementwise("select", builder.elementwise("logical_or", *matches), on, off)


LOWERINGS: dict[str, Lowering] = {
    "Concat": concat,
    "DepthToSpace": lambda layer: _blocks(layer, spread=True),
    "Gather": _gather,
    "GatherND": _gather_nd,
    "OneHot": _one_hot,
    "Pad": _pad,
    "ReverseSequence": _reverse_sequence,
    "ScatterND": _scatter_nd,
    "Slice": _slice,
    "SpaceToDepth": lambda layer: _blocks(layer, spread=False),
    "Split": _split,
    "Tile": lambda layer: layer.move(lambda x: shapes.tile(layer.builder, x, layer.integers("repeats", index=1))),
    "Trilu": _trilu,
}

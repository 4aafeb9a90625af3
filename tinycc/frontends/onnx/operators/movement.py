"""Lowers the ONNX operators that cut, join, pad and rearrange elements."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Pad
from tinycc.compiler.operators.base import require
from tinycc.compiler.operators.window import Pair
from tinycc.frontends.lowering import shapes
from tinycc.frontends.onnx.layer import Layer, Lowering, Operand
from tinycc.frontends.onnx.operators.windows import channels_last

PAD_MODES: tuple[Literal["constant", "reflect", "edge", "wrap"], ...] = ("constant", "reflect", "edge", "wrap")


def _slice(layer: Layer) -> Operand:
    starts, ends = layer.integers("starts", index=1), layer.integers("ends", index=2)
    axes = layer.integers("axes", range(len(starts)), index=3)
    steps = layer.integers("steps", [1] * len(starts), index=4)
    key = [slice(None)] * len(layer.shape())
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Backwards from before the first element, Python takes nothing, and ONNX that element.
        key[axis] = slice(max(start, -layer.shape()[axis]), end, step)
    return layer.move(lambda x: _constant_if_empty(shapes.index(layer.builder, x, key)))


def _constant_if_empty(x: Value) -> Value:
    return x if x.type.size else Value.constant(np.zeros(x.type.shape, x.type.dtype.numpy), quant=x.type.quant)


def _split(layer: Layer) -> list[Operand]:
    x, axis, count = layer.operand(0), layer.axis(len(layer.shape()), 0), len(layer.output_names)
    layer.only("num_outputs", count)
    sizes = layer.integers("split", [math.ceil(layer.shape()[axis] / count)] * (count - 1) + [-1], index=1)
    require(len(sizes) == count, f"it has {count} outputs for {len(sizes)} parts")
    return [Operand(_constant_if_empty(part), x.shifted) for part in shapes.split(layer.builder, x.value, axis, sizes)]


def concat(layer: Layer) -> Operand:
    operands = [layer.operand(index) for index in range(len(layer.inputs))]
    alike = len({(x.value.type.quant, x.shifted) for x in operands}) == 1
    values = [x.value for x in operands] if alike else layer.all_inputs()
    joined = shapes.concat(layer.builder, values, layer.integer("axis", 1 if layer.opset < 4 else None))
    return Operand(joined, alike and operands[0].shifted)


def _pad(layer: Layer) -> Operand:
    builder, operand, widths = layer.builder, layer.operand(0), _pad_widths(layer)
    pads = tuple((max(before, 0), max(after, 0)) for before, after in widths)
    crops = [(min(before, 0), min(after, 0)) for before, after in widths]
    fill = layer.array(2).item() if layer.has(2) else layer.real("value", 0)
    fill = fill if operand.value.type.dtype.is_float else int(fill) - operand.offset
    mode = layer.choice("mode", *PAD_MODES)

    def pad(x: Value) -> Value:
        if mode == "wrap":
            return _wrap(builder, x, pads)
        return builder.apply(Pad(pads, fill, mode), x) if any(map(any, pads)) else x

    if mode == "constant":  # A crop may reach through the input, into the other side's border.
        return layer.move(lambda x: _constant_if_empty(shapes.pad_or_crop(builder, pad(x), crops)))
    return layer.move(lambda x: pad(shapes.pad_or_crop(builder, x, crops)))


def _pad_widths(layer: Layer) -> list[Pair]:
    rank, given = len(layer.shape()), layer.integers("paddings" if layer.opset < 2 else "pads", index=1)
    axes, widths = layer.integers("axes", range(rank), index=3), [(0, 0)] * rank
    for axis, before, after in zip(axes, given[: len(axes)], given[len(axes) :], strict=True):
        widths[axis] = before, after
    return widths


def _wrap(builder: Builder, x: Value, pads: Sequence[Pair]) -> Value:
    for axis, ((before, after), length) in enumerate(zip(pads, x.type.shape, strict=True)):
        require(max(before, after) <= length, "it wraps around more than once")
        tail, head = (shapes.index_axis(builder, x, axis, end) for end in (slice(length - before, None), slice(after)))
        x = shapes.concat(builder, [tail, x, head], axis)
    return x


def _depth_to_space(layer: Layer) -> Operand:
    builder, size = layer.builder, layer.integer("blocksize")
    groups = layer.shape()[1] // size**2 if layer.choice("mode", "DCR", "CRD") == "CRD" else 1
    spread = partial(shapes.depth_to_space, builder, block=(size, size), groups=groups)
    return layer.move(lambda x: channels_last(builder, x, spread))


def _space_to_depth(layer: Layer) -> Operand:
    builder, size = layer.builder, layer.integer("blocksize")
    channels_outermost = layer.choice("mode", "DCR", "CRD") == "CRD"

    def gather_blocks(image: Value) -> Value:
        blocks = shapes.space_to_depth(builder, image, (size, size))
        if not channels_outermost:
            return blocks
        by_position = shapes.reshape(builder, blocks, (*blocks.type.shape[:3], size**2, -1))
        return builder.reshape(shapes.move_axis(builder, by_position, -1, -2), blocks.type.shape)

    return layer.move(lambda x: channels_last(builder, x, gather_blocks))


def _reverse_sequence(layer: Layer) -> Operand:
    layer.discard("batch_axis")
    axis = layer.integer("time_axis", 0)
    is_whole = np.all(layer.array(1) == layer.shape()[axis])
    require(is_whole, "sequences of different lengths are not supported")
    return layer.move(lambda x: shapes.index_axis(layer.builder, x, axis, slice(None, None, -1)))


def _trilu(layer: Layer) -> Value:
    x, diagonal = layer.input(), layer.whole_number(1, 0)
    rows, columns = x.type.shape[-2:]
    if layer.flag("upper", True):
        kept = ~np.tri(rows, columns, diagonal - 1, dtype=bool)
    else:
        kept = np.tri(rows, columns, diagonal, dtype=bool)
    return layer.builder.elementwise("select", Value.constant(kept), x, 0)


LOWERINGS: dict[str, Lowering] = {
    "Concat": concat,
    "DepthToSpace": _depth_to_space,
    "Pad": _pad,
    "ReverseSequence": _reverse_sequence,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Tile": lambda layer: layer.move(lambda x: shapes.tile(layer.builder, x, layer.integers("repeats", index=1))),
    "Trilu": _trilu,
}

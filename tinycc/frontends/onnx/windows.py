"""Lowers ONNX's convolutions and pools: each a channels-last operator between two transposes."""

from collections.abc import Callable, Sequence
from typing import Literal

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.operators.window import Pair
from tinycc.frontends.lowering import shapes, windows
from tinycc.frontends.onnx.layer import Layer, Lowering, Operand

PADDINGS: dict[str, windows.Padding] = {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def channels_last(builder: Builder, x: Value, lower: Callable[[Value], Value]) -> Value:
    return shapes.move_axis(builder, lower(shapes.move_axis(builder, x, 1, -1)), -1, 1)


def _steps(layer: Layer, count: int) -> tuple[list[int], list[int]]:
    return layer.integers("strides", [1] * count), layer.integers("dilations", [1] * count)


def _pads(layer: Layer, count: int) -> list[Pair]:
    widths = layer.integers("pads", [0] * 2 * count)
    return list(zip(widths[:count], widths[count:], strict=True))


def _padding(layer: Layer, count: int) -> windows.Padding:
    rule, pads = layer.choice("auto_pad", "NOTSET", "", *PADDINGS), _pads(layer, count)
    require(rule not in PADDINGS or not any(map(any, pads)), "it has both pads and auto_pad")
    return PADDINGS.get(rule, pads)


def _kernel_size(layer: Layer, weights: Value) -> Sequence[int]:
    size = weights.type.shape[2:]
    require(tuple(layer.integers("kernel_shape", size)) == size, "its kernel_shape is not that of its weights")
    return size


def conv(layer: Layer) -> Value:
    builder, x, weights = layer.builder, layer.input(), layer.weights(1, 0)
    count = len(_kernel_size(layer, weights))
    require(layer.integer("group", 1) * weights.type.shape[1] == x.type.shape[1], "its groups do not fit its weights")
    filters, bias = shapes.move_axis(builder, weights, 1, -1), layer.input(2) if layer.has(2) else None
    (strides, dilations), padding = _steps(layer, count), _padding(layer, count)
    return channels_last(builder, x, lambda x: windows.conv(builder, x, filters, bias, strides, dilations, padding))


def _conv_transpose(layer: Layer) -> Value:
    builder, x, groups = layer.builder, layer.input(), layer.integer("group", 1)
    weights = layer.weights(1, 1 if groups == 1 else None)
    size, (inputs, outputs) = _kernel_size(layer, weights), weights.type.shape[:2]
    require(inputs == x.type.shape[1], "its weights do not fit its input")
    if groups == 1:
        filters = shapes.move_axis(builder, weights, 0, -1)
    else:
        by_group = builder.reshape(weights, (groups, inputs // groups, outputs, *size))
        filters = builder.reshape(
            shapes.move_axis(builder, by_group, 1, -1), (groups * outputs, *size, inputs // groups)
        )
    strides, dilations = _steps(layer, len(size))
    crops = _crops(layer, x.type.shape[2:], size, strides, dilations)
    bias = layer.input(2) if layer.has(2) else None
    return channels_last(
        builder, x, lambda x: windows.transposed_conv(builder, x, filters, bias, strides, dilations, crops)
    )


def _crops(
    layer: Layer, lengths: Sequence[int], size: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> list[Pair]:
    """What a transposed convolution takes off each end of its full result."""
    rule, pads = layer.choice("auto_pad", "NOTSET", *PADDINGS), _pads(layer, len(size))
    extras, wanted = layer.integers("output_padding", [0] * len(size)), layer.integers("output_shape", [])
    crops = []
    for axis, (before, after) in enumerate(pads):
        if wanted or rule.startswith("SAME"):
            full = (lengths[axis] - 1) * strides[axis] + (size[axis] - 1) * dilations[axis] + 1 + extras[axis]
            total = full - (wanted[axis - len(size)] if wanted else min(lengths[axis] * strides[axis], full))
            before = max(total // 2 if rule == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        crops.append((before, after - extras[axis]))
    return crops


def _pool(layer: Layer, x: Value, kind: Literal["max", "average"], counts_padding: bool) -> Value:
    builder, lengths, size = layer.builder, x.type.shape[2:], layer.integers("kernel_shape")
    strides, dilations = _steps(layer, len(size))
    require(set(dilations) == {1}, "dilated pools are not supported")
    pads = windows.make_window(lengths, size, strides, None, _padding(layer, len(size))).pads[: len(size)]
    rounds_up = bool(layer.integer("ceil_mode", 0))
    overhangs = [_overhang(*axis) * rounds_up for axis in zip(lengths, size, strides, pads, strict=True)]
    uncounted = [(0, 0)] * len(size) if counts_padding else pads
    padding = [(before, after + extra) for (before, after), extra in zip(uncounted, overhangs, strict=True)]

    def pool(image: Value) -> Value:
        padded = shapes.pad_or_crop(builder, image, [(0, 0), *pads, (0, 0)]) if counts_padding else image
        return windows.pool(builder, padded, kind, size, strides, padding)

    return channels_last(builder, x, pool)


def _overhang(length: int, size: int, stride: int, pads: Pair) -> int:
    """How far a last, partial window reaches past the padding. One that would start after the input is dropped."""
    span = length + sum(pads) - size
    extra = -span % stride
    return extra if span + extra < length + pads[0] else 0


def average_pool(layer: Layer) -> Value:
    return _pool(layer, layer.input(), "average", bool(layer.integer("count_include_pad", 0)))


def _max_pool(layer: Layer) -> Operand:
    layer.discard("storage_order")  # It concerns the indices, an output that is refused.
    return layer.move(lambda x: _pool(layer, x, "max", counts_padding=False))


LOWERINGS: dict[str, Lowering] = {
    "AveragePool": average_pool,
    "Conv": conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _max_pool,
}

"""Lowers ONNX's convolutions: each a channels-last operator between two transposes."""

from collections.abc import Sequence

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.operators.window import Pair
from tinycc.frontends.lowering import shapes, volumes, windows
from tinycc.frontends.onnx.layer import Layer, Lowering
from tinycc.frontends.onnx.operators.windows import channels_last, padding, rule_and_pads, strides_and_dilations


def _kernel_size(layer: Layer) -> Sequence[int]:
    size = layer.shape(1)[2:]
    require(tuple(layer.integers("kernel_shape", size)) == size, "its kernel_shape is not that of its weights")
    return size


def conv(layer: Layer) -> Value:
    builder, size, bias = layer.builder, _kernel_size(layer), layer.optional(2)
    require(layer.integer("group", 1) * layer.shape(1)[1] == layer.shape()[1], "its groups do not fit its weights")
    strides, dilations = strides_and_dilations(layer, len(size))
    pads = padding(layer, size, strides, dilations)

    def convolve(x: Value) -> Value:
        if len(size) == 3:
            return volumes.conv3d(builder, x, np.moveaxis(layer.array(1), 1, -1), bias, strides, dilations, pads)
        filters = shapes.move_axis(builder, layer.weights(1, 0), 1, -1)
        return windows.conv(builder, x, filters, bias, strides, dilations, pads)

    return channels_last(builder, layer.input(), convolve)


def _conv_transpose(layer: Layer) -> Value:
    builder, size = layer.builder, _kernel_size(layer)
    filters, bias = _transposed_filters(layer), layer.optional(2)
    strides, dilations = strides_and_dilations(layer, len(size))
    crops = _crops(layer, size, strides, dilations)
    return channels_last(
        builder, layer.input(), lambda x: windows.transposed_conv(builder, x, filters, bias, strides, dilations, crops)
    )


def _transposed_filters(layer: Layer) -> Value:
    """From [inputs, outputs per group, *window] to [outputs, *window, inputs per group]."""
    builder, groups, (inputs, outputs, *size) = layer.builder, layer.integer("group", 1), layer.shape(1)
    require(inputs == layer.shape()[1], "its weights do not fit its input")
    if groups == 1:
        return shapes.move_axis(builder, layer.weights(1, 1), 0, -1)
    by_group = builder.reshape(layer.weights(1, None), (groups, inputs // groups, outputs, *size))
    return builder.reshape(shapes.move_axis(builder, by_group, 1, -1), (groups * outputs, *size, inputs // groups))


def _crops(layer: Layer, size: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> list[Pair]:
    """What a transposed convolution takes off each end of its full result."""
    lengths, (rule, pads) = layer.shape()[2:], rule_and_pads(layer, len(size))
    extras, wanted = layer.integers("output_padding", [0] * len(size)), layer.integers("output_shape", [])
    crops = []
    for axis, (before, after) in enumerate(pads):
        if wanted or rule.startswith("SAME"):
            full = (lengths[axis] - 1) * strides[axis] + (size[axis] - 1) * dilations[axis] + 1 + extras[axis]
            # As in ONNX's shape inference, SAME only crops, though its text would have it extend.
            total = full - (wanted[axis - len(size)] if wanted else min(lengths[axis] * strides[axis], full))
            before = max(total // 2 if rule == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        crops.append((before, after - extras[axis]))
    return crops


LOWERINGS: dict[str, Lowering] = {"Conv": conv, "ConvTranspose": _conv_transpose}

"""Convolutions, pools and resizing, of sequences and images."""

from functools import partial
from typing import Any, Literal

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Resize
from tinycc.compiler.operators.base import require
from tinycc.compiler.operators.window import Pair
from tinycc.compiler.types import Array
from tinycc.frontends.keras.call import Call, Integers, Rule, integer, integers, is_channels_first
from tinycc.frontends.keras.layers.activations import activate
from tinycc.frontends.lowering import reductions, shapes, windows


def _outputs_first(kernel: Array) -> Array:
    return np.moveaxis(kernel, -1, 0)


def _one_filter_a_channel(kernel: Array) -> Array:
    return _outputs_first(kernel.reshape(*kernel.shape[:-2], 1, -1))


def _conv(
    call: Call,
    x: Value,
    kernel_size: list[int],
    strides: list[int],
    padding: windows.Padding,
    filters: int | None = None,
    dilation_rate: Integers = 1,
    groups: int = 1,
    depth_multiplier: int = 1,
    data_format: str | None = None,
    activation: Any = None,
) -> Value:
    """Plain, depthwise or separable, as the layer's variables say."""
    size, names = integers(kernel_size), call.layer.variables
    geometry = integers(strides, len(size)), integers(dilation_rate, len(size)), padding

    def lower(x: Value) -> Value:
        channels = x.type.shape[-1]
        outputs = channels * depth_multiplier if filters is None else filters
        bias = call.optional("bias", outputs)
        if "kernel" in names:
            kernel = call.kernel("kernel", (*size, channels // groups, outputs), _outputs_first)
            return windows.conv(call.builder, x, kernel, bias, *geometry)
        kernel = call.kernel("depthwise_kernel", (*size, channels, depth_multiplier), _one_filter_a_channel)
        if "pointwise_kernel" not in names:
            return windows.conv(call.builder, x, kernel, bias, *geometry)
        x = windows.conv(call.builder, x, kernel, None, *geometry)
        kernel = call.kernel("pointwise_kernel", (*[1] * len(size), x.type.shape[-1], outputs), _outputs_first)
        return windows.conv(call.builder, x, kernel, bias)

    return activate(call, call.channels_last(call.cast(x), data_format, lower), activation)


def _transposed_conv(
    call: Call,
    x: Value,
    filters: int,
    kernel_size: list[int],
    strides: list[int],
    padding: str,
    output_padding: Integers | None = None,
    dilation_rate: Integers = 1,
    data_format: str | None = None,
    activation: Any = None,
) -> Value:
    size = integers(kernel_size)
    steps, dilations = integers(strides, len(size)), integers(dilation_rate, len(size))
    extras = [None] * len(size) if output_padding is None else integers(output_padding, len(size))
    crops = [_crops(padding, *axis) for axis in zip(size, steps, dilations, extras, strict=True)]

    def lower(x: Value) -> Value:
        kernel = call.kernel("kernel", (*size, filters, x.type.shape[-1]), lambda array: np.moveaxis(array, -2, 0))
        bias = call.optional("bias", filters)
        return windows.transposed_conv(call.builder, x, kernel, bias, steps, dilations, crops)

    return activate(call, call.channels_last(x, data_format, lower), activation)


def _crops(padding: str, size: int, stride: int, dilation: int, extra: int | None) -> Pair:
    """What TensorFlow takes off the full result: the padding of the convolution that this one undoes."""
    require(padding in ("valid", "same"), f"its padding {padding!r} is not known")
    extent = (size - 1) * dilation + 1
    if padding == "valid":
        return 0, -(max(stride - extent, 0) if extra is None else extra)
    total = extent - (stride if extra is None else extent % 2 + extra)
    return max(total, 0) // 2, total - max(total, 0) // 2


def _pool(
    kind: Literal["max", "average"],
    call: Call,
    x: Value,
    pool_size: Integers,
    strides: Integers | None = None,
    padding: windows.Padding = "valid",
    data_format: str | None = None,
) -> Value:
    size, steps = (integers(given or pool_size, x.type.rank - 2) for given in (pool_size, strides))
    return call.channels_last(x, data_format, lambda x: windows.pool(call.builder, x, kind, size, steps, padding))


def _global_pool(
    kind: reductions.ReduceKind, call: Call, x: Value, data_format: str | None = None, keepdims: bool = False
) -> Value:
    axes = range(2, x.type.rank) if is_channels_first(data_format) else range(1, x.type.rank - 1)
    return reductions.reduce(call.builder, x, kind, axes, keepdims)


def _resize(
    call: Call, x: Value, size: list[int], interpolation: str = "bilinear", data_format: str | None = None
) -> Value:
    call.expect(interpolation in ("nearest", "bilinear"), f"{interpolation!r} interpolation")
    height, width = integers(size)
    op = Resize("nearest" if interpolation == "nearest" else "bilinear", (height, width), half_pixel_centers=True)
    return call.channels_last(call.cast(x), data_format, lambda x: call.builder.apply(op, x))


def _resizing(
    call: Call, x: Value, height: int, width: int, interpolation: str = "bilinear", data_format: str | None = None
) -> Value:
    return _resize(call, x, [height, width], interpolation, data_format)


def _up_sampling_2d(
    call: Call, x: Value, size: Integers, interpolation: str = "nearest", data_format: str | None = None
) -> Value:
    lengths = x.type.shape[2:] if is_channels_first(data_format) else x.type.shape[1:-1]
    scaled = [length * factor for length, factor in zip(lengths, integers(size, 2), strict=True)]
    return _resize(call, x, scaled, interpolation, data_format)


def _block_shuffle(shuffle: Any, call: Call, x: Value, block_size: int, data_format: str = "channels_last") -> Value:
    layout = {"NHWC": "channels_last", "NCHW": "channels_first"}.get(data_format, data_format)
    return call.channels_last(x, layout, lambda x: shuffle(call.builder, x, integers(block_size, 2)))


_BY_RANK: dict[str, Rule] = {
    "Conv{}D": _conv,
    "DepthwiseConv{}D": _conv,
    "SeparableConv{}D": _conv,
    "Conv{}DTranspose": _transposed_conv,
    "MaxPooling{}D": partial(_pool, "max"),
    "AveragePooling{}D": partial(_pool, "average"),
    "GlobalMaxPooling{}D": partial(_global_pool, "max"),
    "GlobalAveragePooling{}D": partial(_global_pool, "mean"),
}
LAYERS: dict[str, Rule] = {
    **{pattern.format(rank): rule for pattern, rule in _BY_RANK.items() for rank in (1, 2)},
    "UpSampling1D": lambda call, x, size: shapes.repeat(call.builder, x, 1, integer(size)),
    "UpSampling2D": _up_sampling_2d,
    "Resizing": _resizing,
    "ops.MaxPool": partial(_pool, "max"),
    "ops.AveragePool": partial(_pool, "average"),
    **dict.fromkeys(("ops.Resize", "tf.image.resize"), _resize),
    **dict.fromkeys(("ops.DepthToSpace", "tf.nn.depth_to_space"), partial(_block_shuffle, shapes.depth_to_space)),
    **dict.fromkeys(("ops.SpaceToDepth", "tf.nn.space_to_depth"), partial(_block_shuffle, shapes.space_to_depth)),
}

"""Convolutions and pools, of sequences, images and volumes."""

from functools import partial
from typing import Any, Literal

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.operators.window import Pair
from tinycc.compiler.types import Array
from tinycc.frontends.keras.call import Call, Integers, Rule, integer, integers, spatial_axes
from tinycc.frontends.keras.layers.activations import activate
from tinycc.frontends.lowering import pools, reductions, shapes, volumes, windows


def _outputs_first(kernel: Array) -> Array:
    return np.moveaxis(kernel, -1, 0)


def _one_filter_a_channel(kernel: Array) -> Array:
    return _outputs_first(kernel.reshape(*kernel.shape[:-2], 1, -1))


def _conv(
    call: Call,
    x: Value,
    kernel_size: list[int],
    strides: list[int],
    padding: Literal["valid", "same"],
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
        outputs = channels * integer(depth_multiplier) if filters is None else filters
        bias = call.optional("bias", outputs)
        if "kernel" in names:
            kernel = call.kernel("kernel", (*size, channels // groups, outputs), _outputs_first)
            if len(size) == 3:
                return volumes.conv3d(call.builder, x, kernel.array, bias, *geometry)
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

    return activate(call, call.channels_last(call.cast(x), data_format, lower), activation)


def _crops(padding: str, size: int, stride: int, dilation: int, extra: int | None) -> Pair:
    """What TensorFlow takes off the full result: the padding of the convolution that this one undoes."""
    require(padding in ("valid", "same"), f"its padding {padding!r} is not known")
    extent = (size - 1) * dilation + 1
    if padding == "valid":
        return 0, -(max(stride - extent, 0) if extra is None else extra)
    total = extent - (stride if extra is None else extent % 2 + extra)
    return max(total, 0) // 2, total - max(total, 0) // 2


def _pool(
    kind: pools.PoolKind,
    call: Call,
    x: Value,
    pool_size: Integers,
    strides: Integers | None = None,
    padding: Literal["valid", "same"] = "valid",
    data_format: str | None = None,
) -> Value:
    size, steps = (integers(given or pool_size, x.type.rank - 2) for given in (pool_size, strides))
    require(padding in ("valid", "same"), f"its padding {padding!r} is not known")
    axes = zip((x.type.shape[axis] for axis in spatial_axes(x, data_format)), size, steps, strict=True)
    pads = [windows.same_pads(*axis) if padding == "same" else (0, 0) for axis in axes]
    gaps = [1] * len(size)
    return call.channels_last(x, data_format, lambda x: pools.pool(call.builder, x, kind, size, steps, gaps, pads))


def _adaptive_pool(
    kind: pools.PoolKind, call: Call, x: Value, output_size: Integers, data_format: str | None = None
) -> Value:
    lengths = [x.type.shape[axis] for axis in spatial_axes(x, data_format)]
    size, left_over = np.divmod(lengths, integers(output_size, len(lengths)))
    call.expect(not left_over.any(), "a size that does not divide its input's")
    return _pool(kind, call, x, size.tolist(), data_format=data_format)


def _global_pool(
    kind: reductions.ReduceKind, call: Call, x: Value, data_format: str | None = None, keepdims: bool = False
) -> Value:
    return reductions.reduce(call.builder, x, kind, spatial_axes(x, data_format), keepdims)


def _mean_of_steps(
    call: Call, x: Value, mask: Value | None = None, data_format: str | None = None, keepdims: bool = False
) -> Value:
    if not (mask := call.masks.of(x, mask)):
        return _global_pool("mean", call, x, data_format, keepdims)
    call.expect(data_format != "channels_first", "a mask and its channels first")
    counts = shapes.expand_dims(call.builder, call.cast(mask), -1)
    total, count = (_global_pool("sum", call, y, keepdims=keepdims) for y in (call.apply("mul", x, counts), counts))
    return call.apply("div", total, count)


_CONVOLUTIONS: dict[str, Rule] = {
    "Conv{}D": _conv,
    "DepthwiseConv{}D": _conv,
    "SeparableConv{}D": _conv,
    "Conv{}DTranspose": _transposed_conv,
}
_POOLS: dict[str, Rule] = {
    "MaxPooling{}D": partial(_pool, "max"),
    "AveragePooling{}D": partial(_pool, "average"),
    "AdaptiveMaxPooling{}D": partial(_adaptive_pool, "max"),
    "AdaptiveAveragePooling{}D": partial(_adaptive_pool, "average"),
    "GlobalMaxPooling{}D": partial(_global_pool, "max"),
    "GlobalAveragePooling{}D": partial(_global_pool, "mean"),
}
LAYERS: dict[str, Rule] = {
    **{pattern.format(rank): rule for pattern, rule in _CONVOLUTIONS.items() for rank in (1, 2)},
    **{pattern.format(rank): rule for pattern, rule in _POOLS.items() for rank in (1, 2, 3)},
    "Conv3D": _conv,
    "GlobalAveragePooling1D": _mean_of_steps,
    "ops.MaxPool": partial(_pool, "max"),
    "ops.AveragePool": partial(_pool, "average"),
}

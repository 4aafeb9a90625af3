"""Convolutions and pools over one or two axes, channels last. A sequence [N, T, C] runs as the image [N, T, 1, C]."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tinycc.compiler import limits
from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import NO_CLAMP, Clamp
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Conv, Pool, Window
from tinycc.compiler.operators.base import require
from tinycc.compiler.operators.window import Pair
from tinycc.compiler.types import Array, Quantization
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering.linear import Constant, as_value, bias_or_zeros
from tinycc.frontends.lowering.shapes import depth_to_space, pad_or_crop

Padding = Literal["valid", "same", "causal"] | Sequence[Pair]
"""A rule, or (before, after) for each axis. "same" puts an odd element after."""


def same_pads(length: int, size: int, stride: int = 1, dilation: int = 1) -> Pair:
    """The padding that leaves `ceil(length / stride)` positions."""
    require(stride > 0, "its strides must be positive")
    total = max((length - 1) // stride * stride + (size - 1) * dilation + 1 - length, 0)
    return total // 2, total - total // 2


def make_window(
    lengths: Sequence[int],
    size: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
) -> Window:
    """The window over an input whose one or two spatial axes have those lengths."""
    count = len(lengths)
    require(count in (1, 2), f"it works on 1 or 2 spatial axes, not {count}")
    strides, dilations = ((1,) * count if given is None else given for given in (strides, dilations))
    require(len(size) == len(strides) == len(dilations) == count, f"its window does not have {count} axes")
    if isinstance(padding, str):
        padding = [_pads(padding, *axis) for axis in zip(lengths, size, strides, dilations, strict=True)]
    require(len(padding) == count, f"its padding does not have {count} axes")
    rows, columns, *_ = *((int(before), int(after)) for before, after in padding), (0, 0)
    padded = math.prod(length + sum(pads) for length, pads in zip(lengths, (rows, columns), strict=False))
    limits.check_limit("its padded area or longest step", max(padded, *strides, *dilations), limits.TENSOR_BYTES)
    return Window(_pair(size), _pair(strides), _pair(dilations), (rows, columns))


def _pads(rule: str, length: int, size: int, stride: int, dilation: int) -> Pair:
    pads = {"valid": (0, 0), "same": same_pads(length, size, stride, dilation), "causal": ((size - 1) * dilation, 0)}
    require(rule in pads, f"its padding {rule!r} is not known")
    return pads[rule]


def _pair(values: Sequence[int]) -> Pair:
    return int(values[0]), int(values[1]) if len(values) > 1 else 1


def _as_image(builder: Builder, x: Value) -> Value:
    shape = x.type.shape
    return builder.reshape(x, (*shape[:2], 1, shape[2])) if len(shape) == 3 else x


def _like(builder: Builder, image: Value, x: Value) -> Value:
    batch, height, _, channels = image.type.shape
    return builder.reshape(image, (batch, height, channels)) if x.type.rank == 3 else image


def conv(
    builder: Builder,
    x: Value,
    weights: Constant,
    bias: Constant | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
    clamp: Clamp = NO_CLAMP,
    quant: Quantization | None = None,
) -> Value:
    """Weights are [outputs, *window, inputs per group]."""
    weights = as_value(weights)
    window = make_window(x.type.shape[1:-1], weights.type.shape[1:-1], strides, dilations, padding)
    operands = _as_image(builder, x), _as_image(builder, weights), bias_or_zeros(x, weights, bias)
    return _like(builder, builder.apply(Conv(clamp, window), *operands, quant=quant), x)


def pool(
    builder: Builder,
    x: Value,
    kind: Literal["max", "average"],
    size: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Padding = "valid",
    clamp: Clamp = NO_CLAMP,
    quant: Quantization | None = None,
) -> Value:
    window = make_window(x.type.shape[1:-1], size, strides, None, padding)
    return _like(builder, builder.apply(Pool(kind, window, clamp), _as_image(builder, x), quant=quant), x)


@dataclass(frozen=True)
class _SubPixelAxis:
    """One axis of a transposed convolution, as a plain one that yields `stride` positions (phases) at a time."""

    stride: int
    size: int
    dilation: int
    phases: Array
    """For each of the original taps, the phase that it adds to."""
    taps: Array
    """And its place in the new window."""
    pads: Pair
    excess: Pair
    """The positions that whole steps yield before and after those that are wanted."""

    @classmethod
    def of(cls, length: int, size: int, stride: int, dilation: int, crops: Pair) -> "_SubPixelAxis":
        require(min(size, stride, dilation) > 0, "its size, strides and dilations must be positive")
        lags, phases = np.divmod(np.arange(size) * dilation, stride)
        reach, gap = int(lags[-1]), math.gcd(*lags.tolist()) or 1
        begin, end = crops[0], (length - 1) * stride + (size - 1) * dilation + 1 - crops[1]
        require(begin < end, "it crops away its whole result")
        first, last = min(begin // stride, reach), max((end - 1) // stride, length - 1)
        pads, excess = (reach - first, last - (length - 1)), (begin - first * stride, (last + 1) * stride - end)
        return cls(stride, reach // gap + 1, gap, phases, (reach - lags) // gap, pads, excess)


def transposed_conv(
    builder: Builder,
    x: Value,
    weights: Constant,
    bias: Constant | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    crops: Sequence[Pair] | None = None,
    clamp: Clamp = NO_CLAMP,
    quant: Quantization | None = None,
) -> Value:
    """Input position `i` times tap `k` adds to position `i * stride + k * dilation`, as one convolution and a shuffle.

    Weights are [outputs, *window, inputs per group]. `crops` are taken off the full result; negative ones extend it.
    """
    weights = as_value(weights)
    window = make_window(x.type.shape[1:-1], weights.type.shape[1:-1], strides, dilations, crops or "valid")
    image, weights, bias = _as_image(builder, x), _as_image(builder, weights), bias_or_zeros(x, weights, bias)
    geometry = zip(image.type.shape[1:3], window.size, window.strides, window.dilations, window.pads, strict=True)
    rows, columns = (_SubPixelAxis.of(*axis) for axis in geometry)
    outputs, depth = weights.type.shape[0], weights.type.shape[3]
    groups = image.type.shape[3] // max(depth, 1)
    require(weights.type.size and groups and outputs % groups == 0, f"{weights.type} does not fit {x.type}")
    require(bias.type.shape == (outputs,), f"its bias is a {bias.type}, for {outputs} channels")

    weights, channels = _sub_pixel_weights(weights, groups, rows, columns)
    gaps, pads = (rows.dilation, columns.dilation), (rows.pads, columns.pads)
    image = conv(builder, image, weights, Value.constant(bias.array[channels]), None, gaps, pads, clamp, quant)
    image = depth_to_space(builder, image, window.strides, groups)
    excess = [(-before, -after) for before, after in (rows.excess, columns.excess)]
    return _like(builder, pad_or_crop(builder, image, [(0, 0), *excess, (0, 0)]), x)


def _sub_pixel_weights(weights: Value, groups: int, rows: _SubPixelAxis, columns: _SubPixelAxis) -> tuple[Value, Array]:
    """A filter for each [group, row phase, column phase, channel], and the original channel that each stands for."""
    require(weights.is_constant, "its weights must be constant")
    (outputs, *size, depth), quant = weights.type.shape, weights.type.quant
    shape = (outputs * rows.stride * columns.stride, rows.size, columns.size, depth)
    verify_type(replace(weights.type, shape=shape, quant=None))
    filters = (groups, rows.stride, columns.stride, outputs // groups)
    channels = np.broadcast_to(np.arange(outputs).reshape(groups, 1, 1, -1), filters).ravel()
    if quant and quant.axis is not None:
        require(quant.axis == 0, "its weights must be scaled per output channel")
        quant = Quantization(tuple(np.take(quant.scales, channels)), tuple(np.take(quant.zero_points, channels)), 0)
    data = np.full(shape, quant.broadcast(4)[1] if quant else 0, weights.array.dtype)
    by_tap = weights.array.reshape(groups, -1, *size, depth).transpose(2, 3, 0, 1, 4)
    by_phase = data.reshape(*filters, *shape[1:])
    by_phase[:, rows.phases[:, None], columns.phases, :, rows.taps[:, None], columns.taps] = by_tap
    return Value.constant(data, weights.name, quant), channels

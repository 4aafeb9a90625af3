"""Normalizations of float tensors. Every scale, offset and statistic is shaped to broadcast against the input."""

from collections.abc import Sequence

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array
from tinycc.frontends.lowering.linear import Constant
from tinycc.frontends.lowering.reductions import reduce
from tinycc.frontends.lowering.shapes import normalize_axis, pad_or_crop, reshape
from tinycc.frontends.lowering.windows import pool


def affine(builder: Builder, x: Value, scale: Constant | None, offset: Constant | None) -> Value:
    x = x if scale is None else builder.elementwise("mul", x, scale)
    return x if offset is None else builder.elementwise("add", x, offset)


def batch_norm(
    builder: Builder,
    x: Value,
    mean: Array,
    variance: Array,
    epsilon: float,
    scale: Array | None = None,
    offset: Array | None = None,
) -> Value:
    """A product and a sum with constants, which the passes fold into a neighbouring layer."""
    with np.errstate(all="ignore"):
        factor = (1.0 if scale is None else scale) / np.sqrt(variance.astype(np.float64) + epsilon)
        return affine(builder, x, factor, (0.0 if offset is None else offset) - mean * factor)


def rms_norm(builder: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    mean_square = reduce(builder, builder.elementwise("square", x), "mean", axes, keep_axes=True)
    return builder.elementwise("mul", x, builder.elementwise("rsqrt", builder.elementwise("add", mean_square, epsilon)))


def layer_norm(
    builder: Builder,
    x: Value,
    axes: Sequence[int],
    epsilon: float,
    scale: Constant | None = None,
    offset: Constant | None = None,
) -> Value:
    centred = builder.elementwise("sub", x, reduce(builder, x, "mean", axes, keep_axes=True))
    return affine(builder, rms_norm(builder, centred, axes, epsilon), scale, offset)


def group_norm(
    builder: Builder,
    x: Value,
    axis: int,
    groups: int,
    epsilon: float,
    scale: Constant | None = None,
    offset: Constant | None = None,
) -> Value:
    """Each sample's channels, along `axis`, in `groups` runs. One group a channel is instance normalization."""
    shape, axis = x.type.shape, normalize_axis(axis, x.type.rank)
    require(axis > 0 and groups > 0 and shape[axis] % groups == 0, f"{x.type} cannot be cut into {groups} groups")
    grouped = reshape(builder, x, (*shape[:axis], groups, -1))
    normalized = layer_norm(builder, grouped, [*range(1, axis), axis + 1], epsilon)
    return affine(builder, builder.reshape(normalized, shape), scale, offset)


def l2_norm(builder: Builder, x: Value, axes: Sequence[int], least_square: float = 1e-12) -> Value:
    """`x / sqrt(max(sum(x * x), least_square))`."""
    total = reduce(builder, builder.elementwise("square", x), "sum", axes, keep_axes=True)
    bounded = builder.elementwise("maximum", total, least_square)
    return builder.elementwise("mul", x, builder.elementwise("rsqrt", bounded))


def local_response_norm(builder: Builder, x: Value, size: int, bias: float, alpha: float, beta: float) -> Value:
    """`x / (bias + alpha * sum(x * x)) ** beta`, summed over `size` channels of the last axis around each."""
    require(x.type.dtype.is_float and x.type.rank and size > 0, f"it cannot normalize {x.type} over {size} channels")
    channels = x.type.shape[-1]
    before, after = min((size - 1) // 2, channels), min(size // 2, channels)
    squares = reshape(builder, builder.elementwise("square", x), (1, -1, channels, 1))
    padded, window = pad_or_crop(builder, squares, [(0, 0), (0, 0), (before, after), (0, 0)]), before + 1 + after
    means = builder.reshape(pool(builder, padded, "average", (1, window)), x.type.shape)
    base = builder.elementwise("add", builder.elementwise("mul", means, alpha * window), bias)
    return builder.elementwise("mul", x, builder.elementwise("pow", base, -beta))

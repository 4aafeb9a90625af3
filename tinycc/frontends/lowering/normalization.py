"""Normalizations of float tensors. Every scale, offset and statistic is shaped to broadcast against the input."""

from collections.abc import Sequence

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array
from tinycc.frontends.lowering.linear import Constant
from tinycc.frontends.lowering.reductions import reduce
from tinycc.frontends.lowering.shapes import normalize_axis, reshape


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

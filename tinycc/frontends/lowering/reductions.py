"""Reductions and softmax along any axes."""

from collections.abc import Iterable
from typing import Literal

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import ArgReduce, Reduce, Softmax
from tinycc.compiler.types import DType, Quantization
from tinycc.frontends.lowering.shapes import normalize_axes, normalize_axis, reshape, squeeze, transpose

ReduceKind = Literal["mean", "sum", "max", "min", "prod"]


def reduce(
    builder: Builder,
    x: Value,
    kind: ReduceKind,
    axes: Iterable[int] | None = None,
    keep_axes: bool = False,
    quant: Quantization | None = None,
) -> Value:
    """Over the given axes, or all of them."""
    axes = normalize_axes(range(x.type.rank) if axes is None else axes, x.type.rank)
    result = builder.apply(Reduce(kind, axes), x, quant=quant)
    return result if keep_axes else squeeze(builder, result, axes)


def arg_reduce(
    builder: Builder,
    x: Value,
    kind: Literal["max", "min"],
    axis: int,
    keep_axis: bool = False,
    dtype: DType = DType.INT32,
) -> Value:
    result = builder.apply(ArgReduce(kind, normalize_axis(axis, x.type.rank)), x, dtype=dtype)
    return result if keep_axis else squeeze(builder, result, [axis])


def softmax(
    builder: Builder, x: Value, axes: Iterable[int] = (-1,), log: bool = False, quant: Quantization | None = None
) -> Value:
    """Over the given axes taken together."""
    axes = normalize_axes(axes, x.type.rank)
    others = [axis for axis in range(x.type.rank) if axis not in axes]
    order = [*others, *axes]
    moved = transpose(builder, x, order)
    outer = moved.type.shape[: len(others)]
    result = builder.apply(Softmax(log=log), reshape(builder, moved, (*outer, -1)), quant=quant)
    return transpose(builder, builder.reshape(result, moved.type.shape), [order.index(a) for a in range(len(order))])

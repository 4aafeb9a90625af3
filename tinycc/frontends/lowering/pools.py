"""Pools of any window, channels last."""

from collections.abc import Sequence
from functools import reduce
from typing import Literal

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Pad
from tinycc.compiler.operators.base import require
from tinycc.compiler.operators.window import Pair
from tinycc.frontends.lowering import shapes, windows

PoolKind = Literal["max", "average"]


def pool(
    builder: Builder,
    x: Value,
    kind: PoolKind,
    size: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[Pair],
) -> Value:
    """Padding is not counted. A window that the IR's pool cannot take is pooled one axis after another."""
    require(len(size) == x.type.rank - 2, f"its window of {list(size)} does not fit {x.type}")
    if len(size) <= 2 and set(dilations) == {1}:
        return windows.pool(builder, x, kind, size, strides, pads)
    for axis, window in enumerate(zip(size, strides, dilations, pads, strict=True), start=1):
        x = _pool_axis(builder, x, kind, axis, *window)
    return x


def _pool_axis(
    builder: Builder, x: Value, kind: PoolKind, axis: int, size: int, stride: int, dilation: int, pads: Pair
) -> Value:
    def taps(values: Value, fill: float) -> list[Value]:
        widths = tuple(pads if each == axis else (0, 0) for each in range(values.type.rank))
        padded = builder.apply(Pad(widths, fill), values) if any(pads) else values
        span = padded.type.shape[axis] - (size - 1) * dilation
        require(min(size, stride, dilation, span) > 0, f"its window does not fit {x.type}")
        starts = range(0, size * dilation, dilation)
        return [shapes.index_axis(builder, padded, axis, slice(start, start + span, stride)) for start in starts]

    def combine(function: str, parts: Sequence[Value]) -> Value:
        return reduce(lambda a, b: builder.elementwise(function, a, b), parts)

    dtype = x.type.dtype
    if kind == "max":
        return combine("maximum", taps(x, float(np.finfo(np.float32).min) if dtype.is_float else dtype.bounds[0]))
    require(dtype.is_float, "it cannot average integers over such a window")
    ones = np.ones([length if each == axis else 1 for each, length in enumerate(x.type.shape)], np.float32)
    return builder.elementwise("div", combine("add", taps(x, 0)), combine("add", taps(Value.constant(ones), 0)))

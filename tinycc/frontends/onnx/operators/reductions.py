"""Lowers ONNX's reductions, and the other operators that work along whole axes."""

from typing import Literal

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.types import DType
from tinycc.frontends.lowering import ordering, reductions, shapes
from tinycc.frontends.lowering.reductions import ReduceKind
from tinycc.frontends.onnx.layer import Layer, Lowering, cast

LARGEST_FLOAT = float(np.finfo(np.float32).max)


def _axes(layer: Layer) -> list[int]:
    keeps_all = layer.flag("noop_with_empty_axes")
    return layer.integers("axes", [], index=1) or list(range(0 if keeps_all else len(layer.shape())))


def _reduction(kind: ReduceKind, before: str = "", after: str = "") -> Lowering:
    """A reduction between two elementwise functions."""

    def lower(layer: Layer) -> Value:
        builder, x, axes, keeps_axes = layer.builder, layer.input(), _axes(layer), layer.flag("keepdims", True)
        x = builder.elementwise(before, x) if before else x
        x = reductions.reduce(builder, x, kind, axes, keeps_axes) if axes else x
        return builder.elementwise(after, x) if after else x

    return lower


def _log_sum_exp(layer: Layer) -> Value:
    builder, x, axes = layer.builder, layer.input(), _axes(layer)
    peak = reductions.reduce(builder, x, "max", axes, keep_axes=True)
    peak = builder.elementwise("convert", peak, clamp=(-LARGEST_FLOAT, LARGEST_FLOAT))  # Infinity less itself is NaN.
    powers = builder.elementwise("exp", builder.elementwise("sub", x, peak))
    total = builder.elementwise("log", reductions.reduce(builder, powers, "sum", axes, keep_axes=True))
    result = builder.elementwise("add", total, peak)
    return result if layer.flag("keepdims", True) else shapes.squeeze(builder, result, axes)


def _arg_reduce(layer: Layer, kind: Literal["max", "min"]) -> Value:
    builder, x = layer.builder, layer.input()
    axis, from_last = layer.axis(x.type.rank, 0), layer.flag("select_last_index")
    x = shapes.index_axis(builder, x, axis, slice(None, None, -1)) if from_last else x
    position = reductions.arg_reduce(builder, x, kind, axis, layer.flag("keepdims", True), DType.INT64)
    return builder.elementwise("sub", x.type.shape[axis] - 1, position) if from_last else position


def _top_k(layer: Layer) -> list[Value]:
    layer.discard("sorted")  # Without it, any order will do.
    builder, axis, dtype = layer.builder, layer.integer("axis", -1), layer.input().type.dtype
    count = layer.integer("k") if layer.opset < 10 else layer.whole_number(1)
    x, largest = shapes.move_axis(builder, layer.input(), axis, -1), layer.flag("largest", True)

    def mirrored(x: Value) -> Value:
        """In the opposite order, if the smallest are wanted. Negation would overflow at an integer's end."""
        return x if largest else builder.elementwise("sub", 0 if dtype.is_float else sum(dtype.bounds), x)

    values, positions = ordering.top_k(builder, mirrored(x), count)
    results = mirrored(values), cast(builder, positions, DType.INT64)
    return [shapes.move_axis(builder, result, -1, axis) for result in results]


def _cumulative_sum(layer: Layer) -> Value:
    axis = layer.whole_number(1)
    return ordering.cumulative_sum(layer.builder, layer.input(), axis, layer.flag("exclusive"), layer.flag("reverse"))


def softmax(layer: Layer, axis: int, opset: int, log: bool = False) -> Value:
    """Before opset 13 it takes the axis and all those after it together."""
    x = layer.input()
    axes = range(shapes.normalize_axis(axis, x.type.rank), x.type.rank) if opset < 13 else [axis]
    return reductions.softmax(layer.builder, x, axes, log)


def _softmax(layer: Layer, log: bool = False) -> Value:
    return softmax(layer, layer.integer("axis", 1 if layer.opset < 13 else -1), layer.opset, log)


LOWERINGS: dict[str, Lowering] = {
    "ArgMax": lambda layer: _arg_reduce(layer, "max"),
    "ArgMin": lambda layer: _arg_reduce(layer, "min"),
    "CumSum": _cumulative_sum,
    "LogSoftmax": lambda layer: _softmax(layer, log=True),
    "ReduceL1": _reduction("sum", before="abs"),
    "ReduceL2": _reduction("sum", before="square", after="sqrt"),
    "ReduceLogSum": _reduction("sum", after="log"),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _reduction("max"),
    "ReduceMean": _reduction("mean"),
    "ReduceMin": _reduction("min"),
    "ReduceProd": _reduction("prod"),
    "ReduceSum": _reduction("sum"),
    "ReduceSumSquare": _reduction("sum", before="square"),
    "Softmax": _softmax,
    "TopK": _top_k,
}

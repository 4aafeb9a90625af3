"""Operators that pick parts of a tensor."""

import math

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Gather
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import reductions, shapes
from tinycc.frontends.tflite.elementwise import CONVERT
from tinycc.frontends.tflite.layer import Layer, Lowering


def _slice(layer: Layer) -> Value:
    x = layer.input()
    key = []
    for start, size, length in zip(layer.ints(1, x.type.rank), layer.ints(2, x.type.rank), x.type.shape, strict=True):
        stop = length if size == -1 else start + size
        require(0 <= start <= stop <= length, f"it reaches outside {x.type}")
        key.append(slice(start, stop))
    return shapes.index(layer.builder, x, key)


def _strided_slice(layer: Layer) -> Value:
    begins = layer.ints(1)
    ranges = zip(begins, layer.ints(2, len(begins)), layer.ints(3, len(begins)), strict=True)
    key: list[shapes.Index] = []
    for position, (begin, end, step) in enumerate(ranges):
        masks = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
        marked = {mask for mask in masks if layer.option(f"{mask}_mask") >> position & 1}
        if "ellipsis" in marked:
            key.append(...)
        elif "new_axis" in marked:
            key.append(None)
        elif "shrink_axis" in marked:
            key.append(0 if "begin" in marked else begin)
        else:
            require(not layer.option("offset") or begin >= 0, "its end is an offset from a negative start")
            start = None if "begin" in marked else begin
            stop = None if "end" in marked else end + (start or 0) * bool(layer.option("offset"))
            key.append(slice(start, stop, step))
    return shapes.index(layer.builder, layer.input(), key)


def _reverse(layer: Layer) -> Value:
    x = layer.input()
    axes = shapes.normalize_axes(layer.ints(1), x.type.rank)
    return shapes.index(layer.builder, x, [slice(None, None, -1 if a in axes else 1) for a in range(x.type.rank)])


def _split(layer: Layer) -> list[Value]:
    return shapes.split(layer.builder, layer.input(1), layer.scalar(0), len(layer.operator.outputs))


def _split_v(layer: Layer) -> list[Value]:
    require(layer.operator.outputs, "it has no result")
    return shapes.split(layer.builder, layer.input(), layer.scalar(2), layer.ints(1, len(layer.operator.outputs)))


def _unpack(layer: Layer) -> list[Value]:
    x, axis = layer.input(), layer.option("axis")
    count = x.type.shape[shapes.normalize_axis(axis, x.type.rank)]
    require(count == len(layer.operator.outputs), f"it has {count} results, not {len(layer.operator.outputs)}")
    return shapes.unstack(layer.builder, x, axis)


def _gather(layer: Layer) -> Value:
    x, indices, builder = layer.input(), layer.input(1), layer.builder
    axis, batch_rank = shapes.normalize_axis(layer.option("axis"), x.type.rank), layer.option("batch_dims")
    if batch_rank:
        batch = indices.type.shape[:batch_rank]
        require(x.type.shape[:axis] == batch, "with batch dimensions, it can only gather along the axis after them")
        starts = np.arange(math.prod(batch)).reshape(batch + (1,) * (indices.type.rank - axis)) * x.type.shape[axis]
        rows = shapes.reshape(builder, x, (-1, *x.type.shape[axis + 1 :]))
        return builder.apply(Gather(0), rows, builder.elementwise("add", indices, starts))
    if indices.is_constant and not indices.type.rank:
        return shapes.index_axis(builder, x, axis, layer.scalar(1))
    table = layer.session.compressed.get(x)
    if table and (not table.type.quant or table.type.quant.axis is None):
        return layer.apply(CONVERT, builder.apply(Gather(axis), table, indices))
    return builder.apply(Gather(axis), x, indices)


def _gather_nd(layer: Layer) -> Value:
    x, indices, builder = layer.input(), layer.input(1), layer.builder
    require(indices.type.rank and 0 < indices.type.shape[-1] <= x.type.rank, f"{indices.type} cannot index {x.type}")
    depth = indices.type.shape[-1]
    strides = np.array([math.prod(x.type.shape[axis + 1 : depth]) for axis in range(depth)])
    rows = reductions.reduce(builder, builder.elementwise("mul", indices, strides), "sum", [-1])
    return builder.apply(Gather(0), shapes.reshape(builder, x, (-1, *x.type.shape[depth:])), rows)


def _embedding_lookup(layer: Layer) -> Value:
    indices, table, builder = layer.input(), layer.input(1), layer.builder
    quant = table.type.quant
    if not quant or not layer.result.dtype.is_float:
        return builder.apply(Gather(0), table, indices)
    symmetric = table.type.dtype == DType.INT8 and not any(quant.zero_points)
    require(symmetric and quant.axis in (None, 0), "its table must be int8, with no zero point and a scale per row")
    rows = layer.apply(CONVERT, builder.apply(Gather(0), layer.with_quant(table, None), indices))
    scales = Value.constant(quant.broadcast(table.type.rank)[0])
    return builder.elementwise("mul", rows, scales if quant.axis is None else builder.apply(Gather(0), scales, indices))


def _one_hot(layer: Layer) -> Value:
    indices, depth, builder = layer.input(), layer.scalar(1), layer.builder
    verify_type(indices.type.with_shape((depth,)))
    hits = builder.elementwise("equal", shapes.expand_dims(builder, indices, -1), np.arange(depth))
    hits = shapes.move_axis(builder, hits, -1, layer.option("axis"))
    return builder.elementwise("select", hits, layer.input(2), layer.input(3))


def _dynamic_update_slice(layer: Layer) -> Value:
    x, update = layer.input(), layer.input(1)
    starts = layer.ints(2, x.type.rank)
    fits = update.type.rank == x.type.rank and np.all(np.less_equal(update.type.shape, x.type.shape))
    require(fits, f"{update.type} does not fit in {x.type}")

    def replaced(x: Value, axis: int) -> Value:
        if axis == x.type.rank:
            return update
        size = update.type.shape[axis]
        start = min(max(starts[axis], 0), x.type.shape[axis] - size)
        before, middle, after = shapes.split(layer.builder, x, axis, [start, size, -1])
        return shapes.concat(layer.builder, [before, replaced(middle, axis + 1), after], axis)

    return replaced(x, 0)


LOWERINGS: dict[str, Lowering] = {
    "DYNAMIC_UPDATE_SLICE": _dynamic_update_slice,
    "EMBEDDING_LOOKUP": _embedding_lookup,
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "ONE_HOT": _one_hot,
    "REVERSE_V2": _reverse,
    "SLICE": _slice,
    "SPLIT": _split,
    "SPLIT_V": _split_v,
    "STRIDED_SLICE": _strided_slice,
    "UNPACK": _unpack,
}

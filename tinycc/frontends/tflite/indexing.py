"""Operators that pick parts of a tensor."""

from collections.abc import Iterator, Sequence

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Gather
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType
from tinycc.frontends.lowering import shapes
from tinycc.frontends.lowering.indexing import gather, is_class, own_indices, scatter
from tinycc.frontends.tflite.layer import CONVERT, Layer, Lowering

SLICE_MASKS = "begin", "end", "ellipsis", "new_axis", "shrink_axis"


def _computed_starts(layer: Layer, index: int, sizes: Sequence[int]) -> Iterator[tuple[int, Value]]:
    """Each axis that a box of those sizes does not fill, and where it starts, held so that the box lies inside."""
    x, starts = layer.input().type, layer.input(index)
    require(starts.type.shape == (x.rank,) and not starts.type.quant, f"{starts.type} is not a position in {x}")
    for axis, (length, size) in enumerate(zip(x.shape, sizes, strict=True)):
        require(0 < size <= length, f"a part of {list(sizes)} cannot be placed in {x} as the model runs")
        if size < length:
            start = shapes.index_axis(layer.builder, starts, 0, axis)
            yield axis, layer.builder.elementwise("convert", start, clamp=(0, length - size))


def _computed_slice(layer: Layer) -> Value:
    x, builder = layer.input(), layer.builder
    sizes = layer.ints(2, x.type.rank)
    if -1 in sizes:  # Up to the end.
        require(None not in layer.operator.outputs[0].signature, "the size of its result depends on the data")
        sizes = layer.result.shape
    require(len(sizes) == x.type.rank, f"it needs {x.type.rank} sizes")
    for axis, start in _computed_starts(layer, 1, sizes):
        x = builder.apply(Gather(axis), x, builder.elementwise("add", start, np.arange(sizes[axis])))
    return x


def _slice(layer: Layer) -> Value:
    if not layer.input(1).is_constant:
        return _computed_slice(layer)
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
        marked = {mask for mask in SLICE_MASKS if layer.option(f"{mask}_mask") >> position & 1}
        if "ellipsis" in marked:
            key.append(...)
        elif "new_axis" in marked:
            key.append(None)
        elif "shrink_axis" in marked:
            key.append(0 if "begin" in marked else begin)
        else:
            start = None if "begin" in marked else begin
            if layer.option("offset"):
                require(begin >= 0, "its end is an offset from a negative start")
                end += start or 0
            key.append(slice(start, None if "end" in marked else end, step))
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


def _batched_gather(layer: Layer, axis: int, batch_rank: int) -> Value:
    """Each sample has indices of its own."""
    x, indices = layer.input(), layer.input(1)
    batch, picked = indices.type.shape[:batch_rank], indices.type.shape[batch_rank:]
    require(len(batch) <= axis and x.type.shape[: len(batch)] == batch, f"{indices.type} cannot index {x.type}")
    leading = own_indices(x.type.shape[:axis] + picked)[:axis]
    indices = shapes.expand_dims(layer.builder, indices, *range(len(batch), axis))
    return gather(layer.builder, x, [*leading, indices])


def _gather(layer: Layer) -> Value:
    x, indices, builder = layer.input(), layer.input(1), layer.builder
    axis, batch_rank = shapes.normalize_axis(layer.option("axis"), x.type.rank), layer.option("batch_dims")
    if batch_rank:
        return _batched_gather(layer, axis, batch_rank)
    if indices.is_constant and not indices.type.rank:
        return shapes.index_axis(builder, x, axis, layer.scalar(1))
    table = layer.session.compressed.get(x)
    if table and (not table.type.quant or table.type.quant.axis is None):
        return layer.apply(CONVERT, builder.apply(Gather(axis), table, indices))
    return builder.apply(Gather(axis), x, indices)


def _coordinates(layer: Layer, indices: Value, x: Value) -> list[Value]:
    """A tensor of indices for each leading axis of `x`, from one whose last axis holds their tuples."""
    require(indices.type.rank and 0 < indices.type.shape[-1] <= x.type.rank, f"{indices.type} cannot index {x.type}")
    return shapes.unstack(layer.builder, indices, -1)


def _gather_nd(layer: Layer) -> Value:
    return gather(layer.builder, layer.input(), _coordinates(layer, layer.input(1), layer.input()))


def _scatter_nd(layer: Layer) -> Value:
    indices, updates = layer.constant(0), layer.input(1)
    zero = Value.constant(np.array(updates.type.zero_point, updates.type.dtype.numpy), quant=updates.type.quant)
    zeros = shapes.broadcast(layer.builder, zero, layer.ints(2))
    coordinates = _coordinates(layer, indices, zeros)
    places = indices.array.reshape(-1, len(coordinates))
    require(np.all(places >= 0) and len(np.unique(places, axis=0)) == len(places), "its indices repeat or are negative")
    return scatter(layer.builder, zeros, coordinates, updates)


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
    hits = is_class(layer.builder, layer.input(), layer.scalar(1), layer.option("axis"))
    return layer.builder.elementwise("select", hits, layer.input(2), layer.input(3))


def _dynamic_update_slice(layer: Layer) -> Value:
    x, update, builder = layer.input(), layer.input(1), layer.builder
    fits = update.type.rank == x.type.rank and np.all(np.less_equal(update.type.shape, x.type.shape))
    require(fits, f"{update.type} does not fit in {x.type}")
    if layer.input(2).is_constant:
        corner = np.clip(layer.ints(2, x.type.rank), 0, np.subtract(x.type.shape, update.type.shape))
        return shapes.paste(builder, x, update, corner.tolist())
    # The update is spread over the whole tensor, and chosen where it belongs.
    x, spread, inside = layer.with_quant(x, None), layer.with_quant(update, None), Value.constant(np.array(True))
    for axis, start in _computed_starts(layer, 2, update.type.shape):
        offsets = builder.elementwise("sub", np.arange(x.type.shape[axis]), start)
        held = builder.elementwise("convert", offsets, clamp=(0, update.type.shape[axis] - 1))
        spread = builder.apply(Gather(axis), spread, held)
        covered = shapes.expand_dims(
            builder, builder.elementwise("equal", offsets, held), *range(1, x.type.rank - axis)
        )
        inside = builder.elementwise("logical_and", inside, covered)
    return builder.elementwise("select", inside, spread, x)


LOWERINGS: dict[str, Lowering] = {
    "DYNAMIC_UPDATE_SLICE": _dynamic_update_slice,
    "EMBEDDING_LOOKUP": _embedding_lookup,
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "ONE_HOT": _one_hot,
    "REVERSE_V2": _reverse,
    "SCATTER_ND": _scatter_nd,
    "SLICE": _slice,
    "SPLIT": _split,
    "SPLIT_V": _split_v,
    "STRIDED_SLICE": _strided_slice,
    "UNPACK": _unpack,
}

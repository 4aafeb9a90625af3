"""Reading and assigning elements by index. As in NumPy, a negative index counts from the end."""

import math
from collections.abc import Sequence

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Elementwise, Gather
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType, Shape, TensorType
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import shapes


def take(builder: Builder, x: Value, axis: int, indices: Value) -> Value:
    """The slices along one axis. Constant indices that are evenly spaced need no table."""
    if not indices.is_constant:
        return builder.apply(Gather(axis), x, indices)
    positions = _from_front(builder, indices, x.type.shape[axis]).array
    steps = np.unique(np.diff(positions.ravel())).tolist() or [1]
    if len(steps) > 1 or steps == [0] or not positions.size:
        return builder.apply(Gather(axis), x, Value.constant(positions))
    stop = int(positions.flat[-1]) + steps[0]
    part = shapes.index_axis(builder, x, axis, slice(int(positions.flat[0]), stop if stop >= 0 else None, steps[0]))
    return builder.reshape(part, (*x.type.shape[:axis], *positions.shape, *x.type.shape[axis + 1 :]))


def gather(builder: Builder, x: Value, indices: Sequence[Value]) -> Value:
    """`x[indices]`, with a tensor of indices for each of some leading axes. They broadcast against each other."""
    rows = _as_rows(builder, x, len(indices))
    return take(builder, rows, 0, _row_numbers(builder, indices, x.type.shape))


def scatter(builder: Builder, x: Value, indices: Sequence[Value], updates: Value) -> Value:
    """`x` after `x[indices] = updates`, for constant indices."""
    numbers, depth = _row_numbers(builder, indices, x.type.shape).array, len(indices)
    leading, rest = x.type.shape[:depth], x.type.shape[depth:]
    require(updates.type.shape == (*numbers.shape, *rest), f"{updates.type} does not fit its indices")
    if not numbers.size:
        return x
    sources = np.arange(math.prod(leading), dtype=np.int32)
    first, last = (np.array(np.unravel_index(numbers.flat[end], leading)) for end in (0, -1))
    box = sources.reshape(leading)[tuple(map(slice, first, last + 1))]
    if np.array_equal(box.ravel(), numbers.ravel()):
        return shapes.paste(builder, x, builder.reshape(updates, (*box.shape, *rest)), first.tolist())
    sources[numbers.ravel()] = len(sources) + np.arange(numbers.size)
    both = shapes.concat(builder, [_as_rows(builder, x, depth), _as_rows(builder, updates, numbers.ndim)], 0)
    return builder.reshape(take(builder, both, 0, Value.constant(sources)), x.type.shape)


def is_class(builder: Builder, indices: Value, count: int, axis: int, first: int = 0) -> Value:
    """One-hot booleans: whether each index is each of `count` classes from `first`, along a new axis."""
    verify_type(TensorType((count,), DType.INT64))
    axis = shapes.normalize_axis(axis, indices.type.rank + 1)
    classes = np.arange(first, first + count).reshape(-1, *[1] * (indices.type.rank - axis))
    return builder.elementwise("equal", shapes.expand_dims(builder, indices, axis), classes)


def own_indices(shape: Shape) -> list[Value]:
    """For each axis of a tensor of that shape, the index that every element has along it."""
    return list(map(Value.constant, np.indices(shape, np.int64, sparse=True)))


def _as_rows(builder: Builder, x: Value, depth: int) -> Value:
    return builder.reshape(x, (math.prod(x.type.shape[:depth]), *x.type.shape[depth:]))


def _row_numbers(builder: Builder, indices: Sequence[Value], shape: Shape) -> Value:
    """Where the indexed rows lie, when the axes that are indexed are made one."""
    require(0 < len(indices) <= len(shape), f"{len(indices)} indices do not fit {len(shape)} dimensions")
    numbers, *others = (_from_front(builder, index, length) for index, length in zip(indices, shape, strict=False))
    for index, length in zip(others, shape[1:], strict=False):
        numbers = builder.elementwise("add", builder.elementwise("mul", numbers, length), index)
    return numbers


def _from_front(builder: Builder, indices: Value, length: int) -> Value:
    require(indices.type.dtype in (DType.INT32, DType.INT64), "its indices must be int32 or int64")
    if indices.is_constant:
        require(np.all((-length <= indices.array) & (indices.array < length)), "an index is out of range")
    narrow = builder.apply(Elementwise("convert"), indices, dtype=DType.INT32)
    return builder.elementwise("floor_mod", narrow, length)

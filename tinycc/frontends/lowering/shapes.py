"""Rearranging elements, with NumPy's conventions. A step that changes nothing adds no node."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from types import EllipsisType

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Broadcast, Concat, Pad, Slice, Transpose
from tinycc.compiler.operators.base import require
from tinycc.compiler.operators.window import Pair
from tinycc.compiler.types import Shape

Index = int | slice | EllipsisType | None


def normalize_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"a tensor of {rank} dimensions has no axis {axis}")
    return int(axis) % rank


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Counted from the front, in rising order, each once."""
    return tuple(sorted({normalize_axis(axis, rank) for axis in axes}))


def reshape(builder: Builder, x: Value, shape: Sequence[int]) -> Value:
    """One length may be -1, for whatever is left."""
    known = math.prod(int(length) for length in shape if length != -1)
    require(list(shape).count(-1) <= 1, f"the shape {list(shape)} leaves more than one length open")
    return builder.reshape(x, tuple(x.type.size // max(known, 1) if length == -1 else length for length in shape))


def expand_dims(builder: Builder, x: Value, *axes: int) -> Value:
    shape = list(x.type.shape)
    for axis in normalize_axes(axes, x.type.rank + len(axes)):
        shape.insert(axis, 1)
    return builder.reshape(x, tuple(shape))


def squeeze(builder: Builder, x: Value, axes: Iterable[int] | None = None) -> Value:
    """Without the given axes, or without every axis of length 1."""
    shape = x.type.shape
    dropped = [a for a, length in enumerate(shape) if length == 1] if axes is None else normalize_axes(axes, len(shape))
    return builder.reshape(x, tuple(length for axis, length in enumerate(shape) if axis not in dropped))


def transpose(builder: Builder, x: Value, permutation: Sequence[int]) -> Value:
    """A reshape, if only axes of length 1 move."""
    op = Transpose(tuple(normalize_axis(axis, x.type.rank) for axis in permutation))
    (result,) = op.infer([x.type])
    long_axes = [axis for axis in op.permutation if x.type.shape[axis] > 1]
    if long_axes == sorted(long_axes) and result.quant == x.type.quant:
        return builder.reshape(x, result.shape)
    return builder.apply(op, x)


def move_axis(builder: Builder, x: Value, source: int, destination: int) -> Value:
    order = list(range(x.type.rank))
    order.insert(normalize_axis(destination, x.type.rank), order.pop(normalize_axis(source, x.type.rank)))
    return transpose(builder, x, order)


def index(builder: Builder, x: Value, key: Sequence[Index]) -> Value:
    """`x[key]`, for integers, slices, `...` and `None`."""
    spare = x.type.rank - sum(item is not None and item is not ... for item in key)
    require(spare >= 0 and list(key).count(...) <= 1, f"its index does not fit {x.type}")
    lengths = iter(x.type.shape)
    ranges: list[range] = []
    shape: list[int] = []
    for item in key if ... in key else [*key, ...]:
        if item is None:
            shape.append(1)
        elif isinstance(item, slice | EllipsisType):
            for part in [item] if isinstance(item, slice) else [slice(None)] * spare:
                require(part.step != 0, "a slice's step cannot be 0")
                ranges.append(range(next(lengths))[part])
                shape.append(len(ranges[-1]))
        else:
            length = next(lengths)
            require(-length <= item < length, f"index {item} is outside {x.type}")
            ranges.append(range(item % length, item % length + 1))
    if ranges != [range(length) for length in x.type.shape]:
        steps = tuple(run.step if len(run) > 1 else 1 for run in ranges)
        x = builder.apply(Slice(tuple(run.start for run in ranges), tuple(map(len, ranges)), steps), x)
    return builder.reshape(x, tuple(shape))


def index_axis(builder: Builder, x: Value, axis: int, item: int | slice) -> Value:
    return index(builder, x, [*[slice(None)] * normalize_axis(axis, x.type.rank), item])


def split(builder: Builder, x: Value, axis: int, sizes: int | Sequence[int]) -> list[Value]:
    """Into that many equal parts, or parts of those sizes, of which one may be -1."""
    length = x.type.shape[normalize_axis(axis, x.type.rank)]
    if isinstance(sizes, int):
        require(0 < sizes <= length, f"{x.type} cannot be split into {sizes} parts")
        sizes = [length // sizes] * sizes
    rest = length - sum(size for size in sizes if size != -1)
    sizes = [rest if size == -1 else size for size in sizes]
    require(sum(sizes) == length and min(sizes) >= 0, f"axis {axis} of {x.type} cannot be split into {sizes}")
    ends = accumulate(sizes)
    return [index_axis(builder, x, axis, slice(end - size, end)) for size, end in zip(sizes, ends, strict=True)]


def unstack(builder: Builder, x: Value, axis: int) -> list[Value]:
    length = x.type.shape[normalize_axis(axis, x.type.rank)]
    return [index_axis(builder, x, axis, position) for position in range(length)]


def concat(builder: Builder, values: Sequence[Value], axis: int) -> Value:
    require(values, "it has nothing to join")
    values = [value for value in values if value.type.size] or values
    if len(values) == 1:
        return values[0]
    return builder.apply(Concat(normalize_axis(axis, values[0].type.rank)), *values)


def stack(builder: Builder, values: Sequence[Value], axis: int) -> Value:
    return concat(builder, [expand_dims(builder, value, axis) for value in values], axis)


def paste(builder: Builder, x: Value, patch: Value, corner: Sequence[int], axis: int = 0) -> Value:
    """`x` with `patch`, which fits inside it, in place of the elements from `corner` on."""
    if x.type.shape == patch.type.shape:
        return patch
    before, band, after = split(builder, x, axis, [corner[axis], patch.type.shape[axis], -1])
    return concat(builder, [before, paste(builder, band, patch, corner, axis + 1), after], axis)


def broadcast(builder: Builder, x: Value, shape: Shape) -> Value:
    return x if x.type.shape == shape else builder.apply(Broadcast(shape), x)


def repeat(builder: Builder, x: Value, axis: int, count: int) -> Value:
    """Each element `count` times in a row."""
    axis = normalize_axis(axis, x.type.rank)
    return _copy_along(builder, x, axis, axis + 1, count)


def tile(builder: Builder, x: Value, multiples: Sequence[int]) -> Value:
    require(len(multiples) == x.type.rank, f"it needs {x.type.rank} multiples for {x.type}")
    for axis, count in enumerate(multiples):
        x = _copy_along(builder, x, axis, axis, int(count))
    return x


def _copy_along(builder: Builder, x: Value, axis: int, new_axis: int, count: int) -> Value:
    if count == 1:
        return x
    shape = x.type.shape
    copies = broadcast(builder, expand_dims(builder, x, new_axis), (*shape[:new_axis], count, *shape[new_axis:]))
    return builder.reshape(copies, (*shape[:axis], shape[axis] * count, *shape[axis + 1 :]))


def pad_or_crop(builder: Builder, x: Value, widths: Sequence[Pair]) -> Value:
    """A border of real zeros on each axis. A negative width crops."""
    require(len(widths) == x.type.rank, f"it needs {x.type.rank} pairs of widths for {x.type}")
    pads = tuple((max(before, 0), max(after, 0)) for before, after in widths)
    if any(map(any, pads)):
        x = builder.apply(Pad(pads, x.type.zero_point), x)
    return index(builder, x, [slice(max(-before, 0), after if after < 0 else None) for before, after in widths])


def depth_to_space(builder: Builder, x: Value, block: Pair, groups: int = 1) -> Value:
    """NHWC channels, in the order [groups, block height, block width, rest], spread over blocks of pixels.

    One group is TensorFlow's order and ONNX's DCR. As many groups as the result has channels is ONNX's CRD.
    """
    require(x.type.rank == 4 and min(*block, groups) > 0, f"{x.type} cannot be spread over blocks of {block}")
    batch, height, width, channels = x.type.shape
    x = reshape(builder, x, (batch * height, width, groups, *block, -1))
    x = transpose(builder, x, (0, 3, 1, 4, 2, 5))
    return builder.reshape(x, (batch, height * block[0], width * block[1], channels // (block[0] * block[1])))


def space_to_depth(builder: Builder, x: Value, block: Pair) -> Value:
    """Each block of NHWC pixels as one pixel, with channels in the order [block height, block width, channel]."""
    fits = x.type.rank == 4 and min(block) > 0 and not (x.type.shape[1] % block[0] or x.type.shape[2] % block[1])
    require(fits, f"{x.type} cannot be cut into blocks of {block}")
    batch, height, width = x.type.shape[0], x.type.shape[1] // block[0], x.type.shape[2] // block[1]
    x = reshape(builder, x, (batch * height, block[0], width, -1))
    return reshape(builder, transpose(builder, x, (0, 2, 1, 3)), (batch, height, width, -1))

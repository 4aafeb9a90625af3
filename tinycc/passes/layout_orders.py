"""What a run of reshapes and transposes does to the order of a tensor's elements, whatever the shapes on the way."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from tinycc.compiler import limits
from tinycc.compiler.operators.base import row_count
from tinycc.compiler.types import Shape

Permutation = tuple[int, ...]


class Run(NamedTuple):
    """A loop that reads `length` elements of the source, `stride` apart."""

    length: int
    stride: int


Order = tuple[Run, ...]
"""Nested loops, outermost first and as few as can be, that read the source in its new order. () leaves it as it is."""


def inverse(permutation: Sequence[int]) -> Permutation:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def permuted(items: Sequence[int], permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(items[axis] for axis in permutation)


@lru_cache(maxsize=4096)
def order_of(shape: Shape, permutation: Permutation) -> Order:
    return _simplest(Run(shape[axis], math.prod(shape[axis + 1 :])) for axis in permutation)


def compose(first: Order, second: Order) -> Order | None:
    """One after the other, if that is a single transpose."""
    if not first or not second:
        return first or second
    shape, permutation = _as_transpose(second)
    axes = _runs_by_axis(first, shape)
    if axes is None:
        return None
    both = _simplest(run for axis in permutation for run in axes[axis])
    return both if len(both) <= limits.RANK else None


@lru_cache(maxsize=4096)
def fuse(*orders: Order) -> tuple[Order, ...]:
    """The same effect in as few transposes as composing neighbours gives."""
    fused: list[Order] = []
    for order in orders:
        while fused and (both := compose(fused[-1], order)) is not None:
            fused.pop()
            order = both
        fused += [order] if order else []
    return tuple(fused)


def undo(order: Order) -> Order:
    shape, permutation = _as_transpose(order)
    return order_of(permuted(shape, permutation), inverse(permutation))


def source_axis_order(order: Order, shape: Shape) -> Permutation | None:
    """The axes of a result of that shape, as they were nested in the source. Those of length 1 come first."""
    axes = _runs_by_axis(order, shape) if order else None
    if axes is None:
        return None
    return tuple(sorted(range(len(shape)), key=lambda axis: -axes[axis][0].stride if axes[axis] else -math.inf))


def spell(order: Order, source: Shape, result: Shape) -> tuple[Shape, Permutation]:
    """A shape to give the source, and a transpose of it, for that order: its own shape, if that will do."""
    if (forward := source_axis_order(undo(order), source)) and order_of(source, forward) == order:
        return source, _with_ones_as_in(result, source, forward)
    shape, permutation = _as_transpose(order)
    rows = row_count(source)
    if permutation[0] == 0 and shape[0] % rows == 0 and 1 < rows < shape[0] and len(shape) < limits.RANK:
        # With the same rows as the source, it can run in step with its neighbours.
        return (rows, shape[0] // rows, *shape[1:]), (0, *(axis + 1 for axis in permutation))
    return shape, permutation


def _with_ones_as_in(result: Shape, source: Shape, permutation: Permutation) -> Permutation:
    ones, others = ([axis for axis in permutation if (source[axis] == 1) == is_one] for is_one in (True, False))
    if len(result) != len(source) or result.count(1) != len(ones):
        return permutation
    return tuple((ones if length == 1 else others).pop(0) for length in result)


def _as_transpose(order: Order) -> tuple[Shape, Permutation]:
    nested = sorted(order, key=lambda run: -run.stride)
    return tuple(run.length for run in nested), tuple(map(nested.index, order))


def _simplest(runs: Iterable[Run]) -> Order:
    merged: list[Run] = []
    for run in runs:
        if merged and merged[-1].stride == run.length * run.stride:
            merged[-1] = Run(merged[-1].length * run.length, run.stride)
        elif run.length > 1:
            merged.append(run)
    return tuple(merged) if len(merged) > 1 else ()


def _runs_by_axis(order: Order, shape: Shape) -> list[list[Run]] | None:
    """The loops that make up each axis of the result, unless an axis ends in the middle of one."""
    pending = list(reversed(order))
    axes: list[list[Run]] = []
    for length in shape:
        axes.append([])
        while length > 1:
            run = pending.pop()
            taken = min(length, run.length)
            if length % taken or run.length % taken:
                return None
            if (rest := run.length // taken) > 1:
                pending.append(Run(rest, run.stride))
            axes[-1].append(Run(taken, run.stride * rest))
            length //= taken
    return axes

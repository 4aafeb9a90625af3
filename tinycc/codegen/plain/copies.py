"""Copying between strided views, by the widest units that their alignment allows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tinycc.codegen.plain.kernels import pinned, store
from tinycc.codegen.plain.strides import StridedLoop, merged_loops, nest, position, unrolled
from tinycc.compiler.types import Shape
from tinycc.kernel.build import Body, assign, let, stage
from tinycc.kernel.expressions import Buffer, Expr, Var
from tinycc.kernel.types import HALFWORD, UINT8, UINT32, WORD

UNITS = {unit.itemsize: unit for unit in (UINT8, HALFWORD, WORD)}
LANES = 4
LONGEST_UNROLLED = 16
SHORTEST_STAGED = 128
"""Fewer words than this are faster in a loop of their own than in a general copy."""


@dataclass(frozen=True)
class View:
    """Elements from `offset` behind `pointer`, whose address is a multiple of `alignment` bytes."""

    pointer: Expr
    alignment: int
    strides: Sequence[int]
    offset: int = 0

    @classmethod
    def of(cls, buffer: Buffer, strides: Sequence[int], offset: int = 0) -> "View":
        return cls(buffer, buffer.alignment, strides, offset)


def copy(shape: Shape, to: View, source: View, banded: int | None = None) -> Body:
    """The elements of `shape` from one view to another. Axis `banded` runs over the band's rows."""
    if 0 in shape:
        return None
    itemsize, views = to.pointer.type.pointee.itemsize, (source, to)
    *outer, run = _byte_loops(shape, itemsize, views, banded)
    starts = [n for view in views for n in (view.alignment, view.offset * itemsize)]
    unit = UNITS[math.gcd(WORD.itemsize, run.count, *starts, *(step for each in outer for step in each.strides))]
    *outer, inner = _in_units(outer, run, unit.itemsize)
    first_read, first_written = (
        view.pointer.viewed_as(unit) + position(outer, tensor) + view.offset * itemsize // unit.itemsize
        for tensor, view in enumerate(views)
    )
    if unit == WORD and inner.strides == (1, 1) and (inner.banded or inner.count >= SHORTEST_STAGED):
        return nest(outer, stage(first_written, first_read, inner.trips))
    read, written = Var("from", unit.pointer()), Var("to", unit.pointer(writable=True))

    def move(count: int) -> Iterator[Body]:
        """Words are loaded four at a time, to be stored in pairs. Smaller stores are slow when they meet."""
        source_step, step = inner.strides
        if unit != WORD or count == 1:
            yield [store(written[n * step], read[n * source_step]) for n in range(count)]
            return
        for first in range(0, count, LANES):
            words = {n: Var(f"word{n}", UINT32) for n in range(count)[first : first + LANES]}
            yield [let(word, read[n * source_step]) for n, word in words.items()]
            yield [assign(written[n * step], word) for n, word in words.items()]

    moves = unrolled(inner, (read, written), _lanes(inner), move)
    return nest(outer, pinned(read, first_read), pinned(written, first_written), moves)


def _byte_loops(shape: Shape, itemsize: int, views: Sequence[View], banded: int | None) -> list[StridedLoop]:
    """The last is a run of neighbouring bytes."""
    strides = [[*(step * itemsize for step in view.strides), 1] for view in views]
    loops = merged_loops((*shape, itemsize), strides, banded)
    return loops if loops and loops[-1].strides == (1, 1) else [*loops, StridedLoop(1, (1, 1))]


def _in_units(outer: Sequence[StridedLoop], run: StridedLoop, unit: int) -> list[StridedLoop]:
    loops = [replace(each, strides=tuple(step // unit for step in each.strides)) for each in outer]
    loops.append(replace(run, count=run.count // unit))
    if _can_swap(loops) and loops[-1].count == 1:
        loops.pop()
    if _can_swap(loops) and loops[-1].count < LANES and loops[-2].count >= 2 * LANES:
        loops[-2:] = loops[-1], loops[-2]  # The longer loop goes inside, where it is unrolled.
    return loops


def _can_swap(loops: Sequence[StridedLoop]) -> bool:
    """Whether the last two loops may change places. A band's rows are not known, so they stay outside."""
    return len(loops) > 1 and not (loops[-1].banded or loops[-2].banded)


def _lanes(inner: StridedLoop) -> int:
    if inner.count <= LONGEST_UNROLLED and not inner.banded:
        return inner.count
    return 2 * LANES if inner.strides == (1, 1) else LANES

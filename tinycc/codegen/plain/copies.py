"""Copying between strided views, by the widest units that their alignment allows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tinycc.codegen.plain.source import (
    CALL_COST,
    LOOP_COST,
    Axis,
    linear,
    merged_axes,
    nest,
    pointer,
    position,
    sweep,
    swept_positions,
)
from tinycc.compiler.types import Shape
from tinycc.targets.c_text import block, lines

WORD = 4
UNIT_TYPES = {1: "uint8_t", 2: "tinycc_halfword", WORD: "tinycc_word"}
LANES = 4
LONGEST_UNROLLED = 16
SHORTEST_MOVE = 128
"""Fewer words than this are faster in a loop of their own than in `tinycc_move`."""


@dataclass(frozen=True)
class View:
    """Elements of the tensor at `pointer`, which is a multiple of `alignment` bytes."""

    pointer: str
    strides: Sequence[int]
    offset: int = 0
    alignment: int = WORD


@dataclass(frozen=True)
class Copy:
    """The elements of `shape` from one view to another. Axis `banded` runs over the band's rows."""

    shape: Shape
    itemsize: int
    to: View
    source: View
    banded: int | None = None

    @cached_property
    def _byte_axes(self) -> list[Axis]:
        """With a stride for the source and one for the destination. The last is a run of bytes."""
        strides = [[*(step * self.itemsize for step in view.strides), 1] for view in (self.source, self.to)]
        axes = merged_axes((*self.shape, self.itemsize), strides, self.banded)
        return axes if axes and axes[-1].strides == (1, 1) else [*axes, Axis(1, (1, 1))]

    @cached_property
    def _unit(self) -> int:
        """The bytes that move together: as many as every run's place and length allow."""
        *outer, run = self._byte_axes
        starts = [n for view in (self.source, self.to) for n in (view.alignment, view.offset * self.itemsize)]
        return math.gcd(WORD, run.count, *starts, *(step for axis in outer for step in axis.strides))

    @cached_property
    def _loops(self) -> tuple[list[Axis], Axis]:
        """The outer loops and the innermost, in units."""
        *above, run = self._byte_axes
        axes = [replace(axis, strides=tuple(step // self._unit for step in axis.strides)) for axis in above]
        axes.append(replace(run, count=run.count // self._unit))
        if _can_swap(axes) and axes[-1].count == 1:
            axes.pop()
        if _can_swap(axes) and axes[-1].count < LANES and axes[-2].count >= 2 * LANES:
            axes[-2:] = axes[-1], axes[-2]  # The longer loop goes inside, where it is unrolled.
        return axes[:-1], axes[-1]

    @property
    def _calls_move(self) -> bool:
        _, inner = self._loops
        return self._unit == WORD and inner.strides == (1, 1) and (inner.banded or inner.count >= SHORTEST_MOVE)

    @property
    def _lanes(self) -> int:
        _, inner = self._loops
        if inner.count <= LONGEST_UNROLLED and not inner.banded:
            return inner.count
        return 2 * LANES if inner.strides == (1, 1) else LANES

    def _units(self, count: int) -> Iterator[str]:
        """Words are loaded four at a time, to be stored in pairs. Smaller stores are slow when they meet."""
        source_step, step = self._loops[1].strides
        together = LANES if self._unit == WORD else 1
        for group in (range(count)[start : start + together] for start in range(0, count, together)):
            if len(group) == 1:
                yield f"to[{group[0] * step}] = from[{group[0] * source_step}];"
            else:
                yield f"const uint32_t {', '.join(f'v{n} = from[{n * source_step}]' for n in group)};"
                yield " ".join(f"to[{n * step}] = v{n};" for n in group)

    def text(self) -> str:
        if 0 in self.shape:
            return ""
        (outer, inner), unit = self._loops, UNIT_TYPES[self._unit]

        def start(kind: str, view: View, tensor: int) -> str:
            return linear(
                f"({kind} *){view.pointer}", position(outer, tensor), view.offset * self.itemsize // self._unit
            )

        source, to = start(f"const {unit}", self.source, 0), start(unit, self.to, 1)
        if self._calls_move:
            size = replace(inner, count=inner.count * WORD).stop
            return nest(outer, f"tinycc_move((void *)({to}), (const void *)({source}), {size});")
        units = sweep(inner, ("from", "to"), unit, self._lanes, self._units)
        text = lines(pointer(f"const {unit}", "from", source), pointer(unit, "to", to), units)
        return nest(outer, text) if outer else block("", text)

    def cost(self) -> float:
        """For one row."""
        if 0 in self.shape:
            return 0
        outer, inner = self._loops
        if self._calls_move:
            each = CALL_COST + inner.count * 1.7
        else:
            each = LOOP_COST + 2 + inner.count * (1.5 + LOOP_COST / self._lanes * (inner.count > self._lanes))
        return each * math.prod(axis.count for axis in outer)

    def code_bytes(self) -> int:
        outer, inner = self._loops
        return 40 + 16 * len(outer) + (0 if self._calls_move else 8 * swept_positions(inner, self._lanes))


def _can_swap(axes: Sequence[Axis]) -> bool:
    """Whether the last two loops may change places. A band's rows are not known, so they stay outside."""
    return len(axes) > 1 and not (axes[-1].banded or axes[-2].banded)

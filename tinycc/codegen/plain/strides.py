"""Loops that step through several tensors at once, each by strides of its own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tinycc.compiler.types import Shape
from tinycc.kernel.band import ROWS
from tinycc.kernel.build import Body, loop, pin, scope, walk
from tinycc.kernel.expressions import Expr, Operand, Var, lift


@dataclass(frozen=True)
class StridedLoop:
    """It makes `count` trips, or that many for each row if it is `banded`. A trip moves each tensor by its stride."""

    count: int
    strides: tuple[int, ...]
    banded: bool = False

    @property
    def trips(self) -> Expr:
        return ROWS * self.count if self.banded else lift(self.count)


def strides_of(shape: Shape) -> tuple[int, ...]:
    """In elements, for a tensor in reading order."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def broadcast_strides(shape: Shape, rank: int) -> tuple[int, ...]:
    strides = [stride if length > 1 else 0 for length, stride in zip(shape, strides_of(shape), strict=True)]
    return (0,) * (rank - len(shape)) + tuple(strides)


def merged_loops(shape: Shape, strides: Sequence[Sequence[int]], banded: int | None = None) -> list[StridedLoop]:
    """The fewest loops that cover `shape`, given each tensor's strides. Axis `banded` runs over the band's rows."""
    loops: list[StridedLoop] = []
    for axis, count in enumerate(shape):
        steps = tuple(tensor[axis] for tensor in strides)
        if axis == banded:
            loops.append(StridedLoop(1, steps, banded=True))
        elif count != 1 and loops and loops[-1].strides == tuple(step * count for step in steps):
            loops[-1] = StridedLoop(loops[-1].count * count, steps, loops[-1].banded)
        elif count != 1:
            loops.append(StridedLoop(count, steps))
    return loops


def nest(loops: Sequence[StridedLoop], *body: Body, letter: str = "i") -> Body:
    """The counters are named `letter` and their depth."""
    nested: Body = scope(*body)
    for depth in reversed(range(len(loops))):
        nested = loop(Var(f"{letter}{depth}"), loops[depth].trips, nested)
    return nested


def position(loops: Sequence[StridedLoop], tensor: int, letter: str = "i") -> Expr:
    """The element of one of the tensors that `nest` has reached."""
    return sum((Var(f"{letter}{depth}") * each.strides[tensor] for depth, each in enumerate(loops)), lift(0))


def unrolled(run: StridedLoop, pointers: Sequence[Var], lanes: int, body: Callable[[int], Body]) -> Body:
    """Moves the pointers along a loop, `lanes` trips at a time. `body(count)` does that many trips from the pointers.

    The last pointer must move. In a banded loop all strides are 1, and `lanes` is a power of two.
    """
    moving = {pointer: stride for pointer, stride in zip(pointers, run.strides, strict=True) if stride}

    def trips(count: Operand, width: int) -> Body:
        steps = {pointer: width * moving[pointer] for pointer in reversed(moving)}
        return walk(count, steps, pin(*moving), body(width))

    if run.banded and run.count % lanes:
        return trips(run.trips >> lanes.bit_length() - 1, lanes), trips(run.trips & lanes - 1, 1)
    if run.banded:
        return trips(ROWS * (run.count // lanes), lanes)
    if run.count < 2 * lanes:
        return scope(body(run.count))
    rest = run.count % lanes
    if not rest and set(moving.values()) != {1}:
        rest = lanes  # A last trip would take a strided pointer outside its tensor, which C forbids.
    return trips((run.count - rest) // lanes, lanes), scope(body(rest)) if rest else None

"""Reductions over whole axes, a few neighbouring results at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from tinycc.codegen.plain import numbers
from tinycc.codegen.plain.folds import FLOAT_LANES, LANES, ByteSums, Fold, across_bands
from tinycc.codegen.plain.kernels import pinned, plain_kernel
from tinycc.codegen.plain.scalars import Scalar, element
from tinycc.codegen.plain.strides import (
    StridedLoop,
    broadcast_strides,
    merged_loops,
    nest,
    position,
    strides_of,
    unrolled,
)
from tinycc.codegen.plain.tracing import Tracer
from tinycc.compiler.fixed_point import NO_CLAMP
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import ArgReduce, Reduce
from tinycc.compiler.operators.base import apply_clamp, row_axis, split_at_axis
from tinycc.compiler.types import DType, Shape
from tinycc.kernel import band
from tinycc.kernel.band import ROWS
from tinycc.kernel.build import Body, assign, let, loop, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr, Var
from tinycc.kernel.types import Type
from tinycc.targets.arithmetic.replaceable import Replaceable
from tinycc.targets.drivers.loops import tiled

INPUT, RESULT = 0, 1
"""The order of a loop's strides."""
FIRST_LANE = Var("c")
RUN_LANES = 8


def reduce_kernels(node: Node, op: Reduce) -> list[Kernel]:
    x, output = node.inputs[0].type, node.output.type
    count = x.size // output.size

    def finish(xp: Tracer, total: Scalar) -> Scalar:
        if output.quant and op.kind in ("mean", "sum"):
            if isinstance(node, Replaceable):
                centred = xp.widen(total) - count * numbers.zero_point("x", x)
                return numbers.stored(
                    xp, numbers.rescaled("y", centred, op.multiplier(node.signature)), NO_CLAMP, output
                )
            steps = xp.rescale(xp.widen(total) - count * x.zero_point, op.multiplier(node.signature))
            total = apply_clamp(xp, steps + output.zero_point, NO_CLAMP, output)
        elif op.kind == "mean":
            total = total / count
        return total

    fold = Fold("sum" if op.kind == "mean" else op.kind, x, output, count, finish)
    return AxisReduction(node, op.kind, fold, x.shape, op.axes, row_axis(x.shape)).kernels()


@dataclass(frozen=True)
class AxisReduction:
    """Folds the axes `over` of an input of `shape`, whose axis `banded` runs over the band's rows."""

    node: Node
    name: str
    fold: Fold
    shape: Shape
    over: tuple[int, ...]
    banded: int | None

    def kernels(self) -> list[Kernel]:
        reduction = replace(self, fold=ByteSums(**vars(self.fold))) if self._suits_byte_sums else self
        kernels = [reduction._kernel(accumulates=False)]
        if self.banded in self.over and self._rows > 1:
            kernels.append(reduction._kernel(accumulates=True))
        return kernels

    @property
    def _rows(self) -> int:
        return 1 if self.banded is None else self.shape[self.banded]

    @property
    def _result_shape(self) -> Shape:
        return tuple(1 if axis in self.over else length for axis, length in enumerate(self.shape))

    @cached_property
    def _loops(self) -> list[StridedLoop]:
        strides = strides_of(self.shape), broadcast_strides(self._result_shape, len(self.shape))
        return merged_loops(self.shape, strides, self.banded)

    @cached_property
    def _result_loops(self) -> tuple[list[StridedLoop], StridedLoop]:
        """The outer ones, and the last, which is cut into lanes."""
        loops = [x for x in self._loops if x.strides[RESULT]]
        return (loops[:-1], loops[-1]) if loops and not loops[-1].banded else (loops, StridedLoop(1, (0, 0)))

    @property
    def _suits_byte_sums(self) -> bool:
        _, last = self._result_loops
        in_words = self.fold.input.dtype == DType.INT8 and last.strides[INPUT] == 1 and last.count % 4 == 0
        row_terms = self.fold.count // (self._rows if self.banded in self.over else 1)
        return self.fold.kind == "sum" and in_words and row_terms <= ByteSums.MOST_TERMS

    def _take(self, lanes: int, first: Expr) -> Body:
        """Folds in the band's elements of the results whose first element is at `first`."""
        fold, loops, r = self.fold, [x for x in self._loops if not x.strides[RESULT]], Var("r")
        if fold.count <= fold.most_terms or self.banded not in self.over:
            return self._take_over(loops, lanes, first)
        rows, *others = loops
        row_start = first + r * (rows.count * rows.strides[INPUT])
        one_row = self._take_over([replace(rows, banded=False), *others], lanes, row_start)
        return loop(r, ROWS, fold.as_subtotal(lanes, one_row))

    def _take_over(self, loops: Sequence[StridedLoop], lanes: int, first: Expr) -> Body:
        at, (_, last) = Var("at", first.type), self._result_loops

        def visit(outer: Sequence[StridedLoop], body: Callable[[Expr], Body]) -> Body:
            return nest(outer, pinned(at, first + position(outer, INPUT, "k")), body(at), letter="k")

        def along_runs(steps: Callable[[int], Body]) -> Body:
            return visit(loops[:-1], lambda _: unrolled(replace(loops[-1], strides=(1,)), [at], RUN_LANES, steps))

        if last.count == 1 and loops and loops[-1].strides[INPUT] == 1:  # Results come singly, each from neighbours.
            return self.fold.take_runs(along_runs, at)
        return self.fold.take(lanes, partial(visit, loops), last.strides[INPUT])

    def _kernel(self, accumulates: bool) -> Kernel:
        fold, (outer, last) = self.fold, self._result_loops
        x, y = band.operand(self.node), band.result(self.node)

        def place(lane: int, tensor: int) -> Expr:
            return position(outer, tensor) + (FIRST_LANE + lane) * last.strides[tensor]

        def tile(lanes: int) -> Body:
            take = self._take(lanes, x + place(0, INPUT))
            finish = [fold.store(lane, y[place(lane, RESULT)]) for lane in range(lanes)]
            if not accumulates:
                return fold.declare(lanes), take, finish
            slots = {fold.accumulator(lane)[0]: place(lane, RESULT) for lane in range(lanes)}
            return fold.declare(lanes), across_bands(slots, math.prod(self._result_shape), self._rows, take, finish)

        summary = f"Takes each result's {self.name} over {fold.count} elements"
        return plain_kernel(
            self.node,
            f"accumulating {fold.kind}" if accumulates else fold.kind,
            self.name.replace(" ", "_"),
            f"{summary}, a band of the input at a time." if accumulates else f"{summary}.",
            nest(outer, tiled(FIRST_LANE, last.count, FLOAT_LANES if fold.is_float_sum else LANES, tile)),
        )


def arg_reduce_kernels(node: Node, op: ArgReduce) -> list[Kernel]:
    x, shape = node.inputs[0].type, node.output.type.shape
    _, length, stride = split_at_axis(x.shape, op.axis)
    banded = row_axis(shape) if op.banding(node.signature).rows > 1 else None
    loops, k, found = merged_loops(shape, (strides_of(x.shape), strides_of(shape)), banded), Var("k"), Var("found")
    first, later = (element(x.dtype, band.operand(node)[position(loops, INPUT) + n * stride]) for n in (0, k))
    (best, old), (value, new) = first.held_in("best"), later.held_in("value")
    beats = new > old if op.kind == "max" else new < old
    body = nest(
        loops,
        let(best, first.expr),
        let(found, 0),
        loop(k, length, let(value, later.expr), when(beats.expr, assign(best, value), assign(found, k)), start=1),
        assign(band.result(node)[position(loops, RESULT)], found.cast(Type.of(node.output.type.dtype))),
    )
    summary = f"Finds the first position of the {op.kind}imum among {length} elements."
    return [plain_kernel(node, f"arg {op.kind}", f"arg_{op.kind}", summary, body)]

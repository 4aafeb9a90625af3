"""Reductions over whole axes, a few neighbouring results at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from tinycc.codegen.plain.expressions import Expr
from tinycc.codegen.plain.folds import ByteSums, Fold, Loops, kept_between_bands, kept_pointer
from tinycc.codegen.plain.rendering import render
from tinycc.codegen.plain.source import (
    CALL_COST,
    LOOP_COST,
    Axis,
    broadcast_strides,
    code,
    linear,
    loop,
    merged_axes,
    nest,
    pointer,
    position,
    strides_of,
    sweep,
    tiled,
)
from tinycc.codegen.plain.tracing import CNamespace, element
from tinycc.compiler.fixed_point import NO_CLAMP
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import ArgReduce, Reduce
from tinycc.compiler.operators.base import apply_clamp, row_axis, split_at_axis
from tinycc.compiler.types import DType, Shape
from tinycc.kernel.contract import Code, Kernel, c_type
from tinycc.targets.c_text import block, lines


def reduce_kernels(node: Node, op: Reduce) -> list[Kernel]:
    x, output = node.inputs[0].type, node.output.type
    count = x.size // output.size

    def finish(xp: CNamespace, total: Expr) -> Expr:
        if output.quant and op.kind in ("mean", "sum"):
            steps = xp.rescale(xp.widen(total) - count * x.zero_point, op.multiplier(node.signature))
            total = apply_clamp(xp, steps + output.zero_point, NO_CLAMP, output)
        elif op.kind == "mean":
            total = total / count
        return total

    fold = Fold("sum" if op.kind == "mean" else op.kind, x, output, count, finish)
    return axis_kernels(fold, x.shape, op.axes, row_axis(x.shape))


def axis_kernels(fold: Fold, shape: Shape, over: tuple[int, ...], banded: int | None) -> list[Kernel]:
    reduction = AxisReduction(fold, shape, over, banded)
    if reduction.suits_byte_sums:
        reduction = replace(reduction, fold=ByteSums(**vars(fold)))
    can_accumulate = banded in over and reduction.rows > 1
    return [reduction.kernel(accumulates) for accumulates in (False, True)[: 1 + can_accumulate]]


@dataclass(frozen=True)
class AxisReduction:
    """Axis `banded` of `shape` runs over the band's rows."""

    fold: Fold
    shape: Shape
    over: tuple[int, ...]
    banded: int | None

    @property
    def rows(self) -> int:
        return 1 if self.banded is None else self.shape[self.banded]

    @property
    def _results(self) -> Shape:
        return tuple(1 if axis in self.over else length for axis, length in enumerate(self.shape))

    @cached_property
    def _axes(self) -> list[Axis]:
        strides = strides_of(self.shape), broadcast_strides(self._results, len(self.shape))
        return merged_axes(self.shape, strides, self.banded)

    @cached_property
    def _kept(self) -> tuple[list[Axis], Axis]:
        """The loops over results, and the last of them, which is cut into lanes."""
        axes = [axis for axis in self._axes if axis.strides[1]]
        return (axes[:-1], axes[-1]) if axes and not axes[-1].banded else (axes, Axis(1, (0, 0)))

    @cached_property
    def _folded(self) -> list[Axis]:
        return [axis for axis in self._axes if not axis.strides[1]]

    @property
    def suits_byte_sums(self) -> bool:
        _, last = self._kept
        in_words = self.fold.input.dtype == DType.INT8 and last.strides[0] == 1 and last.count % 4 == 0
        row_terms = self.fold.count // (self.rows if self.banded in self.over else 1)
        return self.fold.kind == "sum" and in_words and row_terms <= ByteSums.MOST_TERMS

    def _take(self, lanes: int, first: str) -> str:
        """Folds in the band's elements of the results whose first element is at `first`."""
        fold, axes, kind = self.fold, self._folded, c_type(self.fold.input.dtype)

        def loops(axes: Sequence[Axis], start: str) -> Loops:
            address = f"x0 + ({linear(position(axes, 0, 'k'), start)})"
            return lambda steps: nest(axes, pointer(f"const {kind}", "a", address), steps, letter="k")

        if isinstance(fold, ByteSums) and fold.count > ByteSums.MOST_TERMS:
            rows, *others = axes
            one_row = loops([replace(rows, banded=False), *others], linear(("r", rows.count * rows.strides[0]), first))
            return loop("r", "rows", fold.take(lanes, one_row))
        if self._unrolls:
            *outer, run = axes

            def steps(count: int) -> Iterator[str]:
                return (fold.step("s0", f"a[{index}]") for index in range(count))

            return loops(outer, first)(sweep(replace(run, strides=(1,)), ["a"], kind, fold.lanes, steps))
        return fold.take(lanes, loops(axes, first), self._kept[1].strides[0])

    @property
    def _unrolls(self) -> bool:
        """Whether results come singly, each from neighbouring elements."""
        return self._kept[1].count == 1 and bool(self._folded) and self._folded[-1].strides[0] == 1

    def _tile(self, lanes: int, accumulates: bool) -> str:
        fold, (outer, last) = self.fold, self._kept

        def at(lane: int, tensor: int) -> str:
            step = last.strides[tensor]
            return linear(position(outer, tensor), ("c", step), lane * step)

        places = {f"s{lane}": at(lane, 1) for lane in range(lanes)}
        take = self._take(lanes, at(0, 0))
        finish = lines(fold.store(name, f"y[{index}]") for name, index in places.items())
        if not accumulates:
            return lines(fold.declare(lanes), take, finish)
        resume, keep = kept_between_bands(list(places.items()), fold.storage.itemsize, self.rows)
        return lines(fold.declare(lanes), resume, take, block(f"{keep} else", finish))

    def kernel(self, accumulates: bool) -> Kernel:
        fold, (outer, last) = self.fold, self._kept

        def generate() -> Code:
            tile = partial(self._tile, accumulates=accumulates)
            tiles = tiled("c", last.count, fold.lanes, tile) if last.count > 1 else tile(1)
            return code(kept_pointer(c_type(fold.storage), fold.storage.itemsize) * accumulates, nest(outer, tiles))

        results, lanes = math.prod(self._results), min(last.count, fold.lanes)
        step_cost = fold.step_cost + LOOP_COST / (fold.lanes if self._unrolls else lanes)
        whole = math.prod(self.shape) * step_cost + results * fold.store_cost
        return Kernel(
            f"{'accumulating ' * accumulates}{fold.kind}",
            generate,
            lambda rows: CALL_COST + whole * rows / self.rows + 4 * results * accumulates,
            code_bytes=int(100 + lanes * (3 * fold.store_cost + 16 + 12 * accumulates)),
            accumulator_bytes=results * fold.storage.itemsize * accumulates,
        )


def arg_reduce_kernels(node: Node, op: ArgReduce) -> list[Kernel]:
    x, rows = node.inputs[0].type, op.banding(node.signature).rows
    (_, length, inner), shape = split_at_axis(x.shape, op.axis), node.output.type.shape
    axes = merged_axes(shape, (strides_of(x.shape), strides_of(shape)), row_axis(shape) if rows > 1 else None)
    kind = c_type(element(x.dtype, "").storage)

    def load(index: str) -> str:
        return render(element(x.dtype, f"x0[{linear(position(axes, 0), (index, inner))}]")).text

    beats = f"value {'>' if op.kind == 'max' else '<'} best"
    if x.dtype.is_float:
        order = "greater" if op.kind == "max" else "less"
        beats = f"tinycc_{order}(value, best)"
    search = loop("k", length, f"const {kind} value = {load('k')};", f"if ({beats}) best = value, found = k;", start=1)
    text = nest(axes, f"{kind} best = {load('0')};", "int found = 0;", search, f"y[{position(axes, 1)}] = found;")
    return [Kernel(f"arg {op.kind}", lambda: code(text), lambda n: CALL_COST + 7 * x.size * n / rows, code_bytes=100)]

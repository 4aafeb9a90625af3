"""Reductions over whole axes, a few neighbouring results at a time."""

import math
from functools import partial

from tinycc.codegen.kernels.expressions import Expr, render
from tinycc.codegen.kernels.folds import LANES, Fold, kept_between_bands, kept_pointer
from tinycc.codegen.kernels.source import (
    CALL_COST,
    LOOP_COST,
    Axis,
    broadcast_strides,
    code,
    linear,
    loop,
    merged_axes,
    nest,
    position,
    strides_of,
    tiled,
)
from tinycc.codegen.kernels.tracing import CNamespace, element
from tinycc.compiler.fixed_point import NO_CLAMP
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import ArgReduce, Reduce
from tinycc.compiler.operators.base import apply_clamp, row_axis, split_at_axis
from tinycc.targets.c_text import block, lines
from tinycc.targets.kernel import Code, Kernel, c_type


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
    return axis_kernels(node, fold, x.shape, op.axes, row_axis(x.shape))


def axis_kernels(
    node: Node, fold: Fold, shape: tuple[int, ...], over: tuple[int, ...], banded: int | None
) -> list[Kernel]:
    reduced = tuple(1 if axis in over else length for axis, length in enumerate(shape))
    strides = (strides_of(shape), broadcast_strides(reduced, len(shape)))
    axes = merged_axes(shape, strides, banded)
    outer, inner = [axis for axis in axes if axis.strides[1]], [axis for axis in axes if not axis.strides[1]]
    last = outer.pop() if outer and not outer[-1].banded else Axis(1, (0, 0))
    total_rows = 1 if banded is None else shape[banded]

    def tile(lanes: int, accumulates: bool) -> str:
        def at(lane: int, tensor: int) -> str:
            step = last.strides[tensor]
            return linear(position(outer, tensor), ("c", step), lane * step)

        names = {f"s{lane}": at(lane, 1) for lane in range(lanes)}
        steps = [f"const {c_type(fold.input.dtype)} *a = x0 + ({linear(position(inner, 0, 'k'), at(0, 0))});"]
        steps += [fold.step(f"s{lane}", f"a[{lane * last.strides[0]}]") for lane in range(lanes)]
        finish = lines(fold.store(name, f"y[{index}]") for name, index in names.items())
        if not accumulates:
            return lines(fold.declare(lanes), nest(inner, steps, letter="k"), finish)
        resume, keep = kept_between_bands(list(names.items()), fold.storage.itemsize, total_rows)
        return lines(fold.declare(lanes), resume, nest(inner, steps, letter="k"), block(f"{keep} else", finish))

    def kernel(accumulates: bool) -> Kernel:
        def generate() -> Code:
            body = partial(tile, accumulates=accumulates)
            tiles = tiled("c", last.count, LANES, body) if last.count > 1 else body(1)
            return code(kept_pointer(c_type(fold.storage), fold.storage.itemsize) * accumulates, nest(outer, tiles))

        results, lanes = math.prod(reduced), min(last.count, LANES)
        whole = math.prod(shape) * (fold.step_cost + (LOOP_COST + 1) / lanes) + results * fold.store_cost
        return Kernel(
            f"{'accumulating ' * accumulates}{fold.kind}",
            generate,
            lambda rows: CALL_COST + whole * rows / total_rows + 4 * results * accumulates,
            code_bytes=120 + 70 * lanes,
            accumulator_bytes=results * fold.storage.itemsize * accumulates,
        )

    can_accumulate = banded in over and total_rows > 1
    return [kernel(False), kernel(True)] if can_accumulate else [kernel(False)]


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

"""Pools and reductions: a running value for each result, a few results at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tinycc.codegen.kernels.expressions import Expr, render
from tinycc.codegen.kernels.sliding import Sliding
from tinycc.codegen.kernels.source import (
    CALL_COST,
    LOOP_COST,
    Axis,
    block,
    broadcast_strides,
    code,
    linear,
    lines,
    literal,
    loop,
    merged_axes,
    nest,
    position,
    strides_of,
    tiled,
)
from tinycc.codegen.kernels.tracing import CNamespace, element
from tinycc.compiler.fixed_point import NO_CLAMP, stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import ArgReduce, Pool, Reduce
from tinycc.compiler.operators.base import apply_clamp, row_axis, split_at_axis
from tinycc.compiler.types import DType, TensorType
from tinycc.targets.kernel import Code, Kernel, c_type

LANES = 4
"""The neighbouring results that share a loop."""


@dataclass(frozen=True)
class Fold:
    """Combines up to `count` elements of `input` by `kind`; `finish` turns the outcome into an element of `output`."""

    kind: str
    input: TensorType
    output: TensorType
    count: int
    finish: Callable[[CNamespace, Expr], Expr]

    def running(self, name: str) -> Expr:
        x = element(self.input.dtype, name)
        if x.dtype.is_float:
            return Expr.of(DType.FLOAT32, name)
        if self.kind in ("max", "min"):
            return x
        total = Expr(name, (), DType.INT64, x.low * self.count, x.high * self.count)
        if self.kind == "sum" and total.fits(DType.INT32):
            return total
        return Expr.of(DType.INT64 if x.dtype == DType.INT64 else DType.INT32, name)

    @property
    def is_exact(self) -> bool:
        """Whether the running value cannot overflow."""
        return self.running("").dtype == DType.INT64 and self.running("").fits(DType.INT32)

    @property
    def storage(self) -> DType:
        return self.running("").storage

    def declare(self, lanes: int) -> str:
        x = element(self.input.dtype, "")
        identity = literal({"max": x.low, "min": x.high, "sum": 0, "prod": 1}[self.kind])
        return f"{c_type(self.storage)} {', '.join(f's{lane} = {identity}' for lane in range(lanes))};"

    def step(self, name: str, stored: str) -> str:
        xp, total, x = CNamespace(), self.running(name), element(self.input.dtype, stored)
        if self.kind == "sum" and self.is_exact:
            return f"{name} += {stored};"
        if self.kind in ("max", "min") and x.dtype.is_float:
            sign = "-" if self.kind == "min" else ""
            return f"{name} = {sign}tinycc_larger({sign}{name}, {sign}{render(x).text});"
        combine = {"max": xp.maximum, "min": xp.minimum, "sum": Expr.__add__, "prod": Expr.__mul__}[self.kind]
        result = render(combine(total, x), f"{name}_")
        return lines(result.statements, f"{name} = {result.text};")

    def store(self, name: str, target: str) -> str:
        xp = CNamespace()
        result = render(xp.stored(self.finish(xp, self.running(name)), self.output.dtype), f"{name}_")
        return lines(result.statements, f"{target} = {result.text};")

    @property
    def step_cost(self) -> float:
        return 2 if self.kind in ("sum", "prod") else 4

    @property
    def store_cost(self) -> float:
        return 3 + render(self.finish(CNamespace(), self.running("s"))).cost


def pool_kernels(node: Node, op: Pool) -> list[Kernel]:
    x, output, taps = node.inputs[0].type, node.output.type, math.prod(op.window.size)
    sliding = Sliding(op.window, x.shape[1:], output.shape[1:])
    spans = (sliding.span(axis) for axis in (0, 1))
    count = " * ".join(f"({linear(end, (begin, -1))})" for begin, end in spans) if sliding.is_padded else str(taps)

    def finish(xp: CNamespace, total: Expr) -> Expr:
        if op.kind == "average" and x.dtype.is_float:
            total = total / Expr.of(DType.FLOAT32, f"(float)({count})")
        elif op.kind == "average":
            total = Expr(f"tinycc_average({{0}}, {count})", (total,), DType.INT64, *x.dtype.bounds, cost=12)
        result: Expr = apply_clamp(xp, total, op.clamp, output)
        return result

    fold = Fold("max" if op.kind == "max" else "sum", x, output, taps, finish)
    if op.is_global(node.signature):
        return _axis_kernels(node, fold, x.shape[1:], (0, 1), banded=0)

    def tile(lanes: int) -> str:
        steps = [fold.step(f"s{lane}", f"a[{lane}]") for lane in range(lanes)]
        stores = [fold.store(f"s{lane}", f"y[{linear('c', lane)}]") for lane in range(lanes)]
        return lines(fold.declare(lanes), sliding.each_tap(c_type(x.dtype), lambda ky, kx: steps), stores)

    if op.kind == "max" and x.dtype == DType.INT8 and x.shape[3] % 4 == 0:
        return [_byte_max_pool(sliding, stored_bounds(op.clamp, output))]
    step = taps * (fold.step_cost + sliding.tap_cost / LANES) + fold.store_cost
    return [
        Kernel(
            f"{op.kind} pool",
            lambda: code(sliding.each_pixel(tiled("c", x.shape[3], LANES, tile))),
            lambda rows: CALL_COST + rows * output.shape[2] * (10 + x.shape[3] * step),
            code_bytes=int(200 + 4 * LANES * (sliding.written_taps * (fold.step_cost + 1) + fold.store_cost)),
        )
    ]


def _byte_max_pool(sliding: Sliding, bounds: tuple[int, int]) -> Kernel:
    """Four channels in a word. The lower bound is where the maximum starts."""
    _, width, channels = sliding.output_shape
    floor, ceiling = (f"0x{(byte & 0xFF) * 0x01010101:08x}u" for byte in (bounds[0], ~bounds[1]))

    def tap(word: int) -> str:
        return f"s{word} = tinycc_max_bytes(s{word}, tinycc_load_word(a + {4 * word}));"

    def tile(count: int) -> str:
        words = range(count // 4)
        held = [f"s{n}" if bounds[1] == 127 else f"~tinycc_max_bytes(~s{n}, {ceiling})" for n in words]
        return lines(
            f"uint32_t {', '.join(f's{word} = {floor}' for word in words)};",
            sliding.each_tap("int8_t", lambda ky, kx: map(tap, words)),
            (f"tinycc_store_word(y + {linear('c', 4 * word)}, {held[word]});" for word in words),
        )

    pixel = 12 + channels / 8 * (math.prod(sliding.window.size) * (12 + sliding.tap_cost) + 8)
    return Kernel(
        "max pool by words",
        lambda: code(sliding.each_pixel(tiled("c", channels, math.gcd(channels, 8), tile))),
        lambda rows: CALL_COST + rows * width * pixel,
        code_bytes=200 + 80 * sliding.written_taps,
    )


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
    return _axis_kernels(node, fold, x.shape, op.axes, row_axis(x.shape))


def _axis_kernels(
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
        resume = block("if (row)", (f"{name} = kept[{index}];" for name, index in names.items()))
        keep = block(f"if (row + rows < {total_rows})", (f"kept[{index}] = {name};" for name, index in names.items()))
        return lines(fold.declare(lanes), resume, nest(inner, steps, letter="k"), block(f"{keep} else", finish))

    def kernel(accumulates: bool) -> Kernel:
        def generate() -> Code:
            body = (
                tiled("c", last.count, LANES, lambda lanes: tile(lanes, accumulates))
                if last.count > 1
                else tile(1, accumulates)
            )
            return code(f"{c_type(fold.storage)} *kept = sums;" if accumulates else "", nest(outer, body))

        results, lanes = math.prod(reduced), min(last.count, LANES)
        whole = math.prod(shape) * (fold.step_cost + (LOOP_COST + 1) / lanes) + results * fold.store_cost
        return Kernel(
            f"{'accumulating ' * accumulates}{fold.kind}",
            generate,
            lambda rows: CALL_COST + whole * rows / total_rows + 4 * results * accumulates,
            code_bytes=120 + 70 * lanes,
            accumulator_bytes=results * fold.storage.itemsize * accumulates,
        )

    can_accumulate = banded in over and total_rows > 1 and fold.storage.itemsize == 4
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
        beats = f"tinycc_{order}(value, best) || tinycc_is_nan(value) > tinycc_is_nan(best)"
    search = loop("k", length, f"const {kind} value = {load('k')};", f"if ({beats}) best = value, found = k;", start=1)
    text = nest(axes, f"{kind} best = {load('0')};", "int found = 0;", search, f"y[{position(axes, 1)}] = found;")
    return [Kernel(f"arg {op.kind}", lambda: code(text), lambda n: CALL_COST + 7 * x.size * n / rows, code_bytes=100)]

"""The maximum or the average of each window."""

import math

from tinycc.codegen.plain.expressions import Expr
from tinycc.codegen.plain.folds import ByteSums, Fold
from tinycc.codegen.plain.reductions import axis_kernels
from tinycc.codegen.plain.sliding import Sliding
from tinycc.codegen.plain.source import CALL_COST, code, linear, tiled
from tinycc.codegen.plain.tiles import written_tiles
from tinycc.codegen.plain.tracing import CNamespace
from tinycc.compiler.fixed_point import stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool
from tinycc.compiler.operators.base import apply_clamp
from tinycc.compiler.types import DType
from tinycc.kernel.contract import Kernel, c_type
from tinycc.targets.c_text import lines


def pool_kernels(node: Node, op: Pool) -> list[Kernel]:
    x, output, taps = node.inputs[0].type, node.output.type, math.prod(op.window.size)
    sliding, channels = Sliding(op.window, x.shape[1:], output.shape[1:]), x.shape[3]
    count = "count" if sliding.is_padded else taps

    def finish(xp: CNamespace, total: Expr) -> Expr:
        pooled = _average(xp, total, count, x.dtype) if op.kind == "average" else total
        result: Expr = apply_clamp(xp, pooled, op.clamp, output)
        return result

    fold = Fold("max" if op.kind == "max" else "sum", x, output, taps, finish)
    if op.is_global(node.signature):
        return axis_kernels(fold, x.shape[1:], (0, 1), banded=0)
    if x.dtype == DType.INT8 and channels % 4 == 0:
        if op.kind == "max":
            return [_byte_max_pool(sliding, stored_bounds(op.clamp, output))]
        fold = ByteSums(**vars(fold)) if taps <= ByteSums.MOST_TERMS else fold

    def tile(lanes: int) -> str:
        take = fold.take(lanes, lambda steps: sliding.each_tap(c_type(x.dtype), lambda ky, kx: steps))
        stores = [fold.store(f"s{lane}", f"y[{linear('c', lane)}]") for lane in range(lanes)]
        return lines(fold.declare(lanes), take, stores)

    counting = _count_taps(sliding, x.dtype) if op.kind == "average" and sliding.is_padded else ""
    step = taps * (fold.step_cost + sliding.tap_cost / fold.lanes) + fold.store_cost
    written_lanes = sum(written_tiles(channels, fold.lanes))
    return [
        Kernel(
            f"{op.kind} pool",
            lambda: code(sliding.each_pixel(counting, tiled("c", channels, fold.lanes, tile))),
            lambda rows: CALL_COST + rows * output.shape[2] * (10 + channels * step),
            code_bytes=int(120 + 3 * written_lanes * (sliding.written_taps * (fold.step_cost + 1) + fold.store_cost)),
        )
    ]


def _count_taps(sliding: Sliding, dtype: DType) -> str:
    """Declares the `count` of a window's taps that are in the image, or for floats the `share` of each."""
    spans = (sliding.span(axis) for axis in (0, 1))
    count = " * ".join(f"({linear(end, (begin, -1))})" for begin, end in spans)
    if dtype.is_float:
        return f"const float share = tinycc_ratio(1, (float)({count}));"
    return f"const int count = {count};"


def _average(xp: CNamespace, total: Expr, count: int | str, dtype: DType) -> Expr:
    if dtype.is_float:
        return total * (1 / count if isinstance(count, int) else Expr.of(DType.FLOAT32, "share", cost=0))
    if total.storage == DType.INT32:
        return Expr(f"tinycc_average({{0}}, {count})", (total,), DType.INT64, *dtype.bounds, cost=7)
    divisor = Expr.of(DType.INT32, str(count))
    raised = total + xp.where(total < 0, -1, 1) * (divisor >> 1)
    return Expr("(int32_t)tinycc_quotient64({0}, {1})", (raised, divisor), DType.INT64, *dtype.bounds, cost=800)


def _byte_max_pool(sliding: Sliding, bounds: tuple[int, int]) -> Kernel:
    """Four channels in a word. The lower bound is where the maximum starts."""
    _, width, channels = sliding.output_shape
    floor, ceiling = (f"0x{(byte & 0xFF) * 0x01010101:08x}u" for byte in (bounds[0], ~bounds[1]))

    def tap(word: int) -> str:
        return f"s{word} = tinycc_max_bytes(s{word}, ((const tinycc_word *)a)[{word}]);"

    def tile(count: int) -> str:
        words = range(count // 4)
        held = [f"s{n}" if bounds[1] == 127 else f"~tinycc_max_bytes(~s{n}, {ceiling})" for n in words]
        return lines(
            f"uint32_t {', '.join(f's{word} = {floor}' for word in words)};",
            sliding.each_tap("int8_t", lambda ky, kx: map(tap, words)),
            (f"((tinycc_word *)(y + c))[{word}] = {held[word]};" for word in words),
        )

    pixel = 12 + channels / 8 * (math.prod(sliding.window.size) * (12 + sliding.tap_cost) + 8)
    return Kernel(
        "max pool by words",
        lambda: code(sliding.each_pixel(tiled("c", channels, math.gcd(channels, 8), tile))),
        lambda rows: CALL_COST + rows * width * pixel,
        code_bytes=200 + 80 * sliding.written_taps,
    )

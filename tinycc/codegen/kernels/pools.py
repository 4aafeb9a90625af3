"""The maximum or the average of each window."""

import math

from tinycc.codegen.kernels.expressions import Expr
from tinycc.codegen.kernels.folds import LANES, Fold
from tinycc.codegen.kernels.reductions import axis_kernels
from tinycc.codegen.kernels.sliding import Sliding
from tinycc.codegen.kernels.source import CALL_COST, code, linear, tiled
from tinycc.codegen.kernels.tracing import CNamespace
from tinycc.compiler.fixed_point import stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool
from tinycc.compiler.operators.base import apply_clamp
from tinycc.compiler.types import DType
from tinycc.targets.c_text import lines
from tinycc.targets.kernel import Kernel, c_type


def pool_kernels(node: Node, op: Pool) -> list[Kernel]:
    x, output, taps = node.inputs[0].type, node.output.type, math.prod(op.window.size)
    sliding = Sliding(op.window, x.shape[1:], output.shape[1:])
    spans = (sliding.span(axis) for axis in (0, 1))
    count = " * ".join(f"({linear(end, (begin, -1))})" for begin, end in spans) if sliding.is_padded else str(taps)

    def finish(xp: CNamespace, total: Expr) -> Expr:
        if op.kind == "average" and x.dtype.is_float:
            total = total / Expr.of(DType.FLOAT32, f"(float)({count})")
        elif op.kind == "average" and total.storage == DType.INT64:
            divisor = Expr.of(DType.INT32, f"({count})")
            raised = total + xp.where(total < 0, -1, 1) * (divisor >> 1)
            total = Expr(
                "(int32_t)tinycc_quotient64({0}, {1})", (raised, divisor), DType.INT64, *x.dtype.bounds, cost=800
            )
        elif op.kind == "average":
            total = Expr(f"tinycc_average({{0}}, {count})", (total,), DType.INT64, *x.dtype.bounds, cost=12)
        result: Expr = apply_clamp(xp, total, op.clamp, output)
        return result

    fold = Fold("max" if op.kind == "max" else "sum", x, output, taps, finish)
    if op.is_global(node.signature):
        return axis_kernels(node, fold, x.shape[1:], (0, 1), banded=0)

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

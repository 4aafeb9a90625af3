"""The maximum or the average of each window."""

import math
from collections.abc import Iterator

from tinycc.codegen.plain import runtime
from tinycc.codegen.plain.folds import LANES, ByteSums, Fold
from tinycc.codegen.plain.kernels import plain_kernel
from tinycc.codegen.plain.reductions import AxisReduction
from tinycc.codegen.plain.scalars import Scalar, scalar
from tinycc.codegen.plain.tracing import Tracer
from tinycc.codegen.plain.windows import FIRST_CHANNEL, each_pixel, each_tap, stored_tap_count
from tinycc.compiler.fixed_point import stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool
from tinycc.compiler.operators.base import apply_clamp
from tinycc.compiler.types import DType
from tinycc.kernel import band
from tinycc.kernel import operators as op
from tinycc.kernel.build import Body, assign, let
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Const, Expr, Var, apply
from tinycc.kernel.types import FLOAT, INT32, UINT32, WORD
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.drivers.loops import tiled

COUNT, SHARE = Var("count"), Var("share", FLOAT)
"""Of a window that may reach into the padding: its taps in the image, and the reciprocal of that."""


def pool_kernels(node: Node, pool: Pool) -> list[Kernel]:
    x, output, taps = node.inputs[0].type, node.output.type, math.prod(pool.window.size)
    image, channels = Image.of(pool.window, x.shape[1:], output.shape[1:]), x.shape[3]

    def finish(xp: Tracer, total: Scalar) -> Scalar:
        pooled = _average(xp, total, None if image.is_padded else taps, x.dtype) if pool.kind == "average" else total
        result: Scalar = apply_clamp(xp, pooled, pool.clamp, output)
        return result

    fold = Fold("max" if pool.kind == "max" else "sum", x, output, taps, finish)
    if pool.is_global(node.signature):
        return AxisReduction(node, f"global {pool.kind}", fold, x.shape[1:], over=(0, 1), banded=0).kernels()
    size = "x".join(map(str, pool.window.size))
    name, summary = f"{pool.kind}_pool_{size}", f"Takes the {pool.kind} of each {size} window, without its padding."
    source, y = band.operand(node), band.result(node)
    if x.dtype == DType.INT8 and channels % 4 == 0:
        if pool.kind == "max":
            maxima = _maxima_by_words(image, source, y, *stored_bounds(pool.clamp, output))
            return [plain_kernel(node, "max pool by words", name, f"{summary} A word holds four channels.", maxima)]
        if taps <= ByteSums.MOST_TERMS:
            fold = ByteSums(**vars(fold))

    def tile(lanes: int) -> Body:
        take = fold.take(lanes, lambda body: each_tap(image, source, lambda at, ky, kx: body(at)))
        return fold.declare(lanes), take, (fold.store(lane, y[FIRST_CHANNEL + lane]) for lane in range(lanes))

    counting = []
    if pool.kind == "average" and image.is_padded:
        counting.append(let(COUNT, stored_tap_count(image)))
        if x.dtype.is_float:
            counting.append(let(SHARE, runtime.ratio(1.0, COUNT.cast(FLOAT))))
    body = each_pixel(image, y, channels, counting, tiled(FIRST_CHANNEL, channels, LANES, tile))
    return [plain_kernel(node, f"{pool.kind} pool", name, summary, body)]


def _average(xp: Tracer, total: Scalar, taps: int | None, dtype: DType) -> Scalar:
    """`taps` is None where it differs between windows. Integer halves round away from zero."""
    if dtype.is_float:
        return total * (1 / taps if taps else Scalar(SHARE, DType.FLOAT32))
    count = scalar(taps) if taps else Scalar.of(DType.INT32, COUNT)
    if total.storage == INT32:
        return Scalar(runtime.average(total.expr, count.expr), DType.INT64, *dtype.bounds)
    raised = total + xp.where(total < 0, -1, 1) * (count >> 1)
    return Scalar(runtime.quotient64(raised.expr, count.expr).cast(INT32), DType.INT64, *dtype.bounds)


def _maxima_by_words(image: Image, x: Expr, y: Var, low: int, high: int) -> Iterator[Body]:
    """The lower bound is where a maximum starts. The upper one is a maximum too, of the inverted bytes."""
    floor, inverted_ceiling = Var("floor_bytes", UINT32), Var("inverted_ceiling_bytes", UINT32)

    def held(best: Var) -> Expr:
        if high == DType.INT8.bounds[1]:
            return best
        return apply(op.INVERT, runtime.max_bytes(apply(op.INVERT, best), inverted_ceiling))

    def tile(channels: int) -> Iterator[Body]:
        maxima = list(enumerate(Var(f"best{word}", UINT32) for word in range(channels // WORD.itemsize)))

        def take(at: Expr) -> Body:
            return [assign(best, runtime.max_bytes(best, at.viewed_as(WORD)[word])) for word, best in maxima]

        yield (let(best, floor) for _, best in maxima)
        yield each_tap(image, x, lambda at, ky, kx: take(at))
        yield (assign((y + FIRST_CHANNEL).viewed_as(WORD)[word], held(best)) for word, best in maxima)

    for variable, byte in ((floor, low), (inverted_ceiling, ~high)):
        yield let(variable, Const((byte & 0xFF) * 0x01010101, UINT32))
    yield each_pixel(image, y, image.depth, tiled(FIRST_CHANNEL, image.depth, math.gcd(image.depth, 8), tile))

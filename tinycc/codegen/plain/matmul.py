"""The product of two computed tensors, in tiles of accumulators that stay in registers."""

from collections.abc import Iterator
from itertools import product

from tinycc.codegen.plain import numbers, runtime
from tinycc.codegen.plain.kernels import pinned, plain_kernel
from tinycc.codegen.plain.scalars import Scalar
from tinycc.codegen.plain.strides import StridedLoop, broadcast_strides, merged_loops, nest, position, unrolled
from tinycc.codegen.plain.tracing import Tracer
from tinycc.compiler.fixed_point import NO_CLAMP, can_overflow, wide_multiplier
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import MatMul, Signature
from tinycc.compiler.operators.base import apply_clamp
from tinycc.compiler.types import DType, TensorType
from tinycc.kernel import band
from tinycc.kernel.build import Body, add_to, assign, let, loop, scope
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr, Var, explained, minimum
from tinycc.kernel.types import FLOAT, INT32, INT64, Type, promoted
from tinycc.targets.arithmetic.replaceable import Replaceable
from tinycc.targets.drivers.loops import tiled
from tinycc.targets.tiling import even_width

TILE_COLUMNS = 4
INTEGER_TILE_ROWS, FLOAT_TILE_ROWS = 2, 3
"""Floats have registers of their own."""
UNROLLED_INTEGER_STEPS = 4
"""Unrolling floats is slower: compilers then chain one accumulator's additions, and each waits for the last."""


def matmul_kernels(node: Node, op: MatMul) -> list[Kernel]:
    (a, b), output = node.signature.inputs, node.output.type
    (height, depth), width = a.shape[-2:], b.shape[-1]
    x0, x1, y = band.operand(node, 0), band.operand(node, 1), band.result(node)
    batches = merged_loops(output.shape[:-2], [broadcast_strides(x.shape, output.rank)[:-2] for x in (a, b, output)])
    most_rows, steps = (FLOAT_TILE_ROWS, 1) if output.dtype.is_float else (INTEGER_TILE_ROWS, UNROLLED_INTEGER_STEPS)
    rows, m, n, k = range(even_width(height, most_rows)), Var("m"), Var("n"), Var("k")
    sum_type, factor_type = _sum_type(node.signature), promoted(x0.type.pointee)
    matrix, line = Var("b", x1.type), Var("b_line", x1.type)
    firsts, lefts, outs, starts, values = (
        [Var(f"{name}{row}", type) for row in rows]
        for name, type in (
            ("a_row", x0.type),
            ("a", x0.type),
            ("out", y.type),
            ("start", sum_type),
            ("value", factor_type),
        )
    )

    a_zero, b_zero = _zero_point(node, "a", a), _zero_point(node, "b", b)

    def centred(stored: Expr) -> Expr:
        return stored if a_zero is None else stored - a_zero

    def prepare(row: int) -> Iterator[Body]:
        """Its sums start from what the zero point of `b` adds to each. Where rows run out, the last is repeated."""
        index = minimum(m + row, height - 1) if row and height % len(rows) else m + row
        yield let(firsts[row], x0 + position(batches, 0) + index * depth)
        yield let(outs[row], y + position(batches, 2) + index * width), let(starts[row], 0)
        if b_zero is not None:
            yield loop(k, depth, assign(starts[row], starts[row] - centred(firsts[row][k]).cast(sum_type) * b_zero))

    def tile(columns: int) -> Iterator[Body]:
        sums = {cell: Var("acc{}_{}".format(*cell), sum_type) for cell in product(rows, range(columns))}
        rights = [Var(f"right{column}", factor_type) for column in range(columns)]

        def step(index: int) -> Body:
            """All are loaded before any is multiplied, so that no product waits for a load."""
            return scope(
                (let(values[row], centred(lefts[row][index])) for row in rows),
                (let(right, line[index * width + column]) for column, right in enumerate(rights)),
                (add_to(total, values[row] * rights[column]) for (row, column), total in sums.items()),
            )

        along_k = StridedLoop(depth, (width, *[1] * len(rows)))
        yield (let(total, starts[row]) for (row, _), total in sums.items())
        yield pinned(line, matrix + n), map(pinned, lefts, firsts)
        yield unrolled(along_k, (line, *lefts), steps, lambda count: map(step, range(count)))
        yield (_store(node, op, total, outs[row][n + column]) for (row, column), total in sums.items())

    tiles = loop(m, height, map(prepare, rows), tiled(n, width, TILE_COLUMNS, tile), step=len(rows))
    summary = f"Multiplies {height}x{depth} by {depth}x{width}, in tiles of {len(rows)}x{min(width, TILE_COLUMNS)}."
    body = nest(batches, pinned(matrix, x1 + position(batches, 1)), tiles)
    return [plain_kernel(node, "tiles", "matmul", summary, body)]


def _zero_point(node: Node, name: str, type: TensorType) -> Expr | None:
    if type.quant and isinstance(node, Replaceable):
        return numbers.zero_point(name, type).expr
    return explained(type.zero_point, f"{name}'s zero point") if type.zero_point else None


def _reach(signature: Signature) -> int:
    """A bound on an integer sum at any step: an element less its zero point is within its type's width."""
    low, high = signature.input.dtype.bounds
    return signature.input.shape[-1] * (high - low) * (high - low + 1)


def _sum_type(signature: Signature) -> Type:
    if signature.output.dtype.is_float:
        return FLOAT
    return INT32 if _reach(signature) < 1 << 31 else INT64


def _store(node: Node, op: MatMul, total: Var, target: Expr) -> Body:
    xp, signature, output = Tracer(), node.signature, node.output.type
    if output.dtype.is_float:
        return xp.store(target, Scalar(total, output.dtype), output.dtype)
    reach, multiplier = _reach(signature), op.multiplier(signature)
    if isinstance(node, Replaceable):
        steps = numbers.rescaled(
            "y", Scalar(total, DType.INT64, -reach, reach), multiplier, output.dtype == DType.INT16
        )
        return xp.store(target, numbers.stored(xp, steps, NO_CLAMP, output), output.dtype, f"{total.name}_")
    if output.dtype == DType.INT16:
        mantissa, bits = map(int, wide_multiplier(multiplier))
        rescale = runtime.rescale_wide_saturating if can_overflow(reach, multiplier, True) else runtime.rescale_wide
        steps = xp.widen(Scalar.of(DType.INT32, rescale(total, explained(mantissa, "multiplier"), bits)))
    else:
        steps = xp.rescale(Scalar(total, DType.INT64, -reach, reach), multiplier)
    result = apply_clamp(xp, steps + output.zero_point, NO_CLAMP, output)
    return xp.store(target, result, output.dtype, f"{total.name}_")

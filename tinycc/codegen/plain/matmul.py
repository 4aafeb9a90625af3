"""The product of two computed tensors."""

from itertools import product

from tinycc.codegen.plain.expressions import Expr
from tinycc.codegen.plain.rendering import render
from tinycc.codegen.plain.source import (
    CALL_COST,
    Axis,
    broadcast_strides,
    code,
    linear,
    loop,
    merged_axes,
    nest,
    pointer,
    position,
    tiled,
)
from tinycc.codegen.plain.tiles import written_tiles
from tinycc.codegen.plain.tracing import CNamespace
from tinycc.compiler.fixed_point import NO_CLAMP, wide_multiplier
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import MatMul
from tinycc.compiler.operators.base import apply_clamp
from tinycc.compiler.types import DType
from tinycc.kernel.contract import Code, Kernel, c_type
from tinycc.targets.c_text import lines

TILE_ROWS, TILE_COLUMNS = 2, 4
SUM_TYPES = {DType.FLOAT32: "float", DType.INT8: "uint32_t", DType.INT16: "int64_t"}
PRODUCT_COSTS = {DType.FLOAT32: 2.7, DType.INT8: 3.6, DType.INT16: 7}
RESULT_COSTS = {DType.FLOAT32: 4, DType.INT8: 14, DType.INT16: 20}


def matmul_kernels(node: Node, op: MatMul) -> list[Kernel]:
    (a, b), output = node.signature.inputs, node.output.type
    (height, depth), width, dtype = a.shape[-2:], b.shape[-1], output.dtype
    rows, kind, sum_type = range(min(height, TILE_ROWS)), c_type(dtype), SUM_TYPES[dtype]
    sum_type = "int64_t" if dtype == DType.INT8 and depth * 255 * 255 >= 1 << 31 else sum_type
    factor_type = "float" if dtype.is_float else "int32_t"

    def tile(count: int) -> str:
        cells = list(product(rows, range(count)))
        step = [pointer(f"const {kind}", "line", linear("b", ("k", width), "n"))]
        step += [f"const {factor_type} v{m} = {linear(f'a{m}[k]', -a.zero_point)};" for m in rows]
        for n in range(count):
            step.append(f"const {factor_type} w{n} = line[{n}]; " + " ".join(f"s{m}{n} += v{m} * w{n};" for m in rows))
        return lines(
            f"{sum_type} {', '.join(f's{m}{n} = start{m}' for m, n in cells)};",
            loop("k", depth, step),
            (_store(node, op, f"s{m}{n}", f"y{m}[{linear('n', n)}]") for m, n in cells),
        )

    def row(m: int, batches: list[Axis]) -> str:
        """Its sums start from what the zero point of `b` adds to each. An odd last row is computed twice."""
        index = f"tinycc_min(m + {m}, {height - 1})" if m else "m"
        offset = f"start{m} += ({linear(f'a{m}[k]', -a.zero_point)}) * {-b.zero_point};"
        return lines(
            pointer(f"const {kind}", f"a{m}", linear("x0", position(batches, 0), (index, depth))),
            f"{kind} *y{m} = {linear('y', position(batches, 2), (index, width))};",
            f"{sum_type} start{m} = 0;",
            loop("k", depth, offset) if b.zero_point else "",
        )

    def generate() -> Code:
        batches = merged_axes(output.shape[:-2], [broadcast_strides(x.shape, output.rank)[:-2] for x in (a, b, output)])
        tiles = tiled("n", width, TILE_COLUMNS, tile)
        matrix = loop("m", height, (row(m, batches) for m in rows), tiles, step=len(rows))
        return code(nest(batches, pointer(f"const {kind}", "b", linear("x1", position(batches, 1))), matrix))

    cost = CALL_COST + node.macs * (PRODUCT_COSTS[dtype] + (height == 1)) + output.size * RESULT_COSTS[dtype]
    stored = sum(value.type.nbytes for value in node.inputs if value.is_constant)
    size = 160 + len(rows) * sum(written_tiles(width, TILE_COLUMNS)) * (20 + 3 * RESULT_COSTS[dtype])
    return [Kernel("tiles", generate, lambda rows: cost, stored, size)]


def _store(node: Node, op: MatMul, total: str, target: str) -> str:
    xp, output = CNamespace(), node.output.type
    if output.dtype.is_float:
        return f"{target} = {total};"
    if output.dtype == DType.INT16:
        mantissa, bits = wide_multiplier(op.multiplier(node.signature))
        steps = xp.widen(Expr.of(DType.INT32, f"tinycc_rescale_wide_saturating({total}, {mantissa}, {bits})"))
    else:
        terms = node.inputs[0].type.shape[-1]
        reach = terms * 255 * 255
        total_ = total if reach >= 1 << 31 else f"(int32_t){total}"
        steps = xp.rescale(Expr(total_, (), DType.INT64, -reach, reach), op.multiplier(node.signature))
    result = render(xp.stored(apply_clamp(xp, steps + output.zero_point, NO_CLAMP, output), output.dtype), f"{total}_")
    return result.assigned(target)

"""The product of two computed tensors."""

from tinycc.codegen.kernels.arithmetic import wide_multiplier
from tinycc.codegen.kernels.expressions import Expr, render
from tinycc.codegen.kernels.source import (
    CALL_COST,
    broadcast_strides,
    code,
    linear,
    loop,
    merged_axes,
    nest,
    position,
    tiled,
)
from tinycc.codegen.kernels.tiles import TILE_CHANNELS
from tinycc.codegen.kernels.tracing import CNamespace
from tinycc.compiler.fixed_point import NO_CLAMP
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import MatMul
from tinycc.compiler.operators.base import apply_clamp
from tinycc.compiler.types import DType
from tinycc.targets.c_text import lines
from tinycc.targets.kernel import Code, Kernel, c_type


def matmul_kernels(node: Node, op: MatMul) -> list[Kernel]:
    (a, b), output = node.signature.inputs, node.output.type
    depth, width = b.shape[-2:]
    sum_type = {DType.FLOAT32: "float", DType.INT8: "uint32_t", DType.INT16: "int64_t"}[output.dtype]

    def tile(count: int) -> str:
        factor = "float" if output.dtype.is_float else "int64_t" if output.dtype == DType.INT16 else "int32_t"
        row = [f"b[{linear(('k', width), 'n', index)}]" for index in range(count)]
        products = [f"s{index} += v * ({linear(stored, -b.zero_point)});" for index, stored in enumerate(row)]
        return lines(
            f"{sum_type} {', '.join(f's{index} = 0' for index in range(count))};",
            loop("k", depth, f"const {factor} v = {linear('a[k]', -a.zero_point)};", products),
            (_store(node, op, f"s{index}", f"out[{linear('n', index)}]") for index in range(count)),
        )

    def generate() -> Code:
        strides = [list(broadcast_strides(type.shape, output.rank)[:-1]) for type in (a, b, output)]
        strides[1][-1] = 0
        axes = merged_axes(output.shape[:-1], strides)
        kind = c_type(output.dtype)
        operands = f"const {kind} *a = x0 + {position(axes, 0)}, *b = x1 + {position(axes, 1)};"
        return code(
            nest(axes, operands, f"{kind} *out = y + {position(axes, 2)};", tiled("n", width, TILE_CHANNELS, tile))
        )

    cost = CALL_COST + node.macs * (3.3 if output.dtype.is_float else 4.5) + output.size * 16
    stored = sum(value.type.nbytes for value in node.inputs if value.is_constant)
    return [Kernel("tiles", generate, lambda rows: cost, stored, code_bytes=500)]


def _store(node: Node, op: MatMul, total: str, target: str) -> str:
    xp, output = CNamespace(), node.output.type
    if output.dtype.is_float:
        return f"{target} = {total};"
    if output.dtype == DType.INT16:
        mantissa, bits = wide_multiplier(op.multiplier(node.signature))
        steps = xp.widen(Expr.of(DType.INT32, f"tinycc_rescale_wide({total}, {mantissa}, {bits})"))
    else:
        terms = node.inputs[0].type.shape[-1]
        reach = min(terms * 255 * 255, DType.INT32.bounds[1])
        steps = xp.rescale(Expr(f"(int32_t){total}", (), DType.INT32, -reach, reach), op.multiplier(node.signature))
    result = render(xp.stored(apply_clamp(xp, steps + output.zero_point, NO_CLAMP, output), output.dtype), f"{total}_")
    return result.assigned(target)

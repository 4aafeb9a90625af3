"""Cheaper formulas, with the same bits, for the elementwise functions that 8-bit models spend their time in."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tinycc.codegen.kernels.expressions import Expr
from tinycc.codegen.kernels.source import literal
from tinycc.codegen.kernels.tracing import CNamespace
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.operators.base import apply_clamp
from tinycc.compiler.types import DType, TensorType
from tinycc.targets.addition import Affine, Product, affine_form, product_form

Formula = Callable[[CNamespace, Sequence[Expr]], Any]


def shortcut(node: Node, op: Elementwise) -> Formula | None:
    x, output = node.inputs[0].type, node.output.type
    if affine := affine_form(node):
        return partial(_sum, affine)
    if product := product_form(node):
        return partial(_product, product)
    to_bytes = output.quant and output.dtype.itemsize == 1 and 1e-30 < output.scale < 1e30
    return partial(_quantize, op, output) if op.function == "convert" and x.dtype.is_float and to_bytes else None


def _sum(form: Affine, xp: CNamespace, operands: Sequence[Expr]) -> Expr:
    a, b = map(xp.widen, operands)
    return xp.clip((a * form.a_factor + (b * form.b_factor + form.offset)) >> form.shift, *form.bounds)


def _product(form: Product, xp: CNamespace, operands: Sequence[Expr]) -> Expr:
    """Once the product is raised until the offsets lie wholly in its high word, the low one is not needed."""
    a, b = xp.widen(operands[0]) - form.a_zero, xp.widen(operands[1]) - form.b_zero
    offsets = form.offset | form.negative_offset | 1 << 32
    bits = 33 - (offsets & -offsets).bit_length()
    in_factor = min(bits, 31 - form.factor.bit_length())
    raised, factor = a * (b << bits - in_factor), form.factor << in_factor
    if raised.fits(DType.INT32):
        low, high = (int(bound) * factor >> 32 for bound in (raised.low, raised.high))
        scaled, dropped = Expr(f"tinycc_high_word({{0}}, {factor})", (raised,), DType.INT64, low, high), 32 - bits
    else:
        raised = a * b
        scaled, dropped = raised * form.factor, 0
    change = form.negative_offset - form.offset >> dropped
    total = scaled + (form.offset >> dropped) + (xp.negative_mask(raised) & change if change else 0)
    return xp.clip(total >> form.shift - dropped, *form.bounds)


def _quantize(op: Elementwise, output: TensorType, xp: CNamespace, operands: Sequence[Expr]) -> Any:
    call = f"tinycc_quantize({{0}}, {literal(output.scale)}, {literal(1024 / output.scale)})"
    steps = Expr(call, (operands[0],), DType.INT64, -1 << 29, 1 << 29, cost=12)
    return apply_clamp(xp, steps + output.zero_point, op.clamp, output)

"""Cheaper formulas for the elementwise functions that models spend their time in. Integers keep their bits."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tinycc.codegen.plain import runtime
from tinycc.codegen.plain.scalars import Scalar
from tinycc.codegen.plain.tracing import Tracer
from tinycc.compiler.fixed_point import stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise, Signature
from tinycc.compiler.operators.base import apply_clamp
from tinycc.compiler.types import DType, TensorType
from tinycc.targets.arithmetic import segments
from tinycc.targets.arithmetic.addition import Affine, Product, affine_form, product_form

Formula = Callable[[Tracer, Sequence[Scalar]], Any]

QUANTIZED_BITS = 21
"""Those that `tinycc_quantize` shares between a result and its binary places."""


def shortcut(node: Node, op: Elementwise) -> Formula | None:
    x, output = node.inputs[0].type, node.output.type
    if affine := affine_form(node):
        return partial(_sum, affine)
    if product := product_form(node):
        return partial(_product, product)
    if op.function in ("logistic", "swish") and x.dtype.is_float and output.dtype.is_float:
        return partial(_gate, op, output)
    is_narrow = output.quant and output.dtype.itemsize <= 2 and 1e-30 < output.scale < 1e30
    return partial(_quantize, op, output) if op.function == "convert" and x.dtype.is_float and is_narrow else None


def segments_shortcut(node: Node, op: Elementwise) -> Formula | None:
    """Faster than an int16 logistic's or tanh's own steps, but with larger tables."""
    x, output = node.inputs[0].type.with_shape(()), node.output.type.with_shape(())
    if op.function not in ("logistic", "tanh") or not x.dtype == output.dtype == DType.INT16:
        return None
    fitted = segments.fit_segments(op, Signature((x,), (output,)))
    return partial(_on_segments, fitted) if fitted else None


def _on_segments(fitted: segments.Segments, xp: Tracer, operands: Sequence[Scalar]) -> Scalar:
    limit = 1 << fitted.bits + segments.INDEX_BITS - 1
    position = xp.clip(xp.widen(operands[0]) * 3, -limit, limit - 1)
    index = (position >> fitted.bits) - fitted.first
    base, slope = xp.take(fitted.bases, index), xp.take(fitted.slopes, index)
    height = xp.cast(base, DType.INT32) + xp.cast(slope, DType.INT32) * xp.cast(position, DType.INT32)
    return xp.clip(height >> segments.SHIFT, *DType.INT16.bounds)


def _sum(form: Affine, xp: Tracer, operands: Sequence[Scalar]) -> Scalar:
    a, b = map(xp.widen, operands)
    return xp.clip((a * form.a_factor + (b * form.b_factor + form.offset)) >> form.shift, *form.bounds)


def _product(form: Product, xp: Tracer, operands: Sequence[Scalar]) -> Scalar:
    """Once the product is raised until the offsets lie wholly in its high word, the low one is not needed."""
    a, b = xp.widen(operands[0]) - form.a_zero, xp.widen(operands[1]) - form.b_zero
    offsets = form.offset | form.negative_offset | 1 << 32
    bits = 33 - (offsets & -offsets).bit_length()
    in_factor = min(bits, 31 - form.factor.bit_length())
    raised, factor = a * (b << bits - in_factor), form.factor << in_factor
    if raised.fits(DType.INT32):
        low, high = (int(bound) * factor >> 32 for bound in (raised.low, raised.high))
        scaled, dropped = Scalar(runtime.high_word(raised.expr, factor), DType.INT64, low, high), 32 - bits
    else:
        raised = a * b
        scaled, dropped = raised * form.factor, 0
    change = form.negative_offset - form.offset >> dropped
    total = scaled + (form.offset >> dropped) + (xp.negative_mask(raised) & change if change else 0)
    return xp.clip(total >> form.shift - dropped, *form.bounds)


def _gate(op: Elementwise, output: TensorType, xp: Tracer, operands: Sequence[Scalar]) -> Any:
    (x,) = operands
    return apply_clamp(xp, x * xp.logistic(x) if op.function == "swish" else xp.logistic(x), op.clamp, output)


def _quantize(op: Elementwise, output: TensorType, xp: Tracer, operands: Sequence[Scalar]) -> Scalar:
    low, high = stored_bounds(op.clamp, output)
    places = QUANTIZED_BITS - 8 * output.dtype.itemsize
    numbers = output.scale, 2**places / output.scale, places, output.zero_point, low, high
    return Scalar(runtime.quantize(operands[0].expr, *numbers), DType.INT64, low, high)

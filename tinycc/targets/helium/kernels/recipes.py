"""The arithmetic of each elementwise function, on the vectors `q_a` and `q_b`."""

from collections.abc import Callable

import numpy as np

from tinycc.compiler.fixed_point import Multiplier, rescale, stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.operators.integer_rules import BYTE_SUM_HEADROOM, INT16_SUM_HEADROOM, integer_rule
from tinycc.compiler.types import DType, TensorType
from tinycc.targets.arithmetic.addition import affine_form
from tinycc.targets.arithmetic.requantization import Sums
from tinycc.targets.helium.assembler import Assembler, float_bits
from tinycc.targets.helium.requantizer import Requantizer

Prepared = tuple[Requantizer, list[str]] | None
"""With the instructions that lead from `q_a` and `q_b` to the requantizer's input, whose constants have been loaded."""


def recipe_for(node: Node, op: Elementwise) -> Callable[[Assembler, Node, Elementwise], Prepared] | None:
    types = [value.type for value in (*node.inputs, node.output)]
    if all(map(is_quantized, types)) and integer_rule(op.function, node.signature):
        recipes = {"add": _sum, "sub": _sum, "mul": _product, "convert": _conversion}
        return recipes.get(op.function)
    is_quantizing = op.function == "convert" and types[0].dtype == DType.FLOAT32 and is_quantized(types[1])
    return _quantization if is_quantizing else None


def is_quantized(type: TensorType) -> bool:
    return type.dtype in (DType.INT8, DType.INT16) and bool(type.quant)


def _sum(asm: Assembler, node: Node, op: Elementwise) -> Prepared:
    """One line, where that has been proved to give TFLM's bits, and otherwise TFLM's own steps."""
    (a, b), output = node.signature.inputs, node.signature.output
    if form := affine_form(node):
        asm.constant("a_factor", form.a_factor)
        asm.constant("b_factor", form.b_factor)
        texts = ["vmul.i32 q_product, q_a, a_factor", "vmla.s32 q_product, q_b, b_factor"]
        return Requantizer.shifting(form.offset, form.shift, form.bounds, output.dtype), texts
    texts, reach, unit = [*_centring(asm, "a", a), *_centring(asm, "b", b)], _reach(a) + _reach(b), output.scale
    if {a.scale, b.scale} != {output.scale}:
        is_in_bytes = all(type.dtype.itemsize == 1 for type in (a, b, output))
        headroom, common = BYTE_SUM_HEADROOM if is_in_bytes else INT16_SUM_HEADROOM, 2 * max(a.scale, b.scale)
        reach, unit = 0, common / (1 << headroom)
        for name, type in (("a", a), ("b", b)):
            multiplier = Multiplier.of(type.scale / common)
            texts += _rescaling(asm, name, headroom, multiplier)
            reach += int(rescale(_reach(type) << headroom, multiplier))
    return _scaled(node, op, reach, unit, [*texts, f"v{op.function}.i32 q_sum, q_a, q_b"])


def _product(asm: Assembler, node: Node, op: Elementwise) -> Prepared:
    a, b = node.signature.inputs
    texts = [*_centring(asm, "a", a), *_centring(asm, "b", b), "vmul.i32 q_sum, q_a, q_b"]
    return _scaled(node, op, _reach(a) * _reach(b), a.scale * b.scale, texts)


def _conversion(asm: Assembler, node: Node, op: Elementwise) -> Prepared:
    x = node.signature.input
    asm.constant("a_zero", x.zero_point)
    return _scaled(node, op, _reach(x), x.scale, ["vsub.i32 q_sum, q_a, a_zero"])


def _quantization(asm: Assembler, node: Node, op: Elementwise) -> Prepared:
    """Helium cannot divide. It multiplies by the reciprocal, and corrects that quotient by its remainder."""
    output = node.output.type
    steps = _reach(output) + 1
    if not (2.0**-60 < output.scale < 2.0**60 and _corrected_quotients_are_exact(output.scale, steps)):
        return None
    asm.splat("q_lowest", float_bits(-steps * output.scale))
    asm.splat("q_highest", float_bits(steps * output.scale))
    asm.constant("reciprocal", float_bits(1 / output.scale))
    asm.constant("minus_scale", float_bits(-output.scale))
    texts = ["vmaxnm.f32 q_a, q_a, q_lowest", "vminnm.f32 q_a, q_a, q_highest", "vmul.f32 q_steps, q_a, reciprocal"]
    texts += ["vfma.f32 q_a, q_steps, minus_scale", "vfma.f32 q_steps, q_a, reciprocal"]
    requantizer = Requantizer.shifting(output.zero_point, 0, stored_bounds(op.clamp, output), output.dtype)
    return requantizer, [*texts, "vcvta.s32.f32 q_product, q_steps"]


def _corrected_quotients_are_exact(scale: float, steps: int) -> bool:
    """Of the floats around each half step, where a last bit matters. Doubles stand for VFMA's products."""
    halves = ((np.arange(steps) + 0.5) * scale).astype(np.float32)
    x = (halves.view(np.int32)[:, None] + np.arange(-4, 5, dtype=np.int32)).view(np.float32)
    divisor, reciprocal = np.float32(scale), np.float32(1 / scale)
    rough = (x * reciprocal).astype(np.float64)
    remainder = (x - rough * divisor).astype(np.float32).astype(np.float64)
    return np.array_equal((rough + remainder * reciprocal).astype(np.float32), x / divisor)


def _reach(type: TensorType) -> int:
    return max(abs(bound - type.zero_point) for bound in type.dtype.bounds)


def _centring(asm: Assembler, name: str, type: TensorType) -> list[str]:
    asm.constant(f"{name}_zero", type.zero_point)
    return [f"vsub.i32 q_{name}, q_{name}, {name}_zero"] if type.zero_point else []


def _rescaling(asm: Assembler, name: str, headroom: int, multiplier: Multiplier) -> list[str]:
    """By a half, as for the operand with the larger scale, or by less."""
    x = f"q_{name}"
    if multiplier == Multiplier.of(0.5):
        return [f"vshl.i32 {x}, {x}, #{headroom - 1}"]
    asm.constant(f"{name}_factor", multiplier.mantissa)
    texts = [f"vshl.i32 {x}, {x}, #{headroom}", f"vqrdmulh.s32 {x}, {x}, {name}_factor"]
    rounding = [f"vqdmlah.s32 {x}, {x}, one", f"vrshr.s32 {x}, {x}, #{-multiplier.shift}"]
    return texts + rounding if multiplier.shift else texts


def _scaled(node: Node, op: Elementwise, reach: int, unit: float, texts: list[str]) -> Prepared:
    output = node.output.type
    multiplier, bounds = Multiplier.of(np.array([unit / output.scale])), stored_bounds(op.clamp, output)
    sums = Sums(np.array([-reach]), np.array([reach]), multiplier, output.zero_point, bounds)
    requantizer = Requantizer.of(sums, output.dtype)
    return (requantizer, texts) if requantizer else None

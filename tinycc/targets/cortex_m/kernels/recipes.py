"""The instructions for a few elements of an elementwise function. Each is None where it would not be exact."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tinycc.compiler.fixed_point import Multiplier, rescale
from tinycc.compiler.graph import Node
from tinycc.compiler.namespace import NUMPY
from tinycc.compiler.operators import Elementwise, Signature
from tinycc.compiler.types import Array, DType, Quantization, TensorType
from tinycc.kernel.guards import Guard
from tinycc.targets.arithmetic.addition import Affine, affine_form
from tinycc.targets.arithmetic.reciprocals import split_reciprocal
from tinycc.targets.arithmetic.segments import INDEX_BITS, POSITION_BITS, SHIFT, fit_segments
from tinycc.targets.cortex_m.assembler import Assembler
from tinycc.targets.cortex_m.guards import FPU_GUARD
from tinycc.targets.cortex_m.saturation import Output, Saturation, store_in_turn

LOADS = {DType.INT8: "ldrsb", DType.INT16: "ldrsh"}
_SUFFIXES = {1: "b", 2: "h", 4: ""}
_FLOAT_BIAS, _FRACTION_BITS = 127, 23
_FPU_ELEMENTS = 14
"""Being quantized at once. They fill the FPU's registers."""


@dataclass(frozen=True)
class Recipe:
    name: str
    batch: Callable[[int], None]
    """Writes the code for that many elements of `a`, `b` and `y`, leaving the pointers where they are."""
    table: Array | None = None
    """A function of one operand finds its table at `b`."""
    longest: int = 16
    """The elements in one trip of its loop. A run of less than twice that is one batch."""
    guard: Guard | None = None


def lookup_recipe(asm: Assembler, size: int) -> Recipe | None:
    """For results of `size` bytes."""

    def outputs(count: int) -> Iterator[Output]:
        for index in range(count):
            asm.load("ldrb", f"v{index}", "a", index)
            asm(f"ldr{_SUFFIXES[size]} v{index}, [b, v{index}, lsl #{size.bit_length() - 1}]")
            yield f"v{index}", "y", index * size

    if size not in _SUFFIXES:
        return None
    return Recipe("table", lambda count: store_in_turn(asm, f"str{_SUFFIXES[size]}", outputs(count), delay=4))


def _load(asm: Assembler, name: str, pointer: str, dtype: DType, index: int) -> None:
    asm.load(LOADS[dtype], name, pointer, index * dtype.itemsize)


def sum_recipe(asm: Assembler, node: Node, op: Elementwise, saturation: Saturation, period: int) -> Recipe | None:
    output, form = node.output.type, affine_form(node)
    is_alike = all(value.type.same_elements(output) for value in node.inputs) and not output.zero_point
    if op.function == "add" and output.dtype == DType.INT16 and is_alike:
        if saturation.is_whole and period % 2 == 0:
            return Recipe("saturating add", lambda count: _add_halfwords(asm, count))
        form = Affine(1, 1, 0, 0, (saturation.low, saturation.high))
    if not form:
        return None
    if 128 * (abs(form.a_factor) + abs(form.b_factor)) + abs(form.offset) + (128 << form.shift) >= 1 << 31:
        saturation = replace(saturation, starts_at_low=False)
    asm.constant("a_factor", form.a_factor)
    asm.constant("b_factor", form.b_factor)
    asm.constant("offset", form.offset - (saturation.origin << form.shift))

    def outputs(count: int) -> Iterator[Output]:
        for index in range(count):
            for pointer, addend in (("a", "offset"), ("b", f"v{index}")):
                _load(asm, "term", pointer, output.dtype, index)
                asm(f"mla v{index}, term, {pointer}_factor, {addend}")
            yield f"v{index}", "y", index * output.dtype.itemsize

    return Recipe("affine sum", lambda count: saturation.store(asm, outputs(count), form.shift))


def _add_halfwords(asm: Assembler, count: int) -> None:
    for offset in range(0, 2 * count, 4):
        asm.load("ldr", "left", "a", offset)
        asm.load("ldr", "right", "b", offset)
        asm("qadd16 both, left, right")
        asm.store("str", "both", "y", offset)


def product_recipe(asm: Assembler, signature: Signature, saturation: Saturation) -> Recipe | None:
    """TFLM's own steps. Doubling overflows only for the square of -32768, where it saturates one unit short."""
    (a, b), output = signature.inputs, signature.output
    multiplier = mantissa, exponent = Multiplier.of(a.scale * b.scale / output.scale)
    if not -31 < exponent < 0 or any(type.dtype == DType.INT16 and type.zero_point for type in (a, b)):
        return None
    offset = (2 * (output.zero_point - saturation.origin) + 1) << (-exponent - 1)
    greatest = math.prod(255 if type.dtype == DType.INT8 else 1 << 15 for type in (a, b))
    short = (((1 << 31) - 1) * mantissa + (1 << 31) >> 32) + (1 << (-exponent - 1)) >> -exponent
    if abs(offset) + greatest >= 1 << 31 or (greatest == 1 << 30 and short != rescale(greatest, multiplier)):
        return None
    asm.constant("factor", mantissa)
    asm.constant("offset", offset)
    asm.constant("b_offset", -2 * b.zero_point)

    def outputs(count: int) -> Iterator[Output]:
        for index in range(count):
            _load(asm, "a_term", "a", a.dtype, index)
            _load(asm, "b_term", "b", b.dtype, index)
            asm.add("a_term", "a_term", -a.zero_point)
            if greatest == 1 << 30:
                asm("mul product, a_term, b_term")
                asm("qadd twice, product, product")
                asm("add nudged, offset, product, asr #31")
            else:
                asm("add b_term, b_offset, b_term, lsl #1")
                asm("mul twice, a_term, b_term")
                asm("add nudged, offset, twice, asr #31")
            asm(f"smmlar v{index}, twice, factor, nudged")
            yield f"v{index}", "y", index * output.dtype.itemsize

    return Recipe("product", lambda count: saturation.store(asm, outputs(count), -exponent))


def whole_product_recipe(asm: Assembler) -> Recipe:
    """int16 by int16 to int32, for an even count."""

    def batch(count: int) -> None:
        for index in range(0, count, 2):
            asm.load("ldr", "left", "a", 2 * index)
            asm.load("ldr", "right", "b", 2 * index)
            asm(f"smulbb v{index}, left, right")
            asm(f"smultt v{index + 1}, left, right")
            for each in (index, index + 1):
                asm.store("str", f"v{each}", "y", 4 * each)

    return Recipe("whole product", batch)


def gate_recipe(asm: Assembler, op: Elementwise, signature: Signature, saturation: Saturation) -> Recipe | None:
    x, y = signature.input.with_shape(()), signature.output.with_shape(())
    if not (x.dtype == y.dtype == DType.INT16 and saturation.is_whole):
        return None
    if not (segments := fit_segments(op, Signature((x,), (y,)))):
        return None
    asm.add("b", "b", -4 * segments.first)
    asm.add("slopes", "b", segments.bases.nbytes)

    def outputs(count: int) -> Iterator[Output]:
        for index in range(count):
            _load(asm, "position", "a", DType.INT16, index)
            asm("add position, position, position, lsl #1")
            if segments.bits + INDEX_BITS < POSITION_BITS:
                asm(f"ssat position, #{segments.bits + INDEX_BITS}, position")
            asm(f"asr segment, position, #{segments.bits}")
            asm("ldr base, [b, segment, lsl #2]")
            asm("ldr slope, [slopes, segment, lsl #2]")
            asm(f"mla v{index}, position, slope, base")
            yield f"v{index}", "y", 2 * index

    table = np.concatenate([segments.bases, segments.slopes])
    return Recipe("straight segments", lambda count: saturation.store(asm, outputs(count), SHIFT), table)


def quantize_recipe(asm: Assembler, signature: Signature, saturation: Saturation) -> Recipe | None:
    """With no division and no FPU: a rough quotient is short by one at most, and a table of edges says when."""
    mantissa, exponent = Multiplier.of(1 / signature.output.scale)
    if abs(exponent) > 30:
        return None
    asm.constant("reciprocal", mantissa)
    asm.constant("zero", signature.output.zero_point - saturation.origin)

    def outputs(count: int) -> Iterator[Output]:
        for index in range(count):
            asm.load("ldr", "bits", "a", 4 * index)
            asm("bic magnitude, bits, #0x80000000")
            asm(f"lsr shift, magnitude, #{_FRACTION_BITS}")
            asm(f"rsb shift, shift, #{_FLOAT_BIAS + _FRACTION_BITS - 1 - exponent}")
            asm("usat shift, #8, shift")
            asm("bic steps, bits, #0xFF000000")
            asm("orr steps, steps, #0x800000")
            asm("smmul steps, steps, reciprocal")
            asm("lsr steps, steps, shift")
            asm("usat steps, #8, steps")
            asm("ldr edge, [b, steps, lsl #2]")
            asm("sub edge, edge, magnitude")
            asm("sub steps, steps, edge, asr #31")
            asm("asr sign, bits, #31")
            asm("orr sign, sign, #1")
            asm(f"mla v{index}, steps, sign, zero")
            yield f"v{index}", "y", index

    table = _rounding_edges(signature.output.scale)
    return Recipe("quantize by edges", lambda count: saturation.store(asm, outputs(count), 0), table, longest=8)


def fpu_quantize_recipe(asm: Assembler, signature: Signature, saturation: Saturation) -> Recipe | None:
    """Converting and QADD both saturate, so no input is too large."""
    if not (reciprocal := split_reciprocal(signature.output.scale)):
        return None
    for name, bits in reciprocal._asdict().items():
        asm.constant(name, bits)
        asm(f"vmov s_{name}, {name}")
    asm.constant("offset", 2 * (signature.output.zero_point - saturation.origin) + 1)

    def outputs(indices: range) -> Iterator[Output]:
        for index in indices:
            asm.load("vldr", f"s_x{index}", "a", 4 * index)
            asm(f"vmul.f32 s_q{index}, s_x{index}, s_low")
        asm.fence()  # Whatever follows a VFMA waits for it, unless that is another.
        asm(*(f"vfma.f32 s_q{index}, s_x{index}, s_high" for index in indices))
        asm.fence()
        for index in indices:
            asm(f"vcvt.s32.f32 s_q{index}, s_q{index}", f"vmov v{index}, s_q{index}")
            asm(f"add nudged, offset, v{index}, asr #31", f"qadd v{index}, v{index}, nudged")
            yield f"v{index}", "y", index

    def batch(count: int) -> None:
        for first in range(0, count, _FPU_ELEMENTS):
            saturation.store(asm, outputs(range(first, min(first + _FPU_ELEMENTS, count))), 1)

    return Recipe("quantize by VFMA", batch, longest=_FPU_ELEMENTS, guard=FPU_GUARD)


def _rounding_edges(scale: float) -> Array:
    """For 0 to 255 steps, the bits of the greatest float that is quantized to no more than that many."""
    steps = np.arange(256)
    near = ((steps + 0.5) * scale).astype(np.float32).view(np.int32)[:, None] + np.arange(-4, 5, dtype=np.int32)
    real, stored = TensorType((), DType.FLOAT32), TensorType((), DType.INT16, Quantization.per_tensor(scale))
    results = Elementwise("convert").evaluate(NUMPY, [near.view(np.float32)], Signature((real,), (stored,)))
    return np.asarray(np.where(results <= steps[:, None], near, 0).max(axis=1))

"""Quantizing, quantized add, subtract and multiply, table lookups, and the gates of recurrent layers."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from tinycc.compiler.fixed_point import NO_CLAMP, Multiplier, rescale, stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise, Signature
from tinycc.compiler.types import Array, DType
from tinycc.targets.addition import Affine, affine_form
from tinycc.targets.broadcasting import Runs
from tinycc.targets.cortex_m import float_gates
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.driver import code
from tinycc.targets.cortex_m.floating import FPU_GUARD
from tinycc.targets.cortex_m.saturation import Output, Saturation, store_in_turn
from tinycc.targets.cortex_m.tables import INDEX_BITS, POSITION_BITS, SHIFT, fit_segments, rounding_edges
from tinycc.targets.kernel import Kernel

SHORTEST_RUN = 4
DRIVER_CODE_BYTES = 32
_LOADS = {DType.INT8: "ldrsb", DType.INT16: "ldrsh"}
_SUFFIXES = {1: "b", 2: "h", 4: ""}


@dataclass(frozen=True)
class _Recipe:
    name: str
    batch: Callable[[int], None]
    """Writes the code for that many elements of `a`, `b` and `y`, leaving the pointers where they are."""
    tables: dict[str, Array] = field(default_factory=dict)
    """A function of one operand finds its table at `b`."""
    longest: int = 16
    """The elements in one trip of its loop."""


def lookup_kernels(node: Node, core: Core) -> Iterator[Kernel]:
    asm, size, rows = _assembler(core), node.output.type.dtype.itemsize, node.op.banding(node.signature).rows

    def outputs(count: int) -> Iterator[Output]:
        for index in range(count):
            asm.load("ldrb", f"v{index}", "a", index)
            asm(f"ldr{_SUFFIXES[size]} v{index}, [b, v{index}, lsl #{size.bit_length() - 1}]")
            yield f"v{index}", "y", index * size

    if size in _SUFFIXES:
        recipe = _Recipe("table", lambda count: store_in_turn(asm, f"str{_SUFFIXES[size]}", outputs(count), delay=4))
        yield _kernel(node, asm, recipe, Runs(node.output.type.size // rows, 1, (False,)))


def elementwise_kernels(node: Node, op: Elementwise, core: Core) -> Iterator[Kernel]:
    output, types = node.output.type, [value.type for value in (*node.inputs, node.output)]
    quantizes = op.function == "convert" and (types[0].dtype, output.dtype) == (DType.FLOAT32, DType.INT8)
    is_float_gate = op.function in float_gates.RATES and op.clamp == NO_CLAMP and output.dtype == DType.FLOAT32
    if not (is_float_gate or all(type.quant and type.dtype in _LOADS for type in types[quantizes:])):
        return
    if not (runs := Runs.of(node)) or runs.length < SHORTEST_RUN:
        return
    asm = _assembler(core)
    if is_float_gate:
        yield replace(_kernel(node, asm, _float_gate(asm, op.function), runs), guard=FPU_GUARD)
        return
    saturation = Saturation(output.dtype, *stored_bounds(op.clamp, output))
    if quantizes:
        recipe = _quantize(asm, node.signature, saturation)
    elif op.function == "mul":
        recipe = _product(asm, node.signature, saturation)
    elif op.function in ("logistic", "tanh"):
        recipe = _gate(asm, op, node.signature, saturation)
    else:
        recipe = _sum(asm, node, op, saturation, runs.length)
    if recipe:
        yield _kernel(node, asm, recipe, runs)


def _assembler(core: Core) -> Assembler:
    return Assembler(core, "const void *a, const void *b, void *y, int runs")


def _kernel(node: Node, asm: Assembler, recipe: _Recipe, runs: Runs) -> Kernel:
    """Only the operands that `runs` knows of are walked along with the result."""
    values, period = [*zip("ab", node.inputs[: len(runs.repeats)], strict=False), ("y", node.output)], runs.length
    sizes = {pointer: value.type.dtype.itemsize for pointer, value in values}
    trips, rest = divmod(period, recipe.longest) if period >= 2 * recipe.longest else (0, period)
    for _ in asm.count_down("runs", spill=bool(trips)):
        for times, count in ((trips, recipe.longest), (bool(rest), rest)):
            for _ in asm.repeat(times):
                recipe.batch(count)
                for pointer, size in sizes.items():
                    asm.advance(pointer, count * size)
        for pointer in compress("ab", runs.repeats):
            asm.advance(pointer, -period * sizes[pointer])
    function = asm.finish(recipe.name.replace(" ", "_"), f"Runs of {period} elements.")
    constants = [value.array for value in node.inputs if value.is_constant]
    call = f"(x0, {next(iter(recipe.tables), 'x1')}, y, rows * {runs.per_row});"
    return Kernel(
        recipe.name,
        lambda: code(function.name + call, [function], **recipe.tables),
        lambda rows: function.cycles(runs=rows * runs.per_row),
        weight_bytes=sum(array.nbytes for array in (*constants, *recipe.tables.values())),
        code_bytes=DRIVER_CODE_BYTES + function.code_bytes,
        in_place=len(set(sizes.values())) == 1,
    )


def _load(asm: Assembler, name: str, pointer: str, dtype: DType, index: int) -> None:
    asm.load(_LOADS[dtype], name, pointer, index * dtype.itemsize)


def _sum(asm: Assembler, node: Node, op: Elementwise, saturation: Saturation, period: int) -> _Recipe | None:
    output, form = node.output.type, affine_form(node)
    is_alike = all(value.type.same_elements(output) for value in node.inputs) and not output.zero_point
    if op.function == "add" and output.dtype == DType.INT16 and is_alike:
        if saturation.is_whole and period % 2 == 0:
            return _Recipe("saturating add", lambda count: _add_halfwords(asm, count))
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

    return _Recipe("affine sum", lambda count: saturation.store(asm, outputs(count), form.shift))


def _add_halfwords(asm: Assembler, count: int) -> None:
    for offset in range(0, 2 * count, 4):
        asm.load("ldr", "left", "a", offset)
        asm.load("ldr", "right", "b", offset)
        asm("qadd16 both, left, right")
        asm.store("str", "both", "y", offset)


def _product(asm: Assembler, signature: Signature, saturation: Saturation) -> _Recipe | None:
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
            for pointer, type in (("a", a), ("b", b)):
                _load(asm, f"{pointer}_term", pointer, type.dtype, index)
            asm.add("a_term", "a_term", -a.zero_point)
            if greatest == 1 << 30:
                asm("mul product, a_term, b_term")
                asm("qadd twice, product, product")
            else:
                asm("add b_term, b_offset, b_term, lsl #1")
                asm("mul twice, a_term, b_term")
            asm(f"add nudged, offset, {'product' if greatest == 1 << 30 else 'twice'}, asr #31")
            asm(f"smmlar v{index}, twice, factor, nudged")
            yield f"v{index}", "y", index * output.dtype.itemsize

    return _Recipe("product", lambda count: saturation.store(asm, outputs(count), -exponent))


def _gate(asm: Assembler, op: Elementwise, signature: Signature, saturation: Saturation) -> _Recipe | None:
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
    return _Recipe("straight segments", lambda count: saturation.store(asm, outputs(count), SHIFT), {"table": table})


def _float_gate(asm: Assembler, function: str) -> _Recipe:
    def batch(count: int) -> None:
        for first in range(0, count, float_gates.LANES):
            float_gates.compute(asm, function, range(count)[first : first + float_gates.LANES])

    table = float_gates.prepare(asm, function)
    return _Recipe("interleaved series", batch, {"table": table}, longest=float_gates.LANES)


def _quantize(asm: Assembler, signature: Signature, saturation: Saturation) -> _Recipe | None:
    """With no division and no FPU: a rough quotient is short by one at most, and a table of edges says when."""
    mantissa, exponent = Multiplier.of(1 / signature.output.scale)
    if abs(exponent) > 30:
        return None
    asm.constant("reciprocal", mantissa)

    def outputs(count: int) -> Iterator[Output]:
        for index in range(count):
            asm.load("ldr", "bits", "a", 4 * index)
            asm("bic magnitude, bits, #0x80000000")
            asm("lsr shift, magnitude, #23")
            asm("rsb shift, shift, #%s", 149 - exponent)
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

    asm.constant("zero", signature.output.zero_point - saturation.origin)
    table = {"edges": rounding_edges(signature.output.scale)}
    return _Recipe("quantize by edges", lambda count: saturation.store(asm, outputs(count), 0), table, longest=8)

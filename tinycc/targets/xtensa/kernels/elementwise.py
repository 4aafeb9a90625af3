"""8-bit add, subtract, multiply, quantizing and table lookup."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import ClassVar

from tinycc.compiler.fixed_point import Multiplier, stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.types import DType
from tinycc.kernel.band import ROWS, operand, result
from tinycc.kernel.build import call, function
from tinycc.kernel.contract import Kernel
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import c_type
from tinycc.targets.arithmetic.addition import Affine, affine_form
from tinycc.targets.arithmetic.reciprocals import Reciprocal, split_reciprocal
from tinycc.targets.broadcasting import Runs
from tinycc.targets.machine import OutOfRegisters
from tinycc.targets.xtensa.epilogue import saturate
from tinycc.targets.xtensa.machine import ESP32
from tinycc.targets.xtensa.requantizer import Rescaling, rescaling
from tinycc.targets.xtensa.routines import REMEMBERED_ROUTINES, builder, kernel, unrolled, unrolling
from tinycc.targets.xtensa.staging import widened_byte

MOST_PRODUCT_BITS = 14
"""That a product of two centred bytes can be shifted up by."""
TYPICAL_PIXELS = 36
PARAMETERS = "int8_t *y, const int8_t *a, const int8_t *b, int count"


@dataclass(frozen=True)
class Sum:
    """`prepare` does what depends on `b` alone, and `combine` leaves the result in `value`.

    Both operands arrive as unsigned bytes, as they were loaded.
    """

    name: ClassVar[str] = "add"

    form: Affine

    @property
    def setup(self) -> tuple[str, ...]:
        constants = {"a_factor": self.form.a_factor, "b_factor": self.form.b_factor, "offset": self.form.offset}
        return tuple(line for name, number in constants.items() for line in ESP32.constant(name, number))

    def swapped(self) -> "Sum":
        return Sum(replace(self.form, a_factor=self.form.b_factor, b_factor=self.form.a_factor))

    def prepare(self, b: str) -> list[str]:
        return [f"sext {b}, {b}, 7", f"mull {b}, {b}, b_factor", f"add {b}, {b}, offset"]

    def combine(self, b: str) -> list[str]:
        total = ["sext value, value, 7", "mull value, value, a_factor", f"add value, value, {b}"]
        return [*total, f"srai value, value, {self.form.shift}", *saturate("value", DType.INT8, self.form.bounds)]


@dataclass(frozen=True)
class Product:
    name: ClassVar[str] = "multiply"

    zero_points: tuple[int, ...]
    rescaling: Rescaling

    @property
    def setup(self) -> tuple[str, ...]:
        return self.rescaling.setup

    def swapped(self) -> "Product":
        return Product(self.zero_points[::-1], self.rescaling)

    def prepare(self, b: str) -> list[str]:
        return [*widened_byte(b, -self.zero_points[1]), f"slli {b}, {b}, {self.rescaling.bits}"]

    def combine(self, b: str) -> list[str]:
        product = [*widened_byte("value", -self.zero_points[0]), f"mull value, value, {b}"]
        return [*product, *self.rescaling.epilogue.rescale()]


def elementwise_kernels(node: Node, op: Elementwise) -> Iterator[Kernel]:
    runs, output = Runs.of(node), node.output.type
    quantizes = op.function == "convert" and (node.inputs[0].type.dtype, output.dtype) == (DType.FLOAT32, DType.INT8)
    if runs and quantizes and output.quant and (reciprocal := split_reciprocal(output.scale)):
        routine = _quantizer(reciprocal, output.zero_point, stored_bounds(op.clamp, output))
        yield _kernel(node, "quantize", routine, runs.length, order=(0,))
    if not runs or len(node.inputs) != 2 or not (work := _work(node, op)):
        return
    if not any(runs.repeats):
        yield _kernel(node, work.name, _by_element(work), runs.length)
    elif runs.repeats[0]:
        yield _kernel(node, work.name, _by_channel(work.swapped(), runs.length), runs.per_row, order=(1, 0))
    else:
        yield _kernel(node, work.name, _by_channel(work, runs.length), runs.per_row)


def lookup_kernels(node: Node) -> Iterator[Kernel]:
    output = node.output.type
    if output.dtype.itemsize <= 4:
        yield _kernel(node, "lookup", _lookup(output.dtype), output.size // node.op.banding(node.signature).rows)


def _work(node: Node, op: Elementwise) -> Sum | Product | None:
    if form := affine_form(node):
        return Sum(form)
    *operands, output = (value.type for value in (*node.inputs, node.output))
    if op.function != "mul" or not all(type.dtype == DType.INT8 and type.quant for type in (*operands, output)):
        return None
    multiplier = Multiplier.of(operands[0].scale * operands[1].scale / output.scale)
    found = rescaling(multiplier, output, stored_bounds(op.clamp, output))
    if not found or found.bits > MOST_PRODUCT_BITS:
        return None
    return Product(tuple(type.zero_point for type in operands), found)


def _kernel(node: Node, name: str, routine: Assembly, per_row: int, order: tuple[int, ...] = (0, 1)) -> Kernel:
    work = call(routine, result(node), *(operand(node, number) for number in order), ROWS * per_row)
    driver = function(name, "The band is one run of elements.", work)
    in_place = node.output.type.dtype.itemsize == node.inputs[0].type.dtype.itemsize
    return kernel(driver, node, f"{name} in a zero-overhead loop", in_place=in_place)


@lru_cache(REMEMBERED_ROUTINES)
def _by_element(work: Sum | Product) -> Assembly:
    asm, lines = builder(PARAMETERS), [*work.prepare("other"), *work.combine("other")]
    asm(*work.setup)
    for _ in unrolled(asm, "count", unrolling(len(lines) + 3, most=4)):
        asm.load("l8ui", "other", "b")
        asm.load("l8ui", "value", "a")
        asm(*lines)
        asm.store("s8i", "value", "y")
        for pointer in "aby":
            asm.advance(pointer, 1)
    return asm.finish(f"{work.name}_elements", "Combines two runs of bytes.")


@lru_cache(REMEMBERED_ROUTINES)
def _by_channel(work: Sum | Product, channels: int) -> Assembly:
    """More lanes move the pointers less often, but leave fewer registers for filling the pipeline's waits."""
    routines = []
    for lanes in (n for n in (4, 3, 2, 1) if channels % n == 0):
        with suppress(OutOfRegisters):
            routines.append(_by_lanes(work, channels, lanes))
    return min(routines, key=lambda routine: routine.cycles({"count": TYPICAL_PIXELS}))


def _by_lanes(work: Sum | Product, channels: int, lanes: int) -> Assembly:
    """So many channels of `b` are held in registers while all the pixels go by."""
    asm = builder(PARAMETERS)
    asm(*work.setup)
    asm.save("b")
    for _ in asm.repeat(channels // lanes, spill=True):
        asm.restore("b")
        for lane in range(lanes):
            asm.load("l8ui", f"held{lane}", "b", lane)
            asm(*work.prepare(f"held{lane}"))
        asm.advance("b", lanes)
        asm.save("b")
        for _ in unrolled(asm, "count", 2 if lanes < 3 else 1):
            for lane in range(lanes):
                asm.load("l8ui", "value", "a", lane)
                asm(*work.combine(f"held{lane}"))
                asm.store("s8i", "value", "y", lane)
            asm.advance("a", channels)
            asm.advance("y", channels)
        asm(f"mull back, count, ={channels}", f"addi back, back, {-lanes}", "sub a, a, back", "sub y, y, back")
    summary = f"Combines `count` pixels of `a` with the {channels} channels of `b`."
    return asm.finish(f"{work.name}_by_channel", summary)


@lru_cache(REMEMBERED_ROUTINES)
def _quantizer(reciprocal: Reciprocal, zero_point: int, bounds: tuple[int, int]) -> Assembly:
    """TRUNC.S saturates, and CLAMPS leaves room to round. Negative ties matter only if such results are kept."""
    asm = builder("int8_t *y, const float *x, int count")
    asm(f"wfr f_high, ={reciprocal.high}", f"wfr f_low, ={reciprocal.low}")
    rounding = ["extui sign, value, 31, 1", "sub value, value, sign"] if bounds[0] < zero_point else []
    rounding += [*ESP32.add("value", "value", 2 * zero_point + 1), "srai value, value, 1"]
    for _ in unrolled(asm, "count", 4):
        asm.load("lsi", "f_x", "x")
        asm("mul.s f_halves, f_x, f_low", "madd.s f_halves, f_x, f_high", "trunc.s value, f_halves, 0")
        asm("clamps value, value, 9", *rounding, *saturate("value", DType.INT8, bounds))
        asm.store("s8i", "value", "y")
        asm.advance("x", 4)
        asm.advance("y", 1)
    return asm.finish("quantize_floats", "Multiplies by twice the scale's reciprocal, in two parts, and rounds.")


@cache
def _lookup(dtype: DType) -> Assembly:
    size = dtype.itemsize
    find, load, store = {1: ("add", "l8ui", "s8i"), 2: ("addx2", "l16ui", "s16i"), 4: ("addx4", "l32i", "s32i")}[size]
    asm = builder(f"{c_type(dtype)} *y, const void *x, const {c_type(dtype)} *table, int count")
    for _ in unrolled(asm, "count", 8):
        asm.load("l8ui", "value", "x")
        asm(f"{find} value, value, table", f"{load} value, value, 0")
        asm.store(store, "value", "y")
        asm.advance("x", 1)
        asm.advance("y", size)
    return asm.finish("look_up_bytes", "Looks up each byte of `x` in the table.")

"""8-bit add, subtract, multiply and table lookup."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar

from tinycc.compiler.fixed_point import Multiplier, stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.types import DType
from tinycc.kernel.contract import Kernel, c_type
from tinycc.targets.arithmetic.addition import Affine, affine_form
from tinycc.targets.broadcasting import Runs
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.driver import code
from tinycc.targets.xtensa.epilogue import saturate
from tinycc.targets.xtensa.instructions import Step, advance, overlapped
from tinycc.targets.xtensa.loops import Lines, repeated, unrolled, widest
from tinycc.targets.xtensa.requantizer import Rescaling, rescaling
from tinycc.targets.xtensa.staging import widened_byte

MOST_PRODUCT_BITS = 14
"""That a product of two centred bytes can be shifted up by."""

C_CODE_BYTES = 50


@dataclass(frozen=True)
class Sum:
    """`prepare` does what depends on `b` alone. Both operands are unsigned bytes, as they were loaded."""

    stem: ClassVar[str] = "add"

    form: Affine

    def swapped(self) -> "Sum":
        return Sum(replace(self.form, a_factor=self.form.b_factor, b_factor=self.form.a_factor))

    def setup(self) -> list[str]:
        return [f"mov a_factor, ={self.form.a_factor}"]

    def prepare(self, b: str) -> list[str]:
        return [f"sext {b}, {b}, 7", f"mull {b}, {b}, #{self.form.b_factor}", f"add {b}, {b}, #{self.form.offset}"]

    def combine(self, a: str, b: str, place: int, spare: str) -> list[str]:
        total = [f"sext {a}, {a}, 7", f"mull {a}, {a}, a_factor", f"add {a}, {a}, {b}"]
        result = [f"srai {a}, {a}, {self.form.shift}", *saturate(a, DType.INT8, self.form.bounds)]
        return [*total, *result, f"s8i {a}, y, {place}"]


@dataclass(frozen=True)
class Product:
    stem: ClassVar[str] = "multiply"

    zero_points: tuple[int, ...]
    rescale: Rescaling

    def swapped(self) -> "Product":
        return Product(self.zero_points[::-1], self.rescale)

    def setup(self) -> list[str]:
        return list(self.rescale.setup)

    def prepare(self, b: str) -> list[str]:
        return [*widened_byte(b, -self.zero_points[1]), f"slli {b}, {b}, {self.rescale.bits}"]

    def combine(self, a: str, b: str, place: int, spare: str) -> list[str]:
        product = [*widened_byte(a, -self.zero_points[0]), f"mull {a}, {a}, {b}"]
        return [*product, *self.rescale.epilogue.finish("y", place, a, spare)]


def _function(work: Sum | Product, summary: str, bodies: Iterable[Lines]) -> Function:
    """With the first of the bodies that there are registers for. The last needs few."""
    parameters = "int8_t *y, const int8_t *a, const int8_t *b, int count"
    functions = (Function(work.stem, parameters, summary, [*work.setup(), *body]) for body in bodies)
    return next(function for function in functions if function.spare_registers >= 0)


@cache
def _by_element(work: Sum | Product) -> Function:
    def elements(count: int) -> list[str]:
        steps = []
        for index in range(count):
            a, b = f"left{index % 3}", f"right{index % 3}"
            loads = [f"l8ui {a}, a, {index}", f"l8ui {b}, b, {index}"]
            steps.append(Step(loads, [*work.prepare(b), *work.combine(a, b, index, spare=b)]))
        return [*overlapped(steps), *(f"addi {pointer}, {pointer}, {count}" for pointer in "aby")]

    bodies = (unrolled("count", widest(elements, most=most), elements) for most in (4, 2, 1))
    return _function(work, "Combines two runs of bytes.", bodies)


@cache
def _by_channel(work: Sum | Product, channels: int) -> Function:
    def sweep(lanes: int) -> Lines:
        held = [Step([f"l8ui held{n}, b, {n}"], work.prepare(f"held{n}")) for n in range(lanes)]
        steps = [
            Step([f"l8ui left{n % 3}, a, {n}"], work.combine(f"left{n % 3}", f"held{n}", n, spare="rounding"))
            for n in range(lanes)
        ]
        pixel = [*overlapped(steps), *advance("a", channels), *advance("y", channels)]
        back = [f"mull back, count, ={channels}", f"addi back, back, {-lanes}", "sub a, a, back", "sub y, y, back"]
        return [*overlapped(held), *unrolled("count", 1, lambda _: pixel), *back, *advance("b", lanes)]

    bodies = (repeated(channels // lanes, sweep(lanes)) for lanes in (4, 3, 2, 1) if channels % lanes == 0)
    return _function(work, f"Combines `count` pixels of `a` with the {channels} channels of `b`.", bodies)


def _work(node: Node, op: Elementwise) -> Sum | Product | None:
    if form := affine_form(node):
        return Sum(form)
    *operands, output = (value.type for value in (*node.inputs, node.output))
    if op.function != "mul" or not all(type.dtype == DType.INT8 and type.quant for type in (*operands, output)):
        return None
    multiplier = Multiplier.of(operands[0].scale * operands[1].scale / output.scale)
    rescale = rescaling(multiplier, output, stored_bounds(op.clamp, output))
    if not rescale or rescale.bits > MOST_PRODUCT_BITS:
        return None
    return Product(tuple(type.zero_point for type in operands), rescale)


def elementwise_kernels(node: Node, op: Elementwise) -> Iterator[Kernel]:
    runs = Runs.of(node)
    if not runs or len(node.inputs) != 2 or not (work := _work(node, op)):
        return
    if not any(runs.repeats):
        yield _kernel(node, _by_element(work), "x0, x1", runs.length)
    elif runs.repeats[0]:
        yield _kernel(node, _by_channel(work.swapped(), runs.length), "x1, x0", runs.per_row)
    else:
        yield _kernel(node, _by_channel(work, runs.length), "x0, x1", runs.per_row)


@cache
def _lookup(dtype: DType) -> Function:
    size = dtype.itemsize
    find, load, store = {1: ("add", "l8ui", "s8i"), 2: ("addx2", "l16ui", "s16i"), 4: ("addx4", "l32i", "s32i")}[size]

    def elements(count: int) -> list[str]:
        names = [f"v{index}" for index in range(count)]
        return [
            *(f"l8ui {name}, a, {index}" for index, name in enumerate(names)),
            *(f"{find} {name}, {name}, b" for name in names),
            *(f"{load} {name}, {name}, 0" for name in names),
            *(f"{store} {name}, y, {index * size}" for index, name in enumerate(names)),
            *advance("a", count),
            *advance("y", count * size),
        ]

    parameters = f"{c_type(dtype)} *y, const void *a, const {c_type(dtype)} *b, int count"
    return Function("lookup", parameters, "Looks up each byte of `a` in the table `b`.", unrolled("count", 8, elements))


def lookup_kernels(node: Node) -> Iterator[Kernel]:
    output = node.output.type
    if output.dtype.itemsize <= 4:
        row = output.size // node.op.banding(node.signature).rows
        yield _kernel(node, _lookup(output.dtype), "x0, x1", row)


def _kernel(node: Node, function: Function, operands: str, per_row: int) -> Kernel:
    return Kernel(
        f"{function.stem} in a zero-overhead loop",
        lambda: code(f"{function.name}(y, {operands}, rows * {per_row});", [function]),
        lambda rows: function.cost(count=rows * per_row),
        weight_bytes=sum(value.type.nbytes for value in node.inputs if value.is_constant),
        code_bytes=C_CODE_BYTES + function.code_bytes,
        in_place=node.output.type.dtype.itemsize == 1,
    )

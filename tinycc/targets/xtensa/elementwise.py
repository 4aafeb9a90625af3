"""8-bit add, subtract, multiply and table lookup."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from tinycc.compiler.fixed_point import Multiplier, stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.types import DType
from tinycc.targets.addition import Affine, affine_form
from tinycc.targets.broadcasting import Runs
from tinycc.targets.c_text import block
from tinycc.targets.kernel import Code, Kernel, c_type
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.driver import code
from tinycc.targets.xtensa.epilogue import saturate
from tinycc.targets.xtensa.instructions import Step, advance, overlapped
from tinycc.targets.xtensa.loops import unrolled, widest
from tinycc.targets.xtensa.requantizer import Rescaling, rescaling
from tinycc.targets.xtensa.staging import widened_byte

SHORTEST_RUN = 4
MOST_PRODUCT_BITS = 14
"""That a product of two centred bytes can be shifted up by."""

C_CODE_BYTES = 50


Work = Callable[[str, str, int], list[str]]


def _function(stem: str, summary: str, setup: Sequence[str], work: Work) -> Function:
    """`work(a, b, index)` stores a result of two bytes, which are unsigned as they were loaded."""

    def elements(count: int) -> list[str]:
        names = [(f"left{index % 3}", f"right{index % 3}", index) for index in range(count)]
        steps = [Step([f"l8ui {a}, a, {index}", f"l8ui {b}, b, {index}"], work(a, b, index)) for a, b, index in names]
        return [*overlapped(steps), *(f"addi {pointer}, {pointer}, {count}" for pointer in "aby")]

    for most in (4, 2):
        body = [*setup, *unrolled("count", widest(elements, most=most), elements)]
        function = Function(stem, "int8_t *y, const int8_t *a, const int8_t *b, int count", summary, body)
        if function.spare_registers >= 0:
            break
    return function


@cache
def _sum(form: Affine) -> Function:
    def work(a: str, b: str, index: int) -> list[str]:
        terms = [f"sext {a}, {a}, 7", f"sext {b}, {b}, 7", f"mull {a}, {a}, a_factor", f"mull {b}, {b}, b_factor"]
        total = [f"add {a}, {a}, {b}", f"add {a}, {a}, offset", f"srai {a}, {a}, {form.shift}"]
        return [*terms, *total, *saturate(a, DType.INT8, form.bounds), f"s8i {a}, y, {index}"]

    setup = [f"mov a_factor, ={form.a_factor}", f"mov b_factor, ={form.b_factor}", f"mov offset, ={form.offset}"]
    return _function("add", "Scales and adds two runs of bytes.", setup, work)


@cache
def _product(zero_points: tuple[int, ...], rescale: Rescaling) -> Function:
    def work(a: str, b: str, index: int) -> list[str]:
        centred = [*widened_byte(a, -zero_points[0]), *widened_byte(b, -zero_points[1])]
        return [*centred, f"mul16s {a}, {a}, {b}", *rescale.finish(a, index, spare=b)]

    return _function("multiply", "Multiplies two runs of bytes.", rescale.setup, work)


def _binary_function(node: Node, op: Elementwise) -> Function | None:
    if form := affine_form(node):
        return _sum(form)
    *operands, output = (value.type for value in (*node.inputs, node.output))
    if op.function != "mul" or not all(type.dtype == DType.INT8 and type.quant for type in (*operands, output)):
        return None
    multiplier = Multiplier.of(operands[0].scale * operands[1].scale / output.scale)
    rescale = rescaling(multiplier, output, stored_bounds(op.clamp, output))
    if not rescale or rescale.bits > MOST_PRODUCT_BITS:
        return None
    return _product(tuple(type.zero_point for type in operands), rescale)


def elementwise_kernels(node: Node, op: Elementwise) -> Iterator[Kernel]:
    runs = Runs.of(node)
    if runs and runs.length >= SHORTEST_RUN and len(node.inputs) == 2 and (function := _binary_function(node, op)):
        yield _kernel(node, function, runs)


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
        yield _kernel(node, _lookup(output.dtype), Runs(row, 1, (False, False)))


def _kernel(node: Node, function: Function, runs: Runs) -> Kernel:
    def generate() -> Code:
        body = f"{function.name}(y, x0, x1, rows * {runs.length});"
        if any(runs.repeats):
            steps = ", ".join(f"{name} += {runs.length}" for name in ("y", f"x{runs.repeats.index(False)}"))
            head = f"for (int left = rows * {runs.per_row}; left; left--, {steps})"
            body = block(head, f"{function.name}(y, x0, x1, {runs.length});")
        return code(body, [function])

    def cost(rows: int) -> float:
        calls, count = (rows * runs.per_row, runs.length) if any(runs.repeats) else (1, rows * runs.length)
        return calls * function.cost(count=count)

    return Kernel(
        f"{function.stem} in a zero-overhead loop",
        generate,
        cost,
        weight_bytes=sum(value.type.nbytes for value in node.inputs if value.is_constant),
        code_bytes=C_CODE_BYTES + function.code_bytes,
        in_place=node.output.type.dtype.itemsize == 1,
    )

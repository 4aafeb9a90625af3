"""int8 add, subtract and multiply."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import compress

import numpy as np

from tinycc.compiler.fixed_point import Multiplier, stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.types import DType
from tinycc.kernel import band
from tinycc.kernel.band import ROWS
from tinycc.kernel.build import call, declared, function
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr
from tinycc.kernel.statements import Assembly
from tinycc.targets.arithmetic.addition import Affine, affine_form
from tinycc.targets.arithmetic.requantization import Sums
from tinycc.targets.arithmetic.requantization.pieces import in_pieces
from tinycc.targets.broadcasting import Runs
from tinycc.targets.scalar.assembler import Assembler, Core
from tinycc.targets.scalar.epilogue import Epilogue

UNROLLED = 4
PARAMETERS = "const int8_t *a, const int8_t *b, int8_t *y, int runs"
GREATEST_PRODUCT = 255 * 255


def elementwise_kernels(core: Core, node: Node, op: Elementwise) -> Iterator[Kernel]:
    types = [value.type for value in (*node.inputs, node.output)]
    if op.function not in ("add", "sub", "mul") or not all(x.dtype == DType.INT8 and x.quant for x in types):
        return
    if not (runs := Runs.of(node)) or runs.length < UNROLLED:
        return
    if form := affine_form(node):
        yield _kernel(core, node, runs, op.function, _sum_routine(core, runs, form))
    elif op.function == "mul":
        a, b, output = types
        reach, multiplier = np.array([GREATEST_PRODUCT]), Multiplier.of(np.array([a.scale * b.scale / output.scale]))
        if found := in_pieces(Sums(-reach, reach, multiplier, output.zero_point, stored_bounds(op.clamp, output))):
            epilogue = Epilogue.of(found)
            words = np.append(epilogue.constants(found).view("<i4"), -found.start).astype("<i4")
            routine = _product_routine(core, runs, a.zero_point, b.zero_point, epilogue)
            yield _kernel(core, node, runs, "mul", routine, band.constant("constants", words))


def _kernel(core: Core, node: Node, runs: Runs, name: str, routine: Assembly, *constants: Expr) -> Kernel:
    body = call(
        routine, band.operand(node, 0), band.operand(node, 1), band.result(node), ROWS * runs.per_row, *constants
    )
    driver = function(name, "Goes through the band's elements in order.", body)
    return Kernel.of(driver, node, core.prices, f"{name} in 32 bits", in_place=True)


def _each_element(asm: Assembler, runs: Runs, write: Callable[[], None]) -> None:
    """`write` finds the operands in `value` and `other`."""
    for _ in asm.count_down("runs", spill=True):
        for count in asm.stretches("y", runs.length, UNROLLED, 1):
            for _ in range(count):
                asm.load(asm.signed_byte_load, "value", "a")
                asm.load(asm.signed_byte_load, "other", "b")
                write()
                for pointer in "aby":
                    asm.advance(pointer, 1)
        for pointer in compress("ab", runs.repeats):
            asm.advance(pointer, -runs.length)


@lru_cache(maxsize=256)
def _sum_routine(core: Core, runs: Runs, form: Affine) -> Assembly:
    asm, (low, high) = core.assembler(PARAMETERS), form.bounds

    def write() -> None:
        asm.times("value", "value", "a_factor")
        asm.times("other", "other", "b_factor")
        asm.plus("value", "value", "other")
        asm.plus("value", "value", "h_offset")
        asm.shift("value", "value", "right", form.shift)
        asm.add("value", "value", -low)
        asm.hold("value", "span")
        asm.add("value", "value", low)
        asm.store(asm.byte_store, "value", "y")

    constants = {"h_offset": form.offset, "a_factor": form.a_factor, "b_factor": form.b_factor, "span": high - low}
    for name, number in constants.items():
        asm.constant(name, number)
    _each_element(asm, runs, write)
    return asm.finish("weighted_sum", f"Runs of {runs.length} elements, with one rounding that equals TFLM's three.")


@lru_cache(maxsize=256)
def _product_routine(core: Core, runs: Runs, a_zero: int, b_zero: int, epilogue: Epilogue) -> Assembly:
    """The epilogue's constants are followed by what a product starts from."""
    asm = core.assembler(f"{PARAMETERS}, const int32_t *constants")

    def write() -> None:
        asm.add("value", "value", -a_zero)
        asm.add("other", "other", -b_zero)
        asm.times("value", "value", "other")
        asm.plus("value", "value", "h_start")
        epilogue.write_one(asm, "constants", "value", 0)

    if len(core.argument_registers) <= len(declared(PARAMETERS)):
        asm.restore("constants")
    asm.load(core.word_load, "start", "constants", epilogue.nbytes)
    asm.copy("h_start", "start")
    _each_element(asm, runs, write)
    return asm.finish("product", f"Runs of {runs.length} elements.")

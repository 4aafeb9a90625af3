"""int8 add, subtract and multiply in their proved forms, and table lookups."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Lookup
from tinycc.compiler.types import DType
from tinycc.targets.addition import Affine, Product, affine_form, product_form
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.epilogue import Output, Saturation, store_in_turn
from tinycc.targets.kernel import Code, Kernel

BATCH = 16
DRIVER_CODE_BYTES = 24

Batch = Callable[[int], None]
"""Writes the code for that many elements."""


def elementwise_kernels(node: Node, core: Core) -> Iterator[Kernel]:
    shape, rows = node.output.type.shape, node.op.banding(node.signature).rows
    if node.output.type.dtype.itemsize > 1 or len(node.inputs) != 2 or not node.output.type.size:
        return
    asm, period = Assembler(core, "const void *a, const void *b, void *y, int runs"), node.output.type.size // rows
    if isinstance(node.op, Lookup):
        yield _kernel(node, asm, "lookup", _lookup(asm), period, moving="ay")
        return
    # An operand that spans only the last axes comes round again, and starts every run anew.
    sizes = [_trailing_size(value.type.shape, shape) for value in node.inputs]
    repeats = [name for name, size in zip("ab", sizes, strict=True) if size != math.prod(shape)]
    if None in sizes or len(repeats) > 1 or (repeats and (period := min(filter(None, sizes))) < 4):
        return
    if affine := affine_form(node):
        yield _kernel(node, asm, "affine", _affine(asm, affine), period, "aby", "".join(repeats))
    elif (product := product_form(node)) and product.shift == 32 > abs(
        product.offset - product.negative_offset
    ).bit_length():
        yield _kernel(node, asm, "product", _product(asm, product), period, "aby", "".join(repeats))


def _trailing_size(operand: tuple[int, ...], result: tuple[int, ...]) -> int | None:
    kept = next((operand[axis:] for axis, length in enumerate(operand) if length > 1), ())
    return math.prod(kept) if result[len(result) - len(kept) :] == kept else None


def _kernel(node: Node, asm: Assembler, stem: str, batch: Batch, period: int, moving: str, repeats: str = "") -> Kernel:
    def advanced(count: int) -> None:
        batch(count)
        for pointer in moving:
            asm.advance(pointer, count)

    for _ in asm.count_down("runs", spill=period >= 2 * BATCH):
        for _ in asm.repeat(period // BATCH):
            advanced(BATCH)
        if period % BATCH:
            advanced(period % BATCH)
        for pointer in repeats:
            asm.advance(pointer, -period)
    function = asm.finish(stem, f"Runs of {period} bytes, up to {BATCH} a trip.")
    runs = node.output.type.size // node.op.banding(node.signature).rows // period
    return Kernel(
        f"{stem}, scheduled",
        lambda: Code(f"{function.name}(x0, x1, y, rows * {runs});", routines=(function.routine,)),
        lambda rows: function.cycles(runs=rows * runs),
        weight_bytes=sum(value.type.nbytes for value in node.inputs if value.is_constant),
        code_bytes=DRIVER_CODE_BYTES + function.code_bytes,
        in_place=True,
    )


def _lookup(asm: Assembler) -> Batch:
    def outputs(count: int) -> Iterator[Output]:
        for index in range(count):
            asm.load("ldrb", f"v{index}", "a", index)
            asm(f"ldrb v{index}, [b, v{index}]")
            yield f"v{index}", "y", index

    return lambda count: store_in_turn(asm, "strb", outputs(count), delay=4)


def _affine(asm: Assembler, form: Affine) -> Batch:
    saturation = Saturation(DType.INT8, *form.bounds)
    if 128 * (abs(form.a_factor) + abs(form.b_factor)) + abs(form.offset) + (128 << form.shift) >= 1 << 31:
        saturation = replace(saturation, starts_at_low=False)
    asm.constant("a_factor", form.a_factor)
    asm.constant("b_factor", form.b_factor)
    asm.constant("offset", form.offset - (saturation.origin << form.shift))

    def outputs(count: int) -> Iterator[Output]:
        for index in range(count):
            for pointer, addend in (("a", "offset"), ("b", f"v{index}")):
                asm.load("ldrsb", "byte", pointer, index)
                asm(f"mla v{index}, byte, {pointer}_factor, {addend}")
            yield f"v{index}", "y", index

    return lambda count: saturation.store(asm, outputs(count), form.shift)


def _product(asm: Assembler, form: Product) -> Batch:
    saturation = Saturation(DType.INT8, *form.bounds)
    asm.constant("factor", form.factor)
    asm.constant("offset", form.offset)
    asm.constant("whole", (form.offset >> 32) - saturation.origin)
    asm.constant("nudge", form.offset - form.negative_offset)

    def outputs(count: int) -> Iterator[Output]:
        for index in range(count):
            for pointer, zero in (("a", form.a_zero), ("b", form.b_zero)):
                asm.load("ldrsb", f"{pointer}_byte", pointer, index)
                asm.add(f"{pointer}_byte", f"{pointer}_byte", -zero)
            asm("mul product, a_byte, b_byte")
            asm("mov fraction, offset")
            asm(f"mov v{index}, whole")
            asm(f"smlal fraction, v{index}, product, factor")
            if form.offset != form.negative_offset:
                asm("asr sign, product, #31")
                asm(f"smlal fraction, v{index}, sign, nudge")
            yield f"v{index}", "y", index

    return lambda count: saturation.store(asm, outputs(count), 0)

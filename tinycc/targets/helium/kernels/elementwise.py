"""Quantized add, subtract, multiply and convert, four elements a vector, and tables, sixteen."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress

import numpy as np

from tinycc.compiler.fixed_point import Multiplier, rescale, stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.operators.integer_rules import BYTE_SUM_HEADROOM, INT16_SUM_HEADROOM, integer_rule
from tinycc.compiler.types import TensorType
from tinycc.kernel.band import ROWS, operand, result
from tinycc.kernel.build import call, function
from tinycc.kernel.contract import Kernel
from tinycc.targets.arithmetic.addition import affine_form
from tinycc.targets.arithmetic.requantization import Sums
from tinycc.targets.broadcasting import Runs
from tinycc.targets.helium.assembler import PRICES, VECTOR_BYTES, Assembler, load_of, masked, store_of
from tinycc.targets.helium.requantizer import LANES, Requantizer
from tinycc.targets.tiling import cut

UNROLL = 4


def lookup_kernels(node: Node) -> Iterator[Kernel]:
    if node.output.type.dtype.itemsize > 1:
        return
    length = node.output.type.size // node.op.banding(node.signature).rows
    asm, is_aligned = _assembler(), length % 4 == 0

    def vector(lanes: int) -> None:
        load, store = load_of(VECTOR_BYTES, 1, is_aligned), store_of(VECTOR_BYTES, 1, is_aligned)
        if lanes < VECTOR_BYTES:
            load, store = masked("vldrb.u8"), masked("vstrb.8")
        asm.stream(load, "q_indices", "a", lanes)
        asm("vldrb.u8 q_y, [b, q_indices]")
        asm.stream(store, "q_y", "y", lanes)

    yield _kernel(node, asm, "lookup", Runs(length, 1, (False,)), VECTOR_BYTES, vector)


def elementwise_kernels(node: Node, op: Elementwise) -> Iterator[Kernel]:
    runs, types = Runs.of(node), [value.type for value in node.inputs]
    if op.function not in _PREPARERS or not integer_rule(op.function, node.signature):
        return
    asm = _assembler()
    if not runs or runs.length < LANES or not (prepared := _PREPARERS[op.function](asm, node, op)):
        return
    requantizer, texts = prepared
    requantizer.prepare(asm)

    def vector(lanes: int) -> None:
        for pointer, type in zip("ab", types, strict=False):
            load = load_of(LANES, type.dtype.itemsize)
            asm.stream(load if lanes == LANES else masked(load), f"q_{pointer}", pointer, lanes * type.dtype.itemsize)
        asm(*texts)
        requantizer.vector(asm, lanes)

    yield _kernel(node, asm, op.function, runs, LANES, vector)


def _assembler() -> Assembler:
    return Assembler("const void *a, const void *b, void *y, int runs")


def _kernel(node: Node, asm: Assembler, name: str, runs: Runs, width: int, vector: Callable[[int], None]) -> Kernel:
    """`vector(lanes)` computes so many elements, at most `width`, and moves the pointers past them."""
    sizes = [value.type.dtype.itemsize for value in (*node.inputs[: len(runs.repeats)], node.output)]
    if runs.length % width:
        asm.keep_lanes(runs.length % width, width)
    for _ in asm.count_down("runs", spill=True):
        for vectors, lanes in cut(runs.length, width):
            for _ in asm.repeat(vectors, UNROLL):
                vector(lanes)
        for pointer, size in compress(zip("ab", sizes, strict=False), runs.repeats):
            asm.advance(pointer, -runs.length * size)
    routine = asm.finish(name, f"Runs of {runs.length} elements.")
    operands = operand(node), operand(node, len(node.inputs) - 1)
    driver = function(name, "Row by row.", call(routine, *operands, result(node), ROWS * runs.per_row))
    return Kernel.of(driver, node, PRICES, f"Helium {name}", in_place=len(set(sizes)) == 1)


Prepared = tuple[Requantizer, list[str]] | None
"""With the instructions that lead from `q_a` and `q_b` to the requantizer's input, whose constants have been loaded."""


def _sum(mnemonic: str, asm: Assembler, node: Node, op: Elementwise) -> Prepared:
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
    return _scaled(node, op, reach, unit, [*texts, f"{mnemonic}.i32 q_sum, q_a, q_b"])


def _product(asm: Assembler, node: Node, op: Elementwise) -> Prepared:
    a, b = node.signature.inputs
    texts = [*_centring(asm, "a", a), *_centring(asm, "b", b), "vmul.i32 q_sum, q_a, q_b"]
    return _scaled(node, op, _reach(a) * _reach(b), a.scale * b.scale, texts)


def _conversion(asm: Assembler, node: Node, op: Elementwise) -> Prepared:
    x = node.signature.input
    asm.constant("a_zero", x.zero_point)
    return _scaled(node, op, _reach(x), x.scale, ["vsub.i32 q_sum, q_a, a_zero"])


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


_PREPARERS: dict[str, Callable[[Assembler, Node, Elementwise], Prepared]] = {
    "add": partial(_sum, "vadd"),
    "sub": partial(_sum, "vsub"),
    "mul": _product,
    "convert": _conversion,
}

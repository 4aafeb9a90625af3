"""8-bit add, subtract and multiply."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from tinycc.compiler.fixed_point import Multiplier, stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise
from tinycc.kernel.band import ROWS, constant, operand, result, scratch
from tinycc.kernel.build import Body, call, function, loop
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr, Operand, Var
from tinycc.kernel.statements import Assembly
from tinycc.targets.arithmetic.addition import affine_form
from tinycc.targets.arithmetic.requantization import Sums
from tinycc.targets.broadcasting import Runs
from tinycc.targets.drivers.loops import chunked, tiled
from tinycc.targets.esp32s3.accumulator import RAW_BYTES, transfer
from tinycc.targets.esp32s3.guard import PIE_GUARD
from tinycc.targets.esp32s3.requantizer import Requantizer
from tinycc.targets.esp32s3.table import core
from tinycc.targets.esp32s3.vectors import LANES, PRICES, Piece, aligned_to, clamped, emit, hold_bounds
from tinycc.targets.machine import Builder

FACTOR_DIGITS = 3
PRODUCTS_AT_ONCE = 16


class Sweep(NamedTuple):
    """Pieces that are `step` bytes apart. An operand that `repeats` gives the same one every time."""

    piece: Piece
    step: int
    repeats: tuple[bool, ...]

    def vectors(self, asm: Builder) -> Iterator[None]:
        """A loop whose body finds the operands in `q_a` and `q_b`."""
        operands = list(zip("ab", self.repeats, strict=True))
        for name, repeats in operands:
            asm.add(name, name, self.piece.lead)
            emit(asm, self.piece.load(f"q_{name}", name, 0) if repeats else [])
        for _ in asm.count_down("count"):
            for name in (name for name, repeats in operands if not repeats):
                emit(asm, self.piece.load(f"q_{name}", name, self.step + self.piece.lead))
            yield


Work = Callable[[Sweep, Expr, list[Expr], Operand], Body]
"""Given the result, the operands and the number of pieces."""


def elementwise_kernels(node: Node, op: Elementwise) -> Iterator[Kernel]:
    runs = Runs.of(node)
    if not runs or runs.length == 1 or not (work := _product(node, op) if op.function == "mul" else _sum(node)):
        return
    y, operands = result(node, LANES), [operand(node, index, LANES) for index in (0, 1)]
    length, count, at = runs.length, ROWS * runs.per_row, Var("at")
    alignment, whole = aligned_to(length), length - length % LANES

    def sweep(size: int, step: int, start: Operand, pieces: Operand) -> Body:
        return work(Sweep(Piece(size, alignment), step, runs.repeats), y + start, [x + start for x in operands], pieces)

    body: Body
    if any(runs.repeats):
        body = tiled(at, length, LANES, lambda size: sweep(size, length, at, count))
    elif whole == length:
        body = sweep(LANES, LANES, 0, count * (length // LANES))
    else:
        rows = loop(at, count, sweep(LANES, LANES, at * length, whole // LANES)) if whole else None
        body = [rows, sweep(length - whole, length, whole, count)]
    driver = function(op.function, "Combines two tensors, 16 elements at a time.", body)
    yield Kernel.of(driver, node, PRICES, "16 elements in vector lanes", guard=PIE_GUARD, in_place=True)


def _sum(node: Node) -> Work | None:
    """`affine_form`, with each factor and the offset as signed bytes that are added from the least significant up."""
    form = affine_form(node, 8 * FACTOR_DIGITS)
    if not form or (last_shift := form.shift - 8 * (FACTOR_DIGITS - 1)) < 0:
        return None
    *low, top = _signed_digits(form.offset)
    # The offset's top digit is up to 256 times too large for a byte, so most of it is two multiples of -128.
    half, rest = divmod(-top, 256)
    offset = [*low, -(rest % 128), half, half + rest // 128]
    scalars = [*_signed_digits(form.a_factor), *_signed_digits(form.b_factor), *offset]
    if not all(-128 <= scalar <= 127 for scalar in scalars):
        return None
    vectors = np.pad(scalars, (0, LANES - len(scalars))), [1] * LANES, [-128] * LANES
    table = constant("factors", np.array(vectors, np.int8).ravel(), LANES)
    return lambda sweep, y, operands, count: call(_adder(sweep, form.bounds), y, *operands, table, count, last_shift)


def _signed_digits(number: int) -> list[int]:
    """The last holds all that is left."""
    digits = []
    for _ in range(FACTOR_DIGITS - 1):
        number, digit = divmod(number + 128, 256)
        digits.append(digit - 128)
    return [*digits, number]


@cache
def _adder(sweep: Sweep, bounds: tuple[int, int]) -> Assembly:
    parameters = "int8_t *y, const int8_t *a, const int8_t *b, const int8_t *table, int count, int shift"
    asm = Builder(core(), parameters, may_alias=False)
    asm(*(f"ee.vld.128.ip q_{name}, table, 16" for name in ("scalars", "ones", "large")))
    hold_bounds(asm, bounds)
    for _ in sweep.vectors(asm):
        asm("ee.zero.qacc")
        for digit in range(FACTOR_DIGITS):
            terms = [(name, FACTOR_DIGITS * index + digit) for index, name in enumerate(("a", "b", "ones"))]
            is_last = digit == FACTOR_DIGITS - 1
            terms += [("large", 3 * FACTOR_DIGITS + index) for index in range(2 if is_last else 0)]
            asm(*(f"ee.vsmulas.s8.qacc q_{name}, q_scalars, {lane}" for name, lane in terms))
            asm(f"ee.srcmb.s8.qacc q_y, {'shift' if is_last else '=8'}, 0")
        asm(*clamped("q_y", bounds), *sweep.piece.store("q_y", "y", f"={sweep.step}"))
    return asm.finish("add", "Scales and adds `count` pieces of two tensors.")


def _product(node: Node, op: Elementwise) -> Work | None:
    """`(a - a_zero) * (b - b_zero)` is multiplied out, since the differences do not fit bytes."""
    (a, b), output = node.signature.inputs, node.output.type
    corners = np.outer(np.array([-128, 127]) - a.zero_point, np.array([-128, 127]) - b.zero_point).ravel()
    multiplier, bounds = Multiplier.of(np.array([a.scale * b.scale / output.scale])), stored_bounds(op.clamp, output)
    least, greatest, missing = corners.min(keepdims=True), corners.max(keepdims=True), a.zero_point * b.zero_point
    if not (
        requantizer := Requantizer.uniform(
            Sums(least, greatest, multiplier, output.zero_point, bounds, missing=missing)
        )
    ):
        return None
    halves = [half for zero in (b.zero_point, a.zero_point) for half in (-zero // 2, -zero - -zero // 2)]
    zeros = constant("zero_points", np.array(halves * 4, np.int8), LANES)
    slots, done, count = scratch(PRODUCTS_AT_ONCE * RAW_BYTES, LANES), Var("done"), Var("count")

    def work(sweep: Sweep, y: Expr, operands: list[Expr], pieces: Operand) -> Body:
        moved = [x if repeats else x + done * sweep.step for x, repeats in zip(operands, sweep.repeats, strict=True)]
        finish = requantizer.requantize(y + done * sweep.step, slots, count, sweep.step, sweep.piece)
        return chunked(
            done, count, pieces, PRODUCTS_AT_ONCE, call(_multiplier(sweep), slots, *moved, zeros, count), finish
        )

    return work


@cache
def _multiplier(sweep: Sweep) -> Assembly:
    parameters = "void *slots, const int8_t *a, const int8_t *b, const int8_t *zeros, int count"
    asm = Builder(core(), parameters, may_alias=False)
    asm("ee.vld.128.ip q_zeros, zeros, 0")
    for _ in sweep.vectors(asm):
        asm("ee.zero.qacc", *(f"ee.vsmulas.s8.qacc q_{name}, q_zeros, {lane}" for lane, name in enumerate("aabb")))
        asm("ee.vmulas.s8.qacc q_a, q_b", *transfer("st", "slots"))
    return asm.finish("multiply_elements", "Multiplies `count` pieces of two tensors, into a slot for each.")

"""Elementwise functions and table lookups."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from operator import or_
from typing import Any

import numpy as np

from tinycc.codegen.plain.curves import REACHES, SEGMENTS, cubic_segments, interleaved
from tinycc.codegen.plain.general_formulas import general_formula
from tinycc.codegen.plain.kernels import pinned, plain_kernel
from tinycc.codegen.plain.scalars import Scalar, element, scalar
from tinycc.codegen.plain.shortcuts import Formula, segments_shortcut, shortcut
from tinycc.codegen.plain.strides import StridedLoop, broadcast_strides, merged_loops, nest, position, unrolled
from tinycc.codegen.plain.temporaries import operations
from tinycc.codegen.plain.tracing import Tracer
from tinycc.compiler.fixed_point import NO_CLAMP
from tinycc.compiler.graph import Node, Value
from tinycc.compiler.namespace import NUMPY
from tinycc.compiler.operators import Elementwise, Lookup
from tinycc.compiler.operators.base import row_axis, row_count
from tinycc.compiler.types import DType
from tinycc.kernel import band
from tinycc.kernel.band import ROWS
from tinycc.kernel.build import Body, assign, block, let, loop, pin, walk, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Const, Operand, Var
from tinycc.kernel.statements import free_variables
from tinycc.kernel.types import FLOAT, UINT8, UINT32, WORD, Type, promoted
from tinycc.targets.arithmetic.replaceable import Replaceable

MOST_UNROLLED_OPERATIONS = 72
"""That the elements of one trip round the loop may add up to."""
FEWEST_UNROLLED_ELEMENTS = 16
LANES = 4
OPERAND_LETTERS = "abc"


def elementwise_kernels(node: Node, op: Elementwise) -> list[Kernel]:
    def traced(xp: Tracer, operands: Sequence[Scalar]) -> Any:
        return op.evaluate(xp, operands, node.signature)

    summary = f"Computes {op.function} of each element"
    if isinstance(node, Replaceable) and any(value.type.quant for value in (*node.inputs, node.output)):
        return [_map(node, node.inputs, partial(general_formula, node, op), op.function, f"{summary}.")]
    if _flips_signs(node, op):
        return [_sign_flipping_kernel(node)]
    kernels = [_map(node, node.inputs, shortcut(node, op) or traced, op.function, f"{summary}.")]
    if by_segments := segments_shortcut(node, op):
        encoding, summary = f"{op.function} by straight segments", f"{summary}, from a table of straight lines."
        kernels.append(_map(node, node.inputs, by_segments, encoding, summary))
    if op.function in REACHES and op.clamp == NO_CLAMP and _are_many_floats(node):
        kernels.append(_cubic_kernel(node, op, shortcut(node, op) or traced))
    return kernels


def lookup_kernels(node: Node, op: Lookup) -> list[Kernel]:
    def entry(xp: Tracer, operands: Sequence[Scalar]) -> Scalar:
        return element(node.output.type.dtype, band.operand(node, 1)[operands[0].expr.cast(UINT8)])

    return [_map(node, node.inputs[:1], entry, "table", "Looks up each byte in the table x1.")]


def _map(node: Node, operands: Sequence[Value], formula: Formula, encoding: str, summary: str) -> Kernel:
    """`formula` gives a result from an element of each operand."""
    output, xp, y = node.output.type, Tracer(), band.result(node)
    strides = [broadcast_strides(x.type.shape, output.rank) for x in (*operands, node.output)]
    # The last loop moves by one element, or not at all, in each operand.
    *outer, inner = merged_loops(output.shape, strides, row_axis(output.shape)) or [StridedLoop(1, (1,) * len(strides))]
    out = Var("out", y.type)

    def loaded(number: int, lane: int) -> Var:
        name = OPERAND_LETTERS[number] + (str(lane) if inner.strides[number] else "")
        return Var(name, promoted(Type.of(operands[number].type.dtype)))

    @cache
    def result(lane: int) -> Scalar:
        return scalar(formula(xp, [_operand(node, value, loaded(n, lane)) for n, value in enumerate(operands)]))

    @cache
    def store(lane: int) -> Body:
        return xp.store(out[lane], result(lane), output.dtype, f"t{lane}_")

    named = free_variables(block(store(0)))
    used = {n: band.operand(node, n) for n in range(len(operands)) if loaded(n, 0).name in named}
    moving = {n: Var(f"in{n}", x.type) for n, x in used.items() if inner.strides[n]}

    def elements(count: int) -> Iterator[Body]:
        # All are loaded before any is stored, or the compiler could not overlap their work.
        yield (let(loaded(n, lane), pointer[lane]) for lane in range(count) for n, pointer in moving.items())
        yield map(store, range(count))

    pointers, lanes = [*moving.values(), out], _lanes(output.size, operations(result(0).expr))
    body = nest(
        outer,
        (pinned(pointer, used[n] + position(outer, n)) for n, pointer in moving.items()),
        pinned(out, y + position(outer, -1)),
        (let(loaded(n, 0), x[position(outer, n)]) for n, x in used.items() if n not in moving),
        unrolled(replace(inner, strides=(1,) * len(pointers)), pointers, lanes, elements),
    )
    in_place = all(x.type.size == output.size for x in operands if x.type.nbytes == output.nbytes)
    return plain_kernel(node, encoding, encoding.split()[0], summary, body, in_place=in_place)


def _operand(node: Node, value: Value, loaded: Var) -> Scalar:
    """A single constant is written into the code, unless it may be replaced."""
    if value.is_constant and value.type.size == 1 and not isinstance(node, Replaceable):
        return scalar(value.array.reshape(())[()])
    return element(value.type.dtype, loaded)


def _lanes(elements: int, operations_each: float) -> int:
    """The elements of one trip round the loop."""
    if elements < FEWEST_UNROLLED_ELEMENTS:
        return 1
    return next((lanes for lanes in (LANES, 2) if lanes * operations_each <= MOST_UNROLLED_OPERATIONS), 1)


def _are_many_floats(node: Node) -> bool:
    x, output = node.inputs[0].type, node.output.type
    return x.dtype == output.dtype == DType.FLOAT32 and output.size >= FEWEST_UNROLLED_ELEMENTS


def _cubic_kernel(node: Node, op: Elementwise, exact: Formula) -> Kernel:
    """Where one of a trip's elements is outside the table, and for the last few, it uses the `exact` formula."""
    curve, x, y, xp, i = cubic_segments(op.function), band.operand(node), band.result(node), Tracer(), Var("i")
    loaded = [Var(f"a{lane}", FLOAT) for lane in range(LANES)]
    locating, segments = zip(*map(curve.locate, loaded, range(LANES)), strict=True)
    steps, results = zip(*map(curve.steps, loaded, range(LANES)), strict=True)
    by_table = interleaved(steps), [assign(y[lane], result) for lane, result in enumerate(results)]
    row_length = node.output.type.size // row_count(node.output.type.shape)

    def exactly(elements: Operand) -> Body:
        return loop(i, elements, xp.store(y[i], exact(xp, [Scalar(x[i], DType.FLOAT32)]), DType.FLOAT32))

    trip = when(reduce(or_, segments) < SEGMENTS, by_table, otherwise=exactly(LANES), likelihood=0.9)
    loads = [let(variable, x[lane]) for lane, variable in enumerate(loaded)]
    rest = exactly(ROWS * row_length % LANES) if row_length % LANES else None
    summary = f"Computes {op.function} of each element. Within {curve.reach} of 0 it reads a table of cubics."
    body = walk(ROWS * row_length // LANES, {y: LANES, x: LANES}, pin(x, y), loads, interleaved(locating), trip), rest
    return plain_kernel(node, f"{op.function} by cubic segments", op.function, summary, body, in_place=True)


def _flips_signs(node: Node, op: Elementwise) -> bool:
    """Whether it turns uint8 into the int8 that stands for the same number, or back, in rows of whole words."""
    x, output = node.inputs[0].type, node.output.type
    if op.function != "convert" or {x.dtype, output.dtype} != {DType.INT8, DType.UINT8} or not output.quant:
        return False
    every_byte = np.arange(256, dtype=np.uint8)
    results = op.evaluate(NUMPY, [every_byte.view(x.dtype.numpy)], node.signature).astype(np.uint8)
    return output.size // row_count(output.shape) % 4 == 0 and np.array_equal(results, every_byte ^ 0x80)


def _sign_flipping_kernel(node: Node) -> Kernel:
    output = node.output.type
    words = StridedLoop(output.size // row_count(output.shape) // WORD.itemsize, (1, 1), banded=True)
    source, out, top_bits = Var("in", WORD.pointer()), Var("out", WORD.pointer(writable=True)), Var("top_bits", UINT32)
    return plain_kernel(
        node,
        "convert by words",
        "flip_signs",
        "Converts between int8 and uint8 by flipping each byte's top bit, four bytes at a time.",
        let(top_bits, Const(0x80808080, UINT32)),
        let(source, band.operand(node).viewed_as(WORD)),
        let(out, band.result(node).viewed_as(WORD)),
        unrolled(
            words, (source, out), LANES, lambda count: (assign(out[n], source[n] ^ top_bits) for n in range(count))
        ),
        in_place=True,
    )

"""Elementwise functions and table lookups."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tinycc.codegen.plain.expressions import Expr, lift
from tinycc.codegen.plain.rendering import Rendering, render
from tinycc.codegen.plain.shortcuts import Formula, segments_shortcut, shortcut
from tinycc.codegen.plain.source import (
    CALL_COST,
    LOOP_COST,
    Axis,
    broadcast_strides,
    code,
    linear,
    merged_axes,
    nest,
    pointer,
    position,
    sweep,
    swept_positions,
    total_bytes,
)
from tinycc.codegen.plain.tracing import CNamespace, element
from tinycc.compiler.graph import Node, Value
from tinycc.compiler.namespace import NUMPY
from tinycc.compiler.operators import Elementwise, Lookup
from tinycc.compiler.operators.base import row_axis, row_count
from tinycc.compiler.types import DType
from tinycc.kernel.contract import Code, Kernel, c_type
from tinycc.targets.c_text import lines

UNROLLED_COST = 72
"""The most operations that the elements of one trip round the loop may add up to."""
SMALLEST_UNROLLED = 16
OPERAND_LETTERS = "abc"


def elementwise_kernels(node: Node, op: Elementwise) -> list[Kernel]:
    def traced(xp: CNamespace, operands: Sequence[Expr]) -> Any:
        return op.evaluate(xp, operands, node.signature)

    def kernel(encoding: str, formula: Formula) -> Kernel:
        return Map(node, node.inputs, lambda xp, x: xp.stored(formula(xp, x), node.output.type.dtype)).kernel(encoding)

    if _flips_signs(node, op):
        return [_sign_flipping_kernel(node)]
    kernels = [kernel(op.function, shortcut(node, op) or traced)]
    if by_segments := segments_shortcut(node, op):
        kernels.append(kernel(f"{op.function} by straight segments", by_segments))
    return kernels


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
    words = Axis(output.size // row_count(output.shape) // 4, (1, 1), banded=True)

    def flips(count: int) -> Iterator[str]:
        return (f"out[{n}] = in[{n}] ^ 0x80808080u;" for n in range(count))

    text = lines(
        "const tinycc_word *in = (const tinycc_word *)x0;",
        "tinycc_word *out = (tinycc_word *)y;",
        sweep(words, ("in", "out"), "tinycc_word", 4, flips),
    )
    return Kernel(
        "convert by words",
        lambda: code(text),
        lambda rows: CALL_COST + 3 * rows * words.count,
        code_bytes=100,
        in_place=True,
    )


def lookup_kernels(node: Node, op: Lookup) -> list[Kernel]:
    def entry(xp: CNamespace, operands: Sequence[Expr]) -> Expr:
        return Expr.of(node.output.type.dtype, "x1[(uint8_t){0}]", operands[0])

    return [Map(node, node.inputs[:1], entry).kernel("table")]


@dataclass(frozen=True)
class Map:
    """`formula` gives the stored result from an element of each operand."""

    node: Node
    operands: Sequence[Value]
    formula: Formula
    xp: CNamespace = field(default_factory=CNamespace)

    @cached_property
    def _axes(self) -> list[Axis]:
        """The last moves by one element, or not at all, in each operand."""
        output = self.node.output.type
        strides = [broadcast_strides(x.type.shape, output.rank) for x in (*self.operands, self.node.output)]
        axes = merged_axes(output.shape, strides, row_axis(output.shape))
        return axes or [Axis(1, (1,) * len(strides))]

    def _name(self, operand: int, lane: int) -> str:
        """Of the variable that holds an element."""
        letter = OPERAND_LETTERS[operand]
        return f"{letter}{lane}" if self._axes[-1].strides[operand] else letter

    def _result(self, lane: int) -> Rendering:
        elements = [_operand(value, self._name(index, lane)) for index, value in enumerate(self.operands)]
        return render(self.formula(self.xp, elements), f"t{lane}_")

    @cached_property
    def _first(self) -> Rendering:
        return self._result(0)

    @cached_property
    def _lanes(self) -> int:
        """The elements of one trip round the loop."""
        if self.node.output.type.size < SMALLEST_UNROLLED:
            return 1
        return next((lanes for lanes in (4, 2) if lanes * self._first.cost <= UNROLLED_COST), 1)

    def _load(self, operand: int, lane: int, stored: str) -> str:
        dtype = self.operands[operand].type.dtype
        storage = dtype if dtype == DType.FLOAT16 else element(dtype, "").storage
        return f"const {c_type(storage)} {self._name(operand, lane)} = {stored};"

    def _generate(self) -> Code:
        *outer, inner = self._axes
        used = [n for n in range(len(self.operands)) if self._name(n, 0) in self._first.names]
        moving = {n: f"in{n}" for n in used if inner.strides[n]}

        def elements(count: int) -> Iterator[str]:
            # All are loaded before any is stored, or the compiler could not overlap their work.
            yield from (self._load(n, lane, f"{name}[{lane}]") for lane in range(count) for n, name in moving.items())
            yield from (self._result(lane).assigned(f"out[{lane}]") for lane in range(count))

        kinds = [c_type(value.type.dtype) for value in (*self.operands, self.node.output)]
        pointers = [*moving.values(), "out"]
        text = nest(
            outer,
            (pointer(f"const {kinds[n]}", name, linear(f"x{n}", position(outer, n))) for n, name in moving.items()),
            pointer(kinds[-1], "out", linear("y", position(outer, -1))),
            (self._load(n, 0, f"x{n}[{position(outer, n)}]") for n in used if n not in moving),
            sweep(replace(inner, strides=(1,) * len(pointers)), pointers, kinds[-1], self._lanes, elements),
        )
        return code(text, constants={name: table for name, table in self.xp.tables.items() if f"{name}[" in text})

    def kernel(self, encoding: str) -> Kernel:
        output, (*outer, inner) = self.node.output.type, self._axes
        each = self._first.cost + 1 + (LOOP_COST + sum(inner.strides)) / self._lanes
        row_cost = math.prod(axis.count for axis in outer) * (inner.count * each + 6 * bool(outer))
        stored = sum(value.type.nbytes for value in self.node.inputs if value.is_constant and value.type.size > 1)
        return Kernel(
            encoding,
            self._generate,
            lambda rows: CALL_COST + rows * row_cost,
            weight_bytes=stored + total_bytes(self.xp.tables),
            code_bytes=60 + int(4 * swept_positions(inner, self._lanes) * each),
            in_place=all(x.type.size == output.size for x in self.operands if x.type.nbytes == output.nbytes),
        )


def _operand(value: Value, name: str) -> Expr:
    if value.is_constant and value.type.size == 1 and np.isfinite(value.array).all():
        return lift(value.array.reshape(())[()])
    return element(value.type.dtype, name)

"""Elementwise functions and table lookups."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tinycc.codegen.kernels.expressions import Expr, Rendering, lift, render
from tinycc.codegen.kernels.shortcuts import Formula, shortcut
from tinycc.codegen.kernels.source import (
    CALL_COST,
    LOOP_COST,
    Axis,
    broadcast_strides,
    code,
    linear,
    merged_axes,
    nest,
    position,
    total_bytes,
)
from tinycc.codegen.kernels.tracing import CNamespace, element
from tinycc.compiler.graph import Node, Value
from tinycc.compiler.operators import Elementwise, Lookup
from tinycc.compiler.operators.base import row_axis
from tinycc.compiler.types import DType
from tinycc.targets.c_text import block
from tinycc.targets.kernel import Code, Kernel, c_type

UNROLLED_COST = 72
"""The most operations that the elements of one trip round the loop may add up to."""


def elementwise_kernels(node: Node, op: Elementwise) -> list[Kernel]:
    def traced(xp: CNamespace, operands: Sequence[Expr]) -> Any:
        return op.evaluate(xp, operands, node.signature)

    formula = shortcut(node, op) or traced
    return [Map(node, node.inputs, lambda xp, x: xp.stored(formula(xp, x), node.output.type.dtype)).kernel(op.function)]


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

    def _name(self, index: int, lane: int) -> str:
        return "abc"[index] + str(lane) * self._axes[-1].strides[index]

    def _result(self, lane: int) -> Rendering:
        elements = [_operand(value, self._name(index, lane)) for index, value in enumerate(self.operands)]
        return render(self.formula(self.xp, elements), "tuvw"[lane])

    @cached_property
    def _first(self) -> Rendering:
        return self._result(0)

    @cached_property
    def _lanes(self) -> int:
        most = 4 if 4 * self._first.cost <= UNROLLED_COST else 2 if 2 * self._first.cost <= UNROLLED_COST else 1
        return math.gcd(most, self._axes[-1].count) if self.node.output.type.size >= 16 else 1

    def _load(self, index: int, lane: int, stored: str) -> str:
        dtype = self.operands[index].type.dtype
        storage = dtype if dtype == DType.FLOAT16 else element(dtype, "").storage
        return f"const {c_type(storage)} {self._name(index, lane)} = {stored};"

    def _generate(self) -> Code:
        *outer, inner = self._axes
        used = [index for index in range(len(self.operands)) if self._name(index, 0) in self._first.names]
        moving = [index for index in used if inner.strides[index]]
        kinds = [c_type(value.type.dtype) for value in (*self.operands, self.node.output)]
        before = [f"const {kinds[n]} *in{n} = {linear(f'x{n}', position(outer, n))};" for n in moving]
        before += [self._load(n, 0, f"x{n}[{position(outer, n)}]") for n in used if n not in moving]
        body = []
        # Two elements are loaded before either is stored, or the compiler could not overlap their work.
        for start in range(0, self._lanes, 2):
            pair = {lane: self._result(lane) for lane in range(start, min(start + 2, self._lanes))}
            body += [self._load(index, lane, f"in{index}[{lane}]") for lane in pair for index in moving]
            body += [result.assigned(f"out[{lane}]") for lane, result in pair.items()]
        steps = ", ".join(f"{pointer} += {self._lanes}" for pointer in (*(f"in{index}" for index in moving), "out"))
        pointers = f"{kinds[-1]} *out = {linear('y', position(outer, -1))}, *end = out + {inner.stop}"
        text = nest(outer, before, block(f"for ({pointers}; out != end; {steps})", body))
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
            code_bytes=60 + int(4 * self._lanes * each),
            in_place=all(x.type.size == output.size for x in self.operands if x.type.nbytes == output.nbytes),
        )


def _operand(value: Value, name: str) -> Expr:
    if value.is_constant and value.type.size == 1 and np.isfinite(value.array).all():
        return lift(value.array.reshape(())[()])
    return element(value.type.dtype, name)

"""Elementwise functions and table lookups."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinycc.codegen.kernels.expressions import Expr, lift, render
from tinycc.codegen.kernels.shortcuts import Formula, shortcut
from tinycc.codegen.kernels.source import (
    CALL_COST,
    LOOP_COST,
    broadcast_strides,
    code,
    lines,
    loop,
    merged_axes,
    position,
    total_bytes,
)
from tinycc.codegen.kernels.tracing import CNamespace, element
from tinycc.compiler.graph import Node, Value
from tinycc.compiler.operators import Elementwise, Lookup
from tinycc.compiler.operators.base import row_axis, row_count
from tinycc.compiler.types import DType
from tinycc.targets.kernel import Code, Kernel, c_type


def elementwise_kernels(node: Node, op: Elementwise) -> list[Kernel]:
    def traced(xp: CNamespace, operands: Sequence[Expr]) -> Any:
        return op.evaluate(xp, operands, node.signature)

    return [_map(node, node.inputs, op.function, shortcut(node, op) or traced)]


def lookup_kernels(node: Node, op: Lookup) -> list[Kernel]:
    # The table's entries are copied as they are stored, so half floats need no conversion.
    def formula(xp: CNamespace, operands: Sequence[Expr]) -> Expr:
        return Expr.of(node.output.type.dtype, "x1[(uint8_t){0}]", operands[0], cost=2)

    return [_map(node, node.inputs[:1], "table", formula, is_stored=True)]


def _map(node: Node, operands: Sequence[Value], encoding: str, formula: Formula, is_stored: bool = False) -> Kernel:
    """`formula` for each element. An operand is loaded in the outermost loop that can, to hoist what it alone feeds."""
    output, xp = node.output.type, CNamespace()
    elements = [_operand(value, "abc"[index]) for index, value in enumerate(operands)]
    value = formula(xp, elements)
    result = render(value if is_stored else xp.stored(value, output.dtype))

    def generate() -> Code:
        strides = [broadcast_strides(type.shape, output.rank) for type in (*(x.type for x in operands), output)]
        axes = merged_axes(output.shape, strides, row_axis(output.shape))
        text = lines(result.statements, f"y[{position(axes, -1)}] = {result.text};")
        loads: list[list[str]] = [[] for _ in range(len(axes) + 1)]
        for index, operand in enumerate(operands):
            if "abc"[index] in result.names:
                depth = max((depth + 1 for depth, axis in enumerate(axes) if axis.strides[index]), default=0)
                storage = DType.FLOAT16 if operand.type.dtype == DType.FLOAT16 else elements[index].storage
                loads[depth].append(f"const {c_type(storage)} {'abc'[index]} = x{index}[{position(axes, index)}];")
        for depth in reversed(range(len(axes))):
            text = loop(f"i{depth}", axes[depth].stop, loads[depth + 1], text)
        return code(loads[0], text, constants={name: table for name, table in xp.tables.items() if name in text})

    row_cost = output.size // row_count(output.shape) * (result.cost + 1 + LOOP_COST)
    stored = sum(value.type.nbytes for value in node.inputs if value.is_constant and value.type.size > 1)
    aligned = all(x.type.size == output.size for x in operands if x.type.nbytes == output.nbytes)
    return Kernel(
        encoding,
        generate,
        lambda rows: CALL_COST + rows * row_cost,
        weight_bytes=stored + total_bytes(xp.tables),
        code_bytes=60 + int(4 * result.cost),
        in_place=aligned,
    )


def _operand(value: Value, name: str) -> Expr:
    if value.is_constant and value.type.size == 1 and np.isfinite(value.array).all():
        return lift(value.array.reshape(())[()])
    return element(value.type.dtype, name)

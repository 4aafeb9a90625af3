"""Finds GELU and swish where an exporter has spelled them out, as PyTorch's does. Five float layers become one."""

import math

from tinycc.compiler.graph import Node, Value
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.rewrite import Replacement, Rewriter, recompute, rule
from tinycc.compiler.types import DType

TOLERANCE = 1e-6
"""Of a constant, which a file holds as a float32."""


@rule(Elementwise)
def join_smooth_activation(rewriter: Rewriter, node: Node, op: Elementwise) -> Replacement:
    if op.function != "mul" or not _is_float(node):
        return None
    number, factors = _product(rewriter, node.inputs)
    if len(factors) != 2:
        return None
    for x, gate in (factors, factors[::-1]):
        if x.type != node.output.type:
            continue
        if number == 1 and _operands(rewriter, gate, "logistic") == (x,):
            return recompute(node, Elementwise("swish", clamp=op.clamp), x)
        if math.isclose(number, 0.5, rel_tol=TOLERANCE) and _is_gelu_gate(rewriter, gate, x):
            return recompute(node, Elementwise("gelu", clamp=op.clamp), x)
    return None


def _is_gelu_gate(rewriter: Rewriter, gate: Value, x: Value) -> bool:
    """Whether it is `1 + erf(x / sqrt(2))`."""
    terms = _operands(rewriter, gate, "add")
    others = [term for term in terms if _number(term) != 1]
    if len(others) != 1 or not (argument := _operands(rewriter, others[0], "erf")):
        return False
    number, factors = _product(rewriter, argument)
    return factors == [x] and math.isclose(number, math.sqrt(0.5), rel_tol=TOLERANCE)


def _product(rewriter: Rewriter, values: tuple[Value, ...]) -> tuple[float, list[Value]]:
    """The product of the values as one number and the other factors, looking through a scaling of each."""
    number, factors = 1.0, []
    for value in values:
        quotient, inner = _operands(rewriter, value, "div"), _operands(rewriter, value, "mul")
        if quotient and (divisor := _number(quotient[1])):
            number, inner = number / divisor, quotient[:1]
        for factor in inner or (value,):
            if (known := _number(factor)) is None:
                factors.append(factor)
            else:
                number *= known
    return number, factors


def _operands(rewriter: Rewriter, value: Value, function: str) -> tuple[Value, ...]:
    """Of the float layer that computes the value by that function, if nothing else reads it."""
    node = rewriter.sole_producer(value, Elementwise)
    return node.inputs if node and node.op == Elementwise(function) and _is_float(node) else ()


def _number(value: Value) -> float | None:
    return float(value.array.item()) if value.is_constant and value.type.size == 1 else None


def _is_float(node: Node) -> bool:
    return all(value.type.dtype == DType.FLOAT32 for value in (*node.inputs, node.output))

"""Sums of products in Einstein's notation, as transposes, sums and matrix products."""

import math
from collections import Counter
from collections.abc import Sequence

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.frontends.lowering.linear import matmul
from tinycc.frontends.lowering.reductions import reduce
from tinycc.frontends.lowering.shapes import transpose

ELLIPSIS_LABELS = "01234567"


def einsum(builder: Builder, equation: str, operands: Sequence[Value]) -> Value:
    """NumPy's `einsum` of float tensors, without diagonals. Operands are multiplied from left to right."""
    terms, wanted = _parse(equation.replace(" ", ""), operands)
    x, labels = _sum_unused(builder, operands[0], terms[0], "".join(terms[1:]) + wanted)
    for index in range(1, len(terms)):
        needed = "".join(terms[index + 1 :]) + wanted
        other, other_labels = _sum_unused(builder, operands[index], terms[index], labels + needed)
        x, labels = _product(builder, x, labels, other, other_labels, needed)
    return transpose(builder, x, [labels.index(label) for label in wanted])


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[str], str]:
    """A label for every axis of each operand and of the result. Digits stand for the axes of an ellipsis."""
    left, arrow, wanted = equation.partition("->")
    refusal = f"the equation {equation!r} is not supported for its operands"
    require(left.count(",") + 1 == len(operands) and not set(equation) & set(ELLIPSIS_LABELS), refusal)
    terms = [
        term.replace("...", ELLIPSIS_LABELS[: max(x.type.rank - len(term) + 3, 0)][::-1])
        for term, x in zip(left.split(","), operands, strict=True)
    ]
    counts = Counter("".join(terms))
    ellipsis = "".join(label for label in reversed(ELLIPSIS_LABELS) if label in counts)
    if not arrow:
        wanted = "..." + "".join(sorted(label for label in counts if counts[label] == 1 and label not in ellipsis))
    wanted = wanted.replace("...", ellipsis)
    require(all(len(set(term)) == len(term) == x.type.rank for term, x in zip(terms, operands, strict=True)), refusal)
    require(len(set(wanted)) == len(wanted) and set(wanted) <= set(counts), refusal)
    return terms, wanted


def _sum_unused(builder: Builder, x: Value, labels: str, needed: str) -> tuple[Value, str]:
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return reduce(builder, x, "sum", axes) if axes else x, "".join(label for label in labels if label in needed)


def _product(builder: Builder, a: Value, a_labels: str, b: Value, b_labels: str, needed: str) -> tuple[Value, str]:
    shared = [label for label in a_labels if label in b_labels]
    batch, summed = [label for label in shared if label in needed], [label for label in shared if label not in needed]
    rows, columns = ([label for label in labels if label not in shared] for labels in (a_labels, b_labels))

    def lengths(x: Value, labels: str, chosen: Sequence[str]) -> list[int]:
        return [x.type.shape[labels.index(label)] for label in chosen]

    def matrices(x: Value, labels: str, first: Sequence[str], second: Sequence[str]) -> Value:
        moved = transpose(builder, x, [labels.index(label) for label in (*batch, *first, *second)])
        sides = (math.prod(lengths(x, labels, side)) for side in (first, second))
        return builder.reshape(moved, (*lengths(x, labels, batch), *sides))

    require(lengths(a, a_labels, summed) == lengths(b, b_labels, summed), f"{a.type} cannot multiply {b.type}")
    product = matmul(builder, matrices(a, a_labels, rows, summed), matrices(b, b_labels, summed, columns))
    shape = (*product.type.shape[:-2], *lengths(a, a_labels, rows), *lengths(b, b_labels, columns))
    return builder.reshape(product, shape), "".join((*batch, *rows, *columns))

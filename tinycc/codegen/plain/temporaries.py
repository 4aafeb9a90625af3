"""Turns a traced expression, which may use one part many times, into statements that compute each part once."""

from collections import Counter

from tinycc.kernel.build import let
from tinycc.kernel.expressions import Apply, Expr, Var
from tinycc.kernel.statements import Statement
from tinycc.kernel.types import promoted

MOST_INLINE_OPERATORS = 3
"""A larger part gets a variable too, which keeps lines short."""


def with_temporaries(root: Expr, prefix: str) -> tuple[list[Statement], Expr]:
    """The variables that it needs, named `prefix` and a number, and the expression in terms of them."""
    uses, lets = Counter(id(x) for part in _distinct_parts(root) for x in part.operands), list[Statement]()
    rewritten: dict[int, tuple[Expr, int]] = {}
    for part in _distinct_parts(root):
        operands, sizes = zip(*(rewritten.get(id(x), (x, 0)) for x in part.operands), strict=True)
        expr, size = Apply(part.operator, operands, part.type), sum(sizes) + 1
        rewritten[id(part)] = expr, size
        if part is not root and not part.type.element and (uses[id(part)] > 1 or size > MOST_INLINE_OPERATORS):
            variable = Var(f"{prefix}{len(lets)}", promoted(part.type))
            lets.append(let(variable, expr))
            rewritten[id(part)] = variable, 0
    return lets, rewritten.get(id(root), (root, 0))[0]


def operations(root: Expr) -> float:
    return sum(part.operator.cost for part in _distinct_parts(root))


def _distinct_parts(root: Expr) -> list[Apply]:
    """Operands first. Parts are told apart by identity, since comparing such trees takes exponential time."""
    found: dict[int, Apply] = {}

    def visit(expr: Expr) -> None:
        if isinstance(expr, Apply) and expr.operands and id(expr) not in found:
            for operand in expr.operands:
                visit(operand)
            found[id(expr)] = expr

    visit(root)
    return list(found.values())

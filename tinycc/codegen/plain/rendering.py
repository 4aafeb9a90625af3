"""An expression as C statements."""

from collections import Counter
from dataclasses import dataclass
from functools import cache

from tinycc.codegen.plain.expressions import Expr
from tinycc.kernel.contract import PREFIX, c_type
from tinycc.targets.c_text import lines

LONGEST_INLINE_TEXT = 48


@dataclass(frozen=True)
class Rendering:
    """The declarations that an expression needs, then its text."""

    statements: list[str]
    text: str
    cost: float
    names: set[str]
    """The text of each expression that has no operands."""

    def assigned(self, target: str, operator: str = "=") -> str:
        return lines(self.statements, f"{target} {operator} {self.text};")


def render(root: Expr, prefix: str = "t", inline: bool = False) -> Rendering:
    """What is used twice, or is long, becomes a variable whose name starts with `prefix`, unless all is `inline`."""
    uses, statements = _uses(root), list[str]()

    @cache
    def text_of(expr: Expr) -> str:
        if expr.is_alias:
            return text_of(expr.operands[0])
        operands = list(map(text_of, expr.operands))
        if not expr.template.startswith(PREFIX):  # A call's arguments need no brackets.
            operands = [text if _is_primary(text) else f"({text})" for text in operands]
        text = expr.template.format(*operands)
        is_reused = uses[expr] > 1 and (expr.operands or not _is_primary(text))
        if inline or expr is root or not (is_reused or len(text) > LONGEST_INLINE_TEXT):
            return text
        variable = f"{prefix}{len(statements)}"
        statements.append(f"const {c_type(expr.storage)} {variable} = {text};")
        return variable

    names = {expr.template for expr in uses if not expr.operands}
    return Rendering(statements, text_of(root), sum(expr.cost for expr in uses), names)


def _uses(root: Expr) -> Counter[Expr]:
    """How often each expression's text would be written, if those that use it are written once."""
    uses: Counter[Expr] = Counter()

    def count(expr: Expr, times: int) -> None:
        if expr.is_alias:
            count(expr.operands[0], times)
            return
        if expr not in uses:
            for index, operand in enumerate(expr.operands):
                count(operand, expr.template.count(f"{{{index}}}"))
        uses[expr] += times

    count(root, 1)
    return uses


def _is_primary(text: str) -> bool:
    """Whether it has no operator outside brackets, but for a cast."""
    depth = 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == " " and not depth:
            return False
    return not text.startswith("-")

"""The operators of kernel expressions: how each is written in C, what it costs, and what it gives for numbers."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any


class Binding(IntEnum):
    """How tightly an expression's text holds together. Coarser than C's precedence, as compilers' warnings ask."""

    LOOSE = 0
    CONJUNCTION = 1
    COMPARISON = 2
    SUM = 3
    PRODUCT = 4
    PREFIX = 5
    PRIMARY = 6


@dataclass(frozen=True)
class Operator:
    """By default it is written as a call, such as `tinycc_min({0}, {1})`. `{type}` is the type of its result."""

    template: str
    cost: float = field(default=1, compare=False)
    """In simple operations of compiled C."""
    header: str = field(default="", compare=False)
    """The file of runtime_c that defines it."""
    evaluate: Callable[..., Any] | None = field(default=None, compare=False)
    """Its result for whole numbers."""
    binds: Binding = field(default=Binding.PRIMARY, compare=False)
    needs: tuple[Binding, ...] = ()
    """An operand that binds less tightly than this is put in brackets."""
    stays: bool = field(default=False, compare=False)
    """Whether it is written out even when its operands are numbers."""
    changes_operand: bool = field(default=False, compare=False)
    """Whether its first operand is a variable that it may assign."""
    size: float | None = field(default=None, compare=False)
    """The operations in its code, if it has loops and so costs more than that."""


def _infix(symbol: str, evaluate: Callable[[Any, Any], Any], binds: Binding, cost: float = 1) -> Operator:
    needs = {
        Binding.LOOSE: (Binding.PREFIX, Binding.PREFIX),
        Binding.COMPARISON: (Binding.SUM, Binding.SUM),
    }.get(binds, (binds, Binding(binds + 1)))
    return Operator(f"{{0}} {symbol} {{1}}", cost, evaluate=evaluate, binds=binds, needs=needs)


def _prefix(symbol: str, evaluate: Callable[[Any], Any] | None, cost: float = 1, **others: Any) -> Operator:
    return Operator(f"{symbol}{{0}}", cost, "", evaluate, Binding.PREFIX, (Binding.PRIMARY,), **others)


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


FIXED_POINT_HEADER, MEMORY_HEADER = "tinycc_fixed_point.h", "tinycc_memory.h"

ADD, SUBTRACT = _infix("+", operator.add, Binding.SUM), _infix("-", operator.sub, Binding.SUM)
MULTIPLY = _infix("*", operator.mul, Binding.PRODUCT)
DIVIDE = _infix("/", _quotient, Binding.PRODUCT, cost=3)
REMAINDER = _infix("%", lambda a, b: a - _quotient(a, b) * b, Binding.PRODUCT, cost=4)
SHIFT_LEFT, SHIFT_RIGHT = _infix("<<", operator.lshift, Binding.LOOSE), _infix(">>", operator.rshift, Binding.LOOSE)
BIT_AND, BIT_OR = _infix("&", operator.and_, Binding.LOOSE), _infix("|", operator.or_, Binding.LOOSE)
BIT_XOR = _infix("^", operator.xor, Binding.LOOSE)
LESS, AT_MOST = _infix("<", operator.lt, Binding.COMPARISON), _infix("<=", operator.le, Binding.COMPARISON)
GREATER, AT_LEAST = _infix(">", operator.gt, Binding.COMPARISON), _infix(">=", operator.ge, Binding.COMPARISON)
EQUAL, UNEQUAL = _infix("==", operator.eq, Binding.COMPARISON), _infix("!=", operator.ne, Binding.COMPARISON)
AND = _infix("&&", lambda a, b: bool(a and b), Binding.CONJUNCTION)
OR = Operator("{0} || {1}", 1, "", lambda a, b: bool(a or b), Binding.LOOSE, (Binding.COMPARISON,) * 2)
NEGATE, INVERT, NOT = _prefix("-", operator.neg), _prefix("~", operator.invert), _prefix("!", operator.not_)
SELECT = Operator("{0} ? {1} : {2}", 2, "", lambda c, a, b: a if c else b, Binding.LOOSE, (Binding.CONJUNCTION,) * 3)
CAST = Operator("({type}){0}", 0, "", lambda x: x, Binding.PREFIX, (Binding.PREFIX,))

OFFSET = Operator("{0} + {1}", 0, binds=Binding.SUM, needs=(Binding.SUM, Binding.PRODUCT))
"""Of a pointer. Its index is summed first, since C forbids even a passing step outside a buffer."""
ELEMENT = Operator("{0}[{1}]", needs=(Binding.PRIMARY,))
ADDRESS = _prefix("&", None, cost=0, changes_operand=True)
SPAN = Operator("{0}", 0, binds=Binding.SUM, needs=(Binding.SUM,))
"""A pointer, and how many bytes from it an assembly routine reads."""

MINIMUM = Operator("tinycc_min({0}, {1})", 1.5, FIXED_POINT_HEADER, min)
MAXIMUM = Operator("tinycc_max({0}, {1})", 1.5, FIXED_POINT_HEADER, max)
CLAMP = Operator("tinycc_clamp({0}, {1}, {2})", 3, FIXED_POINT_HEADER, lambda x, low, high: min(max(x, low), high))
OPAQUE = Operator("tinycc_opaque({0})", 0, FIXED_POINT_HEADER, lambda x: x, stays=True)
"""Hides a value from clang for Xtensa, to steer it past its faults. It costs other compilers nothing."""
PIN = Operator("TINYCC_PIN({0})", 0, MEMORY_HEADER, changes_operand=True)
"""Keeps a variable in a register of its own."""

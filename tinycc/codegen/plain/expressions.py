"""Scalar C expressions that behave like NumPy's elements.

An integer expression knows its range. That keeps arithmetic in 32 bits where they are enough, and makes it wrap as
NumPy's does, without undefined behaviour, only where it can overflow.
"""

import math
import operator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from tinycc.codegen.plain.source import literal
from tinycc.compiler.types import DType
from tinycc.kernel.contract import c_type

DIVISION_COST = 24

_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_FLOAT_COMPARISONS = {
    "<": "tinycc_less({0}, {1})",
    "<=": "tinycc_less({0}, {1}) || tinycc_equal({0}, {1})",
    ">": "tinycc_greater({0}, {1})",
    ">=": "tinycc_greater({0}, {1}) || tinycc_equal({0}, {1})",
    "==": "tinycc_equal({0}, {1})",
    "!=": "!tinycc_equal({0}, {1})",
}


def arithmetic(symbol: str, left: Any, right: Any) -> "Expr":
    dtype, a, b = promote(left, right)
    if symbol == "*" and a.constant is not None:
        a, b = b, a
    if b.constant == (1 if symbol == "*" else 0):
        return a.like(dtype)
    if symbol != "*" and b.constant is not None and -(1 << 31) < b.constant < 0:
        return arithmetic("+" if symbol == "-" else "-", a.like(dtype), -b.constant)
    if dtype.is_float:
        return Expr(f"{{0}} {symbol} {{1}}", (a, b), dtype)
    corners = [_ARITHMETIC[symbol](*pair) for pair in product((a.low, a.high), (b.low, b.high))]
    result = Expr(f"{{0}} {symbol} {{1}}", (a, b), dtype, min(corners), max(corners))
    if dtype == DType.BOOL:
        return compare("!=", result, 0)
    if symbol == "*" and a.constant is None:
        result = _hiding_shift(result)
    if result.fits(dtype):
        return result.in_own_width()
    unsigned = "uint64_t" if dtype == DType.INT64 else "uint32_t"
    return Expr.of(dtype, f"({c_type(dtype)})(({unsigned}){{0}} {symbol} ({unsigned}){{1}})", *result.operands)


def _hiding_shift(product: "Expr") -> "Expr":
    """A product that a compiler would make a shift, in a form that is safe: see `tinycc_shift_left`."""
    x, factor = product.operands
    number = int(factor.constant or 0)
    if number.bit_count() != 1 or abs(number) >= 1 << 31:
        return product
    if number > 0 and product.fits(DType.INT32) and product.fits(product.dtype):
        return replace(product, template=f"tinycc_shift_left({{0}}, {number.bit_length() - 1})", operands=(x,))
    return replace(product, operands=(x, replace(factor, template=f"tinycc_opaque({number})")))


def compare(symbol: str, a: Any, b: Any) -> "Expr":
    dtype, a, b = promote(a, b)
    if dtype.is_float:
        return Expr.of(DType.BOOL, _FLOAT_COMPARISONS[symbol], a, b, cost=4)
    # Compilers warn of a comparison that the types decide.
    test = _COMPARISONS.get(symbol)
    if test and test(a.low, b.high) == test(a.high, b.low):
        return Expr.number(test(a.low, b.high), DType.BOOL)
    if a.high < b.low or b.high < a.low:
        return Expr.number(symbol == "!=", DType.BOOL)
    return Expr.of(DType.BOOL, f"{{0}} {symbol} {{1}}", a, b)


def bitwise(symbol: str, a: Any, b: Any) -> "Expr":
    dtype, a, b = promote(a, b)
    reach = 1 << int(max(a.high, b.high, ~int(a.low), ~int(b.low))).bit_length()
    masks = [x.high for x in (a, b) if x.low >= 0]
    low = 0 if len(masks) == 2 or (masks and symbol == "&") else -reach
    high = min(masks) if masks and symbol == "&" else reach - 1
    return Expr(f"{{0}} {symbol} {{1}}", (a, b), dtype, low, high).in_own_width()


def shift(symbol: str, left: Any, right: Any) -> "Expr":
    """By a count that is not a constant, it is a shift of 32 bits."""
    dtype, a, b = promote(left, right)
    if b.constant is not None:
        bits = min(int(b.constant), 8 * a.storage.itemsize - 1)
        if symbol == "<<" or not bits:
            return a * (1 << int(b.constant))
        return Expr(f"{{0}} >> {bits}", (a,), dtype, int(a.low) >> bits, int(a.high) >> bits).in_own_width()
    b = b if b.low >= 0 and b.high < 32 else b & 31
    move = operator.lshift if symbol == "<<" else operator.rshift
    corners = [move(int(x), int(count)) for x in (a.low, a.high) for count in (b.low, b.high)]
    template = "tinycc_shift_left({0}, {1})" if symbol == "<<" else "(int32_t){0} >> {1}"
    result = Expr(template, (a, b), dtype, min(corners), max(corners))
    exact = a.fits(DType.INT32) and result.fits(DType.INT32)
    return result if exact else Expr.of(DType.INT32, template, a, b).like(dtype)


@dataclass(frozen=True, eq=False)
class Expr:
    """`template` with its operands put in. `dtype` is NumPy's; C holds it as `storage`. A float may also be NaN."""

    template: str
    operands: tuple["Expr", ...]
    dtype: DType
    low: float = -math.inf
    high: float = math.inf
    cost: float = 1

    __array_ufunc__ = None  # NumPy's scalars then leave their operators to ours.

    @classmethod
    def of(cls, dtype: DType, template: str, *operands: "Expr", cost: float = 1) -> "Expr":
        """One that may have any value of its type."""
        low, high = (-math.inf, math.inf) if dtype.is_float else (0, 1) if dtype == DType.BOOL else dtype.bounds
        return cls(template, operands, dtype, low, high, cost)

    @classmethod
    def number(cls, value: Any, dtype: DType) -> "Expr":
        value = float(value) if dtype.is_float else int(value)
        return cls(literal(value), (), dtype, value, value, 0)

    @property
    def constant(self) -> float | None:
        return self.low if self.low == self.high and not self.operands else None

    @property
    def is_alias(self) -> bool:
        """Whether it is just its operand, under another type."""
        return self.template == "{0}"

    @property
    def storage(self) -> DType:
        return DType.FLOAT32 if self.dtype.is_float else DType.INT32 if self.fits(DType.INT32) else DType.INT64

    def fits(self, dtype: DType) -> bool:
        low, high = (0, 1) if dtype == DType.BOOL else dtype.bounds
        return low <= self.low and self.high <= high

    def like(self, dtype: DType) -> "Expr":
        """The same number, under a type that holds it."""
        if dtype == self.dtype:
            return self
        if self.constant is not None:
            return Expr.number(self.constant, dtype)
        if dtype.is_float == self.dtype.is_float:
            return Expr("{0}", (self,), dtype, self.low, self.high, 0)
        template = "(float){0}" if self.storage == DType.INT32 else "tinycc_from_int64({0})"
        return Expr(template, (self,), dtype, self.low, self.high)

    def named(self, variable: str) -> "Expr":
        """A variable that holds it."""
        return Expr(variable, (), self.dtype, self.low, self.high, cost=0)

    def in_own_width(self) -> "Expr":
        """With the cast that makes C's result as wide as `storage`."""
        wide = any(operand.storage == DType.INT64 for operand in self.operands)
        if wide == (self.storage == DType.INT64):
            return self
        template = f"(int32_t)({self.template})" if wide else f"(int64_t){self.template}"
        return Expr(template, self.operands, self.dtype, self.low, self.high, 2 * self.cost)

    def __add__(self, other: Any) -> "Expr":
        return arithmetic("+", self, other)

    def __sub__(self, other: Any) -> "Expr":
        return arithmetic("-", self, other)

    def __rsub__(self, other: Any) -> "Expr":
        return arithmetic("-", other, self)

    def __mul__(self, other: Any) -> "Expr":
        return arithmetic("*", self, other)

    def __and__(self, other: Any) -> "Expr":
        return bitwise("&", self, other)

    def __or__(self, other: Any) -> "Expr":
        return bitwise("|", self, other)

    def __lshift__(self, other: Any) -> "Expr":
        return shift("<<", self, other)

    def __rlshift__(self, other: Any) -> "Expr":
        return shift("<<", other, self)

    def __rshift__(self, other: Any) -> "Expr":
        return shift(">>", self, other)

    def __lt__(self, other: Any) -> "Expr":
        return compare("<", self, other)

    def __le__(self, other: Any) -> "Expr":
        return compare("<=", self, other)

    def __gt__(self, other: Any) -> "Expr":
        return compare(">", self, other)

    def __ge__(self, other: Any) -> "Expr":
        return compare(">=", self, other)

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__

    def __neg__(self) -> "Expr":
        return Expr("-{0}", (self,), self.dtype) if self.dtype.is_float else 0 - self

    def __truediv__(self, other: Any) -> "Expr":
        a, b = (lift(x, DType.FLOAT32) for x in (self, other))
        if b.constant is not None and _has_exact_reciprocal(b.constant):
            return a * (1 / b.constant)
        return Expr.of(DType.FLOAT32, "tinycc_divide({0}, {1})", a, b, cost=DIVISION_COST)

    def __rtruediv__(self, other: Any) -> "Expr":
        return lift(other, DType.FLOAT32) / self

    def __bool__(self) -> bool:
        raise TypeError("a traced function cannot branch on a value")


def _has_exact_reciprocal(number: float) -> bool:
    mantissa, exponent = math.frexp(number)
    return abs(mantissa) == 0.5 and abs(exponent) < 120


def lift(x: Any, dtype: DType | None = None) -> Expr:
    """A number or an expression, as an expression of a type that holds it."""
    if isinstance(x, Expr):
        return x.like(dtype or x.dtype)
    return Expr.number(x, dtype or _known(np.asarray(x).dtype))


def promote(a: Any, b: Any) -> tuple[DType, Expr, Expr]:
    """NumPy's type for a result of the two, and both as operands for it."""
    dtype = _known(np.result_type(*(x.dtype.numpy if isinstance(x, Expr) else x for x in (a, b))))
    return dtype, lift(a, dtype), lift(b, dtype)


def _known(dtype: np.dtype[Any]) -> DType:
    return DType.FLOAT32 if dtype.kind == "f" else DType(dtype.name)

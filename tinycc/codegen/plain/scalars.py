"""Expressions of the kernel IR that behave like NumPy's elements.

An integer knows its range. That keeps arithmetic in 32 bits where they are enough, and makes it wrap as NumPy's does,
without undefined behaviour, only where it can overflow.
"""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from tinycc.codegen.plain import runtime
from tinycc.compiler.types import DType
from tinycc.kernel import operators as op
from tinycc.kernel.expressions import Apply, Const, Expr, Var, any_of, negation
from tinycc.kernel.operators import Operator
from tinycc.kernel.types import FLOAT, INT32, INT64, UINT32, UINT64, Type
from tinycc.targets.drivers.geometry import hidden


@dataclass(frozen=True, eq=False)
class Scalar:
    """`dtype` is NumPy's, and C computes it as `storage`. It lies from `low` to `high`, or if a float may be NaN."""

    expr: Expr
    dtype: DType
    low: float = -math.inf
    high: float = math.inf

    __array_ufunc__ = None  # NumPy's scalars then leave their operators to ours.

    @classmethod
    def of(cls, dtype: DType, expr: Expr) -> "Scalar":
        """One that may have any value of its type."""
        return cls(expr, dtype) if dtype.is_float else cls(expr, dtype, *_bounds(dtype))

    @classmethod
    def number(cls, value: Any, dtype: DType) -> "Scalar":
        if not dtype.is_float:
            return cls(Const(int(value), _integer_type(value, value)), dtype, int(value), int(value))
        with np.errstate(over="ignore"):
            single = np.float32(value)
        if np.isnan(single):
            return cls(runtime.nan(), dtype)
        infinity = runtime.infinity() if value > 0 else -runtime.infinity()
        return cls(infinity if np.isinf(single) else Const(float(value), FLOAT), dtype, float(value), float(value))

    @property
    def constant(self) -> float | None:
        return self.expr.value if isinstance(self.expr, Const) else None

    @property
    def storage(self) -> Type:
        return FLOAT if self.dtype.is_float else _integer_type(self.low, self.high)

    @property
    def reach(self) -> float:
        """Its greatest magnitude."""
        return max(-self.low, self.high)

    def fits(self, dtype: DType) -> bool:
        low, high = _bounds(dtype)
        return low <= self.low and self.high <= high

    def like(self, dtype: DType) -> "Scalar":
        """The same number, under a type that holds it."""
        if dtype == self.dtype:
            return self
        if self.constant is not None:
            return Scalar.number(self.constant, dtype)
        if dtype.is_float == self.dtype.is_float:
            return replace(self, dtype=dtype)
        as_float = self.expr.cast(FLOAT) if self.storage == INT32 else runtime.from_int64(self.expr)
        return replace(self, expr=as_float, dtype=dtype)

    def held_in(self, name: str) -> tuple[Var, "Scalar"]:
        """A variable that can hold it, and the same number as read from there."""
        variable = Var(name, self.storage)
        return variable, replace(self, expr=variable)

    def __add__(self, other: Any) -> "Scalar":
        return _arithmetic(op.ADD, self, other)

    def __sub__(self, other: Any) -> "Scalar":
        return _arithmetic(op.SUBTRACT, self, other)

    def __rsub__(self, other: Any) -> "Scalar":
        return _arithmetic(op.SUBTRACT, other, self)

    def __mul__(self, other: Any) -> "Scalar":
        return _arithmetic(op.MULTIPLY, self, other)

    def __and__(self, other: Any) -> "Scalar":
        return _bitwise(op.BIT_AND, self, other)

    def __or__(self, other: Any) -> "Scalar":
        return _bitwise(op.BIT_OR, self, other)

    def __lshift__(self, other: Any) -> "Scalar":
        return _shift(op.SHIFT_LEFT, self, other)

    def __rshift__(self, other: Any) -> "Scalar":
        return _shift(op.SHIFT_RIGHT, self, other)

    def __lt__(self, other: Any) -> "Scalar":
        return compare(op.LESS, self, other)

    def __le__(self, other: Any) -> "Scalar":
        return compare(op.AT_MOST, self, other)

    def __gt__(self, other: Any) -> "Scalar":
        return compare(op.GREATER, self, other)

    def __ge__(self, other: Any) -> "Scalar":
        return compare(op.AT_LEAST, self, other)

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__

    def __neg__(self) -> "Scalar":
        return Scalar(-self.expr, self.dtype) if self.dtype.is_float else 0 - self

    def __truediv__(self, other: Any) -> "Scalar":
        a, b = scalar(self, DType.FLOAT32), scalar(other, DType.FLOAT32)
        if b.constant is not None and _has_exact_reciprocal(b.constant):
            return a * (1 / b.constant)
        return Scalar(runtime.divide(a.expr, b.expr), DType.FLOAT32)

    def __rtruediv__(self, other: Any) -> "Scalar":
        return scalar(other, DType.FLOAT32) / self

    def __bool__(self) -> bool:
        raise TypeError("a traced function cannot branch on a value")


def scalar(x: Any, dtype: DType | None = None) -> Scalar:
    """A number or a scalar, as a scalar of a type that holds it."""
    if isinstance(x, Scalar):
        return x.like(dtype or x.dtype)
    return Scalar.number(x, dtype or _computed_as(np.asarray(x).dtype))


def element(dtype: DType, stored: Expr) -> Scalar:
    """An element of a tensor, ready to compute with."""
    return Scalar.of(DType.FLOAT32, runtime.from_half(stored)) if dtype == DType.FLOAT16 else Scalar.of(dtype, stored)


def promote(a: Any, b: Any) -> tuple[DType, Scalar, Scalar]:
    """NumPy's type for a result of the two, and both as operands for it."""
    dtype = _computed_as(np.result_type(*(x.dtype.numpy if isinstance(x, Scalar) else x for x in (a, b))))
    return dtype, scalar(a, dtype), scalar(b, dtype)


def applied(operator: Operator, operands: tuple[Scalar, ...], dtype: DType, low: float, high: float) -> Scalar:
    """C's operator, in 64 bits if an operand or the result needs them, and narrowed again if the result does not."""
    first, *others = (x.expr for x in operands)
    storage = FLOAT if dtype.is_float else _integer_type(low, high)
    if any(x.type == INT64 for x in (first, *others)) and storage != FLOAT:
        return Scalar(Apply(operator, (first, *others), INT64).cast(storage), dtype, low, high)
    if storage == INT64:
        first = first.cast(INT64)
    return Scalar(Apply(operator, (first, *others), storage), dtype, low, high)


def compare(operator: Operator, left: Any, right: Any) -> Scalar:
    dtype, a, b = promote(left, right)
    if dtype.is_float:
        return Scalar.of(DType.BOOL, _compare_floats(operator, a.expr, b.expr))
    # Compilers warn of a comparison that the types decide.
    outcomes = set(_corners(operator, a, b))
    may_be_equal = a.low <= b.high and b.low <= a.high
    if len(outcomes) == 1 and not (may_be_equal and operator in (op.EQUAL, op.UNEQUAL)):
        return Scalar.number(outcomes.pop(), DType.BOOL)
    return Scalar.of(DType.BOOL, Apply(operator, (a.expr, b.expr), INT32))


def _compare_floats(operator: Operator, a: Expr, b: Expr) -> Expr:
    equal = runtime.equal(a, b)
    if operator in (op.EQUAL, op.UNEQUAL):
        return equal if operator is op.EQUAL else negation(equal)
    strictly = runtime.less(a, b) if operator in (op.LESS, op.AT_MOST) else runtime.greater(a, b)
    return strictly if operator in (op.LESS, op.GREATER) else any_of(strictly, equal)


def _arithmetic(operator: Operator, left: Any, right: Any) -> Scalar:
    dtype, a, b = promote(left, right)
    multiplies = operator is op.MULTIPLY
    if multiplies and a.constant is not None:
        a, b = b, a
    if b.constant == (1 if multiplies else 0):
        return a
    if not multiplies and b.constant is not None and -(1 << 31) < b.constant < 0:
        return _arithmetic(op.ADD if operator is op.SUBTRACT else op.SUBTRACT, a, -b.constant)
    if dtype.is_float:
        return applied(operator, (a, b), dtype, -math.inf, math.inf)
    corners = _corners(operator, a, b)
    if multiplies and a.constant is None and b.constant and abs(b.constant) < 1 << 31 and _is_one_bit(b.constant):
        # A compiler would make it a shift, which clang for Xtensa must not see: `tinycc_shift_left` says why.
        shifted = Scalar(
            runtime.shift_left(a.expr, int(b.constant).bit_length() - 1), dtype, min(corners), max(corners)
        )
        if b.constant > 0 and shifted.fits(DType.INT32) and shifted.fits(dtype):
            return shifted
        b = replace(b, expr=hidden(b.expr))
    result = applied(operator, (a, b), dtype, min(corners), max(corners))
    if dtype == DType.BOOL:
        return compare(op.UNEQUAL, replace(result, dtype=DType.INT32), 0)
    if result.fits(dtype):
        return result
    unsigned = UINT64 if dtype == DType.INT64 else UINT32
    wrapped = Apply(operator, (a.expr.cast(unsigned), b.expr.cast(unsigned)), unsigned)
    return Scalar.of(dtype, wrapped.cast(Type.of(dtype)))


def _bitwise(operator: Operator, left: Any, right: Any) -> Scalar:
    dtype, a, b = promote(left, right)
    reach = 1 << int(max(a.high, b.high, ~int(a.low), ~int(b.low))).bit_length()
    masks = [x.high for x in (a, b) if x.low >= 0]
    if masks and operator is op.BIT_AND:
        return applied(operator, (a, b), dtype, 0, min(masks))
    return applied(operator, (a, b), dtype, 0 if len(masks) == 2 else -reach, reach - 1)


def _shift(operator: Operator, left: Any, right: Any) -> Scalar:
    """By a count that is not a constant, it is a shift of 32 bits."""
    dtype, a, b = promote(left, right)
    if b.constant is not None:
        if operator is op.SHIFT_LEFT or not b.constant:
            return a * (1 << int(b.constant))
        bits = min(int(b.constant), 8 * a.storage.itemsize - 1)
        return applied(operator, (a, scalar(bits)), dtype, int(a.low) >> bits, int(a.high) >> bits)
    if b.low < 0 or b.high > 31:
        b = b & 31
    corners = _corners(operator, a, b)
    moved = runtime.shift_left(a.expr, b.expr) if operator is op.SHIFT_LEFT else a.expr.cast(INT32) >> b.expr
    result = Scalar(moved, dtype, min(corners), max(corners))
    return result if a.fits(DType.INT32) and result.fits(DType.INT32) else Scalar.of(DType.INT32, moved).like(dtype)


def _corners(operator: Operator, a: Scalar, b: Scalar) -> list[int]:
    """Its results at the ends of both ranges."""
    assert operator.evaluate
    return [operator.evaluate(int(x), int(y)) for x, y in product((a.low, a.high), (b.low, b.high))]


def _bounds(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype == DType.BOOL else dtype.bounds


def _integer_type(low: float, high: float) -> Type:
    return INT32 if low >= -(1 << 31) and high < 1 << 31 else INT64


def _computed_as(dtype: np.dtype[Any]) -> DType:
    return DType.FLOAT32 if dtype.kind == "f" else DType(dtype.name)


def _is_one_bit(number: float) -> bool:
    return int(number).bit_count() == 1


def _has_exact_reciprocal(number: float) -> bool:
    mantissa, exponent = math.frexp(number)
    return abs(mantissa) == 0.5 and abs(exponent) < 120

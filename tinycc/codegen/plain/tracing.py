"""The array namespace that builds kernel IR: an operator's own `evaluate` runs on it for one element."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tinycc.codegen.plain import runtime
from tinycc.codegen.plain.kernels import store, table
from tinycc.codegen.plain.runtime import RuntimeFunction
from tinycc.codegen.plain.scalars import Scalar, applied, compare, promote, scalar
from tinycc.codegen.plain.temporaries import with_temporaries
from tinycc.compiler import fixed_point
from tinycc.compiler.fixed_point import Multiplier
from tinycc.compiler.types import Array, DType
from tinycc.kernel import operators as op
from tinycc.kernel.build import Body
from tinycc.kernel.expressions import Apply, Buffer, Const, Expr, explained
from tinycc.kernel.types import FLOAT, INT32, Type

DOUBLING_LIMIT = 1 << 30
"""Integers inside it can be doubled in 32 bits."""
EXACT_LIMIT = 1 << 24
"""Integers up to it are exact as floats."""


class Tracer:
    def __init__(self) -> None:
        self._tables: dict[tuple[str, bytes], Buffer] = {}

    def __getattr__(self, name: str) -> Callable[..., Scalar]:
        if name not in runtime.FLOAT_FUNCTIONS:
            raise AttributeError(f"xp.{name} has no form in C")
        return lambda *operands: _float_call(runtime.FLOAT_FUNCTIONS[name], *operands)

    def store(self, target: Expr, x: Any, dtype: DType, prefix: str = "t") -> Body:
        """Assigns it to an element. The names of the variables that it declares start with `prefix`."""
        result = self.cast(x, dtype).expr
        lets, value = with_temporaries(runtime.to_half(result) if dtype == DType.FLOAT16 else result, prefix)
        return lets, store(target, value)

    def cast(self, value: Any, dtype: DType) -> Scalar:
        x = scalar(value)
        if dtype.is_float:
            return x.like(DType.FLOAT32)
        if dtype == DType.BOOL:
            return x if x.dtype == DType.BOOL else self.not_equal(x, 0)
        if x.dtype.is_float:
            x = _truncated(x, dtype)
        return x.like(dtype) if x.fits(dtype) else Scalar.of(dtype, x.expr.cast(Type.of(dtype)))

    def widen(self, x: Any) -> Scalar:
        return self.cast(x, DType.INT64)

    def take(self, entries: Array, index: Scalar, axis: int = 0) -> Scalar:
        """An index outside the table takes its nearest end."""
        name = f"table{len(self._tables)}"
        buffer = self._tables.setdefault((entries.dtype.name, entries.tobytes()), table(name, entries))
        entry = buffer[self.clip(index, 0, len(entries) - 1).expr]
        return Scalar(entry, scalar(entries[0]).dtype, entries.min().item(), entries.max().item())

    def equal(self, a: Any, b: Any) -> Scalar:
        return compare(op.EQUAL, a, b)

    def not_equal(self, a: Any, b: Any) -> Scalar:
        return compare(op.UNEQUAL, a, b)

    def where(self, condition: Any, chosen: Any, other: Any) -> Scalar:
        (dtype, a, b), condition = promote(chosen, other), self.cast(condition, DType.BOOL)
        if condition.constant is not None:
            return a if condition.constant else b
        if dtype.is_float and a.constant is not None and b.constant is not None:
            # clang's Xtensa back end crashes on a choice between two float constants.
            return self.take(np.array([b.constant, a.constant], np.float32), condition)
        if dtype.is_float and isinstance(a.expr, Apply) and isinstance(b.expr, Apply):
            a = replace(a, expr=runtime.opaque_float(a.expr))  # It would make such a choice out of two products.
        return applied(op.SELECT, (condition, a, b), dtype, min(a.low, b.low), max(a.high, b.high))

    def maximum(self, a: Any, b: Any) -> Scalar:
        return _extreme(max, a, b)

    def minimum(self, a: Any, b: Any) -> Scalar:
        return _extreme(min, a, b)

    def clip(self, x: Any, low: Any, high: Any) -> Scalar:
        """Where both bounds of an integer matter, one call lets a chip saturate in one instruction."""
        held = self.minimum(self.maximum(x, low), high)
        match held.expr:
            case Apply(op.MINIMUM, (Apply(op.MAXIMUM, (value, least)), greatest)):
                return replace(held, expr=Apply(op.CLAMP, (value, least, greatest), INT32))
        return held

    def abs(self, x: Scalar) -> Scalar:
        if x.dtype.is_float:
            return _float_call(runtime.absolute, x)
        if x.low >= 0:
            return x
        negated = -x
        low = 0 if -x.low == negated.high else negated.low  # Negating the least integer wraps.
        return applied(op.SELECT, (x < 0, negated, x), x.dtype, low, max(x.high, negated.high))

    def sign(self, x: Scalar) -> Scalar:
        return self.where(x > 0, 1, self.where(x < 0, -1, x)) if x.low < 0 else self.where(x > 0, 1, x)

    def round_half_away(self, x: Scalar) -> Scalar:
        if x.reach > EXACT_LIMIT:
            return Scalar(runtime.round_half_away(x.expr), x.dtype, x.low - 1, x.high + 1)
        low, high = (int(fixed_point.round_half_away(bound)) for bound in (x.low, x.high))
        # Clamps cost less after the rounding, where they also catch NaN.
        return self.clip(Scalar.of(DType.INT32, runtime.nearest(_unclamped(x.expr))), low, high).like(DType.FLOAT32)

    def fmod(self, a: Any, b: Any) -> Scalar:
        dtype, a, b = promote(a, b)
        if dtype.is_float:
            return _float_call(runtime.fmod, a, b)
        return self.where(self.equal(b, 0), 0, a - self._quotient(a, b) * b)

    def mod(self, a: Any, b: Any) -> Scalar:
        dtype, a, b = promote(a, b)
        if dtype.is_float:
            return _float_call(runtime.mod, a, b)
        rest = self.fmod(a, b)
        return self.where(_opposes(rest, b), rest + b, rest)

    def floor_divide(self, a: Any, b: Any) -> Scalar:
        dtype, a, b = promote(a, b)
        if dtype.is_float:
            return _float_call(runtime.floor_divide, a, b)
        return self._quotient(a, b) - _opposes(self.fmod(a, b), b)

    def _quotient(self, a: Scalar, b: Scalar) -> Scalar:
        """Rounded toward zero."""
        if a.storage == b.storage == INT32 and (a.dtype != DType.INT64 or a.low > DType.INT32.bounds[0]):
            return self.cast(Scalar.of(DType.INT32, runtime.quotient(a.expr, b.expr)), a.dtype)
        return Scalar.of(DType.INT64, runtime.quotient64(a.expr, b.expr))

    def high_multiply(self, left: Any, right: Any) -> Scalar:
        a, b = self.cast(left, DType.INT32), self.cast(right, DType.INT32)
        corners = fixed_point.high_multiply(np.array([[a.low], [a.high]]), np.array([b.low, b.high]))
        result = Scalar(runtime.high_multiply(a.expr, b.expr), DType.INT64, int(corners.min()), int(corners.max()))
        least, greatest = DType.INT32.bounds
        if a.low == b.low == least:  # The one product that does not fit.
            return self.where(self.equal(a, least) & self.equal(b, least), greatest, result)
        return result

    def negative_mask(self, x: Scalar) -> Scalar:
        """-1 where `x` is negative, and 0 elsewhere."""
        return x >> 63 if x.low < 0 else scalar(0)

    def rounding_shift(self, value: Any, count: Any) -> Scalar:
        """By a count that is not a constant, it is a shift of 32 bits."""
        x, bits = self.widen(value), self.widen(count)
        if bits.constant is not None:
            return (x + (1 << int(bits.constant) - 1) + self.negative_mask(x)) >> bits if bits.constant else x
        x, bits = self.cast(x, DType.INT32), self.clip(bits, 0, 31)
        return Scalar(runtime.rounding_shift(x.expr, bits.expr), DType.INT64, min(x.low, 0), max(x.high, 0))

    def rescale(self, value: Any, multiplier: Multiplier) -> Scalar:
        (mantissa, shift), x = map(int, multiplier), self.widen(value)
        factor = explained(mantissa, f"{mantissa * 2.0 ** (shift - 31):.6g} * 2^{31 - shift}")
        raised, doubled = x * (1 << max(shift, 0)), x * (2 << max(shift, 0))
        if not raised.fits(DType.INT32):
            return self.widen(Scalar.of(DType.INT32, runtime.rescale_long(x.expr, factor, shift)))
        high = self.high_multiply(raised, Scalar(factor, DType.INT32, mantissa, mantissa))
        if mantissa == 1 << 30:  # A half.
            high = x * (1 << shift - 1) if shift > 0 else (x + 1) >> 1
        elif doubled.fits(DType.INT32):
            high = replace(high, expr=runtime.rounded_high_word(doubled.expr, factor))
        return self.rounding_shift(high, max(-shift, 0))


def _truncated(x: Scalar, dtype: DType) -> Scalar:
    """A float without its fraction, on its way to `dtype`."""
    match x.expr:
        case Apply(op.CAST, (integer,)) if integer.type != FLOAT and x.reach <= EXACT_LIMIT:
            return Scalar(integer, DType.INT32, int(x.low), int(x.high))
    if dtype == DType.INT64 and x.reach > DOUBLING_LIMIT:
        return Scalar.of(DType.INT64, runtime.to_int64(x.expr))
    return Scalar.of(DType.INT32, runtime.to_int32(x.expr))


def _unclamped(x: Expr) -> Expr:
    match x:
        case Apply(runtime.maximum.operator | runtime.minimum.operator, (value, Const())):
            return _unclamped(value)
    return x


def _opposes(rest: Scalar, divisor: Scalar) -> Scalar:
    return ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))


def _float_call(function: RuntimeFunction, *operands: Any) -> Scalar:
    return Scalar(function(*(scalar(x, DType.FLOAT32).expr for x in operands)), DType.FLOAT32)


def _extreme(choose: Callable[[float, float], float], left: Any, right: Any) -> Scalar:
    """NaN in either operand gives NaN."""
    dtype, a, b = promote(left, right)
    if a.constant is not None:
        a, b = b, a
    low, high = choose(a.low, b.low), choose(a.high, b.high)
    a_wins = a.low >= b.high if choose is max else a.high <= b.low
    if a_wins and (b.constant is not None or not dtype.is_float):
        return a
    if dtype.is_float:
        return Scalar((runtime.maximum if choose is max else runtime.minimum)(a.expr, b.expr), dtype, low, high)
    if a.storage == b.storage == INT32:
        return Scalar(Apply(op.MAXIMUM if choose is max else op.MINIMUM, (a.expr, b.expr), INT32), dtype, low, high)
    return applied(op.SELECT, (a < b if choose is max else a > b, b, a), dtype, low, high)

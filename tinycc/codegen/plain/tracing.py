"""The array namespace that writes C: an operator's own `evaluate` runs on expressions for one element."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tinycc.codegen.plain.expressions import Expr, compare, lift, promote
from tinycc.codegen.plain.source import narrowest
from tinycc.compiler import fixed_point
from tinycc.compiler.fixed_point import Multiplier
from tinycc.compiler.types import Array, DType
from tinycc.kernel.contract import c_type

FLOAT_FUNCTION_COSTS = {
    "cos": 55,
    "erf": 80,
    "exp": 50,
    "floor": 10,
    "log": 45,
    "logistic": 58,
    "power": 110,
    "round": 20,
    "sin": 55,
    "sqrt": 20,
    "tanh": 60,
}
"""What runtime_c computes, under NumPy's names where it has one."""

DOUBLING_LIMIT = 1 << 30
"""Integers inside it can be doubled in 32 bits."""
EXACT_LIMIT = 1 << 24
"""Integers up to it are exact as floats."""

_INTEGER_MAX, _INTEGER_MIN = "tinycc_max({0}, {1})", "tinycc_min({0}, {1})"


def element(dtype: DType, text: str) -> Expr:
    """A stored element, ready to compute with."""
    stored = Expr.of(dtype, text)
    return Expr.of(DType.FLOAT32, "tinycc_from_half({0})", stored, cost=8) if dtype == DType.FLOAT16 else stored


class CNamespace:
    def __init__(self) -> None:
        self.tables: dict[str, Array] = {}
        """The constants that traced expressions name."""

    def __getattr__(self, name: str) -> Callable[..., Expr]:
        if name not in FLOAT_FUNCTION_COSTS:
            raise AttributeError(f"xp.{name} has no form in C")
        return lambda *operands: _float_call(name, FLOAT_FUNCTION_COSTS[name], *operands)

    def stored(self, x: Any, dtype: DType) -> Expr:
        """What to assign to an element of that type."""
        if dtype == DType.FLOAT16:
            return Expr.of(DType.INT32, "tinycc_to_half({0})", lift(x, DType.FLOAT32), cost=12)
        x = self.cast(x, dtype)
        return x if x.storage == dtype else Expr(f"({c_type(dtype)}){{0}}", (x,), dtype, x.low, x.high, 0)

    def cast(self, value: Any, dtype: DType) -> Expr:
        x = lift(value)
        if dtype.is_float:
            return x.like(DType.FLOAT32)
        if dtype == DType.BOOL:
            return x if x.dtype == DType.BOOL else self.not_equal(x, 0)
        if x.dtype.is_float and x.template == "(float){0}" and max(-x.low, x.high) <= EXACT_LIMIT:
            x = x.operands[0]
        elif x.dtype.is_float:
            narrow = dtype != DType.INT64 or max(-x.low, x.high) <= DOUBLING_LIMIT
            x = Expr.of(DType.INT32, "tinycc_to_int32({0})", x, cost=5) if narrow else _to_int64(x)
        return x.like(dtype) if x.fits(dtype) else Expr.of(dtype, f"({c_type(dtype)}){{0}}", x)

    def widen(self, x: Any) -> Expr:
        return self.cast(x, DType.INT64)

    def take(self, table: Array, index: Expr, axis: int = 0) -> Expr:
        """An index outside the table takes its nearest end."""
        name = next((name for name, known in self.tables.items() if np.array_equal(known, table)), None)
        name = name or f"table{len(self.tables)}"
        self.tables[name] = table.astype(np.float32) if table.dtype.kind == "f" else narrowest(table)
        entry = lift(table[0])
        index = self.clip(index, 0, len(table) - 1)
        return Expr(f"{name}[{{0}}]", (index,), entry.dtype, table.min().item(), table.max().item(), 2)

    def equal(self, a: Any, b: Any) -> Expr:
        return compare("==", a, b)

    def not_equal(self, a: Any, b: Any) -> Expr:
        return compare("!=", a, b)

    def where(self, condition: Any, chosen: Any, other: Any) -> Expr:
        (dtype, a, b), condition = promote(chosen, other), self.cast(condition, DType.BOOL)
        if condition.constant is not None:
            return a if condition.constant else b
        if dtype.is_float and a.constant is not None and b.constant is not None:
            # clang's Xtensa back end crashes on a choice between two float constants.
            return self.take(np.array([b.constant, a.constant], np.float32), condition)
        if dtype.is_float and a.operands and b.operands:  # It would make such a choice out of two products.
            a = Expr("tinycc_opaque_float({0})", (a,), dtype, a.low, a.high, 0)
        return Expr("{0} ? {1} : {2}", (condition, a, b), dtype, min(a.low, b.low), max(a.high, b.high), 2)

    def maximum(self, a: Any, b: Any) -> Expr:
        return _extreme(max, a, b)

    def minimum(self, a: Any, b: Any) -> Expr:
        return _extreme(min, a, b)

    def clip(self, x: Any, low: Any, high: Any) -> Expr:
        """Where both bounds of an integer matter, one call lets a chip saturate in one instruction."""
        raised = self.maximum(x, low)
        held = self.minimum(raised, high)
        if raised.template == _INTEGER_MAX and held.template == _INTEGER_MIN and held.operands[0] is raised:
            return replace(held, template="tinycc_clamp({0}, {1}, {2})", operands=(*raised.operands, held.operands[1]))
        return held

    def abs(self, x: Expr) -> Expr:
        if x.dtype.is_float:
            return _float_call("abs", 2, x)
        if x.low >= 0:
            return x
        negated = -x
        low = 0 if -x.low == negated.high else negated.low
        return Expr("{0} < 0 ? {1} : {0}", (x, negated), x.dtype, low, max(x.high, negated.high), 2)

    def sign(self, x: Expr) -> Expr:
        return self.where(x > 0, 1, self.where(x < 0, -1, x)) if x.low < 0 else self.where(x > 0, 1, x)

    def round_half_away(self, x: Expr) -> Expr:
        if max(-x.low, x.high) > EXACT_LIMIT:
            return Expr("tinycc_round_half_away({0})", (x,), x.dtype, x.low - 1, x.high + 1, 12)
        low, high = (int(fixed_point.round_half_away(bound)) for bound in (x.low, x.high))
        # Clamps cost less after the rounding, where they also catch NaN.
        while x.template.startswith(("tinycc_maximum", "tinycc_minimum")) and x.operands[1].constant is not None:
            x = x.operands[0]
        return self.clip(Expr.of(DType.INT32, "tinycc_nearest({0})", x, cost=10), low, high).like(DType.FLOAT32)

    def fmod(self, a: Any, b: Any) -> Expr:
        dtype, a, b = promote(a, b)
        if dtype.is_float:
            return _float_call("fmod", 60, a, b)
        return self.where(self.equal(b, 0), 0, a - self._quotient(a, b) * b)

    def mod(self, a: Any, b: Any) -> Expr:
        dtype, a, b = promote(a, b)
        if dtype.is_float:
            return _float_call("mod", 70, a, b)
        rest = self.fmod(a, b)
        return self.where(self._opposes(rest, b), rest + b, rest)

    def floor_divide(self, a: Any, b: Any) -> Expr:
        dtype, a, b = promote(a, b)
        if dtype.is_float:
            return _float_call("floor_divide", 100, a, b)
        return self._quotient(a, b) - self._opposes(self.fmod(a, b), b)

    def _opposes(self, rest: Expr, divisor: Expr) -> Expr:
        return ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))

    def _quotient(self, a: Expr, b: Expr) -> Expr:
        """Rounded toward zero."""
        if a.storage == b.storage == DType.INT32 and (a.dtype != DType.INT64 or a.low > DType.INT32.bounds[0]):
            return self.cast(Expr.of(DType.INT32, "tinycc_quotient({0}, {1})", a, b, cost=12), a.dtype)
        return Expr.of(DType.INT64, "tinycc_quotient64({0}, {1})", a, b, cost=800)

    def high_multiply(self, a: Any, b: Any) -> Expr:
        a, b = (self.cast(x, DType.INT32) for x in (a, b))
        corners = fixed_point.high_multiply(np.array([[a.low], [a.high]]), np.array([b.low, b.high]))
        result = Expr("tinycc_high_multiply({0}, {1})", (a, b), DType.INT64, int(corners.min()), int(corners.max()), 5)
        least, greatest = DType.INT32.bounds
        if a.low == b.low == least:  # The one product that does not fit.
            return self.where(self.equal(a, least) & self.equal(b, least), greatest, result)
        return result

    def negative_mask(self, x: Expr) -> Expr:
        """-1 where `x` is negative, and 0 elsewhere."""
        return x >> 63 if x.low < 0 else lift(0)

    def rounding_shift(self, value: Any, count: Any) -> Expr:
        """By a count that is not a constant, it is a shift of 32 bits."""
        x, bits = self.widen(value), self.widen(count)
        if bits.constant is not None:
            return (x + (1 << int(bits.constant) - 1) + self.negative_mask(x)) >> bits if bits.constant else x
        x, bits = self.cast(x, DType.INT32), self.cast(self.clip(bits, 0, 31), DType.INT32)
        return Expr("tinycc_rounding_shift({0}, {1})", (x, bits), DType.INT64, min(x.low, 0), max(x.high, 0), 8)

    def rescale(self, value: Any, multiplier: Multiplier) -> Expr:
        (mantissa, shift), x = map(int, multiplier), self.widen(value)
        raised, doubled = x * (1 << max(shift, 0)), x * (2 << max(shift, 0))
        if not raised.fits(DType.INT32):
            return self.widen(Expr.of(DType.INT32, f"tinycc_rescale_long({{0}}, {mantissa}, {shift})", x, cost=12))
        high = self.high_multiply(raised, mantissa)
        if mantissa == 1 << 30:  # A half.
            high = x * (1 << shift - 1) if shift > 0 else (x + 1) >> 1
        elif doubled.fits(DType.INT32):
            high = Expr(f"tinycc_rounded_high_word({{0}}, {mantissa})", (doubled,), high.dtype, high.low, high.high)
        return self.rounding_shift(high, max(-shift, 0))


def _to_int64(x: Expr) -> Expr:
    return Expr.of(DType.INT64, "tinycc_to_int64({0})", x, cost=20)


def _float_call(name: str, cost: float, *operands: Any) -> Expr:
    slots = ", ".join(f"{{{index}}}" for index in range(len(operands)))
    return Expr.of(DType.FLOAT32, f"tinycc_{name}({slots})", *(lift(x, DType.FLOAT32) for x in operands), cost=cost)


def _extreme(choose: Callable[[float, float], float], left: Any, right: Any) -> Expr:
    """NaN in either operand gives NaN."""
    dtype, a, b = promote(left, right)
    if a.constant is not None:
        a, b = b, a
    low, high = choose(a.low, b.low), choose(a.high, b.high)
    a_wins = a.low >= b.high if choose is max else a.high <= b.low
    if a_wins and (b.constant is not None or not dtype.is_float):
        return a
    if a.storage == b.storage == DType.INT32:
        return Expr(_INTEGER_MAX if choose is max else _INTEGER_MIN, (a, b), dtype, low, high, 2)
    if dtype.is_float:
        return Expr(f"tinycc_{choose.__name__}imum({{0}}, {{1}})", (a, b), dtype, low, high, 4)
    template = f"{{0}} {'<' if choose is max else '>'} {{1}} ? {{1}} : {{0}}"
    return Expr(template, (a, b), dtype, low, high, 3).in_own_width()

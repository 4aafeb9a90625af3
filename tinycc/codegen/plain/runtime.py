"""The functions of runtime_c that plain kernels call. A cost counts the simple operations of one call."""

from collections.abc import Callable
from dataclasses import dataclass

from tinycc.kernel.expressions import Apply, Expr, Operand, lift
from tinycc.kernel.operators import FIXED_POINT_HEADER, Operator
from tinycc.kernel.to_c import PREFIX
from tinycc.kernel.types import FLOAT, INT32, INT64, UINT32, Type


@dataclass(frozen=True)
class RuntimeFunction:
    operator: Operator
    type: Type

    def __call__(self, *operands: Operand) -> Expr:
        return Apply(self.operator, tuple(map(lift, operands)), self.type)


def _defined_in(header: str) -> Callable[[str, int, Type, float], RuntimeFunction]:
    def declare(name: str, operands: int, type: Type, cost: float) -> RuntimeFunction:
        slots = ", ".join(f"{{{index}}}" for index in range(operands))
        return RuntimeFunction(Operator(f"{PREFIX}{name}({slots})", cost, header), type)

    return declare


_integer, _bytes = _defined_in(FIXED_POINT_HEADER), _defined_in("tinycc_bytes.h")
_float, _math = _defined_in("tinycc_float.h"), _defined_in("tinycc_math.h")

shift_left = _integer("shift_left", 2, INT32, 1)
high_word = _integer("high_word", 2, INT32, 1)
rounded_high_word = _integer("rounded_high_word", 2, INT32, 2)
high_multiply = _integer("high_multiply", 2, INT32, 5)
rounding_shift = _integer("rounding_shift", 2, INT32, 8)
rescale = _integer("rescale", 3, INT32, 14)
rescale_down = _integer("rescale_down", 3, INT32, 8)
rescale_positive = _integer("rescale_positive", 3, INT32, 6)
rescale_long = _integer("rescale_long", 3, INT32, 20)
rescale_wide = _integer("rescale_wide", 3, INT32, 12)
rescale_wide_saturating = _integer("rescale_wide_saturating", 3, INT32, 20)
average = _integer("average", 2, INT32, 7)
quotient = _integer("quotient", 2, INT32, 12)
quotient64 = _integer("quotient64", 2, INT64, 800)

max_bytes = _bytes("max_bytes", 2, UINT32, 5)
add_even_bytes = _bytes("add_even_bytes", 2, UINT32, 1)
add_odd_bytes = _bytes("add_odd_bytes", 2, UINT32, 1)
byte_sum = _bytes("byte_sum", 3, INT32, 2)

infinity = _float("infinity", 0, FLOAT, 0)
nan = _float("nan", 0, FLOAT, 0)
opaque_float = _float("opaque_float", 1, FLOAT, 0)
fenced = _float("fenced", 1, FLOAT, 0)
bits = _float("bits", 1, UINT32, 1)
from_bits = _float("from_bits", 1, FLOAT, 1)
within = _float("within", 2, INT32, 2)
at_least = _float("at_least", 2, FLOAT, 3)
absolute = _float("abs", 1, FLOAT, 2)
equal = _float("equal", 2, INT32, 4)
less = _float("less", 2, INT32, 4)
greater = _float("greater", 2, INT32, 4)
maximum = _float("maximum", 2, FLOAT, 4)
minimum = _float("minimum", 2, FLOAT, 4)
larger = _float("larger", 2, FLOAT, 1.5)
divide = _float("divide", 2, FLOAT, 24)
from_half = _float("from_half", 1, FLOAT, 8)
from_finite_half = _float("from_finite_half", 1, FLOAT, 3)
to_half = _float("to_half", 1, INT32, 12)
to_int32 = _float("to_int32", 1, INT32, 5)
to_int64 = _float("to_int64", 1, INT64, 20)
from_int64 = _float("from_int64", 1, FLOAT, 20)
nearest = _float("nearest", 1, INT32, 10)
round_half_away = _float("round_half_away", 1, FLOAT, 12)
quantize = _float("quantize", 7, INT32, 16)

ratio = _math("ratio", 2, FLOAT, 14)
fmod = _math("fmod", 2, FLOAT, 60)
mod = _math("mod", 2, FLOAT, 70)
floor_divide = _math("floor_divide", 2, FLOAT, 100)

FLOAT_FUNCTIONS = {
    "cos": _math("cos", 1, FLOAT, 55),
    "erf": _math("erf", 1, FLOAT, 80),
    "exp": _math("exp", 1, FLOAT, 50),
    "floor": _float("floor", 1, FLOAT, 10),
    "log": _math("log", 1, FLOAT, 45),
    "logistic": _math("logistic", 1, FLOAT, 58),
    "power": _math("power", 2, FLOAT, 110),
    "round": _float("round", 1, FLOAT, 20),
    "sin": _math("sin", 1, FLOAT, 55),
    "sqrt": _math("sqrt", 1, FLOAT, 20),
    "tanh": _math("tanh", 1, FLOAT, 60),
}
"""Under NumPy's names, where it has one."""

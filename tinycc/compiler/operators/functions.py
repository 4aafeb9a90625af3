"""The table of elementwise functions. An entry is all that the interpreter, the back end and training need."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tinycc.compiler.namespace import Namespace, Tensor


@dataclass(frozen=True)
class Function:
    """`compute(xp, *operands)`; if it `takes_alpha`, the operator's `alpha` comes last.

    It has no Python branch on a value, so that it can be traced. Unless it takes `integers`, its operands are
    float or quantized.
    """

    arity: int
    compute: Callable[..., Tensor]
    integers: bool = False
    boolean: bool = False
    takes_alpha: bool = False


def _logistic(xp: Namespace, x: Tensor) -> Tensor:
    return 1.0 / (1.0 + xp.exp(-xp.maximum(x, -87.0)))


def _swish(xp: Namespace, x: Tensor) -> Tensor:
    """`_logistic` stops short of 0, which would show once it is multiplied by a huge `x`."""
    return x * xp.where(x < -87.0, 0.0, _logistic(xp, x))


def _softplus(xp: Namespace, x: Tensor) -> Tensor:
    return xp.maximum(x, 0.0) + xp.log(1.0 + xp.exp(-xp.abs(x)))


def _elu(xp: Namespace, x: Tensor, alpha: float) -> Tensor:
    return xp.where(x < 0.0, alpha * (xp.exp(xp.minimum(x, 0.0)) - 1.0), x)


def _gelu_tanh(xp: Namespace, x: Tensor) -> Tensor:
    return 0.5 * x * (1.0 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _atan2(xp: Namespace, y: Tensor, x: Tensor) -> Tensor:
    """The Taylor series of the angle to the nearest axis, halved twice, and then its reflections."""
    small, large = xp.minimum(xp.abs(y), xp.abs(x)), xp.maximum(xp.abs(y), xp.abs(x))
    tangent = xp.where(xp.equal(large, 0.0), large, small / large)
    for _ in range(2):
        tangent = tangent / (1.0 + xp.sqrt(1.0 + tangent * tangent))
    square = tangent * tangent
    angle = tangent * (4.0 - square * (4 / 3 - square * (4 / 5 - square * (4 / 7))))
    angle = xp.where(xp.abs(y) > xp.abs(x), math.pi / 2 - angle, angle)
    angle = xp.where(x < 0.0, math.pi - angle, angle)
    return xp.where(y < 0.0, -angle, angle)


def _truncated_div(xp: Namespace, a: Tensor, b: Tensor) -> Tensor:
    floor = xp.floor_divide(a, b)
    return xp.where(xp.equal(xp.fmod(a, b), xp.mod(a, b)), floor, floor + 1)


FUNCTIONS: dict[str, Function] = {
    # With a clamp this is ReLU and its kin; with another result type it quantizes, dequantizes or casts.
    "convert": Function(1, lambda xp, x: x, integers=True),
    "abs": Function(1, lambda xp, x: xp.abs(x), integers=True),
    "neg": Function(1, lambda xp, x: -x, integers=True),
    "sign": Function(1, lambda xp, x: xp.sign(x), integers=True),
    "square": Function(1, lambda xp, x: x * x, integers=True),
    "sqrt": Function(1, lambda xp, x: xp.sqrt(x)),
    "rsqrt": Function(1, lambda xp, x: 1.0 / xp.sqrt(x)),
    "exp": Function(1, lambda xp, x: xp.exp(x)),
    "log": Function(1, lambda xp, x: xp.log(x)),
    "sin": Function(1, lambda xp, x: xp.sin(x)),
    "cos": Function(1, lambda xp, x: xp.cos(x)),
    "erf": Function(1, lambda xp, x: xp.erf(x)),
    "floor": Function(1, lambda xp, x: xp.floor(x)),
    "ceil": Function(1, lambda xp, x: -xp.floor(-x)),
    "round": Function(1, lambda xp, x: xp.round(x)),
    "logistic": Function(1, _logistic),
    "tanh": Function(1, lambda xp, x: xp.tanh(x)),
    "swish": Function(1, _swish),
    "hard_swish": Function(1, lambda xp, x: x * xp.clip(x + 3.0, 0.0, 6.0) * (1 / 6)),
    "hard_sigmoid": Function(1, lambda xp, x, slope: xp.clip(x * slope + 0.5, 0.0, 1.0), takes_alpha=True),
    "leaky_relu": Function(1, lambda xp, x, slope: xp.where(x < 0.0, x * slope, x), takes_alpha=True),
    "elu": Function(1, _elu, takes_alpha=True),
    "selu": Function(1, lambda xp, x: 1.0507009873554805 * _elu(xp, x, 1.6732632423543772)),
    "gelu": Function(1, lambda xp, x: 0.5 * x * (1.0 + xp.erf(x * math.sqrt(0.5)))),
    "gelu_tanh": Function(1, _gelu_tanh),
    "softplus": Function(1, _softplus),
    "softsign": Function(1, lambda xp, x: x / (1.0 + xp.abs(x))),
    "mish": Function(1, lambda xp, x: x * xp.tanh(_softplus(xp, x))),
    "add": Function(2, lambda xp, a, b: a + b, integers=True),
    "sub": Function(2, lambda xp, a, b: a - b, integers=True),
    "mul": Function(2, lambda xp, a, b: a * b, integers=True),
    "div": Function(2, lambda xp, a, b: a / b),
    "div_sqrt": Function(2, lambda xp, a, b: a / xp.maximum(xp.sqrt(b), 1e-6)),
    "atan2": Function(2, _atan2),
    "pow": Function(2, lambda xp, a, b: xp.power(a, b)),
    "floor_div": Function(2, lambda xp, a, b: xp.floor_divide(a, b), integers=True),
    "floor_mod": Function(2, lambda xp, a, b: xp.mod(a, b), integers=True),
    "truncated_div": Function(2, _truncated_div, integers=True),
    "minimum": Function(2, lambda xp, a, b: xp.minimum(a, b), integers=True),
    "maximum": Function(2, lambda xp, a, b: xp.maximum(a, b), integers=True),
    "squared_difference": Function(2, lambda xp, a, b: (a - b) * (a - b), integers=True),
    "prelu": Function(2, lambda xp, x, slope: xp.where(x < 0.0, x * slope, x)),
    "equal": Function(2, lambda xp, a, b: xp.equal(a, b), integers=True, boolean=True),
    "not_equal": Function(2, lambda xp, a, b: xp.not_equal(a, b), integers=True, boolean=True),
    "less": Function(2, lambda xp, a, b: a < b, integers=True, boolean=True),
    "less_equal": Function(2, lambda xp, a, b: a <= b, integers=True, boolean=True),
    "greater": Function(2, lambda xp, a, b: a > b, integers=True, boolean=True),
    "greater_equal": Function(2, lambda xp, a, b: a >= b, integers=True, boolean=True),
    "logical_not": Function(1, lambda xp, x: xp.equal(x, 0), integers=True, boolean=True),
    "logical_and": Function(2, lambda xp, a, b: a & b, integers=True, boolean=True),
    "logical_or": Function(2, lambda xp, a, b: a | b, integers=True, boolean=True),
    "select": Function(3, lambda xp, condition, a, b: xp.where(condition, a, b), integers=True),
}

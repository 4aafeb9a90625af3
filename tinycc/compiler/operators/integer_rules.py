"""The elementwise functions that TFLM computes in integers, step for step.

A rule takes stored integers, widened, and returns the stored result before it is clamped. It is written against
`xp`, so the back end traces it into C. Functions with no rule are computed in float between the two scales.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from tinycc.compiler.fixed_point import Multiplier
from tinycc.compiler.namespace import NUMPY, Namespace, Tensor
from tinycc.compiler.operators import fixed_math, integer_activations
from tinycc.compiler.operators.base import Signature
from tinycc.compiler.operators.functions import FUNCTIONS
from tinycc.compiler.types import Array, DType, TensorType

Rule = Callable[[Namespace, Sequence[Tensor], Signature, float], Tensor]
Condition = Callable[[Signature], object]

# The bits that TFLM shifts operands left by, before it brings them to one scale.
BYTE_SUM_HEADROOM, INT16_SUM_HEADROOM, BYTE_SQUARE_HEADROOM, COMPARISON_HEADROOM = 20, 15, 7, 8


def _centred(operands: Sequence[Tensor], signature: Signature) -> list[Tensor]:
    return [x - type.zero_point for x, type in zip(operands, signature.inputs, strict=True)]


def _scaled(xp: Namespace, x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else xp.rescale(x, Multiplier.of(factor))


def _convert(xp: Namespace, operands: Sequence[Tensor], signature: Signature, alpha: float) -> Tensor:
    (x,), output = _centred(operands, signature), signature.output
    return _scaled(xp, x, signature.input.scale / output.scale) + output.zero_point


def _abs(xp: Namespace, operands: Sequence[Tensor], signature: Signature, alpha: float) -> Tensor:
    (x,), output = _centred(operands, signature), signature.output
    return _scaled(xp, xp.abs(x), signature.input.scale / output.scale) + output.zero_point


def _leaky_relu(xp: Namespace, operands: Sequence[Tensor], signature: Signature, alpha: float) -> Tensor:
    (x,), output, scale = _centred(operands, signature), signature.output, signature.input.scale
    below = _scaled(xp, x, scale * abs(alpha) / output.scale)
    return xp.where(x < 0, -below if alpha < 0 else below, _scaled(xp, x, scale / output.scale)) + output.zero_point


def _prelu(xp: Namespace, operands: Sequence[Tensor], signature: Signature, alpha: float) -> Tensor:
    above = _convert(xp, operands[:1], Signature(signature.inputs[:1], signature.outputs), alpha)
    return xp.where(operands[0] < signature.input.zero_point, _mul(xp, operands, signature, alpha), above)


def _on_common_scale(
    xp: Namespace, operands: Sequence[Tensor], signature: Signature, headroom: int
) -> tuple[list[Tensor], float]:
    """Both operands in one fine unit, and that unit."""
    common = 2 * max(type.scale for type in signature.inputs)
    pairs = zip(_centred(operands, signature), signature.inputs, strict=True)
    scaled = [_scaled(xp, x * (1 << headroom), type.scale / common) for x, type in pairs]
    return scaled, common / (1 << headroom)


def _sum(combine: Callable[[Tensor, Tensor], Tensor]) -> Rule:
    def rule(xp: Namespace, operands: Sequence[Tensor], signature: Signature, alpha: float) -> Tensor:
        output = signature.output
        if {type.scale for type in signature.inputs} == {output.scale}:
            return combine(*_centred(operands, signature)) + output.zero_point
        headroom = BYTE_SUM_HEADROOM if _all_bytes(signature) else INT16_SUM_HEADROOM
        (a, b), unit = _on_common_scale(xp, operands, signature, headroom)
        return _scaled(xp, combine(a, b), unit / output.scale) + output.zero_point

    return rule


def _squared_difference(xp: Namespace, operands: Sequence[Tensor], signature: Signature, alpha: float) -> Tensor:
    (a, b), unit = _on_common_scale(xp, operands, signature, BYTE_SQUARE_HEADROOM if _all_bytes(signature) else 0)
    return _scaled(xp, (a - b) * (a - b), unit * unit / signature.output.scale) + signature.output.zero_point


def _mul(xp: Namespace, operands: Sequence[Tensor], signature: Signature, alpha: float) -> Tensor:
    (a, b), output = _centred(operands, signature), signature.output
    return _scaled(xp, a * b, math.prod(type.scale for type in signature.inputs) / output.scale) + output.zero_point


def _quotient_factor(signature: Signature) -> float:
    a, b = signature.inputs
    return a.scale / (b.scale * signature.output.scale)


def _div(xp: Namespace, operands: Sequence[Tensor], signature: Signature, alpha: float) -> Tensor:
    """The dividend, shifted as far left as it goes, times the divisor's reciprocal. Dividing by zero saturates."""
    a, b = _centred(operands, signature)
    a, factor = xp.where(b < 0, -a, a), Multiplier.of(_quotient_factor(signature))
    mantissas, exponents = fixed_math.reciprocal(NUMPY, np.arange(256).clip(1))
    headrooms = np.array([31 - (~x if x < 0 else x).bit_length() for x in range(-255, 256)], np.int8)
    headroom = xp.widen(xp.take(headrooms, a + 255))
    quotient = xp.high_multiply(a << headroom, xp.take(mantissas.astype(np.int32), xp.abs(b)))
    bits = headroom + xp.take(exponents.astype(np.int8), xp.abs(b)) - factor.shift
    steps = xp.rounding_shift(xp.high_multiply(quotient, factor.mantissa), xp.minimum(bits, 31))
    return xp.where(xp.abs(b) < 1, a * 256, xp.where(bits > 31, 0, steps)) + signature.output.zero_point


def _div_sqrt(xp: Namespace, operands: Sequence[Tensor], signature: Signature, alpha: float) -> Tensor:
    """The last step of an int8 L2 normalization."""
    a, b = _centred(operands, signature)
    is_large = b >= 1 << 29
    mantissa, exponent = fixed_math.inverse_square_root(xp, xp.where(is_large, b >> 2, b))
    exponent = exponent + xp.where(is_large, 1, 0)
    product = xp.high_multiply(a << xp.maximum(7 - exponent, 0), mantissa)
    return xp.rounding_shift(product, xp.maximum(exponent - 7, 0))


def _rsqrt16(xp: Namespace, operands: Sequence[Tensor], signature: Signature, alpha: float) -> Tensor:
    (x,), output = operands, signature.output
    roots = integer_activations.inverse_root(xp, x)
    steps = _scaled(xp, roots, integer_activations.root_factor(signature.input.scale, output.scale))
    return xp.where(x > 0, steps, 1 << 16) + output.zero_point


def _on_stored(function: str) -> Rule:
    return lambda xp, operands, signature, alpha: FUNCTIONS[function].compute(xp, *operands)


def _comparison(function: str) -> Rule:
    def rule(xp: Namespace, operands: Sequence[Tensor], signature: Signature, alpha: float) -> Tensor:
        pairs = zip(_centred(operands, signature), signature.inputs, strict=True)
        reals = [_scaled(xp, x * (1 << COMPARISON_HEADROOM), type.scale) for x, type in pairs]
        return FUNCTIONS[function].compute(xp, *reals)

    return rule


def _tabulated(activation: Callable[[Array, float, float, float], Array]) -> Rule:
    @lru_cache(maxsize=1024)
    def table(x: TensorType, output: TensorType, alpha: float) -> Array:
        steps = activation(np.arange(-128, 128) - x.zero_point, x.scale, output.scale, alpha)
        return np.asarray(np.clip(steps + output.zero_point, -128, 127), np.int8)

    def rule(xp: Namespace, operands: Sequence[Tensor], signature: Signature, alpha: float) -> Tensor:
        return xp.widen(xp.take(table(signature.input, signature.output, alpha), operands[0] + 128))

    return rule


def _interpolated(activation: Callable[[Namespace, Tensor, float], Tensor]) -> Rule:
    return lambda xp, operands, signature, alpha: activation(xp, operands[0], signature.input.scale)


def _all_bytes(signature: Signature) -> bool:
    return all(type.dtype.itemsize == 1 for type in (*signature.inputs, signature.output))


def _int8(signature: Signature) -> bool:
    return all(type.dtype == DType.INT8 for type in (*signature.inputs, signature.output))


def _symmetric(signature: Signature) -> bool:
    """As in TFLM, only bytes have zero points. Less one, an int16 takes 17 bits, and products would overflow."""
    return all(type.dtype.itemsize == 1 or not type.zero_point for type in signature.inputs)


def _narrow(signature: Signature) -> bool:
    return _symmetric(signature) and all(type.dtype.itemsize <= 2 for type in signature.inputs)


def _alike(signature: Signature) -> bool:
    return all(type.same_elements(signature.output) for type in signature.inputs)


def _has_steps(type: TensorType, scale: float, zero_point: int) -> bool:
    return math.isclose(type.scale, scale, rel_tol=1e-3) and type.zero_point == zero_point


def _int8_to(scale: float, zero_point: int) -> Condition:
    return lambda signature: _int8(signature) and _has_steps(signature.output, scale, zero_point)


def _int16_to_unit(signature: Signature) -> bool:
    x, output = signature.input, signature.output
    return x.dtype == output.dtype == DType.INT16 and _has_steps(output, 2**-15, 0) and not x.zero_point and x.scale < 4


def _int16_root_fits(signature: Signature) -> bool:
    x, output = signature.input, signature.output
    is_int16 = x.dtype == output.dtype == DType.INT16 and _symmetric(signature)
    return is_int16 and math.sqrt(x.scale) * output.scale > 2**-29


def _normalizes(signature: Signature) -> bool:
    x, total = signature.inputs
    in_steps = x.dtype == signature.output.dtype == DType.INT8 and x.scale == total.scale == 1
    return in_steps and _has_steps(signature.output, 2**-7, 0)


def _divisible(signature: Signature) -> bool:
    return _int8(signature) and _quotient_factor(signature) < 2**22


def _hard_swish_fits(signature: Signature) -> bool:
    return _int8(signature) and signature.input.scale < 127 * signature.output.scale


def _comparable(signature: Signature) -> bool:
    return all(type.dtype == DType.INT8 and type.scale < 1 for type in signature.inputs)


_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")

_RULES: dict[str, list[tuple[Condition, Rule]]] = {
    "convert": [(lambda signature: True, _convert)],
    "abs": [(_narrow, _abs)],
    "leaky_relu": [(_narrow, _leaky_relu)],
    "prelu": [(_narrow, _prelu)],
    "add": [(_narrow, _sum(lambda a, b: a + b))],
    "sub": [(_narrow, _sum(lambda a, b: a - b))],
    "squared_difference": [(_narrow, _squared_difference)],
    "mul": [(_symmetric, _mul)],
    "div": [(_divisible, _div)],
    "div_sqrt": [(_normalizes, _div_sqrt)],
    "minimum": [(_alike, _on_stored("minimum"))],
    "maximum": [(_alike, _on_stored("maximum"))],
    "logistic": [
        (_int8_to(2**-8, -128), _tabulated(integer_activations.logistic8)),
        (_int16_to_unit, _interpolated(integer_activations.logistic16)),
    ],
    "tanh": [
        (_int8_to(2**-7, 0), _tabulated(integer_activations.tanh8)),
        (_int16_to_unit, _interpolated(integer_activations.tanh16)),
    ],
    "hard_swish": [(_hard_swish_fits, _tabulated(integer_activations.hard_swish8))],
    "rsqrt": [(_int8, _tabulated(integer_activations.rsqrt8)), (_int16_root_fits, _rsqrt16)],
    "elu": [(_int8, _tabulated(integer_activations.elu8))],
    **{function: [(_comparable, _comparison(function))] for function in _COMPARISONS},
}


def integer_rule(function: str, signature: Signature) -> Rule | None:
    types = signature.inputs if function in _COMPARISONS else (*signature.inputs, signature.output)
    if not all(type.quant for type in types):
        return None
    return next((rule for applies, rule in _RULES.get(function, []) if applies(signature)), None)

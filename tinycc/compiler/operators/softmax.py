"""Softmax, in float and in TFLM's fixed point."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tinycc.compiler.fixed_point import Multiplier, high_multiply, rescale, rounding_shift
from tinycc.compiler.namespace import Namespace, Tensor
from tinycc.compiler.operators.base import Banding, Operator, Signature, expect_operands, require, row_count
from tinycc.compiler.types import Array, DType, TensorType

DIFFERENCE_FRACTION_BITS = 26
SUM_INTEGER_BITS = 12
INT32_MAX = (1 << 31) - 1


@dataclass(frozen=True)
class Softmax(Operator):
    """`exp(beta * x)` over its sum along the last axis, or with `log` the logarithm of that."""

    mnemonic = "softmax"

    beta: float = 1.0
    log: bool = False

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (x,) = expect_operands(inputs, 1)
        require(x.rank > 0 and self.beta > 0, "it needs an axis and a positive beta")
        return (x,)

    def check(self, signature: Signature) -> None:
        x, output = signature.input, signature.output
        if x.dtype == DType.FLOAT32:
            super().check(signature)
        else:
            supported = x.dtype == DType.INT8 and x.quant and not self.log
            require(supported and output.dtype in (DType.INT8, DType.INT16), f"it cannot compute {signature}")
            least, greatest = output.dtype.bounds
            spans_unit = math.isclose(output.scale * (greatest - least + 1), 1, rel_tol=1e-3)
            require(spans_unit and output.zero_point == least, "its result must be quantized over [0, 1)")

    def exponentials(self, x: TensorType) -> Array:
        """For an 8-bit input: the exponential, with 31 binary places, of each distance below the row's maximum."""
        multiplier = Multiplier.of(min(self.beta * x.scale * (1 << DIFFERENCE_FRACTION_BITS), INT32_MAX))
        distances = np.arange(256)
        counted = distances <= math.floor(31 * 2.0 ** (DIFFERENCE_FRACTION_BITS - multiplier.shift))
        return np.where(counted, _exp_of_negative(rescale(-distances * counted, multiplier)), 0)

    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        (x,), output = operands, signature.output
        if output.dtype.is_float:
            shifted = (x - xp.max(x, axis=-1, keepdims=True)) * self.beta
            total = xp.sum(xp.exp(shifted), axis=-1, keepdims=True)
            return shifted - xp.log(total) if self.log else xp.exp(shifted) / total
        powers = self.exponentials(signature.input)[x.max(axis=-1, keepdims=True).astype(np.int64) - x]
        total = np.minimum(rounding_shift(powers, SUM_INTEGER_BITS).sum(axis=-1, keepdims=True), INT32_MAX)
        headroom = 32 - np.frexp(total)[1].astype(np.int64)
        reciprocal = _reciprocal_of_one_plus((total << headroom) - (1 << 31))
        bits = SUM_INTEGER_BITS - headroom + 31 - 8 * output.dtype.itemsize
        return np.clip(
            rounding_shift(high_multiply(reciprocal, powers), bits) + output.zero_point, *output.dtype.bounds
        )

    def banding(self, signature: Signature) -> Banding:
        return Banding.row_by_row(row_count(signature.input.shape), signature)


def _fixed(real: float, fraction_bits: int = 31) -> int:
    return round(real * (1 << fraction_bits))


def _exp_of_negative(x: Array) -> Array:
    """A Taylor series around -1/8 for the part of `x` within a quarter, and a factor for each higher bit."""
    quarter = 1 << (DIFFERENCE_FRACTION_BITS - 2)
    fraction = (x & (quarter - 1)) - quarter
    offset = (fraction << (31 - DIFFERENCE_FRACTION_BITS)) + _fixed(1 / 8)
    square = high_multiply(offset, offset)
    cube, fourth = high_multiply(square, offset), high_multiply(square, square)
    higher_terms = rounding_shift(high_multiply(rounding_shift(fourth, 2) + cube, _fixed(1 / 3)) + square, 1)
    centre = _fixed(math.exp(-1 / 8))
    result = centre + high_multiply(centre, offset + higher_terms)
    for exponent in range(-2, 5):
        has_bit = (fraction - x) & (1 << (DIFFERENCE_FRACTION_BITS + exponent))
        result = np.where(has_bit, high_multiply(result, _fixed(math.exp(-(2.0**exponent)))), result)
    return np.where(x == 0, INT32_MAX, result)


def _reciprocal_of_one_plus(x: Array) -> Array:
    """Three Newton-Raphson steps, for `x` in [0, 1)."""
    half_denominator = (x + INT32_MAX + 1) >> 1
    estimate = _fixed(48 / 17, 29) + high_multiply(half_denominator, _fixed(-32 / 17, 29))
    for _ in range(3):
        estimate += 4 * high_multiply(estimate, _fixed(1, 29) - high_multiply(half_denominator, estimate))
    return np.asarray(np.minimum(2 * estimate, INT32_MAX))

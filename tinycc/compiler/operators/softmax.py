"""Softmax, in float and in TFLM's fixed point."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from tinycc.compiler.fixed_point import Multiplier, high_multiply, rescale, rounding_shift
from tinycc.compiler.namespace import NUMPY, Namespace, Tensor
from tinycc.compiler.operators import fixed_math
from tinycc.compiler.operators.base import Banding, Operator, Signature, expect_operands, require, row_count
from tinycc.compiler.operators.fixed_math import INT32_MAX
from tinycc.compiler.types import Array, DType, Quantization, TensorType

DIFFERENCE_FRACTION_BITS = 26
SUM_INTEGER_BITS = 12
LOG_FRACTION_BITS = 4
INT16_REACH = 10.0
"""An int16 softmax takes every distance past this as this."""

_RESULTS = {
    (DType.INT8, DType.INT8, False): Quantization.per_tensor(2**-8, -128),
    (DType.INT8, DType.INT16, False): Quantization.per_tensor(2**-16, -32768),
    (DType.INT16, DType.INT16, False): Quantization.per_tensor(2**-15, 0),
    (DType.INT8, DType.INT8, True): Quantization.per_tensor(2**-LOG_FRACTION_BITS, 127),
}
"""By the input's type, the result's, and `log`."""


@dataclass(frozen=True)
class Softmax(Operator):
    """`exp(beta * x)` over its sum along the last axis, or with `log` the logarithm of that."""

    mnemonic = "softmax"

    beta: float = 1.0
    log: bool = False

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (x,) = expect_operands(inputs, 1)
        require(x.rank > 0 and 0 < self.beta < math.inf, "it needs an axis and a positive beta")
        return (x,)

    def result_quantization(self, input: DType, output: DType) -> Quantization | None:
        """The only one that the integer arithmetic yields, or `None` if there is none for those types."""
        return _RESULTS.get((input, output, self.log))

    def check(self, signature: Signature) -> None:
        x, output = signature.input, signature.output
        if x.dtype == DType.FLOAT32:
            super().check(signature)
            return
        quant = self.result_quantization(x.dtype, output.dtype)
        require(x.quant and quant, f"it cannot compute {signature}")
        assert quant
        (scale,), (zero_point,) = quant.scales, quant.zero_points
        fits = math.isclose(output.scale, scale, rel_tol=1e-3) and output.zero_point == zero_point
        require(fits, f"its result must have the scale {scale} and the zero point {zero_point}")

    def differences(self, x: TensorType) -> tuple[Array, Array]:
        """For an 8-bit input: each distance below the row's maximum, negated and scaled, and whether it counts."""
        multiplier = Multiplier.of(min(self.beta * x.scale * (1 << DIFFERENCE_FRACTION_BITS), INT32_MAX))
        distances = np.arange(256)
        counted = distances <= math.floor(31 * 2.0 ** (DIFFERENCE_FRACTION_BITS - multiplier.shift))
        return rescale(-distances * counted, multiplier), counted

    def exponentials(self, x: TensorType) -> Array:
        """For an 8-bit input: the exponential, with 31 binary places, of each distance below the row's maximum."""
        differences, counted = self.differences(x)
        return np.where(counted, fixed_math.exp_of_negative(differences, DIFFERENCE_FRACTION_BITS), 0)

    def log_share(self, xp: Namespace, distance: Tensor, log_total: Tensor, x: TensorType) -> Tensor:
        """An 8-bit log-softmax's result. `log_total` is the `logarithm` of the same sum that softmax divides by."""
        differences, counted = self.differences(x)
        least = -(16 << DIFFERENCE_FRACTION_BITS)
        table = np.where(counted, np.maximum(differences, least), least).astype(np.int32)
        steps = xp.rounding_shift(xp.take(table, distance) - log_total, DIFFERENCE_FRACTION_BITS - LOG_FRACTION_BITS)
        return xp.clip(steps + 127, -128, 127)

    def int16_power(self, xp: Namespace, distance: Tensor, x: TensorType) -> Tensor:
        """The exponential, with 15 binary places, of a distance below the row's maximum."""
        # Both factors are held where the result has long saturated, so that a coarse scale cannot overflow.
        multiplier = self.int16_multiplier(x)
        held = xp.minimum(distance, max(1, (1 << 30) >> max(multiplier.shift, 0)))
        return self.int16_power_at(xp, xp.rescale(-held, multiplier))

    def int16_multiplier(self, x: TensorType) -> Multiplier:
        return Multiplier.of(min(x.scale * self.beta / (INT16_REACH / 65535), 1 << 16))

    @staticmethod
    def int16_power_at(xp: Namespace, position: Tensor) -> Tensor:
        """`position` is a negated distance times the `int16_multiplier`."""
        return fixed_math.read_curve(xp, _int16_curves()[0], position + 32767)

    @staticmethod
    def log_total(xp: Namespace, total: Tensor, x: TensorType) -> Tensor:
        """For an 8-bit input: the logarithm of a row's sum, with `DIFFERENCE_FRACTION_BITS` binary places."""
        total, dropped = _in_32_bits(xp, total, x.shape[-1] << 31 - SUM_INTEGER_BITS)
        return fixed_math.logarithm(xp, total) + dropped * fixed_math.fixed(math.log(2), DIFFERENCE_FRACTION_BITS)

    @staticmethod
    def int8_divisor(xp: Namespace, total: Tensor, signature: Signature) -> tuple[Tensor, Tensor]:
        """From a row's sum, `factor` and `bits`: a result is `rounding_shift(high_multiply(power, factor), bits)`."""
        total, dropped = _in_32_bits(xp, total, signature.input.shape[-1] << 31 - SUM_INTEGER_BITS)
        factor, exponent = fixed_math.reciprocal(xp, total)
        return factor, exponent + dropped + (SUM_INTEGER_BITS - 8 * signature.output.dtype.itemsize)

    @staticmethod
    def int16_divisor(xp: Namespace, total: Tensor, x: TensorType) -> tuple[Tensor, Tensor]:
        """From the sum of a row's powers, `factor` and `bits`: a result is `rounding_shift(power * factor, bits)`."""
        total, dropped = _in_32_bits(xp, total, x.shape[-1] << 15)
        scaled, shift = fixed_math.normalize(xp, total)
        excess = (((scaled >> 13) + 1) >> 1) - (3 << 15)
        return fixed_math.read_curve(xp, _int16_curves()[1], excess), 30 - shift + dropped

    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        (x,), output = operands, signature.output
        if output.dtype.is_float:
            shifted = (x - xp.max(x, axis=-1, keepdims=True)) * self.beta
            total = xp.sum(xp.exp(shifted), axis=-1, keepdims=True)
            return shifted - xp.log(total) if self.log else xp.exp(shifted) / total
        distances = x.max(axis=-1, keepdims=True).astype(np.int64) - x
        integer = self._of_int16 if signature.input.dtype == DType.INT16 else self._of_int8
        return np.clip(integer(distances, signature), *output.dtype.bounds)

    def _of_int8(self, distances: Array, signature: Signature) -> Tensor:
        powers = self.exponentials(signature.input)[distances]
        total = rounding_shift(powers, SUM_INTEGER_BITS).sum(axis=-1, keepdims=True)
        if self.log:
            return self.log_share(NUMPY, distances, self.log_total(NUMPY, total, signature.input), signature.input)
        factor, bits = self.int8_divisor(NUMPY, total, signature)
        return rounding_shift(high_multiply(factor, powers), bits) + signature.output.zero_point

    def _of_int16(self, distances: Array, signature: Signature) -> Tensor:
        powers = self.int16_power(NUMPY, distances, signature.input)
        factor, bits = self.int16_divisor(NUMPY, powers.sum(axis=-1, keepdims=True), signature.input)
        return rounding_shift(powers * factor, bits)

    def banding(self, signature: Signature) -> Banding:
        return Banding.row_by_row(row_count(signature.input.shape), signature)


def _in_32_bits(xp: Namespace, total: Tensor, greatest: int) -> tuple[Tensor, Tensor]:
    """A sum of at most `greatest`, shifted right if it is one that wraps in TFLM, and the bits that were dropped."""
    excess = greatest.bit_length() - 31
    if excess <= 0:
        return total, 0
    is_long = total > INT32_MAX
    return xp.where(is_long, total >> excess, xp.minimum(total, INT32_MAX)), xp.where(is_long, excess, 0)


@cache
def _int16_curves() -> tuple[Array, Array]:
    """`exp(x)` over [-INT16_REACH, 0], and `1 / (1 + x)` over [0, 1]."""
    return (
        fixed_math.sample_curve(lambda x: np.exp(x.astype(np.float64)), INT16_REACH / 65535, 32767),
        fixed_math.sample_curve(lambda x: 1 / (1 + x), 1 / 65535, -32768),
    )

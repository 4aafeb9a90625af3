"""TFLM's integer activations: whole tables for int8, and one interpolated curve for int16."""

import math
from functools import cache

import numpy as np

from tinycc.compiler.fixed_point import Multiplier, rescale, round_half_away, rounding_shift
from tinycc.compiler.namespace import NUMPY, Namespace, Tensor
from tinycc.compiler.operators import fixed_math
from tinycc.compiler.operators.fixed_math import INT32_MAX
from tinycc.compiler.types import Array

ARGUMENT_FRACTION_BITS, ROOT_FRACTION_BITS = 27, 20
LOGISTIC_EXACT_POWERS, TANH_EXACT_POWERS = (-12,), (-12, -11)
LOGISTIC_SAMPLES_PER_UNIT = 24


def logistic8(x: Array, scale: float, output_scale: float, alpha: float) -> Array:
    """Like all the int8 activations, it maps steps from the input's zero point to steps from the result's."""
    argument, saturated = _argument(x, scale)
    upper = fixed_math.one_over_one_plus(NUMPY, fixed_math.exp_of_negative(argument, ARGUMENT_FRACTION_BITS))
    result = np.select([argument == 0, x > 0], [1 << 30, upper], INT32_MAX - upper)
    return np.where(saturated, np.where(x > 0, 256, 0), rounding_shift(result, 23))


def tanh8(x: Array, scale: float, output_scale: float, alpha: float) -> Array:
    argument, saturated = _argument(x, scale)
    power = fixed_math.exp_of_negative(argument, ARGUMENT_FRACTION_BITS - 1)
    magnitude = rounding_shift(4 * (fixed_math.two_over_one_plus(NUMPY, power) - (1 << 29)), 24)
    return np.asarray(np.sign(x) * np.select([saturated, argument == 0], [128, 0], magnitude))


def _argument(x: Array, scale: float) -> tuple[Array, Array]:
    """Minus the magnitude of `x` in fixed point, and where that is too large to matter."""
    multiplier = Multiplier.of(scale * (1 << ARGUMENT_FRACTION_BITS))
    radius = max(math.floor(15 * 2.0 ** (ARGUMENT_FRACTION_BITS - multiplier.shift)), 1)
    saturated = np.abs(x) >= radius
    return -np.abs(rescale(x * ~saturated, multiplier)), saturated


def hard_swish8(x: Array, scale: float, output_scale: float, alpha: float) -> Array:
    fine_scale, x = scale / 128, x * 128

    def times(x: Array, multiplier: Multiplier) -> Array:
        return np.asarray((x * min((multiplier.mantissa + (1 << 15)) >> 16, 32767) + (1 << 14)) >> 15)

    def shift_left(x: Array, bits: int) -> Array:
        return np.asarray(np.clip(x << min(bits, 16), -32768, 32767))

    to_ramp = Multiplier.of(fine_scale / (3 / 32768))
    if to_ramp.shift > 0:
        ramp = shift_left(times(shift_left(x, to_ramp.shift - 1), to_ramp), 1)
    else:
        ramp = rounding_shift(times(x, to_ramp), -to_ramp.shift)
    to_output = Multiplier.of(fine_scale / output_scale)
    product = ((ramp + (1 << 15)) >> 1) * times(x, to_output)
    return rounding_shift(np.sign(product) * (np.abs(product) >> 15), -to_output.shift)


def rsqrt8(x: Array, scale: float, output_scale: float, alpha: float) -> Array:
    return np.where(x > 0, rescale(inverse_root(NUMPY, x), Multiplier.of(root_factor(scale, output_scale))), 256)


def inverse_root(xp: Namespace, x: Tensor) -> Tensor:
    """Of a positive int16, with `ROOT_FRACTION_BITS` binary places, of which the last may be 1.25 off."""
    mantissa, exponent = fixed_math.inverse_square_root(xp, x)
    return xp.rounding_shift(mantissa, 31 - ROOT_FRACTION_BITS + exponent)


def root_factor(scale: float, output_scale: float) -> float:
    """From `inverse_root` to the result's steps."""
    return 2.0**-ROOT_FRACTION_BITS / (math.sqrt(scale) * output_scale)


def elu8(x: Array, scale: float, output_scale: float, alpha: float) -> Array:
    real = x.astype(np.float32) * scale
    result = np.where(x < 0, alpha * (np.exp(np.minimum(real, 0), dtype=np.float64).astype(np.float32) - 1), real)
    return round_half_away(np.clip(result * (1 / np.float32(output_scale)), -256, 256))


def logistic16(xp: Namespace, x: Tensor, scale: float) -> Tensor:
    return logistic16_at(xp, _curve_position(x, *curve_factor(scale, LOGISTIC_EXACT_POWERS)))


def logistic16_at(xp: Namespace, x: Tensor) -> Tensor:
    upper = _read_logistic(xp, x, 9, 32767 << 10)
    return xp.where(x >= 0, upper + (1 << 9), ((1 << 25) + (1 << 9) - 1) - upper) >> 10


def tanh16(xp: Namespace, x: Tensor, scale: float) -> Tensor:
    return tanh16_at(xp, _curve_position(x, *curve_factor(scale, TANH_EXACT_POWERS)))


def tanh16_at(xp: Namespace, x: Tensor) -> Tensor:
    magnitude = _read_logistic(xp, x, 8, 65535 << 8) - (1 << 23)
    return xp.where(x >= 0, magnitude + (1 << 7), ((1 << 7) - 1) - magnitude) >> 8


def curve_factor(scale: float, exact_powers: tuple[int, ...]) -> tuple[int, int]:
    """A position's factor and its binary places. A scale very near one of `exact_powers` is taken for it."""
    power = math.log2(scale)
    if round(power) in exact_powers and abs(power - round(power)) < 1e-3:
        scale = 2.0 ** round(power)
    real, bits = scale * 512 * LOGISTIC_SAMPLES_PER_UNIT, 0
    while real <= 32767 / 2 and bits < 30:
        real, bits = real * 2, bits + 1
    return int(real), bits


def _curve_position(x: Tensor, factor: int, bits: int) -> Tensor:
    """In 512ths of the distance between two samples."""
    if factor % (1 << bits) == 0:
        return x * (factor >> bits)
    return (x * factor + (1 << (bits - 1))) >> bits


def _read_logistic(xp: Namespace, x: Tensor, bits: int, saturated: int) -> Tensor:
    magnitude, last = xp.abs(x), len(_logistic_curve()) - 1
    index = xp.minimum(magnitude >> bits, last - 1)
    base, following = (xp.widen(xp.take(_logistic_curve(), index + offset)) + (1 << 15) for offset in (0, 1))
    between = (base << bits) + (magnitude & ((1 << bits) - 1)) * (following - base)
    return xp.where(magnitude < last << bits, between, saturated)


@cache
def _logistic_curve() -> Array:
    """The logistic less a half, with 16 binary places. Each sample is moved to halve the error midway to the next."""
    exact = 65536 / (1 + np.exp(-np.arange(513) / (2 * LOGISTIC_SAMPLES_PER_UNIT))) - 32768
    samples, midway, following = exact[:-1:2], exact[1::2], exact[2::2]
    curve = np.round(samples - ((samples + following) / 2 - midway) / 2).astype(np.int16)
    curve[-1] = 32767
    return np.asarray(curve)

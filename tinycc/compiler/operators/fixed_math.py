"""TFLM's exponential, reciprocal, logarithm and inverse square root, in 32-bit fixed point.

Those that take `xp` stay within 32 bits and have no branch on a value, so the back end can trace them.
"""

import math
from collections.abc import Callable

import numpy as np

from tinycc.compiler.fixed_point import high_multiply, round_half_away, rounding_shift
from tinycc.compiler.namespace import Namespace, Tensor
from tinycc.compiler.types import Array

INT32_MAX = (1 << 31) - 1
CURVE_STEP_BITS = 7
"""An int16 curve has a sample every `2**CURVE_STEP_BITS` inputs."""


def fixed(real: float, fraction_bits: int = 31) -> int:
    return round(real * (1 << fraction_bits))


def normalize(xp: Namespace, x: Tensor, bits: int = 31, stride: int = 1) -> tuple[Tensor, Tensor]:
    """A positive `x` shifted left by as many times `stride` as leaves it below `2**bits`, and that shift."""
    shift = 0
    for amount in (16, 8, 4, 2, 1):
        if amount >= stride:
            step = xp.where(x < 1 << (bits - amount), amount, 0)
            x, shift = x << step, shift + step
    return x, shift


def exp_of_negative(x: Array, fraction_bits: int) -> Array:
    """With 31 binary places: a Taylor series for the part of `x` within a quarter, and a factor for each higher bit."""
    quarter = 1 << (fraction_bits - 2)
    fraction = (x & (quarter - 1)) - quarter
    offset = (fraction << (31 - fraction_bits)) + fixed(1 / 8)
    square = high_multiply(offset, offset)
    cube, fourth = high_multiply(square, offset), high_multiply(square, square)
    higher_terms = rounding_shift(high_multiply(rounding_shift(fourth, 2) + cube, fixed(1 / 3)) + square, 1)
    centre = fixed(math.exp(-1 / 8))
    result = centre + high_multiply(centre, offset + higher_terms)
    for exponent in range(-2, 31 - fraction_bits):
        has_bit = (fraction - x) & (1 << (fraction_bits + exponent))
        result = np.where(has_bit, high_multiply(result, fixed(math.exp(-(2.0**exponent)))), result)
    return np.where(x == 0, INT32_MAX, result)


def two_over_one_plus(xp: Namespace, x: Tensor) -> Tensor:
    """With 29 binary places, for `x` in [0, 1) with 31: three Newton-Raphson steps."""
    half_denominator = (x >> 1) + (1 << 30)
    estimate = xp.high_multiply(half_denominator, fixed(-32 / 17, 29)) + fixed(48 / 17, 29)
    for _ in range(3):
        error = fixed(1, 29) - xp.high_multiply(half_denominator, estimate)
        estimate = estimate + xp.high_multiply(estimate, error) * 4
    return estimate


def one_over_one_plus(xp: Namespace, x: Tensor) -> Tensor:
    """Both with 31 binary places."""
    return _saturating_double(xp, two_over_one_plus(xp, x))


def reciprocal(xp: Namespace, x: Tensor) -> tuple[Tensor, Tensor]:
    """A mantissa and an exponent: `1 / x` is `mantissa / 2**(31 + exponent)`."""
    scaled, shift = normalize(xp, x)
    return one_over_one_plus(xp, (scaled - (1 << 30)) * 2), 30 - shift


def logarithm(xp: Namespace, x: Tensor) -> Tensor:
    """With 26 binary places, for `x` of at least 1 with 19: a power of root two, and a Padé fraction for the rest."""
    root_half, fourth_root = fixed(math.sqrt(0.5)), 2**0.25
    scaled, shift = normalize(xp, x)
    _, other_shift = normalize(xp, xp.high_multiply(x, root_half))
    rest = xp.minimum(
        _saturating_double(xp, xp.high_multiply(scaled, root_half)), xp.where(other_shift > shift, INT32_MAX, scaled)
    )
    quarters = xp.maximum(45 - 4 * shift, 47 - 4 * other_shift)
    centre = fixed(1 / fourth_root)
    distance = (rest - centre) * 2
    mean = ((rest - centre + 1) >> 1) + centre
    square = xp.high_multiply(distance, distance)
    cubic = xp.high_multiply(xp.high_multiply(distance, square), fixed(11 / 240 * fourth_root))
    numerator = xp.high_multiply(distance, rest) + cubic
    factor = distance + xp.high_multiply(square, fixed(fourth_root / 20)) + fixed(2 / fourth_root - fourth_root)
    denominator = xp.high_multiply(mean, factor) + xp.high_multiply(distance, fixed(fourth_root / 4))
    fraction = xp.high_multiply(xp.rounding_shift(numerator, 6), one_over_one_plus(xp, denominator))
    return (xp.high_multiply(quarters * (1 << 23), fixed(math.log(2))) + fraction) * 2


def inverse_square_root(xp: Namespace, x: Tensor) -> tuple[Tensor, Tensor]:
    """A mantissa and an exponent, as `reciprocal` gives, for `x` below `2**29`. It takes 0 for 1."""
    scaled, shift = normalize(xp, xp.clip(x, 2, (1 << 29) - 1), 29, 2)
    half, estimate = xp.rounding_shift(scaled >> 1, 1), fixed(1, 28)
    for _ in range(5):
        cube = xp.high_multiply(xp.high_multiply(estimate, estimate), estimate)
        cube = xp.where(cube < 1 << 25, xp.minimum(cube, (1 << 25) - 1) * 64, INT32_MAX)
        estimate = (xp.high_multiply(estimate, fixed(1.5, 28)) - xp.high_multiply(half, cube)) * 8
    exponent = 11 - (shift >> 1)
    mantissa = xp.high_multiply(estimate, fixed(math.sqrt(0.5))) << xp.maximum(-exponent, 0)
    return xp.where(x > 1, mantissa, INT32_MAX), xp.where(x > 1, xp.maximum(exponent, 0), 0)


def sample_curve(function: Callable[[Array], Array], scale: float, zero_point: int) -> Array:
    """513 samples with 15 binary places over an int16 input, each moved to halve the error midway to the next."""
    single = np.float32
    least, greatest = (single(scale) * single(end - zero_point) for end in (-32768, 32767))
    step = (greatest - least) / single(512)
    unit = single(2) / single(65535)
    gain = single(65536) / (unit * single(32767) + unit * single(32768))
    points = least + np.arange(513, dtype=single) * step
    exact = function(points).astype(single) * gain
    samples, midway = round_half_away(exact), round_half_away(function(points + step / 2).astype(single) * gain)
    error = round_half_away((exact[1:] + samples[:-1]) / 2) - midway[:-1]
    samples[:-1] -= round_half_away(error / 2)
    return np.asarray(np.clip(samples, -32768, 32767), np.int16)


def read_curve(xp: Namespace, curve: Array, x: Tensor) -> Tensor:
    """Between the two nearest samples. `x` saturates to int16."""
    x = xp.clip(x, -32768, 32767) + 32768
    base, following = (xp.widen(xp.take(curve, (x >> CURVE_STEP_BITS) + offset)) for offset in (0, 1))
    fraction = x & ((1 << CURVE_STEP_BITS) - 1)
    return base + (((following - base) * fraction + (1 << (CURVE_STEP_BITS - 1))) >> CURVE_STEP_BITS)


def _saturating_double(xp: Namespace, x: Tensor) -> Tensor:
    return xp.where(x < 1 << 30, xp.minimum(x, (1 << 30) - 1) * 2, INT32_MAX)

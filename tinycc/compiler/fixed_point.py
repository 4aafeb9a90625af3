"""TFLM's integer arithmetic, on int64 arrays. It gives TFLM's bits, but stays right where TFLM's 32 bits wrap."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tinycc.compiler.types import Array, DType, TensorType

Clamp = tuple[float, float]
NO_CLAMP: Clamp = (-math.inf, math.inf)
GREATEST_SHIFT, GREATEST_WIDE_SHIFT = 30, 14
"""Past these, TFLM's `rescale` and `rescale_wide` are undefined."""
LONG_LIMIT, WIDE_LIMIT = (1 << 62) - 1, 1 << 48
"""`rescale` and `rescale_wide` hold their operands within these. Any multiplier but 0 saturates a result there."""


class Multiplier(NamedTuple):
    """The real factor `mantissa * 2**(shift - 31)`. Both fields are integers, or arrays of one per channel."""

    mantissa: Any
    shift: Any

    @classmethod
    def of(cls, real: float | Array, wide: bool = False) -> "Multiplier":
        """For `rescale`, or for `rescale_wide`. A factor that is too large for it is held at the largest it takes.

        The result's whole range is then a few steps of the operand, as when it was always zero in calibration.
        """
        greatest = (1 - 2.0**-31) * 2.0 ** (GREATEST_WIDE_SHIFT if wide else GREATEST_SHIFT)
        fraction, shift = np.frexp(np.minimum(np.asarray(real, np.float64), greatest))
        mantissa = round_half_away(fraction * 2.0**31).astype(np.int64)
        carried = mantissa == 1 << 31
        mantissa, shift = mantissa >> carried, shift.astype(np.int64) + carried
        representable = shift >= -31
        mantissa, shift = mantissa * representable, shift * representable
        return cls(mantissa, shift) if np.ndim(real) else cls(int(mantissa), int(shift))


def round_half_away(x: Any) -> Array:
    whole = np.trunc(x)
    return np.asarray(whole + np.sign(x) * (np.abs(x - whole) >= 0.5))


def high_multiply(a: Any, b: Any) -> Array:
    """The high word of `2 * a * b`, rounded half up and saturated."""
    return np.asarray(np.minimum((np.asarray(a, np.int64) * b + (1 << 30)) >> 31, (1 << 31) - 1))


def rounding_shift(x: Any, bits: Any) -> Array:
    """`x / 2**bits`, rounded half away from zero."""
    half = (np.int64(1) << bits) >> 1
    raised = x + half
    raised -= (x < 0) if half.all() else (x < 0) & (half > 0)
    raised >>= bits
    return np.asarray(raised)


def rescale(x: Any, multiplier: Multiplier) -> Array:
    """A value times a multiplier, rounded twice, and saturated to 32 bits."""
    left, right = np.maximum(multiplier.shift, 0), np.maximum(-multiplier.shift, 0)
    x = np.asarray(x, np.int64)
    if x.size and not left.any() and x.min() > -(1 << 31) and x.max() < 1 << 31:  # As usual, nothing can overflow.
        high = x * multiplier.mantissa
        high += 1 << 30
        high >>= 31
        return rounding_shift(high, right)
    raised = np.clip(x, -(LONG_LIMIT >> left), LONG_LIMIT >> left) << left
    # The whole product would not fit 64 bits, so the bits above the lowest 31 are multiplied apart.
    high = (raised >> 31) * multiplier.mantissa + high_multiply(raised & 0x7FFFFFFF, multiplier.mantissa)
    return np.asarray(np.clip(rounding_shift(high, right), *DType.INT32.bounds))


def wide_multiplier(multiplier: Multiplier) -> tuple[Array, Array]:
    """A multiplier cut to 16 bits: its mantissa, and how far the product is shifted right."""
    return np.minimum((multiplier.mantissa + (1 << 15)) >> 16, 0x7FFF), np.asarray(15 - multiplier.shift)


def rescale_wide(x: Any, multiplier: Multiplier) -> Array:
    """The rule of int16 layers with an int64 bias: times a `wide_multiplier`, rounded once, saturated to 32 bits."""
    mantissa, bits = wide_multiplier(multiplier)
    product = np.clip(np.asarray(x, np.int64), -WIDE_LIMIT, WIDE_LIMIT) * mantissa
    return np.asarray(np.clip((product + (np.int64(1) << (bits - 1))) >> bits, *DType.INT32.bounds))


def can_overflow(reach: Any, multiplier: Multiplier, wide: bool = False) -> bool:
    """Whether rescaling a value of magnitude `reach` needs more bits than TFLM gives it."""
    reach = np.asarray(reach, np.float64)
    if wide:
        return bool(np.any((reach >= WIDE_LIMIT) | (np.ldexp(reach, multiplier.shift) >= 1 << 31)))
    return bool(np.any(np.ldexp(reach, np.maximum(multiplier.shift, 0)) >= 1 << 31))


def quantize(real: Any, type: TensorType) -> Array:
    """Real numbers as the elements of `type`."""
    if type.quant is None:
        return np.asarray(real).astype(type.dtype.numpy)
    scales, zero_points = type.quant.broadcast(np.ndim(real))
    with np.errstate(over="ignore", invalid="ignore"):
        stored = round_half_away(np.asarray(real, np.float32) / scales) + zero_points
    least, greatest = type.dtype.bounds
    # The greatest int64 is no float, and would round up to one that overflows.
    return np.asarray(np.clip(stored, least, min(greatest, math.nextafter(2.0**63, 0)))).astype(type.dtype.numpy)


def dequantize(stored: Array, type: TensorType) -> Array:
    """The real numbers that the elements of `type` stand for."""
    if type.quant is None:
        return stored.astype(np.float32, copy=False)
    scales, zero_points = type.quant.broadcast(stored.ndim)
    return np.asarray((stored - zero_points).astype(np.float32) * scales)


@lru_cache(maxsize=4096)
def stored_bounds(clamp: Clamp, type: TensorType) -> tuple[int, int]:
    """The integers between which a result of `type` is held by a clamp on real values."""
    least, greatest = type.dtype.bounds
    if type.quant is None:
        return int(max(clamp[0], least)), int(min(clamp[1], greatest))
    low, high = quantize(np.array(clamp), type).tolist()
    return low, high

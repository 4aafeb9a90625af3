"""TFLM's integer arithmetic, on int64 arrays that hold 32-bit values."""

import math
from typing import Any, NamedTuple

import numpy as np

from tinycc.compiler.types import Array, TensorType

Clamp = tuple[float, float]
NO_CLAMP: Clamp = (-math.inf, math.inf)
GREATEST_SHIFT, GREATEST_WIDE_SHIFT = 30, 14
"""Past these, TFLM's `rescale` and `rescale_wide` are undefined."""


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


def wrap32(x: Any) -> Array:
    return np.asarray(x).astype(np.int32).astype(np.int64)


def high_multiply(a: Any, b: Any) -> Array:
    """The high word of `2 * a * b`, rounded half up and saturated."""
    return np.asarray(np.minimum((np.asarray(a, np.int64) * b + (1 << 30)) >> 31, (1 << 31) - 1))


def rounding_shift(x: Any, bits: Any) -> Array:
    """`x / 2**bits`, rounded half away from zero."""
    half = (np.int64(1) << bits) >> 1
    return np.asarray((x + half - ((x < 0) & (half > 0))) >> bits)


def rescale(x: Any, multiplier: Multiplier) -> Array:
    """A 32-bit value times a multiplier, rounded twice."""
    widened = wrap32(np.asarray(x, np.int64) << np.maximum(multiplier.shift, 0))
    return rounding_shift(high_multiply(widened, multiplier.mantissa), np.maximum(-multiplier.shift, 0))


def rescale_wide(x: Any, multiplier: Multiplier) -> Array:
    """A 48-bit value times a multiplier cut to 16 bits, rounded once: the rule of int16 layers with an int64 bias."""
    mantissa = np.minimum((multiplier.mantissa + (1 << 15)) >> 16, 0x7FFF)
    bits = 15 - multiplier.shift
    return wrap32((np.asarray(x, np.int64) * mantissa + (np.int64(1) << (bits - 1))) >> bits)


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


def stored_bounds(clamp: Clamp, type: TensorType) -> tuple[int, int]:
    """The integers between which a result of `type` is held by a clamp on real values."""
    least, greatest = type.dtype.bounds
    if type.quant is None:
        return int(max(clamp[0], least)), int(min(clamp[1], greatest))
    low, high = quantize(np.array(clamp), type).tolist()
    return low, high

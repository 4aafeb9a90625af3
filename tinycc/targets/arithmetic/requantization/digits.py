"""A line, as in `lines.py`, for vector units that multiply only 16 bits by 16.

An accumulator is taken as two digits: `high`, which is all but its last 4 bits, and `low`, which is those at the top of
a halfword. The factor is two digits as well, and the product of the two low ones is left out. The search allows for
that, so the result is exact wherever it succeeds. It seldom fails, and then for single channels.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tinycc.compiler.fixed_point import Multiplier
from tinycc.compiler.types import Array
from tinycc.targets.arithmetic.requantization.lines import UNBOUNDED
from tinycc.targets.arithmetic.requantization.problem import Sums

LOW_BITS, DIGIT_BITS = 4, 16
LEAST_FACTOR, GREATEST_FACTOR = 1 << 20, (1 << 31) - (1 << 15) - 1
"""With less, leaving out the low product could make the line fall. More would not be two signed digits."""
LEAST_SHIFT, LONGEST_SHIFT = 24, 37
OFFSET_LIMIT = (1 << 46) - (1 << 32)
GREATEST_DIGIT = (1 << 15) - 1
CLIMB_STEPS = [1 << bits for bits in range(14, 0, -2)]


def high_digit(number: Array) -> Array:
    """What is left above a signed low digit."""
    return np.asarray((number + (1 << DIGIT_BITS - 1)) >> DIGIT_BITS)


def digit_product(accumulators: Array, factor: Array) -> Array:
    low = (accumulators & (1 << LOW_BITS) - 1) << DIGIT_BITS - LOW_BITS
    return np.asarray((accumulators >> LOW_BITS) * factor + low * high_digit(factor))


class DigitLine(NamedTuple):
    """An output, before it is clamped, is `(total + late_offset - (total < 0) * negative_step) >> shift`.

    `total` is `digit_product(accumulator, factor) + offset`.
    """

    factor: Array
    offset: Array
    negative_step: Array
    """It takes negative ties away from zero. It is all zeros where a ReLU hides them."""
    is_solved: Array
    late_offset: int
    shift: int


@dataclass(frozen=True)
class Digits:
    """For accumulators of `20 + spare_bits` bits. The steps are then multiples of `2 ** (16 + spare_bits)`."""

    spare_bits: int = 0

    def solve(self, sums: Sums) -> DigitLine | None:
        """All channels share a shift. It suits the steepest of them, unless giving that one up saves several others."""
        mantissa, exponent = (np.broadcast_to(field, sums.least.shape) for field in sums.multipliers)
        is_usable, real = exponent <= 0, np.ldexp(mantissa, exponent - 31)
        usable = sums if is_usable.all() else replace(sums, multipliers=Multiplier(mantissa, exponent * is_usable))
        if (thresholds := usable.thresholds) is None or sums.bounds[1] - sums.bounds[0] > 255:
            return None
        varies = sums.outputs(sums.least) != sums.outputs(sums.greatest)
        wanted = np.floor(np.log2(GREATEST_FACTOR / np.ldexp(real[varies & is_usable], LOW_BITS))).astype(np.int64)
        shifts = np.unique(np.clip([*wanted, LONGEST_SHIFT], LEAST_SHIFT + self.spare_bits, LONGEST_SHIFT))
        best = None
        for shift in shifts.tolist():
            if best and (~best.is_solved).sum() <= (wanted < shift).sum() + 1:
                break
            found = _Search(sums, thresholds, shift, self.spare_bits).run(real, varies, is_usable)
            if not best or found.is_solved.sum() > best.is_solved.sum():
                best = found
        return best


class _Search:
    def __init__(self, sums: Sums, thresholds: Array, shift: int, spare_bits: int) -> None:
        self._sums, self._thresholds, self._shift, self._spare_bits = sums, thresholds, shift, spare_bits
        self._missing = np.broadcast_to(sums.missing, sums.least.shape)
        self._levels = np.arange(sums.bounds[0], sums.bounds[1]) + 1
        has_step = not sums.clamps_negatives and np.min(sums.multipliers.shift) < 0
        self._negative_levels = int((self._levels <= sums.zero_point).sum()) if has_step else 0
        late = (2 * sums.zero_point + 1) << shift - 1 if has_step else 0
        zeros = np.zeros_like(sums.least)
        middle = (2 * sums.outputs(sums.least) + 1) << shift - 1
        self._line = DigitLine(zeros, middle - late, zeros.copy(), zeros > 0, late, shift)

    def run(self, real: Array, varies: Array, is_usable: Array) -> DigitLine:
        """Tries the nearest factors. The room for the offset is nearly concave in the factor, so it then climbs."""
        self._line.is_solved[~varies] = True
        channels = np.flatnonzero(varies & is_usable)
        factors = np.rint(np.ldexp(np.minimum(real, 1), self._shift + LOW_BITS)).astype(np.int64)
        for step in (0, *CLIMB_STEPS, *[4, 2, 1] * 2):
            if step:
                here = factors[channels]
                rooms = (self._room(channels, here + towards) for towards in (step, 0, -step))
                factors[channels] = here + step * (1 - np.argmax(list(rooms), axis=0))
            factors = np.clip(factors, LEAST_FACTOR, GREATEST_FACTOR)
            if not len(channels := self._unsolved(channels, factors[channels])):
                break
        return self._line

    def _room(self, channels: Array, factors: Array) -> Array:
        (low, high), (negative_low, negative_high) = self._limits(channels, factors)
        return np.asarray(np.minimum(high - low, negative_high - negative_low))

    def _limits(self, channels: Array, factors: Array) -> list[tuple[Array, Array]]:
        """The least and the greatest whole offset that is right: for the positive outputs, and for the negative."""
        sums, thresholds, tops = self._sums, self._thresholds[channels], self._levels << self._shift
        at, factors, far = thresholds - self._missing[channels, None], factors[:, None], UNBOUNDED // 4
        least = np.where(thresholds <= sums.greatest[channels, None], tops - digit_product(at, factors), -far)
        greatest = np.where(thresholds > sums.least[channels, None], tops - 1 - digit_product(at - 1, factors), far)
        sides = slice(self._negative_levels, None), slice(self._negative_levels)
        return [(least[:, x].max(axis=1, initial=-far), greatest[:, x].min(axis=1, initial=far)) for x in sides]

    def _unsolved(self, channels: Array, factors: Array) -> Array:
        """Records the constants for these factors, and returns the channels that have none."""
        (low, high), (negative_low, negative_high) = self._limits(channels, factors)
        line, unit = self._line, 1 << DIGIT_BITS + self._spare_bits
        step = -(np.minimum(negative_high - low, 0) // unit) * unit
        whole = np.maximum(low, negative_low + step)
        is_solved = whole <= np.minimum(high, negative_high + step)
        # The total's sign must change within the sums whose output is the zero point.
        is_solved &= step <= min(GREATEST_DIGIT * unit, 1 << self._shift - 1)
        is_solved &= np.abs(whole - line.late_offset) < OFFSET_LIMIT << self._spare_bits
        done = channels[is_solved]
        line.factor[done], line.negative_step[done] = factors[is_solved], step[is_solved]
        line.offset[done], line.is_solved[done] = whole[is_solved] - line.late_offset, True
        return np.asarray(channels[~is_solved])

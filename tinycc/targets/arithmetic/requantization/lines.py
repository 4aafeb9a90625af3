"""The cheapest form: one multiply and one rounding, with constants that are searched for.

An 8-bit output is a staircase of at most 255 steps over the sum. If a straight line, rounded down, takes every step at
just the sum where TFLM does, it equals TFLM everywhere. Say TFLM's output reaches 1 at sum 3 and 2 at sum 8. Then
`(sum * 13 + c) >> 6` needs `3 * 13 + c >= 64 > 2 * 13 + c` and `8 * 13 + c >= 128 > 7 * 13 + c`, so any `c` from 25 to
36 will do. The chip must then be able to add such a `c`: before the multiply as a nudge, or after it as an offset.
"""

from dataclasses import dataclass, replace

import numpy as np

from tinycc.compiler.fixed_point import Multiplier
from tinycc.compiler.types import Array
from tinycc.targets.arithmetic.requantization.problem import Requantization, Sums

UNBOUNDED = 1 << 62
VALUE_LIMIT = (1 << 31) - (1 << 12)
"""Of what is multiplied by a factor. The margin leaves room for rounding."""
LONGEST_SHIFT, LONGEST_SHARED_SHIFT = 56, 54
"""Of the whole product. The first keeps the search in 64 bits, and the second an output with its offset in a word."""
CLIMB_STEPS = [1 << bits for bits in range(16, -1, -1)]
FIRST_HEAD_STARTS = 64
"""They serve most channels."""
FIRST_CHANNELS = 8
"""Where there is no solution, the first few channels nearly always show it."""


@dataclass(frozen=True)
class Line:
    """For accumulators that the kernel has multiplied by `scale`."""

    scale: int = 1
    head_starts: int | None = None
    """If given, the nudge is `scale` times a number below this. If None, it is anything, and there is no offset."""
    product_shift: int = 32
    one_shift: bool = False
    """Whether all channels must have the same shift."""
    factor_bits: int = 31
    shift_tile: int = 1
    """So many neighbouring channels must have the same shift. It divides their number."""
    nudges_negatives: bool = False
    """Whether a negative value is moved down a little, as TFLM's ties are. Nothing of the sum may be missing, and
    `head_starts` then lie on both sides of 0."""

    def solve(self, sums: Sums) -> Requantization | None:
        if sums.is_replaceable or sums.bounds[1] - sums.bounds[0] > 255 or (thresholds := sums.thresholds) is None:
            return None
        real = np.ldexp(sums.multipliers.mantissa, sums.multipliers.shift - 31)
        if self.head_starts is not None:  # The offset alone makes an output that never changes.
            real = real * (sums.outputs(sums.least) != sums.outputs(sums.greatest))
        shift = self._shifts(real)
        if not self.product_shift <= shift.min() <= shift.max() <= LONGEST_SHIFT:
            return None
        ideal = np.ldexp(real, shift) / self.scale
        folded = np.ldexp(abs(sums.zero_point - sums.origin) + 1.0, shift) + np.abs(sums.missing) * self.scale * ideal
        if folded.max() >= UNBOUNDED:
            return None
        search = _Search(self, sums, thresholds, shift, ideal)
        if not all(map(search.solves, np.split(np.arange(len(real)), [FIRST_CHANNELS]))):
            return None
        factor, nudge, offset = search.found
        values = (np.stack([sums.least, sums.greatest]) - sums.missing) * self.scale + nudge
        values[0] -= search.negative_nudge
        if np.abs(values[:, factor > 0]).max(initial=0) >= VALUE_LIMIT:
            return None
        scale = np.full_like(factor, self.scale)
        found = Requantization(self, scale, nudge, factor, offset, shift - self.product_shift, self.product_shift)
        return replace(found, negative_nudge=search.negative_nudge)

    def _shifts(self, real: Array) -> Array:
        """Those with which the factors fill their bits."""
        shift = self.factor_bits + self.scale.bit_length() - 1 - Multiplier.of(real).shift
        if not self.one_shift:
            tiles = np.where(real > 0, shift, UNBOUNDED).reshape(-1, self.shift_tile).min(axis=1)
            return np.where(tiles < UNBOUNDED, tiles, max(self.product_shift, self.factor_bits)).repeat(self.shift_tile)
        return np.full(len(shift), shift[real > 0].min(initial=LONGEST_SHARED_SHIFT))


class _Search:
    def __init__(self, form: Line, sums: Sums, thresholds: Array, shift: Array, ideal: Array) -> None:
        self._form, self._sums, self._thresholds, self._shift, self._ideal = form, sums, thresholds, shift, ideal
        self._missing = np.broadcast_to(sums.missing, shift.shape)
        self.found = np.zeros((3, len(shift)), np.int64)
        """The factors, the nudges and the offsets."""
        self.negative_nudge = np.zeros_like(shift)
        if form.nudges_negatives:  # By the sum that makes one unit of TFLM's first product.
            mantissa, exponent = sums.multipliers
            self.negative_nudge = np.where(
                (exponent < 0) & (mantissa > 0), (form.scale << 31) // np.maximum(mantissa, 1), 0
            )

    def solves(self, channels: Array) -> bool:
        """Tries the nearest factors. The room for `c` is concave in the factor, so halving steps then climb it."""
        nearest = np.rint(self._ideal).astype(np.int64)
        towards = np.where(self._ideal > nearest, 1, -1)
        for step in (0, 1, -1):
            if not len(channels := self._unsolved(channels, (nearest + step * towards)[channels])):
                return True
        for step in CLIMB_STEPS:
            here = nearest[channels]
            rises = self._room(channels, here + 1) > self._room(channels, here)
            nearest[channels] = self._allowed(here + np.where(rises, step, -step))
            if not len(channels := self._unsolved(channels, nearest[channels])):
                return True
        return False

    def _allowed(self, factors: Array) -> Array:
        return np.asarray(np.clip(factors, int(self._form.head_starts is None), (1 << self._form.factor_bits) - 1))

    def _room(self, channels: Array, factors: Array) -> Array:
        least, greatest = self._limits(channels, factors)
        return np.asarray(greatest - least)

    def _limits(self, channels: Array, factors: Array) -> tuple[Array, Array]:
        """The least and the greatest `c` that are right with these factors. There is none if the least is greater."""
        sums, thresholds, shift = self._sums, self._thresholds[channels], self._shift[channels]
        slope, levels = factors[:, None] * self._form.scale, np.arange(sums.bounds[0], sums.bounds[1]) + 1 - sums.origin
        exact = (levels << shift[:, None]) - (thresholds - self._missing[channels, None]) * slope
        before = exact + slope - 1
        if self._form.nudges_negatives:
            lost = (self.negative_nudge[channels] * factors)[:, None]
            exact, before = exact + lost * (thresholds < 0), before + lost * (thresholds <= 0)
        least = exact.max(axis=1, where=thresholds <= sums.greatest[channels, None], initial=-UNBOUNDED)
        greatest = before.min(axis=1, where=thresholds > sums.least[channels, None], initial=UNBOUNDED)
        # An output that stays at a bound is limited on one side only. One output's worth of room is plenty.
        greatest = np.where((greatest == UNBOUNDED) & (least > -UNBOUNDED), least + (1 << shift), greatest)
        return np.where(least == -UNBOUNDED, np.minimum(greatest, 1 << shift) - (1 << shift), least), greatest

    def _head_starts(
        self, channels: Array, factors: Array, least: Array, greatest: Array
    ) -> tuple[Array, Array, Array]:
        """An offset adds only whole multiples of `2**product_shift`, so a head start supplies the fraction."""
        form, count = self._form, self._form.head_starts or 1
        starts = np.arange(count)
        if form.nudges_negatives:
            starts = (starts + 1) // 2 * np.where(starts % 2, -1, 1)
        found, solved = np.zeros_like(factors), np.zeros(len(factors), bool)
        for some in np.split(starts, [min(FIRST_HEAD_STARTS, count - 1)]):
            left = np.flatnonzero(~solved & (least <= greatest))
            if len(left) and len(some):
                tops = greatest[left, None] - np.outer(factors[left] * form.scale, some)
                fits = tops & ((1 << form.product_shift) - 1) <= (greatest - least)[left, None]
                if form.nudges_negatives:
                    fits &= self._keeps_signs(channels[left], some)
                found[left], solved[left] = some[fits.argmax(axis=1)], fits.any(axis=1)
        return found * form.scale, (greatest - factors * form.scale * found) >> form.product_shift, solved

    def _keeps_signs(self, channels: Array, starts: Array) -> Array:
        """By channel and head start, whether the sums on both sides of every threshold keep their signs."""
        thresholds = self._thresholds[channels]
        below = thresholds.max(axis=1, where=thresholds <= 0, initial=-UNBOUNDED)[:, None]
        above = thresholds.min(axis=1, where=thresholds >= 0, initial=UNBOUNDED)[:, None]
        return np.asarray(((below + starts < 0) & (above - 1 + starts >= 0)) | (starts == 0))

    def _unsolved(self, channels: Array, factors: Array) -> Array:
        """Records the constants for these factors, and returns the channels that have none."""
        form, factors = self._form, self._allowed(factors)
        least, greatest = self._limits(channels, factors)
        if form.head_starts is None:
            first, last = -(-least // factors), greatest // factors
            nudge, offset, solved = np.clip(0, first, last), np.zeros_like(factors), first <= last
        else:
            nudge, offset, solved = self._head_starts(channels, factors, least, greatest)
        self.found[:, channels] = factors, nudge, offset
        return np.asarray(channels[~solved])

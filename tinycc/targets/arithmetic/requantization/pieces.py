"""For a chip whose multiply gives only the low 32 bits of a product.

The sum is first held between the thresholds of its lowest and its highest output, and counted from the lowest. That
leaves it few bits, so its product with a narrow piece of the factor fits a word. Two pieces mostly take every step of
the staircase where TFLM does; a layer with long sums needs more.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from tinycc.compiler.fixed_point import Multiplier
from tinycc.compiler.types import Array
from tinycc.targets.arithmetic.requantization.lines import UNBOUNDED
from tinycc.targets.arithmetic.requantization.problem import Sums, shared

PIECE_COUNTS = (2, 3, 4)
REPLACEABLE_COUNT, REPLACEABLE_BITS = 3, 11
"""Pieces that nearly any trained layer fits."""
WIDEST_PIECE, MOST_FRACTION_BITS = 15, 30
"""They keep the search in 64 bits."""
HEAD_STARTS = 4
"""Counting from a little below the lowest threshold gives the offset other fractions to work with."""
TRIES = tuple(product(range(HEAD_STARTS), (0, 1, -1)))
"""Head starts, and distances from the nearest factor."""


@dataclass(frozen=True)
class Pieces:
    """With `value = clip(sum - start, 0, limit)`, and in 32 bits:

    `total = (value * factor >> fraction_bits) + offset`, plus `step` if that is not negative. The step is there because
    TFLM takes ties away from zero. The output is `(total >> shift) + late_offset`.
    """

    count: int
    bits: int
    """Of each piece but the highest."""
    shift: int
    late_offset: int
    start: Array
    limit: Array
    factor: Array
    offset: Array
    step: Array
    is_open: bool = False
    """Whether the code must allow for any `step` and `late_offset`, because the layer's numbers may be replaced."""

    @property
    def fraction_bits(self) -> int:
        return self.bits * (self.count - 1)

    @property
    def pieces(self) -> list[Array]:
        """Of the factor, the lowest first."""
        low = [self.factor >> self.bits * index & (1 << self.bits) - 1 for index in range(self.count - 1)]
        return [*low, self.factor >> self.fraction_bits]


def in_pieces(sums: Sums) -> Pieces | None:
    """With the fewest pieces that are exact. Channels that have one multiplier get the same constants."""
    sums, channels = sums.rectified(), len(sums.least)
    if channels > 1 and all(shared(field) is not None for field in sums.multipliers):
        multiplier = Multiplier(*(field[:1] for field in sums.multipliers))
        least, greatest = sums.least.min(keepdims=True), sums.greatest.max(keepdims=True)
        if one := in_pieces(replace(sums, least=least, greatest=greatest, multipliers=multiplier)):
            arrays = {name: x.repeat(channels) for name, x in vars(one).items() if isinstance(x, np.ndarray)}
            return replace(one, **arrays)  # type: ignore[arg-type]
    if sums.bounds[1] - sums.bounds[0] > 255 or (thresholds := sums.thresholds) is None:
        return None
    if (sums.greatest - sums.least).max() >= (1 << 31) - HEAD_STARTS - 1:
        return None
    search = _Search(sums, thresholds)
    if sums.is_replaceable:
        found = search.solve(REPLACEABLE_COUNT, REPLACEABLE_BITS)
        return found and replace(found, is_open=not sums.rectifies)
    return next(filter(None, map(search.solve, PIECE_COUNTS)), None)


class _Search:
    """Each channel has a row of points, and must reach a level at each and not just before it.

    A threshold that no sum crosses stands in for one end of the channel's range: its lowest output must be reached at
    a value of 0, and the one above its highest must not be at its limit.
    """

    def __init__(self, sums: Sums, thresholds: Array) -> None:
        # With negative outputs, the total is signed and needs a ninth bit.
        self._shift, self._late_offset = (24, 0) if sums.clamps_negatives else (23, sums.zero_point)
        first, last = sums.outputs(sums.least)[:, None], sums.outputs(sums.greatest)[:, None]
        levels = np.clip(np.arange(sums.bounds[0], sums.bounds[1] + 2), first, last + 1)
        thresholds = np.concatenate([sums.least[:, None], thresholds, sums.greatest[:, None] + 1], axis=1)
        self._is_below, self._is_above = levels == first, levels > last
        is_crossed = ~(self._is_below | self._is_above)
        lowest = thresholds.min(axis=1, where=is_crossed, initial=UNBOUNDED)
        highest = thresholds.max(axis=1, where=is_crossed, initial=-UNBOUNDED)
        steps = (last - first)[:, 0]
        self._start = np.where(steps > 0, lowest - 1, sums.least)
        self._limit = np.where(steps > 0, highest - self._start, 0)
        self._points = np.clip(thresholds - self._start[:, None], 0, self._limit[:, None] + 1)
        self._totals = levels - self._late_offset << self._shift
        self._is_negative = (levels <= sums.zero_point) & (not sums.clamps_negatives)
        # Any slope will do for a single step.
        self._slope = np.where(steps > 1, np.ldexp(sums.multipliers.mantissa, sums.multipliers.shift - 31), steps / 8)

    def solve(self, count: int, widest: int = WIDEST_PIECE) -> Pieces | None:
        room = 32 - int(self._limit.max() + HEAD_STARTS).bit_length()
        bits = min(room, widest, MOST_FRACTION_BITS // (count - 1))
        fraction_bits = bits * (count - 1)
        nearest = np.rint(np.ldexp(self._slope, self._shift + fraction_bits)).astype(np.int64)
        found, channels = np.zeros((4, len(nearest)), np.int64), np.arange(len(nearest))
        for head_start, distance in TRIES:
            factor = np.maximum(nearest[channels] + distance, 0)
            offset, step, is_exact = self._offsets(channels, factor, head_start, fraction_bits)
            found[:, channels] = np.broadcast_arrays(head_start, factor, offset, step)
            if not len(channels := channels[~is_exact]):
                start, limit = self._start - found[0], self._limit + found[0]
                return Pieces(count, bits, self._shift, self._late_offset, start, limit, *found[1:])
        return None

    def _offsets(self, channels: Array, factor: Array, head_start: int, bits: int) -> tuple[Array, Array, Array]:
        """The offset and the step for these factors, and whether they are exact."""
        is_below, is_above, is_negative = (x[channels] for x in (self._is_below, self._is_above, self._is_negative))
        products = np.where(is_below, 0, (self._points[channels] + head_start) * factor[:, None])
        least = np.where(is_above, -UNBOUNDED, self._totals[channels] - (products >> bits))
        greatest = np.where(is_below, UNBOUNDED, self._totals[channels] - 1 - (products - factor[:, None] >> bits))
        (low, high), (positive_low, positive_high) = (
            (least.max(axis=1, where=side, initial=-UNBOUNDED), greatest.min(axis=1, where=side, initial=UNBOUNDED))
            for side in (is_negative, ~is_negative)
        )
        # The step may be no less than 0, and no more than one output: it must not lift a total of 0 to the second.
        offset = np.maximum(low, np.minimum(positive_low, high))
        step = np.maximum(positive_low - offset, 0)
        return offset, step, (offset <= high) & (offset + step <= positive_high) & (step <= 1 << self._shift)

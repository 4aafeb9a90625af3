"""An int16 logistic or tanh as straight segments, which give its exact results in a few instructions."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tinycc.compiler.namespace import NUMPY
from tinycc.compiler.operators import Elementwise, Signature
from tinycc.compiler.types import Array

SHIFT = 10
POSITION_BITS = 18
"""Three times an input fits in this many."""
INDEX_BITS = 10
_INPUTS = np.arange(-(1 << 15), 1 << 15)


@dataclass(frozen=True)
class Segments:
    """With `t` three times the input and `i = t >> bits`, the result is `(bases[i] + t * slopes[i]) >> SHIFT`.

    `t` is first saturated to `bits + INDEX_BITS` bits, and the result to 16. The arrays start at `i = first`.
    """

    bits: int
    first: int
    bases: Array
    slopes: Array


@lru_cache(maxsize=64)
def fit_segments(op: Elementwise, signature: Signature) -> Segments | None:
    """For TFLM's int16 logistic and tanh, proved on all 65,536 inputs."""
    results = np.asarray(op.evaluate(NUMPY, [_INPUTS], signature), np.int64)
    return next(filter(None, (_fit(results, bits) for bits in (9, 8, 7, 6, 5))), None)


def _fit(results: Array, bits: int) -> Segments | None:
    limit = 1 << (bits + INDEX_BITS - 1)
    positions = np.clip(3 * _INPUTS, -limit, limit - 1)
    indices = (positions >> bits) - (positions[0] >> bits)
    starts = np.flatnonzero(np.diff(indices, prepend=-1))
    ends = np.append(starts[1:], len(results)) - 1
    guess = ((results[ends] - results[starts]) << SHIFT) // np.maximum(positions[ends] - positions[starts], 1)
    floors = np.where(results > -(1 << 15), results << SHIFT, -(1 << 40))
    ceilings = np.where(results < (1 << 15) - 1, (results + 1 << SHIFT) - 1, 1 << 40)
    bases, slopes, found = np.zeros((3, len(starts)), np.int64)
    step = max(1 << (SHIFT - 1) >> bits, 1)  # The table's own slopes are whole steps of its segments.
    for nudge in (0, 1, -1, 2, -2, 3):
        slope = (guess // step + nudge) * step
        rise = slope[indices] * positions
        least, greatest = np.maximum.reduceat(floors - rise, starts), np.minimum.reduceat(ceilings - rise, starts)
        new = (least <= greatest) & (found == 0)
        bases[new], slopes[new], found[new] = np.where(least < -(1 << 39), greatest, least)[new], slope[new], 1
        if found.all():
            return Segments(bits, int(positions[0] >> bits), bases.astype("<i4"), slopes.astype("<i4"))
    return None

"""Quantizing floats to int8 with a multiply and a fused multiply-add in place of TFLM's division.

`x * high + x * low` is so near the quotient that it nearly always rounds to the same float. A difference would matter
only beside a half step, so those few inputs are all tried.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

NEIGHBOURS = 4
"""The floats that are tried on each side of a half step. Neither quotient is more than one place out."""
USUAL_SCALES = 1e-15, 1e15
"""Within these, nothing that decides a result is subnormal."""
EXTRA_BITS = 29
"""Those that a float64 has beyond a float32."""


class Reciprocal(NamedTuple):
    """The bits of two floats that add up to `2 / scale`. Both are positive, so an infinity stays one.

    With `halves = trunc(fma(x, high, x * low))`, the steps are `(halves + (halves >= 0)) >> 1`.
    """

    high: int
    low: int


@lru_cache(maxsize=256)
def split_reciprocal(scale: float) -> Reciprocal | None:
    """None unless it gives TFLM's steps for every input, as far as 256 either side of zero."""
    if not USUAL_SCALES[0] < scale < USUAL_SCALES[1]:
        return None
    exact = 2 / scale
    high = np.float32(exact)
    if float(high) >= exact:
        high = np.nextafter(high, np.float32(0))
    low = np.float32(exact - float(high))
    ties = ((np.arange(256) + 0.5) * scale).astype(np.float32).view(np.int32)
    x = (ties[:, None] + np.arange(-NEIGHBOURS, NEIGHBOURS + 1, dtype=np.int32)).view(np.float32)
    sums = x.astype(np.float64) * float(high) + x * low
    # Rounding to a float64 first differs from rounding once only where that lands halfway between two float32.
    is_unsure = sums.view(np.int64) % (1 << EXTRA_BITS) == 1 << EXTRA_BITS - 1
    if is_unsure.any() or not np.array_equal(np.trunc(sums.astype(np.float32)), np.trunc(x / np.float32(scale) * 2)):
        return None
    return Reciprocal(int(high.view(np.int32)), int(low.view(np.int32)))

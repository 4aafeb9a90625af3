"""The share of a footprint that a cache misses on each pass over it. Sizes are numbers, or arrays of them."""

import math
from typing import Any

import numpy as np

from tinycc.targets.chip import Cache

Amount = Any
"""A number, or an array of them: the search prices many groups at once."""

NEWTON_STEPS = 4


def missed_share(cache: Cache | None, footprint: Amount, apart: Amount = 0, streamed: Amount = 0) -> Amount:
    """`apart` is a second piece of the footprint, at an unknown address. `streamed` bytes pass through only once."""
    if not cache:
        return 0 * footprint
    if cache.evicts_at_random:
        return _evicting_at_random(cache, footprint + apart, streamed)
    return _evicting_the_oldest(cache, footprint + streamed, apart)


def _evicting_the_oldest(cache: Cache, first: Amount, second: Amount) -> Amount:
    """A set that is given more lines than it has ways misses them all.

    Each piece gives every set a whole number of lines, and some of the sets one more. With 2 ways of 16 KB, 24 KB of
    weights give half of the sets a second line, and 4 KB of code give a quarter of them one: an eighth have three.
    """
    way = cache.bytes / cache.ways
    (first_lines, first_more), (second_lines, second_more) = divmod(first / way, 1), divmod(second / way, 1)
    spare = cache.ways - first_lines - second_lines
    both = first_more * second_more
    overfull = np.where(spare == 0, first_more + second_more - both, np.where(spare == 1, both, 0))
    missed_lines = overfull * (cache.ways + 1) + np.where(spare == 0, both, 0)
    share = missed_lines * way / (first + second + 1)
    return np.where(spare < 0, 1, np.minimum(share, 1))[()]


def _evicting_at_random(cache: Cache, footprint: Amount, streamed: Amount) -> Amount:
    """A line survives a pass with the chance exp(-misses / cache), and the misses depend on that chance in turn."""
    share, exp = 1.0, np.exp if isinstance(footprint, np.ndarray) else math.exp
    for _ in range(NEWTON_STEPS):
        survives = exp(-(streamed + share * footprint) / cache.bytes)
        share = share - (share - 1 + survives) / (1 - survives * footprint / cache.bytes)
    return share

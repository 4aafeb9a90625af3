"""Gives buffers their offsets. It knows sizes, lifetimes and ties, and nothing of operators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from tinycc.compiler.types import Array

PLACEMENTS_TRIED = 10_000
"""Of single buffers, over all attempts, so that the search takes the same time for any model."""
MOST_ATTEMPTS = 100


@dataclass(frozen=True, eq=False)
class Buffer:
    """Live from time `first` to `last`, inclusive. One with a `tie` starts that many bytes above another buffer.

    Ties are how data changes hands in place: the buffers on both sides are never live together.
    """

    size: int
    first: int
    last: int
    alignment: int = 4
    tie: "tuple[Buffer, int] | None" = None


@dataclass(frozen=True)
class Plan:
    offsets: Mapping[Buffer, int]
    size: int
    lower_bound: int
    """The most bytes that are live at once."""


def plan(buffers: Sequence[Buffer]) -> Plan:
    """First fit, largest first. If that misses the lower bound, sizes count for as long as they live."""
    bound, blocks = lower_bound(buffers), _blocks(buffers)
    best = _improved(sorted(blocks, key=lambda block: -max(offset + x.size for x, offset in block.items())), bound)
    if best.size <= bound:
        return best
    by_area = sorted(blocks, key=lambda block: -sum(x.size * (x.last - x.first + 1) for x in block))
    return min(best, _improved(by_area, bound), key=lambda found: found.size)


def _improved(blocks: list[dict[Buffer, int]], bound: int) -> Plan:
    """While first fit misses the bound, the block that ends highest goes earlier."""
    best = None
    for attempt in range(min(MOST_ATTEMPTS, 1 + PLACEMENTS_TRIED // (sum(map(len, blocks)) + 1))):
        offsets = _first_fit(blocks)
        ends = [max(offsets[buffer] + buffer.size for buffer in block) for block in blocks]
        if best is None or max(ends) < best.size:
            best = Plan(offsets, max(ends, default=0), bound)
        if best.size <= bound:
            break
        highest = ends.index(max(ends))
        blocks.insert(highest * (attempt % 3) // 3, blocks.pop(highest))
    assert best
    return best


def lower_bound(buffers: Sequence[Buffer]) -> int:
    changes = sorted([(x.first, x.size) for x in buffers] + [(x.last + 1, -x.size) for x in buffers])
    return max(accumulate(change for _, change in changes), default=0)


def _blocks(buffers: Sequence[Buffer]) -> list[dict[Buffer, int]]:
    """The sets of tied buffers, each with its offset in the set. A buffer comes after the one it is tied to."""
    blocks = []
    block_of: dict[Buffer, dict[Buffer, int]] = {}
    for buffer in buffers:
        if buffer.tie:
            other, distance = buffer.tie
            block = block_of[buffer] = block_of[other]
            block[buffer] = block[other] + distance
        else:
            block_of[buffer] = {buffer: 0}
            blocks.append(block_of[buffer])
    lowest = [min(block.values()) for block in blocks]
    return [{x: offset - low for x, offset in block.items()} for block, low in zip(blocks, lowest, strict=True)]


def _first_fit(blocks: Sequence[Mapping[Buffer, int]]) -> dict[Buffer, int]:
    offsets: dict[Buffer, int] = {}
    placed = np.empty((4, sum(map(len, blocks))), np.int64)
    for block in blocks:
        first, last, start, end = placed[:, : len(offsets)]
        lows, highs = [], []
        for buffer, inside in block.items():
            is_live = (first <= buffer.last) & (last >= buffer.first)
            lows.append(start[is_live] - (inside + buffer.size))
            highs.append(end[is_live] - inside)
        base = _lowest_outside(np.concatenate(lows), np.concatenate(highs), max(x.alignment for x in block))
        for buffer, inside in block.items():
            placed[:, len(offsets)] = buffer.first, buffer.last, base + inside, base + inside + buffer.size
            offsets[buffer] = base + inside
    return offsets


def _lowest_outside(lows: Array, highs: Array, alignment: int) -> int:
    """The least multiple of `alignment`, from 0, that lies in none of the open intervals."""
    order = lows.argsort()
    past_those_before = np.maximum.accumulate(np.concatenate([[0], highs[order] + -highs[order] % alignment]))
    fits = past_those_before[:-1] <= lows[order]
    return int(past_those_before[fits.argmax() if fits.any() else -1])

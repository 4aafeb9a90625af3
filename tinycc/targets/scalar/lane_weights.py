"""Groups a convolution's weights so that no lane can overflow, and lays out the records that `lane_tile` reads."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinycc.compiler.types import Array
from tinycc.targets.scalar.assembler import WORD, as_words, padded
from tinycc.targets.scalar.lane_tile import HALF, LANE_BITS, LaneTile
from tinycc.targets.tiling import ceil_divide, cut

HEAVIEST_GROUP = 255
"""Times an input of up to 128, it stays within a lane."""
GROUP_SIZES = (2, 3, 4, 5, 6, 8, 12, 16)
GROUP_COST, EXTRA_COST, EXTRA_FLASH_COST = 7, 24, 24
"""In cycles for four pixels: of ending a group, of an extra, and once of fetching an extra from flash."""
SAMPLED_WEIGHTS = 1 << 13


@dataclass(frozen=True, eq=False)
class Grouping:
    weights: Array
    """[channel, run, tap], less their zero point. No group spans runs."""
    size: int

    @classmethod
    def cheapest(cls, weights: Array, pixels: int, sizes: tuple[int, ...] = GROUP_SIZES) -> "Grouping":
        sample = weights[:: ceil_divide(weights.size, SAMPLED_WEIGHTS)]
        extra_cost = EXTRA_COST + EXTRA_FLASH_COST * 4 / pixels

        def cost(size: int) -> float:
            grouping = cls(sample, size)
            return GROUP_COST * grouping.groups + extra_cost * float(grouping.is_extra.sum()) / len(sample)

        return cls(weights, min(sizes, key=cost))

    @property
    def groups(self) -> int:
        """Of a channel."""
        return int(self.weights.shape[1]) * ceil_divide(self.weights.shape[2], self.size)

    @cached_property
    def is_extra(self) -> Array:
        """The weights that do not fit a byte, and then the heaviest of each group until it is light enough."""
        weights = padded(self.weights, self.size).reshape(-1, self.size)
        is_extra = (weights < -128) | (weights > 127)
        magnitudes = np.where(is_extra, 0, np.abs(weights))
        heavy = np.arange(len(weights))
        while len(heavy := heavy[magnitudes[heavy].sum(axis=1) > HEAVIEST_GROUP]):
            heaviest = heavy, magnitudes[heavy].argmax(axis=1)
            magnitudes[heaviest], is_extra[heaviest] = 0, True
        return is_extra.reshape(*self.weights.shape[:2], -1)[..., : self.weights.shape[2]]

    @cached_property
    def extras(self) -> int:
        return int(self.is_extra.sum())


def record_words(tile: LaneTile, grouping: Grouping) -> int:
    """Of all the tiles."""
    channels, runs, length = grouping.weights.shape
    weights = sum(
        times * ceil_divide(runs * tile.core.batched(length * width), WORD)
        for times, width in cut(channels, tile.width)
    )
    return int(weights + channels * (2 + len(tile.epilogue.names)) + grouping.extras)


def records(tile: LaneTile, grouping: Grouping, starts: Array, constants: Array) -> Array:
    """`starts` is what each channel's sums start from."""
    taps, channels = tile.taps, len(starts)
    kept, is_extra = np.where(grouping.is_extra, 0, grouping.weights), grouping.is_extra.reshape(channels, -1)
    places = (np.arange(taps.runs)[:, None] * taps.pitch + np.arange(taps.length)).ravel()
    distances = (places - taps.extent) * tile.tap_bytes
    extras = as_words((distances << LANE_BITS) + grouping.weights.reshape(channels, -1).astype(np.uint16))
    halves = (grouping.groups + is_extra.sum(axis=1)) * HALF
    firsts = as_words(np.stack([starts + (starts << LANE_BITS) - halves, starts], axis=1))
    parts = []
    for first in range(0, channels, tile.width):
        own = slice(first, first + tile.width)
        by_tap = kept[own].transpose(1, 2, 0).reshape(kept.shape[1], -1)
        parts += [firsts[own].ravel(), padded(tile.core.stored(by_tap).ravel(), WORD).view("<u4")]
        for channel in range(channels)[own]:
            parts += [extras[channel, is_extra[channel]], constants[channel]]
    return np.concatenate(parts).view("<i4")

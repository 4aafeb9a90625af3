"""QACC's 16 sums of 20 bits: how they are stored, and how sums that would not fit are kept exact.

QACC saturates, and reading it through a shift loses bits, so it is stored as it is, in a *slot*:

    bytes 0-15, 32-35   lanes 0 to 7, of 20 bits each
    bytes 16-31, 36-39  lanes 8 to 15
    bytes 48-79         with carries, a halfword for each lane, whose high byte counts them

A long sum is cut into segments. After each, a *carry* moves every lane's high bits to a register of 8-bit counts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinycc.compiler.types import Array
from tinycc.targets.arithmetic.requantization import Sums

LANE_BITS = 20
LEAST, GREATEST = -(1 << LANE_BITS - 1), (1 << LANE_BITS - 1) - 1
RAW_BYTES, COUNT_BYTES = 48, 32
CARRY_SHIFTS = range(13, 19)
"""The bits that a carry may leave behind. More of them let the counts reach further, and shorten the segments."""

ZIPPED = np.arange(16).reshape(2, 8).T.ravel()
"""The lane at each place, once a slot's two halves have been interleaved."""
_PARTS = ("l.l.128", "h.l.128", "l.h.32", "h.h.32")


def slot_bytes(carry_shift: int) -> int:
    return RAW_BYTES + COUNT_BYTES if carry_shift else RAW_BYTES


def spare_bits(carry_shift: int) -> int:
    """How far above a lane's top byte the counts stand."""
    return carry_shift - (LANE_BITS - 8) if carry_shift else 0


def by_halves(numbers: Sequence[Array], channels: Array) -> Array:
    """Each channel's numbers as halfwords in `ZIPPED` order: for each row of `channels`, one half's and the other's."""
    vectors = np.stack(numbers).astype("<i2")[:, channels[:, ZIPPED].reshape(-1, 2, 8)].transpose(1, 2, 0, 3)
    return np.ascontiguousarray(vectors).view(np.int8).reshape(len(channels), -1)


def transfer(direction: str, pointer: str, onward: int = RAW_BYTES) -> list[str]:
    """Stores (`st`) or loads (`ld`) QACC. The pointer ends `onward` bytes from the slot's start."""
    steps = (16, 16, 4, onward - 36)
    return [f"ee.{direction}.qacc_{part}.ip {pointer}, {step}" for part, step in zip(_PARTS, steps, strict=True)]


def carry(pointer: str, shift: int) -> list[str]:
    """Adds to `q_carries`, and uses the slot meanwhile. `q_keep` and `q_keep_tails` hold `carry_masks`."""
    parts = {"q_first": "q_keep", "q_second": "q_keep", "q_tails": "q_keep_tails"}
    steps = dict(zip(parts, (16, 16, -32), strict=True))
    return [
        *transfer("st", pointer, 0),
        f"ee.srcmb.s8.qacc q_high, ={shift}, 0",
        "ee.vadds.s8 q_carries, q_carries, q_high",
        *(f"ee.vld.128.ip {part}, {pointer}, {step}" for part, step in steps.items()),
        *(f"ee.andq {part}, {part}, {mask}" for part, mask in parts.items()),
        *(f"ee.vst.128.ip {part}, {pointer}, {step}" for part, step in steps.items()),
        *transfer("ld", pointer, 0),
    ]


def store_carries(pointer: str) -> list[str]:
    spread = ["ee.zero.q q_first", "ee.vzip.8 q_first, q_carries", "ee.vzip.16 q_first, q_carries"]
    return [*spread, f"ee.vst.128.ip q_first, {pointer}, 16", f"ee.vst.128.ip q_carries, {pointer}, 16"]


def carry_masks(shift: int) -> Array:
    """Two vectors that keep each lane's low bits: for a half's first 16 bytes, and for both halves' last 4."""
    half = sum(((1 << shift) - 1) << LANE_BITS * lane for lane in range(8)).to_bytes(20, "little")
    return np.frombuffer(half[:16] + half[16:] * 4, np.int8)


def place_of(lane: int) -> tuple[int, int, int, int]:
    """In a slot: the lane's low and high halfwords, the bit at which it starts, and the byte of its carries."""
    half, (first, bit) = lane // 8, divmod(lane % 8 * LANE_BITS, 16)
    low, high = (8 * half + index if index < 8 else 8 + 2 * half + index for index in (first, first + 1))
    return low, high, bit, RAW_BYTES + 2 * ZIPPED.tolist().index(lane) + 1


class Reach(NamedTuple):
    """`[..., i]` bounds the sum of the first `i` pieces of a window, for any input."""

    least: Array
    greatest: Array

    @classmethod
    def of(cls, weights: Array, ends: Sequence[int]) -> "Reach":
        """The last axis of `weights` is in the order of the sum, and `ends` is where each piece ends in it."""
        signed = (np.minimum(weights, 0), np.maximum(weights, 0))
        by_piece = (np.add.reduceat(x, [0, *ends[:-1]], axis=-1, dtype=np.int64) for x in signed)
        negative, positive = (np.insert(x.cumsum(axis=-1), 0, 0, axis=-1) for x in by_piece)
        return cls(127 * negative - 128 * positive, 127 * positive - 128 * negative)

    @property
    def fits(self) -> bool:
        return bool(self.least.min() >= LEAST and self.greatest.max() <= GREATEST)

    def saturates_harmlessly(self, sums: Sums) -> bool:
        """Whether a lane that saturates can only end where the output is clamped anyway. The first axis is the channel.

        What is left of the window after it first can saturate bounds how far back it can come.
        """
        least, greatest = self

        def left_after(bounds: Array, could_saturate: Array) -> Array:
            before = np.take_along_axis(bounds, could_saturate.argmax(axis=1)[:, None] - 1, axis=1)
            return np.asarray(bounds[:, -1] - before[:, 0])

        floor, ceiling = GREATEST + left_after(least, greatest > GREATEST), LEAST + left_after(greatest, least < LEAST)
        high_is_safe = (floor > LEAST) & (sums.outputs(floor + sums.missing) == sums.outputs(sums.greatest))
        low_is_safe = (ceiling < GREATEST) & (sums.outputs(ceiling + sums.missing) == sums.outputs(sums.least))
        return bool(np.all((high_is_safe | (greatest[:, -1] <= GREATEST)) & (low_is_safe | (least[:, -1] >= LEAST))))

    def carry_shift(self) -> int | None:
        """The least with which the counts fit their 8 bits."""
        reach = max(-self.least.min(), self.greatest.max())
        return next((shift for shift in CARRY_SHIFTS if reach >> shift < 127), None)

    def fits_segments(self, count: int, shift: int) -> bool:
        """With a carry after every `count` pieces."""
        pieces = self.least.shape[-1] - 1
        least, greatest = (np.diff(bounds[..., [*range(0, pieces, count), pieces]]) for bounds in self)
        greatest[..., 1:] += (1 << shift) - 1
        return Reach(least, greatest).fits

    def segment_pieces(self, shift: int) -> int:
        """The most pieces between carries. One always fits."""
        pieces = self.least.shape[-1] - 1
        average = pieces * GREATEST // int(self.greatest.max())
        return next(count for count in range(average + 1, 0, -1) if self.fits_segments(count, shift))

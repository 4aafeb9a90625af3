"""The inner loops of a convolution: dot products of three pixels with two channels, then four channels' outputs.

VMLADAVA adds sixteen products to a core register. A tile's six take twelve cycles, in whose gaps the five loads fit.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel.statements import Assembly
from tinycc.targets.helium.assembler import VECTOR_BYTES, Assembler, load_of, widest_lanes
from tinycc.targets.helium.kernels.tiles import Tiles
from tinycc.targets.helium.requantizer import LANES, SUMS_BYTES, Requantizer
from tinycc.targets.tiling import ceil_divide

TILE_CHANNELS = 2
MOST_UNROLLED = 8
"""Of the steps in the middle of a window."""


class Patches(NamedTuple):
    """How a window of `length` elements in a row is cut into vectors."""

    length: int
    itemsize: int
    may_overrun: bool
    """Whether the bytes behind a window may be read. If not, the last vector steps back, and meets weights of 0."""

    @property
    def lanes(self) -> int:
        return VECTOR_BYTES // self.itemsize if self.may_overrun else widest_lanes(self.length, self.itemsize)

    @property
    def steps(self) -> int:
        return ceil_divide(self.length, self.lanes)

    @property
    def held(self) -> int:
        """The steps whose weights stay in registers while the pixels go by."""
        return self.steps if self.steps <= 3 else 2

    def start(self, step: int) -> int:
        """In elements."""
        return step * self.lanes if self.may_overrun else min(step * self.lanes, self.length - self.lanes)


def packed_bytes(patches: Patches, requantizer: Requantizer, channels: int) -> int:
    return ceil_divide(channels, LANES) * (LANES * patches.steps * patches.lanes + requantizer.group_bytes)


def packed(patches: Patches, requantizer: Requantizer, weights: Array) -> Array:
    """From [channel, element] to the order in which the routine reads them, with the requantizer's table between."""
    channels, lanes = len(weights), patches.lanes
    vectors = np.zeros((channels, patches.steps, lanes), np.int8)
    for step in range(patches.steps):
        fresh, skipped = weights[:, step * lanes :][:, :lanes], step * lanes - patches.start(step)
        vectors[:, step, skipped : skipped + fresh.shape[1]] = fresh
    groups = np.minimum(np.arange(0, channels, LANES)[:, None] + np.arange(LANES), channels - 1)
    pairs = vectors[groups.reshape(-1, TILE_CHANNELS)].swapaxes(1, 2)
    return np.hstack([pairs.reshape(len(groups), -1), requantizer.table(groups)]).ravel()


@lru_cache(256)
def convolve(patches: Patches, requantizer: Requantizer, channels: int, tiles: Tiles) -> Assembly:
    asm = Assembler(f"const void *x, const void *weights, void *y, void *sums{tiles.parameters}")
    asm.save_all("x", "y", "sums")
    is_ragged = channels % LANES > 0
    if is_ragged:
        asm.constant("channels_left", channels)
        asm.save("channels_left")
    for _ in asm.repeat(ceil_divide(channels, LANES), spill=True):
        asm.restore("sums")
        asm.save("sums", "pair_sums")
        for _ in asm.repeat(LANES // TILE_CHANNELS, unroll=2 if patches.steps == 1 else 1, spill=True):
            _channel_pair(asm, patches, tiles)
        if is_ragged:
            asm.restore("channels_left")
            asm("vctp.32 channels_left")
            asm.advance("channels_left", -LANES)
            asm.save("channels_left")
        requantizer.pixels(asm, tiles.pixels, channels, is_ragged)
    summary = f"Windows of {patches.length} elements, for {channels} channels. Each four channels' sums go to scratch"
    return asm.finish("convolve", f"{summary}, from tiles of three pixels by two channels, and are then requantized.")


def _channel_pair(asm: Assembler, patches: Patches, tiles: Tiles) -> None:
    asm.restore("x0", "x")
    asm.restore("sums", "pair_sums")
    for step in range(patches.held):
        for channel in range(TILE_CHANNELS):
            asm.stream(load_of(patches.lanes, 1), f"q_held{step}_{channel}", "weights", patches.lanes)
    asm.add("next_sums", "sums", 4 * TILE_CHANNELS)
    asm.save("next_sums", "pair_sums")
    for pixels in tiles.loops(asm):
        _Tile(asm, patches, pixels, tiles.pitch).write()
    asm.advance("weights", (patches.steps - patches.held) * TILE_CHANNELS * patches.lanes)


class _Tile(NamedTuple):
    """It leaves `weights` where it found it, and the pixels' pointers at the next tile."""

    asm: Assembler
    patches: Patches
    pixels: int
    pitch: int

    def write(self) -> None:
        steps, held = self.patches.steps, self.patches.held
        for step in range(held):
            self._step(step)
        if steps > held:
            self._load_weights(0)
            middle = steps - held - 2
            for _ in self.asm.repeat(middle, unroll=max(middle, 1) if middle <= MOST_UNROLLED else 2):
                self._step(held)
            self._step(steps - 2)
            self._step(steps - 1)

    def _step(self, step: int) -> None:
        """Weights that are not held are loaded as late as they can be, and the first channel's a step ahead."""
        asm, patches = self.asm, self.patches
        is_last, is_held = step == patches.steps - 1, step < patches.held
        following = self.pixels * self.pitch if is_last else patches.start(step + 1) * patches.itemsize
        multiply = f"vmladav{'a' if step else ''}.s{128 // patches.lanes}"
        weights = f"q_held{step}_" if is_held else "q_weights"
        for pixel in range(self.pixels):
            distance = following - patches.start(step) * patches.itemsize
            asm.stream(load_of(patches.lanes, patches.itemsize), "q_x", f"x{pixel}", distance)
            asm(f"{multiply} sum{pixel}_0, q_x, {weights}0")
            if not is_held and pixel == 0:
                self._load_weights(1, rewinds=is_last)
            if not (is_held or is_last) and pixel == self.pixels - 1:
                self._load_weights(0)
            asm(f"{multiply} sum{pixel}_1, q_x, {weights}1")
            if is_last:
                asm.stream("strd", f"sum{pixel}_0, sum{pixel}_1", "sums", SUMS_BYTES)

    def _load_weights(self, channel: int, rewinds: bool = False) -> None:
        lanes, streamed = self.patches.lanes, TILE_CHANNELS * (self.patches.steps - self.patches.held)
        distance = (1 - streamed) * lanes if rewinds else lanes
        self.asm.stream(load_of(lanes, 1), f"q_weights{channel}", "weights", distance)

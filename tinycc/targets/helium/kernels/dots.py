"""The inner loops of a convolution: dot products of three pixels with two channels, then four channels' outputs.

VMLADAVA adds sixteen products to a core register. A tile's six take twelve cycles, in whose gaps the five loads fit.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel.statements import Assembly
from tinycc.targets.helium.assembler import VECTOR_BYTES, Assembler, load_of, widest_lanes
from tinycc.targets.helium.kernels.tiles import Tiles
from tinycc.targets.helium.requantizer import LANES, SUMS_BYTES, Requantizer, channel_groups
from tinycc.targets.tiling import ceil_divide

TILE_CHANNELS = 2
MOST_UNROLLED = 9
"""Of the steps in the middle of a window."""


@dataclass(frozen=True)
class Patches:
    """How a window is cut into vectors. It is `runs` of `length` elements, which start `run_pitch` elements apart."""

    length: int
    runs: int
    run_pitch: int
    itemsize: int
    may_overrun: bool
    """Whether the bytes behind a run may be read. If not, its last vector steps back, and meets weights of 0."""

    @property
    def lanes(self) -> int:
        return VECTOR_BYTES // self.itemsize if self.may_overrun else widest_lanes(self.length, self.itemsize)

    @cached_property
    def starts_in_run(self) -> list[int]:
        """Of the vectors, in elements."""
        last = self.length if self.may_overrun else self.length - self.lanes
        return [min(start, last) for start in range(0, self.length, self.lanes)]

    @cached_property
    def offsets(self) -> list[int]:
        """Of all the vectors, in bytes. Each is one step of the sum."""
        starts = (run * self.run_pitch + start for run in range(self.runs) for start in self.starts_in_run)
        return [start * self.itemsize for start in starts]

    @property
    def steps(self) -> int:
        return len(self.offsets)

    @property
    def held(self) -> int:
        """The steps whose weights stay in registers while the pixels go by."""
        return self.steps if self.steps <= 3 else 2


def packed_bytes(patches: Patches, requantizer: Requantizer, channels: int) -> int:
    return ceil_divide(channels, LANES) * (LANES * patches.steps * patches.lanes + requantizer.group_bytes)


def packed(patches: Patches, requantizer: Requantizer, weights: Array) -> Array:
    """From [channel, run, element] to the order in which the routine reads them, with the requantizer's table."""
    channels, lanes = len(weights), patches.lanes
    vectors = np.zeros((channels, patches.runs, len(patches.starts_in_run), lanes), np.int8)
    for index, start in enumerate(patches.starts_in_run):
        fresh, skipped = weights[..., index * lanes :][..., :lanes], index * lanes - start
        vectors[:, :, index, skipped : skipped + fresh.shape[2]] = fresh
    groups = channel_groups(0, channels)
    pairs = vectors[groups].reshape(-1, TILE_CHANNELS, patches.steps, lanes).swapaxes(1, 2)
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
    summary = f"Windows of {patches.steps} vectors, for {channels} channels. Each four channels' sums go to scratch"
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
        steps, held, offsets = self.patches.steps, self.patches.held, self.patches.offsets
        for step in range(held):
            self._step(step)
        if steps > held:
            self._load_weights(0)
            for _, alike in groupby(range(held, steps - 1), lambda step: offsets[step + 1] - offsets[step]):
                first, *others = alike
                count = 1 + len(others)
                for _ in self.asm.repeat(count, unroll=count if count <= MOST_UNROLLED else 2):
                    self._step(first)
            self._step(steps - 1)

    def _step(self, step: int) -> None:
        """Weights that are not held are loaded as late as they can be, and the first channel's a step ahead."""
        asm, patches = self.asm, self.patches
        is_last, is_held = step == patches.steps - 1, step < patches.held
        following = self.pixels * self.pitch if is_last else patches.offsets[step + 1]
        multiply = f"vmladav{'a' if step else ''}.s{128 // patches.lanes}"
        weights = f"q_held{step}_" if is_held else "q_weights"
        for pixel in range(self.pixels):
            asm.stream(load_of(patches.lanes, patches.itemsize), "q_x", f"x{pixel}", following - patches.offsets[step])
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

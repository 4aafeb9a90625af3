"""The inner loops of a convolution in which two pixels share a word, and so a multiply.

A word of lanes is `a + (b << 16)`, for the inputs of two pixels at one tap. A sum of such words times weights holds
both pixels' sums while neither outgrows 16 bits, which is certain if the weights' magnitudes add up to 255 or less.
So the taps go in small groups. Each group's sum, with a half added to keep its low lane from borrowing, is added to
a `total`, and its high lane to a `high`. At the end `high` is the second pixel's sum, and `total - (high << 16)` the
first's. A weight that would make its group too heavy is left out of it, and listed as an *extra*: a group of its own.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

from tinycc.kernel.statements import Assembly
from tinycc.targets.scalar.assembler import WORD, Assembler, Core
from tinycc.targets.scalar.epilogue import Epilogue
from tinycc.targets.tiling import cut

LANE_BITS = 16
HALF = 1 << LANE_BITS - 1


@dataclass(frozen=True)
class Taps:
    """A window in the lanes: `runs` of `length` taps, each `pitch` taps after the one before."""

    length: int
    runs: int = 1
    pitch: int = 0

    @property
    def extent(self) -> int:
        return (self.runs - 1) * self.pitch + self.length


@dataclass(frozen=True)
class LaneTile:
    """It computes `2 * pairs` pixels by `width` channels at a time. Distances are in bytes.

    A tile's record has each channel's first total and high, the weights by tap and channel, and then for each channel
    its extras and its constants. An extra is a word: its weight, below the distance back from the window's end.
    """

    core: Core
    pairs: int
    width: int
    channels: int
    taps: Taps
    is_flat: bool
    """Whether the window is written out with no loop, so that its groups can span runs."""
    products_a_trip: int
    """The fewest in a loop's body."""
    group: int
    extras: float
    """The mean for a channel. It is 0 only if there are none."""
    epilogue: Epilogue
    lane_stride: int
    """In the result, from one of a tile's pixels to the next."""
    x_step: int
    y_step: int
    """From one tile of pixels to the next."""

    @property
    def tap_bytes(self) -> int:
        return WORD * self.pairs


@lru_cache(maxsize=1024)
def lane_routine(tile: LaneTile) -> Assembly:
    """Each channel's weights serve all the tiles of pixels, so they come from flash once a call."""
    asm = tile.core.assembler("const int32_t *x, int8_t *y, const int32_t *weights, int tiles")
    asm.constant("step", tile.x_step)
    asm.times("tiles", "tiles", "step")
    asm.plus("end", "tiles", "x")
    asm.save("end")
    asm.save("x", "first_x")
    asm.save("y", "first_y")
    asm.constant("h_half", HALF)
    for times, width in cut(tile.channels, tile.width):
        for _ in asm.repeat(times, spill=True):
            asm.save("weights")
            asm.restore("y", "first_y")
            asm.save("y")
            asm.advance("y", width)
            asm.save("y", "first_y")
            asm.restore("x", "first_x")
            for _ in asm.until("x", "end", "tiles"):
                asm.restore("weights")
                _TileWriter(asm, tile, width).write()
                asm.restore("end")
    summary = (
        f"Tiles of {2 * tile.pairs}x{tile.width} pixels by channels. Lanes are added up {tile.group} taps at a time."
    )
    return asm.finish("lane_tiles", summary)


class _TileWriter:
    def __init__(self, asm: Assembler, tile: LaneTile, width: int) -> None:
        self._asm, self._tile, self._channels, self._pairs = asm, tile, range(width), range(tile.pairs)
        self._unset: dict[str, str] = {}

    def write(self) -> None:
        asm, tile = self._asm, self._tile
        for channel in self._channels:
            self._start(channel)
        if tile.is_flat:
            self._write_taps(tile.taps.runs * tile.taps.length, tile.taps.length)
        else:
            self._write_loops()
        asm.advance("x", -self._gap)
        asm.advance("weights", -self._weight_bytes % WORD)
        asm.save("x")
        for channel in self._channels:
            asm.read_words("weights", "ceiling")
            if tile.extras:
                self._write_extras(channel)
            if not channel:
                asm.restore("y")
            tile.epilogue.write(asm, "weights", self._outputs(channel), first=1)
        asm.advance("y", tile.y_step)
        asm.save("y")
        asm.restore("x")
        asm.advance("x", tile.x_step - tile.taps.extent * tile.tap_bytes)

    @property
    def _gap(self) -> int:
        """From the end of a run to the start of the next."""
        taps = self._tile.taps
        return (taps.pitch - taps.length) * self._tile.tap_bytes if taps.runs > 1 else 0

    @property
    def _weight_bytes(self) -> int:
        tile, run_bytes = self._tile, self._tile.taps.length * len(self._channels)
        if tile.is_flat:
            return tile.core.batched(tile.taps.runs * run_bytes)
        return tile.taps.runs * tile.core.batched(run_bytes)

    def _start(self, channel: int) -> None:
        """In a flat window, the first group can add to the starting values where they are."""
        starts = {kind: f"first_{kind}{channel}" for kind in ("total", "high")}
        self._asm.read_words("weights", *starts.values())
        for kind, start in starts.items():
            sums = [f"h_{kind}{channel}_{pair}" for pair in self._pairs]
            if self._tile.is_flat:
                self._unset |= self._asm.start_sums(sums, start)
                continue
            for name in sums:
                self._asm.copy(name, start)

    def _write_loops(self) -> None:
        """One register holds a loop's limit, so the loop over runs has it only if there is none within a run."""
        asm, tile, taps = self._asm, self._tile, self._tile.taps
        whole = math.lcm(tile.group, len(tile.core.byte_order))
        most = whole * math.ceil(tile.products_a_trip / (whole * tile.pairs * tile.width))
        if taps.length < 2 * most:
            runs: Iterator[object] = asm.stretches("x", taps.runs, 1, taps.length * tile.tap_bytes + self._gap)
        else:
            runs = asm.repeat(taps.runs, spill=True)
        for _ in runs:
            for count in asm.stretches("x", taps.length, most, tile.tap_bytes):
                self._write_taps(count)
            asm.advance("x", self._gap)

    def _write_taps(self, count: int, run_length: int = 0) -> None:
        """The last channel multiplies the lanes in place, so a group's first lanes become its sums."""
        asm, last = self._asm, self._channels[-1]
        weights = asm.read_bytes("weights", ["weight"] * (count * len(self._channels)))
        for tap in range(count):
            is_first = tap % self._tile.group == 0
            lanes = [f"sum{last}_{pair}" if is_first else f"lanes{pair}" for pair in self._pairs]
            asm.read_words("x", *lanes)
            for channel, weight in zip(self._channels, weights, strict=False):
                for pair, word in enumerate(lanes):
                    total = f"sum{channel}_{pair}"
                    result = total if is_first else word if channel == last else "product"
                    asm.times(result, word, weight)
                    asm.plus(total, total, "h_half" if is_first else result)
            if (tap + 1) % self._tile.group == 0 or tap + 1 == count:
                for channel, pair in product(self._channels, self._pairs):
                    self._add_group(f"sum{channel}_{pair}", channel, pair)
            if run_length and (tap + 1) % run_length == 0:
                asm.advance("x", self._gap)

    def _add_group(self, word: str, channel: int, pair: int) -> None:
        total, high = f"h_total{channel}_{pair}", f"h_high{channel}_{pair}"
        self._asm.plus(total, self._unset.pop(total, total), word)
        self._asm.shift(word, word, "right", LANE_BITS)
        self._asm.plus(high, self._unset.pop(high, high), word)

    def _write_extras(self, channel: int) -> None:
        """The first word that is not negative is the first constant, so `ceiling` has the extras until then."""
        asm, lanes = self._asm, [f"lanes{pair}" for pair in self._pairs]
        with asm.capture() as body:
            asm.restore("at", "x")
            asm.low_half("weight", "ceiling")
            asm.shift("back", "ceiling", "right", LANE_BITS)
            asm.plus("at", "at", "back")
            asm.read_words("at", *lanes)
            for pair, word in enumerate(lanes):
                asm.times(word, word, "weight")
                asm.plus(word, word, "h_half")
                self._add_group(word, channel, pair)
            asm.read_words("weights", "ceiling")
        asm.loop(asm.while_negative("ceiling"), body, self._tile.extras)

    def _outputs(self, channel: int) -> Iterator[tuple[str, int]]:
        for pair in self._pairs:
            total, high = f"h_total{channel}_{pair}", f"h_high{channel}_{pair}"
            self._asm.shift("part", high, "left", LANE_BITS)
            self._asm.minus("value", total, "part")
            yield "value", 2 * pair * self._tile.lane_stride + channel
            yield high, (2 * pair + 1) * self._tile.lane_stride + channel

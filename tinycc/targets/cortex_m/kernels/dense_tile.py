"""Sums of a few channels at a time, straight from the weights in flash.

A halfword holds two channels' weights, `a` in its low byte and `b` in its high one. SXTB16 yields `a`, and a second
SXTB16 would yield `b`. *Raw* weights save the second: the halfword is multiplied as it is. With a = 3, b = 2 and an
input of 10, the two accumulators get 30 and 515 * 10 = 5150, and the sum for `b` is (5150 - 30) / 256 = 20.

Where the inputs are widened beforehand, `a + 128` is stored and AND yields it, which needs fewer registers to keep the
multiplier busy. The sums then start from a multiple of the inputs' total, as they do for weights with a zero point.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, lru_cache

from tinycc.kernel.statements import Assembly
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.epilogue import Steps
from tinycc.targets.cortex_m.kernels.chains import CHAIN, unchain
from tinycc.targets.cortex_m.saturation import Output
from tinycc.targets.tiling import ceil_divide, cut, even_unroll, even_width

UNROLL = 8
"""Quads in a trip."""
CACHED_WEIGHT_BYTES = 2 << 10


class Weights(StrEnum):
    """How they meet the inputs. All but widened ones need sums that fit 24 bits."""

    WIDENED = "widened"
    RAW = "raw"
    CHAINED = "chained"
    """Four channels share three multiplies, and any that are left over are raw."""


@dataclass(frozen=True)
class DenseTiles:
    """The weights lie apart from the epilogue's tables, so that the steps of an unrolled recurrence can share them."""

    channels: int
    quads: int
    """The inputs, in fours."""
    steps: Steps
    halfwords: bool = True
    """Whether the inputs are 16 bits wide."""
    weights: Weights = Weights.WIDENED
    weight_zero_point: int = 0
    pixels: int = 1
    """Their inputs lie one behind another."""
    is_long: bool = False
    """Whether the sums take 64 bits."""

    @property
    def prefetches(self) -> bool:
        """Small layers, such as the steps of a recurrence, find their weights still in the cache."""
        return self.weight_bytes > CACHED_WEIGHT_BYTES

    def chained(self, channels: int) -> int:
        """How many of a tile's channels are in chains."""
        return channels // CHAIN * CHAIN if self.weights == Weights.CHAINED else 0

    @property
    def mixes(self) -> bool:
        """Whether an accumulator holds a mixture of two channels' sums."""
        return self.weights != Weights.WIDENED

    @property
    def masks(self) -> bool:
        """Whether AND stands in for SXTB16."""
        return self.halfwords and self.mixes

    @cached_property
    def runs(self) -> list[tuple[int, int]]:
        """The count and the channels of the whole tiles, and of the narrower one that follows them."""
        if self.pixels > 1 or self.is_long:
            return cut(self.channels, 4 if self.is_long else 2)
        if self.halfwords:
            return cut(self.channels, 8)
        # A fourth pair would leave no register to load ahead.
        return cut(self.channels, 2 * even_width(ceil_divide(self.channels, 2), 3))

    def start(self, channel: int, channels: int) -> int:
        """The multiple of the inputs' total that takes away what is stored beyond a channel's weights."""
        if channel < self.chained(channels):
            return -128 * (channel % CHAIN == 1)
        if not self.masks or channel >= channels - channels % 2:
            return -self.weight_zero_point
        return -128 - self.weight_zero_point * (257 if channel % 2 else 1)

    @cached_property
    def starts(self) -> tuple[int, ...]:
        """Those that are in use. A word for each goes before the widened inputs."""
        return tuple(sorted({self.start(i, channels) for _, channels in self.runs for i in range(channels)} - {0}))

    @property
    def weight_bytes(self) -> int:
        return 4 * self.quads * self.channels

    @property
    def table_bytes(self) -> int:
        return sum(count * self.steps.table_bytes(channels) for count, channels in self.runs)

    def each(self, asm: Assembler) -> Iterator[int]:
        return (channels for count, channels in self.runs for _ in asm.repeat(count, spill=True))


@lru_cache
def dense_function(core: Core, tiles: DenseTiles) -> Assembly:
    """`to_pixel1`... are the bytes from `y` to the other pixels' outputs. With 0, a pixel's are lost."""
    others = "".join(f", int to_pixel{pixel}" for pixel in range(1, tiles.pixels))
    asm = Assembler(core, "const void *x, const int8_t *w, const int32_t *table, void *y" + others)
    unroll = even_unroll(tiles.quads, UNROLL * (2 if tiles.pixels > 1 or tiles.weights == Weights.CHAINED else 1))
    asm.save_all("x", "table", "y")
    for channels in tiles.each(asm):
        _start(asm, tiles, channels)
        for quad, _ in enumerate(asm.repeat(tiles.quads, unroll, spill=True)):
            _multiply_quad(asm, tiles, channels, is_first=quad == 0 and unroll == tiles.quads)
        _settle(asm, tiles, channels)
        _store_outputs(asm, tiles, channels)
    summary = f"{tiles.pixels} x {4 * tiles.quads} inputs: a register for each of a tile's sums."
    return asm.finish("multiply_dense", summary)


@lru_cache
def accumulator(core: Core, tiles: DenseTiles, step: int) -> Assembly:
    asm = Assembler(core, "const void *x, const int8_t *tile, int32_t *totals, int count, int skipped")
    asm.save_all("x", "tile", "totals", "count")
    for channels in tiles.each(asm):
        asm.restore("tile")
        asm.restore("skipped")
        asm.constant("width", channels)
        asm("mla w, skipped, width, tile")
        asm.advance("tile", 4 * tiles.quads * channels)
        asm.save("tile")
        _start(asm, tiles, channels)
        asm.restore("trips", "count")
        for _ in asm.count_down("trips", "count", spill=True):
            for _ in range(step):
                _multiply_quad(asm, tiles, channels)
        _settle(asm, tiles, channels)
        for name in _each_total(asm, channels):
            asm.load("ldr", "total", "totals")
            asm(f"add total, total, {name}")
            asm.store("str", "total", "totals")
    return asm.finish("accumulate", f"Adds to the totals `count` x {4 * step} inputs, which follow `skipped` others.")


@lru_cache
def finisher(core: Core, tiles: DenseTiles) -> Assembly:
    asm = Assembler(core, "const int32_t *totals, const int32_t *table, void *y")
    asm.save_all("totals", "table", "y")
    for channels in tiles.each(asm):
        for name in _each_total(asm, channels):
            asm.load("ldr", name, "totals")
        _store_outputs(asm, tiles, channels)
    return asm.finish("requantize_totals", "Totals to outputs, a tile at a time.")


@lru_cache
def widener(core: Core, step: int, starts: tuple[int, ...]) -> Assembly:
    asm = Assembler(core, "const void *x, void *out, int trips")
    asm("mov head, out")
    asm("mov total, #0")
    asm("mov ones, #0x00010001")
    asm.advance("out", 4 * len(starts))
    for _ in asm.count_down("trips"):
        for _ in range(step):
            asm.load("ldr", "bytes", "x")
            for half in (0, 1):
                asm.widen("inputs", "bytes", half)
                asm("smlad total, inputs, ones, total")
                asm.store("str", "inputs", "out", 4 * half)
            asm.advance("x", 4)
            asm.advance("out", 8)
    for index, factor in enumerate(starts):
        asm.constant("factor", factor)
        asm("mul start, total, factor")
        asm.store("str", "start", "head", 4 * index)
    return asm.finish("widen_inputs", f"Widens {4 * step} bytes a trip: of every four, the even ones and then the odd.")


def _sum(channel: int, pixel: int = 0) -> str:
    return f"sum{channel}_{pixel}"


def _each_total(asm: Assembler, channels: int) -> Iterator[str]:
    asm.restore("totals")
    for channel in range(channels):
        yield _sum(channel)
        asm.advance("totals", 4)
    asm.save("totals")


def _start(asm: Assembler, tiles: DenseTiles, channels: int) -> None:
    asm.restore("x")
    for channel in range(channels):
        for pixel in range(tiles.pixels):
            if factor := tiles.start(channel, channels):
                asm.load("ldr", _sum(channel, pixel), "x", 4 * tiles.starts.index(factor))
            else:
                asm(f"mov {_sum(channel, pixel)}, #0")
        if tiles.is_long:
            asm(f"mov upper{channel}, #0")
    asm.advance("x", 4 * len(tiles.starts))
    if tiles.chained(channels):
        asm("mov high_bytes, #0xFF00FF00")


def _multiply_quad(asm: Assembler, tiles: DenseTiles, channels: int, *, is_first: bool = False) -> None:
    """Four inputs, two at a time. The first, outside any loop, spares the sums their start where that is 0."""
    if not tiles.halfwords:
        asm.load("ldr", "bytes", "x")
    for half in (0, 1):
        if not tiles.halfwords:
            asm.widen("inputs", "bytes", half)
        elif tiles.pixels == 1:
            asm.load("ldr", "inputs", "x", 4 * half)
        for group in _weights(asm, tiles, channels, half):
            for pixel in range(tiles.pixels):
                if tiles.pixels > 1:  # whose tiles have one group
                    asm.load("ldr", "inputs", "x", 8 * tiles.quads * pixel + 4 * half)
                for channel, weights in group.items():
                    total = _sum(channel, pixel)
                    if tiles.is_long:
                        asm(f"smlald {total}, upper{channel}, {weights}, inputs")
                    elif is_first and not (half or tiles.starts):
                        asm(f"smuad {total}, {weights}, inputs")
                    else:
                        asm(f"smlad {total}, {weights}, inputs, {total}")
    asm.advance("x", 8 if tiles.halfwords else 4)
    asm.advance("w", 4 * channels, prefetch=tiles.prefetches)


def _weights(asm: Assembler, tiles: DenseTiles, channels: int, half: int) -> Iterator[dict[int, str]]:
    """The registers that meet two inputs, by channel. An odd channel has one word for all four, behind the others."""
    pairs, chained = channels // 2, tiles.chained(channels)
    for first in range(0, chained, CHAIN):
        asm.load("ldr", "last", "w", 4 * half * pairs + 2 * first + 4)
        asm.load("ldr", "both", "w", 4 * half * pairs + 2 * first)
        asm("and middle, high_bytes, last, lsl #8")
        yield {first + 3: "last"}
        asm("sxtab16 middle, middle, both, ror #8")
        yield {first + 1: "both", first + 2: "middle"}
    for pair in range(chained // 2, pairs):
        asm.load("ldr", "both", "w", 4 * (half * pairs + pair))
        if tiles.masks:
            asm("and even, both, #0x00FF00FF")
        else:
            asm.widen("even", "both", 0)
        if not tiles.mixes:
            asm.widen("both", "both", 1)
        yield {2 * pair + 1: "both", 2 * pair: "even"}
    if channels % 2:
        if not half:
            asm.load("ldr", "single", "w", 8 * pairs)
        asm.widen("even", "single", half)
        yield {channels - 1: "even"}


def _settle(asm: Assembler, tiles: DenseTiles, channels: int) -> None:
    """Leaves each sum in one register of its own."""
    for first in range(0, tiles.chained(channels), CHAIN):
        unchain(asm, [_sum(first + channel) for channel in range(CHAIN)])
    for odd in range(tiles.chained(channels) + 1, channels, 2) if tiles.mixes else ():
        asm(f"sub {_sum(odd)}, {_sum(odd)}, {_sum(odd - 1)}")
        asm(f"asr {_sum(odd)}, {_sum(odd)}, #8")
    for channel in range(channels) if tiles.is_long else ():
        # Saturating the bits from 30 up keeps any sum that fits, and leaves the others at 2**30 or beyond.
        asm(f"lsl upper{channel}, upper{channel}, #2")
        asm(f"orr top, upper{channel}, {_sum(channel)}, lsr #30")
        asm("ssat top, #2, top")
        asm(f"bic {_sum(channel)}, {_sum(channel)}, #0xC0000000")
        asm(f"orr {_sum(channel)}, {_sum(channel)}, top, lsl #30")


def _store_outputs(asm: Assembler, tiles: DenseTiles, channels: int) -> None:
    steps, size = tiles.steps, tiles.steps.saturation.dtype.itemsize

    def outputs() -> Iterator[Output]:
        for pixel in reversed(range(tiles.pixels)):  # The first pixel overwrites those that are lost.
            pointer = f"to_pixel{pixel}" if pixel else "y"
            if pixel:
                asm.restore(pointer)
                asm(f"add {pointer}, {pointer}, y")
            yield from ((_sum(channel, pixel), pointer, channel * size) for channel in range(channels))

    asm.restore("table")
    steps.emit(asm, {i: [_sum(i, pixel) for pixel in range(tiles.pixels)] for i in range(channels)}, "table")
    asm.advance("table", steps.table_bytes(channels), prefetch=tiles.prefetches)
    asm.save("table")
    asm.restore("y")
    steps.store(asm, outputs())
    asm.advance("y", channels * size)
    asm.save("y")

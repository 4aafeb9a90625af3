"""Sums of a few channels at a time, straight from the weights in flash.

A halfword holds two channels' weights as `a + 256 * b`. SXTB16 yields `a`; the word as it is yields a mixture, from
which the end of the sum recovers `b`. Where the mixture could overflow, a second SXTB16 yields `b` itself.

Where the inputs are widened beforehand, `a + 128` is stored and AND yields it, which needs fewer registers to keep the
multiplier busy. The sums then start from a multiple of the inputs' total, as they do for weights with a zero point.

Four channels, or four pixels, can also share three multiplies: see `chains`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.driver import Function
from tinycc.targets.cortex_m.epilogue import Steps
from tinycc.targets.cortex_m.kernels.chains import CHAIN, unchain
from tinycc.targets.cortex_m.saturation import Output
from tinycc.targets.tiling import ceil_divide, cut, even_unroll, even_width

MIXTURE_LIMIT = 1 << 16
"""What the magnitudes of a channel's weights must add up to less than, for no input to overflow its mixture."""
UNROLL = 8
"""Quads in a trip."""


@dataclass(frozen=True)
class Tiles:
    """The weights lie apart from the epilogue's tables, so that the steps of an unrolled recurrence can share them."""

    channels: int
    quads: int
    """The inputs, in fours."""
    steps: Steps
    halfwords: bool
    """Whether the inputs are 16 bits wide."""
    mixes: bool = False
    weight_zero_point: int = 0
    pixels: int = 1
    """Their inputs lie one behind another."""
    overlap: int = 0
    """The quads that each of those has in common with the one before it."""
    is_long: bool = False
    """Whether the sums take 64 bits."""
    chains: bool = False
    """Of the pixels if there are several, and each tile's weights then follow its sums' starts. Else of channels."""
    fraction_bits: int = 0
    """How far left the epilogue wants the sums."""
    unroll: int = UNROLL

    @property
    def chains_pixels(self) -> bool:
        return self.chains and self.pixels > 1

    @property
    def input_runs(self) -> range:
        """The pixels in whose registers products are summed. The first of a chain has none."""
        return range(self.chains_pixels, self.pixels)

    def chained(self, channels: int) -> int:
        """How many of a tile's channels are in chains."""
        return channels // CHAIN * CHAIN if self.chains and self.pixels == 1 else 0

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
        return 4 * (self.quads + self.chains_pixels) * self.channels

    @property
    def table_bytes(self) -> int:
        return sum(count * self.steps.table_bytes(channels) for count, channels in self.runs)

    def each(self, asm: Assembler) -> Iterator[int]:
        return (channels for count, channels in self.runs for _ in asm.repeat(count, spill=True))


@lru_cache
def dense_function(core: Core, tiles: Tiles) -> Function:
    """`to_pixel1`... are the bytes from `y` to the other pixels' outputs. With 0, a pixel's are lost."""
    others = "".join(f", int to_pixel{pixel}" for pixel in range(1, tiles.pixels))
    asm = Assembler(core, "const void *x, const int8_t *w, const int32_t *table, void *y" + others)
    unroll = even_unroll(tiles.quads, tiles.unroll * min(tiles.pixels, 2))
    asm.save_all("x", "table", "y")
    for channels in tiles.each(asm):
        _start(asm, tiles, channels)
        for quad, _ in enumerate(asm.repeat(tiles.quads, unroll, spill=True)):
            _multiply_quad(asm, tiles, channels, is_first=quad == 0 and unroll == tiles.quads)
        _settle(asm, tiles, channels)
        _store_outputs(asm, tiles, channels)
    summary = f"{tiles.pixels} x {4 * tiles.quads} inputs: a register for each of a tile's sums."
    return Function(asm.finish("dense", summary))


@lru_cache
def accumulator(core: Core, tiles: Tiles, step: int) -> Function:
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
        for _ in asm.count_down("trips", spill=True):
            for _ in range(step):
                _multiply_quad(asm, tiles, channels)
        _settle(asm, tiles, channels)
        for name in _each_total(asm, channels):
            asm.load("ldr", "total", "totals")
            asm(f"add total, total, {name}")
            asm.store("str", "total", "totals")
    return Function(
        asm.finish("accumulate", f"Adds to the totals `count` x {4 * step} inputs, which follow `skipped` others.")
    )


@lru_cache
def finisher(core: Core, tiles: Tiles) -> Function:
    asm = Assembler(core, "const int32_t *totals, const int32_t *table, void *y")
    asm.save_all("totals", "table", "y")
    for channels in tiles.each(asm):
        for name in _each_total(asm, channels):
            asm.load("ldr", name, "totals")
        _store_outputs(asm, tiles, channels)
    return Function(asm.finish("finish", "Totals to outputs, a tile at a time."))


@lru_cache
def widener(core: Core, step: int, starts: tuple[int, ...]) -> Function:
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
    return Function(
        asm.finish("widen", f"Widens {4 * step} bytes a trip: of every four, the even ones and then the odd.")
    )


def _sum(channel: int, pixel: int = 0) -> str:
    return f"sum{channel}_{pixel}"


def _each_total(asm: Assembler, channels: int) -> Iterator[str]:
    asm.restore("totals")
    for channel in range(channels):
        yield _sum(channel)
        asm.advance("totals", 4)
    asm.save("totals")


def _start(asm: Assembler, tiles: Tiles, channels: int) -> None:
    asm.restore("x")
    for channel in range(channels):
        for pixel in tiles.input_runs:
            if tiles.chains_pixels:
                asm.load("ldr", _sum(channel, pixel), "w", 4 * channel)
            elif factor := tiles.start(channel, channels):
                asm.load("ldr", _sum(channel, pixel), "x", 4 * tiles.starts.index(factor))
            else:
                asm(f"mov {_sum(channel, pixel)}, #0")
        if tiles.is_long:
            asm(f"mov upper{channel}, #0")
    asm.advance("x", 4 * len(tiles.starts))
    asm.advance("w", 4 * channels * tiles.chains_pixels)
    if tiles.chained(channels):
        asm("mov high_bytes, #0xFF00FF00")


def _multiply_quad(asm: Assembler, tiles: Tiles, channels: int, *, is_first: bool = False) -> None:
    """Four inputs, two at a time. The first, outside any loop, spares the sums their start where that is 0."""
    if not tiles.halfwords:
        asm.load("ldr", "bytes", "x")
    for half in (0, 1):
        if not tiles.halfwords:
            asm.widen("inputs", "bytes", half)
        elif tiles.pixels == 1:
            asm.load("ldr", "inputs", "x", 4 * half)
        for group in _weights(asm, tiles, channels, half):
            for run, pixel in enumerate(tiles.input_runs):
                if tiles.pixels > 1:  # whose tiles have one group
                    asm.load("ldr", "inputs", "x", 8 * (tiles.quads - tiles.overlap) * run + 4 * half)
                for channel, weights in group.items():
                    total = _sum(channel, pixel)
                    if tiles.is_long:
                        asm(f"smlald {total}, upper{channel}, {weights}, inputs")
                    elif is_first and not (half or tiles.starts or tiles.chains):
                        asm(f"smuad {total}, {weights}, inputs")
                    else:
                        asm(f"smlad {total}, {weights}, inputs, {total}")
    asm.advance("x", 8 if tiles.halfwords else 4)
    asm.advance("w", 4 * channels)


def _weights(asm: Assembler, tiles: Tiles, channels: int, half: int) -> Iterator[dict[int, str]]:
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


def _settle(asm: Assembler, tiles: Tiles, channels: int) -> None:
    """Leaves each sum in one register of its own."""
    for channel in range(channels) if tiles.chains_pixels else ():
        unchain(asm, [_sum(channel, pixel) for pixel in range(CHAIN)], tiles.fraction_bits)
    for first in range(0, tiles.chained(channels), CHAIN):
        unchain(asm, [_sum(first + channel) for channel in range(CHAIN)], tiles.fraction_bits)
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


def _store_outputs(asm: Assembler, tiles: Tiles, channels: int) -> None:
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
    asm.advance("table", steps.table_bytes(channels))
    asm.save("table")
    asm.restore("y")
    steps.store(asm, outputs())
    asm.advance("y", channels * size)
    asm.save("y")

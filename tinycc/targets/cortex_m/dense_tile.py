"""One pixel's sums, up to eight channels at a time, straight from the weights in flash.

A halfword holds two channels' weights as `a + 256 * b`. SXTB16 yields `a`; the word as it is yields a mixture, from
which the end of the sum recovers `b`. Where the mixture could overflow, a second SXTB16 yields `b` itself.

On silicon a multiply cannot use a word loaded the cycle before. The core slips half a cycle to wait for it, which
is free unless the loop holds SXTB16, since that can only lead a pair. So where the inputs are widened beforehand,
`a + 128` is stored and AND yields it, and the sums start from -128 times the inputs' total.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from tinycc.targets.cortex_m.assembler import Assembler, Core, Function
from tinycc.targets.cortex_m.epilogue import Steps
from tinycc.targets.tiling import cut, even_unroll

WIDEST = 8
UNROLL = 8


@dataclass(frozen=True)
class Tiles:
    """The weights lie apart from the epilogue's tables, so that the steps of an unrolled recurrence can share them."""

    channels: int
    quads: int
    """The inputs, in fours."""
    halfwords: bool
    """Whether they are 16 bits wide."""
    mixes: bool
    steps: Steps

    @property
    def masks(self) -> bool:
        """Whether AND stands in for SXTB16. The word before the inputs is then where the sums start."""
        return self.halfwords and self.mixes

    @property
    def runs(self) -> list[tuple[int, int]]:
        """The count and the channels of the whole tiles, and of the narrower one that follows them."""
        return cut(self.channels, WIDEST)

    @property
    def weight_bytes(self) -> int:
        return sum(count * self.stride(channels) for count, channels in self.runs)

    @property
    def table_bytes(self) -> int:
        return sum(count * self.steps.table_bytes(channels) for count, channels in self.runs)

    def stride(self, channels: int) -> int:
        return 4 * self.quads * len(_sums(channels))

    def each(self, asm: Assembler) -> Iterator[int]:
        return (channels for count, channels in self.runs for _ in asm.repeat(count, spill=True))


@cache
def dense_function(core: Core, tiles: Tiles) -> Function:
    asm = Assembler(core, "const void *x, const int8_t *w, const int32_t *table, void *y")
    asm.save("x", "table", "y")
    for channels in tiles.each(asm):
        _start(asm, tiles, channels)
        for _ in asm.repeat(tiles.quads, even_unroll(tiles.quads, UNROLL), spill=True):
            _multiply_quad(asm, tiles, channels)
        _unmix(asm, tiles, channels)
        _store_outputs(asm, tiles.steps, channels)
    return asm.finish("dense", f"One pixel of {4 * tiles.quads} inputs: a register for each channel of a tile.")


@cache
def accumulator(core: Core, tiles: Tiles, step: int) -> Function:
    asm = Assembler(core, "const void *x, const int8_t *tile, int32_t *totals, int count, int skipped")
    asm.save("x", "tile", "totals", "count")
    for channels in tiles.each(asm):
        asm.restore("tile")
        asm.restore("skipped")
        asm.constant("width", len(_sums(channels)))
        asm("mla w, skipped, width, tile")
        asm.advance("tile", tiles.stride(channels))
        asm.save("tile")
        _start(asm, tiles, channels)
        asm.restore("trips", "count")
        for _ in asm.count_down("trips", spill=True):
            for _ in range(step):
                _multiply_quad(asm, tiles, channels)
        _unmix(asm, tiles, channels)
        for name in _each_total(asm, channels):
            asm.load("ldr", "total", "totals")
            asm(f"add total, total, {name}")
            asm.store("str", "total", "totals")
    return asm.finish("accumulate", f"Adds to the totals `count` x {4 * step} inputs, which follow `skipped` others.")


@cache
def finisher(core: Core, tiles: Tiles) -> Function:
    asm = Assembler(core, "const int32_t *totals, const int32_t *table, void *y")
    asm.save("totals", "table", "y")
    for channels in tiles.each(asm):
        for name in _each_total(asm, channels):
            asm.load("ldr", name, "totals")
        _store_outputs(asm, tiles.steps, channels)
    return asm.finish("finish", f"Totals to outputs, up to {WIDEST} at a time.")


@cache
def widener(core: Core, step: int, masks: bool) -> Function:
    asm = Assembler(core, "const void *x, void *out, int trips")
    asm("mov head, out")
    asm("mov start, #0")
    asm.constant("excess", 0xFF80FF80)
    asm.advance("out", 4 * masks)
    for _ in asm.count_down("trips"):
        for _ in range(step):
            for _ in _input_pairs(asm, halfwords=False):
                if masks:
                    asm("smlad start, inputs, excess, start")
                asm.store("str", "inputs", "out")
                asm.advance("out", 4)
    if masks:
        asm.store("str", "start", "head")
    return asm.finish("widen", f"Widens {4 * step} bytes a trip: of every four, the even ones and then the odd.")


def _sums(channels: int) -> list[str]:
    return [f"sum{channel}" for channel in range(channels + channels % 2)]


def _pairs(channels: int) -> Iterator[tuple[str, str]]:
    return zip(_sums(channels)[::2], _sums(channels)[1::2], strict=True)


def _each_total(asm: Assembler, channels: int) -> Iterator[str]:
    asm.restore("totals")
    for name in _sums(channels)[:channels]:
        yield name
        asm.advance("totals", 4)
    asm.save("totals")


def _start(asm: Assembler, tiles: Tiles, channels: int) -> None:
    asm.restore("x")
    for name in _sums(channels):
        asm.load("ldr", name, "x") if tiles.masks else asm(f"mov {name}, #0")
    asm.advance("x", 4 * tiles.masks)


def _input_pairs(asm: Assembler, halfwords: bool) -> Iterator[None]:
    """Brings the next four inputs into `inputs`, two at a time."""
    if not halfwords:
        asm.load("ldr", "bytes", "x")
    for half in (0, 1):
        if halfwords:
            asm.load("ldr", "inputs", "x", 4 * half)
        else:
            asm.widen("inputs", "bytes", half)
        yield
    asm.advance("x", 8 if halfwords else 4)


def _multiply_quad(asm: Assembler, tiles: Tiles, channels: int) -> None:
    for _ in _input_pairs(asm, tiles.halfwords):
        for a, b in _pairs(channels):
            asm.load("ldr", "both", "w")
            asm.advance("w", 4)
            asm("and even, both, #0x00FF00FF") if tiles.masks else asm.widen("even", "both", 0)
            if not tiles.mixes:
                asm.widen("both", "both", 1)
            asm(f"smlad {b}, both, inputs, {b}")
            asm(f"smlad {a}, even, inputs, {a}")


def _unmix(asm: Assembler, tiles: Tiles, channels: int) -> None:
    for a, b in _pairs(channels) if tiles.mixes else ():
        asm(f"sub {b}, {b}, {a}")
        asm(f"asr {b}, {b}, #8")


def _store_outputs(asm: Assembler, steps: Steps, channels: int) -> None:
    size, sums = steps.saturation.dtype.itemsize, _sums(channels)[:channels]
    asm.restore("table")
    steps.emit(asm, {channel: [name] for channel, name in enumerate(sums)}, "table")
    asm.advance("table", steps.table_bytes(channels))
    asm.save("table")
    asm.restore("y")
    steps.store(asm, [(name, "y", channel * size) for channel, name in enumerate(sums)])
    asm.advance("y", channels * size)
    asm.save("y")

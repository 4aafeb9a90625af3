"""The assembly of the convolution on chains of pixels: linking their inputs, and multiplying the links."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product

from tinycc.kernel.statements import Assembly
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.epilogue import Steps
from tinycc.targets.cortex_m.kernels.chains import CHAIN, unchain
from tinycc.targets.tiling import ceil_divide, cut, even_unroll

LOW_BYTE_OFFSET = 128
"""Added to the lower byte of a link of inputs, which then fits a halfword whatever they are."""
PAIR = 2
LINKS_A_TRIP = 24


@dataclass(frozen=True)
class ChainTile:
    """Two channels by a chain. In flash each has its sums' starts, its weights, and its epilogue's table."""

    pixels: int
    """Four, or a single one that is left over. That is linked to itself, which multiplies its sums by 257."""
    channels: int
    quads: int
    """A window's inputs, in fours."""
    window_distance: int
    """The bytes from one pixel's inputs to the next one's. If windows overlap, one run of links serves them all."""
    pixel_bytes: int
    """From one pixel's outputs to the next one's."""
    steps: Steps
    fraction_bits: int
    """How far left the epilogue wants the sums."""
    unroll: int
    prefetches: bool

    @property
    def overlaps(self) -> bool:
        return self.window_distance < 4 * self.quads

    @property
    def links(self) -> int:
        return max(self.pixels - 1, 1)

    @property
    def link_distance(self) -> int:
        """In bytes, from one pixel's links to the next one's."""
        return 2 * min(self.window_distance, 4 * self.quads)

    @property
    def link_bytes(self) -> int:
        return 8 * self.quads + (self.links - 1) * self.link_distance

    @property
    def weight_bytes(self) -> int:
        return ceil_divide(self.channels, PAIR) * (4 * PAIR * (1 + self.quads) + self.steps.table_bytes(PAIR))


@lru_cache
def chain_function(core: Core, tile: ChainTile) -> Assembly:
    """A window may lie in the upper half of the run of links that it starts."""
    asm = Assembler(core, "const int8_t *windows, const int8_t *weights, void *out, void *links, int chains")
    asm.save_all("windows", "weights", "out", "links")
    asm.restore("left", "chains")
    for _ in asm.count_down("left", "chains", spill=True, may_be_zero=True):
        _link(asm, tile)
        asm.fence()  # The tiles load what has just been stored.
        asm.restore("w", "weights")
        asm.restore("out")
        asm.save("out", "y")
        asm.advance("out", tile.pixels * tile.pixel_bytes)
        asm.save("out")
        for count, channels in cut(tile.channels, PAIR):
            for _ in asm.repeat(count, spill=True):
                _tile(asm, tile, channels)
    summary = (
        f"Links the {4 * tile.quads} inputs of {tile.pixels} pixels in halfwords, as a + 128 + 256 * b. Then two\n"
        "channels at a time have an accumulator for each link."
    )
    return asm.finish("multiply_chains", summary)


def _link(asm: Assembler, tile: ChainTile) -> None:
    runs, quads = (1, tile.link_bytes // 8) if tile.overlaps else (tile.links, tile.quads)
    asm.restore("windows")
    asm.add("next", "windows", tile.pixels * tile.window_distance)
    asm.save("next", "windows")
    asm.restore("links")
    asm("mov high_bytes, #0xFF00FF00")
    for _ in asm.repeat(quads, even_unroll(quads, LINKS_A_TRIP // runs)):
        asm.load("ldr", "bytes", "windows")
        for run in range(runs):
            asm(f"eor low, bytes, #{LOW_BYTE_OFFSET * 0x01010101}")
            if tile.pixels > 1:
                asm.load("ldr", "bytes", "windows", (run + 1) * tile.window_distance)
            asm("and even, high_bytes, bytes, lsl #8", "and odd, high_bytes, bytes")
            asm("uxtab16 even, even, low", "uxtab16 odd, odd, low, ror #8")
            asm.store("str", "even", "links", run * tile.link_distance)
            asm.store("str", "odd", "links", run * tile.link_distance + 4)
        asm.advance("windows", 4)
        asm.advance("links", 8)


def _tile(asm: Assembler, tile: ChainTile, channels: int) -> None:
    """The loop needs six registers to load and widen ahead, so `y` waits on the stack."""
    sums = {channel: [f"sum{channel}_{pixel}" for pixel in range(tile.pixels)] for channel in range(channels)}
    asm.restore("x", "links")
    for channel in sums:
        asm.load("ldr", f"start{channel}", "w", 4 * channel)
    asm.advance("w", 4 * PAIR, prefetch=tile.prefetches)
    _multiply_quad(asm, tile, sums, is_first=True)
    for _ in asm.repeat(tile.quads - 1, even_unroll(tile.quads - 1, tile.unroll), spill=True):
        _multiply_quad(asm, tile, sums)
    if tile.pixels == CHAIN:
        for names in sums.values():
            unchain(asm, names, tile.fraction_bits)
    else:
        asm.constant("inverse", (pow(257, -1, 1 << 32) << tile.fraction_bits) % (1 << 32))
        asm(*(f"mul {name}, {name}, inverse" for (name,) in sums.values()))
    tile.steps.emit(asm, sums, "w")
    asm.advance("w", tile.steps.table_bytes(PAIR), prefetch=tile.prefetches)
    asm.restore("y")
    size, places = tile.steps.saturation.dtype.itemsize, product(sums, range(tile.pixels))
    tile.steps.store(asm, ((sums[c][pixel], "y", pixel * tile.pixel_bytes + c * size) for c, pixel in places))
    asm.advance("y", PAIR * size)
    asm.save("y")


def _multiply_quad(asm: Assembler, tile: ChainTile, sums: dict[int, list[str]], *, is_first: bool = False) -> None:
    for half in (0, 1):
        asm.load("ldr", "both", "w")
        for channel in sums:
            asm.widen(f"weights{channel}", "both", channel)
        for link in range(tile.links):
            asm.load("ldr", "inputs", "x", link * tile.link_distance)
            for channel in reversed(sums):
                total = sums[channel][link - tile.links]
                asm(f"smlad {total}, weights{channel}, inputs, {f'start{channel}' if is_first and not half else total}")
        asm.advance("x", 4)
        asm.advance("w", 4, prefetch=tile.prefetches)

"""The assembly of the convolution on chains of pixels: linking four pixels' inputs, and multiplying the links."""

from dataclasses import dataclass
from functools import lru_cache

from tinycc.kernel.statements import Assembly
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.epilogue import Steps
from tinycc.targets.cortex_m.kernels.chains import CHAIN, LINKS, unchain
from tinycc.targets.tiling import ceil_divide, cut, even_unroll

LOW_BYTE_OFFSET = 128
"""Added to the lower byte of a link of inputs, which then fits a halfword whatever they are."""
PAIR = 2


@dataclass(frozen=True)
class ChainTile:
    """Two channels by four pixels. In flash each has its sums' starts, its weights, and its epilogue's table."""

    channels: int
    quads: int
    """A window's inputs, in fours."""
    link_distance: int
    """The bytes from one run of links to the next."""
    pixel_bytes: int
    """From one pixel's outputs to the next one's."""
    steps: Steps
    fraction_bits: int
    """How far left the epilogue wants the sums."""
    unroll: int

    @property
    def weight_bytes(self) -> int:
        return ceil_divide(self.channels, PAIR) * (4 * PAIR * (1 + self.quads) + self.steps.table_bytes(PAIR))


@lru_cache
def input_linker(core: Core, stretches: int, quads: int) -> Assembly:
    """Links each stretch of inputs to the next. One may lie in the upper half of the run of links that it starts."""
    pixels = [f"pixel{index}" for index in range(stretches)]
    asm = Assembler(core, ", ".join([*(f"const int8_t *{pixel}" for pixel in pixels), "void *out"]))
    if stretches == CHAIN:
        asm.restore("out")
    asm("mov mask, #0x00FF00FF")
    for _ in asm.repeat(quads, even_unroll(quads, 8 // stretches)):
        for index, pixel in enumerate(pixels):
            asm.load("ldr", "bytes", pixel)
            asm.advance(pixel, 4)
            asm(f"and half0_{index}, mask, bytes", f"and half1_{index}, mask, bytes, lsr #8")
            for half in (0, 1) if index else ():
                asm(f"orr link, half{half}_{index - 1}, half{half}_{index}, lsl #8")
                asm(f"eor link, link, #{LOW_BYTE_OFFSET * 0x10001}")
                asm.store("str", "link", "out", 8 * quads * (index - 1) + 4 * half)
        asm.advance("out", 8)
        if stretches == CHAIN:  # Only these lie among their links.
            asm.fence()
    summary = f"{4 * quads} inputs of {stretches} pixels, neighbours linked in halfwords: a + 128 + 256 * b."
    return asm.finish("link_pixels", summary)


@lru_cache
def multiplier(core: Core, tile: ChainTile) -> Assembly:
    asm = Assembler(core, "const void *x, const int8_t *w, void *y")
    asm.save_all("x", "y")
    size = tile.steps.saturation.dtype.itemsize
    for count, channels in cut(tile.channels, PAIR):
        sums = {channel: [f"sum{channel}_{pixel}" for pixel in range(CHAIN)] for channel in range(channels)}
        for _ in asm.repeat(count, spill=True):
            _multiply(asm, tile, sums)
            for names in sums.values():
                unchain(asm, names, tile.fraction_bits)
            tile.steps.emit(asm, sums, "w")
            asm.stream("w", tile.steps.table_bytes(PAIR))
            asm.restore("y")
            places = ((i, channel) for i in range(CHAIN) for channel in sums)
            tile.steps.store(asm, ((sums[c][i], "y", i * tile.pixel_bytes + c * size) for i, c in places))
            asm.advance("y", PAIR * size)
            asm.save("y")
    summary = f"2 channels by 4 pixels over {4 * tile.quads} inputs: three accumulators of links for each channel."
    return asm.finish("multiply_chains", summary)


def _multiply(asm: Assembler, tile: ChainTile, sums: dict[int, list[str]]) -> None:
    asm.restore("x")
    for channel, (_, *links) in sums.items():
        for name in links:
            asm.load("ldr", name, "w", 4 * channel)
    asm.stream("w", 4 * PAIR)
    for _ in asm.repeat(tile.quads, even_unroll(tile.quads, tile.unroll), spill=True):
        for _ in (0, 1):
            asm.load("ldr", "both", "w")
            for channel in sums:
                asm.widen(f"weights{channel}", "both", channel)
            for link in range(LINKS):
                asm.load("ldr", "inputs", "x", link * tile.link_distance)
                for channel in reversed(sums):
                    total = sums[channel][link + 1]
                    asm(f"smlad {total}, weights{channel}, inputs, {total}")
            asm.advance("x", 4)
            asm.stream("w", 4)

"""The packed convolution's multiplications: four channels by three pixels in four 64-bit accumulators."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from tinycc.kernel.statements import Assembly
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.epilogue import Steps
from tinycc.targets.cortex_m.kernels.packed_blocks import LANES
from tinycc.targets.cortex_m.kernels.packed_fields import SUMS, WIDE, WORDS, Fields, separate
from tinycc.targets.cortex_m.saturation import Output
from tinycc.targets.tiling import ceil_divide, even_unroll

UNROLL = 48
TAP_BYTES = 8
"""Of three packed pixels."""
_OUTPUTS = ("y", "second", "third")


@dataclass(frozen=True)
class PackedTile:
    """In flash each tile has its accumulators' starts, its row of the epilogue's `output_table` and its weights.

    In scratch, a tile's packed weights are its *panel*.
    """

    fields: Fields
    segments: int
    length: int
    """The taps in a segment."""
    channels: int
    onwards: int
    """The taps from one window to the next among the packed pixels."""
    output_step: int
    """The elements from one pixel's outputs to those of the next in its lane."""
    steps: Steps
    weight_zero_point: int
    resident: bool = False
    """Whether the weights of all tiles are packed beforehand, or each tile's just before it runs."""

    @property
    def width(self) -> int:
        """A pair of channels costs a quarter more than half of four, and is worth it where it saves enough waste."""
        return 2 if self.channels in (1, 2, 5, 6) else 4

    @property
    def count(self) -> int:
        return ceil_divide(self.channels, self.width)

    @property
    def pairs(self) -> range:
        return range(self.width // 2)

    @property
    def depth(self) -> int:
        return self.segments * self.length

    @property
    def table_at(self) -> int:
        """Behind a 64-bit start for each pair, and the tile's offset into an output pixel."""
        return 4 * self.width + 4

    @property
    def weights_at(self) -> int:
        return self.table_at + self.steps.table_bytes(self.width)

    @property
    def weight_bytes(self) -> int:
        return self.count * (self.weights_at + 4 * ceil_divide(self.width * self.depth, 4))

    def pixel_bytes(self, triples: int) -> int:
        return TAP_BYTES * (self.depth + (triples - 1) * self.onwards)

    @property
    def stash_at(self) -> int:
        """Behind a panel of packed weights, each segment leaves its accumulators."""
        return 2 * self.width * self.depth

    @property
    def panel_bytes(self) -> int:
        return self.stash_at + (8 * self.width * self.segments if self.segments > 1 else 0)


@lru_cache
def multiplier(core: Core, tile: PackedTile) -> Assembly:
    parameters = "const int8_t *table, void *panel, const void *pixels, void *out, int count, int second, int third"
    asm = Assembler(core, parameters)
    asm.save_all("table", "panel", "pixels", "out")
    for _ in asm.repeat(tile.count, spill=True):
        if not tile.resident:
            _pack_weights(asm, tile)
        asm.restore("y", "out")
        asm.restore("table")
        asm.load("ldr", "offset", "table", tile.table_at - 4)
        asm("add y, y, offset")
        asm.save("y")
        asm.restore("x", "pixels")
        if tile.fields is WIDE:
            asm.save("x")
        asm.restore("triples", "count")
        for _ in asm.count_down("triples", "count", spill=True):
            _multiply(asm, tile)
            asm.advance("x", TAP_BYTES * (tile.onwards - tile.depth))
            _finish(asm, tile)
        _next_tile(asm, tile)
    summary = (
        f"{tile.width} channels by 3 pixels over {tile.segments} x {tile.length} taps. Each step loads two words of\n"
        "pixels and a word for each pair of weights; every other register is half of a 64-bit accumulator."
    )
    return asm.finish("multiply_packed", summary)


@lru_cache
def weight_packer(core: Core, tile: PackedTile) -> Assembly:
    asm = Assembler(core, "const int8_t *table, void *panel")
    asm.save_all("table", "panel")
    for _ in asm.repeat(tile.count):
        _pack_weights(asm, tile)
        _next_tile(asm, tile)
    return asm.finish("pack_weights", f"Every pair of weights as a + (b << {tile.fields.spacing}).")


def _next_tile(asm: Assembler, tile: PackedTile) -> None:
    asm.advance_saved("table", tile.weight_bytes // tile.count)
    if tile.resident:
        asm.advance_saved("panel", tile.panel_bytes)


def _pack_weights(asm: Assembler, tile: PackedTile) -> None:
    asm.restore("table")
    asm.restore("w", "panel")
    asm.advance("table", tile.weights_at, prefetch=True)
    asm.constant("zeros", tile.weight_zero_point * (1 + (1 << tile.fields.spacing)))
    for _ in asm.repeat(tile.depth, even_unroll(tile.depth, 8)):
        for _ in tile.pairs:
            asm.load("ldrsb", "a", "table")
            asm.load("ldrsb", "b", "table", 1)
            asm(f"add a, a, b, lsl #{tile.fields.spacing}")
            if tile.weight_zero_point:
                asm("sub a, a, zeros")
            asm.store("str", "a", "w")
            asm.advance("table", 2, prefetch=True)
            asm.advance("w", 4)


def _multiply(asm: Assembler, tile: PackedTile) -> None:
    asm.restore("w", "panel")
    if tile.fields is WIDE:  # whose epilogue needs the register
        asm.restore("x")
    if tile.segments > 1:
        asm.add("stash", "w", tile.stash_at)
        asm.save("stash")
    for _ in asm.repeat(tile.segments, spill=True):
        asm.restore("table")
        for pair in tile.pairs:
            for index, word in enumerate(WORDS):
                asm.load("ldr", f"{word}_{pair}", "table", 8 * pair + 4 * (index % 2))
        for _ in asm.repeat(tile.length, even_unroll(tile.length, UNROLL), spill=True):
            _step(asm, tile)
        if tile.segments > 1:
            asm.restore("stash")
            for pair in tile.pairs:
                for side in (0, 1):
                    asm.store("strd", f"low{side}_{pair}, high{side}_{pair}", "stash")
                    asm.advance("stash", 8)
            asm.save("stash")


def _step(asm: Assembler, tile: PackedTile) -> None:
    """Each product needs only one new operand, and the M7 loads that beside the product before it."""
    products = [(0, 0), (1, 0), (1, 1), (0, 1)][: tile.width]
    loads = [("x0", "x", 0), ("w0", "w", 0), ("x1", "x", 4), ("w1", "w", 4)][: 2 + len(tile.pairs)]
    for load in loads:
        asm.load("ldr", *load)
    for side, pair in products:
        asm(f"smlal low{side}_{pair}, high{side}_{pair}, x{side}, w{pair}")
    asm.advance("x", TAP_BYTES)
    asm.advance("w", 2 * tile.width)


def _finish(asm: Assembler, tile: PackedTile) -> None:
    """Wide fields leave no registers to spare, so pointers are fetched again for the second pair of channels."""
    size, is_crowded = tile.steps.saturation.dtype.itemsize, tile.fields is WIDE
    if is_crowded:
        asm.save("x")
    for pair in tile.pairs:
        if tile.segments > 1:
            _add_segments(asm, tile, pair)
        else:
            separate(asm, tile.fields, pair)
        if is_crowded or not pair:
            asm.restore("table")
        present = range(2 * pair, min(2 * pair + 2, tile.channels))
        channels = dict(zip(present, (SUMS[:LANES], SUMS[LANES:]), strict=False))
        tile.steps.emit(asm, channels, "table", tile.table_at)
        tile.steps.store(asm, _outputs(asm, channels, size, is_crowded or not pair))
    asm.advance("y", tile.output_step * size)
    asm.save("y")


def _outputs(asm: Assembler, channels: dict[int, list[str]], size: int, fetch: bool) -> Iterator[Output]:
    for lane, pointer in enumerate(_OUTPUTS):
        if fetch:
            asm.restore(pointer)
        if fetch and lane:
            asm(f"add {pointer}, {pointer}, y")
        yield from ((sums[lane], pointer, channel * size) for channel, sums in channels.items())


def _add_segments(asm: Assembler, tile: PackedTile, pair: int) -> None:
    def take(into: str) -> None:
        for index, word in enumerate(WORDS):
            asm.load("ldr", f"{word}_{pair}", "stash", 16 * pair + 4 * index)
        asm.advance("stash", 8 * tile.width)
        separate(asm, tile.fields, pair, into)

    asm.restore("stash", "panel")
    asm.advance("stash", tile.stash_at)
    take("")
    for _ in asm.repeat(tile.segments - 1, spill=True):
        take("more_")
        for name in SUMS:
            asm(f"add {name}, {name}, more_{name}")

"""The assembly of the convolution on pairs of taps: staging rows, packing a channel's weights, and sweeping."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby, product
from typing import NamedTuple

from tinycc.kernel.statements import Assembly
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.epilogue import Steps
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.tiling import ceil_divide, even_unroll, even_width

SPACING = 21
FRACTION_BITS = 32 - SPACING
ACCUMULATORS = 4
STAGED_WORDS_A_TRIP, BATCHED_WORDS = 28, 28
UNROLLED_PRODUCTS, FINISHING_PRODUCTS = 170, 7
"""In a stretch of a row. Making an accumulator's outputs takes as much code as seven products."""


class Series(NamedTuple):
    """One input channel's columns `phase`, `phase + stride` and so on, over which a window moves one at a time."""

    channel: int
    phase: int
    taps: int
    """Of a window's row."""


@dataclass(frozen=True)
class PairedTile:
    """In flash each output channel has its epilogue's table, its head start, and its weights in the order of `pairs`.

    In scratch a row has a word for each series of a batch of groups, for each two of their elements in turn.
    """

    image: Image
    groups: int
    channels: int
    """Of a group."""
    zero_point: int
    steps: Steps
    is_line: bool

    @cached_property
    def series(self) -> list[Series]:
        across, depth = self.image.across, self.image.depth // self.groups
        phases = range(min(across.stride, across.size))
        return [Series(c, p, ceil_divide(across.size - p, across.stride)) for c, p in product(range(depth), phases)]

    @cached_property
    def pairs(self) -> list[tuple[int, int, int]]:
        """Of neighbouring taps: the window's row, the series, and which of its pairs. The last may be a single tap."""
        rows, each = range(self.image.down.size), list(enumerate(self.series))
        return [(row, i, pair) for row in rows for i, series in each for pair in range(ceil_divide(series.taps, 2))]

    def words(self, series: Series) -> int:
        return ceil_divide(self.image.across.outputs + series.taps - 1, 2)

    @cached_property
    def batch(self) -> int:
        """The groups that are staged together, so that a short row's loop has enough to do."""
        words = len(self.series) * self.words(self.series[0])
        return next((x for x in (4, 2) if self.groups % x == 0 and x * words <= BATCHED_WORDS), 1)

    @property
    def word_distance(self) -> int:
        """The bytes from one word of a series to its next."""
        return 4 * self.batch * len(self.series)

    @property
    def row_words(self) -> int:
        return self.word_distance // 4 * self.words(self.series[0])

    @property
    def record_bytes(self) -> int:
        taps = self.image.down.size * sum(series.taps for series in self.series)
        return self.steps.table_bytes(1) + 4 * ceil_divide(1 + taps, 4)

    @property
    def pixel_bytes(self) -> int:
        return self.groups * self.channels * self.steps.saturation.dtype.itemsize


@lru_cache
def paired_function(core: Core, tile: PairedTile) -> Assembly:
    """It stages `stored` rows from `x` at `to`. With the padding around them, `staged` has the input of `lines` rows.

    The stack holds a word for each pair of one channel's weights, and then its epilogue's table.
    """
    parameters = "const int8_t *x, const int8_t *w, void *y, const void *staged, void *to, int stored, int lines"
    asm = Assembler(core, parameters, stack_bytes=4 * len(tile.pairs) + tile.steps.table_bytes(1))
    asm.save_all("x", "w", "y", "staged")
    line_bytes = 4 * tile.row_words * tile.image.down.stride
    asm.restore("lines")
    asm.constant("line_bytes", line_bytes)
    asm("mul swept, lines, line_bytes")
    asm.save("swept")
    for _ in asm.repeat(tile.groups // tile.batch, spill=True):
        _stage(asm, tile)
        asm.restore("group", "staged")
        asm.save("group")
        for _ in asm.repeat(tile.batch, spill=True):
            for _ in asm.repeat(tile.channels, spill=True):
                _pack_weights(asm, tile)
                _sweep(asm, tile, line_bytes)
            if tile.batch > 1:
                asm.advance_saved("group", 4 * len(tile.series))
    summary = (
        "One channel at a time, each row from right to left. Each 64-bit accumulator makes two\n"
        f"outputs from {len(tile.pairs)} products of two inputs by two weights."
    )
    return asm.finish("multiply_pairs", summary)


def _stage(asm: Assembler, tile: PairedTile) -> None:
    across, depth = tile.image.across, tile.image.depth
    group_depth = depth // tile.groups

    def offsets(word: int) -> list[list[int | None]]:
        """For each series, where the two inputs of this word lie from the word's start. None is for padding."""
        found: list[list[int | None]] = []
        for group, series in product(range(tile.batch), tile.series):
            columns = [series.phase - across.pad + i * across.stride for i in (0, 1) if word < tile.words(series)]
            start, channel = 2 * word * across.stride, group * group_depth + series.channel
            found.append([x * depth + channel if 0 <= start + x < across.length else None for x in columns])
        return found

    asm.restore("x")
    asm("mov from, x")
    asm.advance("x", tile.batch * group_depth)
    asm.save("x")
    asm.restore("to")
    asm.restore("stored")
    asm.constant("padding", tile.zero_point)
    words, step = tile.words(tile.series[0]), 2 * across.stride * depth
    for _ in asm.count_down("stored", may_be_zero=True):
        for places, run in groupby(range(words), offsets):
            count = len(list(run))
            for _ in asm.repeat(count, even_unroll(count, max(STAGED_WORDS_A_TRIP // len(places), 1))):
                for index, both in enumerate(places):
                    _stage_word(asm, both, 4 * index)
                asm.advance("from", step)
                asm.advance("to", 4 * len(places))
        asm.advance("from", tile.image.row_length - words * step)


def _stage_word(asm: Assembler, offsets: list[int | None], at: int) -> None:
    names = ["padding" if offset is None else name for name, offset in zip(("low", "high"), offsets, strict=False)]
    for name, offset in zip(names, offsets, strict=True):
        if offset is not None:
            asm.load("ldrsb", name, "from", offset)
    if names:
        asm(f"add word, {names[0]}, {names[1]}, lsl #{SPACING}")
        asm.store("str", "word", "to", at)


def _pack_weights(asm: Assembler, tile: PairedTile) -> None:
    """`start` gives a sum its head start, and half a unit so that the field below it cannot borrow."""
    table_bytes = tile.steps.table_bytes(1)
    asm.restore("w")
    for offset in range(0, table_bytes, 4):
        asm.load("ldr", "number", "w", offset)
        asm.store("str", "number", "sp", 4 * len(tile.pairs) + offset)
    asm.load("ldrb", "start", "w", table_bytes)
    asm(f"lsl start, start, #{FRACTION_BITS}", f"add start, start, #{1 << (FRACTION_BITS - 1)}")
    asm.save("start")
    at = table_bytes + 1
    for index, (_, series, pair) in enumerate(tile.pairs):
        asm.load("ldrsb", "first", "w", at)
        if _is_whole(tile, series, pair):
            asm.load("ldrsb", "second", "w", at + 1)
            asm(f"add both, second, first, lsl #{SPACING}")
        else:
            asm(f"lsl both, first, #{SPACING}")
        asm.store("str", "both", "sp", 4 * index)
        at += 1 + _is_whole(tile, series, pair)
    asm.advance("w", tile.record_bytes, prefetch=True)
    asm.save("w")


def _is_whole(tile: PairedTile, series: int, pair: int) -> bool:
    return 2 * pair + 1 < tile.series[series].taps


def _sweep(asm: Assembler, tile: PairedTile, line_bytes: int) -> None:
    asm.restore("y")
    asm.save("y", "out")
    asm.advance("y", tile.steps.saturation.dtype.itemsize)
    asm.save("y")
    asm.restore("inputs", "group")
    asm.restore("swept")
    asm("add end, inputs, swept")
    for _ in asm.until("inputs", "end", "lines", spill=True):
        _sweep_row(asm, tile)
        asm.advance("inputs", line_bytes)


def _sweep_row(asm: Assembler, tile: PairedTile) -> None:
    """A long row ends with a loop over *stretches* of a few tiles. `carry` takes a part of an output to the next."""
    width, word_bytes = tile.image.across.outputs, tile.word_distance
    most = ACCUMULATORS * max(UNROLLED_PRODUCTS // (ACCUMULATORS * (len(tile.pairs) + FINISHING_PRODUCTS)), 1)
    stretches = (width // 2) // most if width // 2 >= 2 * most else 0
    looped = stretches * most
    asm.advance("inputs", looped * word_bytes)
    _stretch(asm, tile, width // 2 + 1 - looped, width - 2 * looped, 2 * looped)
    asm.advance("out", (2 * looped or width) * tile.pixel_bytes)
    asm.save("out")
    for _ in asm.repeat(stretches, spill=True):
        asm.advance("inputs", -most * word_bytes)
        _stretch(asm, tile, most, 2 * most, -2 * most)
        asm.advance("out", -2 * most * tile.pixel_bytes)
        asm.save("out")
    if stretches:
        asm.advance_saved("out", width * tile.pixel_bytes)


def _stretch(asm: Assembler, tile: PairedTile, accumulators: int, outputs: int, first: int) -> None:
    """Accumulator `j` has all of output `2j`, and parts of those beside it. They lie from pixel `first` of `out`."""
    for start in reversed(range(0, accumulators, even_width(accumulators, ACCUMULATORS))):
        these = range(start, min(start + even_width(accumulators, ACCUMULATORS), accumulators))
        _multiply(asm, tile, these, outputs)
        asm.restore("start")
        asm.constant("fraction", (1 << FRACTION_BITS) - 1)
        sums = {output: f"sum{output}" for output in reversed(range(2 * start, min(2 * these.stop, outputs)))}
        for output, name in sums.items():
            j = output // 2
            if output % 2 == 0:
                asm(f"add {name}, start, low{j}, lsr #{SPACING - FRACTION_BITS}")
                asm(f"add {name}, {name}, high{j}, lsl #{2 * FRACTION_BITS}")
            else:
                right = "carry" if j + 1 == accumulators else f"low{j + 1}"
                asm(f"add {name}, start, high{j}, lsl #1", f"add {name}, {name}, {right}, lsl #{FRACTION_BITS}")
            asm(f"bic {name}, {name}, fraction" if tile.is_line else f"asr {name}, {name}, #{FRACTION_BITS}")
        tile.steps.emit(asm, {0: list(sums.values())}, "sp", 4 * len(tile.pairs))
        asm.restore("out")
        tile.steps.store(asm, [(name, "out", (first + output) * tile.pixel_bytes) for output, name in sums.items()])
    asm("mov carry, low0")


def _multiply(asm: Assembler, tile: PairedTile, accumulators: range, outputs: int) -> None:
    """An accumulator that has no output of its own gives only its lowest field, and so needs only its lower word."""
    started = set[int]()
    for (row, series, _), run in groupby(enumerate(tile.pairs), lambda each: (*each[1][:2], each[1][2] // 2)):
        pairs, loaded = {pair: index for index, (_, _, pair) in run}, set[int]()
        row_at = 4 * (row * tile.image.down.dilation * tile.row_words + series)
        for word in reversed(range(accumulators.start + min(pairs), accumulators.stop + max(pairs))):
            asm.load("ldr", "pixels", "inputs", row_at + word * tile.word_distance)
            for j, pair in ((word - pair, pair) for pair in reversed(pairs) if word - pair in accumulators):
                is_long = 2 * j < outputs
                if not (is_long or _is_whole(tile, series, pair)):
                    continue
                if pair not in loaded:
                    asm.load("ldr", f"weights{pair % 2}", "sp", 4 * pairs[pair])
                    loaded.add(pair)
                factors = f"pixels, weights{pair % 2}"
                if is_long:
                    asm(f"{'smlal' if j in started else 'smull'} low{j}, high{j}, {factors}")
                else:
                    asm(f"mla low{j}, {factors}, low{j}" if j in started else f"mul low{j}, {factors}")
                started.add(j)

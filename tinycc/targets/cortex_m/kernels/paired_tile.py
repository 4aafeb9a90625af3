"""The assembly of the convolution on pairs of taps: staging lines, packing a channel's weights, and sweeping.

A *line* is a row of the image or, where the layer is tall and narrow, a column.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby, product
from typing import NamedTuple

from tinycc.kernel.statements import Assembly
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.epilogue import Steps
from tinycc.targets.drivers.geometry import Axis, Image
from tinycc.targets.tiling import ceil_divide, even_unroll, even_width

SPACING = 21
FRACTION_BITS = 32 - SPACING
ACCUMULATORS = 4
STAGED_WORDS_A_TRIP = 28
UNROLLED_PRODUCTS, FINISHING_PRODUCTS = 170, 7
"""In a stretch of a line. Making an accumulator's outputs takes as much code as seven products."""


class Series(NamedTuple):
    """One input channel at `phase`, `phase + stride` and so on along a line. A window moves over it one at a time."""

    channel: int
    phase: int
    taps: int
    """Those that a window has in it."""


class Pair(NamedTuple):
    """Neighbouring taps of a series, in one line of the window. The last of an odd number is alone."""

    line: int
    series: int
    number: int
    weights: tuple[int, ...]
    """Where they are among a channel's."""


@dataclass(frozen=True)
class PairedTile:
    """In flash each output channel has its epilogue's table, the word that its sums start from, and its weights.

    In scratch a line has, for each two elements in turn, a word for each series of a `batch` of groups.
    """

    image: Image
    by_columns: bool
    groups: int
    channels: int
    """Of a group."""
    zero_point: int
    steps: Steps
    fraction_bits: int
    """How far left the epilogue wants the sums: by 0 or `FRACTION_BITS`."""

    @property
    def along(self) -> Axis:
        return self.image.down if self.by_columns else self.image.across

    @property
    def aside(self) -> Axis:
        """From line to line."""
        return self.image.across if self.by_columns else self.image.down

    def distances(self, pixel: int, width: int) -> tuple[int, int]:
        """Along a line and to the next line, in an array of pixels of that size."""
        return (pixel * width, pixel) if self.by_columns else (pixel, pixel * width)

    @property
    def depth(self) -> int:
        return self.image.depth // self.groups

    @cached_property
    def series(self) -> list[Series]:
        size, stride = self.along.size, self.along.stride
        starts = product(range(self.depth), range(min(stride, size)))
        return [Series(channel, phase, ceil_divide(size - phase, stride)) for channel, phase in starts]

    @cached_property
    def pairs(self) -> list[Pair]:
        (along, aside), pairs = self.distances(self.depth, self.image.across.size), []
        for line, (index, series) in product(range(self.aside.size), enumerate(self.series)):
            taps = range(series.phase, self.along.size, self.along.stride)
            places = tuple(line * aside + tap * along + series.channel for tap in taps)
            pairs += [Pair(line, index, first // 2, places[first : first + 2]) for first in range(0, len(taps), 2)]
        return pairs

    def words(self, series: Series) -> int:
        return ceil_divide(self.along.outputs + series.taps - 1, 2)

    @cached_property
    def batch(self) -> int:
        """The groups that are staged together, so that a short line's loop has enough to do."""
        words = len(self.series) * self.words(self.series[0])
        return next((x for x in (4, 2) if self.groups % x == 0 and x * words <= STAGED_WORDS_A_TRIP), 1)

    @property
    def word_distance(self) -> int:
        """The bytes from one word of a series to its next."""
        return 4 * self.batch * len(self.series)

    @property
    def line_words(self) -> int:
        return self.batch * len(self.series) * self.words(self.series[0])

    @property
    def record_bytes(self) -> int:
        return self.steps.table_bytes(1) + 4 + 4 * ceil_divide(self.depth * self.along.size * self.aside.size, 4)

    @property
    def pixel_bytes(self) -> int:
        return self.groups * self.channels * self.steps.saturation.dtype.itemsize

    @property
    def output_distances(self) -> tuple[int, int]:
        return self.distances(self.pixel_bytes, self.image.across.outputs)


@lru_cache
def paired_function(core: Core, tile: PairedTile) -> Assembly:
    """It stages `stored` lines from `x` at `to`. With the padding around them, `staged` is the input of `lines`.

    The stack holds a word for each pair of one channel's weights, and then its epilogue's table.
    """
    parameters = "const int8_t *x, const int8_t *w, void *y, const void *staged, void *to, int stored, int lines"
    asm = Assembler(core, parameters, stack_bytes=4 * len(tile.pairs) + tile.steps.table_bytes(1))
    asm.save_all("x", "w", "y", "staged")
    line_bytes = 4 * tile.line_words * tile.aside.stride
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
        f"One channel at a time, each {'column' if tile.by_columns else 'row'} from its end. Each 64-bit accumulator\n"
        f"makes two outputs from {len(tile.pairs)} products of two inputs by two weights."
    )
    return asm.finish("multiply_pairs", summary)


def _stage(asm: Assembler, tile: PairedTile) -> None:
    along, (step, line_step) = tile.along, tile.distances(tile.image.depth, tile.image.across.length)

    def offsets(word: int) -> list[list[int | None]]:
        """For each series, where the two inputs of this word lie from the word's start. None is for padding."""
        found: list[list[int | None]] = []
        for group, series in product(range(tile.batch), tile.series):
            places = [series.phase - along.pad + i * along.stride for i in (0, 1) if word < tile.words(series)]
            start, channel = 2 * word * along.stride, group * tile.depth + series.channel
            found.append([x * step + channel if 0 <= start + x < along.length else None for x in places])
        return found

    asm.restore("from", "x")
    asm.add("x", "from", tile.batch * tile.depth)
    asm.save("x")
    asm.restore("to")
    asm.restore("stored")
    asm.constant("padding", tile.zero_point)
    words, word_step = tile.words(tile.series[0]), 2 * along.stride * step
    for _ in asm.count_down("stored", may_be_zero=True):
        for places, run in groupby(range(words), offsets):
            count = len(list(run))
            for _ in asm.repeat(count, even_unroll(count, max(STAGED_WORDS_A_TRIP // len(places), 1))):
                for index, both in enumerate(places):
                    _stage_word(asm, both, 4 * index)
                asm.advance("from", word_step)
                asm.advance("to", tile.word_distance)
        asm.advance("from", line_step - words * word_step)


def _stage_word(asm: Assembler, offsets: list[int | None], at: int) -> None:
    names = ["padding" if offset is None else name for name, offset in zip(("low", "high"), offsets, strict=False)]
    for name, offset in zip(names, offsets, strict=True):
        if offset is not None:
            asm.load("ldrsb", name, "from", offset)
    if names:
        asm(f"add word, {names[0]}, {names[1]}, lsl #{SPACING}")
        asm.store("str", "word", "to", at)


def _pack_weights(asm: Assembler, tile: PairedTile) -> None:
    table_bytes = tile.steps.table_bytes(1)
    asm.restore("w")
    for offset in range(0, table_bytes, 4):
        asm.load("ldr", "number", "w", offset)
        asm.store("str", "number", "sp", 4 * len(tile.pairs) + offset)
    asm.load("ldr", "start", "w", table_bytes)
    asm.save("start")
    for index, pair in enumerate(tile.pairs):
        for name, place in zip(("first", "second"), pair.weights, strict=False):
            asm.load("ldrsb", name, "w", table_bytes + 4 + place)
        asm(f"add both, second, first, lsl #{SPACING}" if len(pair.weights) == 2 else f"lsl both, first, #{SPACING}")
        asm.store("str", "both", "sp", 4 * index)
    asm.advance("w", tile.record_bytes, prefetch=True)
    asm.save("w")


def _sweep(asm: Assembler, tile: PairedTile, line_bytes: int) -> None:
    """A line is one unrolled *stretch* of accumulators, and if it is long, a loop over more of them."""
    outputs, (step, line_step) = tile.along.outputs, tile.output_distances
    most = ACCUMULATORS * max(UNROLLED_PRODUCTS // (ACCUMULATORS * (len(tile.pairs) + FINISHING_PRODUCTS)), 1)
    stretches = outputs // 2 // most if outputs // 2 >= 2 * most else 0
    looped = stretches * most
    asm.restore("y")
    asm.save("y", "out")
    asm.advance("y", tile.steps.saturation.dtype.itemsize)
    asm.save("y")
    asm.restore("inputs", "group")
    asm.restore("swept")
    asm("add end, inputs, swept")
    for _ in asm.until("inputs", "end", "lines", spill=True):
        asm.advance("inputs", looped * tile.word_distance)
        _stretch(asm, tile, outputs // 2 + 1 - looped, outputs - 2 * looped, 2 * looped)
        asm.advance("out", 2 * looped * step if stretches else line_step)
        asm.save("out")
        for _ in asm.repeat(stretches, spill=True):
            asm.advance("inputs", -most * tile.word_distance)
            _stretch(asm, tile, most, 2 * most, -2 * most)
            asm.advance("out", -2 * most * step)
            asm.save("out")
        if stretches:
            asm.advance_saved("out", line_step)
        asm.advance("inputs", line_bytes)


def _stretch(asm: Assembler, tile: PairedTile, accumulators: int, outputs: int, first: int) -> None:
    """Accumulator `j` has all of output `2j`, and parts of those beside it. `carry` takes one to the next stretch.

    The outputs lie from `first` places along from the slot `out`.
    """
    width, step = even_width(accumulators, ACCUMULATORS), tile.output_distances[0]
    for start in reversed(range(0, accumulators, width)):
        these = range(start, min(start + width, accumulators))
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
                beyond = "carry" if j + 1 == accumulators else f"low{j + 1}"
                asm(f"add {name}, start, high{j}, lsl #1", f"add {name}, {name}, {beyond}, lsl #{FRACTION_BITS}")
            asm(f"bic {name}, {name}, fraction" if tile.fraction_bits else f"asr {name}, {name}, #{FRACTION_BITS}")
        tile.steps.emit(asm, {0: list(sums.values())}, "sp", 4 * len(tile.pairs))
        asm.restore("out")
        tile.steps.store(asm, [(name, "out", (first + output) * step) for output, name in sums.items()])
    asm("mov carry, low0")


def _multiply(asm: Assembler, tile: PairedTile, accumulators: range, outputs: int) -> None:
    """Two pairs at a time share each loaded word. An accumulator with no output of its own needs only its low word."""
    started = set[int]()
    for (line, series, _), run in groupby(tile.pairs, lambda pair: (pair.line, pair.series, pair.number // 2)):
        pairs, loaded = list(run), set[Pair]()
        line_at = 4 * (line * tile.aside.dilation * tile.line_words + series)
        for word in reversed(range(accumulators.start + pairs[0].number, accumulators.stop + pairs[-1].number)):
            asm.load("ldr", "pixels", "inputs", line_at + word * tile.word_distance)
            for pair in reversed(pairs):
                j, weights = word - pair.number, f"weights{pair.number % 2}"
                if j not in accumulators or (2 * j >= outputs and len(pair.weights) == 1):
                    continue
                if pair not in loaded:
                    asm.load("ldr", weights, "sp", 4 * tile.pairs.index(pair))
                    loaded.add(pair)
                if 2 * j < outputs:
                    asm(f"{'smlal' if j in started else 'smull'} low{j}, high{j}, pixels, {weights}")
                else:
                    asm(f"mla low{j}, pixels, {weights}, low{j}" if j in started else f"mul low{j}, pixels, {weights}")
                started.add(j)

"""The depthwise convolution's loop over channels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

from tinycc.compiler.types import DType
from tinycc.kernel.statements import Assembly
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.epilogue import Steps

FRACTION_BITS = 8
"""Under a line epilogue, weights stay in the upper bytes of their halfwords."""


@dataclass(frozen=True)
class DepthwiseTile:
    """In flash each channel has its head start, its weights and its epilogue's table."""

    outputs: int
    rows: int
    taps: int
    stride: int
    dilation: int
    depth: int
    multiplier: int
    dtype: DType
    steps: Steps
    weight_zero_point: int
    is_line: bool
    padding: tuple[int, int, int] = (0, 0, 0)
    """The columns of it at each end, and what they hold."""

    @property
    def span(self) -> int:
        return (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @cached_property
    def stored_pairs(self) -> list[tuple[int, int]]:
        """Of neighbouring weights. A run of odd length stores its last weight with the one before it again."""
        run = self.taps if self.taps > 1 else self.rows
        starts = [min(start, max(run - 2, 0)) for start in range(0, run, 2)]
        return [
            (i + start, i + min(start + 1, run - 1)) for i in range(0, self.rows * self.taps, run) for start in starts
        ]

    @property
    def table_at(self) -> int:
        return 4 * (self.is_line + (len(self.stored_pairs) + 1) // 2)

    @property
    def channel_words(self) -> int:
        return (self.table_at + self.steps.table_bytes(1)) // 4

    @cached_property
    def uses(self) -> dict[int, dict[int, int]]:
        """For each input column, the tap at which each output reads it."""
        uses: dict[int, dict[int, int]] = {}
        for output in range(self.outputs):
            for tap in range(self.taps):
                uses.setdefault(output * self.stride + tap * self.dilation, {})[output] = tap
        return dict(sorted(uses.items()))

    def column_groups(self) -> Iterator[tuple[int, ...]]:
        """The columns, in pairs where some output reads both."""
        left = dict(self.uses)
        while left:
            column = next(iter(left))
            outputs, partner = left.pop(column), column + self.dilation
            if outputs.keys() & left.get(partner, {}):
                del left[partner]
                yield column, partner
            else:
                yield (column,)


class _Weights:
    """Brings each pair of weights into a register when it is first asked for."""

    def __init__(self, asm: Assembler, tile: DepthwiseTile) -> None:
        self.asm, self.tile = asm, tile
        self.held: set[str] = set()

    def pair(self, tap: int) -> tuple[str, str]:
        """The register with this weight and the next, and "x" if they are the other way round."""
        if (tap, tap + 1) in self.tile.stored_pairs:
            return self._stored(self.tile.stored_pairs.index((tap, tap + 1))), ""
        if self._is_new(name := f"crossed{tap}"):
            self.asm(f"pkhbt {name}, {self.pair(tap + 1)[0]}, {self.pair(tap - 1)[0]}")
        return name, "x"

    def half(self, tap: int) -> tuple[str, str]:
        """A register with this weight, and whether it is at the bottom or the top."""
        index, pair = next((index, pair) for index, pair in enumerate(self.tile.stored_pairs) if tap in pair)
        return self._stored(index), "bt"[pair.index(tap)]

    def _stored(self, index: int) -> str:
        asm, word, name = self.asm, f"word{index // 2}", f"weights{index}"
        if self._is_new(word):
            asm.load("ldr", word, "w", 4 * (self.tile.is_line + index // 2))
        if not self._is_new(name):
            return name
        if self.tile.weight_zero_point:
            asm(f"sxtab16 {name}, zeros, {word}{', ror #8' if index % 2 else ''}")
        elif not self.tile.is_line:
            asm.widen(name, word, index % 2)
        elif index % 2:
            asm(f"and {name}, {word}, #0xFF00FF00")
        else:
            asm(f"lsl {name}, {word}, #8")
            asm(f"and {name}, {name}, #0xFF00FF00")
        return name

    def _is_new(self, name: str) -> bool:
        is_new = name not in self.held
        self.held.add(name)
        return is_new


@lru_cache
def tile_function(core: Core, tile: DepthwiseTile) -> Assembly:
    lines = [f"line{row}" for row in range(tile.rows)]
    asm = Assembler(core, ", ".join(["const int32_t *w, void *y", *(f"const void *{line}" for line in lines)]))
    asm.save("y")
    asm("mov x, line0")
    if tile.rows > 1:
        _save_gaps(asm, lines, tile.dtype.itemsize)
    asm.constant("zeros", (-tile.weight_zero_point & 0xFFFF) * 0x10001)
    for _ in asm.walk("w", tile.depth, 4 * tile.channel_words, spill=True):
        weights, started = _Weights(asm, tile), set[int]()
        if tile.is_line:
            asm.load("ldr", "start", "w")
        for row, line in enumerate(lines):
            for columns in tile.column_groups():
                _load_columns(asm, tile, columns)
                _multiply(asm, tile, weights, row, columns, started)
            if tile.rows == 1:
                asm.advance("x", tile.dtype.itemsize)
            else:
                asm.restore("gap", f"after_{line}")
                asm("add x, x, gap")
        sums = [f"sum{output}" for output in range(tile.outputs)]
        step = tile.multiplier * tile.steps.saturation.dtype.itemsize
        tile.steps.emit(asm, {0: sums}, "w", tile.table_at)
        asm.restore("y")
        asm.add("next", "y", step)
        asm.save("next", "y")
        tile.steps.store(asm, [(name, "y", output * tile.depth * step) for output, name in enumerate(sums)])
    summary = (
        f"{tile.outputs} outputs of a {tile.rows}x{tile.taps} window for each of {tile.depth} channels, a register\n"
        "each. Bytes from neighbouring columns are paired to meet pairs of weights."
    )
    return asm.finish("depthwise", summary)


def _save_gaps(asm: Assembler, lines: list[str], size: int) -> None:
    """One pointer hops from line to line, and from the last to the next channel of the first."""
    asm.add("again", "line0", size)
    for line, following in pairwise([*lines, "again"]):
        if following in lines[2:]:
            asm.restore(following)
        asm(f"sub after_{line}, {following}, {line}")
        asm.save(f"after_{line}")


def _load_columns(asm: Assembler, tile: DepthwiseTile, columns: tuple[int, ...]) -> None:
    (before, after, fill), size = tile.padding, tile.dtype.itemsize
    for name, column in zip(("inputs", "other"), columns, strict=False):
        if before <= column < tile.span - after:
            asm.load("ldrsb" if size == 1 else "ldrsh", name, "x", (column - before) * tile.depth * size)
        else:
            asm.constant(name, fill & 0xFFFF)
    if len(columns) == 2:
        asm("pkhbt inputs, inputs, other, lsl #16")


def _multiply(
    asm: Assembler, tile: DepthwiseTile, weights: _Weights, row: int, columns: tuple[int, ...], started: set[int]
) -> None:
    for output in sorted({output for column in columns for output in tile.uses[column]}):
        taps = {half: tile.uses[x][output] for half, x in zip("bt", columns, strict=False) if output in tile.uses[x]}
        half, tap = next(iter(taps.items()))
        register, suffix = (weights.pair if len(taps) == 2 else weights.half)(row * tile.taps + tap)
        adding, starting = ("smlad", "smuad") if len(taps) == 2 else (f"smla{half}", f"smul{half}")
        if output in started or tile.is_line:
            addend = f"sum{output}" if output in started else "start"
            asm(f"{adding}{suffix} sum{output}, inputs, {register}, {addend}")
        else:
            asm(f"{starting}{suffix} sum{output}, inputs, {register}")
        started.add(output)

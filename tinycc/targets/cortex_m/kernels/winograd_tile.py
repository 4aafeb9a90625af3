"""Winograd's transforms and multiplications, for two tiles and two channels at a time."""

from collections.abc import Sequence
from functools import lru_cache

from tinycc.kernel.statements import Assembly
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.epilogue import Steps
from tinycc.targets.tiling import ceil_divide, even_unroll

_INPUT_RULES = (("ssub16", 0, 2), ("sadd16", 1, 2), ("ssub16", 2, 1), ("ssub16", 3, 1))
"""How each of four transformed inputs comes from two others."""
_ORDER = (1, 2, 0, 3)
"""In which a row's four sums are taken, and so stored."""
OFFSETS_BYTES = 16
"""A pair of tiles starts with the offsets in the result of their four output rows."""
_STASH_BYTES = 32
"""Each row of a panel ends with its eight sums."""
_TILE = [(tile, channel) for tile in (0, 1) for channel in (0, 1)]


def panel_row_bytes(depth: int) -> int:
    return 16 * depth + _STASH_BYTES


def flash_stride(depth: int, steps: Steps) -> int:
    return 4 + steps.table_bytes(2) + 18 * depth


@lru_cache
def input_transform(core: Core, depth: int, pitch: int) -> Assembly:
    asm = Assembler(core, "const int8_t *x, void *out")

    def widen(name: str, row: int, column: int, odd: int) -> str:
        asm.load("ldr", name, "x", row * pitch + column * depth)
        asm.widen(name, name, odd)
        return name

    def finish_row(row: int, mnemonic: str, a: int, b: int, odd: int) -> None:
        for column in (1, 2, 0, 3):
            operands = [f"d{i}_{column}" if i in (1, 2) else widen("outer", i, column, odd) for i in (a, b)]
            asm(f"{mnemonic} e{column}, {operands[0]}, {operands[1]}")
            for position in {2: (1, 2), 0: (0,), 3: (3,)}.get(column, ()):
                combine, first, second = _INPUT_RULES[position]
                asm(f"{combine} v, e{first}, e{second}")
                asm.store("str", "v", "out", (4 * row + _ORDER.index(position)) * 4 * depth + 8 * odd)

    for _ in asm.repeat(depth // 4):
        for odd in (0, 1):
            for row in (1, 2):
                for column in range(4):
                    widen(f"d{row}_{column}", row, column, odd)
            for row in _ORDER:
                finish_row(row, *_INPUT_RULES[row], odd)
        asm.advance("x", 4)
        asm.advance("out", 16)
    return asm.finish("winograd_input", "A 4x4 tile, two channels a register. The middle rows stay in eight of them.")


@lru_cache
def multiplier(core: Core, depth: int, channels: int, steps: Steps, prefetches_block: bool) -> Assembly:
    asm = Assembler(core, "const int8_t *table, void *panel, const void *block, int count, void *y")
    asm.save_all("table", "panel", "block", "count")
    for _ in asm.repeat(ceil_divide(channels, 2), spill=True):
        asm.restore("table")
        asm.restore("y")
        asm.load("ldr", "place", "table")
        asm("add place, place, y")
        asm.save("place")
        _transform_weights(asm, depth, 4 + steps.table_bytes(2))
        asm.restore("x", "block")
        asm.restore("pairs", "count")
        for _ in asm.count_down("pairs", "count", spill=True):
            asm.save("x", "pair")
            asm.advance("x", OFFSETS_BYTES)
            asm.restore("w", "panel")
            for _ in asm.repeat(4, spill=True):
                _multiply_row(asm, depth, prefetches_block)
            _finish(asm, depth, channels, steps)
            asm.restore("x", "pair")
            asm.advance("x", OFFSETS_BYTES + 64 * depth)
        asm.advance_saved("table", flash_stride(depth, steps))
    summary = "2 tiles by 2 channels: four registers for each column of outputs, and four for operands."
    return asm.finish("multiply_winograd", summary)


def _transform_weights(asm: Assembler, depth: int, weights_at: int) -> None:
    def spread(row: int, g: Sequence[str], channel: int) -> None:
        asm(f"sadd16 ends, {g[0]}, {g[2]}")
        asm(f"sadd16 plus, ends, {g[1]}")
        asm(f"ssub16 minus, ends, {g[1]}")
        for place, name in enumerate(("plus", "minus", g[0], g[2])):
            asm.store("str", name, "w", row * panel_row_bytes(depth) + 4 * depth * place + 4 * channel)

    def widen(row: int, channel: int) -> list[str]:
        for column in range(3):
            asm.load("ldr", f"g{row}{column}", "table", 4 * (3 * row + column))
            asm.widen(f"g{row}{column}", f"g{row}{column}", channel)
        return [f"g{row}{column}" for column in range(3)]

    asm.restore("table")
    asm.restore("w", "panel")
    asm.advance("table", weights_at, prefetch=True)
    for _ in asm.repeat(depth // 2):
        for channel in (0, 1):
            spread(0, top := widen(0, channel), channel)
            spread(3, bottom := widen(2, channel), channel)
            for a, b in zip(top, bottom, strict=True):
                asm(f"sadd16 {a}, {a}, {b}")
            middle = widen(1, channel)
            for row, mnemonic in ((1, "sadd16"), (2, "ssub16")):
                for result, a, b in zip(bottom, top, middle, strict=True):
                    asm(f"{mnemonic} {result}, {a}, {b}")
                spread(row, bottom, channel)
        asm.advance("table", 36, prefetch=True)
        asm.advance("w", 8)


def _multiply_row(asm: Assembler, depth: int, prefetches_block: bool) -> None:
    """Each sum of products starts from what it is to be added to."""

    def step(into: str, start: str) -> None:
        for name, pointer, offset in (("x0", "x", 0), ("w0", "w", 0), ("x1", "x", 4), ("w1", "w", 4)):
            asm.load("ldr", name, pointer, offset)
        for tile, channel in ((0, 0), (1, 0), (1, 1), (0, 1)):
            operands = f"{into}{tile}{channel}, x{tile}, w{channel}"
            asm(f"smlad {operands}, {start}{tile}{channel}" if start else f"smuad {operands}")
        asm.advance("x", 8, prefetch=prefetches_block)
        asm.advance("w", 8)

    def products(into: str, start: str) -> None:
        step(into, start)
        for _ in asm.repeat(depth // 2 - 1, even_unroll(depth // 2 - 1, 20), spill=True):
            step(into, into)

    products("right", "")
    products("left", "right")
    for tile, channel in _TILE:
        asm(f"asr left{tile}{channel}, left{tile}{channel}, #1")
        asm(f"sub right{tile}{channel}, right{tile}{channel}, left{tile}{channel}")
    products("left", "left")
    products("right", "right")
    for tile, channel in _TILE:
        asm.store("strd", f"left{tile}{channel}, right{tile}{channel}", "w")
        asm.advance("w", 8)


def _finish(asm: Assembler, depth: int, channels: int, steps: Steps) -> None:
    size, sides = steps.saturation.dtype.itemsize, [(channel, column) for channel in (0, 1) for column in (0, 1)]
    for tile in (0, 1):
        asm.restore("w", "panel")
        for channel, column in sides:
            for row in _ORDER:
                at = row * panel_row_bytes(depth) + 16 * depth + 16 * tile + 8 * channel + 4 * column
                asm.load("ldr", f"m{row}", "w", at)
            asm("add plus, m1, m2", "sub minus, m1, m2")
            asm(f"add top{channel}{column}, m0, plus, asr #1", f"add bottom{channel}{column}, m3, minus, asr #1")
        asm.restore("table")
        sums = {i: [f"{row}{i}{column}" for row in ("bottom", "top") for column in (0, 1)] for i in (0, 1)}
        steps.emit(asm, sums, "table", 4)
        asm.restore("place")
        asm.restore("pair")
        for index, pointer in enumerate(("top", "bottom")):
            asm.load("ldr", pointer, "pair", 8 * tile + 4 * index)
            asm(f"add {pointer}, {pointer}, place")
        places = [(row, channel, column) for row in ("bottom", "top") for channel, column in sides]
        steps.store(asm, [(f"{row}{i}{column}", row, (column * channels + i) * size) for row, i, column in places])

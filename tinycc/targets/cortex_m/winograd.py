"""3x3 convolution by Winograd's F(2x2, 3x3), which is exact in integers: 16 products for every 36.

Along one axis, inputs d0..d3 become (d0 - d2, d1 + d2, d2 - d1, d3 - d1) and weights g0..g2 become
(g0, g0 + g1 + g2, g0 - g1 + g2, g2). From their products m0..m3, with the whole number h = (m1 + m2) / 2, the two
outputs are h + m0 and m1 - h + m3. Flash keeps the 8-bit weights, which are transformed as they are needed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from tinycc.compiler.operators import Window
from tinycc.compiler.types import Array, DType
from tinycc.targets.contraction import Contraction
from tinycc.targets.cortex_m.assembler import Assembler, Core, Function
from tinycc.targets.cortex_m.driver import code
from tinycc.targets.cortex_m.epilogue import Epilogue, Steps
from tinycc.targets.cortex_m.windows import COPYING_CODE_BYTES, Image
from tinycc.targets.kernel import Code, Kernel
from tinycc.targets.tiling import ceil_divide, channel_tiles, even_unroll

BLOCK_PAIRS = (2, 3, 4, 6, 8, 12, 16)
LARGEST_BLOCK_BYTES = 40 << 10
DEEPEST = 1024
"""More input channels could overflow 32 bits."""
DRIVER_CODE_BYTES = 320

_ORDER = (1, 2, 0, 3)
"""In which a row's four sums are taken, and so stored."""
_POINTERS, _STASH = 16, 32
"""Bytes: a pair of tiles starts with their four output rows, and each row of a panel ends with its eight sums."""
_TILE = [(tile, channel) for tile in (0, 1) for channel in (0, 1)]


def winograd_kernels(layer: Contraction, core: Core) -> Iterator[Kernel]:
    (height, width, channels), depth = layer.output_shape, layer.input_shape[2]
    suits = layer.window == Window((3, 3), pads=layer.window.pads) and layer.groups == 1 and min(height, width) > 1
    if not suits or layer.input.dtype != DType.INT8 or depth % 4 or depth > DEEPEST or channels < 8:
        return
    if epilogue := Epilogue.exact(layer):
        most = min(ceil_divide(ceil_divide(height, 2) * ceil_divide(width, 2), 2), LARGEST_BLOCK_BYTES // (64 * depth))
        for pairs in sorted({max(min(pairs, most), 1) for pairs in BLOCK_PAIRS}):
            yield _kernel(layer, core, epilogue, pairs)


def _kernel(layer: Contraction, core: Core, epilogue: Epilogue, pairs: int) -> Kernel:
    (_, width, channels), image = layer.output_shape, replace(Image.of(layer), always_copies=True)
    depth, across, type = image.depth, ceil_divide(width, 2), f"{layer.output.dtype}_t"
    transform, multiply = _input_transform(core, depth, image.pitch), _multiplier(core, depth, channels, epilogue.steps)
    pair_bytes, tiles_at = _POINTERS + 64 * depth, max(4 * _panel_row_bytes(depth), image.padded_bytes(2))

    def generate() -> Code:
        source, padder = image.padded_rows("line", "1 + tall", "scratch")
        body = f"""\
/* Tiles at the far edges step back. In a band of one row, a tile's top row overwrites its bottom one. */
const int tall = rows > 1, tiles = (rows + 1) / 2 * {across};
char *const block = (char *)scratch + {tiles_at};
for (int done = 0; done < tiles; done += {2 * pairs}) {{
    const int pairs = tiles - done < {2 * pairs} ? (tiles - done + 1) / 2 : {pairs};
    const int8_t *x = x0;
    for (int i = 0, padded = -1; i < 2 * pairs; i++) {{
        const int tile = done + i < tiles ? done + i : tiles - 1;
        const int down = tile / {across} * 2, right = tile % {across} * 2;
        const int line = down + tall < rows ? down : down - 1, column = right + 1 < {width} ? right : right - 1;
        char *const pair = block + i / 2 * {pair_bytes};
        {type} *const top = y + (line * {width} + column) * {channels};
        {type} *const outputs[2] = {{top, top + tall * {width * channels}}};
        if (line != padded) x = {source}, padded = line;
        memcpy(pair + i % 2 * sizeof outputs, outputs, sizeof outputs);
        {transform.name}(x + column * {depth}, pair + {_POINTERS} + i % 2 * 4);
    }}
    {multiply.name}(weights, scratch, block, pairs);
}}"""
        return code(body, [*padder, transform, multiply], weights=_weights(layer, epilogue))

    per_block, padding = multiply.cycles(pairs=0), image.padding_cycles(core, 2)
    per_pair = multiply.cycles(pairs=1) - per_block + 2 * (transform.cycles() + core.operations(45))

    def cost(rows: int) -> float:
        count = ceil_divide(ceil_divide(rows, 2) * across, 2)
        return ceil_divide(count, pairs) * (per_block + padding) + count * per_pair + (rows - 1) // 2 * padding

    return Kernel(
        f"Winograd F(2x2, 3x3), {2 * pairs} tiles a block",
        generate,
        cost,
        weight_bytes=ceil_divide(channels, 2) * _flash_stride(depth, epilogue.steps),
        code_bytes=DRIVER_CODE_BYTES + COPYING_CODE_BYTES + transform.code_bytes + multiply.code_bytes,
        scratch_bytes=tiles_at + pairs * pair_bytes,
    )


def _panel_row_bytes(depth: int) -> int:
    return 16 * depth + _STASH


def _flash_stride(depth: int, steps: Steps) -> int:
    return 4 + steps.table_bytes(2) + 18 * depth


def _weights(layer: Contraction, epilogue: Epilogue) -> Array:
    """For two channels at a time: their `output_table`, then nine words for each two inputs that SXTB16 pairs."""
    tiles = channel_tiles(len(layer.weights), 2)
    weights = layer.weights[tiles].reshape(len(tiles), 2, 9, -1, 2, 2).transpose(0, 3, 5, 2, 4, 1)
    return np.concatenate([epilogue.output_table(tiles).view(np.int8), weights.reshape(len(tiles), -1)], axis=1).ravel()


@cache
def _input_transform(core: Core, depth: int, pitch: int) -> Function:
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


_INPUT_RULES = (("ssub16", 0, 2), ("sadd16", 1, 2), ("ssub16", 2, 1), ("ssub16", 3, 1))


@cache
def _multiplier(core: Core, depth: int, channels: int, steps: Steps) -> Function:
    asm = Assembler(core, "const int8_t *table, void *panel, const void *block, int count")
    asm.save("table", "panel", "block", "count")
    for _ in asm.repeat(ceil_divide(channels, 2), spill=True):
        _transform_weights(asm, depth, 4 + steps.table_bytes(2))
        asm.restore("x", "block")
        asm.restore("pairs", "count")
        for _ in asm.count_down("pairs", spill=True):
            asm("str x, [sp, #@pair]")
            asm.advance("x", _POINTERS)
            asm.restore("w", "panel")
            for _ in asm.repeat(4, spill=True):
                _multiply_row(asm, depth)
            _finish(asm, depth, channels, steps)
            asm.restore("x", "pair")
            asm.advance("x", _POINTERS + 64 * depth)
        asm.restore("table")
        asm.advance("table", _flash_stride(depth, steps))
        asm.save("table")
    summary = "2 tiles by 2 channels: four registers for each column of outputs, and four for operands."
    return asm.finish("winograd", summary)


def _transform_weights(asm: Assembler, depth: int, weights_at: int) -> None:
    def spread(row: int, g: Sequence[str], channel: int) -> None:
        asm(f"sadd16 ends, {g[0]}, {g[2]}")
        asm(f"sadd16 plus, ends, {g[1]}")
        asm(f"ssub16 minus, ends, {g[1]}")
        for place, name in enumerate(("plus", "minus", g[0], g[2])):
            asm.store("str", name, "w", row * _panel_row_bytes(depth) + 4 * depth * place + 4 * channel)

    def widen(row: int, channel: int) -> list[str]:
        for column in range(3):
            asm.load("ldr", f"g{row}{column}", "table", 4 * (3 * row + column))
            asm.widen(f"g{row}{column}", f"g{row}{column}", channel)
        return [f"g{row}{column}" for column in range(3)]

    asm.restore("table")
    asm.restore("w", "panel")
    asm.advance("table", weights_at)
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
        asm.advance("table", 36)
        asm.advance("w", 8)


def _multiply_row(asm: Assembler, depth: int) -> None:
    """Each sum of products starts from what it is to be added to."""

    def step(into: str, start: str) -> None:
        for name, pointer, offset in (("x0", "x", 0), ("w0", "w", 0), ("x1", "x", 4), ("w1", "w", 4)):
            asm.load("ldr", name, pointer, offset)
        for tile, channel in ((0, 0), (1, 0), (1, 1), (0, 1)):
            operands = f"{into}{tile}{channel}, x{tile}, w{channel}"
            asm(f"smlad {operands}, {start}{tile}{channel}" if start else f"smuad {operands}")
        asm.advance("x", 8)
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
                at = row * _panel_row_bytes(depth) + 16 * depth + 16 * tile + 8 * channel + 4 * column
                asm.load("ldr", f"m{row}", "w", at)
            asm("add half, m1, m2")
            asm("asr half, half, #1")
            asm("sub m1, m1, half")
            asm(f"add top{channel}{column}, m0, half")
            asm(f"add bottom{channel}{column}, m1, m3")
        asm.restore("table")
        sums = {i: [f"{row}{i}{column}" for row in ("bottom", "top") for column in (0, 1)] for i in (0, 1)}
        steps.emit(asm, sums, "table", 4)
        asm.load("ldr", "place", "table")
        asm.restore("pair")
        for index, pointer in enumerate(("top", "bottom")):
            asm.load("ldr", pointer, "pair", 8 * tile + 4 * index)
            asm(f"add {pointer}, {pointer}, place")
        places = [(row, channel, column) for row in ("bottom", "top") for channel, column in sides]
        steps.store(asm, [(f"{row}{i}{column}", row, (column * channels + i) * size) for row, i, column in places])

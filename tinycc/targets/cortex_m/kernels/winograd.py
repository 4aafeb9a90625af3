"""3x3 convolution by Winograd's F(2x2, 3x3), which is exact in integers: 16 products for every 36.

Along one axis, inputs d0..d3 become (d0 - d2, d1 + d2, d2 - d1, d3 - d1) and weights g0..g2 become
(g0, g0 + g1 + g2, g0 - g1 + g2, g2). From their products m0..m3, with the whole number h = (m1 + m2) / 2, the two
outputs are h + m0 and m1 - h + m3. Flash keeps the 8-bit weights, which are transformed as they are needed.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tinycc.compiler.operators import Window
from tinycc.compiler.types import Array, DType
from tinycc.kernel.contract import Code, Kernel
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.cortex_m.assembler import Core
from tinycc.targets.cortex_m.driver import code
from tinycc.targets.cortex_m.epilogue import Epilogue
from tinycc.targets.cortex_m.kernels.winograd_tile import (
    POINTERS_BYTES,
    flash_stride,
    input_transform,
    multiplier,
    panel_row_bytes,
)
from tinycc.targets.cortex_m.requantizer import exact_epilogue
from tinycc.targets.cortex_m.windows import COPYING_CODE_BYTES, Image
from tinycc.targets.tiling import ceil_divide, channel_tiles

BLOCK_PAIRS = (2, 3, 4, 6, 8, 12, 16)
LARGEST_BLOCK_BYTES = 40 << 10
DEEPEST = 1024
"""More input channels could overflow 32 bits."""
FEWEST_CHANNELS = 8
"""Fewer do not repay the inputs' transform."""
DRIVER_CODE_BYTES = 320


def winograd_kernels(layer: Contraction, core: Core) -> Iterator[Kernel]:
    (height, width, channels), depth = layer.output_shape, layer.input_shape[2]
    suits = layer.window == Window((3, 3), pads=layer.window.pads) and layer.groups == 1 and min(height, width) > 1
    if not suits or layer.input.dtype != DType.INT8 or depth % 4 or depth > DEEPEST or channels < FEWEST_CHANNELS:
        return
    if epilogue := exact_epilogue(layer):
        most = min(ceil_divide(ceil_divide(height, 2) * ceil_divide(width, 2), 2), LARGEST_BLOCK_BYTES // (64 * depth))
        for pairs in sorted({max(min(pairs, most), 1) for pairs in BLOCK_PAIRS}):
            yield _kernel(layer, core, epilogue, pairs)


def _kernel(layer: Contraction, core: Core, epilogue: Epilogue, pairs: int) -> Kernel:
    (_, width, channels), image = layer.output_shape, replace(Image.of(layer), always_copies=True)
    depth, across, type = image.depth, ceil_divide(width, 2), f"{layer.output.dtype}_t"
    transform, multiply = input_transform(core, depth, image.pitch), multiplier(core, depth, channels, epilogue.steps)
    pair_bytes, tiles_at = POINTERS_BYTES + 64 * depth, max(4 * panel_row_bytes(depth), image.padded_bytes(2))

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
        {transform.name}(x + column * {depth}, pair + {POINTERS_BYTES} + i % 2 * 4);
    }}
    {multiply.name}(weights, scratch, block, pairs);
}}"""
        return code(body, [*padder, transform, multiply], weights=_weights(layer, epilogue))

    per_block, padding = multiply.cycles(pairs=0), image.padding_cycles(core, 2)
    per_pair = multiply.cycles(pairs=1) - per_block + 2 * (transform.cycles() + core.operations(45))

    def all_pairs(rows: int) -> int:
        return ceil_divide(ceil_divide(rows, 2) * across, 2)

    def blocks(rows: int) -> int:
        return ceil_divide(all_pairs(rows), pairs)

    def cost(rows: int) -> float:
        return blocks(rows) * (per_block + padding) + all_pairs(rows) * per_pair + (rows - 1) // 2 * padding

    return Kernel(
        f"Winograd F(2x2, 3x3), {2 * pairs} tiles a block",
        generate,
        cost,
        weight_bytes=ceil_divide(channels, 2) * flash_stride(depth, epilogue.steps),
        code_bytes=DRIVER_CODE_BYTES + COPYING_CODE_BYTES + transform.code_bytes + multiply.code_bytes,
        scratch_bytes=tiles_at + pairs * pair_bytes,
        passes=blocks,
    )


def _weights(layer: Contraction, epilogue: Epilogue) -> Array:
    """For two channels at a time: their `output_table`, then nine words for each two inputs that SXTB16 pairs."""
    tiles = channel_tiles(len(layer.weights), 2)
    weights = layer.weights[tiles].reshape(len(tiles), 2, 9, -1, 2, 2).transpose(0, 3, 5, 2, 4, 1)
    return np.concatenate([epilogue.output_table(tiles).view(np.int8), weights.reshape(len(tiles), -1)], axis=1).ravel()

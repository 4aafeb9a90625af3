"""3x3 convolution by Winograd's F(2x2, 3x3), which is exact in integers: 16 products for every 36.

Along one axis, inputs d0..d3 become (d0 - d2, d1 + d2, d2 - d1, d3 - d1) and weights g0..g2 become
(g0, g0 + g1 + g2, g0 - g1 + g2, g2). From their products m0..m3, with the whole number h = (m1 + m2) / 2, the two
outputs are h + m0 and m1 - h + m3. With d = (1, 2, 3, 4) and g = (1, 2, 3):

    (-2, 5, 1, 2) * (1, 6, 2, 3) = (-2, 30, 2, 6),  so h = 16, and the outputs are 14 and 20.

Flash keeps the 8-bit weights, which are transformed as they are needed.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tinycc.compiler.operators import Window
from tinycc.compiler.types import Array, DType
from tinycc.kernel import band
from tinycc.kernel.band import ROWS
from tinycc.kernel.build import assign, call, let, loop, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Var, maximum, minimum
from tinycc.kernel.statements import Comment
from tinycc.kernel.types import INT8, WORD
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.cortex_m.driver import COUNT, LINE, Site, scratch_bytes
from tinycc.targets.cortex_m.epilogue import Epilogue
from tinycc.targets.cortex_m.kernels.winograd_tile import (
    OFFSETS_BYTES,
    flash_stride,
    input_transform,
    multiplier,
    panel_row_bytes,
)
from tinycc.targets.cortex_m.requantizer import exact_epilogue
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.tiling import ceil_divide, channel_tiles

BLOCK_PAIRS = (2, 3, 4, 6, 8, 12, 16)
LARGEST_BLOCK_BYTES = 40 << 10
DEEPEST = 1024
"""More input channels could overflow 32 bits."""
FEWEST_CHANNELS = 8
"""Fewer do not repay the inputs' transform."""


def winograd_kernels(site: Site) -> Iterator[Kernel]:
    layer = site.layer
    (height, width, channels), depth = layer.output_shape, layer.input_shape[2]
    suits = layer.window == Window((3, 3), pads=layer.window.pads) and layer.groups == 1 and min(height, width) > 1
    if not suits or layer.input.dtype != DType.INT8 or depth % 4 or depth > DEEPEST or channels < FEWEST_CHANNELS:
        return
    if epilogue := exact_epilogue(layer):
        most = min(ceil_divide(ceil_divide(height, 2) * ceil_divide(width, 2), 2), LARGEST_BLOCK_BYTES // (64 * depth))
        for pairs in sorted({max(min(pairs, most), 1) for pairs in BLOCK_PAIRS}):
            yield _kernel(site, epilogue, pairs)


def _kernel(site: Site, epilogue: Epilogue, most_pairs: int) -> Kernel:
    """A tile is 2x2 outputs. Scratch holds padded rows, then a panel of weights over them, and a block of tiles."""
    layer, padded, depth = site.layer, replace(site.padded, always_copies=True), site.image.depth
    (_, width, channels), pair_bytes = layer.output_shape, OFFSETS_BYTES + 64 * depth
    across, pixel_bytes = ceil_divide(width, 2), channels * layer.output.dtype.itemsize
    block_at = max(4 * panel_row_bytes(depth), padded.room_bytes(2))
    scratch = scratch_bytes(block_at + most_pairs * pair_bytes)
    weight_bytes = ceil_divide(channels, 2) * flash_stride(depth, epilogue.steps)
    weights = band.packed_constant("weights", INT8, weight_bytes, lambda: _weights(layer, epilogue))
    tall, done, pairs, i, tile, column, held = map(Var, ("tall", "done", "pairs", "i", "tile", "column", "held_line"))
    pair, top = Var("pair", scratch.type), (LINE * width + column) * pixel_bytes
    transform = input_transform(site.core, depth, padded.pitch)
    each_tile = [
        let(tile, done + minimum(i, COUNT - 1)),
        let(LINE, maximum(minimum(tile // across * 2, ROWS - 2), 0)),
        let(column, minimum(tile % across * 2, width - 2)),
        let(pair, scratch + block_at + (i >> 1) * pair_bytes),
        when(
            LINE.differs(held),
            padded.copy(LINE, tall + 1, scratch),
            assign(held, LINE),
            likelihood=min(1 / across + 1 / (2 * most_pairs), 1),
        ),
        assign(pair.viewed_as(WORD)[(i & 1) * 2], top),
        assign(pair.viewed_as(WORD)[(i & 1) * 2 + 1], top + tall * (width * pixel_bytes)),
        call(transform, padded.start(scratch) + column * depth, pair + OFFSETS_BYTES + (i & 1) * 4),
    ]
    prefetches_block = site.core.prefetches_scratch(block_at + most_pairs * pair_bytes)
    multiply = multiplier(site.core, depth, channels, epilogue.steps, prefetches_block)
    each_block = [
        let(pairs, (COUNT + 1) >> 1),
        let(held, -1),
        loop(i, 2 * pairs, each_tile),
        call(multiply, weights.span(weight_bytes), scratch, scratch + block_at, pairs, site.y),
    ]
    return site.kernel(
        "winograd",
        f"Winograd F(2x2, 3x3), {2 * most_pairs} tiles a block",
        "Transforms a block of 4x4 input tiles into scratch, and multiplies it by all the weights.",
        Comment("Tiles at the far edges step back. In a band of one row, a tile's top row overwrites its bottom one."),
        let(tall, ROWS > 1),
        chunked(done, COUNT, ((ROWS + 1) >> 1) * across, 2 * most_pairs, each_block),
        prefetches=site.core.prefetches,
        prefetches_scratch=prefetches_block,
    )


def _weights(layer: Contraction, epilogue: Epilogue) -> Array:
    """For two channels at a time: their `output_table`, then nine words for each two inputs that SXTB16 pairs."""
    tiles = channel_tiles(len(layer.weights), 2)
    weights = layer.weights[tiles].reshape(len(tiles), 2, 9, -1, 2, 2).transpose(0, 3, 5, 2, 4, 1)
    return np.concatenate([epilogue.output_table(tiles).view(np.int8), weights.reshape(len(tiles), -1)], axis=1).ravel()

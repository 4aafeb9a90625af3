"""int8 depthwise layers, and convolutions of few input channels, at up to four products a multiply.

Multiplying two numbers convolves their digits. So two neighbouring inputs share a word, two neighbouring taps share
another in reverse order, and one SMLAL gives a whole output and parts of the two beside it. In decimal, with inputs
4, 5, 1, 6 and taps 2, 3:

    504 * 203 = 10 23 12        output 0 is 2*4 + 3*5 = 23
    601 * 203 = 12 20 03        output 2 is 2*1 + 3*6 = 20, and output 1 is 10 + 3

The fields are 21 bits apart. Each input is staged in such a word once, however many windows and channels read it.
"""

import math
from collections.abc import Iterator

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.kernel import band
from tinycc.kernel.band import ROW, ROWS
from tinycc.kernel.build import call, let, stage
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Var
from tinycc.kernel.types import INT8, INT32
from tinycc.targets.cortex_m.assembler import CACHE_LINE
from tinycc.targets.cortex_m.driver import LINE, LINES, Site
from tinycc.targets.cortex_m.epilogue import Epilogue
from tinycc.targets.cortex_m.kernels.paired_tile import FRACTION_BITS, SPACING, PairedTile, paired_function
from tinycc.targets.cortex_m.requantizer import HEAD_STARTS, exact_epilogue, largest_magnitude, line_epilogue
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.tiling import even_width

DEEPEST = 4
"""With more input channels, sharing each loaded input among several outputs' channels is faster."""
MOST_PAIRS = 48
"""Of one channel's weights. They lie on the stack, and the loop over them is unrolled."""
CHUNK_BYTES, CACHE_WAY_BYTES = 10 << 10, 4 << 10
"""What a chunk's rows may take of the cache, through which every channel sweeps them."""


def paired_kernels(site: Site) -> Iterator[Kernel]:
    layer, across = site.layer, site.image.across
    suits = across.size > across.stride and across.dilation == 1 and across.outputs > 2 and site.group_depth <= DEEPEST
    if not suits or layer.input.dtype != DType.INT8 or layer.weight_zero_points.any():
        return
    if layer.reduction > 2 * MOST_PAIRS or 128 * largest_magnitude(layer) + 4 * HEAD_STARTS >= 1 << (SPACING - 1):
        return
    line = line_epilogue(layer, FRACTION_BITS)
    if not (epilogue := line or exact_epilogue(layer)):
        return
    tile = PairedTile(site.image, layer.groups, site.group_channels, layer.input.zero_point, epilogue.steps, bool(line))
    if len(tile.pairs) <= MOST_PAIRS:
        most = _most_lines(site, tile)
        for lines in sorted({even_width(layer.output_shape[0], max(most // part, 1)) for part in (1, 2, 4)}):
            yield _kernel(site, tile, epilogue, lines)


def _most_lines(site: Site, tile: PairedTile) -> int:
    def cached_bytes(pixel_bytes: int) -> int:
        """For one channel of a pixel. Pixels that are a large power of two apart crowd into few of the cache's sets."""
        return max(min(pixel_bytes, CACHE_LINE), math.gcd(pixel_bytes, CACHE_WAY_BYTES))

    image = site.image
    input_row = 4 * tile.row_words + (image.across.length * cached_bytes(image.depth) if tile.groups > 1 else 0)
    return CHUNK_BYTES // (image.down.stride * input_row + image.across.outputs * cached_bytes(tile.pixel_bytes))


def _kernel(site: Site, tile: PairedTile, epilogue: Epilogue, most_lines: int) -> Kernel:
    image, down, (_, width, channels) = site.image, site.image.down, site.layer.output_shape
    staged = band.scratch(4 * tile.row_words * down.span(most_lines)).viewed_as(INT32)
    nbytes = channels * tile.record_bytes
    weights = band.packed_constant("weights", INT8, nbytes, lambda: _records(site, tile, epilogue)).span(nbytes)
    top, above, stored = Var("top"), Var("above"), Var("stored")
    rows, padding = down.split(top, down.reach(LINES)), tile.zero_point * (1 + (1 << SPACING))
    x, y = site.x + image.offset(top + above - image.first_row, 0), site.y + LINE * (width * channels)
    each_chunk = [
        let(top, down.start(ROW + LINE)),
        let(above, rows.before),
        let(stored, down.reach(LINES) - above - rows.after),
        stage(staged, padding, above * tile.row_words),
        stage(staged + (above + stored) * tile.row_words, padding, rows.after * tile.row_words),
        call(paired_function(site.core, tile), x, weights, y, staged, staged + above * tile.row_words, stored, LINES),
    ]
    return site.kernel(
        "paired",
        f"SMLAL on pairs of taps, {most_lines} rows at a time",
        "Fills the rows of padding around a few rows, whose channels the routine then stages and sweeps in turn.",
        chunked(LINE, LINES, ROWS, most_lines, each_chunk),
        prefetches=site.core.prefetches,
    )


def _records(site: Site, tile: PairedTile, epilogue: Epilogue) -> Array:
    weights, stride = site.layer.weights, site.image.across.stride
    taps = [weights[:, row, s.phase :: stride, s.channel] for row in range(weights.shape[1]) for s in tile.series]
    starts = np.zeros(len(weights)) if epilogue.head_starts is None else epilogue.head_starts
    table = epilogue.table(np.arange(len(weights))[:, None])
    records = np.hstack([table.view(np.int8), starts.astype(np.uint8).view(np.int8)[:, None], *taps])
    return np.pad(records, ((0, 0), (0, tile.record_bytes - records.shape[1]))).ravel()

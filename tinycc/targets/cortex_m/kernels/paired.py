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
from dataclasses import replace

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.kernel import band
from tinycc.kernel.band import ROW, ROWS
from tinycc.kernel.build import Body, call, let, stage, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Buffer, Expr, Operand, Var
from tinycc.kernel.types import INT8, INT32
from tinycc.targets.cortex_m.assembler import CACHE_LINE
from tinycc.targets.cortex_m.driver import LINE, LINES, Site
from tinycc.targets.cortex_m.epilogue import Epilogue
from tinycc.targets.cortex_m.kernels.paired_tile import FRACTION_BITS, SPACING, PairedTile, paired_function
from tinycc.targets.cortex_m.requantizer import WORD_HEAD_STARTS, exact_epilogue, largest_magnitude, line_epilogue
from tinycc.targets.drivers.geometry import Axis
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.tiling import even_width

DEEPEST = 4
"""With more input channels, sharing each loaded input among several outputs' channels is faster."""
MOST_PAIRS = 48
"""Of one channel's weights. They lie on the stack, and the loop over them is unrolled."""
NARROW = 12
"""An image with no more outputs in a row may go by columns."""
CHUNK_BYTES, COLUMN_BYTES, CACHE_WAY_BYTES = 10 << 10, 17 << 10, 4 << 10
"""Every channel sweeps a chunk of lines, which must stay in the cache. Columns are so few that they may fill it."""


def paired_kernels(site: Site) -> Iterator[Kernel]:
    layer, (height, width, channels) = site.layer, site.layer.output_shape
    if not _has_pairs(site.image.across) or site.group_depth > DEEPEST or layer.reduction > 2 * MOST_PAIRS:
        return
    if layer.input.dtype != DType.INT8 or layer.weight_zero_points.any():
        return
    if 128 * largest_magnitude(layer) + WORD_HEAD_STARTS >= 1 << (SPACING - 1):
        return
    line = line_epilogue(layer, FRACTION_BITS, has_word=True)
    if not (epilogue := line or exact_epilogue(layer)):
        return
    numbers = layer.groups, site.group_channels, layer.input.zero_point, epilogue.steps, FRACTION_BITS if line else 0
    rows = PairedTile(site.image, False, *numbers)
    if len(rows.pairs) > MOST_PAIRS:
        return
    weights = band.packed_constant(
        "weights", INT8, channels * rows.record_bytes, lambda: _records(site, rows, epilogue)
    )

    def kernel(how: str, summary: str, body: Body) -> Kernel:
        return site.kernel("paired", f"SMLAL on pairs of taps, {how}", summary, body, prefetches=site.core.prefetches)

    most = _most_lines(rows, CHUNK_BYTES)
    choices = {even_width(height, max(most // part, 1)) for part in (1, 2, 4)}
    for lines in sorted(choices | {1} if layer.groups == 1 else choices):  # Depthwise has another for little RAM.
        body = _chunks(site, rows, weights, band.scratch(_staged_bytes(rows, lines)), lines)
        yield kernel(f"{lines} rows at a time", "Stages and sweeps a few rows at a time, channel by channel.", body)
    columns = replace(rows, by_columns=True)
    if _has_pairs(site.image.down) and width <= min(height // 2, NARROW) and len(columns.pairs) <= len(rows.pairs):
        lines = even_width(width, max(_most_lines(columns, COLUMN_BYTES), 1))
        scratch = band.scratch(max(_staged_bytes(columns, lines), _staged_bytes(rows, 1)))
        whole, part = _chunks(site, columns, weights, scratch, lines), _chunks(site, rows, weights, scratch, 1)
        summary = "Stages and sweeps whole columns, channel by channel. A part of the image goes row by row."
        yield kernel("by columns", summary, when(ROWS.equals(height), whole, otherwise=part))


def _has_pairs(axis: Axis) -> bool:
    return axis.size > axis.stride and axis.dilation == 1 and axis.outputs > 2


def _most_lines(tile: PairedTile, room: int) -> int:
    def cached_bytes(pixel_bytes: int) -> int:
        """For one channel of a pixel. Pixels that are a large power of two apart crowd into few of the cache's sets."""
        return max(min(pixel_bytes, CACHE_LINE), math.gcd(pixel_bytes, CACHE_WAY_BYTES))

    input_line = 4 * tile.line_words + (tile.along.length * cached_bytes(tile.image.depth) if tile.groups > 1 else 0)
    return room // (tile.aside.stride * input_line + tile.along.outputs * cached_bytes(tile.pixel_bytes))


def _staged_bytes(tile: PairedTile, lines: int) -> int:
    return 4 * tile.line_words * tile.aside.span(lines)


def _chunks(site: Site, tile: PairedTile, weights: Buffer, scratch: Expr, most_lines: int) -> Body:
    """The driver fills the lines of padding, which serve all channels, and the routine stages the others."""
    image, aside, staged, words = site.image, tile.aside, scratch.viewed_as(INT32), tile.line_words
    start, before, stored = Var("start"), Var("before"), Var("stored")
    split, padding = aside.split(start, aside.reach(LINES)), tile.zero_point * (1 + (1 << SPACING))
    first: Expr
    count: Operand
    if tile.by_columns:
        first, count, x = LINE, aside.outputs, site.x + image.offset(0, start + before)
    else:
        first, count, x = ROW + LINE, ROWS, site.x + image.offset(start + before - image.first_row, 0)
    y = site.y + LINE * tile.distances(len(site.layer.weights), image.across.outputs)[1]
    routine, to = paired_function(site.core, tile), staged + before * words
    each_chunk = [
        let(start, aside.start(first)),
        let(before, split.before),
        let(stored, aside.reach(LINES) - before - split.after),
        stage(staged, padding, before * words),
        stage(to + stored * words, padding, split.after * words),
        call(routine, x, weights.span(weights.nbytes), y, staged, to, stored, LINES),
    ]
    return chunked(LINE, LINES, count, most_lines, each_chunk)


def _records(site: Site, tile: PairedTile, epilogue: Epilogue) -> Array:
    channels = np.arange(len(site.layer.weights))[:, None]
    head_starts = np.zeros_like(channels) if epilogue.head_starts is None else epilogue.head_starts[channels]
    starts = (head_starts << FRACTION_BITS) + (1 << (FRACTION_BITS - 1))  # The half keeps a lower field from borrowing.
    parts = (epilogue.table(channels), starts.astype("<i4"), site.layer.weights.reshape(len(channels), -1))
    records = np.hstack([part.view(np.int8) for part in parts])
    return np.pad(records, ((0, 0), (0, tile.record_bytes - records.shape[1]))).ravel()

"""Depthwise convolutions as dot products.

Eight channels at a time, the rows under a block of output rows are transposed into a *strip* for each channel: column
after column, each of `height` elements. A 3x3 window then lies within sixteen bytes, so one VMLADAV gives its sum. The
same bytes give the output below it, with the weights moved along by one. A layer that is one pixel wide has a single
tall column, down which its windows move.
"""

import math
from collections.abc import Iterator

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel.band import ROW, ROWS, operand, packed_constant, result, scratch
from tinycc.kernel.build import Body, assign, call, function, let, loop
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr, Var, clamp, lift, minimum, select
from tinycc.kernel.types import INT8, INT32
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.helium.assembler import PRICES, VECTOR_BYTES
from tinycc.targets.helium.kernels.strips import MOST_VECTORS, STRIPS, Strips, depthwise_block
from tinycc.targets.helium.requantizer import LANES, SUMS_BYTES, Requantizer
from tinycc.targets.tiling import ceil_divide, even_width

TALL_BLOCK_ROWS = (32, 8)
MOST_SCRATCH = 32 << 10


def depthwise_kernels(layer: Contraction, requantizer: Requantizer) -> Iterator[Kernel]:
    image = Image.of(layer.window, layer.input_shape, layer.output_shape)
    down, across = image.down, image.across
    if max(down.pad, down.pad_after) >= down.span(1) or across.span(across.outputs) <= across.pad:
        return  # Some band may have no pixel to read.
    itemsize, multiplier = layer.input.dtype.itemsize, len(layer.weights) // image.depth
    for rows in _block_rows(image, 4 // itemsize):
        strips = Strips(image, rows, itemsize, multiplier, layer.input.zero_point)
        can_shift = strips.phases == 1 or down.stride * itemsize <= 4
        if can_shift and strips.vectors <= MOST_VECTORS and STRIPS * strips.pitch <= MOST_SCRATCH:
            yield _kernel(layer, strips, requantizer)


def _block_rows(image: Image, word_rows: int) -> list[int]:
    down = image.down
    if image.across.span(image.across.outputs) == 1:
        phases = min(word_rows // math.gcd(word_rows, down.stride), down.outputs)
        sizes = (ceil_divide(even_width(down.outputs, most), phases) * phases for most in TALL_BLOCK_ROWS)
        return list(dict.fromkeys(sizes))
    rows = -down.span(1) % word_rows // down.stride + 1
    choices = (1, 1 + word_rows) if rows == 1 == down.stride else (rows,)
    return list(dict.fromkeys(min(rows, down.outputs) for rows in choices))


def _kernel(layer: Contraction, strips: Strips, requantizer: Requantizer) -> Kernel:
    node, image, channels = layer.node, strips.image, len(layer.weights)
    groups = _channel_groups(strips)
    size = len(groups) * (LANES * strips.channel_bytes + requantizer.group_bytes)
    weights = packed_constant("weights", INT8, size, lambda: _packed(layer, strips, requantizer, groups))
    # The last strip's last window reads on into the sums.
    table_bytes = ceil_divide(4 * strips.words * (strips.word_rows + 1), 8) * 8
    sums_at = table_bytes + STRIPS * strips.pitch
    sums_bytes = max((strips.rows * image.across.outputs + 1) * SUMS_BYTES, strips.vectors * VECTOR_BYTES)
    working = scratch(sums_at + sums_bytes).viewed_as(INT8)
    line, lines, table = Var("line"), Var("lines"), working.viewed_as(INT32)
    y = result(node) + line * image.across.outputs * channels
    arguments = operand(node), weights.span(size), y, working + sums_at, working + table_bytes, table
    routine = depthwise_block(strips, requantizer)
    body = _row_table(strips, table, ROW + line), call(routine, *arguments, lines * image.across.outputs)
    name = "depthwise_{}x{}".format(*layer.window.size)
    driver = function(name, f"Blocks of {strips.rows} rows.", chunked(line, lines, ROWS, strips.rows, body))
    encoding = f"Helium dot products on transposed strips, {strips.rows} rows a block"
    return Kernel.of(driver, node, PRICES, encoding, row_multiple=strips.rows)


def _row_table(strips: Strips, table: Expr, output_row: Expr) -> Iterator[Body]:
    """For each word of a column: where its rows start, and a mask for P0 of those that are not padding.

    A row that the band lacks is replaced by one that it has. It is padding, or only reaches outputs that are dropped.
    """
    image, down, count = strips.image, strips.image.down, strips.word_rows
    first, last, word, top = Var("first_row"), Var("last_row"), Var("word"), Var("top")
    yield let(first, image.first_row)
    yield let(last, minimum(down.start(ROW) + down.reach(ROWS), down.length) - 1)
    entry, row_bytes, mask = table + word * (count + 1), image.row_length * strips.itemsize, lift(0)
    body: list[Body] = [let(top, down.start(output_row) + word * count)]
    for row in range(strips.loaded_rows):
        body.append(assign(entry[row], (clamp(top + row, first, last) - first) * row_bytes))
        mask += select(down.holds(top + row), 0x1111 * ((1 << strips.itemsize) - 1) << row * strips.itemsize, 0)
    yield loop(word, strips.words, body, assign(entry[count], mask) if down.overhangs else None)


def _channel_groups(strips: Strips) -> Array:
    """The output channels, four to a row, in the order in which the routine computes them."""
    first = np.arange(strips.first_groups * LANES)
    rest = np.arange(strips.first_channels * strips.multiplier, strips.image.depth * strips.multiplier)
    return np.concatenate([first, rest]).reshape(-1, LANES)


def _packed(layer: Contraction, strips: Strips, requantizer: Requantizer, groups: Array) -> Array:
    down, across, channels = strips.image.down, strips.image.across, len(layer.weights)
    places = np.arange(down.size)[:, None] * down.dilation + np.arange(across.size) * across.dilation * strips.height
    windows = np.zeros((channels, strips.vectors * strips.lanes), np.int8)
    windows[:, places] = layer.weights[..., 0]
    if strips.multiplier > 1:  # Each channel starts with where its strip is.
        inputs = np.arange(channels) // strips.multiplier
        numbers = np.where(inputs < strips.first_channels, inputs, (inputs - strips.first_channels) % STRIPS)
        windows = np.hstack([(numbers[:, None] * strips.pitch).astype("<i4").view(np.int8), windows])
    return np.hstack([windows[groups].reshape(len(groups), -1), requantizer.table(groups)]).ravel()

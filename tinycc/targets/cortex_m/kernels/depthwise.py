"""Depthwise convolution: a few neighbouring outputs of one channel at a time, two taps a multiply.

It needs no staging, so it takes what `paired` does not, and is faster where each input meets few taps. With a row of
taps (p, q, r), inputs are packed in twos as (x0, x1) and (x2, x3). Output 0 is then an SMLAD of the first by (p, q),
plus x2 * r; output 1 is x1 * p, plus an SMLAD of the second by (q, r).

Tiles run along the rows of an image, and along time in a 1-D layer. Padding at the sides is built into the tiles
that touch it; a padded row is a line of zero points in scratch.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel import band
from tinycc.kernel.band import ROW, ROWS
from tinycc.kernel.build import Body, call, let, loop, stage, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Buffer, Expr, Var, any_of, select
from tinycc.kernel.types import INT32
from tinycc.targets.cortex_m.driver import LINE, Site, scratch_bytes
from tinycc.targets.cortex_m.epilogue import Epilogue
from tinycc.targets.cortex_m.kernels.depthwise_tile import FRACTION_BITS, DepthwiseTile, tile_function
from tinycc.targets.cortex_m.requantizer import WORD_HEAD_STARTS, exact_epilogue, line_epilogue
from tinycc.targets.drivers.loops import overlapping
from tinycc.targets.machine import OutOfRegisters
from tinycc.targets.tiling import even_width, tile_starts

MOST_PRODUCTS = 480
"""In one tile, which keeps its loop under 4 KB."""
MOST_ROWS = 16


def depthwise_kernels(site: Site) -> Iterator[Kernel]:
    layer = site.layer
    line, zero_point = None, int(layer.weight_zero_points[0])
    if not zero_point and (layer.reduction << 14) + WORD_HEAD_STARTS < 1 << (31 - FRACTION_BITS):
        line = line_epilogue(layer, FRACTION_BITS, has_word=True)
    if not (epilogue := line or exact_epilogue(layer)):
        return
    (_, width, depth), (_, columns, channels), window = layer.input_shape, layer.output_shape, layer.window
    axis = 0 if width == columns == window.size[1] == 1 and not any(window.pads[1]) else 1
    taps, outputs = window.size[axis], layer.output_shape[axis]
    if layer.reduction // taps > MOST_ROWS:
        return
    for most in range(min(_widest_tile(taps, outputs), MOST_PRODUCTS // layer.reduction), 0, -1):
        tile = DepthwiseTile(
            outputs=even_width(outputs, most),
            rows=layer.reduction // taps,
            taps=taps,
            stride=window.strides[axis],
            dilation=window.dilations[axis],
            depth=depth,
            multiplier=channels // depth,
            dtype=layer.input.dtype,
            steps=epilogue.steps,
            weight_zero_point=zero_point,
            is_line=line is not None,
        )
        try:
            driver = _DepthwiseDriver(site, tile, epilogue)
            yield driver.along_rows() if axis else driver.along_time()
            return
        except OutOfRegisters:
            continue


def _widest_tile(taps: int, outputs: int) -> int:
    """Wider ones leave too few registers to load ahead. Seven is a little slower than six, unless it fits exactly."""
    if taps < 5:
        return 7 if outputs % 7 == 0 and outputs % 6 else 6
    return 5 if taps < 9 else 4


@dataclass(frozen=True)
class _DepthwiseDriver:
    site: Site
    tile: DepthwiseTile
    epilogue: Epilogue

    def along_rows(self) -> Kernel:
        """The blank line serves every tile from its start."""
        site, tile, image = self.site, self.tile, self.site.image
        down, across, channels = image.down, image.across, len(site.layer.weights)
        blank_length = min(tile.span, across.length) * tile.depth if down.overhangs else 0
        blank = band.scratch(blank_length * tile.dtype.itemsize).viewed_as(site.x.type.pointee)
        top, column, start = Var("top"), Var("column"), down.start(ROW)
        rows = [top + i * down.dilation for i in range(tile.rows)]
        each_row = [let(top, down.start(ROW + LINE))]
        for padded_tile, starts in self._runs():
            is_stored = 0 <= starts[0] * tile.stride - across.pad < across.length
            left = across.start(column) if is_stored else 0
            lines = [select(down.holds(row), site.x + image.offset(row - image.first_row, left), blank) for row in rows]
            compute = self._call(padded_tile, site.y + (LINE * across.outputs + column) * channels, lines)
            each_row.append(loop(column, starts[-1] + 1, compute, start=starts[0], step=tile.outputs))
        meets_padding = any_of(start < 0, start + down.reach(ROWS) > down.length)
        blanking = when(meets_padding, stage(blank, site.layer.input.zero_point, blank_length))
        return self._kernel("Goes along each row a tile at a time.", blanking, loop(LINE, ROWS, each_row))

    def along_time(self) -> Kernel:
        site, tile = self.site, self.tile
        x, scratch = Var("x", site.x.type), scratch_bytes(site.padded.room_bytes(tile.outputs))

        def tiles(outputs: int) -> Body:
            compute = self._call(replace(tile, outputs=outputs), site.y + LINE * len(site.layer.weights), [x])
            return overlapping(LINE, ROWS, outputs, site.padded.point(x, LINE, outputs, scratch), compute)

        body = when(tile.outputs <= ROWS, tiles(tile.outputs), otherwise=tiles(1)) if tile.outputs > 1 else tiles(1)
        return self._kernel("Goes down a tile at a time, or row by row in a band that is shorter than a tile.", body)

    def _kernel(self, summary: str, *body: Body) -> Kernel:
        return self.site.kernel("smlad", f"SMLAD depthwise, {self.tile.outputs} outputs a tile", summary, body)

    def _runs(self) -> Iterator[tuple[DepthwiseTile, list[int]]]:
        """The first columns of evenly spaced tiles that meet the same padding."""
        tile, across = self.tile, self.site.image.across

        def kind(start: int) -> tuple[int, int, int]:
            left = start * tile.stride - across.pad
            return max(-left, 0), max(left + tile.span - across.length, 0), start % tile.outputs

        for (before, after, _), starts in groupby(tile_starts(across.outputs, tile.outputs).tolist(), kind):
            padding = (before, after, self.site.layer.input.zero_point if before or after else 0)
            yield replace(tile, padding=padding), list(starts)

    def _call(self, tile: DepthwiseTile, y: Expr, lines: list[Expr]) -> Body:
        """Each of an input channel's outputs is a pass of its own."""
        each, words = Var("pass"), tile.depth * tile.channel_words
        weights = (self._weights + each * words).span(4 * words)
        return loop(each, tile.multiplier, call(tile_function(self.site.core, tile), weights, y + each, *lines))

    @cached_property
    def _weights(self) -> Buffer:
        return band.packed_constant(
            "weights", INT32, self.tile.channel_words * len(self.site.layer.weights), self._pack
        )

    def _pack(self) -> Array:
        tile, count = self.tile, len(self.site.layer.weights)
        order = np.arange(count).reshape(tile.depth, -1).T.reshape(-1, 1)
        pairs = self.site.layer.weights.reshape(count, -1)[order[:, 0]][:, np.array(tile.stored_pairs)]
        pairs = np.pad(pairs, ((0, 0), (0, pairs.shape[1] % 2), (0, 0))).reshape(count, -1, 2, 2)
        words = np.ascontiguousarray(pairs.transpose(0, 1, 3, 2)).reshape(count, -1).view("<i4")
        starts = self.epilogue.head_starts
        first = [] if starts is None else [(starts[order] << FRACTION_BITS).astype("<i4")]
        return np.concatenate([*first, words, self.epilogue.table(order)], axis=1).ravel()

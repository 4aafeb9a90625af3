"""Convolutions, and dense layers of many rows: packs pairs of pixels into lanes, and runs tiles on them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from tinycc.kernel import band
from tinycc.kernel.build import Body, add_to, assign, call, let, loop, stage, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr, Var
from tinycc.kernel.types import INT8, INT32
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.scalar.assembler import WORD
from tinycc.targets.scalar.lane_packer import Walk, packer
from tinycc.targets.scalar.lane_tile import HALF, LaneTile, Taps, lane_routine
from tinycc.targets.scalar.lane_weights import GROUP_SIZES, Grouping, record_words, records
from tinycc.targets.scalar.layer import LINE, LINES, PADDED_BYTES, Layer
from tinycc.targets.tiling import ceil_divide

LANE_BYTES, STRIP_LANE_BYTES, LARGE_LANE_BYTES = 3072, 6144, 12288
"""Of the lanes that one call of the tiles works on. The last is for weights that are worth reading less often."""
CACHED_WEIGHT_BYTES = 12288
MOST_TILES, FLAT_TAPS = 12, 36
PRODUCTS_A_TRIP = 24
UNUSUAL_TILE_COST = 1.03
"""The usual tile's four pixels suit more heights of band."""
MOST_WORDS = HALF // WORD
"""Of one tile's lanes, since an extra holds its distance in 16 bits."""
MOST_WASTE = 1 / 16
TAP_COST = 2.4
"""Of a multiply and its share of a group, in loads."""

AT, COLUMN, STRIPS = Var("at", INT8.pointer()), Var("column"), Var("strips")
FIRST, COUNT, TILE, PAIR, WHOLE = map(Var, ("first", "count", "tile", "pair", "whole"))


def convolution_kernels(layer: Layer) -> Iterator[Kernel]:
    """With a lane for each window: in the least scratch, in more, and in the least code. Then with lanes of strips."""
    weights = layer.contraction.weights - layer.contraction.weight_zero_points.astype(np.int16)[:, None, None, None]
    sizes = GROUP_SIZES[:1] if layer.contraction.is_replaceable else GROUP_SIZES  # No pair of int8 is too heavy.
    grouping = cache(lambda runs: Grouping.cheapest(weights.reshape(layer.channels, runs, -1), layer.pixels, sizes))
    patches = _Plan(layer, *_best_shape(layer), strip=1, tiles=1)
    most_tiles = min(MOST_TILES, ceil_divide(layer.pixels, patches.lanes))
    tiles, more = (min(size // patches.unit_bytes or 1, most_tiles) for size in (LANE_BYTES, LARGE_LANE_BYTES))
    blocks = {1, tiles, more} if weights.size > CACHED_WEIGHT_BYTES else {1, tiles}
    plans = [replace(patches, tiles=count) for count in sorted(blocks)]
    compact = _Plan(layer, *layer.core.compact_tile, strip=1, tiles=tiles, is_compact=True)
    if compact.width < patches.width or patches.is_flat:
        plans.append(compact)
    if strips := _strips(layer):
        plans.append(strips)
    for plan in plans:
        if plan.unit_bytes <= WORD * MOST_WORDS:
            yield plan.kernel(grouping(1 if plan.is_flat else plan.taps.runs))


def _best_shape(layer: Layer) -> tuple[int, int]:
    """The tile that loads and multiplies least, counting the lanes that the last one wastes."""

    def cost(shape: tuple[int, int]) -> float:
        pairs, width = shape
        tiles, channel_tiles = ceil_divide(layer.pixels, 2 * pairs), ceil_divide(layer.channels, width)
        return tiles * (layer.channels * (TAP_COST * pairs + 1) + channel_tiles * pairs)

    usual = layer.core.lane_tiles[0]
    reachable = [
        (pairs, width) for pairs, width in layer.core.lane_tiles if pairs * layer.contraction.reduction <= MOST_WORDS
    ]
    return min(reachable or [usual], key=lambda shape: cost(shape) * (1 if shape == usual else UNUSUAL_TILE_COST))


def _strips(layer: Layer) -> "_Plan | None":
    """The longest strips that fill the lanes from the fewest rows, where neighbouring windows overlap."""
    across = layer.image.across
    if across.dilation > 1 or across.size <= across.stride:
        return None
    lengths = (length for length in range(2, across.outputs + 1) if across.outputs % length == 0)
    plans = [_Plan(layer, *layer.core.lane_tiles[0], strip=length, tiles=1) for length in lengths]
    fitting = [plan for plan in plans if plan.unit_bytes <= STRIP_LANE_BYTES and plan.wastes_little]
    return min(fitting, key=lambda plan: (plan.row_multiple, -plan.strip), default=None)


@dataclass(frozen=True)
class _Plan:
    """A lane holds the inputs of a `strip` of neighbouring pixels. The lanes of one tile are a *unit*."""

    layer: Layer
    pairs: int
    width: int
    strip: int
    tiles: int
    """The units that are packed at once."""
    is_compact: bool = False

    @property
    def lanes(self) -> int:
        return 2 * self.pairs

    @property
    def strips_a_row(self) -> int:
        return self.layer.image.across.outputs // self.strip

    @property
    def row_multiple(self) -> int:
        return self.lanes // math.gcd(self.lanes, self.strips_a_row)

    @property
    def wastes_little(self) -> bool:
        strips = self.layer.pixels // self.strip
        return -strips % self.lanes <= MOST_WASTE * strips

    @cached_property
    def taps(self) -> Taps:
        image = self.layer.image
        if self.strip == 1:
            return Taps(self.layer.contraction.reduction)
        return Taps(image.across.size * image.depth, image.down.size, image.across.span(self.strip) * image.depth)

    @property
    def is_flat(self) -> bool:
        most = min(self.layer.core.unrolled_products // (self.pairs * self.width), FLAT_TAPS)
        return not self.is_compact and self.layer.contraction.reduction <= most

    @cached_property
    def walk(self) -> Walk:
        """Over the padded input of a strip, with loops joined where one ends at the next step of the other."""
        image = self.layer.image
        columns = image.across.span(self.strip) if self.strip > 1 else image.across.size
        walk = [(image.depth, 1)]
        for count, stride in (
            (columns, image.across.dilation * image.depth),
            (image.down.size, image.down.dilation * self.layer.input.pitch),
        ):
            if stride == walk[0][0] * walk[0][1]:
                walk[0] = (walk[0][0] * count, walk[0][1])
            elif count > 1:
                walk.insert(0, (count, stride))
        return tuple(walk)

    @property
    def unit_bytes(self) -> int:
        return WORD * self.pairs * math.prod(count for count, _ in self.walk)

    def kernel(self, grouping: Grouping) -> Kernel:
        layer, strip_bytes = self.layer, self.strip * self.layer.channels
        tile = self._tile(grouping)
        weights = layer.records(
            record_words(tile, grouping), lambda: records(tile, grouping, layer.starts, layer.constants)
        )
        rows = layer.chunk_rows(self.row_multiple, PADDED_BYTES if self.tiles * self.strip > 1 else 0)
        has_tail = self.row_multiple > 1
        tail_at = self.tiles * self.unit_bytes
        room_at = tail_at + (WORD * ceil_divide(self.lanes * strip_bytes, WORD) if has_tail else 0)
        scratch = band.scratch(room_at + layer.input.room_bytes(rows)).viewed_as(INT8)
        lanes, unit, routine = scratch.viewed_as(INT32), self.unit_bytes // WORD, lane_routine(tile)
        y = band.result(layer.contraction.node) + (LINE * self.strips_a_row + FIRST) * strip_bytes

        whole_tiles = call(routine, lanes, y, weights, WHOLE * self.strip)
        left_over = COUNT - WHOLE * self.lanes
        last_tile = [
            call(routine, lanes + WHOLE * unit, scratch + tail_at, weights, self.strip),
            stage(y + WHOLE * (self.lanes * strip_bytes), scratch + tail_at, left_over * strip_bytes),
        ]
        block = chunked(
            FIRST,
            COUNT,
            STRIPS,
            self.tiles * self.lanes,
            loop(TILE, (COUNT + (self.lanes - 1)) // self.lanes, self._pack_unit(lanes + TILE * unit)),
            let(WHOLE, COUNT // self.lanes),
            [when(WHOLE, whole_tiles), when(left_over, last_tile)] if has_tail else whole_tiles,
        )
        body = layer.each_chunk(
            AT, rows, scratch + room_at, let(STRIPS, LINES * self.strips_a_row), let(COLUMN, 0), block
        )
        size = "x".join(map(str, layer.contraction.window.size))
        summary = "Packs pairs of pixels in words, and multiplies tiles of them. A part of a tile goes by scratch."
        lanes_hold = f"strips of {self.strip}" if self.strip > 1 else f"{self.tiles * self.lanes} pixels a block"
        encoding = f"two pixels a multiply, {self.lanes}x{self.width} tiles, {lanes_hold}"
        encoding += ", compact" if self.is_compact else ""
        return layer.kernel(f"convolution_{size}", summary, encoding, body, row_multiple=self.row_multiple)

    def _tile(self, grouping: Grouping) -> LaneTile:
        layer, channels = self.layer, self.layer.channels
        if self.strip > 1:
            x_step, y_step = layer.image.across.stride * layer.image.depth * WORD * self.pairs, channels
        else:
            x_step, y_step = self.unit_bytes, self.lanes * channels
        return LaneTile(
            layer.core,
            self.pairs,
            self.width,
            channels,
            self.taps,
            self.is_flat,
            products_a_trip=1 if self.is_compact else PRODUCTS_A_TRIP,
            group=grouping.size,
            extras=ceil_divide(8 * grouping.extras, channels) / 8,  # In eighths, so that more layers share a routine.
            epilogue=layer.epilogue,
            lane_stride=self.strip * channels,
            x_step=x_step,
            y_step=y_step,
        )

    def _pack_unit(self, unit: Expr) -> Body:
        """Lanes beyond the chunk's last strip repeat it."""
        layer, image = self.layer, self.layer.image
        step, row_step = self.strip * image.across.stride * image.depth, image.down.stride * layer.input.pitch
        is_aligned = image.depth % WORD == 0
        move: Body = add_to(AT, row_step if self.strips_a_row == 1 else step)
        if self.strips_a_row > 1 and (jump := row_step - self.strips_a_row * step):
            next_row = assign(COLUMN, 0), add_to(AT, jump)
            is_at_end = COLUMN.equals(self.strips_a_row)
            move = move, add_to(COLUMN, 1), when(is_at_end, next_row, likelihood=1 / self.strips_a_row)
        first_strip, first_at = FIRST + TILE * self.lanes + 2 * PAIR, Var("first_at", AT.type)
        return loop(
            PAIR,
            self.pairs,
            let(first_at, AT),
            when(first_strip + 1 < STRIPS, move),
            call(packer(layer.core, self.walk, self.pairs, is_aligned), unit + PAIR, first_at, AT),
            when(first_strip + 2 < STRIPS, move),
        )

"""Layers that go a few pixels at a time: dense ones, int16 ones, and bands too small to be worth packing."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tinycc.compiler.fixed_point import rescale_wide
from tinycc.compiler.types import DType
from tinycc.kernel import band
from tinycc.kernel.band import ROW, ROWS
from tinycc.kernel.build import Body, call, loop, stage, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Buffer, Expr, Var, minimum, select
from tinycc.kernel.types import INT8, INT32
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.cortex_m.driver import COUNT, GROUP, LINE, PIXEL, Site, scratch_bytes
from tinycc.targets.cortex_m.epilogue import Epilogue
from tinycc.targets.cortex_m.kernels.chains import CHAIN, MAGNITUDE_LIMIT
from tinycc.targets.cortex_m.kernels.dense_tile import (
    UNROLL,
    DenseTiles,
    Weights,
    accumulator,
    dense_function,
    finisher,
    widener,
)
from tinycc.targets.cortex_m.kernels.dense_weights import dense_table, dense_weights
from tinycc.targets.cortex_m.requantizer import exact_epilogue, largest_magnitude, overflows_32_bits
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.tiling import ceil_divide

FEWEST_WIDENED_CHANNELS = 12
INT16_PIXELS = (2, 3)


def dense_kernels(site: Site) -> Iterator[Kernel]:
    layer = site.layer
    kernels = _int8_kernels if layer.input.dtype == DType.INT8 else _int16_kernels
    if epilogue := exact_epilogue(layer, saturated=overflows_32_bits(layer) and _saturates_beyond_30_bits(layer)):
        tiles = DenseTiles(site.group_channels, ceil_divide(layer.reduction, 4), epilogue.steps)
        yield from kernels(_DenseDriver(site, tiles, epilogue))


def _int8_kernels(driver: "_DenseDriver") -> Iterator[Kernel]:
    layer, zero_point = driver.site.layer, int(driver.site.layer.weight_zero_points[0])
    rows, fits = layer.banding.rows, largest_magnitude(layer) < MAGNITUDE_LIMIT
    streams = layer.banding.accumulates and rows > 1 and layer.reduction % (4 * rows) == 0
    can_borrow = bool(layer.weights.min() > -128)  # as `a + 256 * b` needs, where `a` is negative
    if not zero_point:
        weights = Weights.RAW if can_borrow else Weights.WIDENED
        yield driver.using(halfwords=False, weights=weights if fits else Weights.WIDENED).pixel_by_pixel()
        if streams:
            yield from driver.using(halfwords=False, weights=weights).as_rows_arrive()
    has_few_pixels = layer.output_shape[1] < CHAIN - 1  # in a band of one row; more go faster in chains of pixels
    if zero_point or not (can_borrow and fits) or (has_few_pixels and driver.tiles.channels >= FEWEST_WIDENED_CHANNELS):
        weights = Weights.CHAINED if can_borrow and not zero_point else Weights.RAW
        yield driver.using(weight_zero_point=zero_point, weights=weights if fits else Weights.WIDENED).pixel_by_pixel()
        if streams:
            yield from driver.using(weight_zero_point=zero_point, weights=weights).as_rows_arrive()


def _int16_kernels(driver: "_DenseDriver") -> Iterator[Kernel]:
    layer = driver.site.layer
    if layer.weight_zero_points.any():
        return
    is_long = overflows_32_bits(layer)
    yield driver.using(is_long=is_long).pixel_by_pixel()
    for pixels in INT16_PIXELS:
        if pixels <= math.prod(layer.output_shape[:2]) and not is_long:
            yield driver.using(pixels=pixels).pixel_by_pixel()


def _saturates_beyond_30_bits(layer: Contraction) -> bool:
    """Whether a sum that large gives the same output as any larger one. TFLM's results wrap round at 32 bits."""
    if layer.bias.dtype != np.int64 or np.ldexp(np.abs(layer.sum_bounds), layer.multipliers.shift).max() >= 1 << 31:
        return False
    low, high = (bound - layer.output.zero_point for bound in layer.output_bounds)
    least, greatest = (rescale_wide(layer.bias + edge, layer.multipliers) for edge in (-1 << 30, 1 << 30))
    return bool(least.max() <= low and greatest.min() >= high)


@dataclass(frozen=True)
class _DenseDriver:
    site: Site
    tiles: DenseTiles
    epilogue: Epilogue

    def using(self, **choices: Any) -> "_DenseDriver":
        return replace(self, tiles=replace(self.tiles, **choices))

    def pixel_by_pixel(self) -> Kernel:
        """Scratch holds the gathered windows, and behind them the widened inputs."""
        site, tiles, layer = self.site, self.tiles, self.site.layer
        is_in_place = site.windows.is_needless and tiles.pixels == 1
        patch_bytes = 0 if is_in_place else 4 * tiles.quads * layer.input.dtype.itemsize
        scratch = scratch_bytes(tiles.pixels * patch_bytes + self._widened_bytes(4 * tiles.quads))
        group_input, lane, channels = site.x + GROUP * site.group_depth, Var("lane"), len(layer.weights)
        if tiles.pixels > 1:
            x, count = scratch, minimum(site.pixels - PIXEL, tiles.pixels)
            gather: Body = loop(lane, count, site.windows.copy(group_input, PIXEL + lane, scratch + lane * patch_bytes))
        else:
            x = window = Var("window", site.x.type)
            gather = site.windows.point(window, group_input, PIXEL, scratch)
        x, widen = self._widened(x, scratch + patch_bytes, tiles.quads, _even_step(tiles.quads))
        pixel_bytes = channels * layer.output.dtype.itemsize
        multiply = call(
            dense_function(site.core, tiles),
            x,
            (self._weights + GROUP * tiles.weight_bytes).span(tiles.weight_bytes),
            (self._table + GROUP * (tiles.table_bytes // 4)).span(tiles.table_bytes),
            site.y + PIXEL * channels + GROUP * tiles.channels,
            *(select(site.pixels > PIXEL + i, i * pixel_bytes, 0) for i in range(1, tiles.pixels)),
        )
        body = loop(PIXEL, site.pixels, loop(GROUP, layer.groups, gather, widen, multiply), step=tiles.pixels)
        return self._kernel("smlad", "", "Multiplies each pixel's inputs, as one run, by all the weights.", body)

    def as_rows_arrive(self) -> Iterator[Kernel]:
        """Partial sums wait in memory, which also lets a long sum be mixed piece by piece."""
        site, tiles, layer = self.site, self.tiles, self.site.layer
        length = layer.reduction // layer.banding.rows
        largest = max(127, *(abs(int(x) - tiles.weight_zero_point) for x in (layer.weights.min(), layer.weights.max())))
        step, most = _even_step(length // 4), min((MAGNITUDE_LIMIT - 1) // largest // length, layer.banding.rows)
        if not most:
            return
        totals, scratch = band.accumulators(4 * tiles.channels).viewed_as(INT32), self._widened_bytes(most * length)
        x, widen = self._widened(site.x + LINE * length, band.scratch(scratch), COUNT * (length // 4), step)
        trips, skipped = COUNT * (length // 4 // step), (ROW + LINE) * length
        add = call(accumulator(site.core, tiles, step), x, self._weights, totals, trips, skipped)
        yield self._kernel(
            "accumulating",
            ", accumulating",
            "Adds each band's products to the totals, and after the last band requantizes those.",
            when(ROW.equals(0), stage(totals, 0, tiles.channels)),
            chunked(LINE, COUNT, ROWS, most, widen, add),
            when(
                (ROW + ROWS).equals(layer.banding.rows), call(finisher(site.core, tiles), totals, self._table, site.y)
            ),
        )

    @property
    def _widens(self) -> bool:
        return self.tiles.halfwords and self.site.layer.input.dtype == DType.INT8

    def _widened_bytes(self, inputs: int) -> int:
        return 4 * len(self.tiles.starts) + 2 * inputs if self._widens else 0

    def _widened(self, x: Expr, room: Expr, quads: Expr | int, step: int) -> tuple[Expr, Body]:
        """Where the tiles find these inputs, and what puts them there."""
        if not self._widens:
            return x, None
        return room, call(widener(self.site.core, step, self.tiles.starts), x, room, quads // step)

    def _kernel(self, method: str, remark: str, summary: str, *body: Body) -> Kernel:
        tiles = self.tiles
        encoding = f"{'SMLALD' if tiles.is_long else 'SMLAD'} on {tiles.weights} weights"
        if self._widens:
            encoding += ", input widened"
        if tiles.pixels > 1:
            encoding += f", {tiles.pixels} pixels a tile"
        prefetches = self.site.core.prefetches and tiles.prefetches
        return self.site.kernel(method, encoding + remark, summary, body, prefetches=prefetches)

    @cached_property
    def _weights(self) -> Buffer:
        layer, tiles = self.site.layer, self.tiles
        return band.packed_constant(
            "weights", INT8, layer.groups * tiles.weight_bytes, lambda: dense_weights(layer, tiles)
        )

    @cached_property
    def _table(self) -> Buffer:
        layer, tiles = self.site.layer, self.tiles
        words = layer.groups * tiles.table_bytes // 4
        return band.packed_constant("table", INT32, words, lambda: dense_table(layer, tiles, self.epilogue))


def _even_step(quads: int) -> int:
    return max(step for step in range(1, UNROLL + 1) if quads % step == 0)

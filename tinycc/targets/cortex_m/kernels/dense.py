"""Layers that go a few pixels at a time: dense ones, int16 ones, and bands too small to be worth packing."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tinycc.compiler.fixed_point import rescale_wide
from tinycc.compiler.types import Array, DType
from tinycc.kernel.contract import Code, Kernel
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.cortex_m.assembler import Core
from tinycc.targets.cortex_m.driver import Function, Loop, code
from tinycc.targets.cortex_m.epilogue import Epilogue
from tinycc.targets.cortex_m.gatherer import Gatherer
from tinycc.targets.cortex_m.kernels.dense_tile import (
    MIXTURE_LIMIT,
    UNROLL,
    Tiles,
    accumulator,
    dense_function,
    finisher,
    widener,
)
from tinycc.targets.cortex_m.kernels.dense_weights import dense_constants
from tinycc.targets.cortex_m.requantizer import exact_epilogue, largest_magnitude, overflows_32_bits
from tinycc.targets.cortex_m.windows import COPYING_CODE_BYTES, first_stored_row
from tinycc.targets.tiling import ceil_divide

FEWEST_WIDENED_CHANNELS = 12
INT16_PIXELS = (2, 3)
DRIVER_CODE_BYTES = 100


def dense_kernels(layer: Contraction, core: Core) -> Iterator[Kernel]:
    channels, quads = len(layer.weights) // layer.groups, ceil_divide(layer.reduction, 4)
    kernels = _int8_kernels if layer.input.dtype == DType.INT8 else _int16_kernels
    if epilogue := exact_epilogue(layer, saturated=overflows_32_bits(layer) and _saturates_beyond_30_bits(layer)):
        yield from kernels(_Plan(layer, core, Tiles(channels, quads, epilogue.steps, halfwords=True), epilogue))


def _int8_kernels(plan: "_Plan") -> Iterator[Kernel]:
    layer, zero_point = plan.layer, int(plan.layer.weight_zero_points[0])
    rows, fits = layer.banding.rows, largest_magnitude(layer) < MIXTURE_LIMIT
    streams = layer.banding.accumulates and rows > 1 and layer.reduction % (4 * rows) == 0
    can_borrow = bool(layer.weights.min() > -128)  # as `a + 256 * b` needs, where `a` is negative
    if not zero_point:
        yield plan.using(halfwords=False, mixes=can_borrow and fits).pixel_by_pixel()
        if streams:
            yield plan.using(halfwords=False, mixes=can_borrow).as_rows_arrive()
    if zero_point or plan.tiles.channels >= FEWEST_WIDENED_CHANNELS or not can_borrow:
        chains = can_borrow and not zero_point
        yield plan.using(weight_zero_point=zero_point, mixes=fits, chains=chains and fits).pixel_by_pixel()
        if streams and (zero_point or chains or not fits):
            yield plan.using(weight_zero_point=zero_point, mixes=True, chains=chains).as_rows_arrive()


def _int16_kernels(plan: "_Plan") -> Iterator[Kernel]:
    if plan.layer.weight_zero_points.any():
        return
    is_long = overflows_32_bits(plan.layer)
    yield plan.using(is_long=is_long).pixel_by_pixel()
    for pixels in INT16_PIXELS:
        if pixels <= math.prod(plan.layer.output_shape[:2]) and not is_long:
            yield plan.using(pixels=pixels).pixel_by_pixel()


def _saturates_beyond_30_bits(layer: Contraction) -> bool:
    """Whether a sum that large gives the same output as any larger one. TFLM's results wrap round at 32 bits."""
    if layer.bias.dtype != np.int64 or np.ldexp(np.abs(layer.sum_bounds), layer.multipliers.shift).max() >= 1 << 31:
        return False
    low, high = (bound - layer.output.zero_point for bound in layer.output_bounds)
    least, greatest = (rescale_wide(layer.bias + edge, layer.multipliers) for edge in (-1 << 30, 1 << 30))
    return bool(least.max() <= low and greatest.min() >= high)


@dataclass(frozen=True)
class _Plan:
    """Scratch holds the gathered windows, and behind them the widened inputs."""

    layer: Contraction
    core: Core
    tiles: Tiles
    epilogue: Epilogue

    def using(self, **choices: Any) -> "_Plan":
        return replace(self, tiles=replace(self.tiles, **choices))

    @property
    def _widens(self) -> bool:
        return self.tiles.halfwords and self.layer.input.dtype == DType.INT8

    @property
    def _patch_bytes(self) -> int:
        """Of the copy that makes a pixel's inputs a run of whole words. 0 if they are one already."""
        return 0 if self._windows.is_needless else 4 * self.tiles.quads * self.layer.input.dtype.itemsize

    @property
    def _windows(self) -> Gatherer:
        return Gatherer.of(self.layer, must_copy=self.tiles.pixels > 1)

    @property
    def _encoding(self) -> str:
        tiles = self.tiles
        weights = "chained" if tiles.chains else "raw" if tiles.mixes else "widened"
        encoding = f"{'SMLALD' if tiles.is_long else 'SMLAD'} on {weights} weights"
        return encoding + ", input widened" * self._widens + f", {tiles.pixels} pixels a tile" * (tiles.pixels > 1)

    def pixel_by_pixel(self) -> Kernel:
        layer, tiles, core, step = self.layer, self.tiles, self.core, _even_step(self.tiles.quads)
        functions = [dense_function(core, tiles), *([widener(core, step, tiles.starts)] if self._widens else [])]
        per_tile = sum(function.cycles(trips=tiles.quads // step) for function in functions) + core.operations(10)
        per_pixel = self._windows.cycles(core) if self._patch_bytes else 0

        def pixels(rows: int) -> int:
            return 1 if layer.banding.accumulates else rows * layer.output_shape[1]

        def passes(rows: int) -> int:
            return ceil_divide(pixels(rows), tiles.pixels)

        return Kernel(
            self._encoding,
            lambda: self._pixel_code(functions, tiles.quads // step),
            lambda rows: layer.groups * (passes(rows) * per_tile + pixels(rows) * per_pixel),
            weight_bytes=layer.groups * (tiles.weight_bytes + tiles.table_bytes),
            code_bytes=_code_bytes(functions) + COPYING_CODE_BYTES * bool(self._patch_bytes),
            scratch_bytes=tiles.pixels * self._patch_bytes + self._widened_bytes(4 * tiles.quads),
            passes=passes,
        )

    def _widened_bytes(self, inputs: int) -> int:
        return 4 * len(self.tiles.starts) + 2 * inputs if self._widens else 0

    def _pixel_code(self, functions: Sequence[Function], trips: int) -> Code:
        layer, tiles, (dense, *widen) = self.layer, self.tiles, functions
        (_, columns, channels), depth = layer.output_shape, layer.weights.shape[3]
        pixels, is_single = f"rows * {columns}", layer.banding.accumulates
        pixel, group = Loop("pixel", 1 if is_single else pixels, step=tiles.pixels), Loop("group", layer.groups)
        x, body = f"x0{pixel.times(layer.input_shape[2])}{group.times(depth)}", []
        gather = [self._windows.routine()] if self._patch_bytes else []
        for routine in gather:
            lane = Loop("lane", f"{tiles.pixels} && pixel + lane < {pixels}" if tiles.pixels > 1 else 1)
            band = "0, 0" if is_single else f"{first_stored_row(layer.window)}, row"
            patch = f"(char *)scratch{lane.times(self._patch_bytes)}"
            x = f"{routine.name}(x0{group.times(depth)}, {band}, {pixel}{lane.times(1)}, {patch})"
            if tiles.pixels > 1:
                body.append(lane.around(f"{x};"))
                x = "scratch"
        for function in widen:
            body.append(f"{function.name}({x}, (char *)scratch + {self._patch_bytes}, {trips});")
            x = f"(char *)scratch + {self._patch_bytes}"
        output_bytes = channels * layer.output.dtype.itemsize
        arguments = [
            x,
            f"weights{group.times(tiles.weight_bytes)}",
            f"table{group.times(tiles.table_bytes // 4)}",
            f"y{pixel.times(channels)}{group.times(tiles.channels)}",
            *(f"pixel + {i} < {pixels} ? {i * output_bytes} : 0" for i in range(1, tiles.pixels)),
        ]
        body.append(f"{dense.name}({', '.join(arguments)});")
        return code(pixel.around(group.around(*body)), [*gather, *functions], **self._constants)

    def as_rows_arrive(self) -> Kernel:
        """Partial sums wait in memory, which also lets a long sum use the mixture piece by piece."""
        layer, tiles, core = self.layer, self.tiles, self.core
        total, length = layer.banding.rows, layer.reduction // layer.banding.rows
        largest = max(abs(int(x) - tiles.weight_zero_point) for x in (layer.weights.min(), layer.weights.max()))
        step, most = _even_step(length // 4), min((MIXTURE_LIMIT - 1) // max(largest, 127) // length, total)
        add, finish = accumulator(core, tiles, step), finisher(core, tiles)
        widen = [widener(core, step, tiles.starts)] if self._widens else []
        trips = f"count * {length // 4 // step}"

        def generate() -> Code:
            x = f"x0 + done * {length}"
            body = f"""\
if (row == 0) memset(sums, 0, {4 * tiles.channels});
for (int done = 0; done < rows; done += {most}) {{
    const int count = rows - done < {most} ? rows - done : {most};
    {"".join(f"{function.name}({x}, scratch, {trips});" for function in widen)}
    {add.name}({"scratch" if widen else x}, weights, sums, {trips}, (row + done) * {length});
}}
if (row + rows == {total}) {finish.name}(sums, table, y);"""
            return code(body, [*widen, add, finish], **self._constants)

        def cost(rows: int) -> float:
            calls = ceil_divide(rows, most)
            each = sum(function.cycles(trips=rows * length / 4 / step / calls) for function in (*widen, add))
            return calls * (each + core.operations(20)) + (finish.cycles() + tiles.channels) * rows / total

        return Kernel(
            f"{self._encoding}, accumulating",
            generate,
            cost,
            weight_bytes=tiles.weight_bytes + tiles.table_bytes,
            code_bytes=_code_bytes([*widen, add, finish]),
            scratch_bytes=self._widened_bytes(most * length),
            accumulator_bytes=4 * tiles.channels,
        )

    @cached_property
    def _constants(self) -> dict[str, Array]:
        return dense_constants(self.layer, self.tiles, self.epilogue)


def _even_step(quads: int) -> int:
    return max(step for step in range(1, UNROLL + 1) if quads % step == 0)


def _code_bytes(functions: Sequence[Function]) -> int:
    return DRIVER_CODE_BYTES + sum(function.code_bytes for function in functions)

"""Layers that go one pixel at a time: dense ones, int16 ones, and bands too small to be worth packing."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.targets.contraction import Contraction
from tinycc.targets.cortex_m.assembler import Core, Function
from tinycc.targets.cortex_m.dense_tile import UNROLL, WIDEST, Tiles, accumulator, dense_function, finisher, widener
from tinycc.targets.cortex_m.driver import Loop, code, statements
from tinycc.targets.cortex_m.epilogue import Epilogue, largest_magnitude
from tinycc.targets.cortex_m.windows import COPYING_CODE_BYTES, Image, first_stored_row
from tinycc.targets.kernel import Code, Kernel
from tinycc.targets.tiling import ceil_divide

SAFE_MIXTURE = 512
"""Inputs over which no weights of -127 to 127 can overflow a mixture."""
DRIVER_CODE_BYTES = 100


def dense_kernels(layer: Contraction, core: Core) -> Iterator[Kernel]:
    if not (epilogue := Epilogue.exact(layer)):
        return
    channels, is_int8 = len(layer.weights) // layer.groups, layer.input.dtype == DType.INT8
    can_mix = is_int8 and bool(layer.weights.min() > -128)
    mixes = can_mix and largest_magnitude(layer) < 1 << 16
    tiles = Tiles(channels, ceil_divide(layer.reduction, 4), not is_int8, mixes, epilogue.steps)
    streams = layer.banding.accumulates and layer.banding.rows > 1 and layer.reduction % (4 * layer.banding.rows) == 0
    # With wider rows this kernel is chosen only for its small scratch, which widening would spoil.
    may_widen = is_int8 and channels > 2 * WIDEST and layer.output_shape[1] < 5
    for widens in [False, True] if may_widen else [False]:
        plan = _Plan(layer, core, replace(tiles, halfwords=tiles.halfwords or widens), epilogue)
        yield plan.pixel_by_pixel()
        if streams and is_int8 and not (widens and mixes):
            yield replace(plan, tiles=replace(plan.tiles, mixes=can_mix)).as_rows_arrive()


@dataclass(frozen=True)
class _Plan:
    layer: Contraction
    core: Core
    tiles: Tiles
    epilogue: Epilogue

    @property
    def widens(self) -> bool:
        return self.tiles.halfwords and self.layer.input.dtype == DType.INT8

    @property
    def gathers(self) -> bool:
        """Whether a pixel's inputs must be copied to become a run of whole words."""
        layer = self.layer
        is_ragged = bool(layer.input_shape[2] % 4 or layer.reduction % 4)
        return is_ragged or layer.window.size != (1, 1) or layer.window.is_padded

    @property
    def encoding(self) -> str:
        return f"SMLAD on {'raw' if self.tiles.mixes else 'widened'} weights" + ", input widened" * self.widens

    def pixel_by_pixel(self) -> Kernel:
        layer, tiles, core, step = self.layer, self.tiles, self.core, _even_step(self.tiles.quads)
        functions = [dense_function(core, tiles), *([widener(core, step, tiles.masks)] if self.widens else [])]
        patch_bytes, trips = 4 * tiles.quads * layer.input.dtype.itemsize * self.gathers, tiles.quads // step
        gathering = (20 * layer.weights[0, ..., 0].size + 0.8 * patch_bytes) * self.gathers
        cycles = sum(function.cycles(trips=trips) for function in functions) + core.operations(10 + gathering)
        return Kernel(
            self.encoding,
            lambda: self._pixel_code(functions, patch_bytes, trips),
            lambda rows: cycles * layer.groups * (1 if layer.banding.accumulates else rows * layer.output_shape[1]),
            weight_bytes=layer.groups * (tiles.weight_bytes + tiles.table_bytes),
            code_bytes=_code_bytes(functions) + COPYING_CODE_BYTES * self.gathers,
            scratch_bytes=patch_bytes + 8 * tiles.quads * self.widens + 4 * tiles.masks,
        )

    def _pixel_code(self, functions: Sequence[Function], patch_bytes: int, trips: int) -> Code:
        layer, image, (dense, *widen) = self.layer, Image.of(self.layer), functions
        (_, columns, channels), (down, across), depth = layer.output_shape, layer.window.strides, layer.weights.shape[3]
        line = Loop("line", 1 if layer.banding.accumulates else "rows")
        column, group = Loop("column", columns), Loop("group", layer.groups)
        x = f"x0{line.times(down * image.pitch)}{column.times(across * image.depth)}{group.times(depth)}"
        gather = [image.gatherer(depth)] if self.gathers else []
        for routine in gather:
            first, row = ("0", "0") if layer.banding.accumulates else (first_stored_row(layer.window), "row + line")
            x = f"{routine.name}(x0{group.times(depth)}, {first}, {row}, {column}, scratch)"
        widened = f"(char *)scratch + {patch_bytes}"
        y = f"y{line.times(columns * channels)}{column.times(channels)}{group.times(self.tiles.channels)}"
        constants = f"weights{group.times(self.tiles.weight_bytes)}, table{group.times(self.tiles.table_bytes // 4)}"
        body = statements(
            *(f"{function.name}({x}, {widened}, {trips});" for function in widen),
            f"{dense.name}({widened if widen else x}, {constants}, {y});",
        )
        return code(line.around(column.around(group.around(body))), [*gather, *functions], **self._constants)

    def as_rows_arrive(self) -> Kernel:
        """Partial sums wait in memory, which also lets a long sum use the mixture piece by piece."""
        layer, tiles, core = self.layer, self.tiles, self.core
        total, length = layer.banding.rows, layer.reduction // layer.banding.rows
        step, most = _even_step(length // 4), min(SAFE_MIXTURE // length, total)
        add, finish = accumulator(core, tiles, step), finisher(core, tiles)
        widen = [widener(core, step, tiles.masks)] if self.widens else []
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
            f"{self.encoding}, accumulating",
            generate,
            cost,
            weight_bytes=tiles.weight_bytes + tiles.table_bytes,
            code_bytes=_code_bytes([*widen, add, finish]),
            scratch_bytes=2 * most * length * self.widens + 4 * tiles.masks,
            accumulator_bytes=4 * tiles.channels,
        )

    @cached_property
    def _constants(self) -> dict[str, Array]:
        runs = self.tiles.runs * self.layer.groups
        parts = np.split(
            np.arange(len(self.layer.weights)), np.cumsum([math.prod(run) for run in runs[:-1]], dtype=int)
        )
        tiles = [part.reshape(run) for part, run in zip(parts, runs, strict=True)]
        return {
            "weights": np.concatenate([self._tile_weights(indices) for indices in tiles], axis=None),
            "table": np.concatenate([self.epilogue.table(indices) for indices in tiles], axis=None),
        }

    def _tile_weights(self, indices: Array) -> Array:
        layer = self.layer
        weights = layer.weights.reshape(len(layer.weights), -1)[indices]
        weights = np.pad(weights, ((0, 0), (0, indices.shape[1] % 2), (0, -layer.reduction % 4)))
        # [tile, pair, channel of the pair, quad, 2, 2]: SXTB16 pairs inputs two apart, int16 inputs pair as they lie.
        weights = weights.reshape(len(indices), -1, 2, self.tiles.quads, 2, 2)
        if self.tiles.masks:
            weights[:, :, 0] ^= -128
        elif self.tiles.mixes:
            weights[:, :, 1] -= weights[:, :, 0] < 0
        order = (0, 3, 5, 1, 4, 2) if layer.input.dtype == DType.INT8 else (0, 3, 4, 1, 5, 2)
        return weights.transpose(order)


def _even_step(quads: int) -> int:
    return max(step for step in range(1, UNROLL + 1) if quads % step == 0)


def _code_bytes(functions: Sequence[Function]) -> int:
    return DRIVER_CODE_BYTES + sum(function.code_bytes for function in functions)

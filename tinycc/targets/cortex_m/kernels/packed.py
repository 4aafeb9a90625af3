"""int8 convolution at three products a multiply.

SMLAL multiplies two weights, `a + (b << n)`, by two pixels, `x + (y << n)`. Its 64 bits then hold three fields:
`a*x`, `a*y + b*x` and `b*y`. A second accumulator does the same for pixels `y` and `z`, and each one's clean field
separates the other's mixed one. The weights prove how long a sum can run before a field overflows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.kernel.contract import Code, Kernel
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.c_text import lines
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.blocks import ACROSS, DOWN, LANES, Rectangles, Stretches
from tinycc.targets.cortex_m.driver import Function, Loop, code
from tinycc.targets.cortex_m.epilogue import Epilogue
from tinycc.targets.cortex_m.kernels.packed_fields import NARROW, WIDE, Fields
from tinycc.targets.cortex_m.kernels.packed_tile import TAP_BYTES, Tile, multiplier, weight_packer
from tinycc.targets.cortex_m.requantizer import HEAD_STARTS, exact_epilogue, largest_magnitude, line_epilogue
from tinycc.targets.cortex_m.windows import COPYING_CODE_BYTES, Image, Lanes
from tinycc.targets.tiling import ceil_divide, channel_tiles

BLOCK_TRIPLES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)
LARGEST_BLOCK_BYTES = 32 << 10
DRIVER_CODE_BYTES = 200
BLOCK_OPERATIONS = 45
"""Of the C around each block."""


def packed_kernels(layer: Contraction, core: Core) -> Iterator[Kernel]:
    (height, width, _), window = layer.output_shape, layer.window
    if layer.input.dtype != DType.INT8 or height * width <= LANES or not Lanes.can_walk(Image.of(layer)):
        return
    is_narrow = NARROW.holds(largest_magnitude(layer), HEAD_STARTS)
    line = line_epilogue(layer, NARROW.fraction_bits) if is_narrow else None
    axes: list[int | None] = [
        axis
        for axis in (DOWN, ACROSS)
        if window.size[axis] > window.strides[axis] and window.dilations[axis] == 1 and layer.output_shape[axis] > 1
    ]
    if not axes or min(height, width) > 1:
        axes.append(None)
    for axis in axes:
        if plan := _Plan.of(layer, core, axis, line):
            yield from plan.kernels()


@dataclass(frozen=True)
class _Plan:
    """Scratch holds packed weights, padded rows, which lie over them if they can, and packed pixels.

    Pixels are packed a slice at a time. Where lanes slide along an `axis`, a slice is the part of a window at one place
    along it, and serves every window that holds it. Otherwise it is a whole window.
    """

    layer: Contraction
    core: Core
    axis: int | None
    tile: Tile
    epilogue: Epilogue

    @classmethod
    def of(cls, layer: Contraction, core: Core, axis: int | None, line: Epilogue | None) -> "_Plan | None":
        zero_point, (_, width, channels) = int(layer.weight_zero_points[0]), layer.output_shape
        segments = 1 if line else _segments(_in_reading_order(layer, axis), zero_point)
        if not (epilogue := line or exact_epilogue(layer, segments * WIDE.excess)):
            return None
        held, passed = _slices(layer, axis)
        tile = Tile(
            fields=NARROW if line else WIDE,
            segments=segments,
            length=ceil_divide(layer.reduction, segments),
            channels=channels // layer.groups,
            onwards=layer.reduction // held * passed,
            output_step=channels * (width if axis == DOWN else 1),
            steps=epilogue.steps,
            weight_zero_point=zero_point,
        )
        return cls(layer, core, axis, tile, epilogue)

    def kernels(self) -> Iterator[Kernel]:
        tile, size = self.tile, self.layer.output_shape[:2]
        if self.axis is None:
            longest = ceil_divide(math.prod(size), LANES)
        else:
            longest = ceil_divide(size[self.axis], 1 if size[1 - self.axis] >= LANES else LANES)
        most = min(longest, max((LARGEST_BLOCK_BYTES - tile.pixel_bytes(0)) // (TAP_BYTES * tile.onwards), 2))
        yield from map(self._kernel, sorted({min(triples, most) for triples in BLOCK_TRIPLES[1:]}))
        resident = replace(self, tile=replace(tile, resident=True))
        all_windows_bytes = math.prod(size) // LANES * tile.pixel_bytes(1)
        if resident._panels_bytes < min(all_windows_bytes, LARGEST_BLOCK_BYTES):
            yield from map(resident._kernel, sorted({min(triples, most) for triples in BLOCK_TRIPLES}))

    @cached_property
    def _image(self) -> Image:
        return Image.of(self.layer)

    @cached_property
    def _functions(self) -> list[Function]:
        core, tile, axis, image = self.core, self.tile, self.axis, self._image
        lanes = Lanes.of(image, LANES, self.layer.weights.shape[3], [x for x in (DOWN, ACROSS) if x != axis])
        packer = _packer(core, lanes, tile.fields, None if axis is None else image.distances[axis])
        return [packer, multiplier(core, tile), *([weight_packer(core, tile)] if tile.resident else [])]

    @property
    def _panels_bytes(self) -> int:
        return self.tile.panel_bytes * (self.layer.groups * self.tile.count if self.tile.resident else 1)

    @property
    def _keeps_rows(self) -> bool:
        """Whether padded rows have room of their own, and so outlast a block."""
        return self.tile.resident or self.layer.groups > 1

    def _kernel(self, triples: int) -> Kernel:
        layer, tile, image, (height, width, _) = self.layer, self.tile, self._image, self.layer.output_shape
        blocks = Stretches(width, triples) if self.axis is None else Rectangles(width, triples, self.axis)
        (pack, multiply, *beforehand), (held, passed) = self._functions, _slices(layer, self.axis)
        per_call = sum(function.cycles() for function in beforehand)
        per_block = pack.cycles(slices=held - passed) + multiply.cycles(triples=0)
        per_triple = pack.cycles(slices=held) + multiply.cycles(triples=1) - per_block
        per_block += self.core.operations(BLOCK_OPERATIONS)

        def cost(rows: int) -> float:
            tally, padding = blocks.tally(rows), image.padding_cycles(self.core, blocks.rows_touched(rows))
            each_group = per_call + tally.blocks * per_block + tally.triples * per_triple
            return layer.groups * each_group + padding * (tally.strips if self._keeps_rows else tally.blocks)

        rows_at, rows_bytes = self._panels_bytes * self._keeps_rows, image.padded_bytes(blocks.rows_touched(height))
        pixels_at = max(self._panels_bytes, rows_at + 4 * ceil_divide(rows_bytes, 4))
        driver_bytes = DRIVER_CODE_BYTES + COPYING_CODE_BYTES * layer.window.is_padded
        sliding = "" if self.axis is None else ", sliding " + ("down", "across")[self.axis]
        return Kernel(
            f"packed SMLAL, {LANES * triples} pixels a block{sliding}" + ", weights packed once" * tile.resident,
            partial(self._code, blocks, rows_at, pixels_at),
            cache(cost),
            weight_bytes=layer.groups * tile.weight_bytes,
            code_bytes=driver_bytes + sum(function.code_bytes for function in self._functions),
            scratch_bytes=pixels_at + tile.pixel_bytes(triples),
            passes=lambda rows: blocks.tally(rows).blocks,
        )

    def _code(self, blocks: Stretches | Rectangles, rows_at: int, pixels_at: int) -> Code:
        layer, tile, (pack, multiply, *beforehand) = self.layer, self.tile, self._functions
        (_, width, channels), (held, passed) = layer.output_shape, _slices(layer, self.axis)
        group, output_bytes = Loop("group", layer.groups), channels * layer.output.dtype.itemsize
        weights, pixels = f"weights{group.times(tile.weight_bytes)}", f"(char *)scratch + {pixels_at}"
        panels = f"(char *)scratch{group.times(tile.count * tile.panel_bytes)}" if tile.resident else "scratch"
        slices = "triples" if self.axis is None else f"triples * {passed} + {held - passed}"
        source, padder = self._image.padded_rows("line", blocks.lines, f"(char *)scratch + {rows_at}")
        padding = f"const int8_t *x = {source};"
        each_block = group.around(
            f"{pack.name}(x{group.times(layer.weights.shape[3])}, {pixels}, {slices},",
            "    first, first + second, first + third);",
            f"{multiply.name}({weights}, {panels}, {pixels}, y + (line * {width} + first) * {channels},",
            f"    triples, second * {output_bytes}, third * {output_bytes});",
        )
        loop = blocks.loop([padding], each_block) if self._keeps_rows else blocks.loop([], lines(padding, each_block))
        body = lines((group.around(f"{function.name}({weights}, {panels});") for function in beforehand), loop)
        return code(body, [*padder, *self._functions], weights=self._weights)

    @cached_property
    def _weights(self) -> Array:
        layer, tile = self.layer, self.tile
        tiles = channel_tiles(len(layer.weights), tile.width, layer.groups)
        starts = self.epilogue.head_starts
        pairs = (np.zeros_like(tiles) if starts is None else starts[tiles]).reshape(len(tiles), -1, 2)
        accumulators = tile.fields.start(pairs[..., 0], pairs[..., 1]).astype("<i8").view("<i4")
        header = np.hstack([accumulators, self.epilogue.output_table(tiles)])
        weights = _in_reading_order(layer, self.axis)[tiles].transpose(0, 2, 1)
        filling = ((0, 0), (0, tile.depth - layer.reduction), (0, 0))
        weights = np.pad(weights, filling, constant_values=tile.weight_zero_point).reshape(len(tiles), -1)
        weights = np.pad(weights, ((0, 0), (0, -weights.shape[1] % 4)))
        return np.concatenate([np.ascontiguousarray(header).view(np.int8), weights], axis=1).ravel()


def _slices(layer: Contraction, axis: int | None) -> tuple[int, int]:
    """How many a window holds, and how many lie between its start and the next one's."""
    return (1, 1) if axis is None else (layer.window.size[axis], layer.window.strides[axis])


def _in_reading_order(layer: Contraction, axis: int | None) -> Array:
    """A row of weights for each channel, slice after slice."""
    return (layer.weights.swapaxes(1, 2) if axis == ACROSS else layer.weights).reshape(len(layer.weights), -1)


def _segments(weights: Array, zero_point: int) -> int:
    """The fewest equal parts into which every channel's sum must be cut."""
    magnitudes = np.abs(weights.astype(np.int16) - zero_point)
    depth, count = magnitudes.shape[1], 1
    totals = np.concatenate([np.zeros((len(magnitudes), 1), np.int32), magnitudes.cumsum(axis=1, dtype=np.int32)], 1)
    while True:
        edges = np.minimum(np.arange(count + 1) * ceil_divide(depth, count), depth)
        if WIDE.holds(int(np.diff(totals[:, edges]).max())):
            return count
        count += 1 + count // 16


@lru_cache
def _packer(core: Core, lanes: Lanes, fields: Fields, slide: int | None) -> Function:
    """`slide` is the bytes between slices that are not whole windows."""
    asm = Assembler(core, "const int8_t *x, void *out, int slices, int pixel0, int pixel1, int pixel2")
    wraps = slide is None and bool(lanes.wrap)
    asm.restore("pixel1")
    asm.restore("pixel2")
    if not wraps:
        lanes.locate(asm)
    for _ in asm.count_down("slices", spill=wraps):
        if wraps:
            lanes.locate(asm)
        for _ in lanes.each_tap(asm, unroll=16):
            for name, pointer in zip("abc", lanes.pointers, strict=True):
                asm.load("ldrsb", name, pointer)
            for low, high in ("ab", "bc"):
                asm(f"add {low}, {low}, {high}, lsl #{fields.spacing}")
                asm.store("str", low, "out")
                asm.advance("out", 4)
        lanes.advance(asm, slide or lanes.step)
        for lane in range(LANES) if wraps else ():
            asm.advance(f"pixel{lane}", 1)
    return Function(
        asm.finish("pack_pixels", f"For each tap of three lanes: a + (b << {fields.spacing}), and so for b and c.")
    )

"""int8 convolution at three products a multiply.

SMLAL multiplies two weights, `a + (b << n)`, by two pixels, `x + (y << n)`. Its 64 bits then hold three *fields*:
`a*x`, `a*y + b*x` and `b*y`. A second accumulator does the same for pixels `y` and `z`, and each one's clean field
separates the other's mixed one. In decimal, with weights 2 and 3 and pixels 4, 5 and 1:

    302 * 504 = 15 22 08        a*x = 8,  b*y = 15, and b*x = 22 - 10
    302 * 105 = 03 17 10        a*y = 10, b*z = 3,  and a*z = 17 - 15

The weights prove how long a sum can run before a field overflows. A longer one is cut into *segments*.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.kernel import band
from tinycc.kernel.build import Body, call, loop
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Buffer, Operand, Var
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import INT8
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.arithmetic.replaceable import LARGEST_WEIGHT
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.driver import GROUP, LINE, Site, scratch_bytes
from tinycc.targets.cortex_m.epilogue import Epilogue
from tinycc.targets.cortex_m.kernels.chains import suits_chains
from tinycc.targets.cortex_m.kernels.packed_blocks import FIRST, LANES, Block, Blocks
from tinycc.targets.cortex_m.kernels.packed_fields import NARROW, WIDE, Fields
from tinycc.targets.cortex_m.kernels.packed_tile import TAP_BYTES, PackedTile, multiplier, weight_packer
from tinycc.targets.cortex_m.lanes import ACROSS, DOWN, Lanes, pixel_distances
from tinycc.targets.cortex_m.requantizer import WORD_HEAD_STARTS, exact_epilogue, largest_magnitude, line_epilogue
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.tiling import ceil_divide, channel_tiles, even_width

BLOCK_TRIPLES = (2, 4, 8, 16, 32, 64)
RESIDENT_BLOCK_TRIPLES = (1, 4, 16)
LARGEST_BLOCK_BYTES = 32 << 10


def packed_kernels(site: Site) -> Iterator[Kernel]:
    layer = site.layer
    height, width, _ = layer.output_shape
    if layer.input.dtype != DType.INT8 or height * width <= LANES or not Lanes.can_walk(site.image):
        return
    is_narrow = NARROW.holds(largest_magnitude(layer), WORD_HEAD_STARTS)
    line = line_epilogue(layer, NARROW.fraction_bits, has_word=True) if is_narrow else None
    axis = _sliding_axis(site.image)
    if axis is None and not line and suits_chains(layer):  # They are as fast as wide fields, in far less scratch.
        return
    if driver := _PackedDriver.of(site, axis, line):
        yield from driver.kernels()


def _sliding_axis(image: Image) -> int | None:
    """The one on which windows overlap most, if they do."""
    down, across = (x.size / x.stride if x.dilation == 1 and x.outputs > 1 else 0 for x in (image.down, image.across))
    if max(down, across) <= 1:
        return None
    return DOWN if down > across or (down == across and image.across.outputs < 2 * LANES) else ACROSS


@dataclass(frozen=True)
class _PackedDriver:
    """Scratch holds packed weights, padded rows, which lie over them if they can, and packed pixels.

    Pixels are packed a *slice* at a time. Where lanes slide along an `axis`, a slice is the part of a window at one
    place along it, and serves every window that holds it. Otherwise it is a whole window.
    """

    site: Site
    axis: int | None
    tile: PackedTile
    epilogue: Epilogue

    @classmethod
    def of(cls, site: Site, axis: int | None, line: Epilogue | None) -> "_PackedDriver | None":
        layer = site.layer
        zero_point, (_, width, channels) = int(layer.weight_zero_points[0]), layer.output_shape
        segments = 1 if line else _segments(_in_reading_order(layer, axis), zero_point, layer.is_replaceable)
        if not (epilogue := line or exact_epilogue(layer, segments * WIDE.excess)):
            return None
        held, passed = _slices(layer, axis)
        tile = PackedTile(
            fields=NARROW if line else WIDE,
            segments=segments,
            length=ceil_divide(layer.reduction, segments),
            channels=site.group_channels,
            onwards=layer.reduction // held * passed,
            output_step=channels * (width if axis == DOWN else 1),
            steps=epilogue.steps,
            weight_zero_point=zero_point,
        )
        return cls(site, axis, tile, epilogue)

    def kernels(self) -> Iterator[Kernel]:
        """Larger blocks pack the weights less often, and take more RAM."""
        tile, size = self.tile, self.site.layer.output_shape[:2]
        if self.axis is None:
            longest = ceil_divide(math.prod(size), LANES)
        else:
            longest = ceil_divide(size[self.axis], 1 if size[1 - self.axis] >= LANES else LANES)
        most = max((LARGEST_BLOCK_BYTES - tile.pixel_bytes(0)) // (TAP_BYTES * tile.onwards), 2)
        yield from map(self._kernel, sorted({even_width(longest, min(each, most)) for each in BLOCK_TRIPLES}))
        resident = replace(self, tile=replace(tile, resident=True))
        if resident._panels_bytes < min(math.prod(size) // LANES * tile.pixel_bytes(1), LARGEST_BLOCK_BYTES):
            yield from map(resident._kernel, sorted({min(each, most, longest) for each in RESIDENT_BLOCK_TRIPLES}))

    @cached_property
    def _pixel_packer(self) -> Assembly:
        site, axis = self.site, self.axis
        lanes = Lanes.of(site.padded, LANES, site.group_depth, [x for x in (DOWN, ACROSS) if x != axis])
        slide = None if axis is None else pixel_distances(site.padded)[axis]
        return _pixel_packer(site.core, lanes, self.tile.fields, slide)

    @property
    def _panels_bytes(self) -> int:
        return self.tile.panel_bytes * (self.site.layer.groups * self.tile.count if self.tile.resident else 1)

    def _kernel(self, triples: int) -> Kernel:
        site, layer, tile = self.site, self.site.layer, self.tile
        (height, width, channels), (held, passed) = layer.output_shape, _slices(layer, self.axis)
        blocks, keeps_rows = Blocks(width, triples, self.axis), tile.resident or layer.groups > 1
        rows_at = self._panels_bytes if keeps_rows else 0
        pixels_at = max(self._panels_bytes, rows_at + site.padded.room_bytes(blocks.rows_touched(height)))
        scratch, x = scratch_bytes(pixels_at + tile.pixel_bytes(triples)), Var("x", site.x.type)
        weights, pixels = self._weights + GROUP * tile.weight_bytes, scratch + pixels_at
        panels = scratch + GROUP * (tile.count * tile.panel_bytes) if tile.resident else scratch
        multiply, output_bytes = multiplier(site.core, tile), channels * layer.output.dtype.itemsize

        def pad(lines: Operand) -> Body:
            return site.padded.point(x, LINE, lines, scratch + rows_at)

        def compute(block: Block) -> Body:
            slices = block.triples * passed + (held - passed)
            starts = (FIRST, FIRST + block.second, FIRST + block.third)
            read = weights if tile.resident else weights.span(tile.weight_bytes)
            y, others = (
                site.y + (LINE * width + FIRST) * channels,
                (block.second * output_bytes, block.third * output_bytes),
            )
            return loop(
                GROUP,
                layer.groups,
                call(self._pixel_packer, x + GROUP * site.group_depth, pixels, slices, *starts),
                call(multiply, read, panels, pixels, y, block.triples, *others),
            )

        body: list[Body] = []
        if tile.resident:
            body.append(loop(GROUP, layer.groups, call(weight_packer(site.core, tile), weights, panels)))
        if keeps_rows:
            body.append(blocks.loops(pad, compute))
        else:
            body.append(blocks.loops(lambda lines: None, lambda block: [pad(block.lines), compute(block)]))
        encoding = f"packed SMLAL, {LANES * triples} pixels a block"
        encoding += {None: "", DOWN: ", sliding down", ACROSS: ", sliding across"}[self.axis]
        encoding += ", weights packed once" if tile.resident else ""
        summary = "Packs a block of pixels in scratch, three lanes abreast, and multiplies it by all the weights."
        return site.kernel("packed", encoding, summary, body, prefetches=site.core.prefetches)

    @cached_property
    def _weights(self) -> Buffer:
        return band.packed_constant("weights", INT8, self.site.layer.groups * self.tile.weight_bytes, self._pack)

    def _pack(self) -> Array:
        layer, tile = self.site.layer, self.tile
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


def _segments(weights: Array, zero_point: int, is_replaceable: bool) -> int:
    """The fewest equal parts into which every channel's sum must be cut."""
    magnitudes = np.abs(weights.astype(np.int16) - zero_point).clip(LARGEST_WEIGHT if is_replaceable else 0)
    depth, count = magnitudes.shape[1], 1
    totals = np.concatenate([np.zeros((len(magnitudes), 1), np.int32), magnitudes.cumsum(axis=1, dtype=np.int32)], 1)
    while True:
        edges = np.minimum(np.arange(count + 1) * ceil_divide(depth, count), depth)
        if WIDE.holds(int(np.diff(totals[:, edges]).max())):
            return count
        count += 1 + count // 16


@lru_cache
def _pixel_packer(core: Core, lanes: Lanes, fields: Fields, slide: int | None) -> Assembly:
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
    return asm.finish("pack_pixels", f"For each tap of three lanes: a + (b << {fields.spacing}), and so for b and c.")

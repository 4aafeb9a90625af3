"""int8 convolution at three products a multiply.

SMLAL multiplies two weights, `a + (b << n)`, by two pixels, `x + (y << n)`. Its 64 bits then hold three fields:
`a*x`, `a*y + b*x` and `b*y`. A second accumulator does the same for pixels `y` and `z`, and each one's clean field
separates the other's mixed one. The weights prove how long a sum can run before a field overflows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.targets.contraction import Contraction
from tinycc.targets.cortex_m.assembler import Assembler, Core, Function
from tinycc.targets.cortex_m.epilogue import HEAD_STARTS, Epilogue
from tinycc.targets.cortex_m.packed_tile import LANES, NARROW, WIDE, Fields, Tile, multiplier
from tinycc.targets.cortex_m.windows import (
    MEMORY_HEADER,
    PADDING_CODE_BYTES,
    Image,
    Lanes,
    ceil_divide,
    channel_tiles,
)
from tinycc.targets.kernel import Code, Kernel

BLOCK_TRIPLES = (2, 3, 4, 6, 8, 12, 16, 24, 32, 64)
LARGEST_BLOCK_BYTES = 32 << 10
DRIVER_CODE_BYTES = 200


def packed_kernels(layer: Contraction, core: Core) -> Iterator[Kernel]:
    height, width, _ = layer.output_shape
    if layer.input.dtype != DType.INT8 or height * width <= LANES or not (plan := _Plan.of(layer, core)):
        return
    most = min(ceil_divide(height * width, LANES), max(LARGEST_BLOCK_BYTES // plan.tile.triple_bytes, 2))
    for triples in sorted({min(triples, most) for triples in BLOCK_TRIPLES}):
        yield Kernel(
            f"packed SMLAL, {LANES * triples} pixels a block",
            partial(plan.code, triples),
            partial(plan.cost, triples),
            weight_bytes=layer.groups * plan.tile.weight_bytes,
            code_bytes=plan.code_bytes,
            scratch_bytes=plan.room_bytes(triples) + triples * plan.tile.triple_bytes,
        )


@dataclass(frozen=True)
class _Plan:
    """Scratch holds a room, for padded rows and then for one tile's packed weights, and behind it packed pixels."""

    layer: Contraction
    core: Core
    tile: Tile
    epilogue: Epilogue

    @classmethod
    def of(cls, layer: Contraction, core: Core) -> "_Plan | None":
        magnitudes = np.abs(layer.weights.reshape(len(layer.weights), -1).astype(np.int16))
        fields, segments, epilogue = NARROW, 1, None
        if NARROW.holds(int(magnitudes.sum(axis=1).max()), HEAD_STARTS):
            epilogue = Epilogue.line(layer, NARROW.fraction_bits)
        if epilogue is None:
            fields, segments = WIDE, _segments(magnitudes)
            epilogue = Epilogue.exact(layer, segments * WIDE.excess)
        if epilogue is None:
            return None
        channels, length = len(layer.weights), ceil_divide(layer.reduction, segments)
        tile = Tile(fields, segments, length, channels // layer.groups, channels, epilogue.steps)
        return cls(layer, core, tile, epilogue)

    @cached_property
    def image(self) -> Image:
        return Image.of(self.layer)

    @cached_property
    def functions(self) -> tuple[Function, Function]:
        lanes = Lanes.of(self.image, LANES, self.layer.weights.shape[3])
        return _packer(self.core, lanes, self.tile.fields, self.tile.triple_bytes), multiplier(self.core, self.tile)

    @property
    def code_bytes(self) -> int:
        driver = DRIVER_CODE_BYTES + PADDING_CODE_BYTES * self.layer.window.is_padded
        return driver + sum(function.code_bytes for function in self.functions)

    def room_bytes(self, triples: int) -> int:
        padded = self.image.padded_bytes(self.image.rows_touched(LANES * triples))
        return max(self.tile.panel_bytes, 4 * ceil_divide(padded, 4))

    def cost(self, triples: int, rows: int) -> float:
        pixels = rows * self.layer.output_shape[1]
        blocks, (once, per_triple) = ceil_divide(pixels, LANES * triples), self._cycles
        padding = self.image.padding_cycles(self.core, min(self.image.rows_touched(LANES * triples), rows))
        return self.layer.groups * (blocks * (once + padding) + ceil_divide(pixels, LANES) * per_triple)

    @cached_property
    def _cycles(self) -> tuple[float, float]:
        none, one = (sum(function.cycles(triples=count) for function in self.functions) for count in (0, 1))
        return none + self.core.operations(50), one - none

    def code(self, triples: int) -> Code:
        layer, (pack, multiply), block = self.layer, self.functions, LANES * triples
        _, width, channels = layer.output_shape
        pixel_bytes = channels * layer.output.dtype.itemsize
        source, padder = self.image.padded_rows("line", f"(first + count + {width - 1}) / {width}", "scratch")
        body = f"""\
void *const pixels = (char *)scratch + {self.room_bytes(triples)};
for (int group = 0; group < {layer.groups}; group++) {{
    for (int done = 0; done < rows * {width}; done += {block}) {{
        const int count = rows * {width} - done < {block} ? rows * {width} - done : {block};
        const int line = done / {width}, first = done % {width};
        /* Three lanes of equal length cover the block, overlapping if they must. */
        const int triples = (count + 2) / 3, third = count - triples, second = triples < third ? triples : third;
        const int8_t *x = {source};
        {pack.name}(x + group * {layer.weights.shape[3]}, pixels, triples, first, first + second, first + third);
        {multiply.name}(weights + group * {self.tile.weight_bytes}, scratch, pixels, y + done * {channels},
            triples, second * {pixel_bytes}, third * {pixel_bytes});
    }}
}}"""
        return Code(body, {"weights": self._weights}, (*padder, pack.routine, multiply.routine), (MEMORY_HEADER,))

    @cached_property
    def _weights(self) -> Array:
        layer, tile = self.layer, self.tile
        tiles = channel_tiles(len(layer.weights), tile.width, layer.groups)
        starts = self.epilogue.head_starts
        pairs = (np.zeros_like(tiles) if starts is None else starts[tiles]).reshape(len(tiles), -1, 2)
        accumulators = tile.fields.start(pairs[..., 0], pairs[..., 1]).astype("<i8").view("<i4")
        offsets = (tiles[:, :1] * layer.output.dtype.itemsize).astype("<i4")
        header = np.concatenate([offsets, accumulators, self.epilogue.table(tiles)], axis=1)
        weights = layer.weights.reshape(len(layer.weights), -1)[tiles].transpose(0, 2, 1)
        weights = np.pad(weights, ((0, 0), (0, tile.depth - layer.reduction), (0, 0))).reshape(len(tiles), -1)
        weights = np.pad(weights, ((0, 0), (0, -weights.shape[1] % 4)))
        return np.concatenate([np.ascontiguousarray(header).view(np.int8), weights], axis=1).ravel()


def _segments(magnitudes: Array) -> int:
    """The fewest equal parts into which every channel's sum must be cut."""
    depth, count = magnitudes.shape[1], 1
    totals = np.concatenate([np.zeros((len(magnitudes), 1), np.int32), magnitudes.cumsum(axis=1, dtype=np.int32)], 1)
    while True:
        edges = np.minimum(np.arange(count + 1) * ceil_divide(depth, count), depth)
        if WIDE.holds(int(np.diff(totals[:, edges]).max())):
            return count
        count += 1 + count // 16


@cache
def _packer(core: Core, lanes: Lanes, fields: Fields, triple_bytes: int) -> Function:
    asm = Assembler(core, "const int8_t *x, void *out, int triples, int pixel0, int pixel1, int pixel2")
    asm.restore("pixel1")
    asm.restore("pixel2")
    if not lanes.wrap:
        lanes.locate(asm)
    for _ in asm.count_down("triples", spill=bool(lanes.wrap)):
        if lanes.wrap:
            lanes.locate(asm)
        for _ in lanes.each_tap(asm, unroll=16):
            for name, pointer in zip("abc", lanes.pointers, strict=True):
                asm.load("ldrsb", name, pointer)
            for low, high in ("ab", "bc"):
                asm(f"add {low}, {low}, {high}, lsl #{fields.spacing}")
                asm.store("str", low, "out")
                asm.advance("out", 4)
        written = 8 * int(np.prod([count for count, _ in lanes.levels]))
        asm.advance("out", triple_bytes - written)
        lanes.advance(asm, lanes.step)
        for lane in range(LANES):
            asm.advance(f"pixel{lane}", bool(lanes.wrap))
    return asm.finish("pack_pixels", f"For each tap of three windows: a + (b << {fields.spacing}), and so for b and c.")

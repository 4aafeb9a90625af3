"""int8 convolution at three products a multiply.

SMLAL multiplies two weights, `a + (b << n)`, by two pixels, `x + (y << n)`. Its 64 bits then hold three fields:
`a*x`, `a*y + b*x` and `b*y`. A second accumulator does the same for pixels `y` and `z`, and each one's clean field
separates the other's mixed one. The weights prove how long a sum can run before a field overflows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.targets.contraction import Contraction
from tinycc.targets.cortex_m.assembler import Assembler, Core, Function
from tinycc.targets.cortex_m.driver import Loop, code
from tinycc.targets.cortex_m.epilogue import HEAD_STARTS, Epilogue, largest_magnitude
from tinycc.targets.cortex_m.packed_tile import LANES, NARROW, WIDE, Fields, Tile, multiplier, weight_packer
from tinycc.targets.cortex_m.windows import COPYING_CODE_BYTES, Image, Lanes
from tinycc.targets.kernel import Code, Kernel
from tinycc.targets.tiling import ceil_divide, channel_tiles

BLOCK_TRIPLES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)
LARGEST_BLOCK_BYTES = 32 << 10
DRIVER_CODE_BYTES = 200


def packed_kernels(layer: Contraction, core: Core) -> Iterator[Kernel]:
    height, width, _ = layer.output_shape
    if layer.input.dtype != DType.INT8 or height * width <= LANES or not (plan := _Plan.of(layer, core)):
        return
    most = min(ceil_divide(height * width, LANES), max(LARGEST_BLOCK_BYTES // plan.tile.triple_bytes, 2))
    yield from map(plan.kernel, sorted({min(triples, most) for triples in BLOCK_TRIPLES[1:]}))
    if plan.tile.count * plan.tile.panel_bytes < most * plan.tile.triple_bytes:
        resident = replace(plan, tile=replace(plan.tile, resident=True))
        yield from map(resident.kernel, (triples for triples in BLOCK_TRIPLES if triples < most))


@dataclass(frozen=True)
class _Plan:
    """Scratch holds packed weights, padded rows, which lie over them unless they are resident, and packed pixels."""

    layer: Contraction
    core: Core
    tile: Tile
    epilogue: Epilogue

    @classmethod
    def of(cls, layer: Contraction, core: Core) -> "_Plan | None":
        zero_point = int(layer.weight_zero_points[0])
        fields, segments, epilogue = NARROW, 1, None
        if NARROW.holds(largest_magnitude(layer), HEAD_STARTS):
            epilogue = Epilogue.line(layer, NARROW.fraction_bits)
        if epilogue is None:
            fields, segments = WIDE, _segments(layer.weights.reshape(len(layer.weights), -1), zero_point)
            epilogue = Epilogue.exact(layer, segments * WIDE.excess)
        if epilogue is None:
            return None
        channels, length = len(layer.weights), ceil_divide(layer.reduction, segments)
        tile = Tile(fields, segments, length, channels // layer.groups, channels, epilogue.steps, zero_point)
        return cls(layer, core, tile, epilogue)

    @cached_property
    def image(self) -> Image:
        return Image.of(self.layer)

    @cached_property
    def functions(self) -> list[Function]:
        core, tile, lanes = self.core, self.tile, Lanes.of(self.image, LANES, self.layer.weights.shape[3])
        each_block = [_packer(core, lanes, tile.fields, tile.triple_bytes), multiplier(core, tile)]
        return each_block + ([weight_packer(core, tile)] if tile.resident else [])

    def kernel(self, triples: int) -> Kernel:
        layer, tile, block, rows = self.layer, self.tile, LANES * triples, self.image.rows_touched(LANES * triples)
        (pack, multiply, *beforehand), width = self.functions, layer.output_shape[1]
        per_block, with_one = (pack.cycles(triples=count) + multiply.cycles(triples=count) for count in (0, 1))
        per_triple, per_call = with_one - per_block, sum(function.cycles() for function in beforehand)
        per_block += self.core.operations(45)

        def cost(band: int) -> float:
            blocks = ceil_divide(band * width, block)
            each = per_block + self.image.padding_cycles(self.core, min(rows, band))
            return layer.groups * (per_call + blocks * each + ceil_divide(band * width, LANES) * per_triple)

        rows_at = tile.count * tile.panel_bytes * tile.resident
        pixels_at = max(tile.panel_bytes, rows_at + 4 * ceil_divide(self.image.padded_bytes(rows), 4))
        driver_bytes = DRIVER_CODE_BYTES + COPYING_CODE_BYTES * layer.window.is_padded
        return Kernel(
            f"packed SMLAL, {block} pixels a block" + ", weights packed once" * tile.resident,
            partial(self._code, block, rows_at, pixels_at),
            cost,
            weight_bytes=layer.groups * tile.weight_bytes,
            code_bytes=driver_bytes + sum(function.code_bytes for function in self.functions),
            scratch_bytes=pixels_at + triples * tile.triple_bytes,
        )

    def _code(self, block: int, rows_at: int, pixels_at: int) -> Code:
        layer, (pack, multiply, *beforehand) = self.layer, self.functions
        _, width, channels = layer.output_shape
        pixel_bytes, lines = channels * layer.output.dtype.itemsize, f"(first + count + {width - 1}) / {width}"
        source, padder = self.image.padded_rows("line", lines, f"(char *)scratch + {rows_at}")
        group = Loop("group", layer.groups)
        weights = f"weights{group.times(self.tile.weight_bytes)}"
        blocks = f"""\
for (int done = 0; done < rows * {width}; done += {block}) {{
    const int count = rows * {width} - done < {block} ? rows * {width} - done : {block};
    const int line = done / {width}, first = done % {width};
    /* Three lanes of equal length cover the block, overlapping if they must. */
    const int triples = (count + 2) / 3, third = count - triples, second = triples < third ? triples : third;
    const int8_t *x = {source}{group.times(layer.weights.shape[3])};
    void *const pixels = (char *)scratch + {pixels_at};
    {pack.name}(x, pixels, triples, first, first + second, first + third);
    {multiply.name}({weights}, scratch, pixels, y + done * {channels}, triples,
        second * {pixel_bytes}, third * {pixel_bytes});
}}"""
        body = group.around(*(f"{function.name}({weights}, scratch);" for function in beforehand), blocks)
        return code(body, [*padder, *self.functions], weights=self._weights)

    @cached_property
    def _weights(self) -> Array:
        layer, tile = self.layer, self.tile
        tiles = channel_tiles(len(layer.weights), tile.width, layer.groups)
        starts = self.epilogue.head_starts
        pairs = (np.zeros_like(tiles) if starts is None else starts[tiles]).reshape(len(tiles), -1, 2)
        accumulators = tile.fields.start(pairs[..., 0], pairs[..., 1]).astype("<i8").view("<i4")
        header = np.hstack([accumulators, self.epilogue.output_table(tiles)])
        weights = layer.weights.reshape(len(layer.weights), -1)[tiles].transpose(0, 2, 1)
        filling = ((0, 0), (0, tile.depth - layer.reduction), (0, 0))
        weights = np.pad(weights, filling, constant_values=tile.weight_zero_point).reshape(len(tiles), -1)
        weights = np.pad(weights, ((0, 0), (0, -weights.shape[1] % 4)))
        return np.concatenate([np.ascontiguousarray(header).view(np.int8), weights], axis=1).ravel()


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

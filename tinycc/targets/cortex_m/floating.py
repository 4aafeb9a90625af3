"""float32 convolution and dense layers: a tile of pixels by channels in the FPU's registers."""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from tinycc.compiler.fixed_point import NO_CLAMP, Clamp
from tinycc.compiler.types import Array
from tinycc.targets.contraction import Contraction
from tinycc.targets.cortex_m.assembler import Assembler, Core, Function
from tinycc.targets.cortex_m.driver import code
from tinycc.targets.cortex_m.tiling import ceil_divide, channel_tiles, even_width
from tinycc.targets.cortex_m.windows import COPYING_CODE_BYTES, Image, Lanes
from tinycc.targets.kernel import Code, Kernel

FPU_GUARD = "defined(__ARM_FEATURE_FMA) && (__ARM_FP & 4)"
PADDED_ROWS = (1, 2, 4, 8)
DRIVER_CODE_BYTES = 160


def float_kernels(layer: Contraction, core: Core) -> Iterator[Kernel]:
    low, high = layer.op.clamp
    if layer.weights.dtype != np.float32 or layer.groups > 1 or not (layer.op.clamp == NO_CLAMP or low == 0 < high):
        return
    (height, width, channels), image = layer.output_shape, Image.of(layer)
    for pixels, most in [(1, 8), (4, 4)][: 1 + (height * width > 1)]:
        tile = even_width(channels, most)
        function = _tile(core, Lanes.of(image, pixels, image.depth), tile, channels, layer.op.clamp)
        for rows in sorted({min(rows, height) for rows in PADDED_ROWS}) if layer.window.is_padded else [height]:
            yield _kernel(layer, function, pixels, tile, rows)


def _kernel(layer: Contraction, function: Function, pixels: int, tile: int, block: int) -> Kernel:
    (_, width, channels), image, core = layer.output_shape, Image.of(layer), function.core

    def generate() -> Code:
        source, padder = image.padded_rows("line", "count", "scratch")
        starts = "".join(f", {lane} * each < last ? {lane} * each : last" for lane in range(1, pixels))
        rows = "1" if layer.banding.accumulates else "rows"
        body = f"""\
for (int line = 0; line < {rows}; line += {block}) {{
    const int count = {rows} - line < {block} ? {rows} - line : {block};
    const int each = (count * {width} + {pixels - 1}) / {pixels}{f", last = count * {width} - each" * (pixels > 1)};
    {function.name}({source}, weights, y + line * {width * channels}, each, 0{starts});
}}"""
        return code(body, [*padder, function], weights=_weights(layer, tile))

    def cost(rows: int) -> float:
        rows = 1 if layer.banding.accumulates else rows
        blocks = ceil_divide(rows, block)
        each = function.cycles(trips=ceil_divide(ceil_divide(rows, blocks) * width, pixels))
        return blocks * (each + core.operations(25) + image.padding_cycles(core, min(rows, block)))

    return Kernel(
        f"VFMA, {pixels} pixels by {tile} channels",
        generate,
        cost,
        weight_bytes=4 * ceil_divide(channels, tile) * (1 + tile + tile * layer.reduction),
        code_bytes=DRIVER_CODE_BYTES + COPYING_CODE_BYTES * layer.window.is_padded + function.code_bytes,
        scratch_bytes=image.padded_bytes(block),
        guard=FPU_GUARD,
    )


def _weights(layer: Contraction, tile: int) -> Array:
    """Words: for each tile its output offset, its biases, and its weights tap by tap."""
    tiles = channel_tiles(len(layer.weights), tile)
    taps = layer.weights.reshape(len(layer.weights), -1)[tiles].transpose(0, 2, 1).reshape(len(tiles), -1)
    numbers = np.concatenate([layer.bias[tiles], taps], axis=1).astype("<f4").view("<u4")
    return np.concatenate([4 * tiles[:, :1].astype("<u4"), numbers], axis=1).ravel()


@cache
def _tile(core: Core, lanes: Lanes, width: int, channels: int, clamp: Clamp) -> Function:
    pixels = [f"pixel{lane}" for lane in range(lanes.count)]
    starts = ", ".join(f"int first_{pixel}" for pixel in pixels)
    asm = Assembler(core, f"const float *x, const uint32_t *table, float *out, int count, {starts}")
    sums = np.arange(lanes.count * width).reshape(lanes.count, width)
    inputs, weights = sums.size, sums.size + lanes.count
    asm.save("x", "table", "out", "count")
    for _ in asm.repeat(ceil_divide(channels, width), spill=True):
        for pixel in pixels:
            asm.restore(pixel, f"first_{pixel}")
        asm.restore("trips", "count")
        for _ in asm.count_down("trips", spill=True):
            asm.restore("x")
            lanes.locate(asm)
            asm.restore("w", "table")
            for (_, channel), total in np.ndenumerate(sums):
                asm.load("vldr", f"s{total}", "w", 4 + 4 * channel)
            asm.advance("w", 4 + 4 * width)
            for _ in lanes.each_tap(asm, unroll=8):
                for lane, pointer in enumerate(lanes.pointers):
                    asm.load("vldr", f"s{inputs + lane}", pointer)
                for channel in range(width):
                    asm.load("vldr", f"s{weights + channel}", "w", 4 * channel)
                asm.advance("w", 4 * width)
                for (lane, channel), total in np.ndenumerate(sums):
                    asm(f"vfma.f32 s{total}, s{inputs + lane}, s{weights + channel}")
            asm.fence()
            _store(asm, sums, channels, clamp)
        asm.restore("table")
        asm.advance("table", 4 * (1 + width + width * math.prod(count for count, _ in lanes.levels)))
        asm.save("table")
    summary = f"{lanes.count} pixels by {width} channels from s0, then a register for each input and each weight."
    return asm.finish("float_tile", summary)


def _store(asm: Assembler, sums: Array, channels: int, clamp: Clamp) -> None:
    """Floats that are not negative compare as their bits do, which spares a trip through the FPU's flags."""
    asm.restore("out")
    asm.restore("table")
    asm.load("ldr", "place", "table")
    asm("add out, out, place")
    asm.constant("step", 4 * channels)
    asm.constant("limit", int(np.float32(clamp[1]).view(np.int32)))
    for lane, totals in enumerate(sums):
        asm(f"mla y, pixel{lane}, step, out")
        asm.advance(f"pixel{lane}", 1)
        for channel, total in enumerate(totals):
            if clamp == NO_CLAMP:
                asm.store("vstr", f"s{total}", "y", 4 * channel)
                continue
            asm(f"vmov bits, s{total}")
            asm("bic bits, bits, bits, asr #31")
            if clamp[1] < math.inf:
                asm("sub bits, bits, limit")
                asm("and bits, bits, bits, asr #31")
                asm("add bits, bits, limit")
            asm.store("str", "bits", "y", 4 * channel)

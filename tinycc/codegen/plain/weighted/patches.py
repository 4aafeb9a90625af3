"""Convolutions and dense layers that first gather a few pixels' inputs side by side, padding included.

A weight then finds all its inputs in one place, whichever tap it belongs to, which is what sparse weights need.
"""

from tinycc.codegen.plain.kernels import store
from tinycc.codegen.plain.weighted.accumulation import Accumulation
from tinycc.codegen.plain.weighted.drivers import (
    band_pixels,
    image_of,
    pixel_number,
    pixel_tiles,
    tiles_in_band,
    weighted_kernel,
    whole_tile,
)
from tinycc.codegen.plain.weighted.layouts import WeightLayout
from tinycc.codegen.plain.windows import FIRST_CHANNEL, FIRST_ROW
from tinycc.kernel import band
from tinycc.kernel.build import Body, let
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Var, minimum
from tinycc.kernel.types import Type
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.drivers.interleaving import LANE, interleave
from tinycc.targets.drivers.loops import tiled


def patch_kernel(accumulation: Accumulation, layout: WeightLayout, pixels: int) -> Kernel:
    layer, element = accumulation.layer, Type.of(accumulation.layer.input.dtype)
    channels, gathers = len(layer.weights), pixels > 1 or not image_of(layer).is_pointwise
    patch = Var("patch", element.pointer(writable=gathers))
    scratch_bytes = pixels * layer.reduction * element.itemsize if gathers else 0

    def tile(count: int) -> Body:
        return whole_tile(accumulation, pixels, count, FIRST_CHANNEL, layout.multiply(patch, pixels, count))

    def body() -> Body:
        inputs: Body = let(patch, band.operand(layer.node) + pixel_number(0) * layer.reduction)
        if gathers:
            inputs = let(patch, band.scratch(scratch_bytes).viewed_as(element)), _gather(layer, patch, pixels)
        return pixel_tiles(
            layer, pixels, inputs, layout.rewind(), tiled(FIRST_CHANNEL, channels, layout.channels, tile)
        )

    gather_cost = 20 + 14 * layer.window.size[0] + 3 * layer.reduction if gathers else 0
    each = 10 + layout.cost(pixels) + pixels * (gather_cost + channels * accumulation.output_cost)
    size = f"{pixels}x{min(layout.channels, channels)}"
    source = "a patch that interleaves the pixels' inputs" if gathers else "the input where it lies"
    return weighted_kernel(
        accumulation,
        f"{size} tiles on patches" if gathers else f"{size} tiles",
        f"Computes tiles of {size} pixels by channels, from {source}.",
        body,
        layout.constants,
        cost=lambda rows: tiles_in_band(layer, pixels, rows) * each,
        code_bytes=(500 if gathers else 100) + 20 * pixels + layout.code_bytes(pixels),
        weight_format=layout.format,
        scratch_bytes=scratch_bytes,
        passes=lambda rows: tiles_in_band(layer, pixels, rows),
    )


def _gather(layer: Contraction, patch: Var, pixels: int) -> Body:
    last = band_pixels(layer) - 1
    number = minimum(pixel_number(0) + LANE, last) if pixels > 1 else pixel_number(0)
    return interleave(layer, patch, pixels, number, FIRST_ROW, store)

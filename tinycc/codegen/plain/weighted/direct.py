"""Convolutions and dense layers that read their input where it lies."""

import math
from collections.abc import Iterator

import numpy as np

from tinycc.codegen.plain.folds import across_bands
from tinycc.codegen.plain.weighted.accumulation import Accumulation
from tinycc.codegen.plain.weighted.drivers import (
    image_of,
    pixel_number,
    pixel_tiles,
    tiles_in_band,
    weighted_kernel,
    whole_tile,
)
from tinycc.codegen.plain.weighted.streams import WeightStream
from tinycc.codegen.plain.weighted.tiles import (
    TILE_CHANNELS,
    DenseTile,
    input_pointer,
    over_tiles,
    weights_by_tile,
    written_tiles,
)
from tinycc.codegen.plain.windows import FIRST_CHANNEL, FIRST_ROW
from tinycc.kernel import band
from tinycc.kernel.analysis import LOOP_OPERATIONS
from tinycc.kernel.band import ROW, ROWS
from tinycc.kernel.build import Body, let, loop
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Var, select
from tinycc.targets.drivers.loops import tiled

TILE_PIXELS = 2


def direct_kernel(accumulation: Accumulation, stream: WeightStream) -> Kernel:
    """A tap in the padding reads a constant run of zero points. Neighbouring taps make one run where they can."""
    layer, image = accumulation.layer, image_of(accumulation.layer)
    (height, width, channels), (kernel_height, kernel_width, depth) = layer.output_shape, layer.weights.shape[1:]
    pixels, per_group = min(TILE_PIXELS, height * width), channels // layer.groups
    joined = layer.groups == 1 and image.across.dilation == 1 and not image.across.overhangs
    taps, run = ((kernel_height, 1), kernel_width * depth) if joined else ((kernel_height, kernel_width), depth)
    weights = weights_by_tile(layer.weights.reshape(channels, -1, run), stream, layer.groups)
    padding = band.constant("padding", np.full(run, layer.input.zero_point, layer.input.dtype.numpy))
    group, ky, kx = Var("group"), Var("ky"), Var("kx")
    first, corners = group * per_group + FIRST_CHANNEL, [(Var(f"top{n}"), Var(f"left{n}")) for n in range(pixels)]

    def tile(count: int) -> DenseTile:
        return DenseTile(accumulation, stream, pixels, count, first)

    def point_at_tap(pixel: int) -> Body:
        x, pointer, (top, left) = band.operand(layer.node), input_pointer(accumulation, pixel), corners[pixel]
        if image.is_pointwise:
            return let(pointer, x + pixel_number(pixel) * image.depth + group * depth)
        down, across = top + ky * image.down.dilation, left + kx * image.across.dilation
        stored = x + image.offset(down - FIRST_ROW, across) + group * depth
        return let(pointer, select(image.holds(down, across), stored, padding))

    def channel_tile(count: int) -> Body:
        products = loop(ky, taps[0], loop(kx, taps[1], map(point_at_tap, range(pixels)), tile(count).multiply(run)))
        return whole_tile(accumulation, pixels, count, first, products)

    def body() -> Body:
        located = [map(let, corners[n], image.corner(pixel_number(n))) for n in range(pixels)]
        groups = loop(group, layer.groups, tiled(FIRST_CHANNEL, per_group, TILE_CHANNELS, channel_tile))
        return pixel_tiles(layer, pixels, located, let(stream.pointer, weights), groups)

    def tile_cost(count: int) -> float:
        tap = tile(count).cost(run) + LOOP_OPERATIONS + pixels * (10 if image.is_padded else 3)
        return math.prod(taps) * tap + count * pixels * accumulation.output_cost + 6

    each, size = 16 + layer.groups * over_tiles(per_group, tile_cost), f"{pixels}x{min(TILE_CHANNELS, per_group)}"
    return weighted_kernel(
        accumulation,
        f"{size} tiles",
        f"Computes tiles of {size} pixels by channels, from the input where it lies.",
        body,
        (weights, stream.codebook, padding if image.is_padded else None),
        cost=lambda rows: tiles_in_band(layer, pixels, rows) * each,
        code_bytes=120 + sum(60 * pixels + tile(count).code_bytes(run) for count in written_tiles(per_group)),
        weight_format=stream.dense_format,
        passes=lambda rows: tiles_in_band(layer, pixels, rows),
    )


def accumulating_kernel(accumulation: Accumulation, stream: WeightStream) -> Kernel:
    """A dense layer of one pixel, which takes its inputs a band at a time."""
    layer = accumulation.layer
    channels, all_rows = len(layer.weights), layer.banding.rows
    run = layer.reduction // all_rows
    weights = weights_by_tile(layer.weights.reshape(channels, -1, run), stream)

    def tile(count: int) -> DenseTile:
        return DenseTile(accumulation, stream, 1, count)

    def channel_tile(count: int) -> Iterator[Body]:
        x, y, r = band.operand(layer.node), band.result(layer.node), Var("r")
        earlier_tiles = FIRST_CHANNEL // TILE_CHANNELS * (all_rows * stream.length(run * TILE_CHANNELS))
        products = loop(r, ROWS, let(input_pointer(accumulation), x + r * run), tile(count).multiply(run))
        slots = {accumulation.accumulator(0, n): FIRST_CHANNEL + n for n in range(count)}
        finish = accumulation.finish(1, count, FIRST_CHANNEL, lambda _, channel: y[channel])
        yield let(stream.pointer, weights + earlier_tiles + ROW * stream.length(run * count))
        yield accumulation.declare(1, count, FIRST_CHANNEL), across_bands(slots, channels, all_rows, products, finish)

    row_cost = over_tiles(channels, lambda count: 5 + tile(count).cost(run))
    row_cost += channels * accumulation.output_cost / all_rows
    return weighted_kernel(
        accumulation,
        "accumulating tiles",
        f"Adds a band of the input, in rows of {run}, to each channel's accumulator. The last band stores the results.",
        lambda: tiled(FIRST_CHANNEL, channels, TILE_CHANNELS, channel_tile),
        (weights, stream.codebook),
        cost=lambda rows: 6 * channels + rows * row_cost,
        code_bytes=100 + sum(120 + tile(count).code_bytes(run) for count in written_tiles(channels)),
        weight_format=stream.dense_format,
        accumulator_bytes=channels * accumulation.sum_type.itemsize,
    )

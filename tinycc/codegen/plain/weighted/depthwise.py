"""Convolutions in which each output channel reads one input channel."""

import math
from collections.abc import Iterator
from dataclasses import replace

from tinycc.codegen.plain.weighted.accumulation import Accumulation
from tinycc.codegen.plain.weighted.drivers import image_of, weighted_kernel
from tinycc.codegen.plain.weighted.streams import WeightStream
from tinycc.codegen.plain.weighted.tiles import TILE_CHANNELS, over_tiles, weights_by_tile, written_tiles
from tinycc.codegen.plain.windows import FIRST_CHANNEL, each_pixel, each_tap, unrolled_axes
from tinycc.kernel import band
from tinycc.kernel.analysis import OPERATION_BYTES
from tinycc.kernel.build import Body, add_to, let
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr, Operand, Var
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.drivers.loops import tiled


def depthwise_kernel(accumulation: Accumulation, stream: WeightStream) -> Kernel:
    layer = accumulation.layer
    image, (_, width, channels), taps = image_of(layer), layer.output_shape, math.prod(layer.window.size)
    accumulation = replace(accumulation, centres=image.is_padded)
    weights = weights_by_tile(layer.weights.reshape(channels, taps, 1), stream)
    x, y, tile_weights = band.operand(layer.node), band.result(layer.node), Var("tile_weights", weights.type)

    def tile(count: int) -> Iterator[Body]:
        def products(at: Expr, ky: Operand, kx: Operand) -> Iterator[Body]:
            yield let(stream.pointer, tile_weights + (ky * image.across.size + kx) * stream.length(count))
            for n in range(count):
                weight = accumulation.weight(stream.read(n), FIRST_CHANNEL + n)
                yield add_to(accumulation.accumulator(0, n), accumulation.input(at[n]) * weight)

        yield accumulation.declare(1, count, FIRST_CHANNEL)
        yield each_tap(image, x, products), add_to(tile_weights, taps * stream.length(count))
        yield accumulation.finish(1, count, FIRST_CHANNEL, lambda _, channel: y[channel])

    def body() -> Body:
        tiles = tiled(FIRST_CHANNEL, channels, TILE_CHANNELS, tile)
        return each_pixel(image, y, channels, let(tile_weights, weights), tiles)

    loading = 2 if accumulation.centres else 1
    product = loading + stream.cost + accumulation.product_cost + accumulation.weight_cost
    pixel = 10 + over_tiles(channels, lambda n: taps * (_tap_cost(image) + n * product) + n * accumulation.output_cost)
    sizes = zip(layer.window.size, unrolled_axes(image), strict=True)
    written_taps = math.prod(size for size, is_unrolled in sizes if is_unrolled)
    channel_bytes = OPERATION_BYTES * (written_taps * (product + 1) + accumulation.output_cost)
    return weighted_kernel(
        accumulation,
        "depthwise tiles",
        f"Computes {min(channels, TILE_CHANNELS)} channels of a pixel at a time, leaving out the taps in the padding.",
        body,
        (weights, stream.codebook),
        cost=lambda rows: rows * width * pixel,
        code_bytes=200 + sum(120 + count * channel_bytes for count in written_tiles(channels)),
        weight_format=stream.dense_format,
        passes=lambda rows: rows * width,
    )


def _tap_cost(image: Image) -> float:
    """Of reaching one tap: an unrolled one only tests the image's edges."""
    unrolls_down, unrolls_across = unrolled_axes(image)
    testing = 1.5 if image.is_padded else 0
    return 1 + (testing if unrolls_across else 4) + (0 if unrolls_down else 5 / image.across.size)

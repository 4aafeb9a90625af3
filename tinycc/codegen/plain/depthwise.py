"""Convolutions in which each output channel reads one input channel."""

import math
from collections.abc import Iterator

from tinycc.codegen.plain.arithmetic import Arithmetic
from tinycc.codegen.plain.convolution import sliding_of
from tinycc.codegen.plain.source import CALL_COST, Index, code, linear, tiled, times, total_bytes
from tinycc.codegen.plain.streams import Values
from tinycc.codegen.plain.tiles import TILE_CHANNELS, over_tiles, packed_by_tile, written_tiles
from tinycc.kernel.contract import Code, Kernel
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.c_text import lines


def depthwise_kernel(layer: Contraction, values: Values) -> Kernel:
    """Leaves out the taps in the padding."""
    sliding = sliding_of(layer)
    arithmetic = Arithmetic(layer, centres=sliding.is_padded)
    (_, width, channels), taps = layer.output_shape, math.prod(layer.window.size)
    constants = arithmetic.constants | values.constants

    def tile(count: int) -> str:
        def products(ky: Index, kx: Index) -> Iterator[str]:
            step = values.length(count)
            yield f"const {values.type} *w = {linear('tile', times(ky, layer.window.size[1] * step), times(kx, step))};"
            for n in range(count):
                yield f"s0{n} += ({arithmetic.input(f'a[{n}]')}) * {arithmetic.weight(values.read(n), linear('c', n))};"

        text = lines(sliding.each_tap(arithmetic.input_type, products), f"tile += {taps * values.length(count)};")
        return arithmetic.tile(1, count, text, lambda _, channel: f"y[{channel}]")

    def generate() -> Code:
        weights = packed_by_tile(layer.weights.reshape(channels, taps, 1), values)
        body = sliding.each_pixel(f"const {values.type} *tile = weights;", tiled("c", channels, TILE_CHANNELS, tile))
        return code(body, constants={"weights": weights} | constants)

    product = 1 + values.cost + arithmetic.product_cost + arithmetic.centres + arithmetic.weight_cost
    pixel = 10 + over_tiles(
        channels, lambda count: taps * (sliding.tap_cost + count * product) + count * arithmetic.output_cost
    )
    channel_bytes = 4 * (sliding.written_taps * (product + 1) + arithmetic.output_cost)
    return Kernel(
        values.title("depthwise tiles"),
        generate,
        lambda rows: CALL_COST + rows * width * pixel,
        weight_bytes=taps * int(over_tiles(channels, values.nbytes)) + total_bytes(constants),
        code_bytes=int(200 + sum(120 + count * channel_bytes for count in written_tiles(channels))),
        weight_format=values.dense_format,
    )

"""Convolutions in which each output channel reads one input channel."""

import math

from tinycc.codegen.kernels.arithmetic import Arithmetic
from tinycc.codegen.kernels.convolution import TILE_CHANNELS, packed_by_tile, tile_code_bytes
from tinycc.codegen.kernels.sliding import Sliding
from tinycc.codegen.kernels.source import CALL_COST, code, linear, tiled, total_bytes
from tinycc.targets.contraction import Contraction
from tinycc.targets.kernel import Code, Kernel, c_type


def depthwise_kernel(layer: Contraction) -> Kernel:
    """Leaves out the taps in the padding."""
    sliding = Sliding(layer.window, layer.input_shape, layer.output_shape)
    arithmetic = Arithmetic(layer, centres=sliding.overhangs(0) or sliding.overhangs(1))
    (_, width, channels), taps = layer.output_shape, math.prod(layer.window.size)

    def tile(count: int) -> str:
        tap = linear(("c", taps), ("ky", layer.window.size[1] * count), ("kx", count))
        products = [
            f"s0{n} += ({arithmetic.input(f'a[{n}]')}) * {arithmetic.weight(f'w[{n}]', linear('c', n))};"
            for n in range(count)
        ]
        weights = f"const {c_type(layer.weights.dtype)} *w = weights + {tap};"
        text = sliding.each_tap(arithmetic.input_type, "c", weights, products)
        return arithmetic.tile(1, count, text, lambda _, channel: f"y[{channel}]")

    def generate() -> Code:
        constants = {"weights": packed_by_tile(layer.weights, 1, TILE_CHANNELS)} | arithmetic.constants
        return code(sliding.each_pixel(tiled("c", channels, TILE_CHANNELS, tile)), constants=constants)

    product = 2 + arithmetic.product_cost + arithmetic.centres + arithmetic.weight_cost
    pixel = 10 + channels * (taps * product + arithmetic.output_cost) + math.ceil(channels / TILE_CHANNELS) * taps * 7
    return Kernel(
        "depthwise tiles",
        generate,
        lambda rows: CALL_COST + rows * width * pixel,
        weight_bytes=layer.weights.nbytes + total_bytes(arithmetic.constants),
        code_bytes=tile_code_bytes(1, channels),
    )

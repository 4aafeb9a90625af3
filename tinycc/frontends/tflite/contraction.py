"""Convolutions, dense layers and matrix products."""

from dataclasses import replace

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Conv, Dense, Transpose, Window
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType, Shape
from tinycc.frontends.tflite.layer import Layer, Lowering

SAME, VALID = 0, 1


def window_of(layer: Layer, shape: Shape, size: Shape, dilations: tuple[int, int] = (1, 1)) -> Window:
    require(len(shape) == 4 and len(size) == 2, "its input and its weights must have 4 dimensions")
    window = Window((size[0], size[1]), (layer.option("stride_h"), layer.option("stride_w")), dilations)
    require(layer.option("padding") in (SAME, VALID) and min(window.strides) > 0, "its padding or strides are unknown")
    if layer.option("padding") == VALID:
        return window
    t = [
        max((-(-shape[1 + a] // window.strides[a]) - 1) * window.strides[a] + window.extent(a) - shape[1 + a], 0)
        for a in (0, 1)
    ]
    return replace(window, pads=((t[0] // 2, t[0] - t[0] // 2), (t[1] // 2, t[1] - t[1] // 2)))


def weights_of(layer: Layer, index: int) -> Value:
    """Weights as they are stored, even if the file dequantizes them first."""
    weights = layer.constant(index)
    return layer.session.compressed.get(weights, weights)


def bias_of(layer: Layer, index: int, x: Value, weights: Value) -> Value:
    """Its unit follows from the input's and the weights' scales, so its own are dropped."""
    if layer.has(index):
        bias = layer.constant(index)
        return layer.session.once(("bias", bias), lambda: Value.constant(bias.array.ravel(), bias.name))
    dtype = {DType.INT8: DType.INT32, DType.INT16: DType.INT64}.get(x.type.dtype, DType.FLOAT32)
    return Value.constant(np.zeros(weights.type.shape[:1], dtype.numpy))


def per_channel(layer: Layer, weights: Value) -> Value:
    """TFLM derives a convolution's multipliers as if it had a scale per channel, even when it has one scale."""
    quant, channels = weights.type.quant, weights.type.shape[0]
    if not quant or quant.axis is not None:
        return weights
    spread = replace(quant, scales=quant.scales * channels, zero_points=quant.zero_points * channels, axis=0)
    return layer.session.once(("per channel", weights), lambda: Value.constant(weights.array, weights.name, spread))


def _convolve(layer: Layer, weights: Value) -> Value:
    x = layer.input()
    dilations = (layer.option("dilation_h_factor"), layer.option("dilation_w_factor"))
    window = window_of(layer, x.type.shape, weights.type.shape[1:-1], dilations)
    if layer.tensor(1).element != "uint8":
        weights = per_channel(layer, weights)
    return layer.apply(Conv(layer.clamp(), window), x, weights, bias_of(layer, 2, x, weights))


def _depthwise(layer: Layer) -> Value:
    weights = weights_of(layer, 1)
    require(weights.type.shape[:1] == (1,), f"{weights.type} is not the shape of depthwise weights")
    return _convolve(layer, layer.fold(Transpose((3, 1, 2, 0)), weights))


def _fully_connected(layer: Layer) -> Value:
    require(not layer.option("weights_format"), "its weights are shuffled; export it with the default format")
    x, weights = layer.input(), weights_of(layer, 1)
    require(weights.type.rank == 2 and weights.type.size, f"{weights.type} is not a matrix")
    depth = weights.type.shape[1]
    if not layer.option("keep_num_dims"):
        x = layer.builder.reshape(x, (x.type.size // depth, depth))
    return layer.apply(Dense(layer.clamp()), x, weights, bias_of(layer, 2, x, weights))


LOWERINGS: dict[str, Lowering] = {
    "CONV_2D": lambda layer: _convolve(layer, weights_of(layer, 1)),
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _fully_connected,
}

"""Convolutions, dense layers and matrix products."""

from typing import Literal

import numpy as np
import tflite

from tinycc.compiler.fixed_point import dequantize
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Conv, Dense, Elementwise, MatMul, Transpose, Window
from tinycc.compiler.operators.base import require
from tinycc.compiler.operators.window import Pair
from tinycc.compiler.types import DType, Shape
from tinycc.frontends.lowering import linear, shapes, volumes, windows
from tinycc.frontends.tflite.layer import Layer, Lowering

PADDINGS: dict[int, Literal["same", "valid"]] = {tflite.Padding.SAME: "same", tflite.Padding.VALID: "valid"}
MEDIAPIPE_KIND = "CUSTOM:Convolution2DTransposeBias"
MEDIAPIPE_PADDINGS = {1: "same", 2: "valid"}


def padding_of(layer: Layer) -> Literal["same", "valid"]:
    require(layer.option("padding") in PADDINGS, "its padding is neither SAME nor VALID")
    return PADDINGS[layer.option("padding")]


def strides_of(layer: Layer) -> Pair:
    return layer.option("stride_h"), layer.option("stride_w")


def weights_of(layer: Layer, index: int, rank: int) -> Value:
    """Weights as they are stored, even if the file dequantizes them first."""
    weights = layer.constant(index)
    require(weights.type.rank == rank and weights.type.size, f"its weights, {weights.type}, need {rank} dimensions")
    # The oldest hybrid models declared their signed weights as uint8.
    mislabelled = layer.tensor(index).element == "uint8" and layer.input().type.dtype.is_float
    require(not mislabelled, "it has float input and uint8 weights; convert the model again with a newer TensorFlow")
    return layer.session.compressed.get(weights, weights)


def _sums_in_int32(layer: Layer) -> bool:
    """Of an int16 layer with no bias. TFLM's transposed convolution does not read the option."""
    return layer.option("quantized_bias_type") == tflite.TensorType.INT32 and layer.operator.kind != "TRANSPOSE_CONV"


def bias_of(layer: Layer, index: int, x: Value, weights: Value) -> Value:
    if not layer.has(index):
        zeros = linear.bias_or_zeros(x, weights, None)
        if x.type.dtype == DType.INT16 and _sums_in_int32(layer):
            zeros = Value.constant(zeros.array.astype(np.int32))
        return layer.session.once(("zeros", zeros.type), lambda: zeros)
    bias = layer.constant(index)

    def plain() -> Value:
        data = dequantize(bias.array, bias.type) if x.type.dtype.is_float else bias.array
        return Value.constant(data.ravel().astype(np.int64 if data.dtype == np.int16 else data.dtype), bias.name)

    return layer.session.once(("bias", bias, x.type.dtype), plain)


def _filters(layer: Layer) -> Value:
    """A convolution's weights, with the output channel first."""
    weights = weights_of(layer, 1, 4)
    if layer.operator.kind != "DEPTHWISE_CONV_2D":
        return weights
    require(weights.type.shape[0] == 1, f"{weights.type} is not the shape of depthwise weights")
    return layer.fold(Transpose((3, 1, 2, 0)), weights)


def window_of(layer: Layer) -> Window:
    x = layer.input()
    dilations = (layer.option("dilation_h_factor"), layer.option("dilation_w_factor"))
    size = _filters(layer).type.shape[1:3]
    return windows.make_window(x.type.shape[1:-1], size, strides_of(layer), dilations, padding_of(layer))


def convolve(layer: Layer, x: Value, window: Window) -> Value:
    weights = _filters(layer)
    return layer.apply(Conv(layer.clamp(), window), x, weights, bias_of(layer, 2, x, weights))


def _convolution(layer: Layer) -> Value:
    return convolve(layer, layer.input(), window_of(layer))


def _convolution_3d(layer: Layer) -> Value:
    x, stored = layer.input(), layer.constant(1)
    require(x.type.dtype.is_float and stored.type.rank == 5, "it takes only float input, and weights of 5 dimensions")
    weights = np.moveaxis(dequantize(stored.array, stored.type), -1, 0)
    bias = bias_of(layer, 2, x, stored) if layer.has(2) else None
    strides, dilations = (
        [layer.option(name.format(axis)) for axis in "dhw"] for name in ("stride_{}", "dilation_{}_factor")
    )
    return volumes.conv3d(layer.builder, x, weights, bias, strides, dilations, padding_of(layer), layer.clamp())


def _transposed(layer: Layer, x: Value, bias_index: int, shape: Shape, strides: Pair, padding: str) -> Value:
    require(x.type.rank == len(shape) == 4, "its input and its result must have 4 dimensions")
    weights, crops = _filters(layer), []
    for axis, stride in enumerate(strides, 1):
        size = weights.type.shape[axis]
        before = windows.same_pads(shape[axis], size, stride)[0] if padding == "same" else 0
        crops.append((before, (x.type.shape[axis] - 1) * stride + size - before - shape[axis]))
    bias, quant = bias_of(layer, bias_index, x, weights), layer.result.quant
    return windows.transposed_conv(layer.builder, x, weights, bias, strides, None, crops, layer.clamp(), quant)


def _transpose_conv(layer: Layer) -> Value:
    return _transposed(layer, layer.input(2), 3, layer.result_shape(0), strides_of(layer), padding_of(layer))


def _mediapipe_transpose_conv(layer: Layer) -> Value:
    """Its options are a C structure: the padding, then the strides along the width and the height."""
    x, options = layer.input(), layer.operator.custom_options
    require(options.size == 12, "its options are not MediaPipe's")
    padding, across, down = options.view("<i4").tolist()
    require(padding in MEDIAPIPE_PADDINGS, "its padding is neither SAME nor VALID")
    require(x.type.shape[1:] == layer.tensor(0).shape[1:], "it only takes the image size that the file has")
    return _transposed(layer, x, 2, layer.result.shape, (down, across), MEDIAPIPE_PADDINGS[padding])


def _fully_connected(layer: Layer) -> Value:
    require(not layer.option("weights_format"), "its weights are shuffled; export it with the default format")
    x, matrix = layer.input(), layer.input(1)
    require(matrix.type.rank == 2, f"{matrix.type} is not a matrix")
    if not layer.option("keep_num_dims"):
        x = shapes.reshape(layer.builder, x, (-1, matrix.type.shape[1]))
    if not matrix.is_constant or (layer.has(2) and not layer.input(2).is_constant):
        return _computed_weights(layer, x, matrix)
    weights = weights_of(layer, 1, 2)
    rounds_once = x.type.dtype == DType.INT8 and layer.session.is_for_litert
    return layer.apply(Dense(layer.clamp(), rounds_once=rounds_once), x, weights, bias_of(layer, 2, x, weights))


def _computed_weights(layer: Layer, x: Value, matrix: Value) -> Value:
    product = layer.apply(MatMul(), x, shapes.transpose(layer.builder, matrix, (1, 0)))
    if layer.has(2) and (not layer.input(2).is_constant or layer.input(2).array.any()):
        require(x.type.dtype.is_float, "a quantized layer with a bias needs both it and its weights to be constant")
        product = layer.apply(Elementwise("add"), product, layer.input(2))
    return layer.clamped(product)


def _batch_matmul(layer: Layer) -> Value:
    a, b = layer.input(0), layer.input(1)
    if layer.option("adj_x"):
        a = shapes.move_axis(layer.builder, a, -1, -2)
    if b.is_constant and b.type.rank == 2 and b.type.dtype != DType.INT16:
        weights = weights_of(layer, 1, 2)
        weights = weights if layer.option("adj_y") else layer.fold(Transpose((1, 0)), weights)
        return linear.dense(layer.builder, a, weights, bias_of(layer, 2, a, weights), quant=layer.result.quant)
    if layer.option("adj_y"):
        b = shapes.move_axis(layer.builder, b, -1, -2)
    is_stack = b.type.size > np.prod(b.type.shape[-2:])
    if a.type.dtype.is_float and b.is_constant and b.type.quant and is_stack:  # Only one matrix can stay compressed.
        b = Value.constant(dequantize(b.array, b.type), b.name)
    return linear.matmul(layer.builder, a, b, layer.result.quant)


LOWERINGS: dict[str, Lowering] = {
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": _convolution,
    "CONV_3D": _convolution_3d,
    "DEPTHWISE_CONV_2D": _convolution,
    "FULLY_CONNECTED": _fully_connected,
    MEDIAPIPE_KIND: _mediapipe_transpose_conv,
    "TRANSPOSE_CONV": _transpose_conv,
}

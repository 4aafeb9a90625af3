"""Lowers ONNX's quantized operators, each as a float operator between conversions, which the passes then fuse."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType
from tinycc.frontends.onnx.layer import Layer, Lowering, Operand, Result, ValueLowering, cast
from tinycc.frontends.onnx.operators import convolutions, elementwise, linear, movement, pools, reductions
from tinycc.frontends.onnx.operators.quantization import dequantize, quantize

ROWS, COLUMNS = -2, -1


def _requantize(layer: Layer, real: Value, scale_index: int, like: int = 0) -> Operand:
    """Without a zero point, the result has the type of the input at `like`."""
    return quantize(layer, real, scale_index, layer.operand(like).onnx_type)


def _quantized(lowering: ValueLowering, arity: int = 1) -> Callable[[Layer], Operand]:
    """An operator whose inputs each come with a scale and a zero point, before those of the result."""

    def lower(layer: Layer) -> Operand:
        inputs = [dequantize(layer, 3 * index) for index in range(arity)]
        return _requantize(layer, lowering(layer.with_inputs(*inputs)), 3 * arity)

    return lower


def _bias(layer: Layer, index: int) -> Value | None:
    """An int32 bias, whose unit is the input's scale times the weights'."""
    if not layer.has(index):
        return None
    unit = (layer.array(1) * layer.array(4)).astype(np.float64)
    return Value.constant((layer.array(index) * unit).astype(np.float32))


def _conv(layer: Layer) -> Operand:
    inputs = dequantize(layer, 0), dequantize(layer, 3, axis=0), _bias(layer, 8)
    return _requantize(layer, convolutions.conv(layer.with_inputs(*inputs)), 6)


def _matmul(layer: Layer) -> Operand:
    inputs = dequantize(layer, 0, ROWS), dequantize(layer, 3, COLUMNS)
    return _requantize(layer, linear.matmul(layer.with_inputs(*inputs)), 6)


def _gemm(layer: Layer) -> Result:
    require(layer.real("alpha", 1.0) == 1, "an alpha other than 1 is not supported")
    flips_weights = "transB" in layer.attributes and layer.attributes["transB"].i
    inputs = dequantize(layer, 0), dequantize(layer, 3, ROWS if flips_weights else COLUMNS), _bias(layer, 6)
    product = linear.gemm(layer.with_inputs(*inputs))
    return _requantize(layer, product, 7) if layer.has(7) else product


def _concat(layer: Layer) -> Operand:
    inputs = [dequantize(layer, index) for index in range(2, len(layer.inputs), 3)]
    return _requantize(layer, movement.concat(layer.with_inputs(*inputs)).value, 0, like=2)


def _where(layer: Layer) -> Operand:
    inputs = layer.operand(0), dequantize(layer, 1), dequantize(layer, 4)
    return _requantize(layer, elementwise.function("select")(layer.with_inputs(*inputs)), 7, like=1)


def _pool(lowering: ValueLowering) -> Lowering:
    def lower(layer: Layer) -> Operand:
        layer.only("channels_last", 0)
        return _quantized(lowering)(layer)

    return lower


def _softmax(layer: Layer) -> Value:
    return reductions.softmax(layer, layer.integer("axis", -1), opset=layer.integer("opset"))


def _integer_product(lowering: ValueLowering, weights_axis: int) -> Lowering:
    """Sums of products of bytes less their zero points, in float32, which is exact up to 2**24."""

    def centred(layer: Layer, index: int) -> Result:
        builder, x = layer.builder, layer.input(index)
        zero_point = layer.optional(index + 2) or Value.constant(np.zeros((), np.int8))
        if index == 1 and x.is_constant and zero_point.is_constant:
            unit_scale = Value.constant(np.ones((), np.float32))
            return dequantize(layer.with_inputs(x, unit_scale, zero_point), 0, weights_axis)
        require(zero_point.type.size == 1, "a computed tensor needs a single zero point")
        return builder.elementwise("sub", *(cast(builder, part, DType.FLOAT32) for part in (x, zero_point)))

    def lower(layer: Layer) -> Value:
        return cast(layer.builder, lowering(layer.with_inputs(centred(layer, 0), centred(layer, 1))), DType.INT32)

    return lower


LOWERINGS: dict[str, Lowering] = {
    "ConvInteger": _integer_product(convolutions.conv, 0),
    "MatMulInteger": _integer_product(linear.matmul, COLUMNS),
    "QLinearConv": _conv,
    "QLinearMatMul": _matmul,
    "com.microsoft.QGemm": _gemm,
    "com.microsoft.QLinearAdd": _quantized(elementwise.function("add"), arity=2),
    # Unlike AveragePool, it divides by the whole window even where ceil_mode lets that reach past the pads.
    "com.microsoft.QLinearAveragePool": _pool(partial(pools.average_pool, counts_overhang=True)),
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QLinearGlobalAveragePool": _pool(pools.global_pool),
    "com.microsoft.QLinearLeakyRelu": _quantized(elementwise.LOWERINGS["LeakyRelu"]),
    "com.microsoft.QLinearMul": _quantized(elementwise.function("mul"), arity=2),
    "com.microsoft.QLinearSigmoid": _quantized(elementwise.function("logistic")),
    "com.microsoft.QLinearSoftmax": _quantized(_softmax),
    "com.microsoft.QLinearWhere": _where,
}

"""Lowers ONNX's quantized operators, each as a float operator between conversions, which the passes then fuse."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from tinycc.compiler.fixed_point import dequantize
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, DType, Quantization, TensorType
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import reductions as shared_reductions
from tinycc.frontends.lowering.shapes import normalize_axis
from tinycc.frontends.onnx import elementwise, linear, movement, reductions, windows
from tinycc.frontends.onnx.layer import UNSIGNED_OFFSET, Layer, Lowering, Operand, Result, cast, relabel
from tinycc.frontends.onnx.reading import element_type

CONVERT = Elementwise("convert")
BYTE_STEPS = 255


def _quantization(layer: Layer, scale_index: int, x: TensorType, axis: int) -> Quantization:
    """From an input that holds the scales, and the next, which holds the zero points."""
    scales = layer.array(scale_index)
    zero_points = layer.array(scale_index + 1) if layer.has(scale_index + 1) else np.zeros((), np.int64)
    require(scales.ndim <= 1 and zero_points.dtype.kind in "iu", "its scale and zero point are not supported")
    scales, zero_points = np.broadcast_arrays(scales.ravel(), zero_points.ravel())
    return Quantization(tuple(scales), tuple(zero_points), None if scales.size == 1 else normalize_axis(axis, x.rank))


def _signed(quant: Quantization) -> Quantization:
    return replace(quant, zero_points=tuple(point - UNSIGNED_OFFSET for point in quant.zero_points))


def _dequantized_constant(data: Array, quant: Quantization) -> Operand:
    require(data.dtype.kind in "iu", f"it cannot dequantize {data.dtype}")
    real = Value.constant(dequantize(data.astype(np.int64), Value.constant(data, quant=quant).type))
    require(real.type.shape == data.shape, "its scales do not fit its input")
    if data.dtype == np.uint8:
        data, quant = (data.astype(np.int16) - UNSIGNED_OFFSET).astype(np.int8), _signed(quant)
    is_usable = data.dtype == np.int8 and min(quant.scales) > 0
    return Operand(real, stored=Value.constant(data, quant=quant) if is_usable else None)


def _dequantize(layer: Layer, index: int, axis: int = 1) -> Operand:
    """The input at `index`, which its scale and its zero point follow."""
    builder, operand = layer.builder, layer.operand(index)
    x, quant = operand.value, _quantization(layer, index + 1, operand.value.type, axis)
    if x.is_constant:
        return _dequantized_constant(layer.array(index), quant)
    require(quant.axis is None, "a computed tensor needs a single scale")
    if not x.type.quant and layer.scope.is_unread_port(x):
        x.type = replace(x.type, quant=quant)
        verify_type(x.type)
    x = relabel(builder, x, _signed(quant) if operand.shifted else quant)
    if x.type.dtype == DType.UINT8:
        x = builder.apply(CONVERT, x, dtype=DType.INT8, quant=_signed(quant))
    return Operand(builder.apply(CONVERT, x, dtype=DType.FLOAT32))


def _quantize(layer: Layer, x: Value, scale_index: int, dtype: DType, axis: int = 1) -> Operand:
    """`dtype` is that of the result when there is no zero point to give it."""
    dtype = layer.input(scale_index + 1).type.dtype if layer.has(scale_index + 1) else dtype
    require(dtype.itemsize <= 2 and dtype.numpy.kind in "iu", f"it cannot quantize to {dtype}")
    quant, x = _quantization(layer, scale_index, x.type, axis), cast(layer.builder, x, DType.FLOAT32)
    if x.is_constant:
        scales, zero_points = quant.broadcast(x.type.rank)
        steps = np.clip(np.rint(x.array / scales) + zero_points, *dtype.bounds)
        return Operand(Value.constant(steps.astype(dtype.numpy)))
    require(quant.axis is None, "a computed tensor needs a single scale")
    if dtype == DType.UINT8:
        return Operand(layer.builder.apply(CONVERT, x, dtype=DType.INT8, quant=_signed(quant)), shifted=True)
    return Operand(layer.builder.apply(CONVERT, x, dtype=dtype, quant=quant))


def _quantize_linear(layer: Layer) -> Operand:
    layer.only("block_size", 0)
    layer.only("precision", 0)
    layer.discard("saturate")  # It concerns only 8-bit floats.
    require(not layer.has(2) or not layer.operand(2).widened, "it quantizes to a type other than int8, uint8 or int16")
    dtype = element_type(layer.integer("output_dtype", 0) or TensorProto.UINT8)
    return _quantize(layer, layer.input(), 1, dtype, layer.integer("axis", 1))


def _dequantize_linear(layer: Layer) -> Operand:
    layer.only("block_size", 0)
    require(element_type(layer.integer("output_dtype", 0) or TensorProto.FLOAT).is_float, "its result must be float")
    return _dequantize(layer, 0, layer.integer("axis", 1))


def _requantize(layer: Layer, lowering: Lowering, scale_index: int, first: int, *inputs: Result | None) -> Operand:
    """`lowering` on dequantized inputs. Without a zero point, the result has the type of the input at `first`."""
    made = lowering(layer.with_inputs(*inputs))
    real = made.value if isinstance(made, Operand) else made
    assert isinstance(real, Value)
    like = layer.operand(first)
    return _quantize(layer, real, scale_index, DType.UINT8 if like.shifted else like.value.type.dtype)


def _quantized(lowering: Lowering, arity: int = 1) -> Lowering:
    """An operator whose inputs each come with a scale and a zero point, before those of the result."""

    def lower(layer: Layer) -> Operand:
        inputs = [_dequantize(layer, 3 * index, axis=-1) for index in range(arity)]
        return _requantize(layer, lowering, 3 * arity, 0, *inputs)

    return lower


def _bias(layer: Layer, index: int) -> Value | None:
    """An int32 bias, whose unit is the input's scale times the weights'."""
    if not layer.has(index):
        return None
    return Value.constant(
        (layer.array(index) * (layer.array(1) * layer.array(4)).astype(np.float64)).astype(np.float32)
    )


def _conv(layer: Layer) -> Operand:
    return _requantize(layer, windows.conv, 6, 0, _dequantize(layer, 0), _dequantize(layer, 3, 0), _bias(layer, 8))


def _gemm(layer: Layer) -> Result:
    require(layer.real("alpha", 1.0) == 1, "an alpha other than 1 is not supported")
    flips_weights = "transB" in layer.attributes and layer.attributes["transB"].i
    inputs = _dequantize(layer, 0), _dequantize(layer, 3, 0 if flips_weights else 1), _bias(layer, 6)
    return _requantize(layer, linear.gemm, 7, 0, *inputs) if layer.has(7) else linear.gemm(layer.with_inputs(*inputs))


def _concat(layer: Layer) -> Operand:
    inputs = [_dequantize(layer, index) for index in range(2, len(layer.inputs), 3)]
    return _requantize(layer, movement.concat, 0, 2, *inputs)


def _channels_first(lowering: Lowering) -> Lowering:
    def lower(layer: Layer) -> Result:
        layer.only("channels_last", 0)
        result = _quantized(lowering)(layer)
        assert isinstance(result, Operand)
        return result

    return lower


def _softmax(layer: Layer) -> Value:
    x, opset = layer.input(), layer.integer("opset")
    axis = layer.axis(x.type.rank, -1)
    return shared_reductions.softmax(layer.builder, x, range(axis, x.type.rank) if opset < 13 else [axis])


def _dynamic_quantize(layer: Layer) -> list[Value]:
    """The scale follows the data, so the bytes are plain integers."""
    emit, x = layer.builder.elementwise, layer.input()
    low = emit("minimum", shared_reductions.reduce(layer.builder, x, "min"), 0.0)
    span = emit("sub", emit("maximum", shared_reductions.reduce(layer.builder, x, "max"), 0.0), low)
    scale = emit("select", emit("equal", span, 0.0), 1.0, emit("div", span, BYTE_STEPS))
    zero_point = emit("round", emit("div", emit("neg", low), scale), clamp=(0, BYTE_STEPS))
    steps = emit("add", emit("round", emit("div", x, scale)), zero_point, clamp=(0, BYTE_STEPS))
    return [cast(layer.builder, steps, DType.UINT8), scale, cast(layer.builder, zero_point, DType.UINT8)]


def _integer_product(lowering: Lowering, weights_axis: int) -> Lowering:
    """Sums of products of bytes less their zero points, in float32, which is exact up to 2**24."""

    def centred(layer: Layer, index: int, axis: int) -> Result:
        builder, x = layer.builder, layer.input(index)
        zero_point = layer.input(index + 2) if layer.has(index + 2) else Value.constant(np.zeros((), np.int8))
        if index and x.is_constant and zero_point.is_constant:
            return _dequantize(layer.with_inputs(x, Value.constant(np.ones((), np.float32)), zero_point), 0, axis)
        require(zero_point.type.size == 1, "a computed tensor needs a single zero point")
        return builder.elementwise("sub", *(cast(builder, part, DType.FLOAT32) for part in (x, zero_point)))

    def lower(layer: Layer) -> Value:
        sums = lowering(layer.with_inputs(centred(layer, 0, 0), centred(layer, 1, weights_axis)))
        assert isinstance(sums, Value)
        return cast(layer.builder, sums, DType.INT32)

    return lower


LOWERINGS: dict[str, Lowering] = {
    "ConvInteger": _integer_product(windows.conv, 0),
    "DequantizeLinear": _dequantize_linear,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "MatMulInteger": _integer_product(linear.matmul, -1),
    "QLinearConv": _conv,
    "QLinearMatMul": _quantized(linear.matmul, arity=2),
    "QuantizeLinear": _quantize_linear,
    "com.microsoft.DequantizeLinear": _dequantize_linear,
    "com.microsoft.QGemm": _gemm,
    "com.microsoft.QLinearAdd": _quantized(elementwise.function("add"), arity=2),
    "com.microsoft.QLinearAveragePool": _channels_first(windows.average_pool),
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.QLinearGlobalAveragePool": _channels_first(reductions.global_pool("mean")),
    "com.microsoft.QLinearLeakyRelu": _quantized(elementwise.LOWERINGS["LeakyRelu"]),
    "com.microsoft.QLinearMul": _quantized(elementwise.function("mul"), arity=2),
    "com.microsoft.QLinearSigmoid": _quantized(elementwise.function("logistic")),
    "com.microsoft.QLinearSoftmax": _quantized(_softmax),
    "com.microsoft.QuantizeLinear": _quantize_linear,
}

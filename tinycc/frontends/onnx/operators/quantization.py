"""Lowers ONNX's conversions between real numbers and quantized ones."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tinycc.compiler import fixed_point
from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, DType, Quantization, TensorType
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import reductions
from tinycc.frontends.lowering.shapes import normalize_axis
from tinycc.frontends.onnx.layer import CONVERT, Layer, Lowering, Operand, cast, relabel
from tinycc.frontends.onnx.reading import element_type

HELD_AS: dict[int, DType] = {
    TensorProto.INT8: DType.INT8,
    TensorProto.UINT8: DType.INT8,
    TensorProto.INT16: DType.INT16,
    TensorProto.UINT16: DType.INT16,
}
"""The types that a tensor can be quantized to. The integer kernels take only signed ones."""
UNSIGNED = (TensorProto.UINT8, TensorProto.UINT16)
BYTE_STEPS = 255


def _quantization(layer: Layer, scale_index: int, x: TensorType, axis: int) -> Quantization:
    """From an input that holds the scales, and the next, which holds the zero points."""
    scales = layer.array(scale_index)
    zero_points = layer.array(scale_index + 1) if layer.has(scale_index + 1) else np.zeros((), np.int64)
    require(scales.ndim <= 1 and zero_points.dtype.kind in "iu", "its scale and zero point are not supported")
    scales, zero_points = np.broadcast_arrays(scales.ravel(), zero_points.ravel())
    if scales.size == 1:
        return Quantization(tuple(scales), tuple(zero_points))
    axis = normalize_axis(axis, x.rank)
    require(scales.size == x.shape[axis], "its scales do not fit its input")
    return Quantization(tuple(scales), tuple(zero_points), axis)


def _signed(quant: Quantization, dtype: DType = DType.INT8) -> Quantization:
    """For the same real numbers, when unsigned integers are held as `dtype`."""
    return replace(quant, zero_points=tuple(point + dtype.bounds[0] for point in quant.zero_points))


def dequantized_constant(data: Array, quant: Quantization) -> Operand:
    require(data.dtype.kind in "iu", f"it cannot dequantize {data.dtype}")
    verify_type(TensorType(data.shape, DType.FLOAT32))
    real = Value.constant(fixed_point.dequantize(data, Value.constant(data, quant=quant).type))
    if data.dtype == np.uint8:
        data, quant = (data.astype(np.int16) + DType.INT8.bounds[0]).astype(np.int8), _signed(quant)
    is_usable = data.dtype == np.int8 and min(quant.scales) > 0
    return Operand(real, stored=Value.constant(data, quant=quant) if is_usable else None)


def dequantize(layer: Layer, index: int, axis: int = 1) -> Operand:
    """The input at `index`, which its scale and its zero point follow."""
    builder, operand = layer.builder, layer.operand(index)
    x, quant = operand.value, _quantization(layer, index + 1, operand.value.type, axis)
    if x.is_constant:
        return dequantized_constant(layer.array(index), quant)
    require(quant.axis is None, "a computed tensor needs a single scale")
    if not x.type.quant and x in layer.scope.shared.unread_ports:
        x.type = replace(x.type, quant=quant)
        verify_type(x.type)
    x = relabel(builder, x, _signed(quant, x.type.dtype) if operand.shifted else quant)
    if x.type.dtype == DType.UINT8:
        x = builder.apply(CONVERT, x, dtype=DType.INT8, quant=_signed(quant))
    return Operand(builder.apply(CONVERT, x, dtype=DType.FLOAT32))


def quantize(layer: Layer, x: Value, scale_index: int, code: int, axis: int = 1) -> Operand:
    """`code` is ONNX's for the type of the result, when there is no zero point to give it."""
    code = layer.operand(scale_index + 1).onnx_type if layer.has(scale_index + 1) else code
    require(code in HELD_AS, "it quantizes to a type other than integers of 8 or 16 bits")
    quant, x = _quantization(layer, scale_index, x.type, axis), cast(layer.builder, x, DType.FLOAT32)
    if x.is_constant:
        return _quantized_constant(x.array, quant, code)
    require(quant.axis is None, "a computed tensor needs a single scale")
    dtype, shifted = HELD_AS[code], code in UNSIGNED
    quant = _signed(quant, dtype) if shifted else quant
    return Operand(layer.builder.apply(CONVERT, x, dtype=dtype, quant=quant), shifted)


def _quantized_constant(real: Array, quant: Quantization, code: int) -> Operand:
    """Halves round to even, which the IR's conversion would not do."""
    (scales, zero_points), dtype = quant.broadcast(real.ndim), helper.tensor_dtype_to_np_dtype(code)
    steps = np.clip(np.rint(real / scales) + zero_points, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return Operand.of_tensor(numpy_helper.from_array(np.asarray(steps, dtype)))


def _quantize_linear(layer: Layer) -> Operand:
    layer.only("block_size", 0)
    require(element_type(layer.integer("precision", 0) or TensorProto.FLOAT).is_float, "it must divide floats")
    layer.discard("saturate")  # It concerns only 8-bit floats.
    code = layer.integer("output_dtype", 0) or TensorProto.UINT8
    return quantize(layer, layer.input(), 1, code, layer.integer("axis", 1))


def _dequantize_linear(layer: Layer) -> Operand:
    layer.only("block_size", 0)
    require(element_type(layer.integer("output_dtype", 0) or TensorProto.FLOAT).is_float, "its result must be float")
    return dequantize(layer, 0, layer.integer("axis", 1))


def _dynamic_quantize(layer: Layer) -> list[Value]:
    """The scale follows the data, so the bytes are plain integers."""
    builder, emit, x = layer.builder, layer.builder.elementwise, layer.input()
    low = emit("minimum", reductions.reduce(builder, x, "min"), 0.0)
    span = emit("sub", emit("maximum", reductions.reduce(builder, x, "max"), 0.0), low)
    scale = emit("select", emit("equal", span, 0.0), 1.0, emit("div", span, BYTE_STEPS))
    zero_point = emit("round", emit("div", emit("neg", low), scale), clamp=(0, BYTE_STEPS))
    steps = emit("add", emit("round", emit("div", x, scale)), zero_point, clamp=(0, BYTE_STEPS))
    return [cast(builder, steps, DType.UINT8), scale, cast(builder, zero_point, DType.UINT8)]


LOWERINGS: dict[str, Lowering] = {
    "DequantizeLinear": _dequantize_linear,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "QuantizeLinear": _quantize_linear,
    "com.microsoft.DequantizeLinear": _dequantize_linear,
    "com.microsoft.QuantizeLinear": _quantize_linear,
}

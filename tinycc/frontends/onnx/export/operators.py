"""Exports each operator that has one result. Quantized arithmetic becomes a float operator in QDQ form."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import NO_CLAMP, Clamp
from tinycc.compiler.graph import Node, Value
from tinycc.compiler.operators import (
    ArgReduce,
    Broadcast,
    Concat,
    Conv,
    Dense,
    Elementwise,
    Gather,
    Lookup,
    MatMul,
    Operator,
    Pad,
    Pool,
    Reduce,
    Reshape,
    Resize,
    Signal,
    Slice,
    Softmax,
    Transpose,
    Window,
)
from tinycc.compiler.operators.resize import FRACTION_BITS
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.errors import TinyccError
from tinycc.frontends.onnx.export.functions import export_elementwise
from tinycc.frontends.onnx.export.writer import Writer

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
BEFORE_START = np.iinfo(np.int64).min


def _on_channels_first(
    writer: Writer, node: Node, type: TensorType, clamp: Clamp, kind: str, *others: str, **attributes: Any
) -> str:
    """The node's first operand is read under the scale of `type`.

    It is the stored elements that are transposed. onnxruntime's optimizer breaks a model that has a Transpose between
    an int8 layer and its DequantizeLinear or QuantizeLinear.
    """
    x = writer.dequantize(writer.emit("Transpose", writer.stored(node.inputs[0]), perm=TO_NCHW), type)
    result = writer.result(writer.emit(kind, x, *others, **attributes), node.output.type, clamp)
    return writer.emit("Transpose", result, perm=TO_NHWC)


def _geometry(window: Window) -> dict[str, Any]:
    (top, bottom), (left, right) = window.pads
    return {"kernel_shape": window.size, "strides": window.strides, "pads": (top, left, bottom, right)}


def _weights_and_bias(writer: Writer, node: Node, permutation: tuple[int, ...]) -> tuple[str, str]:
    x, weights, bias = node.inputs
    if not bias.type.dtype.is_float:
        assert weights.type.quant
        units = x.type.scale * np.array(weights.type.quant.scales)
        quant = Quantization(tuple(units), (0,) * len(units), weights.type.quant.axis)
        bias = Value.constant(bias.array, bias.name, quant)
    return writer.real(Builder().apply(Transpose(permutation), weights, name=weights.name)), writer.real(bias)


def _conv(writer: Writer, node: Node, op: Conv) -> str:
    x, groups = node.inputs[0], node.inputs[0].type.shape[3] // node.inputs[1].type.shape[3]
    constants = _weights_and_bias(writer, node, TO_NCHW)
    attributes = {"group": groups, "dilations": op.window.dilations, **_geometry(op.window)}
    return _on_channels_first(writer, node, x.type, op.clamp, "Conv", *constants, **attributes)


def _dense(writer: Writer, node: Node, op: Dense) -> str:
    """Gemm takes a matrix. As for a Transpose, it is the stored elements that are reshaped."""
    x, type, result_type = writer.stored(node.inputs[0]), node.inputs[0].type, node.output.type
    if type.rank != 2:
        x = writer.emit("Reshape", x, writer.constant((-1, type.shape[-1])))
    sums = writer.emit("Gemm", writer.dequantize(x, type), *_weights_and_bias(writer, node, (1, 0)))
    result = writer.result(sums, result_type, op.clamp)
    return result if type.rank == 2 else writer.emit("Reshape", result, writer.constant(result_type.shape))


def _matmul(writer: Writer, node: Node, op: MatMul) -> str:
    return writer.result(writer.emit("MatMul", *map(writer.real, node.inputs)), node.output.type)


def _pool(writer: Writer, node: Node, op: Pool) -> str:
    """As a resize does, it works on the stored integers, whatever their scale."""
    kind = "MaxPool" if op.kind == "max" else "AveragePool"
    return _on_channels_first(writer, node, node.output.type, op.clamp, kind, **_geometry(op.window))


def _resize(writer: Writer, node: Node, op: Resize) -> str:
    """Axis by axis, where TFLite rounds its sampling positions in a way that ONNX has no mode for."""
    type = node.inputs[0].type
    factors = np.divide(op.size, type.shape[1:3])
    if op.kind == "bilinear" and type.dtype.is_float and not (op.align_corners and op.half_pixel_centers):
        mode = "align_corners" if op.align_corners else "half_pixel" if op.half_pixel_centers else "asymmetric"
        attributes = {"mode": "linear", "coordinate_transformation_mode": mode}
    elif op.kind == "nearest" and not op.align_corners and not np.any(factors % 1):
        attributes = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    else:
        x = writer.dequantize(writer.stored(node.inputs[0]), node.output.type)
        for axis in (0, 1):
            x = _resample(writer, x, node, op, axis)
        return writer.result(x, node.output.type)
    sizes = writer.constant(np.take(node.output.type.shape, TO_NCHW))
    return _on_channels_first(writer, node, node.output.type, NO_CLAMP, "Resize", "", "", sizes, **attributes)


def _resample(writer: Writer, x: str, node: Node, op: Resize, axis: int) -> str:
    type = node.inputs[0].type
    lower, upper, weight = op.samples(axis, type)
    below = writer.emit("Gather", x, writer.constant(lower), axis=1 + axis)
    if op.kind == "nearest":
        return below
    share = weight.reshape(-1, *[1] * (2 - axis)) / (1 if type.dtype.is_float else 1 << FRACTION_BITS)
    rise = writer.emit("Sub", writer.emit("Gather", x, writer.constant(upper), axis=1 + axis), below)
    return writer.emit("Add", below, writer.emit("Mul", rise, writer.constant(share, DType.FLOAT32)))


def _numbers(writer: Writer, x: Value) -> tuple[str, DType]:
    if x.type.quant or x.type.dtype.is_float:
        return writer.real(x), DType.FLOAT32
    return writer.cast(writer.stored(x), x.type.dtype, DType.INT64), DType.INT64


def _reduce(writer: Writer, node: Node, op: Reduce) -> str:
    x, dtype = _numbers(writer, node.inputs[0])
    reduced = writer.emit(f"Reduce{op.kind.title()}", x, writer.constant(op.axes)) if op.axes else x
    return writer.result(reduced, node.output.type, dtype=dtype)


def _arg_reduce(writer: Writer, node: Node, op: ArgReduce) -> str:
    position = writer.emit(f"Arg{op.kind.title()}", _numbers(writer, node.inputs[0])[0], axis=op.axis)
    return writer.cast(position, DType.INT64, node.output.type.dtype)


def _softmax(writer: Writer, node: Node, op: Softmax) -> str:
    x = writer.real(node.inputs[0])
    x = x if op.beta == 1 else writer.emit("Mul", x, writer.constant(op.beta, DType.FLOAT32))
    return writer.result(writer.emit("LogSoftmax" if op.log else "Softmax", x), node.output.type)


def _lookup(writer: Writer, node: Node, op: Lookup) -> str:
    x, table = node.inputs
    return writer.emit("Gather", writer.stored(table), writer.cast(writer.stored(x), x.type.dtype, DType.INT32))


def _slice(writer: Writer, node: Node, op: Slice) -> str:
    ends = np.add(op.starts, np.multiply(op.shape, op.steps))
    ranges: tuple[ArrayLike, ...] = op.starts, np.where(ends < 0, BEFORE_START, ends), range(len(op.steps)), op.steps
    return writer.emit("Slice", writer.stored(node.inputs[0]), *map(writer.constant, ranges))


def _pad(writer: Writer, node: Node, op: Pad) -> str:
    x, type = writer.stored(node.inputs[0]), node.inputs[0].type
    if op.mode == "symmetric":
        for axis, (length, pads) in enumerate(zip(type.shape, op.pads, strict=True)):
            if any(pads):
                x = writer.emit("Gather", x, writer.constant(np.pad(np.arange(length), pads, op.mode)), axis=axis)
        return x
    dtype = DType.INT32 if type.dtype == DType.INT16 else type.dtype  # onnxruntime pads no int16.
    operands = writer.constant(np.transpose(op.pads).ravel()), writer.constant(op.fill, dtype)
    return writer.cast(
        writer.emit("Pad", writer.cast(x, type.dtype, dtype), *operands, mode=op.mode), dtype, type.dtype
    )


def _gather(writer: Writer, node: Node, op: Gather) -> str:
    x, indices = node.inputs
    length = x.type.shape[op.axis]
    if indices.is_constant:
        inside = writer.stored(replace(indices, data=np.clip(indices.array, -length, length - 1)))
    else:
        bounds = (writer.constant(bound, indices.type.dtype) for bound in (-length, length - 1))
        inside = writer.emit("Clip", writer.stored(indices), *bounds)
    return writer.emit("Gather", writer.stored(x), inside, axis=op.axis)


def _to_shape(kind: str) -> Callable[[Writer, Node, Reshape | Broadcast], str]:
    return lambda writer, node, op: writer.emit(kind, writer.stored(node.inputs[0]), writer.constant(op.shape))


def _transpose(writer: Writer, node: Node, op: Transpose) -> str:
    x = writer.stored(node.inputs[0])
    return writer.emit("Transpose", x, perm=op.permutation) if op.permutation else x


def _signal(writer: Writer, node: Node, op: Signal) -> str:
    raise TinyccError(f"ONNX has nothing like layer {node.name!r}, a step of TFLM's audio front end; save a .tir file")


EXPORTERS: dict[type[Operator], Callable[[Writer, Node, Any], str]] = {
    ArgReduce: _arg_reduce,
    Broadcast: _to_shape("Expand"),
    Concat: lambda writer, node, op: writer.emit("Concat", *map(writer.stored, node.inputs), axis=op.axis),
    Conv: _conv,
    Dense: _dense,
    Elementwise: export_elementwise,
    Gather: _gather,
    Lookup: _lookup,
    MatMul: _matmul,
    Pad: _pad,
    Pool: _pool,
    Reduce: _reduce,
    Reshape: _to_shape("Reshape"),
    Resize: _resize,
    Signal: _signal,
    Slice: _slice,
    Softmax: _softmax,
    Transpose: _transpose,
}

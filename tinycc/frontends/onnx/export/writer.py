"""Writes ONNX nodes and constants, and moves between a tensor's stored elements and the real numbers they mean."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from tinycc.compiler.fixed_point import NO_CLAMP, Clamp, stored_bounds
from tinycc.compiler.graph import Value
from tinycc.compiler.types import DType, Quantization, TensorType

QUANTIZABLE = (DType.INT8, DType.UINT8, DType.INT16)


def type_code(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype.numpy)


def describe(name: str, type: TensorType) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, type_code(type.dtype), type.shape)


@dataclass
class Writer:
    """Tensors are passed around as their names, which are unique in the model."""

    nodes: list[NodeProto] = field(default_factory=list)
    names: dict[Value, str] = field(default_factory=dict)
    initializers: list[TensorProto] = field(default_factory=list)
    taken: Counter[str] = field(default_factory=Counter)

    def nested(self) -> "Writer":
        """A writer for a loop's body, which shares the model's names and constants."""
        return replace(self, nodes=[], names={})

    def fresh(self, wanted: str) -> str:
        name = wanted = wanted.encode(errors="backslashreplace").decode() or "tensor"  # JSON allows lone surrogates.
        while self.taken[name]:
            self.taken[wanted] += 1
            name = f"{wanted}_{self.taken[wanted]}"
        self.taken[name] = 1
        return name

    def emit(self, kind: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [self.fresh(kind)], **attributes))
        return str(self.nodes[-1].output[0])

    def constant(self, data: ArrayLike, dtype: DType = DType.INT64, name: str = "constant") -> str:
        self.initializers.append(numpy_helper.from_array(np.asarray(data, dtype.numpy), self.fresh(name)))
        return self.initializers[-1].name

    def stored(self, value: Value) -> str:
        if value not in self.names:
            self.names[value] = self.constant(value.array, value.type.dtype, value.name)
        return self.names[value]

    def cast(self, x: str, dtype: DType, wanted: DType) -> str:
        return x if dtype == wanted else self.emit("Cast", x, to=type_code(wanted))

    def real(self, value: Value) -> str:
        return self.dequantize(self.stored(value), value.type)

    def dequantize(self, x: str, type: TensorType) -> str:
        """Stored elements of `type` as float32."""
        if type.quant is None:
            return self.cast(x, type.dtype, DType.FLOAT32)
        if type.dtype in QUANTIZABLE or (type.dtype == DType.INT32 and not any(type.quant.zero_points)):
            axis = {} if type.quant.axis is None else {"axis": type.quant.axis}
            return self.emit("DequantizeLinear", x, *self._parameters(type.quant, type.dtype), **axis)
        scales, zero_points = (self.constant(part, DType.FLOAT32) for part in type.quant.broadcast(type.rank))
        return self.emit("Mul", self.emit("Sub", self.cast(x, type.dtype, DType.FLOAT32), zero_points), scales)

    def result(self, x: str, type: TensorType, clamp: Clamp = NO_CLAMP, dtype: DType = DType.FLOAT32) -> str:
        """Numbers of `dtype`, clamped and then stored as the elements of `type`."""
        if type.quant or type.dtype.is_float:
            x, dtype = self.cast(x, dtype, DType.FLOAT32), DType.FLOAT32
        if clamp != NO_CLAMP:
            bounds = clamp if dtype.is_float else stored_bounds(clamp, type)
            x = self.emit("Clip", x, *(self.constant(bound, dtype) for bound in bounds))
        if type.quant is None:
            return self.cast(x, dtype, type.dtype)
        if type.dtype in QUANTIZABLE:
            return self.emit("QuantizeLinear", x, *self._parameters(type.quant, type.dtype))
        steps = self.emit("Round", self.emit("Div", x, self.constant(type.scale, dtype)))
        return self.cast(self.emit("Add", steps, self.constant(type.zero_point, dtype)), dtype, type.dtype)

    def _parameters(self, quant: Quantization, dtype: DType) -> tuple[str, str]:
        shape = () if quant.axis is None else (-1,)
        scales, zero_points = np.reshape(quant.scales, shape), np.reshape(quant.zero_points, shape)
        return self.constant(scales, DType.FLOAT32, "scale"), self.constant(zero_points, dtype, "zero_point")

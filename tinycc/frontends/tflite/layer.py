"""What a lowering sees: one operator of the file, with its operands as IR values."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tinycc.compiler import limits
from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import NO_CLAMP, Clamp
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Elementwise, Operator, Reshape
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType, Quantization, Shape, TensorType
from tinycc.errors import ModelError
from tinycc.frontends.tflite.constants import signed, stored_type
from tinycc.frontends.tflite.model_file import LIST, FileOperator, FileTensor
from tinycc.frontends.tflite.scope import Scope, Session, Variables, view

CONVERT = Elementwise("convert")
RELU, RELU_N1_TO_1, RELU6 = (0.0, math.inf), (-1.0, 1.0), (0.0, 6.0)
CLAMPS: dict[int, Clamp] = {0: NO_CLAMP, 1: RELU, 2: RELU_N1_TO_1, 3: RELU6}
"""By the schema's ActivationFunctionType."""

Lowering = Callable[["Layer"], Value | Sequence[Value]]
"""Gives the operator's results. Their stored elements are then read with the scales that the file declares."""


@dataclass(frozen=True)
class Layer:
    scope: Scope
    operator: FileOperator

    @property
    def builder(self) -> Builder:
        return self.scope.builder

    @property
    def session(self) -> Session:
        return self.scope.session

    @property
    def variables(self) -> Variables:
        if self.scope.variables is None:
            raise ModelError("it keeps state inside a loop or a branch; read and assign variables outside it")
        return self.scope.variables

    def lower(self, lowering: Lowering) -> None:
        """Only the results bear the names of the file's tensors."""
        self.builder.layer_name = part_name = f"{self.operator.name}/part"
        results = lowering(self)
        results = [results] if isinstance(results, Value) else results
        tensors = [x for x in self.operator.outputs if x not in self.scope.handles and x not in self.scope.spectra]
        require(len(results) == len(tensors), f"it has {len(results)} results, not {len(tensors)}")
        for tensor, value in zip(tensors, results, strict=True):
            declared = value.type if tensor.element == LIST else stored_type(tensor)
            declared = declared if declared.dtype == value.type.dtype else signed(declared)
            require(value.type.dtype == declared.dtype, f"its result is {value.type.dtype}, not {declared.dtype}")
            value = view(self.builder, value, declared.with_shape(value.type.shape))
            if value.name == part_name:
                value.name = tensor.name
                if value.is_constant:
                    self.session.count_constant(value)
            elif not value.is_constant:
                value = self.builder.apply(Reshape(value.type.shape), value, name=tensor.name)
            self.scope.bind(tensor, value)

    def has(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def tensor(self, index: int) -> FileTensor:
        tensor = self.operator.inputs[index] if self.has(index) else None
        if tensor is None:
            raise ModelError(f"its operand {index} is missing")
        return tensor

    def input(self, index: int = 0) -> Value:
        return self.scope.value(self.tensor(index))

    def inputs(self) -> list[Value]:
        require(self.operator.inputs, "it has no operands")
        return [self.input(index) for index in range(len(self.operator.inputs))]

    def stored_input(self) -> Value:
        """The first operand, still unsigned if the file has it so."""
        return self.scope.stored(self.tensor(0))

    def constant(self, index: int) -> Value:
        value = self.input(index)
        way_out = "if it comes from an input of the model, fix that with --input-value"
        require(value.is_constant, f"{value.name!r} must be known when compiling; {way_out}")
        return value

    def ints(self, index: int, count: int | None = None) -> tuple[int, ...]:
        value = self.constant(index)
        require(value.type.dtype in (DType.INT32, DType.INT64), f"{value.name!r} must hold int32 or int64")
        require(count in (None, value.type.size), f"{value.name!r} must hold {count} numbers")
        limits.check_limit(f"the length of {value.name!r}", value.type.size, limits.OPERATORS)
        return tuple(value.array.ravel().tolist())

    def result_shape(self, index: int) -> Shape:
        """What that operand says. If it is computed but the file fixes the shape, then as in TFLM it is not read."""
        if self.input(index).is_constant or not self.result.shape or None in self.operator.outputs[0].signature:
            return self.ints(index)
        return self.result.shape

    def scalar(self, index: int) -> int:
        return self.ints(index, 1)[0]

    def pairs(self, index: int, count: int) -> tuple[tuple[int, int], ...]:
        numbers = self.ints(index, 2 * count)
        return tuple(zip(numbers[::2], numbers[1::2], strict=True))

    def option(self, name: str) -> Any:
        """As in TFLite, an operator with no options has zeros for them."""
        return self.operator.options.get(name, 0)

    def clamp(self) -> Clamp:
        activation = self.option("fused_activation_function")
        require(activation in CLAMPS, "its fused activation is not a ReLU; export the activation as its own layer")
        return CLAMPS[activation]

    def clamped(self, x: Value) -> Value:
        """The fused activation as a node of its own."""
        return x if self.clamp() == NO_CLAMP else self.apply(Elementwise("convert", clamp=self.clamp()), x)

    @property
    def stored_result(self) -> TensorType:
        """Only its elements can be relied on: a file's shapes may be missing, or made for another input."""
        require(self.operator.outputs, "it has no result")
        return stored_type(self.operator.outputs[0])

    @property
    def result(self) -> TensorType:
        return signed(self.stored_result)

    def apply(self, op: Operator, *inputs: Value, like: TensorType | None = None) -> Value:
        """The result of `op`, with the elements of the layer's result or of `like`."""
        like = like or self.result
        return self.builder.apply(op, *inputs, dtype=like.dtype, quant=like.quant)

    def with_quant(self, value: Value, quant: Quantization | None) -> Value:
        """The same stored elements, read with another scale or with none."""
        return view(self.builder, value, replace(value.type, quant=quant))

    def in_steps(self, value: Value) -> Value:
        """The same stored elements, with a scale of 1."""
        require(value.type.quant and value.type.quant.axis is None, f"{value.name!r} must be quantized with one scale")
        return self.with_quant(value, Quantization.per_tensor(1.0, value.type.zero_point))

    def fold(self, op: Operator, constant: Value) -> Value:
        return self.session.once((op, constant), lambda: self.builder.apply(op, constant, name=constant.name))


def element_type(dtype: DType, scale: float | None = None, zero_point: int = 0) -> TensorType:
    return TensorType((), dtype, None if scale is None else Quantization.per_tensor(scale, zero_point))

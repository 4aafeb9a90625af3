"""What a lowering sees: one operator of the file, with its operands as IR values."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tinycc.compiler import limits
from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import NO_CLAMP, Clamp
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Elementwise, Operator, Reshape
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType, Shape, TensorType
from tinycc.errors import ModelError
from tinycc.frontends.tflite.constants import decode, signed, stored_type
from tinycc.frontends.tflite.reader import FileOperator, FileTensor, ModelFile

CLAMPS: dict[int, Clamp] = {0: NO_CLAMP, 1: (0.0, math.inf), 2: (-1.0, 1.0), 3: (0.0, 6.0)}
"""By the schema's ActivationFunctionType."""
TANH = 4

Lowering = Callable[["Layer"], Value | Sequence[Value]]


@dataclass
class Session:
    """What the subgraphs of one import share."""

    file: ModelFile
    lowerings: dict[str, Lowering]
    compressed: dict[Value, Value] = field(default_factory=dict)
    """For a constant that DEQUANTIZE made, the smaller one it came from."""
    _constants: dict[Hashable, Value] = field(default_factory=dict)
    _constant_bytes: int = 0
    _layers_lowered: int = 0

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """A constant that is made once, however many layers use it."""
        if key not in self._constants:
            self._constants[key] = make()
            self._constant_bytes += self._constants[key].type.nbytes
            limits.check_limit("the size in bytes of the constants", self._constant_bytes, limits.UNPACKED_BYTES)
        return self._constants[key]

    def constant(self, tensor: FileTensor) -> Value:
        buffer, type = self.file.buffers[tensor.buffer], stored_type(tensor)
        require(buffer.size or not type.size, f"tensor {tensor.name!r} is read before it is computed")
        key = tensor if tensor.sparsity else (tensor.buffer, tensor.element, type)
        return self.once(key, lambda: Value(tensor.name, type, decode(tensor, buffer)))

    def count_layer(self) -> None:
        self._layers_lowered += 1
        limits.check_limit("the number of operators", self._layers_lowered, limits.OPERATORS)


@dataclass
class Scope:
    """One subgraph's tensors. Quantized uint8 ones are computed as int8, and converted only where that shows."""

    session: Session
    builder: Builder
    depth: int = 0
    values: dict[FileTensor, Value] = field(default_factory=dict)
    _converted: dict[Value, Value] = field(default_factory=dict)

    def bind(self, tensor: FileTensor, value: Value) -> None:
        declared = stored_type(tensor)
        require(value.type.dtype in (declared.dtype, signed(declared).dtype), f"its result cannot be {declared.dtype}")
        self.values[tensor] = value

    def value(self, tensor: FileTensor) -> Value:
        value = self._lookup(tensor)
        return self._convert(value, signed(value.type))

    def stored(self, tensor: FileTensor) -> Value:
        """The value with the element type that the file declares."""
        value, declared = self._lookup(tensor), stored_type(tensor)
        return value if value.type.dtype == declared.dtype else self._convert(value, declared)

    def lower(self, operator: FileOperator) -> None:
        self.session.count_layer()
        self.builder.layer_name = part_name = f"{operator.name}/part"
        try:
            results = self.session.lowerings[operator.kind](Layer(self, operator))
            results = [results] if isinstance(results, Value) else results
            require(len(results) == len(operator.outputs), f"it has {len(results)} results")
            for tensor, value in zip(operator.outputs, results, strict=True):
                if value.name == part_name:
                    value.name = tensor.name
                self.bind(tensor, value)
        except ModelError as error:
            raise ModelError(f"layer {operator.name!r} ({operator.kind}): {error}") from None

    def _lookup(self, tensor: FileTensor) -> Value:
        return self.values[tensor] if tensor in self.values else self.session.constant(tensor)

    def _convert(self, value: Value, like: TensorType) -> Value:
        def convert() -> Value:
            if value.is_constant:
                flipped = (value.array.view(np.uint8) ^ 0x80).view(like.dtype.numpy)
                return Value.constant(flipped, value.name, like.quant)
            return self.builder.apply(
                Elementwise("convert"), value, dtype=like.dtype, quant=like.quant, name=value.name
            )

        if value.type.dtype == like.dtype:
            return value
        if value.is_constant:
            return self.session.once((value, like.dtype), convert)
        if value not in self._converted:
            self._converted[value] = convert()
        return self._converted[value]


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

    def constant(self, index: int) -> Value:
        value = self.input(index)
        way_out = "if it is an input of the model, fix it with --input-value"
        require(value.is_constant, f"{value.name!r} must be known when compiling; {way_out}")
        return value

    def ints(self, index: int, count: int | None = None) -> tuple[int, ...]:
        value = self.constant(index)
        require(value.type.dtype in (DType.INT32, DType.INT64), f"{value.name!r} must hold int32 or int64")
        require(count in (None, value.type.size), f"{value.name!r} must hold {count} numbers")
        limits.check_limit(f"the length of {value.name!r}", value.type.size, limits.OPERATORS)
        return tuple(value.array.ravel().tolist())

    def scalar(self, index: int) -> int:
        return self.ints(index, 1)[0]

    def option(self, name: str) -> Any:
        """As in TFLite, an operator with no options has zeros for them."""
        return self.operator.options.get(name, 0)

    def clamp(self) -> Clamp:
        activation = self.option("fused_activation_function")
        require(activation in CLAMPS, "its fused activation is not a ReLU; export the activation as its own layer")
        return CLAMPS[activation]

    def result_type(self, index: int = 0) -> TensorType:
        """Only its elements can be relied on: a file's shapes may be missing, or made for another input."""
        require(index < len(self.operator.outputs), "it has too few results")
        return signed(stored_type(self.operator.outputs[index]))

    def apply(self, op: Operator, *inputs: Value, like: TensorType | None = None) -> Value:
        """The result of `op`, with the elements of the layer's result or of `like`."""
        like = like or self.result_type()
        return self.builder.apply(op, *inputs, dtype=like.dtype, quant=like.quant)

    def view(self, value: Value, shape: Shape | None = None, like: TensorType | None = None) -> Value:
        """The same stored elements, with the scale of the layer's result or of `like`."""
        like = (like or self.result_type()).with_shape(value.type.shape if shape is None else shape)
        if not like.quant:
            like = replace(like, quant=value.type.quant)
        return value if value.type == like else self.apply(Reshape(like.shape), value, like=like)

    def fold(self, op: Operator, constant: Value) -> Value:
        return self.session.once((op, constant), lambda: self.builder.apply(op, constant, name=constant.name))


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"a tensor of {rank} dimensions has no axis {axis}")
    return axis % rank

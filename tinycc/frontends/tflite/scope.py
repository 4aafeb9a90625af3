"""The state of an import: its constants, its variables, and the values of each subgraph's tensors."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tinycc.compiler import limits
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import State, Value
from tinycc.compiler.operators import Elementwise, Reshape
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import TensorType
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.tflite.constants import decode, flip_sign, signed, stored_type
from tinycc.frontends.tflite.model_file import FileOperator, FileTensor, ModelFile, Subgraph


def view(builder: Builder, value: Value, type: TensorType) -> Value:
    """The same stored elements, with another shape or scale."""
    if value.type == type:
        return value
    return builder.apply(Reshape(type.shape), value, dtype=type.dtype, quant=type.quant)


def variable_key(handle: FileOperator) -> Hashable:
    return handle.options.get("container") or b"", handle.options.get("shared_name") or b""


class Session:
    """What the subgraphs of one import share. `lower` adds an operator's nodes to a scope."""

    def __init__(self, file: ModelFile, lower: Callable[["Scope", FileOperator], None]) -> None:
        self.file = file
        self.lower = lower
        self.compressed: dict[Value, Value] = {}
        """For a constant that DEQUANTIZE made, the smaller one it came from."""
        self.initial: dict[Hashable, Value] = {}
        """What CALL_ONCE assigns to each variable."""
        self._constants: dict[Hashable, Value] = {}
        self._constant_bytes = 0
        self._operators = 0

    @cached_property
    def is_for_litert(self) -> bool:
        """TFLM cannot FILL a computed shape, which is how an unrolled recurrent layer with a dynamic batch starts.

        Such a model has only ever run in LiteRT, and its steps amplify any other rounding, so it keeps LiteRT's.
        """
        fills = [operator for operator in self.file.subgraphs[0].operators if operator.kind == "FILL"]
        return any(not self.file.buffers[shape.buffer].size for fill in fills for shape in fill.operands[:1])

    @cached_property
    def assigned(self) -> set[Hashable]:
        """The variables that a run may change. The others are weights that the converter did not freeze."""
        operators = list(self.file.operators(initializers=False))
        targets = {tensor for x in operators if x.kind == "ASSIGN_VARIABLE" for tensor in x.operands[:1]}
        return {variable_key(x) for x in operators if x.kind == "VAR_HANDLE" and not targets.isdisjoint(x.outputs)}

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """A constant that is made once, however many layers use it."""
        if key not in self._constants:
            self._constants[key] = make()
            self.count_constant(self._constants[key])
        return self._constants[key]

    def constant(self, tensor: FileTensor) -> Value:
        buffer, type = self.file.buffers[tensor.buffer], stored_type(tensor)
        is_constant = (buffer.size or tensor.sparsity or not type.size) and not tensor.is_variable
        way_out = "if the weights are in another file, export the model as one"
        require(is_constant, f"tensor {tensor.name!r} has no data and is read before it is computed; {way_out}")
        key = tensor if tensor.sparsity else (tensor.buffer, tensor.element, type)
        return self.once(key, lambda: Value(tensor.name, type, decode(tensor, buffer)))

    def count_constant(self, value: Value) -> None:
        self._constant_bytes += value.type.nbytes
        limits.check_limit("the size in bytes of the constants", self._constant_bytes, limits.UNPACKED_BYTES)

    def count_operator(self) -> None:
        self._operators += 1
        limits.check_limit("the number of operators", self._operators, limits.OPERATORS)


class Variables:
    """Tensors that outlive a run. One that is read before it is assigned becomes a state of the graph."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.current: dict[Hashable, Value] = {}
        self._states: dict[Hashable, State] = {}

    def read(self, key: Hashable, name: str, type: TensorType, initial: Value | None = None) -> Value:
        if key not in self.current:
            type = type.with_shape(initial.type.shape) if initial else type
            verify_type(type)
            data = initial.array if initial else np.full(type.shape, type.zero_point, type.dtype.numpy)
            self._states[key] = self.builder.state(f"{name}/state", type, data)
            self.current[key] = self._states[key].value
        return self.current[key]

    def assign(self, key: Hashable, value: Value) -> None:
        self.current[key] = value
        if state := self._states.get(key):
            state.update = view(self.builder, value, state.value.type)


@dataclass
class Scope:
    """One subgraph's tensors. Quantized uint8 ones are computed as int8, and converted only where that shows."""

    session: Session
    builder: Builder
    variables: Variables | None = None
    """There are none in a loop's body, or in a branch that depends on the data."""
    depth: int = 0
    handles: dict[FileTensor, Hashable] = field(default_factory=dict)
    spectra: dict[FileTensor, Sequence[Value]] = field(default_factory=dict)
    """Complex tensors, as their real and imaginary parts."""
    producers: dict[FileTensor, FileOperator] = field(default_factory=dict)
    _values: dict[FileTensor, Value] = field(default_factory=dict)
    _converted: dict[Value, Value] = field(default_factory=dict)

    def bind(self, tensor: FileTensor, value: Value) -> None:
        self._values[tensor] = value

    def value(self, tensor: FileTensor) -> Value:
        value = self._lookup(tensor)
        return self._convert(value, signed(value.type))

    def stored(self, tensor: FileTensor) -> Value:
        """The value with the element type that the file declares."""
        return self._convert(self._lookup(tensor), stored_type(tensor))

    def run(self, operators: Sequence[FileOperator]) -> None:
        layer_name = self.builder.layer_name
        for operator in operators:
            self.session.count_operator()
            self.session.lower(self, operator)
            self.producers.update(dict.fromkeys(operator.outputs, operator))
        self.builder.layer_name = layer_name

    def nested(self, builder: Builder, variables: Variables | None = None) -> "Scope":
        limits.check_limit("the nesting of subgraphs", self.depth + 1, limits.NESTING)
        return Scope(self.session, builder, variables, self.depth + 1)

    def call(self, subgraph: Subgraph, operands: Sequence[Value]) -> list[Value]:
        require(len(operands) == len(subgraph.inputs), f"its subgraph takes {len(subgraph.inputs)} operands")
        for tensor, value in zip(subgraph.inputs, operands, strict=True):
            self.bind(tensor, value)
        self.run(subgraph.operators)
        return [self.value(tensor) for tensor in subgraph.outputs]

    def _lookup(self, tensor: FileTensor) -> Value:
        return self._values[tensor] if tensor in self._values else self.session.constant(tensor)

    def _convert(self, value: Value, like: TensorType) -> Value:
        """Between int8 and uint8."""
        if value.type.dtype == like.dtype:
            return value
        if value.is_constant:
            return self.session.once(value, lambda: Value.constant(flip_sign(value.array), value.name, like.quant))
        if value not in self._converted:
            convert = Elementwise("convert")
            result = self.builder.apply(convert, value, dtype=like.dtype, quant=like.quant, name=value.name)
            self._converted[value] = result
        return self._converted[value]

"""An ONNX node as its lowering sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

from onnx import AttributeProto, GraphProto, TensorProto, helper

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Elementwise, Reshape
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, DType, Quantization, Shape
from tinycc.frontends.lowering.shapes import normalize_axis
from tinycc.frontends.onnx.export.writer import type_code
from tinycc.frontends.onnx.reading import ELEMENT_TYPES, to_array

if TYPE_CHECKING:
    from tinycc.frontends.onnx.scope import Scope

CONVERT = Elementwise("convert")
Choice = TypeVar("Choice", bound=str)


@dataclass(frozen=True)
class Operand:
    """An ONNX tensor in the IR."""

    value: Value
    shifted: bool = False
    """It is uint8 or uint16 in ONNX, and held as the quantized signed type, lower by half the range."""
    stored: Value | None = None
    """For a dequantized constant, its int8 form."""
    widened_from: int | None = None
    """For a constant of a type that the IR lacks, such as int4, ONNX's code for that type."""

    @classmethod
    def of(cls, result: "Result") -> "Operand":
        return cls(result) if isinstance(result, Value) else result

    @classmethod
    def of_tensor(cls, tensor: TensorProto) -> "Operand":
        widened_from = None if tensor.data_type in ELEMENT_TYPES else tensor.data_type
        return cls(Value.constant(to_array(tensor), str(tensor.name)), widened_from=widened_from)

    @property
    def onnx_type(self) -> int:
        dtype = self.value.type.dtype
        if self.shifted:
            return TensorProto.UINT8 if dtype == DType.INT8 else TensorProto.UINT16
        return self.widened_from or type_code(dtype)

    @property
    def offset(self) -> int:
        """How much lower its stored integers are than ONNX's."""
        return -self.value.type.dtype.bounds[0] if self.shifted else 0

    def native(self, builder: Builder) -> Value:
        """The tensor with its ONNX element type, or with int32 for uint16."""
        if not self.shifted:
            return self.value
        type = self.value.type
        dtype = DType.UINT8 if type.dtype == DType.INT8 else DType.INT32
        quant = Quantization.per_tensor(type.scale, type.zero_point + self.offset)
        return builder.apply(CONVERT, self.value, dtype=dtype, quant=quant)

    def plain(self, builder: Builder) -> Value:
        """The tensor as ONNX computes with it: its integers stand for themselves."""
        return relabel(builder, self.native(builder), None)


Result = Value | Operand
Lowering = Callable[["Layer"], Result | Sequence[Result]]
ValueLowering = Callable[["Layer"], Value]


@dataclass(frozen=True)
class Layer:
    """Reading an attribute removes it, so that those no lowering understood are left over to be refused."""

    scope: "Scope"
    inputs: Sequence[Operand | None]
    attributes: dict[str, AttributeProto]
    output_names: Sequence[str] = ()

    @property
    def builder(self) -> Builder:
        return self.scope.builder

    @property
    def opset(self) -> int:
        return self.scope.shared.opset

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def operand(self, index: int) -> Operand:
        require(self.has(index), f"its input {index} is missing")
        operand = self.inputs[index]
        assert operand
        return operand

    def input(self, index: int = 0) -> Value:
        return self.operand(index).plain(self.builder)

    def optional(self, index: int) -> Value | None:
        return self.input(index) if self.has(index) else None

    def shape(self, index: int = 0) -> Shape:
        return self.operand(index).value.type.shape

    def all_inputs(self) -> list[Value]:
        return [self.input(index) for index in range(len(self.inputs))]

    def array(self, index: int) -> Array:
        value = self.input(index)
        require(value.is_constant, f"its input {index} depends on the data, so pin what decides it with --input-value")
        return value.array

    def whole_number(self, index: int, default: int | None = None) -> int:
        """A constant input of one element."""
        return int(self.array(index).item()) if self.has(index) or default is None else default

    def weights(self, index: int, channel_axis: int | None) -> Value:
        """An input: as int8, if it is a constant that was dequantized as a whole or along that axis."""
        stored = self.operand(index).stored
        if stored and stored.type.quant and stored.type.quant.axis in (None, channel_axis):
            return stored
        return self.input(index)

    def move(self, movement: Callable[[Value], Value]) -> Operand:
        """The first input after a change that only moves its elements, and so keeps their quantization."""
        operand = self.operand(0)
        return replace(operand, value=movement(operand.value), stored=None)

    def with_inputs(self, *inputs: Result | None) -> "Layer":
        return replace(self, inputs=[Operand.of(x) if x else None for x in inputs])

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self._take(name, AttributeProto.INT, default))

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.integer(name, default))

    def real(self, name: str, default: float | None = None) -> float:
        return float(self._take(name, AttributeProto.FLOAT, default))

    def integers(self, name: str, default: Sequence[int] | None = None, index: int | None = None) -> list[int]:
        """An attribute, or the input at `index`, which took its place in later opsets."""
        if index is not None and self.has(index):
            require(self.array(index).dtype.kind in "iu", f"its {name} must be integers")
            return list(self.array(index).ravel().tolist())
        return list(self._take(name, AttributeProto.INTS, default))

    def reals(self, name: str, default: Sequence[float] | None = None) -> list[float]:
        return list(self._take(name, AttributeProto.FLOATS, default))

    def text(self, name: str, default: str) -> str:
        return bytes(self._take(name, AttributeProto.STRING, default.encode())).decode()

    def texts(self, name: str, default: Sequence[str]) -> list[str]:
        return [text.decode() for text in self._take(name, AttributeProto.STRINGS, list(map(str.encode, default)))]

    def choice(self, name: str, *choices: Choice) -> Choice:
        """One of the supported values, of which the first is the default."""
        chosen = self.text(name, choices[0])
        require(chosen in choices, f"{name}={chosen!r} is not supported")
        return next(choice for choice in choices if choice == chosen)

    def only(self, name: str, supported: int) -> None:
        given = self.integer(name, supported)
        require(given == supported, f"{name}={given} is not supported")

    def tensor(self, name: str) -> Operand:
        return Operand.of_tensor(self._take(name, AttributeProto.TENSOR, None))

    def graph(self, name: str) -> GraphProto:
        graph: GraphProto = self._take(name, AttributeProto.GRAPH, None)
        return graph

    def axis(self, rank: int, default: int | None = None) -> int:
        return normalize_axis(self.integer("axis", default), rank)

    def discard(self, *names: str) -> None:
        """Accept attributes that have no bearing on the result."""
        for name in names:
            self.attributes.pop(name, None)

    def _take(self, name: str, kind: int, default: Any) -> Any:
        if name not in self.attributes:
            require(default is not None, f"its attribute {name!r} is missing")
            return default
        attribute = self.attributes.pop(name)
        require(attribute.type == kind, f"its attribute {name!r} has the wrong type")
        return helper.get_attribute_value(attribute)


def relabel(builder: Builder, x: Value, quant: Quantization | None) -> Value:
    """The same stored integers under another scale, or none."""
    return x if x.type.quant == quant else builder.apply(Reshape(x.type.shape), x, dtype=x.type.dtype, quant=quant)


def cast(builder: Builder, x: Value, dtype: DType) -> Value:
    if x.type.dtype == dtype:
        return x
    if dtype == DType.BOOL:
        return builder.elementwise("not_equal", x, 0)
    return builder.apply(CONVERT, x, dtype=dtype)

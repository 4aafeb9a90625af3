"""What a layer's lowering works with. A lowering is a function of a `Call`, the layer's arguments and its settings."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, DType, Shape
from tinycc.errors import ModelError
from tinycc.frontends.keras.masks import Masks
from tinycc.frontends.keras.model import Layer
from tinycc.frontends.lowering.shapes import move_axis

Rule = Callable[..., Value | list[Value]]
Arrangement = Callable[[Array], Array]
Integers = int | list[int]

EPSILON = 1e-7
"""Keras's floor under divisors and the like."""


class UnsupportedError(ModelError):
    """A sound model that this front end cannot read by itself, though TensorFlow may be able to convert it."""


class Session(Protocol):
    masks: Masks

    def invoke(self, call: "Call", *args: Any, **kwargs: Any) -> Value | list[Value]: ...

    def refuse(self, layer: Layer, reason: str) -> None:
        """Note something that cannot be compiled, and go on so as to find the rest."""

    def claim_state(self, layer: Layer) -> None: ...


@dataclass(frozen=True)
class Call:
    session: Session
    builder: Builder
    layer: Layer
    quantizers: Mapping[str, Callable[[Array, Arrangement], Value]] = field(default_factory=dict)
    """For the weights that were trained with fake quantization."""

    @property
    def least_square(self) -> float:
        """The floor under the sum of squares in an L2 normalization."""
        return 1e-12 if self.layer.version == 2 else EPSILON**2

    @property
    def masks(self) -> Masks:
        return self.session.masks

    def on(self, layer: Layer) -> "Call":
        return replace(self, layer=layer, quantizers={})

    def run(self, *args: Any, **kwargs: Any) -> Any:
        return self.session.invoke(self, *args, **kwargs)

    def expect(self, supported: object, what: str) -> None:
        if not supported:
            self.session.refuse(self.layer, f"{self.layer.kind} with {what}")

    def weight(self, name: str, *shape: int) -> Array:
        array = self.layer.weights[name]
        require(array.shape == shape, f"its {name} has the shape {list(array.shape)}, not {list(shape)}")
        return array

    def optional(self, name: str, *shape: int) -> Array | None:
        return self.weight(name, *shape) if name in self.layer.variables else None

    def kernel(self, name: str, shape: Shape, arrange: Arrangement) -> Value:
        """Weights as the IR wants them: `arrange` puts the output channel first."""
        array = self.weight(name, *shape)
        if name in self.quantizers:
            return self.quantizers[name](array, arrange)
        return Value.constant(np.ascontiguousarray(arrange(array)), f"{self.layer.name}/{name}")

    def apply(self, function: str, *operands: Value | Array | float, **attributes: Any) -> Value:
        return self.builder.elementwise(function, *operands, **attributes)

    def cast(self, x: Value, dtype: DType = DType.FLOAT32) -> Value:
        if x.type.dtype == dtype:
            return x
        if dtype == DType.BOOL:
            return self.apply("not_equal", x, 0)
        return self.builder.apply(Elementwise("convert"), x, dtype=dtype)

    def channels_last(self, x: Value, data_format: str | None, lower: Callable[[Value], Value]) -> Value:
        """`lower`, which wants the channels last, applied to a tensor in either of Keras's layouts."""
        if not is_channels_first(data_format):
            return lower(x)
        return move_axis(self.builder, lower(move_axis(self.builder, x, 1, -1)), -1, 1)


def is_channels_first(data_format: str | None) -> bool:
    require(data_format in (None, "channels_last", "channels_first"), f"its data_format {data_format!r} is not known")
    return data_format == "channels_first"


def spatial_axes(x: Value, data_format: str | None) -> range:
    return range(2, x.type.rank) if is_channels_first(data_format) else range(1, x.type.rank - 1)


def element_type(name: str) -> DType:
    """Floats of every width are computed as float32."""
    if name in ("float16", "bfloat16", "float64"):
        return DType.FLOAT32
    require(name in list(DType), f"tensors of type {name!r} cannot be compiled; use float32 or an integer type")
    return DType(name)


def integer(item: Any) -> int:
    """A setting, or a tensor that is known when compiling."""
    return operator.index(known(item))


def integers(items: Any, count: int = 1) -> tuple[int, ...]:
    """A lone integer stands for `count` of them."""
    items = known(items)
    return tuple(map(integer, items)) if isinstance(items, list) else (integer(items),) * count


def known(item: Any) -> Any:
    if not isinstance(item, Value):
        return item
    require(item.is_constant, f"it needs {item.name!r} to be a constant, since shapes cannot depend on data")
    return item.array.tolist()

"""What every operator states: its type rule, its evaluation, and the input rows that an output row needs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from tinycc.compiler.fixed_point import NO_CLAMP, Clamp, stored_bounds
from tinycc.compiler.namespace import Namespace, Tensor
from tinycc.compiler.types import Shape, TensorType
from tinycc.errors import ModelError

OPERATORS: dict[str, type["Operator"]] = {}


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]

    @property
    def input(self) -> TensorType:
        return self.inputs[0]

    @property
    def output(self) -> TensorType:
        return self.outputs[0]

    def __str__(self) -> str:
        return f"{', '.join(map(str, self.inputs))} -> {', '.join(map(str, self.outputs))}"


@dataclass(frozen=True)
class RowWindow:
    """An operand cut into `rows` equal runs. Row `r` of the work reads `extent` of them from `r * stride - pad`."""

    rows: int
    stride: int = 1
    extent: int = 1
    pad: int = 0

    def span(self, row: int, count: int) -> tuple[int, int]:
        """The operand's rows, less any padding, that `count` rows of work from `row` read."""
        begin = row * self.stride - self.pad
        end = begin + (count - 1) * self.stride + self.extent
        return min(max(begin, 0), self.rows), min(max(end, 0), self.rows)


@dataclass(frozen=True)
class Banding:
    """How an operator's work splits into `rows`, of which any consecutive range is a band.

    Each row yields an equal run of the result. If it `accumulates`, rows only consume the first operand, and the
    whole result appears after the last. An operand with no window is read whole by every band.
    """

    rows: int
    windows: tuple[RowWindow | None, ...]
    accumulates: bool = False

    @classmethod
    def row_by_row(cls, rows: int, signature: Signature, accumulates: bool = False) -> "Banding":
        """Each row reads the same row of the first operand, and all of the others."""
        return cls(rows, (RowWindow(rows), *[None] * (len(signature.inputs) - 1)), accumulates)


@dataclass(frozen=True)
class Operator:
    """An operator and its attributes. Quantized arithmetic follows from the scales in the signature."""

    mnemonic: ClassVar[str]
    constant_operands: ClassVar[tuple[int, ...]] = ()

    def __init_subclass__(cls) -> None:
        if "mnemonic" in vars(cls):
            OPERATORS[cls.mnemonic] = cls

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        """The result types. Their shapes are binding; `check` says which other elements they may have."""
        raise NotImplementedError

    def check(self, signature: Signature) -> None:
        """Raise `ModelError` for element types that the operator has no meaning for."""
        require(signature.output.same_elements(signature.input), "it cannot change the element type or the scale")

    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        """The result, which the caller casts to its element type."""
        raise NotImplementedError

    def evaluate_all(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> list[Tensor]:
        return [self.evaluate(xp, operands, signature)]

    def banding(self, signature: Signature) -> Banding:
        return Banding(1, (None,) * len(signature.inputs))

    def macs(self, signature: Signature) -> int:
        return 0


def require(condition: object, message: str) -> None:
    if not condition:
        raise ModelError(message)


def expect_operands(inputs: Sequence[TensorType], count: int) -> Sequence[TensorType]:
    require(len(inputs) == count, f"it takes {count} operands, not {len(inputs)}")
    return inputs


def row_axis(shape: Shape) -> int | None:
    """The axis along which a tensor is cut into rows: the first that is longer than 1, unless that is the last."""
    return next((axis for axis, length in enumerate(shape[:-1]) if length > 1), None)


def row_count(shape: Shape) -> int:
    axis = row_axis(shape)
    return 1 if axis is None else shape[axis]


def split_at_axis(shape: Shape, axis: int) -> tuple[int, int, int]:
    """The elements before an axis, along it and after it."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def check_clamp(clamp: Clamp) -> None:
    require(not any(map(math.isnan, clamp)), "its activation's bounds are NaN")


def apply_clamp(xp: Namespace, x: Tensor, clamp: Clamp, type: TensorType) -> Tensor:
    """Hold a result inside a fused activation's range; a quantized one also saturates."""
    if type.dtype.is_float:
        x = x if clamp[0] == -math.inf else xp.maximum(x, clamp[0])
        return x if clamp[1] == math.inf else xp.minimum(x, clamp[1])
    return x if clamp == NO_CLAMP and not type.quant else xp.clip(x, *stored_bounds(clamp, type))

"""Operators that move elements without changing them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tinycc.compiler.namespace import Namespace, Tensor
from tinycc.compiler.operators.base import (
    Banding,
    Operator,
    RowWindow,
    Signature,
    expect_operands,
    require,
    row_axis,
    row_count,
)
from tinycc.compiler.operators.elementwise import broadcast_shapes
from tinycc.compiler.types import DType, Shape, TensorType


@dataclass(frozen=True)
class Movement(Operator):
    """The stored bytes move as they are, so the result may be given another scale."""

    def check(self, signature: Signature) -> None:
        require(signature.output.dtype == signature.input.dtype, "it cannot change the element type")


@dataclass(frozen=True)
class Reshape(Movement):
    """The same elements in the same order. It costs nothing at run time."""

    mnemonic = "reshape"

    shape: Shape

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (x,) = expect_operands(inputs, 1)
        require(math.prod(self.shape) == x.size, f"{x} cannot take the shape {list(self.shape)}")
        return (x.with_shape(self.shape),)

    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        return xp.reshape(operands[0], self.shape)


@dataclass(frozen=True)
class Transpose(Movement):
    """Axis `i` of the result is axis `permutation[i]` of the input."""

    mnemonic = "transpose"

    permutation: tuple[int, ...]

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (x,) = expect_operands(inputs, 1)
        require(sorted(self.permutation) == list(range(x.rank)), f"{self.permutation} does not permute {x}")
        if x.quant and x.quant.axis is not None:
            x = replace(x, quant=replace(x.quant, axis=self.permutation.index(x.quant.axis)))
        return (x.with_shape(tuple(x.shape[axis] for axis in self.permutation)),)

    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        return xp.transpose(operands[0], self.permutation)

    def banding(self, signature: Signature) -> Banding:
        axis = row_axis(signature.output.shape)
        keeps_rows = axis is not None and self.permutation[axis] == row_axis(signature.input.shape)
        return Banding.row_by_row(row_count(signature.output.shape) if keeps_rows else 1, signature)


@dataclass(frozen=True)
class Slice(Movement):
    """Along each axis, `shape[i]` elements from `starts[i]`, `steps[i]` apart. A step may be negative."""

    mnemonic = "slice"

    starts: tuple[int, ...]
    shape: Shape
    steps: tuple[int, ...]

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (x,) = expect_operands(inputs, 1)
        require(len(self.starts) == len(self.shape) == len(self.steps) == x.rank, f"it needs {x.rank} ranges for {x}")
        for start, count, step, length in zip(self.starts, self.shape, self.steps, x.shape, strict=True):
            inside = count == 0 or (0 <= start < length and 0 <= start + (count - 1) * step < length)
            require(step and inside, f"it reaches outside {x}")
        return (x.with_shape(self.shape),)

    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        ranges = []
        for start, count, step in zip(self.starts, self.shape, self.steps, strict=True):
            stop = start + count * step
            ranges.append(slice(start, stop if stop >= 0 else None, step) if count else slice(0, 0))
        return operands[0][tuple(ranges)]

    def banding(self, signature: Signature) -> Banding:
        axis = row_axis(signature.input.shape)
        if axis is None or self.steps[axis] < 0:
            return super().banding(signature)
        window = RowWindow(signature.input.shape[axis], self.steps[axis], pad=-self.starts[axis])
        return Banding(self.shape[axis], (window,))


@dataclass(frozen=True)
class Broadcast(Movement):
    """The input repeated along its axes of length 1."""

    mnemonic = "broadcast"

    shape: Shape

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (x,) = expect_operands(inputs, 1)
        require(broadcast_shapes(x.shape, self.shape) == self.shape, f"{x} does not broadcast to {list(self.shape)}")
        return (x.with_shape(self.shape),)

    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        return xp.broadcast_to(operands[0], self.shape)


@dataclass(frozen=True)
class Concat(Movement):
    """The operands one after another along `axis`."""

    mnemonic = "concat"

    axis: int

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        require(inputs and all(0 <= self.axis < x.rank for x in inputs), f"its operands have no axis {self.axis}")
        others = {(x.shape[: self.axis], x.shape[self.axis + 1 :], x.dtype) for x in inputs}
        require(len(others) == 1, f"it cannot join {', '.join(map(str, inputs))}")
        ((before, after, _),) = others
        return (inputs[0].with_shape((*before, sum(x.shape[self.axis] for x in inputs), *after)),)

    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        return xp.concatenate(list(operands), axis=self.axis)

    def banding(self, signature: Signature) -> Banding:
        rows = row_count(signature.output.shape[: self.axis + 1])
        return Banding(rows, (RowWindow(rows),) * len(signature.inputs))


@dataclass(frozen=True)
class Pad(Movement):
    """A border of (before, after) elements on each axis, as NumPy's modes make it. `fill` is a stored value."""

    mnemonic = "pad"

    pads: tuple[tuple[int, int], ...]
    fill: float = 0
    mode: Literal["constant", "reflect", "symmetric", "edge"] = "constant"

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (x,) = expect_operands(inputs, 1)
        require(len(self.pads) == x.rank, f"it needs {x.rank} pairs of widths for {x}")
        for pair, length in zip(self.pads, x.shape, strict=True):
            widest = {"reflect": length - 1, "symmetric": length}.get(self.mode, math.inf)
            require(min(pair) >= 0 and max(pair) <= widest, f"it cannot pad {x} by {pair}")
        return (x.with_shape(tuple(length + sum(pair) for pair, length in zip(self.pads, x.shape, strict=True))),)

    def check(self, signature: Signature) -> None:
        super().check(signature)
        dtype = signature.input.dtype
        if not dtype.is_float:
            least, greatest = (0, 1) if dtype == DType.BOOL else dtype.bounds
            require(least <= self.fill <= greatest and self.fill % 1 == 0, f"{dtype} cannot hold its fill, {self.fill}")

    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        fill = {"constant_values": self.fill} if self.mode == "constant" else {}
        return xp.pad(operands[0], self.pads, mode=self.mode, **fill)

    def banding(self, signature: Signature) -> Banding:
        axis = row_axis(signature.output.shape)
        if axis is None or (self.mode != "constant" and any(self.pads[axis])):
            return super().banding(signature)
        return Banding(signature.output.shape[axis], (RowWindow(signature.input.shape[axis], pad=self.pads[axis][0]),))


@dataclass(frozen=True)
class Gather(Movement):
    """The slices along `axis` that the second operand indexes.

    Negative indices count from the end. Those still outside take the nearest slice, so no input reads out of bounds.
    """

    mnemonic = "gather"

    axis: int

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        x, indices = expect_operands(inputs, 2)
        require(0 <= self.axis < x.rank and x.shape[self.axis], f"{x} has no axis {self.axis}")
        require(indices.dtype in (DType.INT32, DType.INT64), "its indices must be int32 or int64")
        return (x.with_shape((*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :])),)

    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        x, indices = operands
        length = signature.input.shape[self.axis]
        return xp.take(x, xp.clip(xp.where(indices < 0, indices + length, indices), 0, length - 1), axis=self.axis)

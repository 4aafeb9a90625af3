"""Operators that reduce a window or whole axes to one value. As in TFLM, maxima and minima pass over NaN."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

from tinycc.compiler.fixed_point import NO_CLAMP, Clamp, Multiplier, rescale
from tinycc.compiler.namespace import Namespace, Tensor
from tinycc.compiler.operators.base import (
    Banding,
    Operator,
    Signature,
    apply_clamp,
    check_clamp,
    expect_operands,
    require,
    row_axis,
    row_count,
)
from tinycc.compiler.operators.window import Window
from tinycc.compiler.types import DType, TensorType


@dataclass(frozen=True)
class Pool(Operator):
    """The maximum or the average of each window of an NHWC tensor. Padding is not counted.

    As in TFLM, it works on the stored integers whatever the result's scale.
    """

    mnemonic = "pool"

    kind: Literal["max", "average"]
    window: Window
    clamp: Clamp = NO_CLAMP

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (x,) = expect_operands(inputs, 1)
        height, width = self.window.output_size(x.shape)
        require(self.window.dilations == (1, 1), "a pool cannot be dilated")
        inside = all(max(pads) < size for pads, size in zip(self.window.pads, self.window.size, strict=True))
        require(inside, "its padding must be smaller than its window")
        return (x.with_shape((x.shape[0], height, width, x.shape[3])),)

    def check(self, signature: Signature) -> None:
        check_clamp(self.clamp)
        supported = signature.input.dtype in (DType.INT8, DType.UINT8, DType.INT16, DType.FLOAT32)
        require(supported and signature.output.dtype == signature.input.dtype, f"it cannot compute {signature}")

    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        if self.kind == "average" and signature.input.dtype.is_float and self.is_global(signature):
            return apply_clamp(
                xp, Reduce("mean", (1, 2)).evaluate(xp, operands, signature), self.clamp, signature.output
            )
        pooled = self._maxima if self.kind == "max" else self._averages
        return apply_clamp(xp, pooled(xp, operands[0], signature.input), self.clamp, signature.output)

    def _maxima(self, xp: Namespace, x: Tensor, type: TensorType) -> Tensor:
        lowest = -math.inf if type.dtype.is_float else type.dtype.bounds[0]
        return reduce(xp.maximum, self.window.taps(xp, _without_nan(xp, x, type, "max"), type.shape, lowest))

    def _averages(self, xp: Namespace, x: Tensor, type: TensorType) -> Tensor:
        """Integer halves round away from the stored zero."""
        counts = sum(self.window.taps(np, np.ones((1, *type.shape[1:3], 1), np.int64), type.shape, 0))
        if type.dtype.is_float:
            return sum(self.window.taps(xp, x, type.shape, 0)) / np.float32(counts)
        sums = sum(self.window.taps(np, x.astype(np.int64), type.shape, 0))
        return np.sign(sums) * ((abs(sums) + counts // 2) // counts)

    def is_global(self, signature: Signature) -> bool:
        return self.window.size == signature.input.shape[1:3] and not self.window.is_padded

    def banding(self, signature: Signature) -> Banding:
        if self.is_global(signature):
            return Banding.row_by_row(signature.input.shape[1], signature, accumulates=True)
        return self.window.banding(signature)


@dataclass(frozen=True)
class Reduce(Operator):
    """A reduction over `axes`, in rising order, which stay in the shape with length 1."""

    mnemonic = "reduce"

    kind: Literal["mean", "sum", "max", "min", "prod"]
    axes: tuple[int, ...]

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (x,) = expect_operands(inputs, 1)
        require(list(self.axes) == [a for a in range(x.rank) if a in self.axes], f"{x} has no axes {self.axes}")
        return (x.with_shape(tuple(1 if axis in self.axes else length for axis, length in enumerate(x.shape))),)

    def check(self, signature: Signature) -> None:
        x, output = signature.input, signature.output
        if x.quant and self.kind in ("mean", "sum"):
            require(output.quant and output.dtype == x.dtype, f"it cannot compute {signature}")
        else:
            require(self.kind != "prod" or not x.quant, "it cannot multiply quantized values")
            require(self.kind != "mean" or x.dtype.is_float, "it cannot average plain integers")
            super().check(signature)

    def multiplier(self, signature: Signature) -> Multiplier:
        """What turns the sum of a quantized input, less its zero points, into output steps."""
        mantissa, shift = Multiplier.of(signature.input.scale / signature.output.scale)
        if self.kind == "sum":
            return Multiplier(mantissa, shift)
        count = signature.input.size // signature.output.size
        bits = min(count.bit_length() - 1, 31 + shift)
        return Multiplier((mantissa << bits) // count, shift - bits)

    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        (x,), output = operands, signature.output
        if output.quant and self.kind in ("mean", "sum"):
            sums = np.sum(x.astype(np.int64) - signature.input.zero_point, axis=self.axes, keepdims=True)
            return apply_clamp(np, rescale(sums, self.multiplier(signature)) + output.zero_point, NO_CLAMP, output)
        if output.dtype.is_float and self.kind in ("mean", "sum"):
            for axis in self.axes:  # One long sum would drift, so each axis has its own.
                x = getattr(xp, self.kind)(xp.cast(x, DType.FLOAT32), axis=(axis,), keepdims=True)
            return x
        return getattr(xp, self.kind)(_without_nan(xp, x, signature.input, self.kind), axis=self.axes, keepdims=True)

    def banding(self, signature: Signature) -> Banding:
        shape = signature.input.shape
        return Banding.row_by_row(row_count(shape), signature, accumulates=row_axis(shape) in self.axes)


@dataclass(frozen=True)
class ArgReduce(Operator):
    """The first position of the greatest or least element along `axis`, which stays in the shape with length 1."""

    mnemonic = "arg_reduce"

    kind: Literal["max", "min"]
    axis: int

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        return (TensorType(Reduce(self.kind, (self.axis,)).infer(inputs)[0].shape, DType.INT32),)

    def check(self, signature: Signature) -> None:
        require(signature.output.dtype in (DType.INT32, DType.INT64), "its result must be int32 or int64")

    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        (x,), shape = operands, signature.output.shape
        found = getattr(xp, f"arg{self.kind}")(_without_nan(xp, x, signature.input, self.kind), axis=self.axis)
        first = xp.take(x, [0], axis=self.axis)  # TFLM starts from it, and nothing beats a NaN.
        return xp.where(xp.equal(first, first), xp.reshape(found, shape), np.int64(0))

    def banding(self, signature: Signature) -> Banding:
        shape = signature.input.shape
        return Banding.row_by_row(1 if row_axis(shape) == self.axis else row_count(shape), signature)


def _without_nan(xp: Namespace, x: Tensor, type: TensorType, kind: str) -> Tensor:
    """For a maximum or a minimum, `x` with the infinity that never wins in place of each NaN."""
    if not type.dtype.is_float or kind not in ("max", "min"):
        return x
    return xp.where(xp.equal(x, x), x, -math.inf if kind == "max" else math.inf)

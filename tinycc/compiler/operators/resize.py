"""Scaling an image to another height and width."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tinycc.compiler.fixed_point import round_half_away, rounding_shift
from tinycc.compiler.namespace import Namespace, Tensor
from tinycc.compiler.operators.base import Banding, Operator, RowWindow, Signature, expect_operands, require
from tinycc.compiler.types import Array, DType, TensorType

FRACTION_BITS = 10


class Samples(NamedTuple):
    """For each output position along one axis: the two input positions it lies between, and the second's weight."""

    lower: Array
    upper: Array
    weight: Array


@dataclass(frozen=True)
class Resize(Operator):
    """Nearest-neighbour or bilinear scaling of an NHWC tensor to `size`, with TFLite's sampling positions."""

    mnemonic = "resize"

    kind: Literal["nearest", "bilinear"]
    size: tuple[int, int]
    align_corners: bool = False
    half_pixel_centers: bool = False

    def infer(self, inputs: Sequence[TensorType]) -> tuple[TensorType, ...]:
        (x,) = expect_operands(inputs, 1)
        require(x.rank == 4 and min(self.size) > 0, f"it cannot scale {x} to {self.size}")
        return (x.with_shape((x.shape[0], *self.size, x.shape[3])),)

    def check(self, signature: Signature) -> None:
        supported = signature.input.dtype in (DType.INT8, DType.UINT8, DType.INT16, DType.FLOAT32)
        require(supported and signature.output.dtype == signature.input.dtype, f"it cannot compute {signature}")

    def samples(self, axis: int, type: TensorType) -> Samples:
        """Along the height (0) or the width (1). Weights of an integer tensor have `FRACTION_BITS` binary places."""
        length, count = type.shape[1 + axis], self.size[axis]
        aligned = self.align_corners and count > 1
        numerator, denominator = (length - 1, count - 1) if aligned else (length, count)
        if self.kind == "bilinear" and not type.dtype.is_float:
            one = 1 << FRACTION_BITS
            step = (one * numerator + denominator // 2) // denominator
            fixed = np.arange(count) * step + (step // 2 - one // 2 if self.half_pixel_centers else 0)
            lower = np.clip(fixed // one, 0, length - 1)
            return Samples(lower, np.clip((fixed + one - 1) // one, 0, length - 1), fixed - lower * one)
        offset = np.float32(0.5 if self.half_pixel_centers else 0)
        position = (np.arange(count, dtype=np.float32) + offset) * (np.float32(numerator) / np.float32(denominator))
        if self.kind == "nearest":
            nearest = round_half_away(position) if self.align_corners else np.floor(position)
            index = np.clip(nearest, 0, length - 1).astype(np.int64)
            return Samples(index, index, np.zeros(count, np.float32))
        position -= offset
        below, above = (np.clip(edge(position), 0, length - 1) for edge in (np.floor, np.ceil))
        return Samples(below.astype(np.int64), above.astype(np.int64), position - below)

    def evaluate(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> Tensor:
        (x,), type = operands, signature.input
        in_fixed_point = self.kind == "bilinear" and not type.dtype.is_float
        for axis in (0, 1):
            lower, upper, weight = self.samples(axis, type)
            if self.kind == "nearest":
                x = xp.take(x, lower, axis=1 + axis)
            else:
                weight = weight.reshape(-1, *[1] * (2 - axis))
                rest = (1 << FRACTION_BITS if in_fixed_point else 1) - weight
                x = xp.take(x, lower, axis=1 + axis) * rest + xp.take(x, upper, axis=1 + axis) * weight
        return rounding_shift(x, 2 * FRACTION_BITS) if in_fixed_point else x

    def banding(self, signature: Signature) -> Banding:
        """When the height grows by a whole factor, a row of work is that many rows of the result."""
        batch, height = signature.input.shape[:2]
        if batch > 1 or self.size[0] % height:
            return super().banding(signature)
        lower, upper, _ = self.samples(0, signature.input)
        source = np.arange(self.size[0]) // (self.size[0] // height)
        before, after = int((source - lower).max()), int((upper - source).max())
        return Banding(height, (RowWindow(height, extent=before + 1 + after, pad=before),))

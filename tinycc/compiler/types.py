"""Tensor types: a static shape, an element type, and how integers stand for real numbers."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinycc.compiler.formats import Format

Array = NDArray[Any]
Shape = tuple[int, ...]


class DType(StrEnum):
    BOOL = "bool"
    INT8 = "int8"
    UINT8 = "uint8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    FLOAT16 = "float16"
    FLOAT32 = "float32"

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(self.value)

    @property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @cached_property
    def is_float(self) -> bool:
        return self in (DType.FLOAT16, DType.FLOAT32)

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        limits = np.iinfo(self.numpy)
        return int(limits.min), int(limits.max)


@dataclass(frozen=True)
class Quantization:
    """`real = scale * (stored - zero_point)`, for the whole tensor or for each index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None

    def __post_init__(self) -> None:
        # TFLM derives its multipliers from float32 scales, so more digits here would change output bits.
        with np.errstate(over="ignore"):
            object.__setattr__(self, "scales", tuple(np.asarray(self.scales, np.float32).tolist()))
        object.__setattr__(self, "zero_points", tuple(map(int, self.zero_points)))

    @classmethod
    def per_tensor(cls, scale: float, zero_point: int = 0) -> "Quantization":
        return cls((scale,), (zero_point,))

    def broadcast(self, rank: int) -> tuple[Array, Array]:
        """The scales and zero points, shaped to broadcast against a tensor of that rank."""
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return np.array(self.scales, np.float32).reshape(shape), np.array(self.zero_points).reshape(shape)


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    dtype: DType
    quant: Quantization | None = None
    format: Format | None = None
    """How a constant lies in flash, once a kernel is chosen for it. Its data stays dense."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def scale(self) -> float:
        """The scale of a tensor quantized as a whole; 1 if it is not quantized."""
        return self.quant.scales[0] if self.quant else 1.0

    @property
    def zero_point(self) -> int:
        return self.quant.zero_points[0] if self.quant else 0

    def with_shape(self, shape: Shape) -> "TensorType":
        return replace(self, shape=tuple(map(int, shape)))

    def same_elements(self, other: "TensorType") -> bool:
        return (self.dtype, self.quant) == (other.dtype, other.quant)

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"

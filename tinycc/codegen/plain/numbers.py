"""Scales, zero points and bounds that a kernel reads from its constants, so that they leave no trace in its code."""

from collections.abc import Sequence

import numpy as np

from tinycc.codegen.plain import runtime
from tinycc.codegen.plain.scalars import Scalar
from tinycc.codegen.plain.tracing import Tracer
from tinycc.compiler.fixed_point import Clamp, Multiplier, stored_bounds, wide_multiplier
from tinycc.compiler.types import DType, TensorType
from tinycc.kernel.band import constant
from tinycc.kernel.expressions import Buffer, Expr, clamp


def words(name: str, numbers: Sequence[int]) -> Buffer:
    return constant(name, np.clip(np.array(numbers, np.int64), *DType.INT32.bounds).astype(np.int32))


def zero_point(name: str, type: TensorType) -> Scalar:
    return Scalar(words(f"{name}_zero_point", [type.zero_point])[0], DType.INT64, *type.dtype.bounds)


def scale(name: str, type: TensorType) -> Scalar:
    return Scalar(constant(f"{name}_scale", np.array([type.scale], np.float32))[0], DType.FLOAT32)


def rescaled(name: str, x: Scalar, multiplier: Multiplier, wide: bool = False) -> Scalar:
    """By `fixed_point.rescale` or `rescale_wide`, for any value and any multiplier."""
    numbers = words(f"{name}_multiplier", list(map(int, wide_multiplier(multiplier) if wide else multiplier)))
    rescale = runtime.rescale_wide_saturating if wide else runtime.rescale_long
    return Scalar(rescale(x.expr, numbers[0], numbers[1]), DType.INT64, *DType.INT32.bounds)


def output_numbers(activation: Clamp, type: TensorType) -> Buffer:
    """The least and the greatest steps from the zero point, and then the zero point."""
    low, high = stored_bounds(activation, type)
    return words("output", [low - type.zero_point, high - type.zero_point, type.zero_point])


def held(steps: Expr, output: Buffer) -> Expr:
    """Steps from the zero point as a stored result, given its `output_numbers`."""
    return clamp(steps, output[0], output[1]) + output[2]


def stored(xp: Tracer, steps: Scalar, activation: Clamp, type: TensorType) -> Scalar:
    word = xp.cast(xp.clip(steps, *DType.INT32.bounds), DType.INT32)
    return Scalar(held(word.expr, output_numbers(activation, type)), DType.INT64, *type.dtype.bounds)

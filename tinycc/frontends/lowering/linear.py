"""Dense layers and matrix products."""

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import NO_CLAMP, Clamp
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Dense, MatMul
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, DType, Quantization
from tinycc.frontends.lowering.shapes import expand_dims, move_axis, squeeze

Constant = Value | Array
"""A constant, or an array that stands for a float32 one."""


def as_value(constant: Constant) -> Value:
    return constant if isinstance(constant, Value) else Value.constant(np.asarray(constant, np.float32))


def bias_or_zeros(x: Value, weights: Value, bias: Constant | None) -> Value:
    if bias is not None:
        return as_value(bias)
    dtype = {DType.INT8: DType.INT32, DType.INT16: DType.INT64}.get(x.type.dtype, DType.FLOAT32)
    return Value.constant(np.zeros(weights.type.shape[:1], dtype.numpy))


def dense(
    builder: Builder,
    x: Value,
    weights: Constant,
    bias: Constant | None = None,
    clamp: Clamp = NO_CLAMP,
    quant: Quantization | None = None,
) -> Value:
    """The last axis times weights of [outputs, inputs]."""
    weights = as_value(weights)
    return builder.apply(Dense(clamp), x, weights, bias_or_zeros(x, weights, bias), quant=quant)


def matmul(builder: Builder, a: Value, b: Value, quant: Quantization | None = None) -> Value:
    """NumPy's `a @ b`: a dense layer, when one side is a constant matrix."""
    require(a.type.rank and b.type.rank, "it cannot multiply scalars as matrices")
    if b.type.rank == 1:
        return squeeze(builder, matmul(builder, a, expand_dims(builder, b, 1), quant), [-1])
    if a.type.rank == 1:
        return squeeze(builder, matmul(builder, expand_dims(builder, a, 0), b, quant), [-2])
    if _is_weights(b):
        result = dense(builder, a, move_axis(builder, builder.reshape(b, b.type.shape[-2:]), 0, 1), quant=quant)
    elif _is_weights(a):
        weights = builder.reshape(a, a.type.shape[-2:])
        result = move_axis(builder, dense(builder, move_axis(builder, b, -1, -2), weights, quant=quant), -1, -2)
    else:
        result = builder.apply(MatMul(), a, b, quant=quant)
    return expand_dims(builder, result, *range(max(a.type.rank, b.type.rank) - result.type.rank))


def _is_weights(x: Value) -> bool:
    return x.is_constant and set(x.type.shape[:-2]) <= {1} and (x.type.dtype.is_float or x.type.dtype == DType.INT8)

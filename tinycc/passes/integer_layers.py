"""The integer form of each float operator, given the types of its operands and of its result."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import NO_CLAMP, quantize, round_half_away
from tinycc.compiler.graph import Node, Value
from tinycc.compiler.operators import (
    Conv,
    Dense,
    Elementwise,
    MatMul,
    Operator,
    Pad,
    Pool,
    Reduce,
    Resize,
    Signature,
    Softmax,
)
from tinycc.compiler.operators.movement import Movement
from tinycc.compiler.types import Array, DType, Quantization, TensorType
from tinycc.errors import ModelError
from tinycc.passes.matching import CONVERT, centred

RESCALING_LIMIT = 2**30
"""How many of the result's steps a number may be before a 32-bit multiplier is too coarse for it."""
BIAS_LIMITS = {DType.INT32: 2.0**30, DType.INT64: 2.0**44}
"""The largest bias of each type that leaves room for the sums."""


def only_selects(op: Operator) -> bool:
    """Whether each result is one of the operands' elements, so that it makes no difference when they are quantized."""
    if isinstance(op, Pool | Reduce | Resize):
        return op.kind in ("max", "min", "nearest")
    return isinstance(op, Movement)


def on_stored_values(op: Operator, type: TensorType) -> Operator:
    """A float operator that only selects, for elements of `type`."""
    return replace(op, fill=int(quantize(op.fill, type))) if isinstance(op, Pad) else op


def convert(builder: Builder, x: Value, like: TensorType) -> Value:
    """`x` with the elements of `like`."""
    return x if x.type.same_elements(like) else builder.apply(CONVERT, x, dtype=like.dtype, quant=like.quant)


def signed(type: TensorType) -> TensorType:
    if type.dtype != DType.UINT8 or not type.quant:
        return type
    return TensorType(
        type.shape, DType.INT8, Quantization.per_tensor(type.scale, type.zero_point + DType.INT8.bounds[0])
    )


def fixed_quantization(op: Operator, dtype: DType) -> Quantization | None:
    """The scale that an operator's result must have if it is to be computed in integers of that type."""
    if isinstance(op, Softmax):
        return op.result_quantization(dtype, dtype)
    squashes = isinstance(op, Elementwise) and op.function in ("logistic", "tanh") and dtype == DType.INT16
    return Quantization.per_tensor(2**-15) if squashes else None


def compute_in_integers(builder: Builder, op: Operator, operands: Sequence[Value], result: TensorType) -> Value | None:
    """What `op` makes of quantized operands, as a `result`; None if it has no integer form for them.

    Weights must be int8 already, and a bias float.
    """
    inputs = [x if x.is_constant else convert(builder, x, signed(x.type)) for x in operands]
    made = signed(result)
    if isinstance(op, Pool) and op.kind == "average" and not made.same_elements(inputs[0].type):
        op, inputs = _rescaling_average(op, inputs[0])
    if isinstance(op, Conv | Dense):
        inputs = with_integer_bias(*inputs)
    elif quant := fixed_quantization(op, made.dtype):
        made = replace(made, quant=quant)
    elif isinstance(op, Pool | Resize) and not made.same_elements(inputs[0].type):
        return None
    try:
        op.check(Signature(tuple(x.type for x in inputs), (made,)))
    except ModelError:
        return None
    if dwarfs_result(op, inputs, made):
        return None
    (computed,) = builder.add(Node(op, tuple(inputs), (Value(builder.layer_name, made),)))
    return convert(builder, computed, result)


def dwarfs_result(op: Operator, operands: Sequence[Value], result: TensorType) -> bool:
    """Whether a number can be so far outside the result's range that only floats round it to the right step."""
    if not all(x.type.quant for x in operands[:2]):
        return False
    return _largest_result(op, operands, result) / result.scale >= RESCALING_LIMIT


def _levels(x: Value) -> int:
    return 1 << (8 * x.type.dtype.itemsize)


def _largest_result(op: Operator, operands: Sequence[Value], result: TensorType) -> float:
    """A bound on the real number that `op` rescales in integers; 0 if it rescales none."""
    x, spans = operands[0], [each.type.scale * _levels(each) for each in operands]
    match op:
        case Conv() | Dense():
            _, weights, bias = operands
            magnitudes = abs(centred(weights)).reshape(len(bias.array), -1).sum(axis=1)
            sums = magnitudes * _levels(x) + abs(bias.array)
            return float((sums * bias_unit(x, weights)).max())
        case MatMul():
            return math.prod(spans) * x.type.shape[-1]
        case Reduce():
            return spans[0] * (x.type.size // result.size if op.kind == "sum" else 1)
        case Elementwise(function="mul"):
            return math.prod(spans)
        case Elementwise(function="prelu"):
            return spans[0] * max(spans[1], 1)
        case Elementwise(function="squared_difference"):
            return sum(spans) ** 2
        case Elementwise(function="add" | "sub" | "convert" | "abs" | "leaky_relu"):
            return sum(spans) * max(abs(op.alpha), 1)
    return 0


def _rescaling_average(pool: Pool, x: Value) -> tuple[Operator, list[Value]]:
    """A pool cannot change the scale, but a mean or a depthwise layer can."""
    if pool.window.is_padded:
        return pool, [x]
    if pool.window.size == x.type.shape[1:3] and pool.clamp == NO_CLAMP:
        return Reduce("mean", (1, 2)), [x]
    channels, share = x.type.shape[3], Quantization.per_tensor(1 / math.prod(pool.window.size))
    ones = Value.constant(np.ones((channels, *pool.window.size, 1), np.int8), quant=share)
    return Conv(pool.clamp, pool.window), [x, ones, Value.constant(np.zeros(channels, np.float32))]


def with_integer_bias(x: Value, weights: Value, bias: Value) -> list[Value]:
    """The bias in units of the sums. A filter so faint that its bias would overflow gets a coarser scale."""
    if not weights.type.quant or not np.isfinite(bias.array).all():
        return [x, weights, bias]
    dtype = DType.INT64 if x.type.dtype == DType.INT16 else DType.INT32
    scales, zero_points = weights.type.quant.broadcast(weights.type.rank)
    excess = np.maximum(abs(bias.array.astype(np.float64)) / x.type.scale / scales.reshape(-1) / BIAS_LIMITS[dtype], 1)
    if (excess > 1).any():
        column = excess.reshape(-1, *[1] * (weights.type.rank - 1))
        # Keeping to the values in use leaves the weights as easy to pack as they were.
        stored = nearest(np.union1d(weights.array, zero_points), centred(weights) / column + zero_points)
        quant = Quantization(tuple((scales * column).flat), tuple(np.broadcast_to(zero_points, column.shape).flat), 0)
        weights = Value.constant(stored.astype(np.int8), weights.name, quant)
    steps = round_half_away(bias.array / bias_unit(x, weights))
    return [x, weights, Value.constant(steps.astype(dtype.numpy), bias.name)]


def bias_unit(x: Value, weights: Value) -> Array:
    """The real value of one step of a layer's bias: 1 in a float layer."""
    return x.type.scale * np.array(weights.type.quant.scales) if x.type.quant and weights.type.quant else np.ones(1)


def nearest(levels: Array, x: Array) -> Array:
    """For each number, the closest of `levels`, which are in rising order."""
    return levels[np.searchsorted((levels[1:] + levels[:-1].astype(np.float64)) / 2, x)]

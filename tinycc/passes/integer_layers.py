"""The integer form of each float operator, given the types of its operands and of its result."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import NO_CLAMP, quantize, round_half_away
from tinycc.compiler.graph import Node, Value
from tinycc.compiler.operators import Conv, Dense, Operator, Pad, Pool, Reduce, Resize, Signature, Softmax
from tinycc.compiler.operators.movement import Movement
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.errors import ModelError
from tinycc.passes.matching import CONVERT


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
    return TensorType(type.shape, DType.INT8, Quantization.per_tensor(type.scale, type.zero_point - 128))


def compute_in_integers(builder: Builder, op: Operator, operands: Sequence[Value], result: TensorType) -> Value | None:
    """What `op` makes of quantized operands, as a `result`; None if it has no integer form for them.

    Weights must be int8 already, and a bias float.
    """
    inputs = [x if x.is_constant else convert(builder, x, signed(x.type)) for x in operands]
    made = signed(result)
    if isinstance(op, Pool) and op.kind == "average" and not made.same_elements(inputs[0].type):
        op, inputs = _rescaling_average(op, inputs[0])
    if isinstance(op, Conv | Dense):
        inputs[2] = _integer_bias(*inputs)
    elif isinstance(op, Softmax):
        made = replace(made, quant=op.result_quantization(inputs[0].type.dtype, made.dtype))
    elif isinstance(op, Pool | Resize) and not made.same_elements(inputs[0].type):
        return None
    try:
        op.check(Signature(tuple(x.type for x in inputs), (made,)))
    except ModelError:
        return None
    return convert(builder, builder.add(Node(op, tuple(inputs), (Value(builder.layer_name, made),)))[0], result)


def _rescaling_average(pool: Pool, x: Value) -> tuple[Operator, list[Value]]:
    """A pool cannot change the scale, but a mean or a depthwise layer can."""
    if pool.window.is_padded:
        return pool, [x]
    if pool.window.size == x.type.shape[1:3] and pool.clamp == NO_CLAMP:
        return Reduce("mean", (1, 2)), [x]
    channels, share = x.type.shape[3], Quantization.per_tensor(1 / math.prod(pool.window.size))
    ones = Value.constant(np.ones((channels, *pool.window.size, 1), np.int8), quant=share)
    return Conv(pool.clamp, pool.window), [x, ones, Value.constant(np.zeros(channels, np.float32))]


def _integer_bias(x: Value, weights: Value, bias: Value) -> Value:
    """The bias in units of the sums; left in float, which no integer layer takes, if it does not fit."""
    if not weights.type.quant:
        return bias
    dtype, limit = (np.int64, 2**46) if x.type.dtype == DType.INT16 else (np.int32, 2**31 - 1)
    units = round_half_away(bias.array / (x.type.scale * np.array(weights.type.quant.scales)))
    return Value.constant(units.astype(dtype), bias.name) if (abs(units) <= limit).all() else bias

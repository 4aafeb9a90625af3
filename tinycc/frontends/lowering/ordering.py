"""What depends on the order of elements along an axis: running sums, and the greatest few. Both are loops."""

import numpy as np

from tinycc.compiler import limits
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Elementwise, Gather, Reshape, Scan
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType
from tinycc.frontends.lowering.reductions import arg_reduce
from tinycc.frontends.lowering.shapes import move_axis, reshape, transpose

LOWEST_FLOAT = float(np.finfo(np.float32).min)


def cumulative_sum(builder: Builder, x: Value, axis: int, exclusive: bool = False, reverse: bool = False) -> Value:
    """Of floats or plain integers. An `exclusive` sum leaves out the element at its own position."""
    require(x.type.size and not x.type.quant, f"it cannot add up {x.type}")
    sequence = move_axis(builder, x, axis, 0)
    length, step_type = sequence.type.shape[0], x.type.with_shape(sequence.type.shape[1:])
    limits.check_limit("the length of a running sum", length, limits.OPERATORS)
    body = loop_body(builder)
    before = body.input("sum", step_type)
    after = body.elementwise("add", before, body.input("step", step_type))
    scan = Scan(body.finish(after, before if exclusive else after), length, carried=1, sequences=1, reverse=reverse)
    _, sums = builder.apply_all(scan, Value.constant(np.zeros(step_type.shape, x.type.dtype.numpy)), sequence)
    return move_axis(builder, sums, 0, axis)


def top_k(builder: Builder, x: Value, count: int) -> tuple[Value, Value]:
    """The greatest elements along the last axis, in falling order, and their int32 positions. Ties go to the first."""
    require(x.type.rank and 0 < count <= x.type.shape[-1], f"{x.type} has no {count} greatest elements")
    limits.check_limit("the number of elements to sort", count, limits.OPERATORS)
    *outer, length = x.type.shape
    keys, taken = _sort_keys(builder, reshape(builder, x, (-1, length)))
    body = loop_body(builder)
    left = body.input("keys", keys.type)
    best = arg_reduce(body, left, "max", 1, keep_axis=True)
    rest = body.elementwise("select", body.elementwise("equal", best, np.arange(length)), taken, left)
    _, found = builder.apply_all(Scan(body.finish(rest, best), count, carried=1, sequences=0), keys)
    positions = transpose(builder, reshape(builder, found, (count, -1)), (1, 0))
    in_whole = builder.elementwise("add", positions, np.arange(0, x.type.size, length)[:, None])
    values = builder.apply(Gather(0), reshape(builder, x, (-1,)), in_whole)
    return builder.reshape(values, (*outer, count)), builder.reshape(positions, (*outer, count))


def loop_body(builder: Builder) -> Builder:
    """A builder whose results are named after the same layer."""
    body = Builder()
    body.layer_name = builder.layer_name
    return body


def _sort_keys(builder: Builder, x: Value) -> tuple[Value, float]:
    """Numbers in the same order as `x`, and one that is below them all."""
    if x.type.dtype.is_float:
        return builder.elementwise("maximum", x, LOWEST_FLOAT), -np.inf
    require(x.type.dtype != DType.INT64, "it cannot sort int64; cast it to int32")
    stored = builder.apply(Reshape(x.type.shape), x, dtype=x.type.dtype)
    wider = {1: DType.INT16, 2: DType.INT32, 4: DType.INT64}[x.type.dtype.itemsize]
    return builder.apply(Elementwise("convert"), stored, dtype=wider), wider.bounds[0]

"""Questions that several passes ask about nodes, types and constants."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinycc.compiler.fixed_point import NO_CLAMP
from tinycc.compiler.graph import Node, Value
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.operators.window import Pair
from tinycc.compiler.types import Array, Quantization, Shape

CONVERT = Elementwise("convert")


def groups(node: Node) -> int:
    """Into how many independent parts a weighted layer cuts its input channels."""
    return node.inputs[0].type.shape[-1] // node.inputs[1].type.shape[-1]


def is_depthwise(node: Node) -> bool:
    """Whether each of a weighted layer's several channels reads only its own input channel."""
    return groups(node) == node.output.type.shape[-1] == node.inputs[0].type.shape[-1] > 1


def is_padded(node: Node) -> bool:
    return hasattr(node.op, "window") and bool(node.op.window.is_padded)


def is_clamped(node: Node) -> bool:
    return getattr(node.op, "clamp", NO_CLAMP) != NO_CLAMP


def keeps_elements(node: Node) -> bool:
    return node.output.type.same_elements(node.inputs[0].type)


def matching_axes(shape: Shape, other: Shape) -> dict[int, int] | None:
    """Where each axis longer than 1 is in `other`, if the two shapes differ only in axes of length 1."""
    ours, theirs = ([axis for axis, length in enumerate(each) if length > 1] for each in (shape, other))
    same = [shape[axis] for axis in ours] == [other[axis] for axis in theirs]
    return dict(zip(ours, theirs, strict=True)) if same else None


def summed_pads(first: Sequence[Pair], second: Sequence[Pair]) -> tuple[Pair, ...]:
    return tuple((inner[0] + outer[0], inner[1] + outer[1]) for inner, outer in zip(first, second, strict=True))


def per_channel(array: Array, channels: int) -> Array | None:
    """One number for each index of the last axis, if `array` varies along no other."""
    rows = array.reshape(-1, array.shape[-1] if array.ndim else 1)
    return np.broadcast_to(rows[0], (channels,)) if (rows == rows[0]).all() else None


def with_data(value: Value, data: Array) -> Value:
    """A constant with the name and the elements of `value`."""
    return Value.constant(np.asarray(data).astype(value.type.dtype.numpy), value.name, value.type.quant)


def take(constant: Value, axis: int, indices: Sequence[int] | Array) -> Value:
    """Some slices of a constant, with their scales."""
    quant = constant.type.quant
    if quant and quant.axis == axis % constant.type.rank:
        scales, zero_points = (tuple(np.take(part, indices).tolist()) for part in (quant.scales, quant.zero_points))
        quant = Quantization(scales, zero_points, quant.axis)
    return Value.constant(np.take(constant.array, indices, axis), constant.name, quant)


def reshaped(value: Value, shape: Shape) -> Value:
    """A value of another shape, which nothing computes yet unless it is a constant."""
    data = None if value.data is None else value.data.reshape(shape)
    return replace(value, type=value.type.with_shape(shape), data=data)


def centred(weights: Value) -> Array:
    """A constant less its zero points, in float64."""
    zero_points = weights.type.quant.broadcast(weights.type.rank)[1] if weights.type.quant else 0
    return weights.array.astype(np.float64) - zero_points

"""Proves the range of each channel of each tensor, whatever the input."""

from typing import NamedTuple

import numpy as np

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.interpreter import evaluate
from tinycc.compiler.operators import Conv, Dense, Elementwise, Lookup, Pad, Pool, Reduce, Reshape, Resize, Slice
from tinycc.compiler.operators.contraction import BIAS_LIMIT
from tinycc.compiler.types import Array, DType, TensorType
from tinycc.passes.matching import centred, groups, is_padded

HUGE = 1e30
"""Stands for any float, since infinity times a zero weight is not zero."""


class Range(NamedTuple):
    """The least and the greatest stored value at each index of the last axis."""

    low: Array
    high: Array

    @classmethod
    def of(cls, type: TensorType) -> "Range":
        low, high = (-HUGE, HUGE) if type.dtype.is_float or type.dtype == DType.BOOL else type.dtype.bounds
        return cls(np.full(type.shape[-1:] or 1, float(low)), np.full(type.shape[-1:] or 1, float(high)))

    @property
    def is_constant(self) -> Array:
        return np.asarray((self.low == self.high) & (abs(self.low) < HUGE))

    def example(self, type: TensorType) -> Array:
        """A tensor with the constant channels' values, and zeros in the others."""
        return np.broadcast_to(np.where(self.is_constant, self.low, 0).astype(type.dtype.numpy), type.shape or 1)


def channel_ranges(graph: Graph) -> dict[Value, Range]:
    ranges = {value: Range.of(value.type) for value in graph.sources}
    for node in graph.nodes:
        proved = None
        if isinstance(node.op, Conv | Dense) and node.inputs[0] in ranges:
            proved = _weighted_range(node, node.op, ranges[node.inputs[0]])
        elif isinstance(node.op, Elementwise | Lookup | Pad | Pool | Reduce | Reshape | Resize | Slice):
            proved = _constant_channels(node, ranges)
        ranges |= {value: proved or Range.of(value.type) for value in node.outputs}
    return ranges


def _weighted_range(node: Node, op: Conv | Dense, given: Range) -> Range | None:
    x, weights, bias = node.inputs
    low, high = (bound.reshape(groups(node), -1, 1) - x.type.zero_point for bound in given)
    if is_padded(node):
        low, high = np.minimum(low, 0), np.maximum(high, 0)
    taps = centred(weights).reshape(groups(node), len(bias.array) // groups(node), -1, weights.type.shape[-1])
    positive, negative = np.maximum(taps, 0).sum(axis=2), np.minimum(taps, 0).sum(axis=2)
    sums = np.stack([positive @ low + negative @ high, positive @ high + negative @ low]).reshape(2, -1)
    if x.type.dtype.is_float:
        scales = np.array(weights.type.quant.scales) if weights.type.quant else 1
        bounds = np.clip(sums * scales + bias.array, *op.clamp)
        # A bound that rests on an unknown float is itself unknown, however small the weights.
        return Range(*np.where(abs(bounds) > HUGE**0.5, np.sign(bounds) * HUGE, bounds))
    sums += bias.array
    return Range(*op.requantize(sums.clip(-BIAS_LIMIT, BIAS_LIMIT).astype(np.int64), node.signature).astype(np.float64))


def _constant_channels(node: Node, ranges: dict[Value, Range]) -> Range | None:
    """Which channels stay constant through an operator that mixes none, found by running it."""
    known = [ranges[x].is_constant for x in node.inputs if x in ranges]
    output = node.output.type
    if not known or not all(map(np.any, known)) or not output.rank or not _keeps_channels_apart(node):
        return None
    operands = [x.array if x.is_constant else ranges[x].example(x.type) for x in node.inputs]
    rows = evaluate(node, operands)[0].reshape(-1, output.shape[-1]).astype(np.float64)
    stays = np.all([np.resize(mask, output.shape[-1]) for mask in known], axis=0) & (rows == rows[0]).all(axis=0)
    return Range(*np.where(stays, rows[0], Range.of(output)))


def _keeps_channels_apart(node: Node) -> bool:
    if isinstance(node.op, Reshape):
        return node.output.type.shape[-1] % (node.inputs[0].type.shape or (1,))[-1] == 0
    return is_channelwise(node)


def is_channelwise(node: Node) -> bool:
    """Whether each index of the result's last axis depends only on the same index of the operands."""
    match node.op:
        case Elementwise() | Lookup() | Pool() | Resize():
            return node.output.type.rank > 0
        case Pad(pads=[*_, (0, 0)]):
            return True
        case Slice(steps=[*_, 1], shape=[*_, length]):
            return length == node.inputs[0].type.shape[-1]
        case Reduce(axes=axes):
            return node.output.type.rank - 1 not in (*axes, -1)
    return False

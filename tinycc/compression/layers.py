"""A convolution or a dense layer as matrices of real numbers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tinycc.compiler.fixed_point import dequantize
from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import Conv, Dense
from tinycc.compiler.types import Array
from tinycc.compression.moments import Moments
from tinycc.compression.tracing import replace_nodes, watch
from tinycc.data.dataset import Sample
from tinycc.passes.integer_layers import bias_unit, with_integer_bias
from tinycc.passes.matching import groups

PRUNED_SHARE = 0.4
"""A quantized layer with this share of zeros is taken to have been pruned."""
WIDEST = 1024
"""The solver's time is cubic in a row's length, so longer rows are cut into parts that it takes separately."""


class _Cut(NamedTuple):
    """How a filter of `length` weights is cut into `parts` pieces of `width` weights."""

    length: int
    parts: int
    width: int


@dataclass(frozen=True, eq=False)
class WeightedLayer:
    """A convolution or a dense layer, seen as least-squares problems that can be solved apart.

    Each filter is a row of weights. Each group of a grouped convolution is one problem, and rows longer than `WIDEST`
    are cut into parts that are a problem each. So the weights become an array [problems, filters, inputs]. Parts are
    equally long and a multiple of `unit`, the run of weights that a pruning pattern looks at; zeros fill the last.
    """

    node: Node
    unit: int = 1

    @property
    def weights(self) -> Value:
        return self.node.inputs[1]

    @property
    def size(self) -> int:
        return self.weights.type.size

    @property
    def real_weights(self) -> Array:
        return dequantize(self.weights.array, self.weights.type)

    @property
    def zeros(self) -> Array:
        return np.asarray(self.real_weights == 0)

    @property
    def real_bias(self) -> Array:
        x, weights, bias = self.node.inputs
        return np.asarray(bias.array * bias_unit(x, weights))

    @property
    def held_zeros(self) -> Array:
        """The zeros that must stay: all of them if the layer was pruned, and none if they are chance roundings."""
        zeros = self.zeros
        return np.asarray(zeros & (not self.weights.type.quant or zeros.mean() >= PRUNED_SHARE))

    @cached_property
    def _cut(self) -> _Cut:
        length = math.prod(self.weights.type.shape[1:])
        parts = math.ceil(length / WIDEST)
        return _Cut(length, parts, math.ceil(length / parts / self.unit) * self.unit)

    def matrices(self, array: Array) -> Array:
        """An array shaped like the weights, as the solver takes it."""
        return self._in_parts(array.reshape(groups(self.node), -1, self._cut.length))

    def unpacked(self, matrices: Array) -> Array:
        length, parts, width = self._cut
        rows = matrices.reshape(groups(self.node), parts, -1, width).swapaxes(1, 2).reshape(-1, parts * width)
        return rows[:, :length].reshape(self.weights.type.shape)

    def patches(self, real: Array) -> Array:
        """What each problem's rows multiply, at every position: [problems, positions, inputs]."""
        op, depth, count = self.node.op, self.weights.type.shape[-1], groups(self.node)
        taps = np.stack(list(op.window.taps(np, real, real.shape, 0)), axis=-2) if isinstance(op, Conv) else real
        by_group = taps.reshape(-1, self._cut.length // depth, count, depth).transpose(2, 0, 1, 3)
        return self._in_parts(by_group.reshape(count, -1, self._cut.length))

    def real_input(self, stored: Array) -> Array:
        return dequantize(stored, self.node.inputs[0].type)

    def by_channel(self, sums: Array) -> Array:
        """From one number for each row of each problem, the total for each output channel."""
        return np.asarray(sums.reshape(groups(self.node), self._cut.parts, -1).sum(axis=1).reshape(-1))

    def by_row(self, numbers: Array) -> Array:
        """From one number for each output channel, [problems, outputs, 1]."""
        return numbers.reshape(groups(self.node), -1, 1).repeat(self._cut.parts, axis=0)

    def rebuilt(self, weights: Value, real_bias: Array) -> Node:
        x, _, old = self.node.inputs
        bias = Value.constant(real_bias.astype(np.float32), old.name)
        operands = with_integer_bias(x, weights, bias) if x.type.quant else [x, weights, bias]
        return replace(self.node, inputs=tuple(operands))

    def _in_parts(self, rows: Array) -> Array:
        length, parts, width = self._cut
        if parts * width > length:
            rows = np.pad(rows, ((0, 0), (0, 0), (0, parts * width - length)))
        return rows.reshape(len(rows), -1, parts, width).swapaxes(1, 2).reshape(len(rows) * parts, -1, width)


def layers_of(graph: Graph, unit: int = 1) -> dict[Node, WeightedLayer]:
    return {node: WeightedLayer(node, unit) for node in graph.all_nodes() if isinstance(node.op, Conv | Dense)}


def with_float_weights(node: Node) -> Node:
    """A float layer with its int8 weights dequantized once, not for each sample. Other nodes stay as they are."""
    if not isinstance(node.op, Conv | Dense) or not node.output.type.dtype.is_float:
        return node
    x, _, bias = node.inputs
    return replace(node, inputs=(x, Value.constant(WeightedLayer(node).real_weights), bias))


def quick_to_run(graph: Graph) -> Graph:
    return replace_nodes(graph, {node: with_float_weights(node) for node in graph.all_nodes()})


def measure_inputs(graph: Graph, layers: dict[Node, WeightedLayer], runs: Iterable[Sample]) -> dict[Node, Moments]:
    """The mean and covariance of the inputs of each of `layers` that is in `graph`."""
    moments = {node: Moments() for node in graph.all_nodes() if node in layers}

    def see(node: Node, operands: Sample, results: Sample) -> None:
        if node in moments:
            moments[node].add(layers[node].patches(layers[node].real_input(operands[0])))

    watch(graph, runs, see)
    return moments

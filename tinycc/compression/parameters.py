"""A layer's weights and bias as TensorFlow variables, with its zeros and its rounding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tinycc.compiler.graph import Graph, Node
from tinycc.compiler.namespace import Tensor
from tinycc.compiler.types import Array
from tinycc.compression.grids import INT8_LEVELS, TOP_LEVEL, Grid, levels_in_use
from tinycc.compression.layers import WeightedLayer, layers_of, quick_to_run
from tinycc.compression.options import Compression
from tinycc.compression.simulation import straight_through
from tinycc.compression.sparsity import selector
from tinycc.compression.tracing import watch
from tinycc.data.dataset import Sample
from tinycc.passes.integer_layers import nearest
from tinycc.passes.matching import groups, with_data

LEAST_SPREAD, LEAST_UNIT = 0.2, 0.2
"""Of the layer's usual one, so that a silent input or filter neither races nor stands still."""
FADING = 0.1
"""What a removed weight loses at each choice of zeros. So only a steady pull brings one back."""


class Inputs(NamedTuple):
    """Of the number that each weight multiplies. Both broadcast to the weights' shape."""

    mean: Array
    spread: Array


def layer_inputs(graph: Graph, runs: Sequence[Sample]) -> dict[Node, Inputs]:
    layers = layers_of(graph)
    seen: dict[Node, list[tuple[Array, Array]]] = {node: [] for node in layers}
    by_result = {node.output: node for node in layers}

    def see(quick: Node, operands: Sample, results: Sample) -> None:
        if node := by_result.get(quick.output):
            rows = layers[node].real_input(operands[0]).reshape(-1, operands[0].shape[-1])
            seen[node].append((rows.mean(axis=0), rows.var(axis=0)))

    def summed_up(node: Node) -> Inputs:
        means, variances = np.swapaxes(np.array(seen[node]), 0, 1)
        variance, (outputs, *window, depth) = variances.mean(axis=0) + means.var(axis=0), node.inputs[1].type.shape
        spread = np.sqrt(variance + (LEAST_SPREAD**2 * variance.mean() or 1))
        by_group = (x.reshape(-1, *[1] * len(window), depth) for x in (means.mean(axis=0), spread))
        return Inputs(*(x.repeat(outputs // groups(node), axis=0).astype(np.float32) for x in by_group))

    watch(quick_to_run(graph), runs, see)
    return {node: summed_up(node) for node in layers}


class Parameters:
    """The variables see inputs of mean 0 and spread 1, in units of each filter's typical weight.

    That gives back what the folded batch normalization gave the first training: one learning rate suits them all.
    """

    def __init__(self, layer: WeightedLayer, inputs: Inputs, compression: Compression) -> None:
        self.layer, self._mean, self._spread, self._compression = layer, *inputs, compression
        self._levels, weights = levels_in_use(layer), layer.real_weights
        self._axes = tuple(range(1, weights.ndim))
        kept = ~(layer.zeros if compression.leaves_zeros else layer.held_zeros)
        self._share = 1 - kept.mean()
        sums = np.sqrt(((weights * self._spread) ** 2).sum(self._axes, keepdims=True))
        sums = np.maximum(sums, LEAST_UNIT * sums.mean() + 1e-20)
        self._unit = (sums / np.sqrt(np.maximum(kept.sum(self._axes, keepdims=True), 1)) / self._spread).astype(
            np.float32
        )
        self._bias_unit = sums.reshape(-1)
        self._kept = tf.Variable(kept, dtype=tf.float32, trainable=False)
        self.weights = tf.Variable(weights / self._unit, dtype=tf.float32)
        mean_sums = layer.real_bias + (weights * self._mean).sum(self._axes)
        self.bias = tf.Variable(mean_sums / self._bias_unit, dtype=tf.float32)

    def real(self) -> list[Tensor]:
        """The weights as they would be stored, and the bias. Removed weights learn too, in case they come back."""
        weights = self.weights * self._unit
        stored = weights * self._kept
        if self.layer.weights.type.quant:
            steps, scales = self._rounded(stored)
            stored = steps * scales
        weights = straight_through(weights, stored)
        return [weights, self.bias * self._bias_unit - tf.reduce_sum(weights * self._mean, self._axes)]

    def choose_zeros(self) -> None:
        """As many as before, in the same pattern."""
        layer, weights = self.layer, self.weights.numpy()
        worth = layer.matrices((weights * self._unit * self._spread) ** 2)
        share = min(self._share, self._compression.largest_share)
        kept = layer.unpacked(selector(layer, self._compression, share)(worth))
        self._kept.assign(kept.astype(np.float32))
        self.weights.assign(np.where(kept, weights, weights * (1 - FADING)))

    def node(self) -> Node:
        weights, bias = self.weights.numpy() * self._unit * self._kept.numpy(), self.real()[1].numpy()
        if not (old := self.layer.weights).type.quant:
            return self.layer.rebuilt(with_data(old, weights), bias)
        steps, scales = (np.asarray(x) for x in self._rounded(tf.constant(weights)))
        scales = np.broadcast_to(scales.reshape(-1), len(steps))
        return self.layer.rebuilt(Grid(INT8_LEVELS, scales).constant(steps, old.name), bias)

    def _rounded(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Levels and their scales. Those of 8 bits follow each filter's largest weight; coarse ones stay."""
        type = self.layer.weights.type
        assert type.quant
        scales = type.quant.broadcast(type.rank)[0].astype(np.float32)
        if self._levels is None:
            reach = tf.reduce_max(tf.abs(weights), self._axes, keepdims=True)
            scales = tf.where(reach > 0, reach / TOP_LEVEL, scales)
            return tf.round(weights / scales), scales
        steps = tf.cast(tf.clip_by_value(tf.round(weights / scales), -TOP_LEVEL, TOP_LEVEL), tf.int32)
        return tf.gather(nearest(self._levels, INT8_LEVELS), steps + TOP_LEVEL) * self._kept, scales

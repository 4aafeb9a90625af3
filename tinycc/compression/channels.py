"""Chooses whole channels to prune. Once no layer gives them weight, the exact pipeline removes them."""

import heapq
from typing import NamedTuple

import numpy as np

from tinycc.compiler.graph import Node
from tinycc.compiler.types import Array
from tinycc.compression.layers import WeightedLayer
from tinycc.compression.solver import LeastSquares, Select
from tinycc.compression.sparsity import Sensitivity
from tinycc.errors import TinyccError
from tinycc.passes.dead_channels import KERNEL_CHANNELS, Bundle, find_bundles


class _Removal(NamedTuple):
    cost_per_weight: float
    bundle: int
    channels: int


def _channel_of_input(layer: WeightedLayer, channels: int) -> Array:
    """[problems, 1, inputs]"""
    shape = layer.weights.type.shape
    return layer.matrices(np.broadcast_to(np.arange(shape[-1]) % channels, shape))[:, :1]


def _contributions(layer: WeightedLayer, problem: LeastSquares, channels: int) -> Array:
    """The variance that each input channel adds to a layer's sums."""
    channel = _channel_of_input(layer, channels)
    by_input = (problem.best @ (problem.hessian * (channel == channel.mT)) * problem.best).sum(axis=1)
    return np.bincount(channel.reshape(-1), by_input.reshape(-1), channels)


class _Sizes:
    """Each layer's number of weights as bundles lose channels."""

    def __init__(self, layers: dict[Node, WeightedLayer], bundles: list[Bundle]) -> None:
        self.weights = {node: float(layer.size) for node, layer in layers.items()}
        self.total = sum(self.weights.values())
        self.channels = {bundle: bundle.channels for bundle in bundles}
        makers = {node.output: node for node in layers}
        self._layers = {x: [*x.readers, *(makers[value] for value in x.values if value in makers)] for x in bundles}

    def per_channel(self, bundle: Bundle) -> float:
        return sum(self.weights[node] for node in self._layers[bundle]) / self.channels[bundle]

    def remove(self, bundle: Bundle, count: int) -> None:
        for node in self._layers[bundle]:
            saved = self.weights[node] * count / self.channels[bundle]
            self.weights[node] -= saved
            self.total -= saved
        self.channels[bundle] -= count


def choose_channels(sensitivity: Sensitivity) -> dict[Node, Select]:
    """Those that cost the outputs least for each weight saved, until the model is smaller by the share asked for."""
    layers, gains = sensitivity.layers, sensitivity.gains()
    bundles = [bundle for bundle in find_bundles(sensitivity.graph) if bundle.readers]
    sizes, channels = _Sizes(layers, bundles), {bundle: bundle.channels for bundle in bundles}
    costs = {bundle: np.zeros(channels[bundle]) for bundle in bundles}
    for bundle in bundles:
        for node in bundle.readers:
            costs[bundle] += gains[node] * _contributions(layers[node], sensitivity.problems[node], channels[bundle])
    cheapest_first = {bundle: np.argsort(costs[bundle], kind="stable") for bundle in bundles}
    whole, queue = sizes.total, [_Removal(0.0, index, 0) for index in range(len(bundles))]
    while sizes.total > (1 - sensitivity.compression.share) * whole:
        if not queue:
            raise TinyccError(
                f"pruning channels removes at most {1 - sizes.total / whole:.0%} of this model's weights; "
                "lower --prune, or choose another --prune-pattern"
            )
        removal = heapq.heappop(queue)
        bundle = bundles[removal.bundle]
        sizes.remove(bundle, removal.channels)
        left, step = sizes.channels[bundle], KERNEL_CHANNELS if channels[bundle] % KERNEL_CHANNELS == 0 else 1
        if left > step:
            # The fewer channels are left, the less they can make up for the next.
            cost = costs[bundle][cheapest_first[bundle][-left:][:step]].mean() * channels[bundle] / left
            heapq.heappush(queue, _Removal(cost / sizes.per_channel(bundle), removal.bundle, step))
    return {
        node: _without(layers[node], channels[bundle], cheapest_first[bundle][: -sizes.channels[bundle]])
        for bundle in bundles
        if sizes.channels[bundle] < channels[bundle]
        for node in bundle.readers
    }


def _without(layer: WeightedLayer, channels: int, removed: Array) -> Select:
    kept = ~np.isin(_channel_of_input(layer, channels), removed)
    return lambda worth: np.broadcast_to(kept, worth.shape)

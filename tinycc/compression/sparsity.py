"""Which weights a pattern removes, and how many each layer should lose."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.interpreter import execute
from tinycc.compiler.types import Array
from tinycc.compression.grids import choose_grid
from tinycc.compression.layers import WeightedLayer, measure_inputs
from tinycc.compression.options import BLOCKS, Compression
from tinycc.compression.solver import LeastSquares, Select
from tinycc.compression.tracing import replace_nodes
from tinycc.data.dataset import Sample, real
from tinycc.data.heads import before_probabilities
from tinycc.progress import Progress, tracked

BLOCK = 4
"""The consecutive inputs that block pruning removes together, as the sparse kernels skip them."""
TRIAL_SHARES = np.array([0.25, 0.45, 0.6, 0.72, 0.82, 0.9, 0.95, 0.98])
TRIAL_ROWS = 64
QUICK_STEPS = 12
PROBE_SHARE = 0.8
"""A probe prunes one layer by this much of the share that was asked for."""
MOST_PROBES = 24
PROBE_RUNS = 8
"""A probe runs one sample in this many."""


def pattern_unit(compression: Compression) -> int:
    """The consecutive weights that the pattern looks at together."""
    if compression.group:
        return compression.group[1]
    return BLOCK if compression.prune_pattern == BLOCKS else 1


def selector(layer: WeightedLayer, compression: Compression, share: float) -> Select:
    """Removes `share` of a layer's weights, those worth least, as far as the pattern lets it."""
    is_weight = layer.matrices(np.ones(layer.weights.type.shape, bool))[:, :1]  # As against the padding.

    def select(worth: Array) -> Array:
        runs = (worth * is_weight).reshape(-1, layer.unit)
        if compression.group:
            places = runs.argsort(axis=1, kind="stable").argsort(axis=1)
            runs = np.where(places >= layer.unit - compression.group[0], np.inf, runs)
        elif layer.unit > 1:
            runs = runs.mean(axis=1, keepdims=True).repeat(layer.unit, axis=1)
        worth = runs.reshape(worth.shape)
        candidates = worth[np.broadcast_to(is_weight, worth.shape)]
        count = math.ceil(share * len(candidates))
        threshold = np.partition(candidates, count - 1)[count - 1] if count else -1
        return np.asarray(((worth > threshold) | np.isinf(worth)) & is_weight)

    return select


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """What it costs the model's outputs when each layer is pruned."""

    graph: Graph
    layers: dict[Node, WeightedLayer]
    runs: Sequence[Sample]
    compression: Compression
    progress: Progress

    @cached_property
    def problems(self) -> dict[Node, LeastSquares]:
        runs = tracked(self.runs[: max(len(self.runs) // 2, 1)], "Measuring the layers' inputs", self.progress)
        moments = measure_inputs(self.graph, self.layers, runs)
        return {node: LeastSquares.of(x.matrices(x.real_weights), moments.pop(node)) for node, x in self.layers.items()}

    def gains(self) -> dict[Node, float]:
        """The outputs' squared error for each unit of a layer's own, found by pruning that layer alone.

        In a deep model neighbouring layers are probed together, so that the time stays linear.
        """
        graph, nodes, gains = before_probabilities(self.graph), list(self.layers), dict[Node, float]()
        runs = self.runs[-math.ceil(len(self.runs) / PROBE_RUNS) :]
        original, size = _results(graph, runs), math.ceil(len(nodes) / MOST_PROBES)
        for start in tracked(range(0, len(nodes), size), "Probing each layer", self.progress):
            trials = {node: self._pruned(node) for node in nodes[start : start + size]}
            moved = _results(replace_nodes(graph, {node: new for node, (new, _) in trials.items()}), runs)
            harm = sum(np.mean((a - b) ** 2) / (a.var() or 1) for a, b in zip(original, moved, strict=True))
            gains |= dict.fromkeys(trials, float(harm + 1e-12) / (sum(error for _, error in trials.values()) or 1))
        return gains

    def _pruned(self, node: Node) -> tuple[Node, float]:
        layer, problem = self.layers[node], self.problems[node]
        select = selector(layer, self.compression, self.compression.share * PROBE_SHARE)
        matrices = problem.prune(select, steps=QUICK_STEPS)
        real_weights = layer.unpacked(matrices)
        weights = Value.constant(real_weights)
        if node.inputs[0].type.quant:
            grid = choose_grid(layer, real_weights, real_weights, Compression("int8"))
            weights = grid.constant(grid.nearest(real_weights), "")
        bias = layer.real_bias + layer.by_channel(problem.bias_correction(matrices))
        return layer.rebuilt(weights, bias), problem.error(matrices)

    def spread(self) -> dict[Node, Select]:
        """A share for each layer, such that the next weight to go would cost the same in all of them."""
        gains, segments = self.gains(), []
        shares = np.unique(np.minimum([0, *TRIAL_SHARES], self.compression.largest_share))
        if self.compression.share > shares[-1]:
            shares = np.append(shares, 1)
        for node in tracked(list(self.layers), "Spreading the zeros", self.progress):
            counts = np.diff(shares) * self.layers[node].size
            costs = np.maximum.accumulate(np.diff(self._errors(node, shares)) * gains[node] / counts)
            segments += [(cost, count, node) for cost, count in zip(costs, counts, strict=True)]
        left = self.compression.share * sum(layer.size for layer in self.layers.values())
        removed = dict.fromkeys(self.layers, 0.0)
        for _, count, node in sorted(segments, key=lambda segment: segment[0]):
            removed[node] += min(count, left)
            left -= min(count, left)
        chosen = {node: min(count / self.layers[node].size, 1) for node, count in removed.items() if count}
        return {node: selector(self.layers[node], self.compression, share) for node, share in chosen.items()}

    def _errors(self, node: Node, shares: Array) -> list[float]:
        """A layer's own error at each share, from some of its rows."""
        layer, problem = self.layers[node], self.problems[node]
        stride = math.ceil(problem.best.shape[1] / TRIAL_ROWS)
        errors = [0.0]
        for share in shares[1:]:
            trial = problem.prune(selector(layer, self.compression, share), slice(0, None, stride), QUICK_STEPS)
            errors.append(stride * problem.error(trial))
        return errors


def _results(graph: Graph, runs: Sequence[Sample]) -> list[Array]:
    """Each result of every run, as real numbers."""
    results = [real(execute(graph, dict(zip(graph.sources, run, strict=True))), graph.results) for run in runs]
    return [np.array(column, np.float64) for column in zip(*results, strict=True)]

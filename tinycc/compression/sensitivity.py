"""What it costs a model's outputs when one of its layers loses something."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.types import Array
from tinycc.compression.grids import choose_grid, on_grid
from tinycc.compression.layers import WeightedLayer, layers_of, measure_inputs
from tinycc.compression.options import Compression
from tinycc.compression.solver import LeastSquares, Select
from tinycc.compression.sparsity import channel_of_input, pattern_unit, selector
from tinycc.compression.tracing import replace_nodes, results_of
from tinycc.data.dataset import Sample, real
from tinycc.data.heads import before_probabilities
from tinycc.progress import Progress, tracked

TRIAL_ROWS = 64
QUICK_STEPS = 12
PROBE_SHARE, USUAL_SHARE = 0.8, 0.7
"""A probe prunes one layer by this much of the share that was asked for, or else of the usual one."""
MOST_PROBES = 24
PROBE_RUNS = 8
"""A probe runs one sample in this many."""


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """A layer's *error* is the squared error of its sums. Times its gain, it is that of the outputs."""

    graph: Graph
    runs: Sequence[Sample]
    compression: Compression
    progress: Progress

    @cached_property
    def layers(self) -> dict[Node, WeightedLayer]:
        return layers_of(self.graph, pattern_unit(self.compression))

    @cached_property
    def problems(self) -> dict[Node, LeastSquares]:
        runs = tracked(self.runs[: max(len(self.runs) // 2, 1)], "Measuring the layers' inputs", self.progress)
        moments = measure_inputs(self.graph, self.layers, runs)
        return {node: LeastSquares.of(x.matrices(x.real_weights), moments.pop(node)) for node, x in self.layers.items()}

    @cached_property
    def gains(self) -> dict[Node, float]:
        """Found by pruning each layer alone. In a deep model neighbours go together, so that the time stays linear."""
        graph, nodes, gains = before_probabilities(self.graph), list(self.problems), dict[Node, float]()
        runs = self.runs[-math.ceil(len(self.runs) / PROBE_RUNS) :]
        original, size = _results(graph, runs), math.ceil(len(nodes) / MOST_PROBES)
        for start in tracked(range(0, len(nodes), size), "Probing each layer", self.progress):
            trials = {node: self._pruned(node) for node in nodes[start : start + size]}
            moved = _results(replace_nodes(graph, {node: new for node, (new, _) in trials.items()}), runs)
            harm = sum(np.mean((a - b) ** 2) / (a.var() or 1) for a, b in zip(original, moved, strict=True))
            gains |= dict.fromkeys(trials, float(harm + 1e-12) / (sum(error for _, error in trials.values()) or 1))
        return gains

    def error(self, node: Node, select: Select) -> float:
        """When only the weights that `select` wants remain. It is taken from some of the layer's rows."""
        problem = self.problems[node]
        stride: int = math.ceil(problem.best.shape[1] / TRIAL_ROWS)
        return stride * problem.error(problem.prune(select, slice(0, None, stride), QUICK_STEPS))

    def error_with_zeros(self, node: Node, share: float) -> float:
        return self.error(node, selector(self.layers[node], self.compression, share))

    def error_in_int4(self, node: Node) -> float:
        problem = self.problems[node]
        return problem.error(on_grid(self.layers[node], problem, problem.best, Compression("int4"))[1])

    def channel_variances(self, node: Node, channels: int) -> Array:
        """The variance that each input channel adds to a layer's sums."""
        problem, channel = self.problems[node], channel_of_input(self.layers[node], channels)
        by_input = (problem.best @ (problem.hessian * (channel == channel.mT)) * problem.best).sum(axis=1)
        return np.bincount(channel.reshape(-1), by_input.reshape(-1), channels)

    def _pruned(self, node: Node) -> tuple[Node, float]:
        layer, problem = self.layers[node], self.problems[node]
        select = selector(layer, self.compression, (self.compression.share or USUAL_SHARE) * PROBE_SHARE)
        matrices = problem.prune(select, steps=QUICK_STEPS)
        real_weights = layer.unpacked(matrices)
        weights = Value.constant(real_weights)
        if node.inputs[0].type.quant:
            grid = choose_grid(layer, real_weights, real_weights, Compression("int8"))
            weights = grid.constant(grid.nearest(real_weights), "")
        bias = layer.real_bias + layer.by_channel(problem.bias_correction(matrices))
        return layer.rebuilt(weights, bias), problem.error(matrices)


def _results(graph: Graph, runs: Sequence[Sample]) -> list[Array]:
    """Each result of every run, as real numbers."""
    results = [real(each, graph.results) for each in results_of(graph, runs)]
    return [np.array(column, np.float64) for column in zip(*results, strict=True)]

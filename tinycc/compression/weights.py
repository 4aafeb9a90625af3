"""Prunes and rounds the weights, layer after layer, so that each makes up for the errors of those before it."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.interpreter import evaluate
from tinycc.compiler.operators import Scan
from tinycc.compiler.types import Array
from tinycc.compression.channels import choose_channels
from tinycc.compression.grids import choose_grid
from tinycc.compression.layers import WeightedLayer, layers_of, measure_inputs, with_float_weights
from tinycc.compression.moments import Moments
from tinycc.compression.options import CHANNELS, Compression
from tinycc.compression.solver import LeastSquares, Select
from tinycc.compression.sparsity import Sensitivity, pattern_unit
from tinycc.compression.tracing import replace_nodes
from tinycc.data.dataset import Sample
from tinycc.passes.matching import with_data
from tinycc.progress import Progress, tracked

COARSE_SWEEPS = 2


class _Frontier:
    """Walks through a graph node by node, holding for every run the tensors that later nodes still need."""

    def __init__(self, graph: Graph, runs: Sequence[Sample]) -> None:
        self._count = len(runs)
        self._tensors: dict[Value, Sequence[Array]] = dict(zip(graph.sources, zip(*runs, strict=True), strict=True))
        self._reads = Counter(value for node in graph.nodes for value in node.inputs)

    def of(self, value: Value) -> Sequence[Array]:
        return [value.array] * self._count if value.is_constant else self._tensors[value]

    def advance(self, node: Node) -> None:
        quick = with_float_weights(node)
        results = [evaluate(quick, operands) for operands in zip(*map(self.of, quick.inputs), strict=True)]
        self._tensors.update(zip(node.outputs, zip(*results, strict=True), strict=True))
        self._reads.subtract(node.inputs)
        for value in (*node.inputs, *node.outputs):
            if self._reads[value] <= 0:
                self._tensors.pop(value, None)


@dataclass(frozen=True, eq=False)
class _Fitter:
    layers: dict[Node, WeightedLayer]
    selectors: dict[Node, Select]
    compression: Compression
    in_float: Collection[Node]

    def fit_in_turn(self, graph: Graph, runs: Sequence[Sample], progress: Progress) -> list[Node]:
        original, changed, nodes = _Frontier(graph, runs), _Frontier(graph, runs), []
        for node in tracked(graph.nodes, "Fitting the weights", progress):
            if node in self.layers:
                x = node.inputs[0]
                nodes.append(self._fit(node, _moments(self.layers[node], original.of(x), changed.of(x))))
            elif isinstance(node.op, Scan):
                nodes.append(self._fit_loop(node, changed))
            else:
                nodes.append(node)
            original.advance(node)
            changed.advance(nodes[-1])
        return nodes

    def _fit_loop(self, node: Node, frontier: _Frontier) -> Node:
        """The layers of a loop feed each other, so they are measured together."""
        alone = Graph(list(dict.fromkeys(node.inputs)), [node], list(node.outputs))
        moments = measure_inputs(alone, self.layers, zip(*map(frontier.of, alone.inputs), strict=True))
        return replace_nodes(alone, {inner: self._fit(inner, moments[inner]) for inner in moments}).nodes[0]

    def _fit(self, node: Node, moments: Moments) -> Node:
        layer = self.layers[node]
        problem = LeastSquares.of(layer.matrices(layer.real_weights), moments)
        matrices = self._pruned(layer, problem)
        stays_float = node in self.in_float or self.compression.pinned.get(node.name) == "float"
        if (self.compression.rounds_weights and not stays_float) or layer.weights.type.quant:
            importance = layer.unpacked(np.broadcast_to(problem.variances, matrices.shape))
            grid = choose_grid(layer, layer.unpacked(matrices), importance, self.compression)
            scales, sweeps = layer.by_row(grid.scales), COARSE_SWEEPS if grid.is_coarse else 0
            stored = problem.round(matrices, scales, grid.levels, matrices != 0, sweeps)
            weights, matrices = grid.constant(layer.unpacked(stored), layer.weights.name), stored * scales
        else:
            weights = with_data(layer.weights, layer.unpacked(matrices))
        return layer.rebuilt(weights, layer.real_bias + layer.by_channel(problem.bias_correction(matrices)))

    def _pruned(self, layer: WeightedLayer, problem: LeastSquares) -> Array:
        free = ~layer.matrices(layer.held_zeros)
        if select := self.selectors.get(layer.node):
            return problem.prune(lambda worth: select(worth * free) & free)
        return problem.best if free.all() else problem.prune(lambda worth: free)


def _moments(layer: WeightedLayer, original: Sequence[Array], changed: Sequence[Array]) -> Moments:
    moments = Moments(layer.matrices(layer.real_weights))
    for before, after in zip(map(layer.real_input, original), map(layer.real_input, changed), strict=True):
        moments.add(layer.patches(after), layer.patches(before - after))
    return moments


def fit_weights(
    graph: Graph, compression: Compression, runs: Sequence[Sample], progress: Progress, in_float: Collection[Node] = ()
) -> Graph:
    """Zeros that a pruned model came with stay, and activations keep their types. Layers `in_float` are not rounded."""
    layers = layers_of(graph, pattern_unit(compression))
    selectors: dict[Node, Select] = {}
    if compression.share and layers:
        sensitivity = Sensitivity(graph, layers, runs, compression, progress)
        selectors = choose_channels(sensitivity) if compression.prune_pattern == CHANNELS else sensitivity.spread()
    nodes = _Fitter(layers, selectors, compression, in_float).fit_in_turn(graph, runs, progress)
    return Graph(graph.inputs, nodes, graph.outputs, graph.states)


def rounded_layers(graph: Graph, compression: Compression) -> dict[Node, Node]:
    """Each layer that is not pinned to float, with its weights on the nearest level, which needs no data."""

    def rounded(layer: WeightedLayer) -> Node:
        weights = layer.real_weights
        grid = choose_grid(layer, weights, np.ones_like(weights), compression)
        return layer.rebuilt(grid.constant(grid.nearest(weights), layer.weights.name), layer.real_bias)

    return {node: rounded(x) for node, x in layers_of(graph).items() if compression.pinned.get(node.name) != "float"}

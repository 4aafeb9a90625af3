"""Prunes and rounds the weights, layer after layer, so that each makes up for the errors of those before it."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinycc.compiler.fixed_point import dequantize
from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import Elementwise, Scan
from tinycc.compiler.stacks import StackInterpreter
from tinycc.compiler.types import Array
from tinycc.compression.grids import choose_grid, on_grid
from tinycc.compression.layers import WeightedLayer, layers_of, measure_inputs, with_float_weights
from tinycc.compression.low_rank import factored
from tinycc.compression.moments import Moments
from tinycc.compression.options import Compression
from tinycc.compression.solver import LeastSquares, Select
from tinycc.compression.sparsity import pattern_unit, selector, without_channels
from tinycc.compression.tracing import replace_nodes
from tinycc.data.dataset import Sample
from tinycc.passes.dead_channels import find_bundles
from tinycc.passes.matching import is_clamped, with_data
from tinycc.progress import Progress, tracked

FACTORING_RUNS = 128


class _Frontier:
    """Walks through a graph node by node, holding for every run the tensors that later nodes still need."""

    def __init__(self, graph: Graph, runs: Sequence[Sample]) -> None:
        self._count = len(runs)
        self._tensors = dict(zip(graph.sources, map(np.stack, zip(*runs, strict=True)), strict=True))
        self._reads = Counter(value for node in graph.nodes for value in node.inputs)

    def __contains__(self, value: Value) -> bool:
        return value in self._tensors

    def of(self, value: Value) -> Sequence[Array]:
        return [value.array] * self._count if value.is_constant else list(self._tensors[value])

    def advance(self, node: Node) -> None:
        quick = with_float_weights(node)
        operands = [x.array if x.is_constant else self._tensors[x] for x in quick.inputs]
        self._tensors.update(zip(node.outputs, StackInterpreter(self._count).evaluate(quick, operands), strict=True))
        self._reads.subtract(node.inputs)
        for value in (*node.inputs, *node.outputs):
            if self._reads[value] <= 0:
                self._tensors.pop(value, None)


@dataclass(eq=False)
class _Job:
    """What is to become of one layer."""

    layer: WeightedLayer
    compression: Compression
    zeros: float = 0.0
    channels: Select | None = None
    """It keeps the weights of the input channels that stay."""
    may_round: bool = True

    def fitted(self, moments: Moments) -> Node:
        layer = self.layer
        problem = LeastSquares.of(layer.matrices(layer.real_weights), moments)
        matrices = self._pruned(problem)
        if (self.compression.rounds_weights and self.may_round) or layer.weights.type.quant:
            weights, matrices = on_grid(layer, problem, matrices, self.compression)
        else:
            weights = with_data(layer.weights, layer.unpacked(matrices))
        return layer.rebuilt(weights, layer.real_bias + layer.by_channel(problem.bias_correction(matrices)))

    def _pruned(self, problem: LeastSquares) -> Array:
        free, share = ~self.layer.matrices(self.layer.held_zeros), self.zeros
        if self.channels:
            kept = self.channels(problem.best)
            free, share = free & kept, share and 1 - (1 - share) * kept.mean()
        if share:
            select = selector(self.layer, self.compression, share)
            return problem.prune(lambda worth: select(worth * free) & free)
        return problem.best if free.all() else problem.prune(lambda worth: free)


def fit_weights(
    graph: Graph, compression: Compression, runs: Sequence[Sample], progress: Progress, in_float: Collection[Node] = ()
) -> Graph:
    """Makes `compression.cuts`. Zeros that a pruned model came with stay, and activations keep their types.

    Layers `in_float` are not rounded. Channels that are cut are left with no weight, for a pass to remove.
    """
    graph, jobs = _jobs(graph, compression, runs, in_float)
    original, changed, nodes, readers = _Frontier(graph, runs), _Frontier(graph, runs), [], graph.consumers()
    for node in tracked(graph.nodes, "Fitting the weights", progress):
        if node in jobs:
            nodes.append(jobs[node].fitted(_moments(jobs[node].layer, readers[node.output], original, changed)))
        elif isinstance(node.op, Scan):
            nodes.append(_fitted_loop(node, jobs, changed))
        else:
            nodes.append(node)
        original.advance(node)
        changed.advance(nodes[-1])
    return Graph(graph.inputs, nodes, graph.outputs, graph.states)


def _jobs(
    graph: Graph, compression: Compression, runs: Sequence[Sample], in_float: Collection[Node]
) -> tuple[Graph, dict[Node, _Job]]:
    """The graph with two layers in place of each that is factored, and a job for each of its layers."""
    layers, cuts = layers_of(graph, pattern_unit(compression)), compression.cuts
    jobs = {
        node: _Job(layer, compression, may_round=node not in in_float and compression.pinned.get(node.name) != "float")
        for node, layer in layers.items()
    }
    bundles, nodes, factors = find_bundles(graph), list(layers), dict[Node, tuple[Node, Node]]()
    for index, removed in cuts.channels:
        for node in bundles[index].readers:
            jobs[node].channels = without_channels(layers[node], bundles[index].channels, np.array(removed))
    to_factor = {nodes[cut.layer]: layers[nodes[cut.layer]] for cut in cuts.layers if cut.rank}
    moments = measure_inputs(graph, to_factor, runs[:FACTORING_RUNS] if to_factor else ())
    for cut in cuts.layers:
        job = jobs[node := nodes[cut.layer]]
        job.zeros, layer = cut.zeros, job.layer
        if cut.rank:
            problem = LeastSquares.of(layer.matrices(layer.real_weights), moments.pop(node))
            first, second = factors[node] = factored(layer, problem)
            widening, channels = WeightedLayer(second), len(layer.real_bias)
            lowest = without_channels(widening, channels, np.arange(cut.rank, channels))
            jobs[second] = replace(job, layer=widening, channels=lowest)
            jobs[first] = job = replace(jobs.pop(node), layer=replace(layer, node=first))
        if cut.int4:
            job.compression = replace(compression, quantize="int4")
    return replace(graph, nodes=[part for node in graph.nodes for part in factors.get(node, [node])]), jobs


def _fitted_loop(node: Node, jobs: dict[Node, _Job], frontier: _Frontier) -> Node:
    """The layers of a loop feed each other, so they are measured together."""
    alone = Graph(list(dict.fromkeys(node.inputs)), [node], list(node.outputs))
    layers = {inner: job.layer for inner, job in jobs.items()}
    moments = measure_inputs(alone, layers, zip(*map(frontier.of, alone.inputs), strict=True))
    return replace_nodes(alone, {inner: jobs[inner].fitted(moments[inner]) for inner in moments}).nodes[0]


def _moments(layer: WeightedLayer, readers: Sequence[Node], original: _Frontier, changed: _Frontier) -> Moments:
    weights, x = layer.matrices(layer.real_weights), layer.node.inputs[0]
    shortcut = _shortcut(layer.node, readers, original) if len(weights) == 1 else None
    moments, debts = Moments(weights), None
    for run, pair in enumerate(zip(original.of(x), changed.of(x), strict=True)):
        before, after = map(layer.real_input, pair)
        if shortcut:
            wanted, found = (dequantize(each.of(shortcut)[run], shortcut.type) for each in (original, changed))
            debts = (wanted - found).reshape(1, -1, weights.shape[1])
        moments.add(layer.patches(after), layer.patches(before - after), debts)
    return moments


def _shortcut(node: Node, readers: Sequence[Node], known: _Frontier) -> Value | None:
    """The tensor that the layer's result is added to, whose errors the layer can then make up for as well."""
    match readers:
        case [Node(op=Elementwise(function="add"), inputs=operands)] if not is_clamped(node):
            return next((x for x in operands if x in known and x.type.shape == node.output.type.shape), None)
    return None


def rounded_layers(graph: Graph, compression: Compression) -> dict[Node, Node]:
    """Each layer that is not pinned to float, with its weights on the nearest level, which needs no data."""

    def rounded(layer: WeightedLayer) -> Node:
        weights = layer.real_weights
        grid = choose_grid(layer, weights, np.ones_like(weights), compression)
        return layer.rebuilt(grid.constant(grid.nearest(weights), layer.weights.name), layer.real_bias)

    return {node: rounded(x) for node, x in layers_of(graph).items() if compression.pinned.get(node.name) != "float"}

"""Runs a graph on samples while watching its nodes, those inside loops too."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.interpreter import Interpreter, Observer, effort, execute
from tinycc.compiler.namespace import Namespace, Tensor
from tinycc.compiler.operators import Operator, Scan, Signature
from tinycc.compiler.pass_manager import map_bodies
from tinycc.compiler.types import Array
from tinycc.data.dataset import Dataset, Sample, as_sampled, is_streaming, real, stored
from tinycc.passes.order_operators import live_bytes

Compute = Callable[[Operator, Sequence[Tensor]], list[Tensor]]
Around = Callable[[Node, Sequence[Tensor], Compute], list[Tensor]]
"""Gives a node's results from its operands, for which it may call `compute(node.op, operands)`."""

CALIBRATION_EFFORT = 8_000_000_000
CALIBRATION_BYTES = 250 << 20
FEWEST_SAMPLES, MOST_SAMPLES = 32, 4096


def replace_nodes(graph: Graph, changed: dict[Node, Node]) -> Graph:
    """Each new node has the results of the old one."""
    graph = map_bodies(graph, lambda body: replace_nodes(body, changed))
    nodes = [changed.get(node, node) for node in graph.nodes]
    return graph if nodes == graph.nodes else replace(graph, nodes=nodes)


@dataclass(frozen=True)
class _Intercepted(Operator):
    node: Node
    around: Around

    def evaluate_all(self, xp: Namespace, operands: Sequence[Tensor], signature: Signature) -> list[Tensor]:
        return self.around(self.node, operands, lambda op, given: op.evaluate_all(xp, given, signature))


def intercept(graph: Graph, around: Around, retype: Callable[[Value], Value] = lambda value: value) -> Graph:
    """A graph, only for running, in which `around` computes each node but the loops, and values are `retype`d."""
    retype = cache(retype)

    def copy(node: Node) -> Node:
        op: Operator = _Intercepted(node, around)
        if isinstance(node.op, Scan):
            op = replace(node.op, body=intercept(node.op.body, around, retype))
        return Node(op, tuple(map(retype, node.inputs)), tuple(map(retype, node.outputs)))

    return Graph(list(map(retype, graph.sources)), list(map(copy, graph.nodes)), list(map(retype, graph.results)))


def watch(graph: Graph, runs: Iterable[Sample], see: Callable[[Node, Sequence[Array], list[Array]], None]) -> None:
    """Show `see` the operands and the results of each node. A run holds an array for each of the graph's sources."""

    def around(node: Node, operands: Sequence[Array], compute: Compute) -> list[Array]:
        results = compute(node.op, operands)
        see(node, operands, results)
        return results

    watched = intercept(graph, around)
    for run in runs:
        execute(watched, dict(zip(graph.sources, run, strict=True)))


def affordable_samples(graph: Graph, patience: int = 1) -> int:
    """As many as calibration can run in seconds, times `patience`, and hold in memory, however many the user has."""
    held = max(live_bytes(graph, graph.nodes), default=0) + sum(value.type.nbytes for value in graph.sources)
    run_effort = sum(map(effort, graph.nodes))
    affordable = min(patience * CALIBRATION_EFFORT // max(run_effort, 1), CALIBRATION_BYTES // max(held, 1))
    return min(max(affordable, FEWEST_SAMPLES), MOST_SAMPLES)


def independent_runs(graph: Graph, data: Dataset) -> list[Sample]:
    """The sources of each run: a sample, then the states that the samples before it left."""
    interpreter, runs, streams = Interpreter(graph), list[Sample](), is_streaming(graph)
    for sample in data:
        inputs = stored(sample, graph.inputs)
        runs.append([*inputs, *interpreter.states])
        if streams:
            interpreter.run(inputs)
    return runs


def outputs_of(graph: Graph, observe: Observer | None = None) -> Callable[[Sample], list[Array]]:
    """A function from a run, in the types of the graph's sources, to its real outputs."""

    def outputs(run: Sample) -> list[Array]:
        results = execute(graph, dict(zip(graph.sources, run, strict=True)), observe=observe)
        return real(results[: len(graph.outputs)], graph.outputs)

    return outputs


def predictions(graph: Graph, samples: Iterable[Sample]) -> Iterator[list[Array]]:
    """The real outputs for each sample in turn."""
    interpreter = Interpreter(as_sampled(graph))
    return (real(interpreter.run(stored(sample, graph.inputs)), graph.outputs) for sample in samples)

"""Runs a graph on samples while watching its nodes, those inside loops too."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from tinycc.compiler.graph import Graph, Node
from tinycc.compiler.interpreter import Interpreter, Observer, effort
from tinycc.compiler.pass_manager import map_bodies
from tinycc.compiler.stacks import StackInterpreter, Watcher
from tinycc.compiler.types import Array
from tinycc.data.dataset import Dataset, Sample, is_streaming, real, stored
from tinycc.passes.order_operators import live_bytes

CALIBRATION_EFFORT = 8_000_000_000
CALIBRATION_BYTES = 250 << 20
FEWEST_SAMPLES, MOST_SAMPLES = 32, 4096
STACK_BYTES, MOST_STACKED = 64 << 20, 64


def replace_nodes(graph: Graph, changed: dict[Node, Node]) -> Graph:
    """Each new node has the results of the old one."""
    graph = map_bodies(graph, lambda body: replace_nodes(body, changed))
    nodes = [changed.get(node, node) for node in graph.nodes]
    return graph if nodes == graph.nodes else replace(graph, nodes=nodes)


def results_of(
    graph: Graph, runs: Iterable[Sample], observe: Observer | None = None, see: Watcher | None = None
) -> Iterator[list[Array]]:
    """For each run, which holds an array for each of the graph's sources. `observe` is shown stacks of runs."""
    runs, count = iter(runs), min(max(STACK_BYTES // _held_bytes(graph), 1), MOST_STACKED)
    while some := list(islice(runs, count)):
        sources = [np.stack(column) for column in zip(*some, strict=True)]
        stacks = StackInterpreter(len(some), see).execute(graph, sources, observe)
        yield from ([np.array(stack[index]) for stack in stacks] for index in range(len(some)))


def watch(graph: Graph, runs: Iterable[Sample], see: Watcher) -> None:
    """Show `see` the operands and the results of each node."""
    deque(results_of(graph, runs, see=see), maxlen=0)


def _held_bytes(graph: Graph) -> int:
    """The most that one run's tensors take at a time."""
    return max(max(live_bytes(graph, graph.nodes), default=0) + sum(x.type.nbytes for x in graph.sources), 1)


def affordable_samples(graph: Graph, patience: int = 1) -> int:
    """As many as calibration can run in seconds, times `patience`, and hold in memory, however many the user has."""
    run_effort = sum(map(effort, graph.nodes))
    affordable = min(patience * CALIBRATION_EFFORT // max(run_effort, 1), CALIBRATION_BYTES // _held_bytes(graph))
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


def outputs_of(graph: Graph, observe: Observer | None = None) -> Callable[[Iterable[Sample]], Iterator[list[Array]]]:
    """A function from runs, in the types of the graph's sources, to the real outputs of each."""
    count = len(graph.outputs)
    return lambda runs: (real(results[:count], graph.outputs) for results in results_of(graph, runs, observe))


def predictions(graph: Graph, samples: Iterable[Sample]) -> Iterator[list[Array]]:
    """The real outputs for each sample in turn."""
    inputs = (stored(sample, graph.inputs) for sample in samples)
    if is_streaming(graph):
        return (real(outputs, graph.outputs) for outputs in map(Interpreter(graph).run, inputs))
    return outputs_of(graph)([*each, *(state.initial for state in graph.states)] for each in inputs)

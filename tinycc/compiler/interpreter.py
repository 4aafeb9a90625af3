"""Runs a graph in NumPy. It is the oracle that generated code is held to."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.namespace import NUMPY, Namespace, Tensor
from tinycc.compiler.operators import Pool, Scan
from tinycc.compiler.types import Array

Observer = Callable[[Value, Tensor], Tensor]
"""Sees each operand that is given and each result, and returns what later nodes should read in its place."""

Evaluator = Callable[[Node, Sequence[Tensor], Namespace], list[Tensor]]
"""`evaluate`, or something that gives the same results."""

NODE_EFFORT, ELEMENT_EFFORT = 100_000, 30
"""What starting a node costs, and each element that it makes or pools, in MACs."""


def effort(node: Node) -> int:
    """About how long `evaluate` takes, in MACs, of which it does a few billion a second."""
    if isinstance(node.op, Scan):
        return node.op.length * (NODE_EFFORT + sum(map(effort, node.op.body.nodes)))
    taps = math.prod(node.op.window.size) if isinstance(node.op, Pool) else 1
    return NODE_EFFORT + ELEMENT_EFFORT * taps * node.output.type.size + node.macs


def evaluate(node: Node, operands: Sequence[Tensor], xp: Namespace = NUMPY) -> list[Tensor]:
    with np.errstate(all="ignore"):
        results = node.op.evaluate_all(xp, operands, node.signature)
    return [xp.cast(result, value.type.dtype) for result, value in zip(results, node.outputs, strict=True)]


def execute(
    graph: Graph,
    given: Mapping[Value, Tensor],
    xp: Namespace = NUMPY,
    observe: Observer | None = None,
    evaluator: Evaluator = evaluate,
) -> list[Tensor]:
    """The graph's `results`, from a tensor for each of its `sources`. `given` may also override constants."""
    live: dict[Value, Tensor] = {}
    uses_left = Counter([*(value for node in graph.nodes for value in node.inputs), *graph.results])

    def store(value: Value, tensor: Tensor) -> None:
        live[value] = observe(value, tensor) if observe else tensor

    def take(value: Value) -> Tensor:
        uses_left[value] -= 1
        if value not in live:
            return value.array
        return live[value] if uses_left[value] else live.pop(value)

    for value, tensor in given.items():
        store(value, tensor)
    for node in graph.nodes:
        for value, tensor in zip(node.outputs, evaluator(node, [take(x) for x in node.inputs], xp), strict=True):
            store(value, tensor)
    return [take(value) for value in graph.results]


class Interpreter:
    """Runs one sample after another, carrying the graph's states from each to the next."""

    def __init__(self, graph: Graph, evaluator: Evaluator = evaluate) -> None:
        self.graph = graph
        self.evaluator = evaluator
        self.states = [state.initial for state in graph.states]

    def run(self, inputs: Sequence[Array], observe: Observer | None = None) -> list[Array]:
        given = dict(zip(self.graph.sources, [*inputs, *self.states], strict=True))
        results = execute(self.graph, given, observe=observe, evaluator=self.evaluator)
        count = len(self.graph.outputs)
        self.states = results[count:]
        return results[:count]

    def trace(self, inputs: Sequence[Array]) -> dict[Value, Array]:
        """Run one sample and return every tensor that is not a constant."""
        tensors: dict[Value, Array] = {}
        self.run(inputs, tensors.setdefault)
        return tensors

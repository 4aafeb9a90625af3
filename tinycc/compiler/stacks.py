"""Interprets many runs at once. On small tensors, as in a recurrence, NumPy's time goes into starting each node.

A *stack* is a tensor with one more axis in front, over the runs. Constants are not stacked.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.interpreter import Observer, evaluate, execute
from tinycc.compiler.namespace import Namespace
from tinycc.compiler.operators import Concat, Conv, Dense, Elementwise, Lookup, Operator, Pool, Reshape, Scan, Slice
from tinycc.compiler.types import Array, Shape

Watcher = Callable[[Node, Sequence[Array], list[Array]], None]
"""Sees a node's operands and results. They may hold several runs, one after another in the leading axes."""

PIECE_ELEMENTS = 1 << 15
"""A node takes only so much of a stack at a time, which keeps its temporaries in the cache."""


class StackInterpreter:
    def __init__(self, count: int, see: Watcher | None = None) -> None:
        """For stacks of `count` runs. `see` is shown all nodes but the loops, and those inside them."""
        self._count, self._see, self._pieces = count, see, cache(self._cut)

    def execute(self, graph: Graph, sources: Sequence[Array], observe: Observer | None = None) -> list[Array]:
        """The stacks of the graph's results."""
        given = dict(zip(graph.sources, sources, strict=True))
        return self._stacked(graph.results, execute(graph, given, observe=observe, evaluator=self.evaluate))

    def evaluate(self, node: Node, operands: Sequence[Array], xp: Namespace = np) -> list[Array]:
        if isinstance(node.op, Scan):
            return self._loop(node.op, self._stacked(node.inputs, operands))
        made = []
        for runs, twin in self._pieces(node):
            pairs = zip(twin.inputs, operands, strict=True)
            given = [array if x.is_constant else array[runs].reshape(x.type.shape) for x, array in pairs]
            (result,) = results = evaluate(twin, given)
            if self._see:
                self._see(node, given, results)
            made.append(result.reshape(runs.stop - runs.start, *node.output.type.shape))
        return [np.concatenate(made) if len(made) > 1 else made[0]]

    def _cut(self, node: Node) -> list[tuple[slice, Node]]:
        """Ranges of runs, each with a node that computes them."""
        largest = max(x.type.size for x in (node.output, *node.inputs) if not x.is_constant)
        step = max(PIECE_ELEMENTS // max(largest, 1), 1) if _takes_stacks(node) else 1
        ranges = [slice(start, min(start + step, self._count)) for start in range(0, self._count, step)]
        return [(runs, _over_runs(node, runs.stop - runs.start)) for runs in ranges]

    def _loop(self, op: Scan, operands: Sequence[Array]) -> list[Array]:
        by_step = [x.swapaxes(0, 1) if op.is_sequence(index) else x for index, x in enumerate(operands)]
        results = op.iterate(np, by_step, lambda given: self.execute(op.body, given))
        return [*results[: op.carried], *(x.swapaxes(0, 1) for x in results[op.carried :])]

    def _stacked(self, values: Sequence[Value], arrays: Sequence[Array]) -> list[Array]:
        pairs = zip(values, arrays, strict=True)
        return [np.broadcast_to(array, (self._count, *x.type.shape)) if x.is_constant else array for x, array in pairs]


def _takes_stacks(node: Node) -> bool:
    computed = [x for x in node.inputs if not x.is_constant]
    if not computed or any(x.type.quant and x.type.quant.axis is not None for x in computed):
        return False
    if isinstance(node.op, Concat):
        return len(computed) == len(node.inputs)
    return isinstance(node.op, Conv | Dense | Elementwise | Lookup | Pool | Reshape | Slice)


def _over_runs(node: Node, count: int) -> Node:
    if count == 1:
        return node

    def stacked_shape(shape: Shape) -> Shape:
        if isinstance(node.op, Conv | Pool):
            return (count * shape[0], *shape[1:])
        broadcast_axes = node.output.type.rank - len(shape) if isinstance(node.op, Elementwise) else 0
        return (count, *[1] * broadcast_axes, *shape)

    def stacked(x: Value) -> Value:
        return x if x.is_constant else Value(x.name, x.type.with_shape(stacked_shape(x.type.shape)))

    op: Operator = node.op
    match op:
        case Reshape():
            op = Reshape((count, *op.shape))
        case Slice():
            op = Slice((0, *op.starts), (count, *op.shape), (1, *op.steps))
        case Concat():
            op = Concat(op.axis + 1)
    return replace(node, op=op, inputs=tuple(map(stacked, node.inputs)), outputs=(stacked(node.output),))

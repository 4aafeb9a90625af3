"""Runs named passes in order, into loop bodies too, and verifies what each one changes."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from tinycc.compiler.graph import Graph, Node
from tinycc.compiler.operators import Scan
from tinycc.compiler.verifier import verify
from tinycc.errors import ModelError

Dump = Callable[[str, Graph], None]
"""Sees the name of each stage and the graph after it."""


@dataclass(frozen=True)
class Pass:
    """A change to a graph, whose docstring is its contract.

    No pass mutates its input, and ports keep their order, names and types. A `Value` that is in both the input and the
    result holds the same numbers in both, to within float rounding.
    """

    name: ClassVar[str]

    def run(self, graph: Graph) -> Graph:
        """The changed graph, or `graph` itself if there is nothing to change. Loop bodies are left alone."""
        raise NotImplementedError

    def __call__(self, graph: Graph) -> Graph:
        return self.run(map_bodies(graph, self))


def map_bodies(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    """`graph` with the body of each of its own loops changed; itself, if none was."""

    def visit(node: Node) -> Node:
        if not isinstance(node.op, Scan) or (body := change(node.op.body)) is node.op.body:
            return node
        return replace(node, op=replace(node.op, body=body))

    nodes = list(map(visit, graph.nodes))
    return graph if nodes == graph.nodes else replace(graph, nodes=nodes)


def run_passes(graph: Graph, passes: Iterable[Pass], dump: Dump | None = None, skip: Collection[str] = ()) -> Graph:
    for step in passes:
        if step.name in skip:
            continue
        try:
            # Constants may be infinite or NaN, which passes carry through as the model would.
            with np.errstate(all="ignore"):
                result = step(graph)
            if result is not graph:
                verify(result)
        except ModelError as error:
            raise ModelError(f"in the pass {step.name}: {error}") from None
        graph = result
        if dump:
            dump(step.name, graph)
    return graph

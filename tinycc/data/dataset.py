"""Samples for a model, read one at a time so that memory does not grow with their number."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinycc.compiler.fixed_point import dequantize, quantize
from tinycc.compiler.graph import Graph, Value
from tinycc.compiler.operators import Reshape, Scan
from tinycc.compiler.types import Array

Sample = Sequence[Array]
"""An array for each input, in its shape."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """`read(row)` gives real values, whatever the ports' types, and `labels[row]` is that row's label as given."""

    name: str
    read: Callable[[int], Sample]
    rows: Array
    labels: Array | None = None
    class_names: tuple[str, ...] = ()
    true_boxes: Callable[[int], Array] | None = None
    """For a detector: a row's objects, each as its class, x, y, width and height."""
    recordings: Array | None = None
    """For sound that a streaming model hears: the number of each row's file."""

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Sample]:
        return map(self.read, self.rows)

    def __getitem__(self, part: slice | Array) -> "Dataset":
        return replace(self, rows=self.rows[part])

    def shuffled(self, graph: Graph, seed: int = 0) -> "Dataset":
        """Files are often sorted by class. But for a streaming model the samples are one sequence, and stay so."""
        return self if is_streaming(graph) else self[np.random.default_rng(seed).permutation(len(self))]


def is_streaming(graph: Graph) -> bool:
    """Whether a sample continues the one before. Not so if the state only starts loops over whole sequences."""
    if not graph.states:
        return False
    readers, pending = graph.consumers(), [state.value for state in graph.states]
    while pending:
        for node in readers[pending.pop()]:
            if isinstance(node.op, Reshape):
                pending.append(node.output)
            elif not isinstance(node.op, Scan) or node.op.length == 1:
                return True
    return False


def as_sampled(graph: Graph) -> Graph:
    """The graph as a data set drives it: unless it is streaming, each sample starts from the initial state."""
    return graph if is_streaming(graph) else replace(graph, states=[replace(x, update=x.value) for x in graph.states])


def stored(sample: Sample, ports: Sequence[Value]) -> list[Array]:
    return [quantize(real, port.type) for real, port in zip(sample, ports, strict=True)]


def real(arrays: Sequence[Array], ports: Sequence[Value]) -> list[Array]:
    """Plain integers stay as they are."""
    return [dequantize(x, port.type) if port.type.quant else x for x, port in zip(arrays, ports, strict=True)]

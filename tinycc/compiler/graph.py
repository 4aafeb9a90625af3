"""A model as SSA values and the nodes that compute them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tinycc.compiler.operators.base import Operator, Signature
from tinycc.compiler.operators.scan import Scan
from tinycc.compiler.types import Array, DType, Quantization, TensorType


@dataclass(eq=False)
class Value:
    """A tensor, defined once. Its name is the user's text and need not be unique. Constants carry `data`."""

    name: str
    type: TensorType
    data: Array | None = field(default=None, repr=False)

    @classmethod
    def constant(cls, data: Array, name: str = "", quant: Quantization | None = None) -> "Value":
        data = np.asarray(data)
        return cls(name, TensorType(data.shape, DType(data.dtype.name), quant), data)

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def array(self) -> Array:
        """The data of a value known to be constant."""
        assert self.data is not None, f"{self.name} is not a constant"
        return self.data


@dataclass(eq=False)
class Node:
    op: Operator
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def name(self) -> str:
        return self.output.name

    @property
    def short_name(self) -> str:
        """TFLite's converter joins the names of all that it fused with semicolons. This is the first."""
        return self.name.split(";")[0]

    @property
    def signature(self) -> Signature:
        return Signature(tuple(value.type for value in self.inputs), tuple(value.type for value in self.outputs))

    @property
    def macs(self) -> int:
        return self.op.macs(self.signature)


@dataclass(eq=False)
class State:
    """A tensor that survives between runs: `value` is `initial` in the first run, then the last run's `update`."""

    value: Value
    initial: Array = field(repr=False)
    update: Value


@dataclass(eq=False)
class Graph:
    """Nodes are in an order in which they can run."""

    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    states: list[State] = field(default_factory=list)
    simulates_quantization: bool = False
    """Whether float operators between a dequantize and a quantize stand for integer ones. In TFLite they do not."""

    @property
    def sources(self) -> list[Value]:
        """What a run is given."""
        return [*self.inputs, *(state.value for state in self.states)]

    @property
    def results(self) -> list[Value]:
        """What a run must leave behind."""
        return [*self.outputs, *(state.update for state in self.states)]

    @property
    def macs(self) -> int:
        return sum(node.macs for node in self.nodes)

    def all_nodes(self) -> Iterator[Node]:
        """Those inside loops too, each before its loop."""
        for node in self.nodes:
            if isinstance(node.op, Scan):
                yield from node.op.body.all_nodes()
            yield node

    def producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    def consumers(self) -> defaultdict[Value, list[Node]]:
        """The nodes that read each value, once for every operand."""
        consumers = defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                consumers[value].append(node)
        return consumers

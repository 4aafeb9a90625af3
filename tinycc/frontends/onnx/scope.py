"""Walks an ONNX graph, lowering each node and gathering those that cannot be lowered."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from onnx import GraphProto, NodeProto

from tinycc.compiler import limits
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.errors import ModelError
from tinycc.frontends.importing import UnsupportedLayers
from tinycc.frontends.onnx.layer import Layer, Lowering, Operand
from tinycc.frontends.onnx.nodes import kind_of, running_order


class Unavailable(Exception):
    """A tensor has no value, because a layer before it was refused."""


@contextmanager
def _refusing_malformed() -> Iterator[None]:
    """Reports as a fault of the model what Python raises on operands and attributes that do not fit together."""
    try:
        yield
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"it is malformed ({error})") from None


@dataclass
class Shared:
    """What all the scopes of one model have in common."""

    lowerings: Mapping[str, Lowering]
    opset: int
    unread_ports: set[Value]
    """The model's inputs that no operator has read yet, whose types may therefore still be given a scale."""
    unsupported: UnsupportedLayers = field(default_factory=UnsupportedLayers)
    constant_bytes: int = 0


@dataclass
class Scope:
    """The tensors of a graph, branch or loop body. `outer` finds those that it does not define."""

    shared: Shared
    builder: Builder
    outer: Callable[[str], Operand] | None = None
    depth: int = 0
    tensors: dict[str, Operand | None] = field(default_factory=dict)
    """A tensor is None if a layer before it was refused."""

    def find(self, name: str) -> Operand:
        if name not in self.tensors:
            if not self.outer:
                raise ModelError(f"nothing computes the tensor {name!r}")
            self.tensors[name] = self.outer(name)
        if operand := self.tensors[name]:
            return operand
        raise Unavailable

    def nested(self, builder: Builder, outer: Callable[[str], Operand] | None = None) -> "Scope":
        limits.check_limit("the nesting of branches and loops", self.depth + 1, limits.NESTING)
        return Scope(self.shared, builder, outer, self.depth + 1)

    def run(self, graph: GraphProto, inputs: Mapping[str, Operand]) -> list[Operand]:
        require(not graph.sparse_initializer, "sparse initializers are not supported; export them as dense tensors")
        for tensor in graph.initializer:
            with self._recording("Initializer", str(tensor.name), [tensor.name]):
                self._define(tensor.name, Operand.of_tensor(tensor))
        self.tensors.update(inputs)
        for node in running_order(graph):
            with self._recording(kind_of(node), str(node.name or next(iter(node.output), "")), node.output):
                self._lower(node)
        return [self.find(output.name) for output in graph.output]

    @contextmanager
    def _recording(self, kind: str, name: str, outputs: Sequence[str]) -> Iterator[None]:
        """A refusal is noted and the walk goes on, to find the others, unless the constants have outgrown the limit."""
        try:
            with _refusing_malformed():
                yield
        except (ModelError, Unavailable) as error:
            if isinstance(error, ModelError):
                self.shared.unsupported.add(f"{kind} ({error})", name)
            self.tensors.update(dict.fromkeys(outputs))
        limits.check_limit("the size in bytes of the constants", self.shared.constant_bytes, limits.UNPACKED_BYTES)

    def _lower(self, node: NodeProto) -> None:
        kind, names = kind_of(node), list(node.output)
        require(kind in self.shared.lowerings, "there is no such operator in tinycc")
        self.builder.layer_name = str(names[0] if len(names) == 1 else f"{node.name or next(filter(None, names), '')}/")
        first_new = len(self.builder.graph.nodes)
        results = self._results(kind, node)
        new_nodes = self.builder.graph.nodes[first_new:]
        self.shared.unread_ports.difference_update(value for new in new_nodes for value in new.inputs)
        new_values = {value for new in new_nodes for value in new.outputs}
        for name, result in zip(names, results, strict=False):
            if name and result.value in new_values:
                result.value.name = str(name)
            self._define(name, result)
        for name in filter(None, names[len(results) :]):  # No harm is done unless it is read.
            self.shared.unsupported.add(f"{kind} (only its first {len(results)} outputs are supported)", str(name))
            self.tensors[name] = None

    def _results(self, kind: str, node: NodeProto) -> list[Operand]:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        layer = Layer(self, [self.find(name) if name else None for name in node.input], attributes, node.output)
        layer.discard("consumed_inputs")  # A hint of opset 1, on which inputs may be overwritten.
        made = self.shared.lowerings[kind](layer)
        require(not attributes, f"its attribute {next(iter(attributes), '')!r} is not supported")
        return list(map(Operand.of, made if isinstance(made, Sequence) else [made]))

    def _define(self, name: str, operand: Operand) -> None:
        value = operand.value
        if value.is_constant:
            self.shared.constant_bytes += value.type.nbytes
            operand = replace(operand, value=replace(value, name=str(name)))
        self.tensors[name] = operand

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

DEFAULT_DOMAINS = ("", "ai.onnx")


class Unavailable(Exception):
    """A tensor has no value, because a layer before it was refused."""


@contextmanager
def refusing_malformed() -> Iterator[None]:
    """Reports as a fault of the model what Python raises on operands and attributes that do not fit together."""
    try:
        yield
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"it is malformed ({error})") from None


@dataclass
class Session:
    """What all the scopes of one model share."""

    lowerings: Mapping[str, Lowering]
    opset: int
    unsupported: UnsupportedLayers = field(default_factory=UnsupportedLayers)
    constant_bytes: int = 0


@dataclass
class Scope:
    """The tensors of a graph, branch or loop body. `outer` finds those that it does not define."""

    session: Session
    builder: Builder
    outer: Callable[[str], Operand] | None = None
    depth: int = 0
    tensors: dict[str, Operand | None] = field(default_factory=dict)

    def find(self, name: str) -> Operand:
        if name not in self.tensors:
            require(self.outer, f"tensor {name!r} is read before it is computed")
            assert self.outer
            self.tensors[name] = self.outer(name)
        if operand := self.tensors[name]:
            return operand
        raise Unavailable

    def is_unread_port(self, value: Value) -> bool:
        graph = self.builder.graph
        return not self.depth and value in graph.inputs and all(value not in node.inputs for node in graph.nodes)

    def nested(self, builder: Builder, outer: Callable[[str], Operand]) -> "Scope":
        limits.check_limit("the nesting of branches and loops", self.depth + 1, limits.NESTING)
        return Scope(self.session, builder, outer, self.depth + 1)

    def run(self, graph: GraphProto, inputs: Mapping[str, Value]) -> list[Operand]:
        require(not graph.sparse_initializer, "sparse initializers are not supported; export them as dense tensors")
        for tensor in graph.initializer:
            with self._recording("Initializer", str(tensor.name), [tensor.name]):
                self.tensors[tensor.name] = Operand.of_tensor(tensor)
        self.tensors.update({name: Operand(value) for name, value in inputs.items()})
        for node in graph.node:
            kind = node.op_type if node.domain in DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"
            with self._recording(kind, str(node.name or next(iter(node.output), "")), node.output):
                self._lower(kind, node)
            limits.check_limit("the size in bytes of the constants", self.session.constant_bytes, limits.UNPACKED_BYTES)
        return [self.find(output.name) for output in graph.output]

    @contextmanager
    def _recording(self, kind: str, name: str, outputs: Sequence[str]) -> Iterator[None]:
        """A refusal is noted and the walk goes on, to find the others."""
        try:
            with refusing_malformed():
                yield
        except (ModelError, Unavailable) as error:
            if isinstance(error, ModelError):
                self.session.unsupported.add(f"{kind} ({error})", name)
            self.tensors.update(dict.fromkeys(outputs))

    def _lower(self, kind: str, node: NodeProto) -> None:
        require(kind in self.session.lowerings, "there is no such operator in tinycc")
        names = list(node.output)
        attributes = {attribute.name: attribute for attribute in node.attribute if attribute.name != "consumed_inputs"}
        inputs = [self.find(name) if name else None for name in node.input]
        self.builder.layer_name = str(names[0] if len(names) == 1 else f"{node.name or next(filter(None, names), '')}/")
        first_new = len(self.builder.graph.nodes)
        made = self.session.lowerings[kind](Layer(self, inputs, attributes, len(names), self.session.opset))
        require(not attributes, f"its attribute {next(iter(attributes), '')!r} is not supported")
        results = [Operand(x) if isinstance(x, Value) else x for x in (made if isinstance(made, Sequence) else [made])]
        for name in filter(None, names[len(results) :]):  # No harm is done unless it is read.
            self.session.unsupported.add(f"{kind} (only its first {len(results)} outputs are supported)", str(name))
            self.tensors[name] = None
        fresh = {value for each in self.builder.graph.nodes[first_new:] for value in each.outputs}
        for name, result in zip(names, results, strict=False):
            if name and result.value in fresh:
                result.value.name = str(name)
            if result.value.is_constant:
                self.session.constant_bytes += result.value.type.nbytes
                result = replace(result, value=replace(result.value, name=str(name)))
            self.tensors[name] = result

"""The nodes of an ONNX graph, before any is lowered."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

from onnx import GraphProto, NodeProto

from tinycc.errors import ModelError

DEFAULT_DOMAINS = ("", "ai.onnx")


def kind_of(node: NodeProto) -> str:
    """The operator's name, which starts with its domain unless that is ONNX's own."""
    return node.op_type if node.domain in DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of their branches and loop bodies."""
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from all_nodes(graph.node)


def running_order(graph: GraphProto) -> list[NodeProto]:
    """The file's own order, if it is one. Tools that edit a graph often leave their nodes out of place."""
    nodes = list(graph.node)
    producers = {name: index for index, node in reversed(list(enumerate(nodes))) for name in node.output if name}
    needs = [[producers[name] for name in _names_read(node) if name in producers] for node in nodes]
    if all(needed < index for index in range(len(nodes)) for needed in needs[index]):
        return nodes
    try:
        return [nodes[index] for index in TopologicalSorter(dict(enumerate(needs))).static_order()]
    except CycleError:
        raise ModelError("the model's layers depend on each other in a circle; export it again") from None


def _subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def _names_read(node: NodeProto) -> Iterator[str]:
    """Its inputs, and what its branches or its body read from outside."""
    yield from node.input
    for graph in _subgraphs(node):
        own = {name for inner in graph.node for name in inner.output}
        own |= {port.name for port in graph.input} | {tensor.name for tensor in graph.initializer}
        yield from (name for inner in graph.node for name in _names_read(inner) if name not in own)
        yield from (port.name for port in graph.output if port.name not in own)

"""Applies rewrite rules in one sweep over a graph, in time linear in its size.

Each node is offered to the rules after its operands have been rewritten, and so is every node that a rule makes.
A node whose operands are all constant is folded instead, so no rule ever sees one. A node that loses its last reader
stops counting as a reader at once, and is left out of the result.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import Operator, Reshape
from tinycc.compiler.pass_manager import Pass
from tinycc.compiler.verifier import verify_node

DEEPEST = 64
"""A node made by this many rules, each working on a node that the one before made, is left as it is."""

Replacement = Node | Value | tuple[Value, ...] | None
"""Another node with the same results, values that equal the results, or None if the rule does not apply."""


@dataclass(frozen=True)
class Rule:
    """`rewrite(rewriter, node, node.op)` is tried on each node whose operator is one of `operators`."""

    operators: tuple[type[Operator], ...]
    rewrite: Callable[["Rewriter", Node, Any], Replacement]


def rule(*operators: type[Operator]) -> Callable[[Callable[["Rewriter", Node, Any], Replacement]], Rule]:
    return lambda rewrite: Rule(operators, rewrite)


def recompute(node: Node, op: Operator, *inputs: Value) -> Node:
    """Another way to compute the results of `node`."""
    return Node(op, inputs, node.outputs)


class Rewriter(Builder):
    """What a rule sees. It looks back through `producer`, and makes nodes as a front end does."""

    def __init__(self, source: Graph, rules: Sequence[Rule]) -> None:
        super().__init__()
        self.source = source
        self._rules = rules
        self._uses = Counter([*(value for node in source.nodes for value in node.inputs), *source.results])
        self._producers: dict[Value, Node] = {}
        self._replaced: dict[Value, Value] = {}
        self._dropped: set[Node] = set()
        self._changed = False
        self._depth = 0

    def producer(self, value: Value, *operators: type[Operator]) -> Node | None:
        """The node that computes `value`, if its operator is one of those."""
        node = self._producers.get(value)
        return node if node and isinstance(node.op, operators) else None

    def sole_producer(self, value: Value, *operators: type[Operator]) -> Node | None:
        """The same, but only if `value` has a single reader, which may therefore take that node over."""
        return self.producer(value, *operators) if self._uses[value] == 1 else None

    def take_over(self, node: Node) -> None:
        """Count a sole producer as gone already, so that nodes made in its place are their operands' only readers."""
        self._dropped.add(node)
        self._release(node)

    def add(self, node: Node) -> tuple[Value, ...]:
        if all(value.is_constant for value in node.inputs):
            return super().add(node)
        verify_node(node)
        self._uses.update(node.inputs)
        self._depth += 1
        results = self._visit(node)
        self._depth -= 1
        return results

    def sweep(self) -> Graph:
        for node in self.source.nodes:
            self.layer_name = node.name
            made = len(self.graph.nodes)
            self._visit(_substitute(node, self._replaced))
            self._drop_unread(self.graph.nodes[made:])
        return self._finish() if self._changed else self.source

    def _visit(self, node: Node) -> tuple[Value, ...]:
        while self._depth < DEEPEST and (replacement := self._first_replacement(node)):
            self._changed = True
            if not isinstance(replacement, Node):
                return self._forward(node, (replacement,) if isinstance(replacement, Value) else replacement)
            self._uses.update(replacement.inputs)
            self._drop_unread(self._release(node))
            node = replacement
        self.graph.nodes.append(node)
        self._producers.update(dict.fromkeys(node.outputs, node))
        return node.outputs

    def _first_replacement(self, node: Node) -> Replacement:
        if all(value.is_constant for value in node.inputs):
            return super().add(node)
        for each in self._rules:
            if isinstance(node.op, each.operators) and (replacement := each.rewrite(self, node, node.op)):
                return replacement
        return None

    def _forward(self, node: Node, values: tuple[Value, ...]) -> tuple[Value, ...]:
        for old, new in zip(node.outputs, values, strict=True):
            assert old.type == new.type, f"a rule changed the type of {old.name}"
            self._replaced[old] = new
            self._uses[new] += self._uses.pop(old, 0)
        # The caller is yet to read `values`, so what computes them stays for now.
        self._uses.update(values)
        self._drop_unread(self._release(node))
        self._uses.subtract(values)
        return values

    def _release(self, node: Node) -> list[Node]:
        """Forget that `node` reads its operands, and return the nodes that compute them."""
        self._uses.subtract(node.inputs)
        return [self._producers[value] for value in node.inputs if value in self._producers]

    def _drop_unread(self, nodes: Iterable[Node]) -> None:
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if node not in self._dropped and not any(self._uses[value] for value in node.outputs):
                self._dropped.add(node)
                pending += self._release(node)

    def _finish(self) -> Graph:
        """Outputs keep their own values: each takes the place of what replaced it, or else becomes a view of that."""
        nodes, outputs, renamed = self.graph.nodes, [], {}
        ports = set(self.source.outputs)
        for port in self.source.outputs:
            value = self._replaced.pop(port, port)
            if value.is_constant:
                self._replaced[port] = replace(port, data=value.data)
                port = self._replaced[port]
            elif value in self._producers and value not in ports and value not in renamed:
                renamed[value] = port
            elif value is not port:
                nodes.append(Node(Reshape(port.type.shape), (value,), (port,)))
            outputs.append(port)
        updates = [self._replaced.get(state.update, state.update) for state in self.source.states]
        states = [replace(s, update=renamed.get(new, new)) for s, new in zip(self.source.states, updates, strict=True)]
        nodes = [_substitute(node, renamed) for node in nodes]
        return without_dead_nodes(replace(self.source, nodes=nodes, outputs=outputs, states=states))


@dataclass(frozen=True)
class RewritePass(Pass):
    """A pass made of rules. The first that applies to a node wins."""

    rules: ClassVar[tuple[Rule, ...]]

    def run(self, graph: Graph) -> Graph:
        return Rewriter(graph, self.rules).sweep()


def without_dead_nodes(graph: Graph) -> Graph:
    live, nodes = set(graph.results), []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.outputs):
            live.update(node.inputs)
            nodes.append(node)
    return graph if len(nodes) == len(graph.nodes) else replace(graph, nodes=nodes[::-1])


def _substitute(node: Node, replaced: dict[Value, Value]) -> Node:
    if replaced.keys().isdisjoint(node.inputs + node.outputs):
        return node
    inputs, outputs = (tuple(replaced.get(value, value) for value in values) for values in (node.inputs, node.outputs))
    return Node(node.op, inputs, outputs)

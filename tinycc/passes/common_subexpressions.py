"""Common subexpression elimination."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import Operator
from tinycc.compiler.pass_manager import Pass
from tinycc.compiler.rewrite import Replacement, Rewriter, rule


@dataclass(frozen=True)
class MergeCommonSubexpressions(Pass):
    """Nodes with the same operator, operands and result types become one. Constants are compared by content."""

    name = "merge-common-subexpressions"

    def run(self, graph: Graph) -> Graph:
        seen: dict[Hashable, Node] = {}

        @cache
        def identity(value: Value) -> Hashable:
            return (value.type, value.array.tobytes()) if value.is_constant else value

        @rule(Operator)
        def reuse(rewriter: Rewriter, node: Node, op: Operator) -> Replacement:
            first = seen.setdefault((op, tuple(map(identity, node.inputs)), node.signature.outputs), node)
            return None if first is node else first.outputs

        return Rewriter(graph, [reuse]).sweep()

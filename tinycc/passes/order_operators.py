"""Chooses the order in which operators run."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import Reshape
from tinycc.compiler.pass_manager import Pass


def _depth_first(graph: Graph, urgency: Callable[[Node], int]) -> list[Node]:
    """Each node right after the branches that feed it, of which the most urgent runs first."""
    producers = graph.producers()

    def feeding(values: Iterable[Value]) -> list[tuple[Node, bool]]:
        nodes = [producers[value] for value in values if value in producers]
        return [(node, False) for node in sorted(nodes, key=urgency, reverse=True)[::-1]]

    order: dict[Node, None] = {}
    pending = feeding(graph.results)
    while pending:
        node, is_fed = pending.pop()
        if is_fed:
            order[node] = None
        elif node not in order:
            pending += [(node, True), *feeding(node.inputs)]
    return list(order)


def live_bytes(graph: Graph, order: Sequence[Node]) -> list[int]:
    """The bytes of tensors that exist while each node runs. A reshape shares its operand's."""
    owner = {value: value for value in graph.sources}
    for node in order:
        for value in node.outputs:
            owner[value] = owner.get(node.inputs[0], value) if isinstance(node.op, Reshape) else value
    reads = Counter(owner.get(value) for value in [*graph.results, *(x for node in order for x in node.inputs)])
    live, profile = sum(value.type.nbytes for value in graph.sources if reads[value]), []
    for node in order:
        made = [value for value in node.outputs if owner[value] is value]
        live += sum(value.type.nbytes for value in made)
        profile.append(live)
        read = [owner[value] for value in node.inputs if value in owner]
        reads.subtract(read)
        live -= sum(value.type.nbytes for value in {*made, *read} if not reads[value])
    return profile


@dataclass(frozen=True)
class OrderOperators(Pass):
    """Chains and the branches of a block run unbroken, so that they can be fused, in the order that needs least memory.

    The given order stays only if its peak is lower than that of any such order tried.
    """

    name = "order-operators"

    def run(self, graph: Graph) -> Graph:
        producers = graph.producers()
        position = {node: index for index, node in enumerate(graph.nodes)}
        depth: dict[Node, int] = {}
        for node in graph.nodes:
            depth[node] = 1 + max((depth[producers[x]] for x in node.inputs if x in producers), default=0)

        def cost(order: Sequence[Node]) -> tuple[int, int]:
            profile = live_bytes(graph, order)
            return max(profile, default=0), sum(profile)

        urgencies: list[Callable[[Node], int]] = [
            lambda node: -position[node],
            lambda node: depth[node],
            lambda node: -depth[node],
            lambda node: -node.output.type.nbytes,
        ]
        orders = list(dict.fromkeys(tuple(_depth_first(graph, urgency)) for urgency in urgencies))
        best = list(min(orders, key=cost) if len(orders) > 1 else orders[0])
        return graph if best == graph.nodes or cost(graph.nodes)[0] < cost(best)[0] else replace(graph, nodes=best)

"""Chooses the order in which each tensor's axes are stored, so that as little as possible is transposed.

Most operators work in any order of axes. Between operators run links: what is left of each chain of reshapes and
transposes. An order is chosen for whole regions of such operators, then for each alone, by what the links around them
would cost. The graph is then written out again with only the transposes that the links still need.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import (
    ArgReduce,
    Broadcast,
    Concat,
    Elementwise,
    Gather,
    Lookup,
    Operator,
    Pad,
    Reduce,
    Reshape,
    Slice,
    Transpose,
)
from tinycc.compiler.pass_manager import Pass
from tinycc.compiler.types import Shape, TensorType
from tinycc.passes import layout_orders as orders
from tinycc.passes.layout_orders import Order, Permutation, inverse, permuted
from tinycc.passes.layout_weights import TransposeWeights
from tinycc.passes.matching import reshaped

CANDIDATES = 6
"""How many orders are tried for a region, which keeps the pass linear in time."""
SWEEPS = 2


@dataclass(frozen=True)
class PropagateLayout(Pass):
    """Cancels, merges and moves transposes. The bytes that are transposed never grow, and ports keep their layout."""

    name = "layout"

    def run(self, graph: Graph) -> Graph:
        if not _transposed_bytes(graph):
            return graph
        layout = _Layout(graph)
        for groups in (layout.regions(), [[node] for node in graph.nodes if _is_free(node)]):
            for group in groups * SWEEPS:
                layout.improve(group)
        written = _Writer(layout).write()
        is_better = (_transposed_bytes(written), len(written.nodes)) < (_transposed_bytes(graph), len(graph.nodes))
        return TransposeWeights().run(written if is_better or layout.permutations else graph)


def _transposed_bytes(graph: Graph) -> int:
    return sum(node.output.type.nbytes for node in graph.nodes if isinstance(node.op, Transpose))


def _is_free(node: Node) -> bool:
    """Whether the operator works in any order of axes."""
    if isinstance(node.op, Gather):
        return node.inputs[1].is_constant and node.inputs[1].type.rank == 1 and node.output.type.rank > 1
    is_listed = isinstance(node.op, Elementwise | Lookup | Concat | Pad | Slice | Broadcast | Reduce | ArgReduce)
    return is_listed and node.output.type.rank > 1


def _in_order(op: Operator, permutation: Permutation) -> Operator:
    """The operator that does the same to transposed operands."""
    match op:
        case Concat() | Gather() | ArgReduce():
            return replace(op, axis=permutation.index(op.axis))
        case Reduce():
            return replace(op, axes=tuple(sorted(map(permutation.index, op.axes))))
        case Pad():
            return replace(op, pads=tuple(op.pads[axis] for axis in permutation))
        case Slice():
            return Slice(*(permuted(field, permutation) for field in (op.starts, op.shape, op.steps)))
        case Broadcast():
            return Broadcast(permuted(op.shape, permutation))
    return op


def _aligned(value: Value, rank: int) -> Shape:
    return (1,) * (rank - value.type.rank) + value.type.shape


@dataclass(frozen=True, eq=False)
class _Link:
    """`reader` (None for a result) needs `value`, which holds the elements of `root` in that `order`."""

    root: Value
    order: Order
    value: Value
    reader: Node | None


_Work = tuple[Value, tuple[Order, ...]]
"""A tensor and the transposes to make of it. Links that need the same share it."""


class _Layout:
    """The links of a graph, and the permutation that each free operator has been given so far."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.producers = graph.producers()
        self.permutations: dict[Node, Permutation] = {}
        self.incoming: dict[Node, list[_Link]] = {}
        views: dict[Value, tuple[Value, Order]] = {}
        for node in graph.nodes:
            links = [_Link(*views.get(value, (value, ())), value, node) for value in node.inputs]
            if (order := _order_after(node, links[0])) is None:
                self.incoming[node] = links
            else:
                views[node.output] = links[0].root, order
        self.results = [_Link(*views.get(value, (value, ())), value, None) for value in graph.results]
        self.links: defaultdict[Node | None, list[_Link]] = defaultdict(list)
        self.work: Counter[_Work] = Counter()
        for link in (*(link for links in self.incoming.values() for link in links), *self.results):
            if not link.value.is_constant:
                self.links[link.reader].append(link)
                self.links[self.producers.get(link.root)].append(link)
                self.work[self.work_of(link)] += 1

    def regions(self) -> list[list[Node]]:
        """The free operators, grouped with those that make or read the same view of a tensor."""
        views = {node: self._views(node) for node in self.graph.nodes if _is_free(node)}
        users = defaultdict(list)
        for node, own in views.items():
            for view in own:
                users[view].append(node)
        regions = []
        for first in list(views):
            pending, region = [first], []
            while pending:
                if (node := pending.pop()) in views:
                    region.append(node)
                    pending += [other for view in views.pop(node) for other in users.pop(view, [])]
            regions += [region] if region else []
        return regions

    def _views(self, node: Node) -> list[tuple[Value, Order, Shape]]:
        shape, links = node.output.type.shape, [link for link in self.incoming[node] if not link.value.is_constant]
        return [(node.output, (), shape), *((x.root, x.order, _aligned(x.value, len(shape))) for x in links)]

    def stored_shape(self, link: _Link) -> Shape:
        source = self.producers.get(link.root)
        shape = link.root.type.shape
        return permuted(shape, self.permutations[source]) if source in self.permutations else shape

    def read_shape(self, link: _Link) -> Shape:
        if link.reader not in self.permutations:
            return link.value.type.shape
        permutation = self.permutations[link.reader]
        return permuted(_aligned(link.value, len(permutation)), permutation)

    def work_of(self, link: _Link) -> _Work:
        steps = [link.order]
        if (source := self.producers.get(link.root)) in self.permutations:
            steps.insert(0, orders.order_of(self.stored_shape(link), inverse(self.permutations[source])))
        if link.reader in self.permutations:
            permutation = self.permutations[link.reader]
            steps.append(orders.order_of(_aligned(link.value, len(permutation)), permutation))
        return link.root, orders.fuse(*steps)

    def improve(self, group: Sequence[Node]) -> None:
        """Give the group the permutation that costs least. Of equals, the one that transposes later wins."""
        members = set(group)
        links = list(dict.fromkeys(link for node in group for link in self.links[node]))
        if not any(self.work_of(link)[1] or self.stored_shape(link) != self.read_shape(link) for link in links):
            return
        self.work.subtract(map(self.work_of, links))

        def cost(permutations: Sequence[Permutation | None]) -> tuple[int, int, int]:
            self._assign(group, permutations)
            early = [link for link in links if self.producers.get(link.root) not in members]
            reshapes = sum(self.stored_shape(link) != self.read_shape(link) for link in links)
            return self._added_bytes(links), self._added_bytes(early), reshapes

        present = [self.permutations.get(node) for node in group]
        others = [[candidate] * len(group) for candidate in self._candidates(members, links, group[0].output.type.rank)]
        self._assign(group, min([present, *others], key=cost))
        self.work.update(map(self.work_of, links))

    def _assign(self, group: Sequence[Node], permutations: Sequence[Permutation | None]) -> None:
        for node, permutation in zip(group, permutations, strict=True):
            if permutation and list(permutation) != sorted(permutation):
                self.permutations[node] = permutation
            else:
                self.permutations.pop(node, None)

    def _added_bytes(self, links: Iterable[_Link]) -> int:
        needed = {work for work in map(self.work_of, links) if not self.work[work]}
        return sum(root.type.nbytes * len(transposes) for root, transposes in needed)

    def _candidates(self, members: set[Node], links: Sequence[_Link], rank: int) -> list[Permutation]:
        """None, channels last, and those that would most often spare a link its transpose."""
        votes: Counter[Permutation | None] = Counter()
        for link in links:
            source = self.producers.get(link.root)
            if source not in members:
                votes[self.permutations.get(source) if source else None] += 1
                votes[orders.source_axis_order(link.order, _aligned(link.value, rank))] += 1
            elif link.reader not in members:
                votes[self.permutations.get(link.reader) if link.reader else None] += 1
                votes[orders.source_axis_order(orders.undo(link.order), link.root.type.shape)] += 1
        voted = [permutation for permutation, _ in votes.most_common() if permutation and len(permutation) == rank]
        return list(dict.fromkeys([tuple(range(rank)), (0, *range(2, rank), 1), *voted]))[:CANDIDATES]


def _order_after(node: Node, link: _Link) -> Order | None:
    """The order of a link that goes on through `node`, or None if it must end there."""
    if link.value.is_constant:
        return None
    if isinstance(node.op, Transpose):
        return orders.compose(link.order, orders.order_of(link.value.type.shape, node.op.permutation))
    return link.order if isinstance(node.op, Reshape) else None


class _Writer:
    """Builds the graph that a layout stands for."""

    def __init__(self, layout: _Layout) -> None:
        self.layout = layout
        self.builder = Builder()
        self.stored: dict[Value, Value] = {}
        self.made: dict[tuple[Value, Order | TensorType], Value] = {}

    def write(self) -> Graph:
        graph = self.layout.graph
        for node, links in self.layout.incoming.items():
            self._write_node(node, links)
        results = list(map(self._read, self.layout.results))
        outputs = [
            value if value.name == port.name else self.builder.apply(Reshape(value.type.shape), value, name=port.name)
            for port, value in zip(graph.outputs, results, strict=False)
        ]
        states = [replace(state, update=new) for state, new in zip(graph.states, results[len(outputs) :], strict=True)]
        return replace(graph, nodes=self.builder.graph.nodes, outputs=outputs, states=states)

    def _write_node(self, node: Node, links: Sequence[_Link]) -> None:
        inputs, outputs, op = list(map(self._read, links)), node.outputs, node.op
        if permutation := self.layout.permutations.get(node):
            count = 1 if isinstance(op, Lookup | Gather) else len(inputs)
            inputs[:count] = [self._constant(x, permutation) if x.is_constant else x for x in inputs[:count]]
            self.stored[node.output] = reshaped(node.output, permuted(node.output.type.shape, permutation))
            op, outputs = _in_order(op, permutation), (self.stored[node.output],)
        self.builder.graph.nodes.append(Node(op, tuple(inputs), outputs))

    def _constant(self, value: Value, permutation: Permutation) -> Value:
        if value.type.size == 1:
            return value
        aligned = self.builder.reshape(value, _aligned(value, len(permutation)))
        return self.builder.apply(Transpose(permutation), aligned, name=value.name)

    def _read(self, link: _Link) -> Value:
        if link.value.is_constant:
            return link.value
        self.builder.layer_name = link.value.name
        x, wanted = self.stored.get(link.root, link.root), link.value.type.with_shape(self.layout.read_shape(link))
        for order in self.layout.work_of(link)[1]:
            if (x, order) not in self.made:
                shape, permutation = orders.spell(order, x.type.shape, wanted.shape)
                self.made[x, order] = self.builder.apply(Transpose(permutation), self.builder.reshape(x, shape))
            x = self.made[x, order]
        if x.type != wanted and (x, wanted) not in self.made:
            self.made[x, wanted] = self.builder.apply(Reshape(wanted.shape), x, dtype=wanted.dtype, quant=wanted.quant)
        return self.made.get((x, wanted), x)

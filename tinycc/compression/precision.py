"""Which float tensors must share a scale once they are integers, and which need more bits than the others."""

from collections.abc import Iterator, Sequence

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import Conv, Dense, Elementwise, Pool, Reduce, Resize, Scan, Softmax
from tinycc.compiler.types import DType
from tinycc.passes.integer_layers import only_selects

WIDENING = ("square", "squared_difference", "pow", "exp")
"""Functions whose results span twice the orders of magnitude that their operands do, or more."""
STEEP = ("sqrt", "rsqrt", "log", "div", "div_sqrt")
"""Functions that magnify any error in their last operand when it is near 0."""
LONGEST_INT16_SOFTMAX = 64
"""An int16 softmax gives each class a step or two, taken from the likeliest. With more classes, int8 does better."""


def is_float(value: Value) -> bool:
    return value.type.dtype == DType.FLOAT32


def computed_floats(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if is_float(value) and not value.is_constant]


def shares_scale(node: Node) -> bool:
    """Whether the operator works on stored integers, so that its operands and its result need one scale."""
    if isinstance(node.op, Pool):
        return node.op.kind == "max" or not node.op.is_global(node.signature)
    return only_selects(node.op) or isinstance(node.op, Resize)


def is_too_coarse(node: Node, result: DType) -> bool:
    """Whether the operator's integer form loses far more than rounding its result would."""
    return isinstance(node.op, Softmax) and result == DType.INT16 and node.output.type.shape[-1] > LONGEST_INT16_SOFTMAX


def ties(graph: Graph) -> Iterator[Sequence[Value]]:
    """Groups of tensors that need one scale."""
    yield from ((state.value, state.update) for state in graph.states)
    for node in graph.all_nodes():
        if isinstance(op := node.op, Scan):
            yield from zip(node.inputs, op.body.inputs, strict=True)
            yield from zip(node.outputs, op.body.outputs, strict=True)
            yield from zip(op.body.inputs[: op.carried], op.body.outputs, strict=False)
        elif shares_scale(node):
            yield (*node.inputs, node.output)


class Families:
    """Tensors that need one scale form a family. `families[tensor]` is the member that stands for it."""

    def __init__(self, graph: Graph, dtype: DType) -> None:
        from networkx.utils import UnionFind  # It takes 0.1 s to load, which a plain compile should not pay.

        self._sets = UnionFind()
        for values in ties(graph):
            self._sets.union(*computed_floats(values))
        self._usual = dtype
        self._wide = self._wide_families(graph)
        self._float = {self[value] for value in _magnified_energies(graph)}

    def __getitem__(self, value: Value) -> Value:
        family: Value = self._sets[value]
        return family

    def dtype(self, value: Value) -> DType:
        family = self[value]
        if family in self._float:
            return DType.FLOAT32
        return DType.INT16 if family in self._wide else self._usual

    def _wide_families(self, graph: Graph) -> set[Value]:
        """The families that are int16 by rule: in loops, where errors add up; squares and roots; and their sums."""
        outside_loops, wide = set(graph.nodes), set[Value]()
        for node in graph.all_nodes():
            function = _function(node)
            is_sum = isinstance(node.op, Reduce) or function == "add"
            sums_wide = is_sum and all(self[x] in wide for x in node.inputs if not x.is_constant)
            if node not in outside_loops or function in (*WIDENING, "sqrt", "rsqrt") or sums_wide:
                wide.update(self[value] for value in node.outputs)
        return wide


def _function(node: Node) -> str | None:
    return node.op.function if isinstance(node.op, Elementwise) else None


def _energies(graph: Graph) -> set[Value]:
    """Squares, and weighted sums of nothing else: variances, power spectra and their mel bands."""
    energies = set[Value]()
    for node in graph.all_nodes():
        function, operands = _function(node), computed_floats(node.inputs)
        squares = function in WIDENING or (function == "mul" and node.inputs[0] is node.inputs[1])
        if isinstance(node.op, Conv | Dense):
            sums = node.inputs[1].array.min() >= 0
        else:
            sums = function in ("add", "mul", "maximum") or isinstance(node.op, Reduce | Pool) or shares_scale(node)
        if squares or (sums and operands and energies.issuperset(operands)):
            energies.update(computed_floats(node.outputs))
    return energies


def _magnified_energies(graph: Graph) -> set[Value]:
    """Sums of squares that feed a root, a logarithm or a division. Even 16 bits would round small ones to 0."""
    energies, magnified = _energies(graph), set[Value]()
    for node in reversed(list(graph.all_nodes())):
        if _function(node) in STEEP:
            magnified |= energies.intersection(node.inputs[-1:])
        if node.output in magnified:
            magnified |= energies.intersection(node.inputs)
    return magnified

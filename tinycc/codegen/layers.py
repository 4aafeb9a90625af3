"""A graph as the scheduler sees it: runs of bytes, and layers that compute them in bands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import Banding, Broadcast, Concat, Reshape, RowWindow, Slice
from tinycc.compiler.operators.base import split_at_axis
from tinycc.errors import TinyccError
from tinycc.targets.kernel import Kernel

if TYPE_CHECKING:
    from tinycc.codegen.program import Program

WHOLE = RowWindow(rows=1, stride=0)


@dataclass(eq=False)
class Tensor:
    """The bytes of a value and of all its reshapes. A view lies inside its `parent`."""

    value: Value
    parent: "Tensor | None" = None
    offset: int = 0
    has_views: bool = False
    is_state: bool = False
    first: int = -1
    """The first layer that writes it or a view of it; -1 if the caller does."""
    last: int = -1
    """The last layer that needs it or a view of it; one past the end if the caller does."""

    @cached_property
    def nbytes(self) -> int:
        return self.value.type.nbytes

    @cached_property
    def alignment(self) -> int:
        return max(4, self.value.type.dtype.itemsize)

    @cached_property
    def footprint(self) -> int:
        return round_up(self.nbytes, self.alignment)

    @property
    def root(self) -> "Tensor":
        tensor = self
        while tensor.parent:
            tensor = tensor.parent
        return tensor

    @property
    def offset_in_root(self) -> int:
        tensor, offset = self, 0
        while tensor.parent:
            tensor, offset = tensor.parent, offset + tensor.offset
        return offset

    @property
    def stands_alone(self) -> bool:
        """Only such a tensor can be streamed, moved or overwritten."""
        return not (self.parent or self.has_views or self.is_state)


@dataclass(eq=False)
class Operand:
    """`tensor` is None for a constant."""

    value: Value
    tensor: Tensor | None
    window: RowWindow

    def __post_init__(self) -> None:
        self.row_bytes = self.value.type.nbytes // self.window.rows

    def byte_span(self, row: int, rows: int) -> tuple[int, int]:
        begin, end = self.window.span(row, rows)
        return begin * self.row_bytes, end * self.row_bytes


@dataclass(frozen=True)
class Candidates:
    """The ways to compute a node: plain C that builds anywhere, and tuned code that needs the target."""

    banding: Banding
    plain: Sequence[Kernel]
    tuned: Sequence[Kernel] = ()
    body: "Program | None" = None
    """What a loop runs at each step."""


@dataclass(eq=False)
class Layer:
    node: Node
    operands: list[Operand]
    results: list[Tensor]
    candidates: Candidates

    def __post_init__(self) -> None:
        self.rows, self.accumulates = self.candidates.banding.rows, self.candidates.banding.accumulates
        self.row_bytes = self.results[0].nbytes // self.rows

    @property
    def receives_input(self) -> bool:
        """Whether it stands for the firmware pushing rows."""
        return not self.operands

    @cached_property
    def kernels(self) -> list[tuple[Kernel, Kernel]]:
        """Each usable kernel with the plain one that replaces it off the target, which needs no more memory."""
        plain = self.candidates.plain
        pairs = [(kernel, kernel) for kernel in plain]
        for kernel in self.candidates.tuned:
            alike = [other for other in plain if bool(other.accumulator_bytes) == bool(kernel.accumulator_bytes)]
            pairs += [(kernel, other) for other in alike[:1]]
        return pairs


@dataclass
class Network:
    graph: Graph
    layers: list[Layer] = field(default_factory=list)
    tensors: dict[Value, Tensor] = field(default_factory=dict)
    outputs: list[Tensor] = field(default_factory=list)

    @property
    def inputs(self) -> list[Tensor]:
        return [self.tensors[value] for value in self.graph.inputs]

    @cached_property
    def roots(self) -> list[Tensor]:
        """The tensors that need a place of their own, states aside."""
        return [tensor for tensor in dict.fromkeys(self.tensors.values()) if not (tensor.parent or tensor.is_state)]


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def lower(
    graph: Graph, candidates: Callable[[Node], Candidates], stream_input: bool = False, keep_input: bool = False
) -> Network:
    network = Network(graph)
    tensors = network.tensors

    def add_layer(node: Node) -> None:
        ways = candidates(node)
        windows = zip(node.inputs, ways.banding.windows, strict=True)
        operands = [Operand(value, tensors.get(value), window or WHOLE) for value, window in windows]
        results = [tensors.setdefault(value, Tensor(value)) for value in node.outputs]
        network.layers.append(Layer(node, operands, results, ways))

    def copy(value: Value, into: Value | None = None) -> Value:
        into = into or Value(value.name, value.type)
        add_layer(Node(Broadcast(value.type.shape), (value,), (into,)))
        return into

    def detached(value: Value) -> Value:
        """The value, in the arena and where no state update can overwrite it."""
        return copy(value) if value.is_constant or tensors[value].root.is_state else value

    tensors |= {value: Tensor(value) for value in graph.inputs}
    tensors |= {state.value: Tensor(state.value, is_state=True) for state in graph.states}
    if stream_input:
        if not graph.inputs:
            raise TinyccError("the model has no input to stream; leave out --stream-input")
        add_layer(Node(Broadcast(graph.inputs[0].type.shape), (), (graph.inputs[0],)))
    for node in graph.nodes:
        if not _make_view(node, tensors):
            add_layer(node)
    network.outputs = [tensors[detached(value)] for value in graph.outputs]
    for state, update in [(state, detached(state.update)) for state in graph.states if state.update is not state.value]:
        written = Value(state.value.name, state.value.type)
        tensors[written] = tensors[state.value]
        copy(update, written)
    _find_lifetimes(network, [*network.outputs, *(network.inputs if keep_input else [])])
    return network


def _make_view(node: Node, tensors: dict[Value, Tensor]) -> bool:
    """Give the result of a reshape, a contiguous slice or a concatenation its operands' own bytes, if possible."""
    if any(value.is_constant for value in node.inputs):
        return False
    op, sources, result = node.op, [tensors[value] for value in node.inputs], Tensor(node.output)
    if isinstance(op, Reshape):
        tensors[node.output] = sources[0]
        return True
    if isinstance(op, Slice):
        offset = _contiguous_offset(op, node.inputs[0])
        if offset is None or offset % result.alignment:
            return False
        result.parent, result.offset, sources[0].has_views = sources[0], offset, True
    elif isinstance(op, Concat) and split_at_axis(node.output.type.shape, op.axis)[0] == 1:
        offsets = [0, *accumulate(source.nbytes for source in sources[:-1])]
        movable = len(set(sources)) == len(sources) and not any(source.parent or source.is_state for source in sources)
        if not movable or any(offset % result.alignment for offset in offsets):
            return False
        for source, offset in zip(sources, offsets, strict=True):
            source.parent, source.offset, result.has_views = result, offset, True
    else:
        return False
    tensors[node.output] = result
    return True


def _contiguous_offset(op: Slice, source: Value) -> int | None:
    """The byte at which a slice starts, if its elements follow one another in the source."""
    offset, stride, run = 0, source.type.dtype.itemsize, source.type.dtype.itemsize
    for start, count, step, length in reversed(
        list(zip(op.starts, op.shape, op.steps, source.type.shape, strict=True))
    ):
        if count > 1 and step * stride != run:
            return None
        offset, stride, run = offset + start * stride, stride * length, run * count
    return offset


def _find_lifetimes(network: Network, kept: Sequence[Tensor]) -> None:
    given = {tensor.root for tensor in network.inputs}
    if network.layers and network.layers[0].receives_input and not network.inputs[0].parent:
        given.remove(network.inputs[0])
    written = set(given)
    for index, layer in enumerate(network.layers):
        for root in (tensor.root for tensor in layer.results):
            if root not in written:
                root.first = index
                written.add(root)
            root.last = index
        for operand in layer.operands:
            if operand.tensor:
                operand.tensor.root.last = index
    for tensor in kept:
        tensor.root.last = len(network.layers)

"""A graph as the scheduler sees it: tensors that are only bytes, and layers that compute them in bands."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tinycc.codegen.schedule.alternatives import Alternatives, alternatives
from tinycc.compiler.formats import Format
from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import Banding, Elementwise, RowWindow, Scan
from tinycc.compiler.operators.base import row_count
from tinycc.compiler.types import Array
from tinycc.errors import ModelError
from tinycc.kernel.contract import Kernel

WHOLE = RowWindow(rows=1, stride=0)


@dataclass(eq=False)
class Tensor:
    """The bytes of a value and of all its reshapes. A view lies inside its `parent`."""

    value: Value
    chip_alignment: int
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
        return max(self.chip_alignment, self.value.type.dtype.itemsize)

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
    inner_code_bytes: int = 0
    inner_weight_bytes: int = 0
    """Of a loop's body, which each of its steps reads."""


@dataclass(eq=False)
class Layer:
    node: Node
    operands: list[Operand]
    results: list[Tensor]
    candidates: Candidates

    def __post_init__(self) -> None:
        self.rows, self.accumulates = self.candidates.banding.rows, self.candidates.banding.accumulates
        self.row_bytes = self.results[0].nbytes // self.rows
        self.channels = (1, *self.node.output.type.shape)[-1]
        self.traffic_bytes = sum(x.nbytes for x in (*self.results, *(x.tensor for x in self.operands)) if x)

    @property
    def receives_input(self) -> bool:
        """Whether it stands for the firmware pushing rows."""
        return not self.operands

    @cached_property
    def constants(self) -> tuple[Value, ...]:
        return tuple(value for value in self.node.inputs if value.is_constant)

    @cached_property
    def kind(self) -> tuple[object, ...]:
        """Layers of one kind are taken to share their code."""
        op = self.node.op
        what = op if isinstance(op, Elementwise | Scan) else type(op)
        return what, *(value.type.shape for value in (*self.node.inputs, *self.node.outputs))

    @cached_property
    def working_alignment(self) -> int:
        """Scratch and accumulators hold 64-bit integers only where the layer or its loop's body has some."""
        nodes = Graph(nodes=[self.node]).all_nodes()
        itemsizes = (value.type.dtype.itemsize for node in nodes for value in (*node.inputs, *node.outputs))
        return max(self.results[0].alignment, *itemsizes)

    @cached_property
    def kernels(self) -> list[Alternatives]:
        """Each usable kernel, with those that stand in for it in other builds."""
        plain, tuned = self.candidates.plain, self.candidates.tuned
        with_stand_ins = (alternatives(kernel, tuned, plain, self.rows) for kernel in tuned)
        found = [*((kernel,) for kernel in plain), *filter(None, with_stand_ins)]
        wanted = next((x.value.type.format for x in self.operands if x.value.type.format), None)
        if wanted is None:  # The weights' type leaves their format to the search.
            return found
        if readers := [ways for ways in found if (ways[0].weight_format or Format()) == wanted]:
            return readers
        raise ModelError(
            f"layer {self.node.name!r} has its weights as {wanted}, which no kernel for this target reads; "
            "leave the format out of their type, and the best one is chosen"
        )


@dataclass
class Network:
    graph: Graph
    faces_firmware: bool = False
    """Whether its ports are the firmware's, which DMA may reach. A loop body's are not."""
    layers: list[Layer] = field(default_factory=list)
    tensors: dict[Value, Tensor] = field(default_factory=dict)
    outputs: list[Tensor] = field(default_factory=list)
    channels_last_graph: Graph | None = None
    """What the layers compute, if the first input has its channels first but is pushed with them last."""

    @property
    def inputs(self) -> list[Tensor]:
        return [self.tensors[value] for value in self.graph.inputs]

    def as_pushed(self, samples: Array) -> Array:
        """One or more samples of the first input, with the elements in the order in which the firmware gives them."""
        type = self.graph.inputs[0].type
        channels = row_count(type.shape) if self.channels_last_graph else 1
        return samples.reshape(-1, channels, type.size // channels).swapaxes(1, 2).reshape(samples.shape)

    @cached_property
    def roots(self) -> list[Tensor]:
        """The tensors that need a place of their own, states aside."""
        return [tensor for tensor in dict.fromkeys(self.tensors.values()) if not (tensor.parent or tensor.is_state)]

    @property
    def state_roots(self) -> list[Tensor]:
        return [self.tensors[state.value].root for state in self.graph.states]


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple

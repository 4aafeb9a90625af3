"""A scheduled and planned model: the steps it takes, in order, and the bytes that each touches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from tinycc.codegen.schedule.alternatives import Alternatives
from tinycc.codegen.schedule.choices import Choice
from tinycc.codegen.schedule.cores import Part, Split, part_cost, parts
from tinycc.codegen.schedule.costs import SLIDE_OPERATIONS, call_operations
from tinycc.codegen.schedule.groups import Group
from tinycc.codegen.schedule.layers import Candidates, Layer, Network, Tensor
from tinycc.codegen.schedule.memory import Layout, Place, lay_out
from tinycc.codegen.schedule.streaming import Stream
from tinycc.compiler.graph import Graph
from tinycc.compiler.operators import Scan
from tinycc.kernel.contract import Kernel
from tinycc.targets.target import InstructionSet


class Band(NamedTuple):
    """One call of a layer. `offsets` are the bytes into each operand's place, and then into the result's."""

    stage: "Stage"
    row: int
    rows: int
    offsets: tuple[int, ...]
    channel: int
    channels: int
    core: int
    scratch_offset: int
    sums_offset: int

    @property
    def fields(self) -> tuple[int, ...]:
        return self.row, self.rows, self.channel, self.channels, self.scratch_offset, self.sums_offset, *self.offsets


class Move(NamedTuple):
    """A copy within one memory, whose ends may overlap."""

    to: Place
    source: Place
    size: int
    core: int = 0


@dataclass(frozen=True, kw_only=True)
class Loop(Candidates):
    body: "Program"
    """What runs at each step."""


@dataclass(eq=False)
class Stage:
    """A layer with its kernel and its places. A constant operand has no place."""

    index: int
    group: int
    choice: Choice
    operands: list[Place | None]
    results: list[Place]
    scratch: Place | None
    sums: Place | None
    bands: list[Band] = field(default_factory=list)
    heights: list[int] = field(default_factory=list)
    """The rows of each band, before the cores share it."""

    @property
    def layer(self) -> Layer:
        return self.choice.layer

    @property
    def alternatives(self) -> Alternatives:
        return self.choice.alternatives

    @property
    def split(self) -> Split:
        return self.choice.split

    @property
    def body(self) -> "Program | None":
        return self.layer.candidates.body if isinstance(self.layer.candidates, Loop) else None

    @property
    def kernel(self) -> Kernel:
        """The one that runs on the target."""
        return self.alternatives[0]

    @cached_property
    def varying_fields(self) -> list[int]:
        """Those that differ between the bands, which alone go in the table of steps."""
        columns = zip(*(band.fields for band in self.bands), strict=True)
        return [index for index, column in enumerate(columns) if len(set(column)) > 1]

    @property
    def cost(self) -> float:
        """On all the cores together, with memory that never stalls."""
        return sum(part_cost(self.layer, self.kernel, Part(x.row, x.rows, x.channel, x.channels)) for x in self.bands)


class Steps:
    """What one entry point does, in order."""

    isa: InstructionSet
    stages: list[Stage]
    steps: list[Band | Move]
    arena_bytes: int

    @cached_property
    def cores(self) -> int:
        """Those that have a step to take."""
        return 1 + max((step.core for step in self.steps), default=0)

    @cached_property
    def cost(self) -> float:
        """On all the cores together, with memory that never stalls."""
        moves = [step.size for step in self.steps if isinstance(step, Move)]
        operations = SLIDE_OPERATIONS * len(moves) + sum(call_operations(len(x.bands)) for x in self.stages)
        return sum(x.cost for x in self.stages) + sum(moves) * self.isa.copy_cost + operations * self.isa.plain_cost


class Program(Steps):
    """A whole run."""

    hop: Steps | None = None
    """With --hop, what one hop does."""

    def __init__(
        self,
        network: Network,
        groups: Sequence[Group],
        isa: InstructionSet,
        is_slow: Callable[[Tensor], bool] = lambda tensor: False,
        control_bytes: int = 0,
    ) -> None:
        self.network, self.groups, self.isa = network, groups, isa
        streams = [Stream(group.layers, group.bands) for group in groups]
        self.layout: Layout = lay_out(network, groups, streams, is_slow, control_bytes)
        self.arena_bytes, self.stages = self.layout.arena_bytes, []
        self.steps = [step for time, stream in enumerate(streams) for step in self._steps(time, stream)]

    def add_hop(self, hop: Steps) -> None:
        """It shares the arena."""
        self.hop, self.arena_bytes = hop, hop.arena_bytes
        self.layout = replace(self.layout, arena_bytes=hop.arena_bytes)

    def place(self, tensor: Tensor) -> Place:
        """Where a tensor is written."""
        return self.layout.places[tensor.root].plus(tensor.offset_in_root)

    def encoded_graph(self) -> Graph:
        """The graph with each chosen weight format in its tensor's type."""
        encoded = {}
        for stage in self.stages:
            node, body = stage.layer.node, stage.body
            if body and isinstance(node.op, Scan):
                encoded[node] = replace(node, op=replace(node.op, body=body.encoded_graph()))
            elif format := stage.kernel.weight_format:
                x, weights, bias = node.inputs
                weights = replace(weights, type=replace(weights.type, format=format))
                encoded[node] = replace(node, inputs=(x, weights, bias))
        return replace(self.network.graph, nodes=[encoded.get(node, node) for node in self.network.graph.nodes])

    def _steps(self, time: int, stream: Stream) -> Iterator[Band | Move]:
        group, places = self.groups[time], self.layout.places
        moved = {}
        if overlap := group.overlap:
            moved[overlap.tensor] = places["overwritten", time]
            if moved[overlap.tensor] != self.place(overlap.tensor):
                yield Move(moved[overlap.tensor], self.place(overlap.tensor), overlap.tensor.footprint)
        stages = {}
        for layer, choice in zip(group.layers, group.choices, strict=True):
            operands = [moved.get(x.tensor, self.place(x.tensor)) if x.tensor else None for x in layer.operands]
            results = [self.place(tensor) for tensor in layer.results]
            working = places.get(("scratch", time)), places.get(("sums", time))
            stages[layer] = Stage(len(self.stages), time, choice, operands, results, *working)
            self.stages.append(stages[layer])

        dropped: dict[Tensor | None, int] = {}  # The bytes of each streamed tensor that have left its line buffer.
        for layer, row, rows, needed_from in stream.calls:
            stage, result = stages[layer], layer.results[0]
            start = 0 if layer.accumulates else row * layer.row_bytes
            capacity = stream.capacity.get(result)
            if capacity and start + rows * layer.row_bytes - dropped.get(result, 0) > capacity:
                if start > needed_from:
                    line = stage.results[0]
                    yield Move(line, Place(line.offset + needed_from - dropped.get(result, 0)), start - needed_from)
                dropped[result] = needed_from
            stage.heights.append(rows)
            for core, part in enumerate(parts(layer, stage.kernel, stage.split, row, rows)):
                stage.bands.append(_band(stage, group, core, part, dropped))
                yield stage.bands[-1]


def _band(stage: Stage, group: Group, core: int, part: Part, dropped: dict[Tensor | None, int]) -> Band:
    layer, choice = stage.layer, stage.choice
    spans = [(x.tensor, *x.byte_span(part.row, part.rows)) for x in layer.operands]
    offsets = [begin - dropped.get(tensor, 0) if begin < end else 0 for tensor, begin, end in spans]
    offsets.append((0 if layer.accumulates else part.row * layer.row_bytes) - dropped.get(layer.results[0], 0))
    scratch_offset = group.scratch_bytes - choice.scratch_bytes if core and choice.scratch_bytes else 0
    working = scratch_offset, core * choice.accumulator_bytes
    return Band(stage, part.row, part.rows, tuple(offsets), part.channel, part.channels, core, *working)

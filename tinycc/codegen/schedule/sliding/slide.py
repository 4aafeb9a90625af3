"""The steps of one hop. They call the same kernels as a whole run does, so the weights are stored once."""

from collections import Counter
from collections.abc import Hashable

from tinycc.codegen.options import CodegenOptions, Objective
from tinycc.codegen.schedule.choices import Choice, best_kernels
from tinycc.codegen.schedule.costs import Costs
from tinycc.codegen.schedule.layers import Layer, Network, Tensor, round_up
from tinycc.codegen.schedule.memory import ARENA_ALIGNMENT, Place, place_states
from tinycc.codegen.schedule.plan_check import check_plan
from tinycc.codegen.schedule.planner import Buffer, plan
from tinycc.codegen.schedule.program import Band, Move, Program, Stage, Steps
from tinycc.codegen.schedule.sliding.demand import Demand, demand_of
from tinycc.codegen.schedule.sliding.motion import Motions
from tinycc.codegen.schedule.sliding.window import TimeWindow

LEAST_SAVING = 0.1
"""The share of the work that is worth keeping rows for."""
SCRATCH_SLACK = {Objective.RAM: 1.3, Objective.SPEED: 1.03, Objective.FLASH: 1.03}
"""How many times the best time a kernel with less scratch may take."""
COUNTER_BYTES = 4


class Slider:
    """What is settled before the whole run is scheduled: the state, and each layer's kernel.

    Where no rows are kept, a hop only moves the window and makes a whole run.
    """

    def __init__(
        self, network: Network, options: CodegenOptions, costs: Costs, byte_price: float, state_from: int
    ) -> None:
        assert options.hop
        self.network, self.window = network, TimeWindow.of(network.graph, options.hop)
        # A model's own state would see every window that is still filling.
        motions = None if network.graph.states else Motions(network, self.window)
        self.better_hop = motions.better_hop() if motions else None
        self.saves_work = bool(motions and motions.work_share <= 1 - LEAST_SAVING)
        self.keeps_rows = self.saves_work and options.hop.keeps_rows
        first = network.inputs[0]
        self.demand = demand_of(motions) if motions and self.keeps_rows else Demand(held={first: range(first.nbytes)})
        self._shifts = {x: motions.of_tensor[x].shift for x in self.demand.kept} if motions else {}
        self.choices = {
            layer: _choice(layer, bands, costs, byte_price, SCRATCH_SLACK[options.optimize])
            for layer, bands in self.demand.bands.items()
        }
        for layer, choice in self.choices.items():
            layer.kernels = [choice.alternatives]

        self.counter_offset, self.state_bytes = state_from, state_from + COUNTER_BYTES
        self.state_places: dict[Tensor, Place] = {}
        for tensor in (first, *self.demand.kept):
            self.state_places[tensor] = Place(round_up(self.state_bytes, tensor.alignment))
            self.state_bytes = self.state_places[tensor].offset + self.stored_bytes(tensor)

    def stored_from(self, tensor: Tensor) -> int:
        """Whole words are left out, so that rows keep the alignment that they have in the whole tensor."""
        return self.demand.held[tensor].start & -tensor.alignment if tensor in self.demand.held else 0

    def stored_bytes(self, tensor: Tensor) -> int:
        return round_up(max(self.demand.held[tensor].stop - self.stored_from(tensor), 1), tensor.alignment)

    def moves(self) -> list[Move]:
        """They start a hop."""
        starts = {
            x: self.state_places[x].plus(kept.start - self.stored_from(x)) for x, kept in self.demand.kept.items()
        }
        return [Move(start, start.plus(self._shifts[x]), len(self.demand.kept[x])) for x, start in starts.items()]


class Slide(Steps):
    """Its scratch is the run's, and its outputs are copied to where the run leaves them."""

    def __init__(self, slider: Slider, run: Program) -> None:
        network = slider.network
        self.slider, self.isa = slider, run.isa
        self.stages, self.steps = [], [*slider.moves()]
        self.arena_bytes = run.arena_bytes
        self.outputs: list[Place] = []
        if not slider.keeps_rows:
            return
        places = self._scratch(run) | {x: run.place(x) for x in network.inputs} | slider.state_places
        self.outputs = [places[x] for x in network.outputs]
        for index, layer in enumerate(network.layers):
            operands = [places[x.tensor] if x.tensor else None for x in layer.operands]
            working = places.get(("scratch", layer)), places.get(("sums", layer))
            stage = Stage(index, index, slider.choices[layer], operands, [places[x] for x in layer.results], *working)
            stage.bands = [self._band(stage, rows) for rows in slider.demand.bands[layer]]
            stage.heights = [band.rows for band in stage.bands]
            self.stages.append(stage)
            self.steps += stage.bands

    def _band(self, stage: Stage, rows: range) -> Band:
        layer, stored_from = stage.layer, self.slider.stored_from
        spans = [
            (stored_from(x.tensor) if x.tensor else 0, *x.byte_span(rows.start, len(rows))) for x in layer.operands
        ]
        offsets = [begin - start if begin < end else 0 for start, begin, end in spans]
        offsets.append(0 if layer.accumulates else rows.start * layer.row_bytes - stored_from(layer.results[0]))
        return Band(stage, rows.start, len(rows), tuple(offsets), 0, layer.channels, 0, 0, 0)

    def _scratch(self, run: Program) -> dict[Hashable, Place]:
        slider, network = self.slider, self.slider.network
        buffers: dict[Hashable, Buffer] = {}
        for time, layer in enumerate(network.layers):
            for tensor in (x for x in layer.results if x not in slider.state_places):
                buffers[tensor] = Buffer(slider.stored_bytes(tensor), time, tensor.last, tensor.alignment)
            choice = slider.choices[layer]
            for name, size in (("scratch", choice.scratch_bytes), ("sums", choice.accumulator_bytes)):
                if size:
                    buffers[name, layer] = Buffer(size, time, time, layer.working_alignment)
        planned = plan(list(buffers.values()))
        check_plan(list(buffers.values()), planned)
        # The other inputs are read where they lie, and copying one output must not overwrite the next.
        spared = [*network.inputs[1:], *(network.outputs if len(network.outputs) > 1 else ())]
        ends = [run.place(x).offset + x.footprint for x in spared if not run.place(x).slow]
        start = round_up(max([place_states(network, slider.state_bytes).free_from, *ends]), ARENA_ALIGNMENT)
        self.arena_bytes = max(run.arena_bytes, round_up(start + planned.size, ARENA_ALIGNMENT))
        return {key: Place(start + planned.offsets[buffer]) for key, buffer in buffers.items()}


def _choice(layer: Layer, bands: list[range], costs: Costs, byte_price: float, slack: float) -> Choice:
    sizes = tuple(Counter(map(len, bands or [range(layer.rows)])).items())
    table = best_kernels(layer, sizes, costs, byte_price)
    cost = table.figures[3]
    return table.choices[int((cost <= slack * cost.min()).argmax())]

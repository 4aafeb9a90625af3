"""Searches one network's schedules, and plans the best."""

import math
from dataclasses import replace
from functools import partial

from tinycc.codegen.options import CodegenOptions, Objective
from tinycc.codegen.schedule.candidates import candidates
from tinycc.codegen.schedule.costs import Costs, footprint
from tinycc.codegen.schedule.groups import Group, GroupFinder, Pricing
from tinycc.codegen.schedule.interpreter_sizes import interpreter_ram
from tinycc.codegen.schedule.layers import Candidates, Network
from tinycc.codegen.schedule.lowering import lower
from tinycc.codegen.schedule.memory import place_states
from tinycc.codegen.schedule.program import Loop, Program
from tinycc.codegen.schedule.scheduler import Frontier, Scheduler
from tinycc.codegen.schedule.sliding.slide import Slide, Slider
from tinycc.codegen.schedule.updatable import has_weight_zero_points, updatable_candidates
from tinycc.compiler import limits
from tinycc.compiler.graph import Graph, Node
from tinycc.errors import TinyccError
from tinycc.targets.target import Target

USUAL_RAM_WEIGHT, SPARE_RAM_WEIGHT, SCARCE_RAM_WEIGHT = 0.03, 0.002, 8.0
"""The percent of time that one percent of RAM is worth: by default, under a --ram budget, and with --optimize ram."""
WHOLE_RAM_WEIGHT = 0.15
"""By default, the share of the time that all of the chip's RAM is worth beside that: the firmware needs RAM too."""
FLASH_WEIGHT, BASE_FLASH = 0.1, 64 << 10
"""The percent of time that one percent of the weights is worth, counted on top of what any firmware has in flash.
So pruned weights stay sparse unless that is much slower."""
SLOWEST_FOR_RAM, SLOWEST_FOR_STREAMING = 1.9, 1.25
"""How many times the default's time --optimize ram and --stream-input may take."""
TWO_CORES_RAM = 1.2
"""Each core has its own scratch, so two may take this much more than an interpreter."""
CACHED_RAM_WAITS, TIGHTLY_COUPLED_BYTES = 0.25, 128 << 10
"""Where RAM is cached, firmware can move the arena to a tightly coupled memory, and the weights if they fit there.
Waits for those then count for this much."""
EVICTED_BY_FIRMWARE = 0.25
"""The share of a small model that the rest of the firmware is taken to push out of the cache between runs."""

CONTROL_BYTES = 24
"""Two pointers and the next step, with room for a 64-bit desktop's pointers."""
PROGRESS_BYTES = 8
"""What the three words through which two cores meet add to that."""
STACK_ROOM = 512
"""Left free under a RAM budget, where any schedule can."""
REPLANS = 8

KnownKernels = dict[Node, Candidates]
"""Shared by the searches for one target, which must agree on --updatable. Making kernels is half of their work."""


class Search:
    def __init__(
        self,
        graph: Graph,
        target: Target,
        options: CodegenOptions,
        known: KnownKernels,
        byte_price: float,
        loop_steps: int = 0,
    ) -> None:
        """`loop_steps` is for the body of a loop."""
        self.options, self.isa = options, target.isa
        self._byte_weight = WHOLE_RAM_WEIGHT / (target.ram_bytes or math.inf)
        if options.cores > target.chip.cores:
            raise TinyccError(f"{target.name} has one core to run a model on; leave out --cores")

        def compile_body(body: Graph, steps: int) -> Program:
            search = Search(
                body, target, CodegenOptions(options.optimize, updatable=options.updatable), known, byte_price, steps
            )
            return search.program(Pricing(byte_price / steps), math.inf)

        ways = partial(candidates, isa=target.isa, compile_body=compile_body)
        if options.updatable:
            ways = partial(updatable_candidates, **ways.keywords, has_weight_zero_points=has_weight_zero_points(graph))

        def remembered(node: Node) -> Candidates:
            if isinstance(
                found := known.get(node) or ways(node), Loop
            ):  # Its body depends on the options and the price.
                return found
            return known.setdefault(node, found)

        slides = options.hop is not None and options.hop.keeps_rows and not graph.states
        self.network = lower(
            graph,
            remembered,
            target.chip.alignment,
            options.stream_input,
            options.keep_input,
            not loop_steps,
            not slides,
        )
        self._interpreter_ram = interpreter_ram(self.network)
        limits.check_limit("the RAM in bytes that it needs", self._interpreter_ram, limits.ARENA_BYTES)
        costs = _costs(self.network, target, options, loop_steps)
        self.slider = None
        if options.hop:
            state_from = CONTROL_BYTES + PROGRESS_BYTES
            self.slider = Slider(self.network, options, replace(costs, cores=1), byte_price, state_from)
        self._finder = GroupFinder(self.network, costs, options.yielding)

    def program(self, pricing: Pricing, ram_limit: float) -> Program:
        """The best program whose arena is within the limit, or else the smallest."""
        options, network = self.options, self.network
        controlled = options.stream_input or options.yielding or options.weights_blob or pricing.slow_from < math.inf
        control_bytes = CONTROL_BYTES + PROGRESS_BYTES if options.cores > 1 else CONTROL_BYTES if controlled else 0
        if self.slider:
            control_bytes = self.slider.state_bytes
        reserved = place_states(network, control_bytes).free_from
        scheduler = Scheduler(self._finder.offers(pricing))
        allowed = ram_limit - reserved - STACK_ROOM
        if not (options.ram and options.optimize == Objective.SPEED):
            allowed = min(allowed, self._interpreter_ram * (TWO_CORES_RAM if options.cores > 1 else 1))

        def planned(groups: list[Group]) -> Program:
            return Program(network, groups, self.isa, pricing.is_slow, control_bytes)

        # The planner can miss the bound that the scheduler counts on: ask for less until it fits, and keep the best.
        programs = []
        for _ in range(REPLANS):
            groups = self._groups(scheduler, allowed)
            programs.append(planned(groups))
            peak = max((group.ram_bytes for group in groups), default=0)
            excess = programs[-1].arena_bytes - reserved - allowed
            if excess <= 0 or peak <= scheduler.least_ram:
                break
            allowed = peak - excess
        slack = 0
        while min(program.arena_bytes for program in programs) > ram_limit and slack < scheduler.least_ram:
            programs.append(planned(scheduler.groups(scheduler.frontier(0, slack=slack), 0)))
            if (missed := programs[-1].arena_bytes - programs[-1].layout.lower_bound) <= 0:
                break
            slack = 2 * slack + missed
        program = min(programs, key=lambda program: program.arena_bytes)
        if self.slider:
            program.add_hop(Slide(self.slider, program))
        return program

    def _groups(self, scheduler: Scheduler, allowed: float) -> list[Group]:
        options, frontier = self.options, scheduler.frontier(allowed)
        usual = frontier.best(USUAL_RAM_WEIGHT, self._byte_weight)
        if options.optimize == Objective.RAM:
            chosen = frontier.best(SCARCE_RAM_WEIGHT, most_cost=SLOWEST_FOR_RAM * frontier.costs[usual])
        elif options.ram and options.optimize == Objective.SPEED:
            chosen = frontier.best(SPARE_RAM_WEIGHT)
        elif options.stream_input:
            chosen = min(usual, self._without_the_input(frontier, scheduler.frontier(allowed, fuses_first=False)))
        else:
            chosen = usual
        return scheduler.groups(frontier, chosen)

    def _without_the_input(self, streamed: Frontier, held: Frontier) -> int:
        """The limit that saves the input's bytes on a schedule that holds it whole, or as many as the time allows."""
        usual = held.best(USUAL_RAM_WEIGHT, self._byte_weight)
        is_small = streamed.limits <= held.limits[usual] - self.network.inputs[0].nbytes
        is_slow = streamed.costs > SLOWEST_FOR_STREAMING * held.costs[usual]
        return int(max(is_small.sum() - 1, is_slow.sum()))


def _costs(network: Network, target: Target, options: CodegenOptions, loop_steps: int) -> Costs:
    costs = replace(Costs.of(target), cores=options.cores)
    if (setup := target.chip.sdk_default) and options.optimize != Objective.RAM:
        # Many projects keep their SDK's slow flash mode, in which reading flash again costs several times as much.
        costs = replace(costs, reread=max(costs.reread, Costs.of(replace(target, flash_mode=setup.flash_mode)).reread))
    least_weights = sum(min(ways[0].weight_bytes for ways in layer.kernels) for layer in network.layers)
    if costs.ram:
        flash = costs.flash * (CACHED_RAM_WAITS if least_weights <= TIGHTLY_COUPLED_BYTES else 1)
        costs = replace(costs, flash=flash, reread=flash, ram=CACHED_RAM_WAITS * costs.ram)
    fastest = [
        (x, min((ways[0] for ways in x.kernels), key=lambda kernel: kernel.cost(x.rows))) for x in network.layers
    ]
    cycles = sum(kernel.cost(layer.rows) for layer, kernel in fastest)
    costs = replace(costs, weight_price=FLASH_WEIGHT * cycles / (least_weights + BASE_FLASH))
    code, weights = footprint(fastest)
    cached_ram = max((layer.traffic_bytes for layer in network.layers), default=0) if costs.ram else 0
    return costs.between_runs(code, weights + cached_ram, least=EVICTED_BY_FIRMWARE / max(loop_steps, 1))

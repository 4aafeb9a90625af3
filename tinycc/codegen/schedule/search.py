"""Searches one network's schedules, and plans the best."""

import math
from dataclasses import replace
from functools import partial

from tinycc.codegen.emit.functions import Module
from tinycc.codegen.options import CodegenOptions, Objective
from tinycc.codegen.schedule.candidates import candidates
from tinycc.codegen.schedule.groups import GroupFinder, Pricing
from tinycc.codegen.schedule.interpreter_sizes import interpreter_ram
from tinycc.codegen.schedule.lowering import lower
from tinycc.codegen.schedule.program import Program
from tinycc.codegen.schedule.scheduler import Scheduler
from tinycc.compiler import limits
from tinycc.compiler.graph import Graph
from tinycc.targets.target import Target

RAM_WEIGHTS = {Objective.SPEED: 0.05, Objective.RAM: 5.0, Objective.FLASH: 0.05}
"""The percent of cost that one percent of RAM is worth."""
SPARE_RAM_WEIGHT = 0.002
"""The same, for RAM that the user has offered with a budget."""

CONTROL_BYTES = 24
"""Two pointers and the next step, with room for a 64-bit desktop's pointers."""
STACK_ROOM = 512
"""Left free under a RAM budget, where any schedule can."""
REPLANS = 8


class Search:
    def __init__(
        self, graph: Graph, target: Target, options: CodegenOptions, byte_price: float, is_body: bool = False
    ) -> None:
        self.options, self.isa = options, target.isa

        def compile_body(body: Graph, steps: int) -> Program:
            """A body that fits the cache is fetched once for all its steps."""
            pricing = Pricing(byte_price / steps, may_outgrow_cache=options.optimize == Objective.RAM)
            for flash_cost in (self.isa.flash_cost / steps, self.isa.flash_cost):
                inside = replace(target, isa=replace(self.isa, flash_cost=flash_cost))
                search = Search(body, inside, CodegenOptions(options.optimize), byte_price, is_body=True)
                program = search.program(pricing, math.inf)
                module = Module()
                module.add_program(program)  # which counts once the code and tables that layers share
                if module.code_bytes + module.weight_bytes <= 2 * self.isa.cache_bytes:
                    break
            return program

        ways = partial(candidates, isa=target.isa, compile_body=compile_body)
        self.network = lower(
            graph, ways, target.chip.alignment, options.stream_input, options.keep_input, faces_firmware=not is_body
        )
        limits.check_limit("the RAM in bytes that it needs", interpreter_ram(self.network), limits.ARENA_BYTES)
        self.finder = GroupFinder(self.network, target.isa, options.yielding)

    def program(self, pricing: Pricing, ram_limit: float) -> Program:
        """The best program whose arena is within the limit, or else the smallest."""
        options, network = self.options, self.network
        controlled = options.stream_input or options.yielding or options.weights_blob or pricing.slow_from < math.inf
        control_bytes = CONTROL_BYTES if controlled else 0
        state_bytes = control_bytes + sum(tensor.footprint for tensor in network.state_roots)
        scheduler = Scheduler(self.finder.offers(pricing))
        allowed, weight = ram_limit - state_bytes - STACK_ROOM, RAM_WEIGHTS[options.optimize]
        if options.ram and options.optimize == Objective.SPEED:
            weight = SPARE_RAM_WEIGHT
        else:
            allowed = min(allowed, interpreter_ram(network))
        # The planner can miss the bound that the scheduler counts on: ask for less until it fits, and keep the best.
        programs = []
        for _ in range(REPLANS):
            groups = scheduler.schedule(allowed, weight)
            programs.append(Program(network, groups, self.isa, pricing.is_slow, control_bytes))
            peak = max((group.ram_bytes for group in groups), default=0)
            excess = programs[-1].arena_bytes - state_bytes - allowed
            if excess <= 0 or peak <= scheduler.least_ram:
                break
            allowed = peak - excess
        if min(program.arena_bytes for program in programs) > ram_limit:
            programs.append(Program(network, scheduler.schedule(0, weight), self.isa, pricing.is_slow, control_bytes))
        return min(programs, key=lambda program: program.arena_bytes)

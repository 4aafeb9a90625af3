"""Finds the program that best meets the objective within the memory budgets."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from tinycc.codegen.candidates import candidates
from tinycc.codegen.functions import Module
from tinycc.codegen.groups import GroupFinder, Pricing
from tinycc.codegen.layers import Network, lower
from tinycc.codegen.options import CodegenOptions, Objective
from tinycc.codegen.planner import Buffer, lower_bound
from tinycc.codegen.program import Program
from tinycc.codegen.schedule import Scheduler
from tinycc.codegen.weights import Build
from tinycc.compiler.graph import Graph
from tinycc.compiler.operators import Conv, Dense
from tinycc.errors import BudgetError
from tinycc.targets.target import Target

RAM_WEIGHTS = {Objective.SPEED: 0.05, Objective.RAM: 5.0, Objective.FLASH: 0.05}
"""The percent of cost that one percent of RAM is worth."""
SPARE_RAM_WEIGHT = 0.002
"""The same, for RAM that the user has offered with a budget."""

BYTE_PRICES = (0.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0, 1e6)
"""The cost charged for a byte of flash, rising until the flash budget is met."""
FLASH_WEIGHT = 512
"""With --optimize flash, the MACs that one percent of the weights' bytes is worth, in percent."""

CONTROL_BYTES = 24
"""Two pointers and the next step, with room for a 64-bit desktop's pointers."""
STACK_ROOM = 512
"""Left free under a RAM budget, where any schedule can."""
REPLANS = 8


def fit(graph: Graph, target: Target, options: CodegenOptions, flash_bytes: Callable[[Program], int]) -> Program:
    limit = options.flash or (target.flash_bytes if target.is_board else None)
    prices = list(BYTE_PRICES)
    if options.optimize == Objective.FLASH:
        weights = sum(value.type.nbytes for node in graph.nodes for value in node.inputs if value.is_constant)
        first = FLASH_WEIGHT * max(graph.macs / (weights + 1), 2)
        prices = [first, *(price for price in prices if price > first)]
    program_at = cache(partial(_fit_ram, graph, target, options))
    if limit is None or flash_bytes(program_at(prices[0])) <= limit:
        return program_at(prices[0])
    if (least := flash_bytes(program_at(prices[-1]))) > limit:
        raise BudgetError(
            f"the model needs at least {least:,} bytes of flash, and {limit:,} are allowed; raise --flash, "
            "load the weights at run time with --weights-blob, or shrink them with --quantize or --prune"
        )
    return program_at(prices[bisect_left(prices, True, key=lambda price: flash_bytes(program_at(price)) <= limit)])


def _fit_ram(graph: Graph, target: Target, options: CodegenOptions, byte_price: float) -> Program:
    search = _Search(graph, target, options, byte_price)
    limit = options.ram or (target.ram_bytes if target.is_board else None)
    pricing = Pricing(byte_price, may_outgrow_cache=options.optimize == Objective.RAM)
    if not options.ram:
        program = search.program(pricing, limit or math.inf)
        if limit is None or program.arena_bytes <= limit:
            return program
    assert limit
    pricing = replace(pricing, may_outgrow_cache=True)
    program = search.program(pricing, limit)
    if program.arena_bytes <= limit:
        return program
    slow_limit = options.slow_ram or (target.slow_ram_bytes if target.is_board else None)
    if not slow_limit:
        raise BudgetError(_out_of_ram(program, limit, options))
    # The largest tensors go to the slow memory, as few as will do.
    sizes = sorted({tensor.nbytes for tensor in search.network.roots}, reverse=True)
    spilled = cache(lambda size: search.program(replace(pricing, slow_from=size), limit))
    program = spilled(sizes[bisect_left(sizes[:-1], True, key=lambda size: spilled(size).arena_bytes <= limit)])
    if program.arena_bytes > limit:
        raise BudgetError(_out_of_ram(program, limit, options))
    if program.layout.slow_bytes > slow_limit:
        raise BudgetError(
            f"beside {limit:,} bytes of RAM the model needs {program.layout.slow_bytes:,} of slow memory, "
            f"and {slow_limit:,} are allowed; raise --ram or --slow-ram"
        )
    return program


class _Search:
    def __init__(self, graph: Graph, target: Target, options: CodegenOptions, byte_price: float) -> None:
        self.options, self.isa = options, target.isa

        def compile_body(body: Graph, steps: int) -> Program:
            """A body that fits the cache is fetched once for all its steps."""
            pricing = Pricing(byte_price / steps, may_outgrow_cache=options.optimize == Objective.RAM)
            for flash_cost in (self.isa.flash_cost / steps, self.isa.flash_cost):
                inside = replace(target, isa=replace(self.isa, flash_cost=flash_cost))
                program = _Search(body, inside, CodegenOptions(options.optimize), byte_price).program(pricing, math.inf)
                module = Module()
                module.add_program(program)  # which counts once the code and tables that layers share
                if module.code_bytes + module.constants.size(Build.TUNED) <= 2 * self.isa.cache_bytes:
                    break
            return program

        ways = partial(candidates, isa=target.isa, compile_body=compile_body)
        self.network = lower(graph, ways, options.stream_input, options.keep_input)
        self.finder = GroupFinder(self.network, target.isa, options.yielding)

    def program(self, pricing: Pricing, ram_limit: float) -> Program:
        """The best program whose arena is within the limit, or else the smallest."""
        options, network = self.options, self.network
        controlled = options.stream_input or options.yielding or options.weights_blob or pricing.slow_from < math.inf
        control_bytes = CONTROL_BYTES if controlled else 0
        state_bytes = control_bytes + sum(network.tensors[x.value].footprint for x in network.graph.states)
        scheduler = Scheduler(self.finder.offers(pricing))
        allowed, weight = ram_limit - state_bytes - STACK_ROOM, RAM_WEIGHTS[options.optimize]
        if options.ram and options.optimize == Objective.SPEED:
            weight = SPARE_RAM_WEIGHT
        else:
            allowed = min(allowed, _interpreter_bytes(network))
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


def _interpreter_bytes(network: Network) -> int:
    """Less than an interpreter such as TFLM needs: its live tensors, and its records of layers and channels."""
    live = lower_bound([Buffer(tensor.footprint, tensor.first, tensor.last) for tensor in network.roots])
    weights = [node.inputs[1].type for node in network.graph.nodes if isinstance(node.op, Conv | Dense)]
    channels = sum(len(type.quant.scales) for type in weights if type.quant)
    return live + 768 + 96 * len(network.layers) + 6 * channels


def _out_of_ram(program: Program, limit: int, options: CodegenOptions) -> str:
    peak = max(program.groups, key=lambda group: group.ram_bytes, default=None)
    names = ", ".join(repr(layer.node.name) for layer in peak.layers) if peak else "the ports"
    others = "" if options.stream_input else ", push the input by rows with --stream-input"
    return (
        f"the model needs at least {program.arena_bytes:,} bytes of RAM, and {limit:,} are allowed; "
        f"the peak is at {names}. Raise --ram{others}, or add a second memory with --slow-ram"
    )

"""Finds the program that best meets the objective within the memory budgets."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import product

from tinycc.codegen.options import CodegenOptions, Objective
from tinycc.codegen.schedule.groups import Pricing
from tinycc.codegen.schedule.program import Program
from tinycc.codegen.schedule.search import KnownKernels, Search
from tinycc.codegen.schedule.timing import timing
from tinycc.compiler.graph import Graph
from tinycc.compiler.operators import Scan
from tinycc.errors import BudgetError
from tinycc.targets.target import Target

BYTE_PRICES = (0.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0, 1e6)
"""The cost charged for a byte of flash, rising until the flash budget is met."""
THRIFTY_PRICES = (0.0, 4.0, 32.0)
"""Those that are worth paying with no budget, to stay under an interpreter's flash."""
NEAR_MISS = 1.08
"""The interpreter's flash is a low estimate, so where no price reaches it, coming this close is still worth one."""
SMALL_FLASH_PRICES = (0.0, 4.0, 16.0, 64.0, 256.0, 4096.0)
"""Those that --optimize flash tries."""
GROWTH_WEIGHT = 1 / 3
"""With --optimize flash, the percent of flash that one percent more time or RAM must save."""
SPILLS_TRIED = 12
"""Each is a search of its own."""


def fit(
    graph: Graph,
    target: Target,
    options: CodegenOptions,
    known: KnownKernels,
    flash_bytes: Callable[[Program], int],
    likely_flash: Callable[[Program], int],
    usual_flash: float,
) -> Program:
    """`flash_bytes` is the most that any build takes. `likely_flash` is the best guess for the target's."""
    search = cache(partial(Search, graph, target, options, known))
    # Only a loop's body and a hop are compiled at a given price, so without them a single search serves all prices.
    needs_price = bool(options.hop) or any(isinstance(node.op, Scan) for node in graph.nodes)
    program_at = cache(lambda price: _fit_ram(search(price * needs_price), target, price))

    if options.optimize == Objective.FLASH:
        growth = partial(_growth, usual=program_at(0.0), target=target)
        first = min(SMALL_FLASH_PRICES, key=lambda price: likely_flash(program_at(price)) * growth(program_at(price)))
    elif options.flash:
        first = 0.0
    else:
        tries = product((usual_flash, NEAR_MISS * usual_flash), THRIFTY_PRICES)
        first = next((price for most, price in tries if likely_flash(program_at(price)) <= most), 0.0)
    limit = options.flash or (target.flash_bytes if target.is_board else None)
    if limit is None or flash_bytes(program_at(first)) <= limit:
        return program_at(first)
    prices = [first, *(price for price in BYTE_PRICES if price > first)]
    if (least := flash_bytes(program_at(prices[-1]))) > limit:
        raise BudgetError(
            f"the model needs at least {least:,} bytes of flash, and {limit:,} are allowed; raise --flash, "
            "load the weights at run time with --weights-blob, or shrink them with --quantize or --prune"
        )
    return program_at(prices[bisect_left(prices, True, key=lambda price: flash_bytes(program_at(price)) <= limit)])


def _growth(program: Program, usual: Program, target: Target) -> float:
    slower = (timing(program, target).cycles + 1) / (timing(usual, target).cycles + 1)
    larger = (program.arena_bytes + 1) / (usual.arena_bytes + 1)
    return math.pow(max(slower, 1) * max(larger, 1), GROWTH_WEIGHT)


def _fit_ram(search: Search, target: Target, byte_price: float) -> Program:
    options = search.options
    limit = options.ram_limit(target) or math.inf
    if (program := search.program(Pricing(byte_price), limit)).arena_bytes <= limit:
        return program
    if slow_limit := options.slow_ram or (target.slow_ram_bytes if target.is_board else None):
        program = _spill(search, Pricing(byte_price, slow_limit=slow_limit), limit)
    if program.arena_bytes > limit:
        streaming = "" if options.stream_input else ", or push the input by rows with --stream-input"
        slow = "" if slow_limit else ", or add a second memory with --slow-ram"
        raise BudgetError(
            f"the model needs at least {program.arena_bytes:,} bytes of RAM, and {limit:,} are allowed; "
            f"the peak is at {_peak(program)}. Raise --ram{streaming}{slow}"
        )
    if program.layout.slow_bytes > (slow_limit or 0):
        raise BudgetError(
            f"beside {limit:,} bytes of RAM the model needs {program.layout.slow_bytes:,} of slow memory, "
            f"and {slow_limit:,} are allowed; raise --ram or --slow-ram"
        )
    return program


def _spill(search: Search, pricing: Pricing, ram_limit: float) -> Program:
    """The largest tensors go to the slow memory: as few as will do, or more if fusing then needs less of it."""
    sizes = sorted({tensor.nbytes for tensor in search.network.roots}, reverse=True)
    spilled = cache(lambda size: search.program(replace(pricing, slow_from=size), ram_limit))
    start = bisect_left(sizes[:-1], True, key=lambda size: spilled(size).arena_bytes <= ram_limit)
    tried = [*sizes[start : -1 : math.ceil((len(sizes) - start) / SPILLS_TRIED)], sizes[-1]]
    for size in tried:
        if spilled(size).layout.slow_bytes <= pricing.slow_limit:
            return spilled(size)
    return min(map(spilled, tried), key=lambda program: program.layout.slow_bytes)


def _peak(program: Program) -> str:
    if not program.groups:
        return "the ports"
    peak = max(range(len(program.groups)), key=lambda time: program.groups[time].ram_bytes)
    stages = [stage for stage in program.stages if stage.group == peak]
    return "layers " + ", ".join(f"{x.index} {x.layer.node.short_name!r}" for x in stages)

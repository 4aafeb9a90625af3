"""The time that a program takes, by the same cost model that chose it."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import groupby

from tinycc.codegen.schedule.cores import Split
from tinycc.codegen.schedule.costs import Costs, Usage, footprint, fused, total, usage
from tinycc.codegen.schedule.program import Move, Program, Stage
from tinycc.targets.target import Target


@dataclass(frozen=True)
class Timing:
    """In cycles, of a run that follows another."""

    cycles: float
    waits: float
    """The part of `cycles` that is spent waiting for memory."""
    reread_by_group: list[int]
    """The bytes of flash that each group fetches more than once."""


def timing(program: Program, target: Target, code_bytes: int) -> Timing:
    """`code_bytes` counts once the code that layers share."""
    costs = Costs.of(target)
    _, weights = footprint((stage.layer, stage.kernel) for stage in program.stages)
    if costs.data_cache and not costs.data_cache.shared:  # Each core's cache holds only its own channels.
        weights -= sum(stage.kernel.weight_bytes // 2 for stage in program.stages if stage.split == Split.CHANNELS)
    costs = costs.between_runs(code_bytes, weights + (program.arena_bytes if costs.ram else 0))
    unshared_code = sum(stage.kernel.code_bytes for stage in program.stages)
    costs = replace(costs, cold_code=costs.cold_code * min(code_bytes / (unshared_code + 1), 1))

    moves = [step.size for step in program.steps if isinstance(step, Move)]
    cycles, waits, rereads = costs.moving(len(moves), sum(moves)), 0.0, []
    for _, members in groupby(program.stages, lambda stage: stage.group):
        stages = list(members)
        used, sink = total([_usage(stage, costs) for stage in stages]), stages[-1]
        thrashing, reread = fused(used, costs)
        cycles += used.cycles
        waits += used.waits + thrashing
        waits += sum(costs.holding(x, place.slow) for x, place in zip(sink.layer.results, sink.results, strict=True))
        rereads.append(round(used.reread + reread))
    return Timing(cycles + waits, waits, rereads)


def _usage(stage: Stage, costs: Costs) -> Usage:
    sizes = tuple(Counter(stage.heights).items())
    return usage(stage.layer, stage.kernel, stage.split, sizes, costs)

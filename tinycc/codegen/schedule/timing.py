"""The time that a program takes, by the same cost model that chose it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tinycc.codegen.schedule.cores import Split
from tinycc.codegen.schedule.costs import Costs, Usage, footprint, fused, usage
from tinycc.codegen.schedule.program import Move, Stage, Steps
from tinycc.kernel.contract import Kernel
from tinycc.targets.target import Target

CALLER_BYTES = 1024
"""The least code that any firmware runs between two runs."""


@dataclass(frozen=True)
class Timing:
    """In cycles, of a run that follows another."""

    cycles: float
    waits: float
    """The part of `cycles` that is spent waiting for memory."""
    reread_by_group: list[int]
    """The bytes of flash that each group fetches more than once."""


class InRam(NamedTuple):
    """The bytes of a layer's code and weights that do not come from flash."""

    code: int
    weights: int


def timing(
    program: Steps, target: Target, code_bytes: int | None = None, in_ram: Mapping[Stage, InRam] | None = None
) -> Timing:
    """`code_bytes` is what the generated code has in flash, once that is known."""
    costs = replace(Costs.of(target), cores=program.cores)
    kernels = {stage: _left_in_flash(stage, (in_ram or {}).get(stage)) for stage in program.stages}
    code, weights = footprint((stage.layer, kernel) for stage, kernel in kernels.items())
    code_bytes = code if code_bytes is None else code_bytes
    if costs.data_cache and not costs.data_cache.shared:  # Each core's cache holds only its own channels.
        weights -= sum(kernels[stage].weight_bytes // 2 for stage in program.stages if stage.split == Split.CHANNELS)
    costs = costs.between_runs(code_bytes + CALLER_BYTES, weights + (program.arena_bytes if costs.ram else 0))
    unshared_code = sum(kernel.code_bytes for kernel in kernels.values())
    costs = replace(costs, cold_code=costs.cold_code * min(code_bytes / (unshared_code + 1), 1))

    moves = [step.size for step in program.steps if isinstance(step, Move)]
    cycles, waits, rereads = costs.moving(len(moves), sum(moves)), 0.0, []
    first_readers = {stage.layer.constants: stage for stage in reversed(program.stages)}
    for _, members in groupby(program.stages, lambda stage: stage.group):
        stages = list(members)
        by_layer, sink = np.array([_usage(stage, kernels[stage], costs) for stage in stages]), stages[-1]
        used = Usage(*by_layer.T[..., None])
        thrashing, reread = (x[-1].item() for x in fused([stage.layer for stage in stages], used, costs))
        cycles += used.cycles.sum().item()
        waits += used.waits.sum().item() + thrashing
        waits += sum(costs.holding(x, place.slow) for x, place in zip(sink.layer.results, sink.results, strict=True))
        # Layers that share weights, as the steps of an unrolled recurrence do, each read them.
        later = (x for x in stages if x.layer.constants and first_readers[x.layer.constants] is not x)
        reread += costs.cold_data * sum(kernels[stage].weight_bytes for stage in later)
        rereads.append(round(used.reread.sum().item() + reread))
    return Timing(cycles + waits, waits, rereads)


def _left_in_flash(stage: Stage, in_ram: InRam | None) -> Kernel:
    if not in_ram:
        return stage.kernel
    # A loop's own kernel has no weights, so those of its body come off as a negative count.
    weights = max(stage.kernel.weight_bytes - in_ram.weights, -stage.layer.candidates.inner_weight_bytes)
    return replace(stage.kernel, code_bytes=max(stage.kernel.code_bytes - in_ram.code, 0), weight_bytes=weights)


def _usage(stage: Stage, kernel: Kernel, costs: Costs) -> Usage:
    sizes = tuple(Counter(stage.heights).items())
    return usage(stage.layer, kernel, stage.split, sizes, costs)

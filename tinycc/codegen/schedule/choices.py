"""Chooses a layer's kernel, and how the cores share it, under each limit on working memory."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tinycc.codegen.schedule.alternatives import Alternatives
from tinycc.codegen.schedule.cores import Split, keeps_in_place, possible_splits
from tinycc.codegen.schedule.costs import CALL_BYTES, BandSizes, Costs, usage
from tinycc.codegen.schedule.layers import Layer, round_up
from tinycc.compiler.types import Array

SCRATCH_LIMITS = np.array([0, *(round(64 * 2 ** (half / 2)) for half in range(21)), 1 << 30])


@dataclass(frozen=True, eq=False)
class Choice:
    """A way to compute a layer. Its sizes are those of one core, and suit every build."""

    layer: Layer
    alternatives: Alternatives
    split: Split = Split.NONE

    @property
    def cores(self) -> int:
        return 1 if self.split == Split.NONE else 2

    @cached_property
    def scratch_bytes(self) -> int:
        return round_up(max(x.scratch_bytes for x in self.alternatives), self.layer.working_alignment)

    @cached_property
    def accumulator_bytes(self) -> int:
        return round_up(max(x.accumulator_bytes for x in self.alternatives), self.layer.working_alignment)

    @cached_property
    def in_place(self) -> bool:
        return all(x.in_place for x in self.alternatives) and keeps_in_place(self.layer, self.split)


class KernelTable(NamedTuple):
    """A column for each limit on working memory, and as many again for a group that outgrows the cache."""

    choices: list[Choice]
    figures: Array
    """The rows are the scratch, the accumulators, `in_place`, the cost, and the fields of `Usage`."""


def best_kernels(layer: Layer, sizes: BandSizes, costs: Costs, byte_price: float) -> KernelTable:
    calls = sum(count for _, count in sizes)
    # Charging for the flash that every kernel needs would only make the real differences look small.
    unavoidable = min(kernel.weight_bytes + kernel.code_bytes for kernel, *_ in layer.kernels)
    least_weights = min(kernel.weight_bytes for kernel, *_ in layer.kernels)
    choices, rows, thrashing = [], [], []
    for alternatives in layer.kernels:
        kernel = alternatives[0]
        if layer.accumulates and calls > 1 and not kernel.accumulator_bytes:
            continue
        for split in possible_splits(layer, kernel, costs.cores):
            choice, used = Choice(layer, alternatives, split), usage(layer, kernel, split, sizes, costs)
            flash = kernel.weight_bytes + kernel.code_bytes - unavoidable + calls * choice.cores * CALL_BYTES
            memory = choice.cores * choice.scratch_bytes, choice.cores * choice.accumulator_bytes, choice.in_place
            size_charge = flash * byte_price + (kernel.weight_bytes - least_weights) * costs.weight_price
            choices.append(choice)
            rows.append((*memory, used.cycles + used.waits + size_charge, *used))
            thrashing.append((used.code_revisits + used.weight_revisits) * costs.reread)
    if not choices:  # No kernel can take it in bands.
        table = best_kernels(layer, ((layer.rows, 1),), costs, byte_price)
        table.figures[3] = math.inf
        return table
    figures = np.array(rows, np.float64)
    needs, cost = figures[:, 0] + figures[:, 1], figures[:, 3]
    fits = needs <= np.maximum(SCRATCH_LIMITS, needs.min())[:, None]
    best = np.concatenate([np.where(fits, x, math.inf).argmin(axis=1) for x in (cost, cost + thrashing)])
    return KernelTable([choices[index] for index in best.tolist()], figures[best].T)

"""Every way to run consecutive layers as one fused group, with the RAM and the cost of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from tinycc.codegen.schedule.choices import Choice, KernelTable, best_kernels
from tinycc.codegen.schedule.costs import SLIDE_BYTES, Costs, Usage, fused
from tinycc.codegen.schedule.layers import Layer, Network, Tensor, round_up
from tinycc.codegen.schedule.runs import Run, runs_ending_at
from tinycc.compiler.types import Array

OVERFLOW_PRICE = 1e6
"""Of each byte past a limit that may be out of reach: a price and not a ban, so that the nearest miss is found."""


class Overlap(NamedTuple):
    """The group's result overwrites `tensor`, which starts `lead` bytes above it."""

    tensor: Tensor
    lead: int

    @property
    def moves(self) -> bool:
        """A computed tensor is moved up first. Placing it there would make each overlap in a chain sink further."""
        return self.lead > 0 and self.tensor.first >= 0


@dataclass(frozen=True)
class Group:
    layers: Sequence[Layer]
    choices: Sequence[Choice]
    bands: Sequence[int]
    overlap: Overlap | None = None
    ram_bytes: int = 0

    @cached_property
    def scratch_bytes(self) -> int:
        """Its layers take turns in this. Core 0 works at its start, and core 1 at its end."""
        alignment = max(layer.working_alignment for layer in self.layers)
        return round_up(max(choice.cores * choice.scratch_bytes for choice in self.choices), alignment)

    @property
    def accumulator_bytes(self) -> int:
        return self.choices[-1].cores * self.choices[-1].accumulator_bytes


@dataclass(frozen=True)
class Pricing:
    """What a search may use and what it charges for."""

    byte_price: float
    """Added to the cost for each byte of flash."""
    slow_from: float = math.inf
    """Whole tensors of this size or more lie in the slow memory."""
    slow_limit: float = math.inf

    def is_slow(self, tensor: Tensor) -> bool:
        return tensor.root.nbytes >= self.slow_from and not tensor.root.is_state


@dataclass(frozen=True)
class Offers:
    """The groups that a run holds. Arrays are indexed by [overlapped or not, layers - 1, column of the tables]."""

    run: Run
    tables: list[KernelTable]
    ram: Array
    cost: Array
    overlaps: list[Overlap | None]

    def group(self, overlapped: int, back: int, column: int) -> Group:
        choices = [table.choices[column] for table in self.tables[back::-1]]
        overlap, ram = self.overlaps[back] if overlapped else None, int(self.ram[overlapped, back, column])
        return Group(self.run.layers[back::-1], choices, self.run.bands[back::-1], overlap, ram)


class GroupFinder:
    def __init__(self, network: Network, costs: Costs, yielding: bool) -> None:
        self.network, self.costs = network, costs
        self._table = cache(best_kernels)
        self.runs = [list(runs_ending_at(network, last, yielding, costs.cores)) for last in range(len(network.layers))]

    def offers(self, pricing: Pricing) -> list[list[Offers]]:
        """For each layer, the groups that end with it."""
        changes = np.zeros((2, len(self.runs) + 2), np.int64)
        for tensor in self.network.roots:
            changes[int(pricing.is_slow(tensor)), tensor.first + 1] += tensor.footprint
            changes[int(pricing.is_slow(tensor)), tensor.last + 1] -= tensor.footprint
        held_before = np.cumsum(changes, axis=1)
        return [[self._price(run, last, held_before, pricing) for run in runs] for last, runs in enumerate(self.runs)]

    def _price(self, run: Run, last: int, held_before: Array, pricing: Pricing) -> Offers:
        costs, sink = self.costs, run.layers[0]
        tables = [self._table(*x, costs, pricing.byte_price) for x in zip(run.layers, run.sizes, strict=True)]
        figures = np.stack([table.figures for table in tables], axis=1)
        scratch, accumulators, works_in_place, alone, *usages = figures

        slides = np.array(run.slides)
        sliding = costs.moving(slides, np.array(run.slid_bytes))
        sliding += slides * SLIDE_BYTES * (costs.flash * costs.cold_data + pricing.byte_price)
        cost = np.cumsum(alone + sliding[:, None], axis=0) + fused(run.layers, Usage(*usages), costs)[0]
        cost += sum(costs.holding(tensor, pricing.is_slow(tensor)) for tensor in sink.results)

        overlaps = _overlaps(run, last, pricing, bool(works_in_place[0].all()))
        fast, slow = _tensor_bytes(run, last, held_before, pricing, overlaps)
        lines = np.cumsum([0, *(run.stream.capacity[layer.results[0]] for layer in run.layers[1:])])
        ram = (fast + lines)[..., None] + np.maximum.accumulate(scratch, axis=0) + accumulators[0]
        # The 1 settles a tie against an overlap that nothing needs.
        moving = [costs.moving(x.moves, x.moves * x.tensor.nbytes) + 1 if x else math.inf for x in overlaps]
        overflow = np.maximum(slow - pricing.slow_limit, 0) * OVERFLOW_PRICE
        surcharge = np.array([np.zeros(len(moving)), moving]) + overflow
        return Offers(run, tables, ram, cost + surcharge[..., None], overlaps)


def _tensor_bytes(run: Run, last: int, held_before: Array, pricing: Pricing, overlaps: list[Overlap | None]) -> Array:
    """The whole tensors that are live, by [fast or slow memory, overlapped or not, layers - 1]."""
    results = run.layers[0].results
    held = np.repeat(held_before[:, None, last - np.arange(len(overlaps))], 2, axis=1)
    for root in {tensor.root for tensor in results}:
        if root.first == last and not root.is_state:
            held[int(pricing.is_slow(root))] += root.footprint
    held[int(pricing.is_slow(results[0])), 1] -= [_saving(x, results[0]) if x else 0 for x in overlaps]
    return held


def _overlaps(run: Run, last: int, pricing: Pricing, works_in_place: bool) -> list[Overlap | None]:
    """For each length of group, the operand that is best overwritten by its result."""
    result, *others = run.layers[0].results
    if others or not result.stands_alone:
        return [None] * len(run.layers)
    spent: dict[Tensor, Overlap] = {}
    best: list[Overlap | None] = []
    for layer in run.layers:
        spent.pop(layer.results[0], None)
        for tensor in (operand.tensor for operand in layer.operands if operand.tensor):
            if tensor.stands_alone and tensor.last <= last and pricing.is_slow(tensor) == pricing.is_slow(result):
                lead = 0 if works_in_place and tensor in run.stream.read_in_step else run.stream.leads[tensor]
                spent[tensor] = Overlap(tensor, round_up(lead, max(tensor.alignment, result.alignment)))
        choice = max(spent.values(), key=lambda overlap: _saving(overlap, result), default=None)
        best.append(choice if choice and _saving(choice, result) > 0 else None)
    return best


def _saving(overlap: Overlap, result: Tensor) -> int:
    return min(result.footprint - overlap.lead, overlap.tensor.footprint)

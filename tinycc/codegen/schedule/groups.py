"""Every way to run consecutive layers as one fused group, with the RAM and the cost of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from tinycc.codegen.schedule.alternatives import Alternatives
from tinycc.codegen.schedule.layers import Layer, Network, Tensor, round_up
from tinycc.codegen.schedule.runs import BandSizes, Run, runs_ending_at
from tinycc.compiler.types import Array
from tinycc.kernel.contract import Kernel
from tinycc.targets.target import InstructionSet

SCRATCH_LIMITS = np.array([0, *(round(64 * 2 ** (half / 2)) for half in range(21)), 1 << 30])

CALL_OPERATIONS, CALL_BYTES = 40, 10
SLIDE_OPERATIONS, SLIDE_BYTES = 40, 8
OVERFLOW_PRICE = 1e6
"""Of each byte past the slow memory: a price and not a ban, so that the nearest miss can be reported."""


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
    kernels: Sequence[Alternatives]
    bands: Sequence[int]
    overlap: Overlap | None
    ram_bytes: int
    reread_bytes: int
    """Flash that is fetched again because the group outgrows the cache."""


@dataclass(frozen=True)
class Pricing:
    """What a search may use and what it charges for."""

    byte_price: float
    """Added to the cost for each byte of flash."""
    may_outgrow_cache: bool
    slow_from: float = math.inf
    """Whole tensors of this size or more lie in the slow memory."""
    slow_limit: float = math.inf

    def is_slow(self, tensor: Tensor) -> bool:
        return tensor.root.nbytes >= self.slow_from and not tensor.root.is_state


@dataclass(frozen=True)
class Offers:
    """A run's groups. Arrays are indexed by [overlapped or not, layers - 1, scratch limit]."""

    run: Run
    ram: Array
    cost: Array
    kernel_indices: Array
    reread: Array
    overlaps: list[Overlap | None]

    def group(self, overlapped: int, back: int, limit: int) -> Group:
        layers = self.run.layers[back::-1]
        kernels = [x.kernels[i] for x, i in zip(layers, self.kernel_indices[back::-1, limit], strict=True)]
        overlap = self.overlaps[back] if overlapped else None
        ram, reread = int(self.ram[overlapped, back, limit]), int(self.reread[back, limit])
        return Group(layers, kernels, self.run.bands[back::-1], overlap, ram, reread)


class GroupFinder:
    def __init__(self, network: Network, isa: InstructionSet, yielding: bool) -> None:
        self.network, self.isa, self.yielding = network, isa, yielding
        self._best_kernels = cache(self._best_kernels_uncached)
        self.runs = [list(runs_ending_at(network, last, yielding)) for last in range(len(network.layers))]

    def offers(self, pricing: Pricing) -> list[list[Offers]]:
        """For each layer, the groups that end with it."""
        changes = np.zeros((2, len(self.runs) + 2), np.int64)
        for tensor in self.network.roots:
            changes[int(pricing.is_slow(tensor)), tensor.first + 1] += tensor.footprint
            changes[int(pricing.is_slow(tensor)), tensor.last + 1] -= tensor.footprint
        held_before = np.cumsum(changes, axis=1)
        return [[self._price(run, last, held_before, pricing) for run in runs] for last, runs in enumerate(self.runs)]

    def _best_kernels_uncached(self, layer: Layer, sizes: BandSizes, byte_price: float) -> Array:
        """For each scratch limit: the best kernel's index, cost, scratch, accumulators, flash and `in_place`."""
        calls, table = sum(count for _, count in sizes), []
        # Charging for what every kernel needs would only make the real differences look small.
        unavoidable = min(kernel.weight_bytes + kernel.code_bytes for kernel, *_ in layer.kernels)
        for index, ways in enumerate(layer.kernels):
            kernel, flash = ways[0], ways[0].weight_bytes + ways[0].code_bytes
            cost = sum(kernel.cost(rows) * count for rows, count in sizes)
            cost += calls * (CALL_OPERATIONS * self.isa.plain_cost + CALL_BYTES * (self.isa.flash_cost + byte_price))
            cost += (flash - unavoidable) * (self.isa.flash_cost + byte_price)
            if kernel.weight_bytes > self.isa.cache_bytes:
                rereads = sum((kernel.passes(rows) - 1) * count for rows, count in sizes)
                cost += rereads * kernel.weight_bytes * self.isa.flash_cost
            if layer.accumulates and calls > 1 and not kernel.accumulator_bytes:
                cost = math.inf
            table.append((index, cost, scratch_bytes(ways), accumulator_bytes(ways), flash, in_place(ways)))
        rows = np.array(table, np.float64)
        needs = np.where(np.isfinite(rows[:, 1]), rows[:, 2] + rows[:, 3], math.inf)
        fits = needs <= np.maximum(SCRATCH_LIMITS, needs.min())[:, None]
        return np.asarray(rows[np.where(fits, rows[:, 1], math.inf).argmin(axis=1)].T)

    def _price(self, run: Run, last: int, held_before: Array, pricing: Pricing) -> Offers:
        isa, sink, count = self.isa, run.layers[0], len(run.layers)
        best = [
            self._best_kernels(x, sizes, pricing.byte_price) for x, sizes in zip(run.layers, run.sizes, strict=True)
        ]
        indices, costs, scratch, accumulators, flash, works_in_place = np.stack(best, axis=1)
        calls = np.array([sum(count for _, count in sizes) for sizes in run.sizes])[:, None]

        per_slide = SLIDE_OPERATIONS * isa.plain_cost + SLIDE_BYTES * (isa.flash_cost + pricing.byte_price)
        sliding = np.array(run.slides) * per_slide + np.array(run.slid_bytes) * isa.copy_cost
        revisited = flash * (calls > 1)
        if sink.accumulates:  # Each band has weights of its own.
            revisited[0] = 0
        outgrown = np.cumsum(revisited, axis=0) > isa.cache_bytes
        reread = np.cumsum(revisited * (calls - 1), axis=0) * outgrown
        cost = np.cumsum(costs + sliding[:, None], axis=0) + reread * isa.flash_cost
        # A slow tensor is written once and read once, each at about the price of flash.
        cost += 2 * isa.flash_cost * sum(tensor.nbytes for tensor in sink.results if pricing.is_slow(tensor))
        if not (pricing.may_outgrow_cache or self.yielding):
            cost[outgrown] = math.inf

        overlaps = _overlaps(run, last, pricing, bool(works_in_place[0].all()))
        fast, slow = _tensor_bytes(run, last, held_before, pricing, overlaps)
        lines = np.cumsum([0, *(run.stream.capacity[layer.results[0]] for layer in run.layers[1:])])
        ram = (fast + lines)[..., None] + np.maximum.accumulate(scratch, axis=0) + accumulators[0]
        # The 1 settles a tie against an overlap that nothing needs.
        moving = [x.tensor.nbytes * isa.copy_cost * x.moves + 1 if x else math.inf for x in overlaps]
        surcharge = np.array([np.zeros(count), moving]) + np.maximum(slow - pricing.slow_limit, 0) * OVERFLOW_PRICE
        return Offers(run, ram, cost + surcharge[..., None], indices.astype(np.int64), reread, overlaps)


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


def scratch_bytes(kernels: Sequence[Kernel]) -> int:
    return round_up(max(kernel.scratch_bytes for kernel in kernels), 4)


def accumulator_bytes(kernels: Sequence[Kernel]) -> int:
    return round_up(max(kernel.accumulator_bytes for kernel in kernels), 4)


def in_place(kernels: Sequence[Kernel]) -> bool:
    return all(kernel.in_place for kernel in kernels)

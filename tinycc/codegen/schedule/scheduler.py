"""Cuts the layers into fused groups: for every RAM limit at once, the cheapest sequence that stays under it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinycc.codegen.schedule.groups import OVERFLOW_PRICE, Group, Offers
from tinycc.compiler.types import Array

RAM_LIMITS = 96
BASE_RAM = 4096
"""What any firmware has besides the arena, which makes saving the last kilobyte worth less."""


class _Endings(NamedTuple):
    """The groups that end at one layer, less those that another of the same length beats on both RAM and cost."""

    first: Array
    ram: Array
    cost: Array
    source: Array
    """The index of the offers, then the index into their arrays."""


class Frontier(NamedTuple):
    """Rising limits on RAM, with the least cost under each."""

    limits: Array
    costs: Array
    picks: list[Array]
    """For each layer and limit, the best group that ends with that layer."""

    def best(self, ram_weight: float, byte_weight: float = 0, most_cost: float = math.inf) -> int:
        """The index of the least `cost * ram ** ram_weight`, where each byte also adds `byte_weight` of the cost."""
        scores = np.log(self.costs + 1) + ram_weight * np.log(self.limits + BASE_RAM) + byte_weight * self.limits
        return int(np.where(self.costs <= most_cost, scores, math.inf).argmin())


class Scheduler:
    def __init__(self, offers: Sequence[Sequence[Offers]]) -> None:
        self._offers = offers
        self._endings = [_worthwhile(last, ending_here) for last, ending_here in enumerate(offers)]
        peaks = np.zeros(len(offers) + 1)
        for last, endings in enumerate(self._endings):
            peaks[last + 1] = np.maximum(peaks[endings.first], endings.ram).min(initial=math.inf)
        self.least_ram = int(peaks[-1])

    def frontier(self, ram_limit: float, fuses_first: bool = True, slack: int = 0) -> Frontier:
        """For limits from the least RAM up to that one. Unless it `fuses_first`, the first layer runs alone.

        With `slack`, groups stay so far below the least RAM wherever they can, which leaves the planner room.
        """
        least = max(self.least_ram, 1)
        most = max(least, min(ram_limit, max((endings.ram.max() for endings in self._endings), default=0)))
        limits = np.unique(np.geomspace(least, most, RAM_LIMITS).round())
        totals = np.zeros((len(self._endings) + 1, len(limits)))
        picks = []
        for last, endings in enumerate(self._endings):
            costs = np.where(endings.ram[:, None] <= limits, totals[endings.first] + endings.cost[:, None], math.inf)
            if slack:
                costs += np.maximum(endings.ram[:, None] - (least - slack), 0) * OVERFLOW_PRICE
            if last and not fuses_first:
                costs[endings.first == 0] = math.inf
            picks.append(costs.argmin(axis=0))
            totals[last + 1] = costs.min(axis=0)
        return Frontier(limits, totals[-1], picks)

    def groups(self, frontier: Frontier, index: int) -> list[Group]:
        groups: list[Group] = []
        end = len(frontier.picks)
        while end:
            endings, pick = self._endings[end - 1], frontier.picks[end - 1][index]
            which, *position = endings.source[pick].tolist()
            groups.append(self._offers[end - 1][which].group(*position))
            end = endings.first[pick]
        return groups[::-1]


def _worthwhile(last: int, offers: Sequence[Offers]) -> _Endings:
    usable = [np.isfinite(x.cost) for x in offers]
    source = np.concatenate([np.insert(np.argwhere(mask), 0, which, axis=1) for which, mask in enumerate(usable)])
    ram = np.concatenate([x.ram[mask] for x, mask in zip(offers, usable, strict=True)])
    cost = np.concatenate([x.cost[mask] for x, mask in zip(offers, usable, strict=True)])
    back = source[:, 2]
    order = np.lexsort((cost, ram, back))
    # Lowering each length below the one before restarts the running minimum at every new length.
    ranks = np.unique(cost, return_inverse=True)[1][order] - back[order] * len(cost)
    kept = order[np.concatenate([[True], ranks[1:] < np.minimum.accumulate(ranks)[:-1]])]
    return _Endings(last - back[kept], ram[kept], cost[kept], source[kept])

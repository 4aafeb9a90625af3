"""Cuts the layers into fused groups: for every RAM limit at once, the cheapest sequence that stays under it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinycc.codegen.schedule.groups import Group, Offers
from tinycc.compiler.types import Array

RAM_LIMITS = 96
BASE_RAM = 4096
"""What any firmware has besides the arena, which makes saving the last kilobyte worth less."""


class _Choices(NamedTuple):
    """The groups that end at one layer, less those that another of the same length beats on both RAM and cost."""

    first: Array
    ram: Array
    cost: Array
    source: Array
    """The index of the offers, then the index into their arrays."""


class Scheduler:
    def __init__(self, offers: Sequence[Sequence[Offers]]) -> None:
        self._offers = offers
        self._choices = [_worthwhile(last, ending_here) for last, ending_here in enumerate(offers)]
        peaks = np.zeros(len(offers) + 1)
        for last, choices in enumerate(self._choices):
            peaks[last + 1] = np.maximum(peaks[choices.first], choices.ram).min(initial=math.inf)
        self.least_ram = int(peaks[-1])

    def schedule(self, ram_limit: float, ram_weight: float) -> list[Group]:
        """The groups with the least `cost * ram ** ram_weight` within the limit, or else in the least RAM."""
        least = max(self.least_ram, 1)
        most = max(least, min(ram_limit, max((choices.ram.max() for choices in self._choices), default=0)))
        limits = np.unique(np.geomspace(least, most, RAM_LIMITS).round())
        totals = np.zeros((len(self._choices) + 1, len(limits)))
        picks = []
        for last, choices in enumerate(self._choices):
            costs = np.where(choices.ram[:, None] <= limits, totals[choices.first] + choices.cost[:, None], math.inf)
            picks.append(costs.argmin(axis=0))
            totals[last + 1] = costs.min(axis=0)
        limit = (np.log(totals[-1] + 1) + ram_weight * np.log(limits + BASE_RAM)).argmin()
        groups: list[Group] = []
        end = len(picks)
        while end:
            choices, pick = self._choices[end - 1], picks[end - 1][limit]
            which, *index = choices.source[pick].tolist()
            groups.append(self._offers[end - 1][which].group(*index))
            end = choices.first[pick]
        return groups[::-1]


def _worthwhile(last: int, offers: Sequence[Offers]) -> _Choices:
    usable = [np.isfinite(x.cost) for x in offers]
    source = np.concatenate([np.insert(np.argwhere(mask), 0, which, axis=1) for which, mask in enumerate(usable)])
    ram = np.concatenate([x.ram[mask] for x, mask in zip(offers, usable, strict=True)])
    cost = np.concatenate([x.cost[mask] for x, mask in zip(offers, usable, strict=True)])
    back = source[:, 2]
    order = np.lexsort((cost, ram, back))
    # Lowering each length below the one before restarts the running minimum at every new length.
    ranks = np.unique(cost, return_inverse=True)[1][order] - back[order] * len(cost)
    kept = order[np.concatenate([[True], ranks[1:] < np.minimum.accumulate(ranks)[:-1]])]
    return _Choices(last - back[kept], ram[kept], cost[kept], source[kept])

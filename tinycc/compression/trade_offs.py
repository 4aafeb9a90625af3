"""Lowers a model's cost step by step, always taking the change that does least harm for what it saves.

It knows no operators. A *knob* is a list of settings that exclude each other, of which the first changes nothing.
"""

import heapq
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

Change = TypeVar("Change")


class Setting(NamedTuple, Generic[Change]):
    change: Change
    harm: float
    left: Mapping[Hashable, float]
    """The share of each part's cost that remains. Where several knobs reach one part, their shares multiply."""


class Turn(NamedTuple, Generic[Change]):
    """One knob's new setting, and the totals after it."""

    knob: int
    change: Change
    harm: float
    cost: float


def descend(costs: Mapping[Hashable, float], knobs: Sequence[Sequence[Setting[Change]]]) -> Iterator[Turn[Change]]:
    """Until nothing more can be saved. `costs` holds that of each part of the model."""
    costs, current = dict(costs), [settings[0] for settings in knobs]
    total, harm = sum(costs.values()), 0.0

    def savings(knob: int, setting: Setting[Change]) -> dict[Hashable, float]:
        return {part: costs[part] * (1 - share / current[knob].left[part]) for part, share in setting.left.items()}

    def best_offer(knob: int) -> list[tuple[float, int, int]]:
        offers = (
            (max(setting.harm - current[knob].harm, 0) / saved, knob, index)
            for index, setting in enumerate(knobs[knob])
            if (saved := sum(savings(knob, setting).values())) > 0
        )
        return sorted(offers)[:1]

    queue = sorted(offer for knob in range(len(knobs)) for offer in best_offer(knob))
    while queue:
        # An offer only gets worse as other knobs shrink its parts, so it is priced again when it comes first.
        for offer in best_offer(heapq.heappop(queue)[1]):
            if not queue or offer <= queue[0]:
                _, knob, index = offer
                setting = knobs[knob][index]
                for part, saved in savings(knob, setting).items():
                    costs[part] -= saved
                    total -= saved
                harm += setting.harm - current[knob].harm
                current[knob] = setting
                yield Turn(knob, setting.change, harm, total)
            heapq.heappush(queue, offer)

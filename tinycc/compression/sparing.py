"""Finds the few parts of a model that must be spared a lossy step, by measuring what each costs the outputs.

A part is whatever the step treats alone: a tensor to round to int8, say, or a layer's weights. The search knows only
what sparing each part costs, and how to run the model with some parts spared.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Generic, TypeVar

from tinycc.compiler.graph import Graph
from tinycc.compression.drift import DriftMeter, OutputDrift
from tinycc.compression.tracing import affordable_samples, outputs_of
from tinycc.data.dataset import Sample
from tinycc.data.heads import Labels
from tinycc.progress import Progress, tracked

Part = TypeVar("Part", bound=Hashable)
Model = Callable[[Iterable[Sample]], Iterable[Sample]]
"""Gives the real outputs of each run."""

GOAL = 0.5
"""The severity to get under once parts must be spared. It leaves room for the other steps, and for other samples."""
PROBABILITY_LIMIT = 0.1
"""The RMS error of a classifier's scores past which a cause is looked for, even though the classes hold."""
FEW_GROUPS, FEW_GROUPS_GAIN = 4, 3
"""A classifier whose classes hold is changed only if sparing this many groups of parts divides its error by this."""
NEAR_BEST = 1.25
"""If sparing everything misses the goal, this many times its severity is the goal."""
WORTHWHILE = 0.7
"""Nothing is spared unless that takes the severity below this share of what it was."""
FEWEST_RUNS, MOST_RUNS, RUN_SHARE = 16, 256, 4
"""Models are judged on one run in `RUN_SHARE` of those that calibration can afford, and parts on as few again."""
MOST_PROBES = 40
"""In a model with more parts, neighbours are probed and spared together, so that the time stays linear."""


@dataclass(frozen=True, eq=False)
class Judge:
    """Measures models against `reference`. A severity of 1 is at the limit past which users are warned."""

    reference: Graph
    runs: Sequence[Sample]
    labels: Labels | None

    @cached_property
    def _cases(self) -> list[tuple[Sample, Sample]]:
        """Some runs, each with the reference's outputs."""
        count = min(max(affordable_samples(self.reference) // RUN_SHARE, FEWEST_RUNS), MOST_RUNS)
        # A streaming model's runs are in order of time, so they are taken from the whole of it.
        runs = self.runs[:: math.ceil(len(self.runs) / count)]
        return list(zip(runs, outputs_of(self.reference)(runs), strict=True))

    def drifts(self, model: Model, step: int = 1) -> Sequence[OutputDrift]:
        meter, cases = DriftMeter(self.reference, self.labels), self._cases[::step]
        for (_, wanted), outputs in zip(cases, model(run for run, _ in cases), strict=True):
            meter.add(wanted, outputs)
        return meter.outputs()

    def severity(self, model: Model, step: int = 1) -> float:
        """Of the worst output or channel, on every `step`th run."""
        return max(map(_severity, self.drifts(model, step)))


def _severity(output: OutputDrift) -> float:
    """A classifier is judged by its scores here: on few samples, its classes change too seldom to rank parts by."""
    if output.agreement is None:
        severity = max(harm.severity for harm in output.harms)
    else:
        severity = output.relative_error / PROBABILITY_LIMIT
    return math.inf if math.isnan(severity) else severity


def _only_scores_moved(outputs: Iterable[OutputDrift], tolerated: float) -> bool:
    """Whether the model is a classifier that still chooses the same classes, with no other output harmed."""
    for output in outputs:
        if max(harm.severity for harm in output.harms) > (tolerated if output.agreement is None else 1):
            return False
    return True


@dataclass(frozen=True, eq=False)
class LossyStep(Generic[Part]):
    costs: Mapping[Part, float]
    """What it costs to spare each part, in the order in which the model computes them."""
    sparing: Callable[[Collection[Part]], Model]
    """The model after the step, with these parts spared."""
    only_on: Callable[[Collection[Part]], Model]
    """The model with the step applied to these parts alone. It may be a quick imitation."""

    def parts_to_spare(self, judge: Judge, tolerated: float, progress: Progress) -> list[Part]:
        """No parts if the step's severity is `tolerated`. Else those that remove most harm for their cost."""
        if not self.costs:
            return []
        drifts = judge.drifts(self.sparing([]))
        if (unspared := max(map(_severity, drifts))) <= tolerated:
            return []
        groups = self._ranked_groups(judge, progress)
        if _only_scores_moved(drifts, tolerated):
            # Noise from every layer is what int8 is. Only a fault in a few tensors is worth slowing a classifier for.
            groups, needed = groups[:FEW_GROUPS], unspared / FEW_GROUPS_GAIN
        else:
            needed = unspared * WORTHWHILE

        def first(count: int) -> list[Part]:
            return [part for group in groups[:count] for part in group]

        @cache
        def severity(count: int) -> float:
            return judge.severity(self.sparing(first(count)))

        if not (best := severity(len(groups))) < needed:
            return []

        def fewest_for(goal: float) -> list[Part]:
            goal = max(goal, best * NEAR_BEST)
            return first(bisect_left(range(len(groups)), True, lo=1, key=lambda count: severity(count) <= goal))

        spared = fewest_for(GOAL)
        # A model that is sensitive nearly everywhere varies most from sample to sample, and has little speed to lose.
        return fewest_for(GOAL / 2) if self._cost(spared) > self._cost(self.costs) / 2 else spared

    def _cost(self, parts: Iterable[Part]) -> float:
        return sum(self.costs[part] for part in parts)

    def _ranked_groups(self, judge: Judge, progress: Progress) -> list[list[Part]]:
        """The most harmful for their cost first. Independent errors add as squares."""
        parts, size = list(self.costs), math.ceil(len(self.costs) / MOST_PROBES)
        groups = [parts[start : start + size] for start in range(0, len(parts), size)]
        worths = [
            judge.severity(self.only_on(group), RUN_SHARE) ** 2 / self._cost(group)
            for group in tracked(groups, "Finding what needs more bits", progress)
        ]
        return [groups[index] for index in sorted(range(len(groups)), key=lambda index: -worths[index])]

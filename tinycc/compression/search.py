"""Compresses a model as the options say or, with a limit on the loss, as far as a search finds that it can."""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tinycc.compiler.graph import Graph
from tinycc.compiler.prices import Prices
from tinycc.compression.datasets import Datasets
from tinycc.compression.drift import Loss
from tinycc.compression.options import BLOCKS, CHANNELS, LOW_RANK, UNSTRUCTURED, Compression, Limits
from tinycc.compression.outcome import Compressed
from tinycc.compression.pipeline import compress, sensitivity_of
from tinycc.compression.planning import INT4, Planner
from tinycc.compression.stand_ins import CostsOnChip
from tinycc.data.dataset import Dataset
from tinycc.data.reader import random_data
from tinycc.errors import BudgetError, TinyccError
from tinycc.passes import optimize
from tinycc.progress import Progress

RANDOM_SAMPLES = 16
RUNG = 0.96
"""Each model that the search may try costs at most this share of the one before."""
MOST_HARM = 1.0
"""At this harm the outputs' error is as large as they are."""
TUNED_HARM, TUNED_RUNGS = 6, 7
"""Fine-tuning is slow, so it bisects only so many models at a time, from one harm to that many times as much."""


class Quality(NamedTuple):
    loss: Loss
    """The most that a model loses against the original."""
    accuracy: float
    """NaN without class labels."""


class Goal(NamedTuple):
    prices: Sequence[Prices]
    """To choose the cuts by. A later one is used only while no model fits the budgets."""
    cost: Callable[[Graph], float]
    """Of the code for an optimized graph. The least is best."""


@dataclass(frozen=True, eq=False)
class Compressor:
    graph: Graph
    data: Datasets
    progress: Progress
    skip: Collection[str]
    measure: Callable[[Graph, Graph, Dataset, Progress], Quality]
    """Compares the original with the code that is generated from an optimized graph."""

    def run(self, compression: Compression, limits: Limits, goal: Goal) -> Compressed | None:
        """None if nothing lossy was asked for."""
        if limits.max_drop is not None:
            return self.search(compression, limits, goal)
        if compression.prune is None and compression.prune_pattern in (BLOCKS, CHANNELS, LOW_RANK):
            raise TinyccError(f"--prune-pattern {compression.prune_pattern} needs a share, such as --prune 0.5")
        if compression.is_lossy or self.data.finetune:
            return self.apply(compression)
        if self.data.calibration and compression.prune is None:
            raise TinyccError("--calibration does nothing alone; add --quantize int8, --prune or --max-drop")
        return None

    def apply(self, compression: Compression) -> Compressed:
        data, stand_in = self.data, self.data.scoring or random_data(self.graph, RANDOM_SAMPLES)
        return compress(
            self.graph,
            compression,
            data.calibration,
            data.finetune,
            stand_in=stand_in,
            progress=self.progress,
            skip=self.skip,
        )

    def search(self, given: Compression, limits: Limits, goal: Goal) -> Compressed:
        """The least costly model within the limits. Options that the user gave stay as they are."""
        if not (scoring := self.data.scoring):
            raise TinyccError("--max-drop needs samples to measure the loss on: give --data DATA")
        search = _Search(self, scoring, limits, goal)
        starts = [given] if given.quantize else [replace(given, quantize=x) for x in ("int8", "int16x8", "weights")]
        if start := next(filter(search.passes, starts), None):
            may_be_int4 = not (given.quantize or given.codebook) and start.quantize == "int8"
            if not start.share:
                for prices in goal.prices:
                    search.climb(self._ladder(start, prices, may_be_int4))
                    if search.fits_budgets:
                        break
            elif may_be_int4:
                search.passes(replace(start, quantize="int4"))
        return search.result()

    def _ladder(self, start: Compression, prices: Prices, may_be_int4: bool) -> list[Compression]:
        """Ever cheaper models, each with the cuts that are expected to harm it least."""
        data = self.data.calibration or self.data.finetune
        assert data
        kinds = [start.prune_pattern, *([CHANNELS, LOW_RANK] if start.prune_pattern == UNSTRUCTURED else [])]
        sensitivity = sensitivity_of(self.graph, start, data, self.progress, self.skip)
        kinds = [*([] if start.prune == 0 else kinds), *([INT4] if may_be_int4 else [])]
        ladder, last = [], 1.0
        for cuts, left in Planner(sensitivity, CostsOnChip(sensitivity.graph, start, prices), kinds).path():
            if cuts.harm > MOST_HARM:
                break
            if left <= RUNG * last:
                ladder.append(replace(start, cuts=cuts))
                last = left
        return ladder


@dataclass(eq=False)
class _Search:
    """Keeps the least costly of the models tried that are within the limits."""

    compressor: Compressor
    scoring: Dataset
    limits: Limits
    goal: Goal

    def __post_init__(self) -> None:
        self._tried: dict[Compression, Quality] = {}
        self._best: Compressed | None = None
        self._least_cost = math.inf

    @property
    def fits_budgets(self) -> bool:
        return self._least_cost < math.inf

    def climb(self, ladder: Sequence[Compression]) -> None:
        """Fine-tuning starts from the first model that is past the limits without it."""
        data = self.compressor.data
        untuned = replace(data, calibration=data.calibration or data.finetune, finetune=None)
        reached = self._bisect(ladder, untuned)
        while data.finetune and (rest := ladder[reached:]):
            most_harm = TUNED_HARM * rest[0].cuts.harm
            count = max(sum(each.cuts.harm <= most_harm for each in rest), min(len(rest), TUNED_RUNGS))
            rungs = [rest[i] for i in sorted({n * (count - 1) // (TUNED_RUNGS - 1) for n in range(TUNED_RUNGS)})]
            if self._bisect(rungs, data) < len(rungs):
                break
            reached += count

    def result(self) -> Compressed:
        if self._best:
            return self._best
        limits, tried = self.limits, self._tried
        if within := [each for each in tried if limits.allow_loss(tried[each].loss.amount)]:
            best = max(within, key=lambda each: tried[each].accuracy)
            raise TinyccError(
                f"nothing within --max-drop {limits.max_drop:g}% reaches --min-accuracy {limits.min_accuracy:g}%: "
                f"the best was {tried[best].accuracy:.2%}, with {best}; train the model further, or ask for less"
            )
        least, (loss, _) = min(tried.items(), key=lambda each: each[1].loss.amount)
        raise TinyccError(
            f"nothing stays within --max-drop {limits.max_drop:g}%: the least loss was {loss.amount:.2%}, "
            f"with {least}, where {loss.text}; allow more, or give --finetune DATA"
        )

    def passes(self, compression: Compression, data: Datasets | None = None) -> bool:
        compressor = replace(self.compressor, data=data or self.compressor.data)

        def progress(step: str, done: int, total: int) -> None:
            compressor.progress(f"{compression}: {step}", done, total)

        result = replace(compressor, progress=progress).apply(compression)
        graph = optimize(result.graph, skip=compressor.skip)
        quality = self._tried[compression] = compressor.measure(compressor.graph, graph, self.scoring, progress)
        if not (self.limits.allow_loss(quality.loss.amount) and self.limits.allow_accuracy(quality.accuracy)):
            return False
        try:
            cost = self.goal.cost(graph)
        except BudgetError:
            cost = math.inf
        # While none fits, the latest is the smallest, and so the one whose sizes the error should give.
        if cost < self._least_cost or not self.fits_budgets:
            self._best, self._least_cost = result, cost
        return True

    def _bisect(self, ladder: Sequence[Compression], data: Datasets) -> int:
        """How many of the models are within the limits."""
        return bisect_left(ladder, True, key=lambda compression: not self.passes(compression, data))

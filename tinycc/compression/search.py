"""Decides how to compress a model and which samples to judge it on; with a limit on the loss, by searching."""

import math
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from tinycc.compiler.graph import Graph
from tinycc.compression.drift import Loss
from tinycc.compression.options import BLOCKS, CHANNELS, Compression, Limits
from tinycc.compression.outcome import Compressed
from tinycc.compression.pipeline import compress
from tinycc.data.dataset import Dataset
from tinycc.data.heads import Labels
from tinycc.data.reader import Data, DataReader, random_data
from tinycc.errors import BudgetError, TinyccError
from tinycc.passes import optimize
from tinycc.progress import Progress

SHARES = (0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
MOST_SPLIT_OFF = 1024
RANDOM_SAMPLES = 16
TUNING_SHARE = 0.75


@dataclass(frozen=True)
class Datasets:
    calibration: Dataset | None
    finetune: Dataset | None
    scoring: Dataset | None

    @classmethod
    def read(
        cls, reader: DataReader, calibration: Data, finetune: Data, data: Data, calibrates: bool, searches: bool
    ) -> "Datasets":
        """A model is never scored on samples that it learned from: one source given for both is split."""
        sources = {"the calibration data": calibration, "the fine-tuning data": finetune, "the data": data}
        sets = cls(*_read_once_each(reader, sources))
        if searches and not sets.scoring:
            sets = replace(sets, scoring=sets.calibration or sets.finetune)
        if not sets.scoring:
            return sets
        Labels.of(reader.graph, sets.scoring)  # Refuses unfit labels before the slow steps.
        if (calibrates or searches) and not (sets.calibration or sets.finetune):
            sets = replace(sets, calibration=sets.scoring)
        return sets._kept_apart(reader.graph)

    def _kept_apart(self, graph: Graph) -> "Datasets":
        both = self.scoring
        if not both or both not in (self.calibration, self.finetune):
            return self
        if len(both) < 2:
            raise TinyccError(f"{both.name} has one sample, which cannot serve both to compress and to score")
        cut = int(len(both) * TUNING_SHARE) if self.finetune is both else min(len(both) // 2, MOST_SPLIT_OFF)
        mixed = both.shuffled(graph)
        calibration, finetune = (mixed[:cut] if each is both else each for each in (self.calibration, self.finetune))
        return Datasets(calibration, finetune, mixed[cut:])


def _read_once_each(reader: DataReader, sources: Mapping[str, Data]) -> list[Dataset | None]:
    """A source that is given twice becomes one and the same data set."""
    read = {}
    for name, source in sources.items():
        if source is not None and _identity(source) not in read:
            read[_identity(source)] = reader.read(source, name)
    return [read.get(_identity(source)) for source in sources.values()]


def _identity(source: Data) -> object:
    return Path(source).resolve() if isinstance(source, str | os.PathLike) else id(source)


class Quality(NamedTuple):
    loss: Loss
    """The most that a model loses against the original."""
    accuracy: float
    """NaN without class labels."""


@dataclass(frozen=True, eq=False)
class Compressor:
    graph: Graph
    data: Datasets
    progress: Progress
    skip: Collection[str]
    measure: Callable[[Graph, Graph, Dataset, Progress], Quality]
    """Compares the original with the code that is generated from an optimized graph."""

    def run(self, compression: Compression, limits: Limits, size: Callable[[Graph], float]) -> Compressed | None:
        """None if nothing lossy was asked for."""
        if limits.max_drop is not None:
            return self.search(compression, limits, size)
        if compression.prune is None and compression.prune_pattern in (BLOCKS, CHANNELS):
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

    def search(self, given: Compression, limits: Limits, size: Callable[[Graph], float]) -> Compressed:
        """The smallest model within the limits. Options that the user gave stay as they are."""
        if not (scoring := self.data.scoring):
            raise TinyccError("--max-drop needs samples to measure the loss on: give --data DATA")
        search = _Search(self, scoring, limits, size)
        if given.quantize:
            search.prune_as_far_as_possible(given)
        elif not search.prune_as_far_as_possible(replace(given, quantize="int8")):
            for gentler in ("int16x8", "weights"):
                if search.prune_as_far_as_possible(replace(given, quantize=gentler)):
                    break
        elif not given.codebook:
            search.prune_as_far_as_possible(replace(given, quantize="int4"))
        return search.result()


class _Search:
    """Keeps the smallest of the models tried that are within the limit."""

    def __init__(
        self, compressor: Compressor, scoring: Dataset, limits: Limits, size: Callable[[Graph], float]
    ) -> None:
        self._compressor, self._scoring, self._limits, self._size = compressor, scoring, limits, size
        self._tried: dict[Compression, Quality] = {}
        self._best: Compressed | None = None
        self._best_size = math.inf

    def prune_as_far_as_possible(self, start: Compression) -> bool:
        """By bisection, unless the user set the share. Returns whether `start` itself is within the limit."""
        if not self._passes(start):
            return False
        shares = [] if start.share else [share for share in SHARES if share <= start.largest_share]
        while shares:
            middle = len(shares) // 2
            shares = shares[middle + 1 :] if self._passes(replace(start, prune=shares[middle])) else shares[:middle]
        return True

    def result(self) -> Compressed:
        if self._best:
            return self._best
        limits, tried = self._limits, self._tried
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

    def _passes(self, compression: Compression) -> bool:
        def progress(step: str, done: int, total: int) -> None:
            self._compressor.progress(f"{compression}: {step}", done, total)

        result = replace(self._compressor, progress=progress).apply(compression)
        graph = optimize(result.graph, skip=self._compressor.skip)
        quality = self._compressor.measure(self._compressor.graph, graph, self._scoring, progress)
        self._tried[compression] = quality
        if not (self._limits.allow_loss(quality.loss.amount) and self._limits.allow_accuracy(quality.accuracy)):
            return False
        try:
            size = self._size(graph)
        except BudgetError:
            size = math.inf
        if not self._best or size < self._best_size:
            self._best, self._best_size = result, size
        return True

"""Decides how to compress a model and which samples to judge it on; with a limit on the loss, by searching."""

import math
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tinycc.compiler.graph import Graph
from tinycc.errors import BudgetError, TinyccError
from tinycc.passes import optimize
from tinycc.passes.compression.dataset import Dataset
from tinycc.passes.compression.heads import Labels
from tinycc.passes.compression.options import PATTERNS, Compression
from tinycc.passes.compression.pipeline import Compressed, compress
from tinycc.passes.compression.progress import Progress
from tinycc.validation.accuracy import evaluate
from tinycc.validation.data import Data, DataReader, random_data

SHARES = (0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
MOST_SPLIT_OFF = 1024
RANDOM_SAMPLES = 16


def parse_percent(given: str | float) -> float:
    try:
        percent = float(str(given).strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise TinyccError(f"--max-drop takes a percentage such as 1%, not {given!r}")
    return percent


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
        sources, read = {"the calibration data": calibration, "the fine-tuning data": finetune, "the data": data}, {}
        for name, source in sources.items():
            if source is not None and _identity(source) not in read:
                read[_identity(source)] = reader.read(source, name)
        tuning, training, scoring = (read.get(_identity(source)) for source in sources.values())
        scoring = scoring or (tuning or training if searches else None)
        if not scoring:
            return cls(tuning, training, None)
        Labels.of(reader.graph, scoring)
        tuning = tuning or (scoring if (calibrates or searches) and not training else None)
        if scoring not in (tuning, training):
            return cls(tuning, training, scoring)
        if len(scoring) < 2:
            raise TinyccError(f"{scoring.name} has one sample, which cannot serve both to compress and to score")
        cut = len(scoring) * 3 // 4 if training is scoring else min(len(scoring) // 2, MOST_SPLIT_OFF)
        mixed = scoring.shuffled(reader.graph)
        tuning, training = (mixed[: max(cut, 1)] if each is scoring else each for each in (tuning, training))
        return cls(tuning, training, mixed[max(cut, 1) :])


def _identity(source: Data) -> object:
    return Path(source).resolve() if isinstance(source, str | os.PathLike) else id(source)


@dataclass(frozen=True, eq=False)
class Compressor:
    graph: Graph
    data: Datasets
    progress: Progress
    skip: Collection[str]

    def run(
        self, compression: Compression, max_drop: float | None, size: Callable[[Graph], float]
    ) -> Compressed | None:
        """None if nothing lossy was asked for."""
        if max_drop is not None:
            return self.search(compression, max_drop, size)
        if compression.prune is None and compression.prune_pattern in PATTERNS[1:]:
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

    def search(self, given: Compression, max_drop: float, size: Callable[[Graph], float]) -> Compressed:
        """The smallest model that loses at most `max_drop` percent. Options that the user gave stay as they are."""
        if not (scoring := self.data.scoring):
            raise TinyccError("--max-drop needs samples to measure the loss on: give --data DATA")
        drops: dict[str, float] = {}
        passing: list[tuple[float, int, Compressed]] = []

        def passes(compression: Compression) -> bool:
            def progress(step: str, done: int, total: int) -> None:
                self.progress(f"{compression}: {step}", done, total)

            result = replace(self, progress=progress).apply(compression)
            graph = optimize(result.graph, skip=self.skip)
            drops[str(compression)] = drop = evaluate(self.graph, graph, scoring, progress).drop
            if within := round(drop, 9) <= max_drop:
                try:
                    passing.append((size(graph), len(passing), result))
                except BudgetError:
                    passing.append((math.inf, len(passing), result))
            return within

        for start in _starts(given, lambda: bool(passing)):
            shares = [x for x in SHARES if x <= given.largest_share] if passes(start) and not given.share else []
            while shares:
                middle = len(shares) // 2
                shares = shares[middle + 1 :] if passes(replace(start, prune=shares[middle])) else shares[:middle]
        if not passing:
            least = min(drops, key=drops.__getitem__)
            raise TinyccError(
                f"nothing stays within --max-drop {max_drop:g}%: the least loss was {drops[least]:.2f}%, with {least}; "
                "allow more, or give --finetune DATA"
            )
        return min(passing)[2]


def _starts(given: Compression, any_passed: Callable[[], bool]) -> Iterator[Compression]:
    """int8, then fewer bits if that was good enough, and more if it was not."""
    if given.quantize:
        yield given
        return
    yield replace(given, quantize="int8")
    if any_passed() and not given.codebook:
        yield replace(given, quantize="int4")
    for gentler in ("int16x8", "weights"):
        if not any_passed():
            yield replace(given, quantize=gentler)

"""Decides which samples calibrate, which tune and which score."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tinycc.compiler.graph import Graph
from tinycc.data.dataset import Dataset
from tinycc.data.heads import Labels
from tinycc.data.reader import Data, DataReader
from tinycc.errors import TinyccError

MOST_SPLIT_OFF = 1024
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

"""The command line of every example."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

import tinycc
from examples.common.report import Report

Arrays = dict[str, np.ndarray]


class DataError(Exception):
    """The user's files are not what the example needs."""


@dataclass(frozen=True)
class Options:
    data: Path | None
    output: Path
    quick: bool
    reuse: bool
    file: Path | None = None
    """What the example's own option names."""

    def load(self, name: str, keys: Sequence[str]) -> Arrays:
        """These arrays of a file in the data folder."""
        assert self.data
        try:
            with np.load(self.data / name) as file:
                return {key: file[key] for key in keys}
        except (OSError, KeyError, ValueError) as error:
            raise DataError(f"--data needs {name}, with the arrays {', '.join(keys)}: {error}") from None


@dataclass(frozen=True)
class Command:
    name: str
    title: str
    run: Callable[[Options, Report], None]
    file_option: tuple[str, str] | None = None
    """One more option that names a file, and its help."""

    def __call__(self, arguments: Sequence[str] | None = None) -> Report:
        parser = argparse.ArgumentParser(f"python -m examples.{self.name}", description=self.title)
        parser.add_argument("--data", type=Path, help="the folder of data; without it, the data is synthetic")
        parser.add_argument("-o", "--output", type=Path, default=Path("build", self.name), help="default: %(default)s")
        parser.add_argument("--quick", action="store_true", help="smaller networks and less training")
        parser.add_argument("--reuse", action="store_true", help="take trained networks from the output folder")
        if self.file_option:
            parser.add_argument(self.file_option[0], dest="file", type=Path, help=self.file_option[1])
        options = Options(**vars(parser.parse_args(arguments)))

        options.output.mkdir(parents=True, exist_ok=True)
        keras.utils.set_random_seed(0)
        report = Report(self.title, options.output)
        if not options.data:
            report.note("SYNTHETIC DATA: the accuracies below say nothing about real data. Give --data.")
        if options.quick:
            report.note("QUICK FORM: fewer and smaller networks, so the sizes are not the published networks'.")
        try:
            self.run(options, report)
        except (tinycc.TinyccError, DataError) as error:
            parser.exit(1, f"error: {error}\n")
        report.finish()
        return report

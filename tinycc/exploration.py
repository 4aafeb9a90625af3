"""Builds a model in many ways, and keeps those that no other beats on RAM, flash, time and accuracy at once."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from tinycc.arguments import output_file
from tinycc.compilation import Compilation
from tinycc.errors import BudgetError, TinyccError
from tinycc.options import Options, PathLike, as_typed
from tinycc.output_files import write_file
from tinycc.progress import quietly, tracked
from tinycc.report.facts import facts
from tinycc.report.front import front_chart
from tinycc.validation.loops import is_quantized

Changes = Mapping[str, Any]

FOR_FLOAT_MODELS: Sequence[Changes] = (
    *({"quantize": mode} for mode in ("int8", "int16x8", "weights", "int4")),
    *({"quantize": "int8", "prune": share} for share in (0.5, 0.8)),
    {"quantize": "int8", "prune": 0.25, "prune_pattern": "channels"},
)
FOR_QUANTIZED_MODELS: Sequence[Changes] = (
    {"quantize": "int4"},
    *({"prune": share} for share in (0.5, 0.8)),
    {"prune": 0.25, "prune_pattern": "channels"},
)
LOSSY_OPTIONS = ("quantize", "prune", "codebook", "max_drop", "finetune")
RAM_STEPS = 4
"""The budgets that are tried between the least RAM and the default's."""
NOTABLE_WAITS = 0.1
"""The share of the time, spent on memory, from which weights in RAM are tried."""
NOTABLE_GAIN, NOTABLE_POINTS = 1.02, 0.2
"""A later build must beat an earlier one by this factor in a size or in time, or by these points of accuracy."""


@dataclass(frozen=True)
class Point:
    options: Changes
    """To add to those given, as keywords of `tinycc.compile`."""
    ram_bytes: int
    flash_bytes: int
    cost: int
    milliseconds: float | None
    loss: float | None = None
    """With data: the percent that the first output loses against the original model."""
    accuracy: float | None = None

    @property
    def command_line(self) -> str:
        return " ".join(f"{as_typed(name)} {value}" for name, value in self.options.items())

    def covers(self, other: "Point", factor: float = 1, points: float = 0) -> bool:
        """Whether it is as good in every way, or within those margins."""
        sizes = (self.ram_bytes, other.ram_bytes), (self.flash_bytes, other.flash_bytes), (self.cost, other.cost)
        return all(own <= factor * x for own, x in sizes) and (self.loss or 0) <= (other.loss or 0) + points


@dataclass(frozen=True)
class Front:
    name: str
    target: str
    cost_unit: str
    points: Sequence[Point]
    """From the least RAM up."""

    def as_dict(self) -> dict[str, Any]:
        points = [asdict(point) | {"command_line": point.command_line} for point in self.points]
        return {"version": 1, **asdict(self), "points": points}

    def write_chart(self, path: PathLike) -> None:
        write_file(output_file(path, [".svg"], []), front_chart(self.as_dict()).encode())


def explore(options: Options) -> Front:
    """Options that were given stay as they are. With `data` and no compression, several are tried."""
    # The calibration alone would be refused for a model that is not compressed.
    is_lossless = all(getattr(options, name) is None for name in LOSSY_OPTIONS)
    base = Compilation(replace(options, calibration=None) if is_lossless and options.data is not None else options)
    points = list(_builds(base, {}, thorough=True))
    if base.evaluation and not base.compressed:
        points += _compressed(options, FOR_QUANTIZED_MODELS if is_quantized(base.imported) else FOR_FLOAT_MODELS)
    kept: list[Point] = []
    for point in points:
        if not any(other.covers(point, NOTABLE_GAIN, NOTABLE_POINTS) for other in kept):
            kept = [*(other for other in kept if not point.covers(other)), point]
    sources = base.sources
    return Front(sources.name, sources.target.name, sources.target.isa.unit, sorted(kept, key=lambda x: x.ram_bytes))


def _compressed(options: Options, ways: Sequence[Changes]) -> Iterator[Point]:
    """A way that does not suit the model is left out. If none does, the data or `min_accuracy` is the cause."""
    refusals = []
    for changes in tracked(ways, "Compressing in several ways", options.progress or quietly):
        try:
            compilation = Compilation(replace(options, progress=None, **changes), warns=False)
        except TinyccError as error:
            refusals.append(error)
        else:
            yield from _builds(compilation, changes, thorough=False)
    if len(refusals) == len(ways) and options.min_accuracy is None:
        raise refusals[0]


def _builds(compilation: Compilation, compression: Changes, thorough: bool) -> Iterator[Point]:
    """The simplest options come first."""
    options, evaluation, target = compilation.options, compilation.evaluation, compilation.sources.target
    score = evaluation and evaluation.compiled and evaluation.compiled.metrics.get("accuracy")
    reports: list[dict[str, Any]] = []

    def tried(**changes: Any) -> Iterator[Point]:
        if any(getattr(options, name) != getattr(Options, name) for name in changes):
            return
        with suppress(BudgetError):
            reports.append(report := facts(compilation.rebuilt(**changes) if changes else compilation.sources, 0))
            time = report["hop"] or report
            sizes = report["ram_bytes"], report["flash_bytes"], time["estimated_cost"], time["estimated_milliseconds"]
            yield Point({**compression, **changes}, *sizes, evaluation.drop if evaluation else None, score or None)

    yield from tried()
    yield from tried(optimize="ram")
    yield from tried(optimize="flash")
    usual, least = reports[0], min(report["ram_bytes"] for report in reports)
    has_two_cores = target.clock_hz and target.chip.cores > 1 and not (options.stream_input or options.yielding)
    if has_two_cores:
        yield from tried(cores=2)
    if not thorough:
        return
    budgets = [*np.geomspace(least, usual["ram_bytes"], RAM_STEPS + 2)[1:-1], *(n * usual["ram_bytes"] for n in (2, 4))]
    for kilobytes in dict.fromkeys(math.ceil(budget / 1024) for budget in budgets):
        if kilobytes * 1024 <= (target.ram_bytes or math.inf):
            yield from tried(ram=f"{kilobytes}K")
    if has_two_cores:
        yield from tried(cores=2, optimize="ram")
    if (usual["estimated_memory_cycles"] or 0) > NOTABLE_WAITS * usual["estimated_cost"] and not options.weights_blob:
        for size in ("16K", "64K"):
            yield from tried(weights_in_ram=size)

"""Records what a model computes, and holds later builds to that, here or on the user's board."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tinycc.arguments import COUNT, NUMBER
from tinycc.codegen.emit.self_test import self_test_files
from tinycc.codegen.emit.sources import Sources
from tinycc.compiler.graph import Graph
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.types import Array, DType, TensorType
from tinycc.data.samples import random_samples
from tinycc.errors import TinyccError
from tinycc.targets.host import PLAIN_C
from tinycc.validation.bench import benchmark
from tinycc.validation.comparison import Mismatch, compare
from tinycc.validation.golden.file import Golden, LayerRecord, Sizes, check_sample_bytes, read_golden
from tinycc.validation.golden.layers import Digest, digest_layers
from tinycc.validation.golden.precision import TOLERANCE, output_allowances
from tinycc.validation.harness import Firmware, Mode, Sample, quickest_flags

MOST_SAMPLES = 4
FILE_SAMPLE_BYTES, BOARD_SAMPLE_BYTES = 128 << 10, 32 << 10
"""What the default samples may take in a golden file, and in a board's flash."""


@dataclass(frozen=True)
class Growth:
    """`limit` is in percent; None if any growth passes."""

    what: str
    recorded: int
    now: int
    limit: float | None

    @property
    def passed(self) -> bool:
        return self.limit is None or 100 * (self.now - self.recorded) <= self.limit * self.recorded

    def __str__(self) -> str:
        change = f"{self.now / max(self.recorded, 1) - 1:+.1%}"
        verdict = "" if self.passed else f", past the {self.limit:g}% allowed"
        return f"{self.what}: {self.now:,}, recorded {self.recorded:,} ({change}){verdict}"


@dataclass(frozen=True)
class GoldenCheck:
    compared: int
    moved: tuple[str, ...]
    """The layers that moved, in the model's order."""
    missing: tuple[str, ...]
    """The recorded layers that this model does not have. The rest decide."""
    outputs: tuple[Mismatch, ...]
    sizes: tuple[Growth, ...]

    @property
    def first_moved(self) -> str | None:
        return next(iter([*self.moved, *(mismatch.layer for mismatch in self.outputs)]), None)

    @property
    def passed(self) -> bool:
        return self.first_moved is None and all(growth.passed for growth in self.sizes)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [f"layers: all {self.compared} agree"]
        if self.moved:
            lines = [f"layers: the first that moved is {self.moved[0]!r} ({len(self.moved)} of {self.compared} did)"]
        if self.missing:
            lines.append(f"layers: {len(self.missing)} are no longer in the model, such as {self.missing[0]!r}")
        lines += [f"outputs: {mismatch}" for mismatch in self.outputs] or ["outputs: all agree"]
        return "\n".join([*lines, *map(str, self.sizes), "PASS" if self.passed else "FAIL"])


def default_samples(graph: Graph, count: int | None, seed: int, room: int = FILE_SAMPLE_BYTES) -> list[list[Array]]:
    """With no `count`, as many as fit the room. It takes two to see a state carried over."""
    if count is None:
        count = min(max(room // _sample_bytes(graph), 2 if graph.states else 1), MOST_SAMPLES)
    COUNT.check("--samples", count)
    check_sample_bytes(count * _sample_bytes(graph))
    return random_samples(graph.inputs, count, seed)


def record(imported: Graph, sources: Sources, samples: Sequence[Sample]) -> Golden:
    if not samples:
        raise TinyccError("a golden file needs at least one sample")
    check_sample_bytes(len(samples) * _sample_bytes(sources.program.network.graph))
    digests, outputs = _run(imported, sources, samples)
    sizes = _sizes(sources, count_cycles=sources.target.isa is not PLAIN_C)
    return Golden(_stacked(samples), outputs, [digest.record for digest in digests], sizes)


def check(
    imported: Graph, sources: Sources, path: Path, tolerance: float | None, limits: Mapping[str, float | None]
) -> GoldenCheck:
    """`limits` has the percent by which "ram", "flash" and "cycle" may each grow."""
    tolerance = TOLERANCE if tolerance is None else tolerance
    _check_amount("--tolerance", tolerance)
    for what, limit in limits.items():
        _check_amount(f"--max-{what}-growth", limit)
    golden, graph = _read_for(sources, path), sources.program.network.graph
    sizes = _growth(golden.sizes, sources, limits)
    digests, outputs = _run(imported, sources, golden.samples)
    mismatches = _compare_outputs(graph, outputs, golden.outputs, tolerance)
    recorded = {(layer.name, layer.occurrence): layer for layer in golden.layers}
    computed = {(digest.name, digest.occurrence): digest for digest in digests}
    pairs = [(digest, recorded[key]) for key, digest in computed.items() if key in recorded]
    missing = tuple(layer.name for key, layer in recorded.items() if key not in computed)
    return GoldenCheck(len(pairs), _moved(pairs, tolerance, bool(mismatches)), missing, mismatches, sizes)


def self_test(sources: Sources, path: str | os.PathLike[str] | None) -> dict[str, bytes]:
    """The self-test's files. With no golden file, its samples are random and the interpreter gives their outputs."""
    graph = sources.program.network.graph
    if path:
        golden = _read_for(sources, Path(path))
        inputs, outputs = golden.inputs, golden.outputs
    else:
        samples = default_samples(graph, None, 0, BOARD_SAMPLE_BYTES)
        inputs, outputs = _stacked(samples), _stacked(list(map(Interpreter(graph).run, samples)))
    return self_test_files(sources, inputs, outputs, output_allowances(graph, outputs))


def _check_amount(option: str, number: float | None) -> None:
    if number is not None and not (NUMBER.accepts(number) and 0 <= number < math.inf):
        raise TinyccError(f"{option} takes a number of 0 or more, not {number!r}")


def _sample_bytes(graph: Graph) -> int:
    return sum(value.type.nbytes for value in (*graph.inputs, *graph.outputs))


def _stacked(samples: Sequence[Sample]) -> list[Array]:
    return [np.stack(column) for column in zip(*samples, strict=True)]


def _run(imported: Graph, sources: Sources, samples: Sequence[Sample]) -> tuple[list[Digest], list[Array]]:
    traces = Firmware(sources, Mode.TRACE, quickest_flags(sources, len(samples))).trace(samples)
    return digest_layers(imported, sources.program.network.graph, samples, traces)


def _read_for(sources: Sources, path: Path) -> Golden:
    golden = read_golden(path)
    for kind, arrays, ports in (
        ("inputs", golden.inputs, sources.inputs),
        ("outputs", golden.outputs, sources.outputs),
    ):
        recorded = ", ".join(str(TensorType(array.shape[1:], DType(array.dtype.name))) for array in arrays)
        if recorded != (now := ", ".join(str(port.type) for port in ports)):
            raise TinyccError(
                f"{path} was recorded with the {kind} {recorded}, and this model's are {now}; "
                "give the model and options that it was recorded with, or record it again"
            )
    return golden


def _compare_outputs(graph: Graph, got: list[Array], recorded: list[Array], tolerance: float) -> tuple[Mismatch, ...]:
    mismatches = []
    allowances = output_allowances(graph, recorded, tolerance)
    for value, ours, theirs, allowed in zip(graph.outputs, got, recorded, allowances, strict=True):
        for index in range(len(ours)):
            mismatch = compare(value.name, index, ours[index], theirs[index], tolerance=0)
            if mismatch and not mismatch.error <= allowed:  # The error may be NaN.
                mismatches.append(replace(mismatch, allowed=allowed))
                break
    return tuple(mismatches)


def _moved(pairs: Sequence[tuple[Digest, LayerRecord]], tolerance: float, outputs_moved: bool) -> tuple[str, ...]:
    """Integers that rounding alone could have changed fail nothing, but once something else fails they count."""
    moved: list[str] = []
    failed = outputs_moved
    for now, was in pairs:
        if not now.is_identical(was):
            is_close = now.is_close(was, tolerance, diverged=bool(moved))
            failed |= not is_close
            if was.hash or not is_close:
                moved.append(was.name)
    return tuple(moved) if failed else ()


def _sizes(sources: Sources, count_cycles: bool) -> Sizes:
    ram_bytes = sources.program.arena_bytes + sources.program.layout.slow_bytes
    sizes = Sizes(sources.target.name, ram_bytes, sources.flash_bytes, None)
    if not count_cycles:
        return sizes
    result = benchmark(sources)
    if result.memory_cycles is None:
        return replace(sizes, cycles=result.cost)
    return replace(sizes, cycles=result.instructions, cycles_with_flash=result.cycles)


def _growth(recorded: Sizes, sources: Sources, limits: Mapping[str, float | None]) -> tuple[Growth, ...]:
    target = sources.target.name
    if recorded.target != target:
        if any(limit is not None for limit in limits.values()):
            raise TinyccError(
                f"the golden file has the sizes for {recorded.target!r}; to limit growth on {target!r}, "
                "record it with that --target"
            )
        return ()
    if limits["cycle"] is not None and recorded.cycles is None:
        raise TinyccError(f"cycles are not counted on {target!r}; record and check with a chip as the --target")
    now = _sizes(sources, count_cycles=limits["cycle"] is not None)
    sizes = [
        Growth("RAM bytes", recorded.ram_bytes, now.ram_bytes, limits["ram"]),
        Growth("flash bytes", recorded.flash_bytes, now.flash_bytes, limits["flash"]),
    ]
    if recorded.cycles_with_flash is not None and now.cycles_with_flash is not None:
        sizes.append(Growth("simulated cycles", recorded.cycles_with_flash, now.cycles_with_flash, limits["cycle"]))
    elif recorded.cycles is not None and now.cycles is not None:
        unit = "cycles" if now.cycles_with_flash is None else "instructions"
        sizes.append(Growth(f"emulated {unit}", recorded.cycles, now.cycles, limits["cycle"]))
    return tuple(sizes)

"""Finds what each core must wait for, from the bytes that each step reads and writes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tinycc.codegen.schedule.cores import Split
from tinycc.codegen.schedule.memory import Place
from tinycc.codegen.schedule.program import Band, Move, Program


class Turn(NamedTuple):
    """A core takes the program's step number `step` once the other core has finished `after` of its own turns."""

    step: int
    after: int


class Access(NamedTuple):
    start: Place
    size: int
    writes: bool


def turns(program: Program) -> tuple[list[Turn], list[Turn]]:
    """For each core. A step follows each earlier one that writes a byte that it uses, or uses one that it writes."""
    size = program.arena_bytes + program.layout.slow_bytes
    # For each core and byte, the number of that core's turns up to the last that used it, or wrote it.
    used, written = np.zeros((2, 2, size), np.int32)
    found: tuple[list[Turn], list[Turn]] = [], []

    def spans(step: Band | Move) -> Iterator[tuple[slice, bool]]:
        for (offset, slow), count, writes in accesses(step):
            start = offset + (program.arena_bytes if slow else 0)
            yield slice(start, start + count), writes

    for together in _concurrent(program.steps):
        for number, step in together:
            other = 1 - step.core
            after = max((used if writes else written)[other, span].max(initial=0) for span, writes in spans(step))
            found[step.core].append(Turn(number, int(after)))
        for _, step in together:
            for span, writes in spans(step):
                used[step.core, span] = len(found[step.core])
                if writes:
                    written[step.core, span] = len(found[step.core])
    return found


def _concurrent(steps: list[Band | Move]) -> Iterator[list[tuple[int, Band | Move]]]:
    """Each step alone, but the two halves of a band's channels together: they write other bytes of the same rows."""
    numbered = iter(enumerate(steps))
    for number, step in numbered:
        has_twin = isinstance(step, Band) and step.stage.split == Split.CHANNELS
        yield [(number, step), next(numbered)] if has_twin else [(number, step)]


def accesses(step: Band | Move) -> Iterator[Access]:
    if isinstance(step, Move):
        yield Access(step.source, step.size, writes=False)
        yield Access(step.to, step.size, writes=True)
        return
    stage, layer = step.stage, step.stage.layer
    for operand, place, offset in zip(layer.operands, stage.operands, step.offsets, strict=False):
        if place:
            begin, end = operand.byte_span(step.row, step.rows)
            yield Access(place.plus(offset), end - begin, writes=False)
    for tensor, place in zip(layer.results, stage.results, strict=True):
        size = tensor.nbytes if layer.accumulates else step.rows * tensor.nbytes // layer.rows
        yield Access(place.plus(step.offsets[-1]), size, writes=True)
    if stage.scratch:
        yield Access(stage.scratch.plus(step.scratch_offset), stage.choice.scratch_bytes, writes=True)
    if stage.sums:
        yield Access(stage.sums.plus(step.sums_offset), stage.choice.accumulator_bytes, writes=True)

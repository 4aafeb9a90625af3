"""The epilogue takes a tile's sums to its outputs: a few stages of instructions, and each channel's numbers for them.

The shortest is a *line*, a single SMMLA, for which each accumulator starts from a *head start* and not from 0.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tinycc.compiler.types import Array
from tinycc.targets.cortex_m.assembler import Assembler
from tinycc.targets.cortex_m.saturation import Output, Saturation


class Stage(NamedTuple):
    numbers: tuple[str, ...]
    instructions: tuple[str, ...]
    """They apply the numbers to the register `{v}`."""


SCALE = Stage(("scale", "bias"), ("mla {v}, {v}, scale, bias",))
LINE = Stage(("factor", "offset"), ("smmla {v}, {v}, factor, offset",))
NUDGE_NEGATIVES = Stage(("step",), ("and nudge, step, {v}, asr #31", "sub {v}, {v}, nudge"))
ROUND = Stage(("factor", "offset"), ("smmlar {v}, {v}, factor, offset",))
ROUND_SIGNED = Stage(("factor", "offset"), ("add nudged, offset, {v}, asr #31", "smmlar {v}, {v}, factor, nudged"))
ROUND_SOME_SIGNED = Stage(
    ("factor", "offset", "sign_bit"),
    ("lsr nudged, {v}, sign_bit", "sub nudged, offset, nudged", "smmlar {v}, {v}, factor, nudged"),
)
LONG = Stage(("factor", "lower", "upper"), ("smlal lower, upper, {v}, factor", "mov {v}, upper"))
SHIFT = Stage(("shift",), ("asr {v}, {v}, shift",))

_USED_UP = ("sign_bit", "lower", "upper")
"""Numbers that are loaded again for every sum."""


@dataclass(frozen=True)
class Steps:
    """The instructions. A tile's table has each `shared` number once, and then the others for every channel."""

    stages: tuple[Stage, ...]
    shared: tuple[str, ...]
    own: tuple[str, ...]
    shift: int
    saturation: Saturation

    def table_bytes(self, channels: int) -> int:
        return 4 * (len(self.shared) + channels * len(self.own))

    def emit(self, asm: Assembler, sums: Mapping[int, Sequence[str]], table: str, at: int = 0) -> None:
        """Make the registers listed for each of the tile's channels ready to `store`."""
        for numbers, instructions in self.stages:
            for name in (name for name in numbers if name in self.shared):
                asm.load("ldr", name, table, at + 4 * self.shared.index(name))
            for channel, values in sums.items():
                for position, value in enumerate(values):
                    for name in numbers:
                        if name in self.own and (not position or name in _USED_UP):
                            asm.load("ldr", name, table, at + self.table_bytes(channel) + 4 * self.own.index(name))
                    for text in instructions:
                        asm(text.format(v=value))

    def store(self, asm: Assembler, outputs: Iterable[Output]) -> None:
        self.saturation.store(asm, outputs, self.shift)


@dataclass(frozen=True)
class Epilogue:
    steps: Steps
    numbers: Mapping[str, Array]
    head_starts: Array | None = None
    """For a line: what each channel's sum must start from."""

    @classmethod
    def of(
        cls,
        stages: Sequence[Stage],
        numbers: Mapping[str, Array],
        shift: int,
        saturation: Saturation,
        shares: bool = True,
    ) -> "Epilogue":
        names = [name for stage in stages for name in stage.numbers]
        alike = [name for name in names if shares and (numbers[name] == numbers[name][0]).all()]
        shared = [name for name in alike if name not in _USED_UP]
        own = [name for name in names if name not in shared]
        return cls(Steps(tuple(stages), tuple(shared), tuple(own), shift, saturation), numbers)

    def table(self, tiles: Array) -> Array:
        """A row of words for each row of channel indices."""
        shared = [self.numbers[name][tiles[:, :1]] for name in self.steps.shared]
        own = [self.numbers[name][tiles[:, [i]]] for i in range(tiles.shape[1]) for name in self.steps.own]
        return np.concatenate([*shared, *own], axis=1).astype("<i4")

    def output_table(self, tiles: Array) -> Array:
        """`table`, with each tile's offset into an output pixel before its row."""
        offsets = (tiles[:, :1] * self.steps.saturation.dtype.itemsize).astype("<i4")
        return np.ascontiguousarray(np.concatenate([offsets, self.table(tiles)], axis=1))

"""Turns sums into outputs, by the pieces of `requantization.pieces`."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tinycc.compiler.types import Array
from tinycc.targets.arithmetic.requantization.pieces import Pieces
from tinycc.targets.scalar.assembler import WORD, Assembler, as_words


@dataclass(frozen=True)
class Epilogue:
    """A channel's constants are words: its limit, the pieces of its factor, its offset and perhaps its step."""

    pieces: int
    bits: int
    shift: int
    late_offset: int | None
    """None if it is among the constants."""
    has_step: bool

    @classmethod
    def of(cls, found: Pieces) -> "Epilogue":
        if found.is_open:
            return cls(found.count, found.bits, found.shift, None, has_step=True)
        return cls(found.count, found.bits, found.shift, found.late_offset, bool(found.step.any()))

    @property
    def names(self) -> list[str]:
        """Of the constants, those that are the most worth a register first."""
        low = [f"piece{index}" for index in range(self.pieces - 1)]
        names = ["ceiling", "top_piece", "offset", *low, *(["step"] if self.has_step else [])]
        return [*names, "late_offset"] if self.late_offset is None else names

    @property
    def nbytes(self) -> int:
        return WORD * len(self.names)

    def constants(self, found: Pieces) -> Array:
        """A row for each channel. Its first word is never negative."""
        *low, top = found.pieces
        columns = [found.limit, top, found.offset, *low, found.step, np.full_like(top, found.late_offset)]
        return as_words(np.stack(columns[: len(self.names)], axis=1))

    def write(self, asm: Assembler, constants: str, outputs: Iterable[tuple[str, int]], first: int = 0) -> None:
        """For one channel, whose constants are at that pointer, less the `first` ones that are already in registers.

        `outputs` has each sum, less its start, and its offset from `y`. The pointer moves past the constants.
        """
        held = asm.core.epilogue_registers - min(self.pieces, 3)
        asm.read_words(constants, *self.names[first:held])
        self._write_outputs(asm, constants, self.names[held:], outputs)
        asm.advance(constants, WORD * len(self.names[held:]))

    def write_one(self, asm: Assembler, constants: str, total: str, offset: int) -> None:
        """It needs the fewest registers, and the pointer stays."""
        self._write_outputs(asm, constants, self.names, [(total, offset)])

    def _write_outputs(
        self, asm: Assembler, pointer: str, unloaded: list[str], outputs: Iterable[tuple[str, int]]
    ) -> None:
        def constant(name: str, spare: str) -> str:
            if name not in unloaded:
                return name
            asm.load(asm.core.word_load, spare, pointer, WORD * unloaded.index(name))
            return spare

        for total, offset in outputs:
            value = asm.workable(total, "value")
            asm.hold(value, constant("ceiling", "part"))
            for index in range(self.pieces - 1):
                product = "part" if index else "fraction"
                asm.times(product, constant(f"piece{index}", product), value)
                if index:
                    asm.plus("fraction", "fraction", product)
                asm.shift("fraction", "fraction", "right unsigned", self.bits)
            asm.times(value, value, constant("top_piece", "part"))
            asm.plus(value, value, "fraction")
            if self.has_step:
                asm.plus_unless_negative(value, constant("offset", "part"), constant("step", "fraction"))
            else:
                asm.plus(value, value, constant("offset", "part"))
            asm.shift(value, value, "right", self.shift)
            if self.late_offset is None:
                asm.plus(value, value, constant("late_offset", "part"))
            else:
                asm.add(value, value, self.late_offset)
            asm.store(asm.byte_store, value, "y", offset)

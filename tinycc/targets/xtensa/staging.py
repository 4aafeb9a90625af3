"""Staging copies activations into the scratch, as the halfwords that MAC16 multiplies.

Bytes are widened four at a time. An exclusive or with 0x80808080 adds 128 to each, which makes them unsigned. Masking
`x3 x2 x1 x0` with 0x00ff00ff then gives the halfwords x2 and x0, and shifting it down by a byte first gives x3 and x1.
So they are staged in the order 0, 2, 1, 3, and the weights are stored in that order too.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from tinycc.compiler.types import DType
from tinycc.kernel.build import Body, call
from tinycc.kernel.expressions import Expr, Operand
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import c_type
from tinycc.targets.machine import Builder
from tinycc.targets.xtensa.machine import ESP32
from tinycc.targets.xtensa.routines import (
    REMEMBERED_ROUTINES,
    builder,
    hold,
    unrolled,
    unrolling,
)
from tinycc.targets.xtensa.table import WORD

UNSIGNED = 128
"""What is cheapest to add to an int8."""

MOST_COPIES = 6
"""Of the code for one element or word, in a loop over a long run."""


def widened_byte(name: str, added: int) -> list[str]:
    """From the unsigned byte that was loaded to the int8 that it stands for, plus `added`."""
    if added == UNSIGNED:
        return [f"xor {name}, {name}, =128"]
    return [f"sext {name}, {name}, 7", *ESP32.add(name, name, added)]


@dataclass(frozen=True)
class Staging:
    """Takes `run` neighbouring elements of each pixel, plus `added`, to places `step` halfwords apart.

    With `split`, the first two of four go to one plane and the others to a second.
    """

    dtype: DType
    added: int
    run: int
    source_step: int
    step: int
    split: bool = False

    @cached_property
    def unit(self) -> int:
        """The elements that one load brings."""
        per_word = WORD // self.dtype.itemsize
        return per_word if self.run % per_word == self.source_step % per_word == self.step % 2 == 0 else 1

    @property
    def order(self) -> list[int]:
        """The element of the run that each halfword gets."""
        if self.unit == 4:
            return [first + lane for first in range(0, self.run, 4) for lane in (0, 2, 1, 3)]
        return list(range(self.run))

    def call(self, *planes: Expr, x: Expr, pixels: Operand) -> Body:
        """Where pixels lie end to end at both ends, layers of any depth share one routine."""
        if self.run == self.source_step == self.step:
            routine = _widener(Staging(self.dtype, self.added, self.unit, self.unit, self.unit))
            return call(routine, *planes, x, pixels * (self.run // self.unit))
        return call(_widener(self), *planes, x, pixels)


@lru_cache(REMEMBERED_ROUTINES)
def _widener(staging: Staging) -> Assembly:
    planes = ["staged", "second"] if staging.split else ["staged"]
    asm = builder(", ".join([*(f"int16_t *{name}" for name in planes), f"const {c_type(staging.dtype)} *x, int count"]))
    size, unit, loads = staging.dtype.itemsize, staging.unit, staging.run // staging.unit
    hold(asm, "byte_signs", "low_bytes", "halfword_signs", lift=(0x8000 + staging.added - UNSIGNED) * 0x10001)
    instructions = len(_widening(staging)) + (3 if unit == 4 else 2)
    for _ in unrolled(asm, "count", unrolling(loads * instructions, most=max(12 // loads, 1))):
        for _ in asm.repeat(loads, MOST_COPIES):
            _stage_one_load(asm, staging)
            asm.advance("x", unit * size)
            for name in planes:
                asm.advance(name, 2 * unit)
        asm.advance("x", (staging.source_step - staging.run) * size)
        for name in planes:
            asm.advance(name, 2 * (staging.step - staging.run))
    summary = f"Widens {staging.run} of every {staging.source_step} inputs to halfwords, and adds {staging.added}."
    return asm.finish("widen_inputs", summary)


def _widening(staging: Staging) -> list[str]:
    """Of `value`, in place. From a word of bytes, the even ones go to `even`."""
    if staging.dtype == DType.INT16:
        return []
    if staging.unit == 1:
        return widened_byte("value", staging.added)
    lines = ["xor value, value, byte_signs", "and even, value, low_bytes"]
    lines += ["srli value, value, 8", "and value, value, low_bytes"]
    if staging.added != UNSIGNED:  # `lift` sets the top bit of each half, which keeps a borrow from leaving it.
        for name in ("even", "value"):
            lines += [f"add {name}, {name}, lift", f"xor {name}, {name}, halfword_signs"]
    return lines


def _stage_one_load(asm: Builder, staging: Staging) -> None:
    by_words = staging.unit > 1
    asm.load("l32i" if by_words else f"l{8 * staging.dtype.itemsize}ui", "value", "x")
    asm(*_widening(staging))
    if staging.unit == 4:
        asm.store("s32i", "even", "staged")
        asm.store("s32i", "value", *(("second", 0) if staging.split else ("staged", WORD)))
    else:
        asm.store("s32i" if by_words else "s16i", "value", "staged")


def fill(start: Expr, value: int, halfwords: Operand) -> Body:
    return call(_filler(), start, value, halfwords)


@lru_cache(1)
def _filler() -> Assembly:
    asm = builder("void *to, int value, int count")
    for _ in unrolled(asm, "count", 8):
        asm.store("s16i", "value", "to")
        asm.advance("to", 2)
    return asm.finish("fill_halfwords", "Writes `count` halfwords of one value.")

"""Loads and stores of vectors at any alignment. The chip's own drop an address's low bits."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tinycc.kernel.analysis import Prices
from tinycc.targets.esp32s3.table import MNEMONICS, encodings
from tinycc.targets.machine import Builder

LANES = 16
"""Of bytes in a vector."""
PRICES = Prices(operation=1.6, staged_byte=0.3)
"""A staged byte takes 0.13 cycles in vectors, as most can be, and 0.7 in words."""
LOAD_DISTANCE = 2
"""An instruction that is so far behind a load does not wait for it."""


class Load(NamedTuple):
    """Of an aligned vector, after which the pointer moves by `step`."""

    register: str
    pointer: str
    step: int = LANES


Item = str | Load


def stepping(stem: str, register: str, pointer: str, step: int) -> str:
    """An access that moves its pointer by any distance."""
    if step in encodings()[f"{stem}.ip"].fields[2].values:
        return f"{stem}.ip {register}, {pointer}, {step}"
    return f"{stem}.xp {register}, {pointer}, ={step}"


def emit(asm: Builder, items: Iterable[Item]) -> None:
    """Each `Load` is moved ahead of its place, and rides for free on the arithmetic there if that has such a form."""
    runs: list[list[str]] = [[""]]  # An instruction, and the loads behind it that could not ride on it.
    for item in items:
        if isinstance(item, str):
            runs.append([item])
            continue
        place = len(runs) - 1
        while place > max(len(runs) - LOAD_DISTANCE, 0) and not _names(runs[place], item.pointer, item.register):
            place -= 1
        if not _names(runs[place], item.pointer) and (fused := _with_load(runs[place][0], item)):
            runs[place][0] = fused
        else:
            runs[place].append(stepping("ee.vld.128", *item))
    asm(*(text for slot in runs for text in slot if text))


def _names(texts: Sequence[str], *registers: str) -> bool:
    return any(word in registers for text in texts for word in text.replace(",", "").split())


def _with_load(text: str, load: Load) -> str | None:
    mnemonic, _, operands = text.partition(" ")
    register, pointer, step = load
    if f"{mnemonic}.ld.ip" in MNEMONICS and step in encodings()[f"{mnemonic}.ld.ip"].fields[2].values:
        return f"{mnemonic}.ld.ip {register}, {pointer}, {step}, {operands}"
    if f"{mnemonic}.ld.xp" in MNEMONICS:
        return f"{mnemonic}.ld.xp {register}, {pointer}, ={step}, {operands}"
    if f"{mnemonic}.ld.incp" in MNEMONICS and step == LANES:
        return f"{mnemonic}.ld.incp {register}, {pointer}, {operands}"
    return None


@dataclass(frozen=True)
class Piece:
    """Up to 16 bytes for the first lanes of a register. No aligned vector that holds none of them is touched."""

    size: int
    alignment: int

    @property
    def lead(self) -> int:
        """Where in the piece its pointer must be as it is loaded."""
        return self.size - 1 if self.alignment < 8 else 0

    def load(self, register: str, pointer: str, onward: int) -> list[Item]:
        """The pointer ends `onward` bytes from the piece's start."""
        if self.alignment == LANES and onward % LANES == 0:
            return [Load(register, pointer, onward)]
        if self.alignment < 8:
            # Each of these loads notes its address's low bits, by which SRC.Q then shifts.
            return [
                f"ee.ld.128.usar.xp q_rest, {pointer}, ={-self.lead}",
                f"ee.ld.128.usar.xp {register}, {pointer}, ={onward}",
                f"ee.src.q {register}, {register}, q_rest",
            ]
        if self.alignment == LANES:
            return [stepping("ee.vld.128", register, pointer, onward)]
        if self.size <= 8:
            return [stepping("ee.vld.l.64", register, pointer, onward)]
        return [f"ee.vld.l.64.ip {register}, {pointer}, 8", stepping("ee.vld.h.64", register, pointer, onward - 8)]

    def store(self, register: str, pointer: str, step: str) -> list[str]:
        """Just its own bytes. The pointer then moves by the register or constant `step`."""
        if self.size == self.alignment == LANES:
            return [f"ee.vst.128.xp {register}, {pointer}, {step}"]
        return [*self._narrow_stores(register, pointer), f"add {pointer}, {pointer}, {step}"]

    def _narrow_stores(self, register: str, pointer: str) -> Iterator[str]:
        unit = math.gcd(self.alignment, self.size)
        if unit == 8 and self.size == LANES:
            yield from (f"ee.vst.l.64.ip {register}, {pointer}, 8", f"ee.vst.h.64.ip {register}, {pointer}, -8")
        elif unit == 8:
            yield f"ee.vst.l.64.ip {register}, {pointer}, 0"
        else:
            for offset in range(0, self.size, unit):
                yield f"srli word, word, {8 * unit}" if offset % 4 and unit == 1 else _word_part(register, offset)
                yield f"s{8 * unit}i word, {pointer}, {offset}"


def _word_part(register: str, offset: int) -> str:
    return "srai word, word, 16" if offset % 4 else f"ee.movi.32.a {register}, word, {offset // 4}"


def aligned_to(*distances: int) -> int:
    return math.gcd(LANES, *distances)


def splat(asm: Builder, register: str, word: int | str) -> None:
    """Fills a vector with a word, which is a number or in a register."""
    if isinstance(word, int):
        asm.constant("pattern", word)
        word = "pattern"
    asm(f"ee.zero.q {register}", *(f"ee.movi.32.q {register}, {word}, {index}" for index in range(4)))


def hold_bounds(asm: Builder, bounds: tuple[int, int]) -> None:
    """For `clamped`. What that does not use is dropped."""
    for register, bound in zip(("q_least", "q_most"), bounds, strict=True):
        splat(asm, register, repeated_byte(bound))


def clamped(register: str, bounds: tuple[int, int]) -> Iterator[str]:
    if bounds[0] > -128:
        yield f"ee.vmax.s8 {register}, {register}, q_least"
    if bounds[1] < 127:
        yield f"ee.vmin.s8 {register}, {register}, q_most"


def repeated_byte(value: int) -> int:
    """A word of four such bytes, as a signed number."""
    return int.from_bytes(bytes([value & 0xFF]) * 4, "little", signed=True)

"""Loads that ride on multiplies: words stream from memory through two m-registers, each loaded as it falls free.

mula.da.ll        m0, w0           the low half of the first word
mula.da.hh.ldinc  m0, x, m0, w0    its high half, while the third word comes into m0
mula.da.ll        m1, w1           the second word hides that load's latency
mula.da.hh.ldinc  m1, x, m1, w1
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from tinycc.targets.xtensa.machine import ESP32
from tinycc.targets.xtensa.table import WORD


def _moved(pointer: str, words: int) -> Sequence[str]:
    return ESP32.add(pointer, pointer, WORD * words)


class Visit(NamedTuple):
    """A word, counted from the stream's base, that `pointer` brings into `register`."""

    pointer: str
    word: int
    register: str


class Load(NamedTuple):
    """LDINC and LDDEC move their pointer by one word and then load. Any other step takes a `jump` first, in words."""

    register: str
    pointer: str
    jump: int
    direction: str

    @classmethod
    def of(cls, visit: Visit, last_word: int) -> "Load":
        step = visit.word - last_word
        return cls(visit.register, visit.pointer, *((0, "lddec") if step == -1 else (step - 1, "ldinc")))

    @property
    def alone(self) -> list[str]:
        return [*_moved(self.pointer, self.jump), f"{self.direction} {self.register}, {self.pointer}"]


@dataclass(frozen=True)
class Stream:
    """One trip's `visits`, in the order of their use. The next trip makes the same ones `stride` words on."""

    visits: Sequence[Visit]
    stride: int

    @cached_property
    def _fetched(self) -> list[Visit]:
        """What each visit's register is loaded with once that visit is over."""
        upcoming = {visit.register: visit._replace(word=visit.word + self.stride) for visit in reversed(self.visits)}
        fetched = []
        for visit in reversed(self.visits):
            fetched.append(upcoming[visit.register])
            upcoming[visit.register] = visit
        return fetched[::-1]

    @cached_property
    def _start(self) -> dict[str, int]:
        """The word that each pointer is at when a trip starts."""
        return {visit.pointer: visit.word - self.stride for visit in self._fetched}

    @cached_property
    def refills(self) -> list[Load | None]:
        """None where the register's next visit is to the word that it holds."""
        at, loads = dict(self._start), list[Load | None]()
        for held, visit in zip(self.visits, self._fetched, strict=True):
            is_kept = held == visit and at[visit.pointer] == visit.word
            loads.append(None if is_kept else Load.of(visit, at[visit.pointer]))
            at[visit.pointer] = visit.word
        return loads

    def reach(self, extra_loads: int = 0) -> int:
        """The words from the base that one trip reads, with what it fetches for the next and that one's first loads."""
        words = [visit.word for visit in (*self.visits, *self._fetched)]
        return 1 + max(words + [visit.word + self.stride for visit in self._fetched[:extra_loads]])

    def prime(self, base: str, base_offset: int = 0) -> list[str]:
        """Set the pointers and load the registers as a trip before the first would have left them."""
        final = {visit.register: index for index, visit in enumerate(self._fetched)}
        early = [self._fetched[index] for index in sorted(final.values())]
        early = [visit._replace(word=visit.word - self.stride) for visit in early]
        at = self._start | {visit.pointer: visit.word - 1 for visit in reversed(early)}
        lines = [line for pointer, word in at.items() for line in ESP32.add(pointer, base, base_offset + WORD * word)]
        for visit in early:
            lines += Load.of(visit, at[visit.pointer]).alone
            at[visit.pointer] = visit.word
        return lines + [line for name, word in self._start.items() for line in _moved(name, word - at[name])]


class Half(NamedTuple):
    """One factor of a multiply, and the load that its register is then free for."""

    register: str
    part: int
    """0 for the low half and 1 for the high."""
    refill: Load | None = None


@lru_cache(maxsize=1024)
def multiply(x: Half, weight: Half) -> Sequence[str]:
    """Accumulate a product. `x` is in m0 or m1; `weight` is in m2, m3 or an address register."""
    kind = "dd" if weight.register in ("m2", "m3") else "da"
    mnemonic, factors = f"mula.{kind}.{'lh'[x.part]}{'lh'[weight.part]}", f"{x.register}, {weight.register}"
    loads = [half.refill for half in (x, weight) if half.refill]
    if not loads:
        return [f"{mnemonic} {factors}"]
    (register, pointer, jump, direction), *others = loads
    riding = f"{mnemonic}.{direction} {register}, {pointer}, {factors}"
    return [*_moved(pointer, jump), riding, *(line for load in others for line in load.alone)]


def streamed(pointer: str, registers: Sequence[str], halves: Sequence[int], stride: int) -> tuple[Stream, list[Half]]:
    """A stream of the halfwords at these positions, in which neighbours that share a word share a load.

    A trip must need an even number of loads, so that the two registers take turns.
    """
    words = [half // 2 for half in halves]
    ends = [word != following for word, following in zip(words, [*words[1:], words[0] + stride], strict=True)]
    visited = [word for word, last in zip(words, ends, strict=True) if last]
    stream = Stream([Visit(pointer, word, registers[index % 2]) for index, word in enumerate(visited)], stride)
    factors, index = [], 0
    for half, last in zip(halves, ends, strict=True):
        factors.append(Half(registers[index % 2], half % 2, stream.refills[index] if last else None))
        index += last
    return stream, factors

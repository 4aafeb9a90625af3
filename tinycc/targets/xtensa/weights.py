"""Weights stay bytes in flash, in one *record* for each output channel: its weights, then its epilogue's constants.

MAC16 multiplies halfwords, so weights are widened two at a time, by a mask. From its top byte down, the word that holds
w0 to w3 is `w1 w3 w0 w2`. Masking it with 0xff00ff00 gives the halfwords 256*w1 and 256*w0. Shifting it up by a byte
first gives 256*w3 and 256*w2.

Weights with a zero point z need nine bits, so they are widened to 128*(w - z). They are stored unsigned, and the record
starts with a word `lift` that subtracts z from both halves of a pair.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel.band import CHANNEL, CHANNELS, packed_constant
from tinycc.kernel.build import Body, call, let, walk
from tinycc.kernel.expressions import Buffer, Expr, Operand, Var, lift
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import UINT8, UINT32
from tinycc.kernel.types import WORD as ANY_WORD
from tinycc.targets.machine import Builder
from tinycc.targets.tiling import ceil_divide
from tinycc.targets.xtensa.epilogue import WEIGHT_BITS, Epilogue
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.routines import hold
from tinycc.targets.xtensa.table import WORD, WORD_REACH

RECORD, SHIFT = Var("record", UINT32.pointer()), Var("shift", UINT8.pointer())


def padded(rows: Array, multiple: int) -> Array:
    """With zeros at the end of the last axis."""
    return np.pad(rows, [*[(0, 0)] * (rows.ndim - 1), (0, -rows.shape[-1] % multiple)])


def packed(rows: Array) -> Array:
    """[channels, weights] as words."""
    fours = padded(rows, 4).astype(np.uint8).reshape(len(rows), ceil_divide(rows.shape[1], 4), 4)
    return np.ascontiguousarray(fours[:, :, [2, 0, 3, 1]]).view("<u4")[:, :, 0]


def have_zero_points(epilogue: Epilogue) -> bool:
    return epilogue.weight_bits != WEIGHT_BITS


@dataclass(frozen=True)
class Records:
    """A layer's records, for a kernel that multiplies each input less its zero point, plus `added`.

    `rows` gives each channel's `count` weights in the order of their use. Shifts take a byte each, in their own array.
    """

    tile: ClassVar[int] = 1
    """The channels that one call of a routine computes."""

    requantizer: Requantizer
    added: int
    count: int
    rows: Callable[[], Array]

    @property
    def _weight_words(self) -> int:
        return ceil_divide(self.count, 4) + (1 if have_zero_points(self.requantizer.epilogue) else 0)

    @cached_property
    def words(self) -> int:
        """For each channel."""
        return self._weight_words + len(self.requantizer.epilogue.fields)

    @cached_property
    def buffer(self) -> Buffer:
        return packed_constant("records", UINT32, self.words * len(self.requantizer.layer.weights), self._pack)

    @cached_property
    def shifts(self) -> Buffer:
        shifts = self.requantizer.constants["shift"]
        return packed_constant("shifts", UINT8, len(shifts), lambda: shifts.astype(np.uint8))

    @property
    def of_band(self) -> Expr:
        return (self.buffer + CHANNEL * self.words).span(CHANNELS * (WORD * self.words))

    def each(self, first: Operand, count: Operand, *body: Body, moving: Mapping[Var, int], step: int = 1) -> Body:
        """A loop over `count` channels, `step` at a time, in which other pointers are `moving` too."""
        steps = {RECORD: step * self.words, SHIFT: step, **moving}
        start = let(RECORD, self.buffer + first * self.words), let(SHIFT, self.shifts + first)
        return [start, walk(lift(count) // step, steps, body)]

    def call(self, routine: Assembly, channel: int = 0, **arguments: Expr) -> Body:
        """Inside `each`, for one of the channels of a step. A tile of four has its shifts in one word."""
        record = (RECORD + channel * self.words).span(WORD * self.words * self.tile)
        shift = SHIFT[channel] if self.tile == 1 else SHIFT.viewed_as(ANY_WORD)[0]
        return call(routine, record=record, shift=shift, **arguments)

    def _pack(self) -> Array:
        requantizer, rows = self.requantizer, self.rows()
        parts = [packed(rows)]
        if have_zero_points(requantizer.epilogue):
            zero = requantizer.layer.weight_zero_points[:, None] + 128
            word = (0x8000 - (zero << requantizer.epilogue.weight_bits)) * 0x10001
            parts = [word.astype(np.uint32), packed(padded(rows, 4) + zero)]
        return np.concatenate([*parts, requantizer.table(self.added)], axis=1).ravel()


class Arrays:
    """So many arrays, `stride` bytes apart from `base` on, with as few pointers as will reach them."""

    def __init__(self, asm: Builder, base: str, count: int, stride: int) -> None:
        self._asm, self._count, self._stride = asm, count, stride
        self._served = (WORD_REACH - WORD) // stride + 1
        self._pointers = [f"{base}{number or ''}" for number in range(ceil_divide(count, self._served))]
        for before, name in pairwise(self._pointers):
            asm.add(name, before, self._served * stride)

    def load(self, name: str, array: int) -> None:
        self._asm.load("l32i", name, self._pointers[array // self._served], array % self._served * self._stride)

    def store(self, name: str, array: int) -> None:
        self._asm.store("s32i", name, self._pointers[array // self._served], array % self._served * self._stride)

    def advance(self) -> None:
        for name in self._pointers:
            self._asm.advance(name, WORD)

    def chain(self, base: str, start: int, last_is_whole: bool = True) -> None:
        """Makes one stream of arrays of weights that are each turned by one, and begin `start` bytes from `base`.

        Each has its last weight first, and that moves on to the start of the next. An array cut short ends in zero.
        """
        asm, places = self._asm, range(0, self._count * self._stride, self._stride)
        asm.fence()
        asm.add("at", base, start)
        if last_is_whole:
            asm.load("l16ui", "moved0", "at", places[-1])
        else:
            asm("movi moved0, 0")
        for number, place in enumerate(places[:-1]):
            asm.load("l16ui", f"moved{number + 1}", "at", place)
        asm.fence()
        for number, place in enumerate(places):
            asm.store("s16i", f"moved{number}", "at", place)
        asm.fence()


def start_widening(asm: Builder, epilogue: Epilogue) -> None:
    if not have_zero_points(epilogue):
        hold(asm, "high_bytes")
    else:
        hold(asm, "halfword_signs", nine_bits=0x7F807F80)
        asm.load("l32i", "lift", "record")
        asm.advance("record", WORD)


def widened(asm: Builder, epilogue: Epilogue, names: list[str]) -> Iterator[int]:
    """Widens the next pairs of `record` into the registers `names`, and yields the number of each as it is ready."""
    for number, name in enumerate(names):
        is_first = number % 2 == 0
        if is_first:
            asm.load("l32i", "raw", "record")
            asm.advance("record", WORD)
        if have_zero_points(epilogue):
            asm(f"srli {name}, raw, 1" if is_first else f"slli {name}, raw, 7", f"and {name}, {name}, nine_bits")
            # `lift` sets the top bit of each half, which keeps a borrow from leaving it.
            asm(f"add {name}, {name}, lift", f"xor {name}, {name}, halfword_signs")
        elif is_first:
            asm(f"and {name}, raw, high_bytes")
        else:
            asm(f"slli {name}, raw, 8", f"and {name}, {name}, high_bytes")
        yield number


def widen_into_homes(asm: Builder, epilogue: Epilogue, homes: list[str]) -> None:
    """A pair's home is an address register, an m-register, or a stack slot such as `@w3`."""
    start_widening(asm, epilogue)
    for pair in widened(asm, epilogue, [home if home[0] == "w" else "pair" for home in homes]):
        if homes[pair][0] == "m":
            asm(f"wsr pair, {homes[pair]}")
        elif homes[pair][0] == "@":
            asm.save("pair", homes[pair][1:])

"""Copies activations into the scratch as the halfwords that MAC16 multiplies."""

from dataclasses import dataclass
from functools import cache

from tinycc.compiler.types import DType
from tinycc.kernel.contract import c_type
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.instructions import BYTE_REACH, Step, advance, overlapped
from tinycc.targets.xtensa.loops import Lines, rolled, unrolled, widest
from tinycc.targets.xtensa.weights import LOW_BYTES, TOP_BITS

UNSIGNED = 128
"""What is cheapest to add to an int8."""

SIGN_BITS = f"#{0x80808080}"

STEPS_PER_TRIP = 8


def widened_byte(name: str, added: int) -> list[str]:
    """From the unsigned byte that was loaded to the int8 that it stands for, plus `added`."""
    return [f"xor {name}, {name}, #128"] if added == UNSIGNED else [f"sext {name}, {name}, 7", *advance(name, added)]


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

    @property
    def by_words(self) -> bool:
        per_word = 4 // self.dtype.itemsize
        return self.run % per_word == 0 and self.source_step % per_word == 0 and self.step % 2 == 0

    @property
    def order(self) -> list[int]:
        """The element of the run that each halfword gets."""
        if self.by_words and self.dtype == DType.INT8:
            return [first + lane for first in range(0, self.run, 4) for lane in (0, 2, 1, 3)]
        return list(range(self.run))

    @property
    def _unit(self) -> int:
        return 4 // self.dtype.itemsize if self.by_words else 1

    @property
    def _is_contiguous(self) -> bool:
        return self.run == self.source_step == self.step

    def items(self, pixels: int) -> int:
        """The `count` to pass for so many pixels."""
        return pixels * (self.run // self._unit if self._is_contiguous else 1)

    def _step(self, number: int, source: int, target: int) -> Step:
        """From the element `source` on, to the halfword `target` on."""
        raw, place = f"raw{number % 3}", f"staged, {2 * target}"
        if self.dtype == DType.INT16:
            load, store = ("l32i", "s32i") if self.by_words else ("l16ui", "s16i")
            return Step([f"{load} {raw}, x, {2 * source}"], [f"{store} {raw}, {place}"])
        if not self.by_words:
            return Step([f"l8ui {raw}, x, {source}"], [*widened_byte(raw, self.added), f"s16i {raw}, {place}"])
        work = [f"xor {raw}, {raw}, {SIGN_BITS}", f"and low, {raw}, {LOW_BYTES}"]
        work += [f"srli {raw}, {raw}, 8", f"and {raw}, {raw}, {LOW_BYTES}"]
        if self.added != UNSIGNED:  # The top bit of each half keeps a borrow from leaving it.
            lifted = (0x8000 + self.added - UNSIGNED) * 0x10001
            for name in ("low", raw):
                work += [f"add {name}, {name}, #{lifted}", f"xor {name}, {name}, #{TOP_BITS}"]
        second = f"second, {2 * target}" if self.split else f"staged, {2 * target + 4}"
        return Step([f"l32i {raw}, x, {source}"], [*work, f"s32i low, {place}", f"s32i {raw}, {second}"])

    def _moves(self, places: list[tuple[int, int]], source_step: int, step: int) -> list[str]:
        steps = [self._step(number, *place) for number, place in enumerate(places)]
        targets = [line for name in ["staged", *["second"] * self.split] for line in advance(name, 2 * step)]
        return [*overlapped(steps), *advance("x", source_step * self.dtype.itemsize), *targets]

    def _body(self) -> Lines:
        unit = self._unit
        run, source_step, step = (unit,) * 3 if self._is_contiguous else (self.run, self.source_step, self.step)
        if run > (trip := STEPS_PER_TRIP * unit):
            trips = (run - 1) // trip
            pieces = [self._moves([(i, i) for i in range(0, trip, unit)], trip, trip)] * trips
            rest = [(i, i) for i in range(0, run - trips * trip, unit)]
            pieces.append(self._moves(rest, source_step - trips * trip, step - trips * trip))
            return unrolled("count", 1, lambda _: rolled(pieces, least=0))

        def pixels(count: int) -> list[str]:
            places = [(n * source_step + i, n * step + i) for n in range(count) for i in range(0, run, unit)]
            return self._moves(places, count * source_step, count * step)

        def in_reach(count: int) -> bool:
            return (count - 1) * max(source_step, step) + run <= BYTE_REACH * unit and count * run <= 3 * trip // 2

        return unrolled("count", widest(pixels, in_reach), pixels)

    def call(self, staged: str, x: str, pixels: str) -> str:
        return f"{widener(self).name}({staged}, {x}, {pixels} * {self.items(1)});"

    def cost(self, pixels: int) -> float:
        return widener(self).cost(count=self.items(pixels))


@cache
def widener(staging: Staging) -> Function:
    planes = "int16_t *staged, int16_t *second" if staging.split else "int16_t *staged"
    summary = f"Widens {staging.run} of every {staging.source_step} elements, plus {staging.added}."
    return Function("widen", f"{planes}, const {c_type(staging.dtype)} *x, int count", summary, staging._body())


def _halfwords(count: int) -> list[str]:
    return [*(f"s16i value, staged, {2 * index}" for index in range(count)), *advance("staged", 2 * count)]


FILL = Function("fill", "int16_t *staged, int value, int count", "Writes padding.", unrolled("count", 8, _halfwords))

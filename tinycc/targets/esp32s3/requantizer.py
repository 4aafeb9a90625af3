"""Turns slots of sums into 8-bit outputs, 16 at a time, along a line whose constants are searched for.

Each sum is cut into two 16-bit digits, and multiplied by a factor of two digits in QACC's eight 40-bit lanes. The
products are added from the least significant up, with a shift in between. C redoes any channel that has no such line.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from tinycc.compiler.fixed_point import can_overflow
from tinycc.compiler.types import Array
from tinycc.kernel.band import constant
from tinycc.kernel.build import Body, call
from tinycc.kernel.expressions import Expr, Operand
from tinycc.kernel.statements import Assembly
from tinycc.targets.arithmetic.requantization import Sums
from tinycc.targets.arithmetic.requantization.digits import DIGIT_BITS, DigitLine, Digits, high_digit
from tinycc.targets.esp32s3.accumulator import (
    GREATEST,
    LEAST,
    RAW_BYTES,
    by_halves,
    spare_bits,
)
from tinycc.targets.esp32s3.odd_channels import layer_number, redo_channels
from tinycc.targets.esp32s3.table import core
from tinycc.targets.esp32s3.vectors import LANES, Item, Load, Piece, emit
from tinycc.targets.esp32s3.windows import Chunk, Windows
from tinycc.targets.machine import Builder

RAISES = np.repeat([1 << 12, 1 << 8, 1 << 4, 1], 2)
"""What moves a lane to the top of the two halfwords that hold it, for each place of a zipped half."""
LOW_DIGIT_MASK, OFFSET_UNIT = 0xF000, -(1 << 15)


class Steps(NamedTuple):
    """What a layer's routine must do."""

    carry_shift: int
    has_negative_step: bool
    clamps: bool

    @property
    def spare_bits(self) -> int:
        return spare_bits(self.carry_shift)

    @property
    def vectors(self) -> int:
        """Of constants, for each half of a group."""
        return 5 + bool(self.carry_shift) + self.has_negative_step


@dataclass(frozen=True, eq=False)
class Requantizer:
    sums: Sums
    line: DigitLine
    carry_shift: int

    @classmethod
    def of(cls, sums: Sums, carry_shift: int = 0) -> "Requantizer | None":
        """For lanes that hold each sum less `sums.missing`."""
        if sums.rounds_once or can_overflow(sums.reach, sums.multipliers):
            return None
        if not carry_shift:
            least, greatest = (np.clip(x - sums.missing, LEAST, GREATEST) for x in (sums.least, sums.greatest))
            sums = replace(sums, least=least + sums.missing, greatest=greatest + sums.missing)
        line = Digits(spare_bits(carry_shift)).solve(sums.rectified())
        return cls(sums, line, carry_shift) if line else None

    @classmethod
    def uniform(cls, sums: Sums) -> "Requantizer | None":
        """For one channel's sums in every lane, if they have a line."""
        found = cls.of(sums)
        return found if found and not found.odd_channels else None

    @cached_property
    def steps(self) -> Steps:
        return Steps(self.carry_shift, self.line.late_offset != 0, self.sums.bounds != (-128, 127))

    @property
    def group_bytes(self) -> int:
        return 2 * self.steps.vectors * LANES

    def constants(self, channels: Array) -> Array:
        """`group_bytes` for each row of `channels`, which gives the channel in each lane of a group."""
        line, spare = self.line, self.steps.spare_bits
        rest = -(line.offset >> 15)  # The offset's other digits are multiplied by `OFFSET_UNIT`.
        numbers = [high_digit(line.factor), line.factor, line.offset & 0x7FFF, rest]
        if self.carry_shift:
            numbers.append(high_digit(rest) & (1 << spare) - 1)
        numbers.append(high_digit(rest) >> spare)
        if self.steps.has_negative_step:
            numbers.append(line.negative_step >> DIGIT_BITS + spare)
        return by_halves(numbers, channels)

    @property
    def odd_channels(self) -> int:
        return int((~self.line.is_solved).sum())

    def finish(self, windows: Windows, chunk: Chunk, constants: Expr) -> Body:
        outputs = self.requantize(chunk.y, chunk.slots, chunk.pixels, windows.step, windows.output, constants)
        return outputs, redo_channels(self.sums, ~self.line.is_solved, self.carry_shift, windows, chunk)

    def requantize(
        self, y: Expr, slots: Expr, count: Operand, step: int, piece: Piece, constants: Expr | None = None
    ) -> Body:
        """`count` slots of one group, to outputs that are `step` bytes apart. A uniform one has its own constants."""
        if constants is None:
            constants = constant("line", self.constants(np.zeros((1, LANES), int)).ravel(), LANES)
        shift = layer_number(self.sums, "shift", self.line.shift - DIGIT_BITS - self.steps.spare_bits - 8)
        shared = constant("requantizing", self._shared(), LANES)
        return call(_routine(self.steps, piece), y, slots, constants, shared, count, step, shift)

    def _shared(self) -> Array:
        """The vectors that are the same for every group, in the order in which they are loaded."""
        vectors: list[Array | int] = [RAISES, LOW_DIGIT_MASK, OFFSET_UNIT]
        if self.steps.has_negative_step:
            late = self.line.late_offset >> DIGIT_BITS + self.steps.spare_bits
            unit = min(late & -late, 1 << 14)
            vectors += [late // unit, unit]
        if self.steps.clamps:
            vectors += [(bound & 0xFF) * 0x101 for bound in self.sums.bounds]
        return halfword_vectors(vectors)


def halfword_vectors(vectors: Sequence[Array | int]) -> Array:
    """A number fills a vector."""
    return np.array([np.broadcast_to(x, 8) for x in vectors]).astype("<i2").ravel()


def digits(slots: str, shared: str) -> Iterator[Item]:
    """Cuts a slot into `q_high0`, `q_high1`, and `q_low0` and `q_low1`, which still need `q_mask`.

    Once the halves are zipped, a lane lies in the same place of two vectors that are 4 bytes apart. SAR_BYTE must be 4.
    """
    yield from (f"ee.vld.128.ip q_low0, {slots}, 16", f"ee.vld.128.ip q_low1, {slots}, 16")
    yield from (f"ee.vldbc.32.ip q_tails, {slots}, 4", f"ee.vldbc.32.ip q_other, {slots}, {RAW_BYTES - 36}")
    yield from ("ee.vzip.16 q_low0, q_low1", "ee.vzip.16 q_tails, q_other", "ee.src.q q_high0, q_low0, q_low1")
    yield from ("ee.srci.2q q_tails, q_low1, 3", "ee.src.q q_high1, q_low1, q_tails")
    yield Load("q_raise", shared)
    yield from ("ssai 16", "ee.vmul.u16 q_spill0, q_low0, q_raise", "ee.vmul.u16 q_spill1, q_low1, q_raise", "ssai 0")
    yield from (f"ee.vmul.u16 q_{x}, q_{x}, q_raise" for x in ("high0", "high1", "low0", "low1"))
    yield from ("ee.vadds.s16 q_high0, q_high0, q_spill0", Load("q_mask", shared))
    yield "ee.vadds.s16 q_high1, q_high1, q_spill1"


def _scaled(steps: Steps, half: int) -> Iterator[Item]:
    """Leaves a half's eight totals in QACC. `q_upper` and `q_lower` are the factor's digits."""

    def add(a: str, b: str) -> str:
        return f"ee.vmulas.s16.qacc q_{a}, q_{b}"

    def add_constant(name: str, times: str, step: int = LANES) -> Sequence[Item]:
        return Load(f"q_{name}", "constants", step), add(name, times)

    def shift(bits: int) -> str:
        return f"ee.srcmb.s16.qacc q_unused, ={bits}, 0"

    high, carries, upper, lower = (f"{name}{half}" for name in ("high", "carries", "upper", "lower"))
    last_step = LANES - 2 * steps.vectors * LANES if half else LANES
    yield from ("ee.ldqa.u16.128.ip constants, 16", f"ee.vmulas.u16.qacc q_low{half}, q_{upper}", add(high, lower))
    if not half:
        yield Load("q_unit", "shared")
    yield from add_constant("offset1", "unit")
    if spare := steps.spare_bits:
        yield from (shift(spare), Load(f"q_{carries}", "slots"), add(carries, lower), shift(DIGIT_BITS - spare))
        yield from (add(high, upper), *add_constant("offset2", "unit"), shift(spare), add(carries, upper))
    else:
        yield from (shift(DIGIT_BITS), add(high, upper))
    yield from add_constant("offset3", "unit", LANES if steps.has_negative_step else last_step)
    if steps.has_negative_step:
        yield from ("ee.zero.q q_zero", "ee.srcmb.s16.qacc q_sign, =0, 0", "ee.vcmp.lt.s16 q_sign, q_sign, q_zero")
        yield from add_constant("step", "sign", last_step)
        yield from (Load("q_late", "shared"), Load("q_late_unit", "shared", LANES if half else -LANES))
        yield add("late", "late_unit")


@cache
def _routine(steps: Steps, piece: Piece) -> Assembly:
    pointers = "int8_t *y, const void *slots, const void *constants, const void *table"
    asm = Builder(core(), f"{pointers}, int count, int step, int shift", may_alias=False)
    asm.restore("shift")
    asm("movi four, 4", "wur.sar_byte four")
    # Each half's factor is loaded early, where there is arithmetic for the loads to ride on.
    items: list[Item] = ["mov shared, table", *digits("slots", "shared")]
    items += [Load("q_upper0", "constants"), "ee.andq q_low0, q_low0, q_mask"]
    items += [Load("q_lower0", "constants"), "ee.andq q_low1, q_low1, q_mask", *_scaled(steps, 0)]
    items += [Load("q_upper1", "constants"), "ee.srcmb.s16.qacc q_out0, shift, 0"]
    items += [Load("q_lower1", "constants"), *_scaled(steps, 1), "ee.srcmb.s16.qacc q_out1, shift, 0"]
    # Each output is the high byte of a saturated halfword.
    items += ["ee.vunzip.16 q_out0, q_out1", "ee.vunzip.8 q_out0, q_out1"]
    if steps.clamps:
        items += [Load("q_least", "shared"), "ee.vmax.s8 q_out1, q_out1, q_least"]
        items += [Load("q_most", "shared"), "ee.vmin.s8 q_out1, q_out1, q_most"]
    for _ in asm.count_down("count"):
        emit(asm, [*items, *piece.store("q_out1", "y", "step")])
    return asm.finish("requantize", f"Turns `count` slots of 16 sums into {piece.size} outputs each, `step` apart.")

"""Requantizing for int16 layers, which are computed as two int8 ones.

Staging splits each input into its high byte and its low byte less 128. The same routine multiplies both planes, so a
sum is 256 times a lane of one slot plus that of another. TFLM's multiplier has only 16 bits here and rounds once, so
moving it up to the layer's one shift is exact, and nothing is searched for.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from tinycc.compiler.fixed_point import wide_multiplier
from tinycc.compiler.types import Array, DType
from tinycc.kernel.band import constant
from tinycc.kernel.build import Body, call
from tinycc.kernel.expressions import Expr
from tinycc.kernel.statements import Assembly
from tinycc.targets.arithmetic.requantization import Sums
from tinycc.targets.arithmetic.requantization.digits import DIGIT_BITS, LOW_BITS, high_digit
from tinycc.targets.esp32s3.accumulator import by_halves
from tinycc.targets.esp32s3.requantizer import LOW_DIGIT_MASK, OFFSET_UNIT, RAISES, digits, halfword_vectors
from tinycc.targets.esp32s3.table import core
from tinycc.targets.esp32s3.vectors import LANES, Item, Load, Piece, aligned_to, emit
from tinycc.targets.esp32s3.windows import Chunk, Windows
from tinycc.targets.machine import Builder

PLANE_BITS = (8, 0)
"""How far up each plane's sums count."""
LOW_LEVEL = LOW_BITS - DIGIT_BITS
LOW_DIGIT_EXCESS = 257 << LOW_BITS - 1
"""What a sum loses when the top bit of both its low digits is flipped, which makes them signed."""
OFFSET_LEVELS = (LOW_LEVEL, 4, 20, 28)
"""Those at which a digit of the offset is multiplied by `OFFSET_UNIT`. The bits below them start QACC off."""


class Term(NamedTuple):
    """A product that counts `2 ** level` times."""

    level: int
    digit: tuple[int, str] | None
    """The plane and the name of a digit of the sum, or None for the next digit of the offset."""
    factor: str


def _terms(carry_shift: int) -> list[Term]:
    levels = {"low": LOW_LEVEL, "high": LOW_BITS} | ({"carries": carry_shift - 8} if carry_shift else {})
    terms = [
        Term(level + bits + raised, (plane, name), factor)
        for plane, bits in enumerate(PLANE_BITS)
        for name, level in levels.items()
        for factor, raised in (("lower", 0), ("upper", DIGIT_BITS))
    ]
    return sorted([*terms, *(Term(level, None, "unit") for level in OFFSET_LEVELS)], key=lambda term: term.level)


@dataclass(frozen=True, eq=False)
class WideRequantizer:
    digits: list[Array]
    """For each channel: the factor's two, and the offset's."""
    last_shift: int
    bounds: tuple[int, int]
    carry_shift: int

    odd_channels = 0

    @classmethod
    def of(cls, sums: Sums, carry_shift: int = 0) -> "WideRequantizer | None":
        mantissa, bits = wide_multiplier(sums.multipliers)
        shift = int(bits[mantissa > 0].min(initial=bits.max())) + DIGIT_BITS
        last_shift, raised = shift - _terms(carry_shift)[-1].level, np.where(mantissa > 0, shift - bits, 0)
        if not sums.rounds_once or raised.min() < 0 or not 0 <= last_shift < 32:
            return None
        factor, rounding = mantissa << raised, (2 * sums.zero_point + 1) << shift - 1
        offset = (np.asarray(sums.missing).astype(object) + LOW_DIGIT_EXCESS) * factor + rounding << -LOW_LEVEL
        found, rest = [high_digit(factor), factor, offset & 0x7FFF], -(offset >> 15)
        for level, following in pairwise(OFFSET_LEVELS):
            half = 1 << following - level - 1
            found.append((rest + half) % (2 * half) - half)
            rest = (rest + half) >> following - level
        if np.abs(rest).max() >> 15:
            return None
        return cls([x.astype(np.int64) for x in (*found, rest)], last_shift, sums.bounds, carry_shift)

    @property
    def group_bytes(self) -> int:
        return 2 * len(self.digits) * LANES

    def constants(self, channels: Array) -> Array:
        return by_halves(self.digits, channels)

    def finish(self, windows: Windows, chunk: Chunk, constants: Expr) -> Body:
        clamps, step = self.bounds != DType.INT16.bounds, 2 * windows.step
        table = halfword_vectors([RAISES, LOW_DIGIT_MASK, OFFSET_UNIT, *(self.bounds if clamps else ())])
        routine = _routine(self.carry_shift, clamps, 2 * windows.output.size, aligned_to(step))
        shared, (high, low) = constant("requantizing", table, LANES), (plane.slots for plane in chunk.planes)
        return call(routine, chunk.y, high, low, constants, shared, chunk.pixels, step, self.last_shift)


@cache
def _routine(carry_shift: int, clamps: bool, nbytes: int, alignment: int) -> Assembly:
    """There are too few registers for all the digits, so they wait on the stack."""
    names = ["low", "high", *(["carries"] if carry_shift else [])]
    stacked = [(plane, f"{name}{half}") for plane in (0, 1) for name in names for half in (0, 1)]
    parameters = "int16_t *y, const void *slots0, const void *slots1, const void *constants, const void *table"
    asm = Builder(core(), f"{parameters}, int count, int step, int shift", stack_bytes=len(stacked) * LANES)
    asm.restore("step")
    asm.restore("shift")
    asm("movi four, 4", "wur.sar_byte four", f"addi step, step, {-LANES if nbytes > LANES else 0}")
    for _ in asm.count_down("count"):
        asm("mov stack, a1")
        for plane in (0, 1):
            emit(asm, _cut(f"slots{plane}", carry_shift))
            asm(*(f"ee.vst.128.ip q_{name}, stack, 16" for own, name in stacked if own == plane))
        emit(asm, _scaled(_terms(carry_shift), stacked))
        asm("ee.vunzip.16 q_out0, q_out1")
        for mnemonic in ("vmax", "vmin") if clamps else ():
            asm(
                "ee.vld.128.ip q_bound, shared, 16", *(f"ee.{mnemonic}.s16 q_out{x}, q_out{x}, q_bound" for x in (0, 1))
            )
        asm(*Piece(min(nbytes, LANES), alignment).store("q_out0", "y", "=16" if nbytes > LANES else "step"))
        asm(*Piece(nbytes - LANES, alignment).store("q_out1", "y", "step") if nbytes > LANES else ())
    return asm.finish("requantize_int16", f"Turns `count` pairs of slots into {nbytes // 2} outputs each.")


def _cut(slots: str, carry_shift: int) -> Iterator[Item]:
    yield from ("mov shared, table", *digits(slots, "shared"))
    yield Load("q_unit", "shared")
    yield from (f"ee.andq q_low{half}, q_low{half}, q_mask" for half in (0, 1))
    yield from (f"ee.xorq q_low{half}, q_low{half}, q_unit" for half in (0, 1))
    yield from (Load(f"q_carries{half}", slots) for half in (0, 1) if carry_shift)


def _scaled(terms: list[Term], stacked: list[tuple[int, str]]) -> Iterator[Item]:
    """Leaves the outputs in `q_out0` and `q_out1`."""
    digit_names = [(x.digit[0], f"{x.digit[1]}{half}") for half in (0, 1) for x in terms if x.digit]
    places = [stacked.index(name) * LANES for name in digit_names]
    steps = (there - here for here, there in pairwise([*places, 0]))
    yield f"addi stack, a1, {places[0]}"
    for half in (0, 1):
        yield from (Load(f"q_upper{half}", "constants"), Load(f"q_lower{half}", "constants"))
        yield "ee.ldqa.u16.128.ip constants, 16"
        reached = LOW_LEVEL
        for level, alike in groupby(enumerate(terms), key=lambda numbered: numbered[1].level):
            if level > reached:
                yield f"ee.srcmb.s16.qacc q_unused, ={level - reached}, 0"
            for index, (_, digit, factor) in alike:
                name, is_last = f"q_term{index}", half and level == OFFSET_LEVELS[-1]
                rewind = LANES - 2 * (len(OFFSET_LEVELS) + 3) * LANES if is_last else LANES
                yield Load(name, "stack", next(steps)) if digit else Load(name, "constants", rewind)
                yield f"ee.vmulas.s16.qacc {name}, q_{factor}{half if digit else ''}"
            reached = level
        yield f"ee.srcmb.s16.qacc q_out{half}, shift, 0"

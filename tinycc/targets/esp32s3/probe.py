"""The probe with which `NAME_init` checks the chip.

Nothing here has run on a board, so our reading of an instruction could be wrong. The probe runs every instruction of
`table.py`, on values that reach the corners that kernels rely on, and mixes all the results into one word.
"""

from collections.abc import Iterator
from functools import cache

from tinycc.kernel.build import call, function
from tinycc.kernel.expressions import Buffer
from tinycc.kernel.statements import Function
from tinycc.kernel.types import UINT32
from tinycc.targets.esp32s3.accumulator import RAW_BYTES, transfer
from tinycc.targets.esp32s3.table import core
from tinycc.targets.machine import Builder

WORDS = (0x82817F80, 0xB3037D7E, 0x9C29FB5A, 0x6FDF4011)
"""Neighbouring bytes have products of both signs, large and small."""
TRIPS_TO_SATURATE = 36
EXPECTED = 0xD00C163C


def _mix(*registers: str) -> Iterator[str]:
    for register in registers:
        yield from (f"ee.xorq q_mix, q_mix, {register}", "ee.vmul.u16 q_mix, q_mix, q_odd")


def _transfers() -> Iterator[str]:
    """Leaves `q_a` in the first 16 bytes at `at`, and `q_b`, which is the same bytes turned by one, in the next."""
    yield from (
        "movi one, 1",
        "wur.sar_byte one",
        "ee.src.q q_b, q_a, q_a",
        "ee.vst.128.ip q_a, at, 16",
        "ee.vst.128.xp q_b, at, =16",
    )
    yield from ("ee.vst.h.64.ip q_a, at, 8", "ee.vst.l.64.ip q_b, at, -32")
    yield from ("ee.vld.l.64.ip q_x, at, 32", "ee.vld.h.64.xp q_x, at, =-8", *_mix("q_x"))
    yield from ("ee.vld.l.64.xp q_x, at, =-8", "ee.vld.h.64.ip q_x, at, -8", *_mix("q_x"))
    yield from ("ee.vldbc.32.ip q_x, at, 4", "ee.ld.128.usar.xp q_y, at, =-15", *_mix("q_x"))
    yield from ("ee.ld.128.usar.xp q_x, at, =-5", "ee.src.q q_x, q_x, q_y", *_mix("q_x"))


def _lanes() -> Iterator[str]:
    yield from ("ee.vld.128.xp q_x, at, =16", "ee.vld.128.ip q_y, at, -16")
    yield from ("ee.vzip.8 q_x, q_y", "ee.srci.2q q_x, q_y, 3", "ee.vzip.16 q_x, q_y", "ee.vunzip.8 q_x, q_y")
    yield from ("ee.vunzip.16 q_x, q_y", *_mix("q_x", "q_y"))
    for mnemonic in ("andq", "vadds.s8", "vadds.s16", "vmax.s8", "vmin.s8", "vmax.s16", "vmin.s16", "vcmp.lt.s16"):
        yield from (f"ee.{mnemonic} q_x, q_a, q_b", *_mix("q_x"))
    yield from ("ssai 16", "ee.vmul.u16.ld.incp q_y, at, q_x, q_a, q_b", "ssai 0")
    yield from ("ee.vadds.s16.ld.incp q_y, at, q_x, q_x, q_y", *_mix("q_x", "q_y"), "addi at, at, -32")
    yield from ("ee.zero.accx", "ee.vmulas.s8.accx.ld.ip q_x, at, 0, q_a, q_b", "ee.vmulas.s8.accx q_x, q_mix")
    yield "rur.accx_0 outcome_word"


def _wide_sums() -> Iterator[str]:
    """A shift leaves QACC shifted, and saturates what it reads."""
    yield from ("ee.ldqa.u16.128.ip at, 16", "ee.vmulas.u16.qacc.ld.ip q_x, at, -16, q_a, q_b")
    yield from ("ee.vmulas.u16.qacc q_x, q_x", "ee.vmulas.s16.qacc.ld.ip q_x, at, 0, q_a, q_b")
    yield from ("ee.srcmb.s16.qacc q_y, =16, 0", *_mix("q_y"), "ee.vmulas.s16.qacc q_x, q_b")
    yield from ("ee.srcmb.s16.qacc q_y, =14, 0", *_mix("q_y"), "ee.zero.qacc")


def _narrow_sums() -> Iterator[str]:
    """Lanes that have saturated come back from their bounds, and go through memory unchanged."""
    yield from ("ee.vmulas.s8.qacc.ld.ip q_x, at, 16, q_a, q_mix", "ee.vmulas.s8.qacc.ld.xp q_x, at, =-16, q_x, q_x")
    yield from (
        "ee.vsmulas.s8.qacc.ld.incp q_x, at, q_x, q_a, 13",
        "ee.vsmulas.s8.qacc q_x, q_b, 6",
        "addi at, at, -16",
    )
    yield from (*transfer("st", "at", 0), "ee.srcmb.s8.qacc q_x, =11, 0", *_mix("q_x"))
    yield from ("ee.vsmulas.s8.qacc q_a, q_a, 6", "ee.srcmb.s8.qacc q_x, =2, 0", *_mix("q_x"))
    yield from (*transfer("ld", "at", 0), "ee.vsmulas.s8.qacc q_a, q_a, 9", *transfer("st", "at", 0))
    for _ in range(RAW_BYTES // 16):
        yield from ("ee.vld.128.ip q_x, at, 16", *_mix("q_x"))


def _builder() -> Builder:
    asm = Builder(core(), "uint32_t *outcome", stack_bytes=RAW_BYTES)
    asm("mov at, a1", "ssai 0", "ee.zero.q q_a")
    for index, word in enumerate(WORDS):
        asm.constant("word", word)
        asm(f"ee.movi.32.q q_a, word, {index}")
    asm("s32i word, at, 0", "s16i word, at, 2", "ee.vldbc.32.ip q_odd, at, 0", "ee.xorq q_mix, q_a, q_odd")
    asm(*_transfers(), *_lanes(), *_wide_sums())
    for _ in asm.repeat(TRIPS_TO_SATURATE):
        asm("ee.vmulas.s8.qacc q_a, q_b")
    asm(*_narrow_sums())
    for index in range(4):
        asm(f"ee.movi.32.a q_mix, word, {index}", "addx8 outcome_word, outcome_word, outcome_word")
        asm("xor outcome_word, outcome_word, word")
    asm("s32i outcome_word, outcome, 0")
    return asm


@cache
def probe() -> Function:
    routine = _builder().finish("try_vectors", "Runs each vector instruction that the kernels use.")
    outcome = Buffer("outcome", UINT32.pointer(writable=True))
    return function("probe", "Mixes what the vector unit computes into `outcome`.", call(routine, outcome))

"""The scalar Xtensa instructions that kernels use, with a chip's timings. docs/simulator.md gives their sources."""

from itertools import product
from typing import NamedTuple

from tinycc.targets.machine import Memory, RegisterClass, Row

WORD = 4
BYTE_REACH, WORD_REACH = 255, 1020
"""The greatest offsets of a load or store."""
NARROW_BYTES, WIDE_BYTES = 2, 3

CLASSES = {
    "a": RegisterClass(tuple(f"a{number}" for number in range(2, 16)), fixed=("a1",)),
    "f": RegisterClass(tuple(f"f{number}" for number in range(16)), prefix="f_"),
    "b": RegisterClass(tuple(f"b{number}" for number in range(16)), prefix="flag_"),
    # MAC16's registers are always named outright. A multiply's first factor is m0 or m1, and its second m2 or m3.
    "m": RegisterClass((), prefix="m_", fixed=("m0", "m1", "m2", "m3")),
    "mx": RegisterClass((), prefix="m_", fixed=("m0", "m1")),
    "my": RegisterClass((), prefix="m_", fixed=("m2", "m3")),
}


class Timing(NamedTuple):
    load: int
    """The latency of a load, and of reading or writing a special register."""
    accumulator_read: int
    """From a MAC16 multiply to reading its sum."""
    taken_branch: int
    loop_start: int
    call: int
    """Of CALL8, ENTRY and RETW together, beyond what the caller's C is charged."""


ESP32_TIMING = Timing(load=3, accumulator_read=1, taken_branch=4, loop_start=2, call=6)
ESP32_S3_TIMING = Timing(load=2, accumulator_read=2, taken_branch=3, loop_start=5, call=4)

_UNARY, _BINARY = "<=a>, <a>", "<=a>, <a>, <a>"


def scalar_rows(timing: Timing) -> list[Row]:
    return [*_core_rows(timing), *_mac16_rows(timing), *_float_rows(timing)]


def _core_rows(timing: Timing) -> list[Row]:
    rows = [
        _row("add addx2 addx4 addx8 sub subx2 subx4 subx8 and or xor min max minu maxu", _BINARY),
        _row("mov neg abs", _UNARY),
        _row("movi", "<=a>, <-2048..2047>"),
        _row("addi", f"{_UNARY}, <-128..127>"),
        _row("addmi", f"{_UNARY}, <-32768..32512/256>"),
        _row("moveqz movnez movltz movgez", "<+a>, <a>, <a>"),
        _row("sext clamps", f"{_UNARY}, <7..22>"),
        _row("extui", f"{_UNARY}, <0..31>, <1..16>"),
        _row("slli", f"{_UNARY}, <1..31>"),
        _row("srai", f"{_UNARY}, <0..31>"),
        _row("srli", f"{_UNARY}, <0..15>"),
        _row("ssr ssl ssa8l", "<a>", implicit="<=sar>"),
        _row("ssai", "<0..31>", implicit="<=sar>"),
        _row("sra srl sll", _UNARY, implicit="<sar>"),
        _row("src", _BINARY, implicit="<sar>"),
        _row("mull mulsh muluh mul16s mul16u", _BINARY, 2),
        _row("quos quou", _BINARY, cycles=5),
        _row("loopnez", "<a>, <label>", cycles=timing.loop_start),
        # A branch back to the top is nearly always taken, and one to the end seldom.
        _row("j", "<label>", cycles=timing.taken_branch),
        _row("bnez", "<a>, <label>", cycles=timing.taken_branch),
        _row("bne", "<a>, <a>, <label>", cycles=timing.taken_branch),
        _row("beqz", "<a>, <label>"),
        _row("beq", "<a>, <a>, <label>"),
    ]
    for size, loads, store in ((1, "l8ui", "s8i"), (2, "l16ui l16si", "s16i"), (4, "l32i", "s32i")):
        address = f"<a>, <0..{BYTE_REACH * size}/{size}>"
        rows.append(_row(loads, f"<=a>, {address}", timing.load, memory=Memory.LOAD))
        rows.append(_row(store, f"<a>, {address}", memory=Memory.STORE))
    return rows


def _mac16_rows(timing: Timing) -> list[Row]:
    """`mula.da.lh m0, w` adds the low half of m0 times the high half of `w` to the accumulator.

    With `.ldinc m1, x` it also moves `x` on by a word and loads m1 from there, for free.
    """
    early = " early" * (timing.accumulator_read - 1)
    rows = [
        _row("ldinc lddec", "<=m>, <+a quick>", timing.load, memory=Memory.LOAD),
        _row("rsr", "<=a>, <m>", timing.load),
        _row("wsr", "<a>, <=m>", timing.load),
        _row("rsr", "<=a>, (acclo|acchi)", timing.load, implicit=f"<acc{early}>"),
        _row("wsr", "<a>, acclo", timing.load, implicit="<+acc>"),
    ]
    kinds = {"aa": "<a>, <a>", "ad": "<a>, <my>", "da": "<mx>, <a>", "dd": "<mx>, <my>"}
    for (kind, factors), halves in product(kinds.items(), ("ll", "lh", "hl", "hh")):
        rows.append(_row(f"mul.{kind}.{halves}", factors, implicit="<=acc>"))
        rows.append(_row(f"mula.{kind}.{halves}", factors, implicit="<+acc>"))
        if kind[0] == "d":
            mnemonics = f"mula.{kind}.{halves}.ldinc mula.{kind}.{halves}.lddec"
            syntax = f"<=m>, <+a quick>, {factors}"
            rows.append(_row(mnemonics, syntax, timing.load, implicit="<+acc quick>", memory=Memory.LOAD))
    return rows


def _float_rows(timing: Timing) -> list[Row]:
    offset = f"<0..{WORD_REACH}/4>"
    return [
        _row("lsi", f"<=f>, <a>, {offset}", timing.load, memory=Memory.LOAD),
        _row("lsip", f"<=f>, <+a quick>, {offset}", timing.load, memory=Memory.LOAD),
        _row("ssi", f"<f>, <a>, {offset}", memory=Memory.STORE),
        _row("wfr", "<=f>, <a>"),
        _row("mov.s", "<=f>, <f>"),
        _row("float.s", "<=f>, <a>, <0..15>", 2),
        _row("trunc.s", "<=a>, <f>, <0..15>", 2),
        _row("add.s mul.s", "<=f>, <f>, <f>", 4),
        _row("madd.s", "<+f>, <f>, <f>", 4),
        _row("olt.s", "<=b>, <f>, <f>"),
        _row("movt.s", "<+f>, <f>, <b>"),
    ]


def _row(
    mnemonics: str, syntax: str, latency: int = 1, cycles: int = 1, implicit: str = "", memory: Memory = Memory.NONE
) -> Row:
    return Row(mnemonics, syntax, latency, cycles=cycles, size=WIDE_BYTES, implicit=implicit, memory=memory)

"""The vector instructions (PIE) that kernels use. No assembler in a registry knows them, so they become bytes here.

There are eight 128-bit registers. ACCX is one 40-bit sum, and QACC is 16 sums of 20 bits, or 8 of 40. Most accesses
move their pointer afterwards: `.ip` by a number, `.xp` by a register and `.incp` by 16.
"""

import csv
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from tinycc.targets.machine import Memory, Pipeline, RegisterClass, Row, Table
from tinycc.targets.xtensa.machine import Core
from tinycc.targets.xtensa.table import CLASSES, ESP32_S3_TIMING, scalar_rows

_LOAD, _STORE, _NONE = Memory.LOAD, Memory.STORE, Memory.NONE
_ADDS_TO_QACC, _ADDS_TO_ACCX = "<+qacc late>", "<+accx late>"
"""A multiply can follow another at once, but anything else waits a cycle for its sum."""

_INSTRUCTIONS = (  # The mnemonics, their latency, the state that they use, and what they do to memory.
    ("ee.vld.128.ip ee.vld.128.xp ee.vldbc.32.ip", 2, "", _LOAD),
    ("ee.vld.l.64.ip ee.vld.l.64.xp ee.vld.h.64.ip ee.vld.h.64.xp", 2, "", _LOAD),
    ("ee.ld.128.usar.xp", 2, "<=sar_byte quick>", _LOAD),
    ("ee.vst.128.ip ee.vst.128.xp ee.vst.l.64.ip ee.vst.h.64.ip", 1, "", _STORE),
    ("ee.zero.q ee.movi.32.q ee.movi.32.a ee.andq ee.xorq ee.srci.2q", 1, "", _NONE),
    ("ee.vzip.8 ee.vzip.16 ee.vunzip.8 ee.vunzip.16", 1, "", _NONE),
    ("ee.vadds.s8 ee.vadds.s16 ee.vmax.s8 ee.vmin.s8 ee.vmax.s16 ee.vmin.s16 ee.vcmp.lt.s16", 1, "", _NONE),
    ("ee.vadds.s16.ld.incp", 2, "", _LOAD),
    ("wur.sar_byte", 1, "<=sar_byte>", _NONE),
    ("ee.src.q", 1, "<sar_byte>", _NONE),
    ("ee.vmul.u16", 2, "<sar>", _NONE),
    ("ee.vmul.u16.ld.incp", 2, "<sar>", _LOAD),
    ("ee.zero.qacc", 1, "<=qacc>", _NONE),
    ("ee.ldqa.u16.128.ip", 2, "<=qacc>", _LOAD),
    ("ee.ld.qacc_l.l.128.ip ee.ld.qacc_h.l.128.ip ee.ld.qacc_l.h.32.ip ee.ld.qacc_h.h.32.ip", 2, "<+qacc>", _LOAD),
    ("ee.st.qacc_l.l.128.ip ee.st.qacc_h.l.128.ip ee.st.qacc_l.h.32.ip ee.st.qacc_h.h.32.ip", 1, "<qacc>", _STORE),
    ("ee.vmulas.s8.qacc ee.vmulas.s16.qacc ee.vmulas.u16.qacc ee.vsmulas.s8.qacc", 2, _ADDS_TO_QACC, _NONE),
    ("ee.vmulas.s8.qacc.ld.ip ee.vmulas.s8.qacc.ld.xp ee.vsmulas.s8.qacc.ld.incp", 2, _ADDS_TO_QACC, _LOAD),
    ("ee.vmulas.s16.qacc.ld.ip ee.vmulas.u16.qacc.ld.ip", 2, _ADDS_TO_QACC, _LOAD),
    ("ee.srcmb.s8.qacc ee.srcmb.s16.qacc", 1, "<+qacc>", _NONE),
    ("ee.zero.accx", 1, "<=accx>", _NONE),
    ("ee.vmulas.s8.accx", 2, _ADDS_TO_ACCX, _NONE),
    ("ee.vmulas.s8.accx.ld.ip", 2, _ADDS_TO_ACCX, _LOAD),
    ("rur.accx_0", 1, "<accx>", _NONE),
)
MNEMONICS = frozenset(mnemonic for mnemonics, *_ in _INSTRUCTIONS for mnemonic in mnemonics.split())

_STARTS_A_VALUE = ("ee.vld.l.64.ip", "ee.vld.l.64.xp")
"""They keep the register's other half, which no kernel then uses."""


class Field(NamedTuple):
    """An operand, whose value is the sum of the weights of those of its bits that are set."""

    kind: str
    direction: str
    weights: dict[int, int]

    @classmethod
    def parsed(cls, text: str) -> "Field":
        kind, direction, *pairs = text.split()
        return cls(kind, direction, {int(bit): int(weight) for bit, weight in (pair.split(":") for pair in pairs)})

    @property
    def values(self) -> range:
        weights = self.weights.values()
        return range(min(0, *weights), sum(x for x in weights if x > 0) + 1, min(map(abs, weights)))

    def bits(self, value: int) -> int:
        return sum(1 << bit for bit, weight in self.weights.items() if value & abs(weight))


class Encoding(NamedTuple):
    length: int
    match: int
    fields: tuple[Field, ...]


@cache
def encodings() -> dict[str, Encoding]:
    rows = csv.DictReader(files("tinycc.targets.xtensa").joinpath("pie.csv").read_text().splitlines())
    return {
        row["mnemonic"]: Encoding(
            int(row["length"]),
            int(row["match"], 16),
            tuple(map(Field.parsed, filter(None, row["operands"].split(";")))),
        )
        for row in rows
        if row["mnemonic"] in MNEMONICS
    }


def encode(mnemonic: str, operands: Sequence[str | int]) -> bytes:
    length, word, fields = encodings()[mnemonic]
    for field, operand in zip(fields, operands, strict=True):
        word |= field.bits(operand if isinstance(operand, int) else int(operand[1:]))
    return word.to_bytes(length, "little")


def _syntax(mnemonic: str, field: Field) -> str:
    if field.kind == "i":
        return f"<{field.values[0]}..{field.values[-1]}/{field.values.step}>"
    if field.direction == "in":
        return f"<{field.kind}>"
    if field.kind == "a" and field.direction == "inout":
        return "<+a quick>"
    return f"<={field.kind}>" if field.direction == "out" or mnemonic in _STARTS_A_VALUE else "<+q>"


def _vector_rows() -> Iterator[Row]:
    for mnemonics, latency, implicit, memory in _INSTRUCTIONS:
        for mnemonic in mnemonics.split():
            length, _, fields = encodings()[mnemonic]
            syntax = ", ".join(_syntax(mnemonic, field) for field in fields)
            yield Row(mnemonic, syntax, latency, size=length, implicit=implicit, memory=memory, encode=encode)


@cache
def core() -> Core:
    classes = CLASSES | {"q": RegisterClass(tuple(f"q{number}" for number in range(8)), prefix="q_")}
    table = Table(classes, [*scalar_rows(ESP32_S3_TIMING), *_vector_rows()])
    return Core(table, Pipeline(call_cycles=ESP32_S3_TIMING.call))

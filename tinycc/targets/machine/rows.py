"""How an instruction set declares its registers and instructions.

A row's syntax is literal text with operands in angle brackets, and `(a|b)` for a choice of words:

    <r>  <=r>  <+r>    a register of class `r` that is read, written, or both
    <=&r>              written before the sources have been read, so it shares a register with none of them
    <r early>          needed a cycle before the other operands; `late` is a cycle after, and either may be repeated
    <+r quick>         can be read in the next cycle whatever the row's latency, as a load's pointer can
    <i>                any number, or the offset of a stack slot, which is written `@name`
    <0..124/4>         the same within a range, here in steps of 4
    <label>            `.top` or `.end` of the loop around it, which makes the instruction a branch
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from functools import cache
from typing import NamedTuple


class AssemblyError(Exception):
    """A kernel wrote something that its instruction set does not have. It is a fault of the kernel, not of a model."""


class OutOfRegisters(Exception):
    """The routine holds more values at once than there are registers. A kernel may then try a smaller tile."""


@dataclass(frozen=True, eq=False)
class RegisterClass:
    """Classes with the same `prefix` are parts of one register file, such as its even or its low registers."""

    registers: tuple[str, ...]
    """Those that may be allocated, the most favoured first."""
    prefix: str = ""
    """What the names of its values start with, such as `q_`. The core registers have none."""
    fixed: tuple[str, ...] = ()
    """Others, such as the stack pointer, that an instruction can only name outright."""


class Memory(Flag):
    NONE = 0
    LOAD = auto()
    STORE = auto()


@dataclass(frozen=True, eq=False)
class Row:
    """Instructions that differ only in what they compute."""

    mnemonics: str
    """Separated by spaces."""
    syntax: str | tuple[str, ...]
    """The operands, or each form that they can take."""
    latency: int = 1
    """The cycles from its issue until its results can be read."""
    units: int = 0
    """A bit for each part of the core that it needs and of which there is only one."""
    cycles: int = 1
    """Until the next instruction can issue. A branch counts as taken."""
    busy: int = 1
    """Until its units can take another instruction."""
    size: int = 4
    """In bytes, at most."""
    implicit: str = ""
    """Flags and registers that its text does not name, written as operands are: `<+acc late> <=flags>`."""
    memory: Memory = Memory.NONE
    results_ascend: bool = False
    """Whether its results must be in rising registers, as those of a multiple load must."""
    traits: tuple[str, ...] = ()
    """Whatever else the instruction set's pipeline rule wants to know."""
    encode: Callable[[str, Sequence[str | int]], bytes] | None = None
    """From the mnemonic and operands to the bytes, for an instruction that assemblers do not know."""


class Operand(NamedTuple):
    """One pair of angle brackets."""

    kind: str
    """A register class, `i` or `label`; or in `implicit`, the register itself."""
    is_read: bool = False
    is_written: bool = False
    is_early_clobber: bool = False
    early: int = 0
    is_quick: bool = False
    allowed: range | None = None


NUMBER = "%"
"""What stands for each number when an instruction is matched against a row."""
_OPERAND = re.compile(r"<(.*?)>")
_CHOICE = re.compile(r"\((\w+(?:\|\w+)+)\)")
_RANGE = re.compile(r"(-?\d+)\.\.(-?\d+)(?:/(\d+))?")
_CAPTURES = {"i": rf"({NUMBER}|@\w+)", "label": r"(\.top|\.end)"}
_REGISTER_CAPTURE = r"([A-Za-z_]\w*|=-?\d+)"


def operands_of(syntax: str) -> tuple[Operand, ...]:
    return tuple(map(_operand, _OPERAND.findall(syntax)))


@cache
def matcher(syntax: str) -> tuple[re.Pattern[str], tuple[Operand, ...]]:
    """A pattern with a group for each operand, and those operands."""
    operands = operands_of(syntax)
    literals = [_literal_pattern(text) for text in _OPERAND.split(syntax)[::2]]
    captures = [_CAPTURES.get(operand.kind, _REGISTER_CAPTURE) for operand in operands]
    return re.compile("".join(a + b for a, b in zip(literals, [*captures, ""], strict=True))), operands


def _literal_pattern(text: str) -> str:
    """Each choice of words becomes a group that captures nothing."""
    pieces = _CHOICE.split(text)
    return "".join(f"(?:{piece})" if index % 2 else re.escape(piece) for index, piece in enumerate(pieces))


def _operand(text: str) -> Operand:
    if bounds := _RANGE.fullmatch(text):
        return Operand("i", allowed=range(int(bounds[1]), int(bounds[2]) + 1, int(bounds[3] or 1)))
    if text in _CAPTURES:
        return Operand(text)
    marked, *timing = text.split()
    return Operand(
        kind=marked.lstrip("=+&"),
        is_read=marked[0] != "=",
        is_written=marked[0] in "=+",
        is_early_clobber="&" in marked,
        early=timing.count("early") - timing.count("late"),
        is_quick="quick" in timing,
    )

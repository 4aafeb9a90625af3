"""Reads an instruction's text against its instruction set's table, to learn what it reads and writes.

A register operand is one of three things. A name, such as `sum` or `q_weights`, is given a register later. A real
register, such as `s0`, is used as it is, and no name in that routine is given it. `=384` is a core register that holds
that constant: see `constants`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from tinycc.targets.machine.rows import NUMBER, AssemblyError, Memory, Operand, RegisterClass, Row, matcher, operands_of

_NUMBERS = re.compile(r"(?<![\w.@=-])(-?(?:0x[0-9a-fA-F]+|\d+))\b")
_REMEMBERED_TEXTS = 1 << 15


class Form:
    """An instruction without its numbers, so that layers of different sizes share their schedules."""

    def __init__(self, table: "Table", row: Row, template: str, texts: Sequence[str], specs: Sequence[Operand]) -> None:
        self.row, self.mnemonic = row, template.partition(" ")[0]
        self.latency, self.units = row.latency, row.units
        self.is_load, self.is_store = Memory.LOAD in row.memory, Memory.STORE in row.memory
        self.template = template
        """The text with `{}` for each operand."""
        self.operands = tuple(zip(texts, specs, strict=True))
        self.slots = tuple(text for text in texts if text[0] == "@")
        self.labels = tuple(text for text in texts if text[0] == ".")
        self.constants = tuple(int(text[1:]) for text in texts if text[0] == "=")
        self.is_early_clobber = any(spec.is_early_clobber for spec in specs)

        registers = [(text, spec) for text, spec in self.operands if spec.is_read or spec.is_written]
        named = [(text, spec) for text, spec in registers if text not in table.real_registers]
        self.classes = tuple((text, table.classes[spec.kind]) for text, spec in named)
        self.sources = tuple(dict.fromkeys(text for text, spec in named if spec.is_read))
        """The names that it reads."""
        self.results = tuple(text for text, spec in named if not spec.is_read)
        """The names that it gives new values, which may be in other registers than the old ones."""

        accesses = [*registers, *((spec.kind, spec) for spec in operands_of(row.implicit))]
        address_early = max((spec.early for spec in specs), default=0)
        accesses += [(slot, Operand("i", self.is_load, self.is_store, early=address_early)) for slot in self.slots]
        parts = [(part, spec) for text, spec in accesses for part in table.parts.get(text, (text,))]
        self.reads = tuple((part, spec.early) for part, spec in parts if spec.is_read)
        """Names, real registers, flags and slots, each with the cycles by which it is needed earlier than usual."""
        self.writes = tuple(part for part, spec in parts if spec.is_written)
        self.quick_writes = frozenset(part for part, spec in parts if spec.is_quick)
        self.real_registers = frozenset(part for part, _ in parts if part in table.real_registers)

        self.flags_read = table.flags.intersection(dict(self.reads))
        self.flags_written = table.flags.intersection(self.writes)
        pure_writes = {*self.flags_written, *dict(named)}
        is_pure = bool(self.writes) and pure_writes.issuperset(self.writes)
        self.has_effects = self.is_store or bool(self.labels) or not is_pure
        """Whether it is needed even if nothing reads the names and flags that it writes."""

    def filled(self, numbers: Iterable[int]) -> list[str | int]:
        """Its operands as they were written."""
        remaining = iter(numbers)
        return [next(remaining) if text == NUMBER else text for text, _ in self.operands]

    def text(self, operands: Iterable[str | int]) -> str:
        """Large numbers are nearly always masks, which read best in hexadecimal."""
        return self.template.format(*[hex(x) if isinstance(x, int) and x > 0xFFFF else x for x in operands])


class Instruction(NamedTuple):
    form: Form
    numbers: tuple[int, ...]

    def __str__(self) -> str:
        return self.form.text(self.form.filled(self.numbers))


class Line(NamedTuple):
    """An instruction with real registers, offsets and labels."""

    form: Form
    operands: tuple[str | int, ...]

    def verify(self) -> None:
        for operand, (_, spec) in zip(self.operands, self.form.operands, strict=True):
            if spec.allowed is not None and operand not in spec.allowed:
                raise AssemblyError(f"{operand} is out of range in `{self.form.text(self.operands)}`")

    def __str__(self) -> str:
        text, encode = self.form.text(self.operands), self.form.row.encode
        if encode is None:
            return text
        return f".byte {', '.join(f'{byte:#04x}' for byte in encode(self.form.mnemonic, self.operands))} /* {text} */"


class Table:
    """An instruction set's registers and instructions. Of the rows that an instruction matches, the first counts."""

    def __init__(
        self,
        classes: Mapping[str, RegisterClass],
        rows: Iterable[Row],
        flags: Iterable[str] = (),
        parts: Mapping[str, tuple[str, ...]] | None = None,
    ) -> None:
        """Setting `flags` that nothing reads is no reason to keep an instruction.

        `parts` lists the registers that overlap others: `{"q0": ("s0", "s1", "s2", "s3")}`.
        """
        self.classes, self.flags, self.parts = classes, frozenset(flags), parts or {}
        self.real_registers = frozenset(name for each in classes.values() for name in (*each.registers, *each.fixed))
        self._prefixes = sorted({each.prefix for each in classes.values()} | {""}, key=len, reverse=True)
        self._rows: defaultdict[str, list[Row]] = defaultdict(list)
        for row in rows:
            for mnemonic in row.mnemonics.split():
                self._rows[mnemonic].append(row)
        self._forms: dict[str, Form] = {}
        self.parse = lru_cache(_REMEMBERED_TEXTS)(self._parse)

    def parts_of(self, registers: Iterable[str]) -> set[str]:
        return {part for register in registers for part in self.parts.get(register, (register,))}

    def _parse(self, text: str) -> Instruction:
        pieces = _NUMBERS.split(text)
        return Instruction(self.form(NUMBER.join(pieces[::2])), tuple([int(number, 0) for number in pieces[1::2]]))

    def form(self, shape: str) -> Form:
        """Of an instruction's text with `NUMBER` in place of each number."""
        if shape not in self._forms:
            self._forms[shape] = self._match(shape)
        return self._forms[shape]

    def _match(self, shape: str) -> Form:
        mnemonic, _, rest = shape.partition(" ")
        if mnemonic not in self._rows:
            raise AssemblyError(f"unknown mnemonic in `{shape}`")
        for row in self._rows[mnemonic]:
            for syntax in (row.syntax,) if isinstance(row.syntax, str) else row.syntax:
                pattern, specs = matcher(syntax)
                found = pattern.fullmatch(rest)
                if found and all(map(self._accepts, specs, found.groups())):
                    return Form(self, row, f"{mnemonic} {_template(found)}".rstrip(), found.groups(), specs)
        raise AssemblyError(f"no form of {mnemonic} has the operands in `{shape}`")

    def _accepts(self, spec: Operand, text: str) -> bool:
        if not (spec.is_read or spec.is_written):
            return True
        wanted = self.classes[spec.kind]
        if text in self.real_registers:
            return text in wanted.registers or text in wanted.fixed
        if text[0] == "=" and spec.is_written:
            return False
        return wanted.prefix == next(filter(text.startswith, self._prefixes))


def _template(found: re.Match[str]) -> str:
    edges = [0, *(edge for group in range(1, found.re.groups + 1) for edge in found.span(group)), len(found.string)]
    literals = (found.string[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True))
    return "{}".join(literal.replace("{", "{{").replace("}", "}}") for literal in literals)

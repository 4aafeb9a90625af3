"""Leaf functions from lines of assembly whose registers have names, with their costs and sizes."""

import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tinycc.kernel.contract import Routine
from tinycc.targets.assembly import assembly_routine
from tinycc.targets.tiling import ceil_divide
from tinycc.targets.xtensa.constants import (
    constant_of,
    is_pinned,
    load_constant,
    register_of,
    with_register,
    without_constant,
)
from tinycc.targets.xtensa.encoding import WIDE_BYTES, encoded
from tinycc.targets.xtensa.instructions import is_control, is_label, renamed, scheduled
from tinycc.targets.xtensa.loops import Lines, Loop, Trips, flattened, instruction_counter
from tinycc.targets.xtensa.registers import REGISTERS, allocate, lifetimes_of, spare_registers

COMMENT_WIDTH = 110

STACK_ALIGNMENT = 16
SPILL_BYTES = 16
"""At the top of every frame, where a window overflow saves an earlier function's registers."""

CALL_INSTRUCTIONS = 2
"""Beside its arguments, for a C loop that calls a function."""

TYPICAL_TRIPS = 8


@dataclass(frozen=True)
class Function:
    """`parameters` are as in C, and name the registers that the arguments arrive in. `a1` points at the frame."""

    stem: str
    parameters: str
    summary: str
    body: Lines
    frame_bytes: int = 0

    @cached_property
    def arguments(self) -> list[str]:
        return re.findall(r"(\w+)(?:,|$)", self.parameters)

    @cached_property
    def _pinned(self) -> list[int]:
        return list(_constant_uses([line for line in flattened(self.body) if is_pinned(line)]))

    def _assembled(self, kept: Sequence[int]) -> Lines:
        """A constant that is kept is loaded as late as it can be without that being in a loop."""
        frame = ceil_divide(self.frame_bytes, STACK_ALIGNMENT) * STACK_ALIGNMENT + SPILL_BYTES
        lines: list[str | Loop] = [f"entry a1, {frame}"]
        unloaded, numbers = list(kept), itertools.count()
        for item in self.body:
            if isinstance(item, str) and constant_of(item) is None:
                lines.append(item)
                continue
            for value in filter(unloaded.__contains__, _constant_uses([item])):
                unloaded.remove(value)
                lines += load_constant(register_of(value), value)
            lines += _with_constants([item], kept, numbers)
        return [*lines, "retw"]

    def _spare_with(self, kept: Sequence[int]) -> int:
        return spare_registers(lifetimes_of(self._assembled(kept), self.arguments))

    @cached_property
    def spare_registers(self) -> int:
        """Negative if the function has too many names alive at once to be assembled."""
        return self._spare_with(self._pinned)

    @cached_property
    def _lines(self) -> Lines:
        """Of the constants that are used again and again, the busiest that there are registers for are kept."""
        kept: list[int] = []
        for value, uses in _constant_uses(self.body).most_common():
            wanted = uses > 1 and value not in self._pinned
            if wanted and (len(kept) < self.spare_registers or self._spare_with([*self._pinned, *kept, value]) >= 0):
                kept.append(value)
        return self._assembled([*self._pinned, *kept])

    @cached_property
    def _executed(self) -> Trips:
        return instruction_counter(self._lines)

    def cost(self, **counts: int) -> float:
        """The instructions of one call with these arguments, the caller's included."""
        return self._executed(counts) + CALL_INSTRUCTIONS + 2 * len(self.arguments)

    @cached_property
    def code_bytes(self) -> int:
        """At most."""
        return WIDE_BYTES * sum(not is_label(line) for line in flattened(self._lines))

    @cached_property
    def routine(self) -> Routine:
        registers = allocate(lifetimes_of(self._lines, self.arguments))
        text = encoded(_schedule(self._lines, registers, []))
        summary = "\n".join([*textwrap.wrap(self.summary, COMMENT_WIDTH), *_roles(registers)])
        return assembly_routine(self.stem, self.parameters, summary, text, [".type $self, @function"])

    @property
    def name(self) -> str:
        return self.routine.name


def _roles(registers: Mapping[str, str]) -> list[str]:
    """What each register holds in turn, short-lived literals aside."""
    names: dict[str, list[str]] = {register: [] for register in REGISTERS}
    for name, register in registers.items():
        if not name.startswith("literal"):
            names[register].append("constant" if name.startswith("constant") else name)
    roles = [f"{register}:{'/'.join(own)}" for register, own in names.items() if own]
    return textwrap.wrap(" ".join(roles), COMMENT_WIDTH)


def _constant_uses(lines: Lines, weight: int = 1) -> Counter[int]:
    uses: Counter[int] = Counter()
    for item in lines:
        if isinstance(item, Loop):
            uses.update(_constant_uses(item.head, weight))
            uses.update(_constant_uses(item.body, TYPICAL_TRIPS * weight))
        elif (value := constant_of(item)) is not None and not item.startswith("mov "):
            uses[value] += weight
    return uses


def _with_constants(lines: Lines, kept: Sequence[int], numbers: Iterator[int]) -> Lines:
    result: list[str | Loop] = []
    for item in lines:
        if isinstance(item, Loop):
            head = flattened(_with_constants(item.head, kept, numbers))
            result.append(replace(item, head=head, body=_with_constants(item.body, kept, numbers)))
        elif (value := constant_of(item)) is None:
            result.append(item)
        elif value in kept and not item.startswith("mov "):
            result.append(with_register(item, register_of(value)))
        else:
            result += without_constant(item, value, f"literal{next(numbers)}")
    return result


def _schedule(lines: Lines, registers: Mapping[str, str], before: Sequence[str]) -> list[str]:
    text: list[str] = []
    for straight, items in itertools.groupby(lines, lambda item: isinstance(item, str) and not is_control(item)):
        if straight:
            text += scheduled((renamed(line, registers) for line in flattened(list(items))), _last(before, text))
            continue
        for item in items:
            if isinstance(item, str):
                text.append(item if is_label(item) else renamed(item, registers))
                continue
            text += _schedule(item.head, registers, _last(before, text))
            # A trip mostly follows another trip.
            text += _schedule(item.body, registers, _schedule(item.body, registers, []))
    return text


def _last(*texts: Sequence[str]) -> list[str]:
    return [line for text in texts for line in text[-4:] if not is_label(line)]

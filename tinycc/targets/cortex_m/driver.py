"""The few lines of C around a kernel's assembly."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tinycc.compiler.types import Array
from tinycc.kernel.contract import Code, Routine
from tinycc.kernel.statements import Assembly
from tinycc.targets.assembly import assembly_routine
from tinycc.targets.c_text import block, lines


class Function:
    """An assembly routine as C text."""

    def __init__(self, assembly: Assembly) -> None:
        self.assembly, self.code_bytes = assembly, assembly.code_bytes

    def cycles(self, **trips: Any) -> float:
        return self.assembly.cycles(trips)

    @cached_property
    def routine(self) -> Routine:
        asm = self.assembly
        parameters = ", ".join(f"{x.type.name} {x.name}" for x in asm.parameters)
        return assembly_routine(asm.name, parameters, asm.summary, asm.lines("$self"), [*asm.directives("$self")])

    @property
    def name(self) -> str:
        return self.routine.name


def statements(*parts: str) -> str:
    """Without the blank lines that statements which were left out leave."""
    return lines(line.rstrip() for part in parts for line in part.split("\n"))


def code(body: str, callees: Iterable[Function | Routine], **constants: Array) -> Code:
    routines = tuple(callee.routine if isinstance(callee, Function) else callee for callee in callees)
    return Code(statements(body), constants, routines, ("tinycc_memory.h",))


@dataclass(frozen=True)
class Loop:
    """A loop of one trip leaves no trace in the text."""

    name: str
    count: int | str
    """The trips, or in C what the variable stays below."""
    start: int = 0
    step: int = 1

    def around(self, *body: str) -> str:
        if self.count == 1:
            return lines(*body)
        stop = self.start + self.count * self.step if isinstance(self.count, int) else self.count
        advance = f"{self.name}++" if self.step == 1 else f"{self.name} += {self.step}"
        return block(f"for (int {self.name} = {self.start}; {self.name} < {stop}; {advance})", *body)

    def times(self, factor: int, plus: int = 0) -> str:
        """What adds `factor` times the loop's variable, and `plus`, to the expression before it."""
        if self.count == 1:
            return _added(self.start * factor + plus)
        variable = self.name if factor == 1 else f"{self.name} * {factor}"
        return f" + {variable}{_added(plus)}"

    def __str__(self) -> str:
        return str(self.start) if self.count == 1 else self.name


def _added(number: int) -> str:
    return f" {'-' if number < 0 else '+'} {abs(number)}" if number else ""

"""What an instruction set tells the shared layers: its table, its pipeline, and how it spells a few idioms."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from typing import NamedTuple

from tinycc.targets.machine.instruction import Line, Table
from tinycc.targets.machine.pipeline import Pipeline


class BodySize(NamedTuple):
    """What decides whether a loop can be a hardware one, and whether its branches reach."""

    code_bytes: int
    """At most."""
    has_loops: bool


class LoopForm(NamedTuple):
    """The instructions around a loop's body. Branches go to `.top`, the body's start, or to `.end`, behind `foot`."""

    head: Sequence[str] = ()
    """Runs once."""
    step: Sequence[str] = ()
    """Ends each trip, and may be scheduled among the body's instructions."""
    foot: Sequence[str] = ()
    """Goes round again. A zero-overhead loop has none."""


class Frame(NamedTuple):
    prologue: Sequence[str]
    epilogue: Sequence[str]
    arguments_at: int
    """The offset from the stack pointer of the first argument that came on the stack."""


class Machine(ABC):
    """One for each core. The methods return instructions as a kernel would write them."""

    table: Table
    pipeline: Pipeline
    argument_registers: tuple[str, ...]
    frame_code_bytes: int
    """Of a prologue and an epilogue, at most."""
    word_load: str
    word_store: str
    stack_pointer: str

    @abstractmethod
    def address(self, pointer: str, offset: str) -> str:
        """The operands of a load or store that say where."""

    @abstractmethod
    def constant(self, name: str, number: int) -> Sequence[str]:
        """Put any 32 bits in a register."""

    @abstractmethod
    def add(self, result: str, source: str, number: int) -> Sequence[str]:
        """The number may be any size."""

    @abstractmethod
    def count_down(self, counter: str, body: BodySize, may_be_zero: bool) -> LoopForm:
        """A loop of as many trips as the register `counter` says. It may use the counter up."""

    @abstractmethod
    def until(self, pointer: str, limit: str, body: BodySize) -> LoopForm:
        """A loop that runs at least once, until the two registers are equal."""

    @abstractmethod
    def frame(self, used: Set[str], stack_bytes: int) -> Frame:
        """Final text, for a routine that calls nothing, uses these registers, and needs that much stack."""

    @abstractmethod
    def directives(self, symbol: str) -> Sequence[str]:
        """What goes before a routine's label."""

    def without_constant(self, text: str, number: int, spare: str) -> Sequence[str]:
        """An instruction with the operand `=number`, when no register can keep that. `spare` is a name to use."""
        return [*self.constant(spare, number), with_register(text, number, spare)]

    def lay_out(self, lines: Sequence[Line | str]) -> Sequence[str]:
        """The last word on a routine's instructions and labels, as for alignment or a choice of narrow encodings."""
        return [str(line) for line in lines]


def with_register(text: str, number: int, name: str) -> str:
    """An instruction with a name in place of its operand `=number`."""
    return re.sub(rf"={number}\b", name, text)

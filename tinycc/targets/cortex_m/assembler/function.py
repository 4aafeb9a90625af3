"""A finished routine: its cost, its size, and its text once registers are allocated."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tinycc.kernel.contract import Routine
from tinycc.targets.assembly import assembly_routine
from tinycc.targets.cortex_m.assembler.instruction import Form
from tinycc.targets.cortex_m.assembler.pipeline import Core
from tinycc.targets.cortex_m.assembler.registers import ARGUMENTS, SAVED, allocate
from tinycc.targets.cortex_m.assembler.scheduler import Schedule, live_before, schedule

_CLANG_CPU = (".ifndef .gasversion.", ".cpu cortex-m4", ".endif")
"""Under -flto, clang reads file-scope assembly without knowing the core. GNU as would keep the change."""
_DIRECTIVES = (*_CLANG_CPU, ".syntax unified", ".thumb", ".thumb_func", ".type $self, %function")
_SAVED_FLOATS = range(16, 32)
_CALL_CYCLES = {Core.M7: 16, Core.M4: 26}
"""With the saving of registers."""
_BRANCH_CYCLES = {Core.M7: 1, Core.M4: 3}


@dataclass
class Block:
    forms: list[Form] = field(default_factory=list)
    immediates: list[tuple[int, ...]] = field(default_factory=list)


@dataclass(eq=False)
class Loop:
    """Runs at least once, and again while its last block leaves the zero flag clear."""

    trips: int | str
    """A number, or the name by which `Function.cycles` is told it."""
    body: list["Block | Loop"] = field(default_factory=list)


@dataclass(frozen=True)
class _Placed:
    """A block, scheduled, with the loops around it."""

    block: Block
    schedule: Schedule
    given: frozenset[str]
    """The names that are in registers at its start."""
    loops: tuple[Loop, ...]

    @property
    def starts_loop(self) -> bool:
        return bool(self.loops) and self.loops[-1].body[0] is self.block

    @property
    def ends_loop(self) -> bool:
        return bool(self.loops) and self.loops[-1].body[-1] is self.block


class Function:
    def __init__(self, core: Core, stem: str, summary: str, parameters: str, body: list[Block | Loop]) -> None:
        self.core, self.stem, self.summary, self.parameters = core, stem, summary, parameters
        self._blocks = list(self._place(body, frozenset(), frozenset(), ()))[::-1]
        self.code_bytes = 16 + 4 * sum(len(placed.schedule.steps) + 1 for placed in self._blocks)
        self._terms: dict[tuple[str, ...], float] = {(): _CALL_CYCLES[core]}
        for placed in self._blocks:
            trips = [loop.trips for loop in placed.loops]
            variables = tuple(x for x in trips if isinstance(x, str))
            cycles = placed.schedule.cycles + (_BRANCH_CYCLES[core] if placed.ends_loop else 0)
            cycles *= math.prod(x for x in trips if isinstance(x, int))
            self._terms[variables] = self._terms.get(variables, 0) + cycles

    def cycles(self, **trips: float) -> float:
        """Of one call, given the trips of the loops that are counted at run time."""
        return sum(cycles * math.prod(trips[name] for name in names) for names, cycles in self._terms.items())

    @property
    def name(self) -> str:
        return self.routine.name

    @cached_property
    def routine(self) -> Routine:
        return assembly_routine(self.stem, self.parameters, self.summary, self._framed(), _DIRECTIVES)

    def _place(
        self, body: Sequence[Block | Loop], live: frozenset[str], pinned: frozenset[str], loops: tuple[Loop, ...]
    ) -> Iterator[_Placed]:
        """From the last block to the first. What a loop needs on entry keeps its register all the way round."""
        for part in reversed(body):
            needed = _needs([part], live)
            if isinstance(part, Loop):
                yield from self._place(part.body, live | needed, pinned | needed, (*loops, part))
            else:
                yield _Placed(part, schedule(tuple(part.forms), live, pinned, self.core), needed | pinned, loops)
            live = needed

    def _framed(self) -> list[str]:
        """It calls nothing, so the stack need be aligned only to a word."""
        forms = {form for placed in self._blocks for form in placed.block.forms}
        operands = {name for form in forms for name in (*form.writes, *dict(form.reads))}
        stacked = [f"@{name}" for name in _parameter_names(self.parameters)[len(ARGUMENTS) :]]
        slots = sorted({name for form in forms for name in form.slots} - set(stacked))
        floats = "{s16-s31}" if any(f"s{number}" in operands for number in _SAVED_FLOATS) else ""
        frame = 4 * len(slots)
        above = frame + 4 * len(SAVED) + 4 * len(_SAVED_FLOATS) * bool(floats)
        offsets = {name: str(4 * index) for index, name in enumerate(slots)}
        offsets |= {name: str(above + 4 * index) for index, name in enumerate(stacked)}
        saved = ", ".join(SAVED[:-1])
        entries = [(f"push {{{saved}, lr}}", f"pop {{{saved}, pc}}")]
        entries += [(f"vpush {floats}", f"vpop {floats}")] if floats else []
        entries += [(f"sub sp, #{frame}", f"add sp, #{frame}")] if frame else []
        prologue, epilogue = zip(*entries, strict=True)
        return [*prologue, *self._allocated(offsets), *reversed(epilogue)]

    def _allocated(self, offsets: dict[str, str]) -> Iterator[str]:
        held = dict(zip(_parameter_names(self.parameters), ARGUMENTS, strict=False))
        labels: dict[Loop, str] = {}
        for placed in self._blocks:
            if placed.starts_loop:
                yield labels.setdefault(placed.loops[-1], f".L$self_{len(labels)}") + ":"
            texts, held = allocate(placed.schedule, tuple((name, held[name]) for name in sorted(placed.given)))
            for step, text in zip(placed.schedule.steps, texts, strict=True):
                yield text.format_map(offsets) % placed.block.immediates[step.written_at]
            if placed.ends_loop:
                yield f"bne {labels[placed.loops[-1]]}"


def _parameter_names(parameters: str) -> list[str]:
    return [parameter.split()[-1].lstrip("*") for parameter in parameters.split(",")]


def _needs(body: Sequence[Block | Loop], live: frozenset[str]) -> frozenset[str]:
    for part in reversed(body):
        if isinstance(part, Block):
            live = live_before(tuple(part.forms), live)[0]
        else:
            live = _needs(part.body, live | _needs(part.body, live))
    return live

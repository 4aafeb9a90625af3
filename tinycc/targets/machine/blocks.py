"""A routine's body: blocks of straight-line code and loops around them, and which names are alive where."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from tinycc.targets.machine.instruction import Form, Instruction

REMEMBERED_BLOCKS = 4096
REMEMBERED_LOOPS = 256
"""Each pass over a loop asks again about all those inside it."""

Names = frozenset[str]
Trips = float | str | Callable[[Mapping[str, float]], float]
"""For the cost: a number, the name of the argument that gives it, or a function of the arguments."""


@dataclass(eq=False)
class Block:
    """A branch is always a block of its own."""

    instructions: list[Instruction] = field(default_factory=list)

    @cached_property
    def forms(self) -> tuple[Form, ...]:
        """Only for a block that is complete."""
        return tuple([instruction.form for instruction in self.instructions])

    @property
    def leaves_loop(self) -> bool:
        return len(self.instructions) == 1 and ".end" in self.instructions[0].form.labels


@dataclass(eq=False)
class Loop:
    """`head`, the label `.top`, `body`, and the label `.end`. With no branch back to the top, it is a condition."""

    head: list[Block]
    body: "Body"
    trips: Trips


Body = list[Block | Loop]


class Lifetimes(NamedTuple):
    """Of the names in one block."""

    before: Names
    """Those that are in registers at its start."""
    after: Names
    """Those that are needed afterwards."""
    pinned: Names
    """Those that stay in one register throughout, because a loop goes round or is left early."""


def blocks_of(body: Sequence[Block | Loop]) -> Iterator[Block]:
    for part in body:
        if isinstance(part, Block):
            yield part
        else:
            yield from blocks_of([*part.head, *part.body])


@lru_cache(REMEMBERED_BLOCKS)
def live_before(forms: tuple[Form, ...], live: Names) -> tuple[Names, tuple[int, ...]]:
    """The names whose values a block needs, and the places of the instructions whose results are needed."""
    names, overwritten_flags, kept = set(live), set[str](), []
    for index in reversed(range(len(forms))):
        form = forms[index]
        if form.has_effects or not names.isdisjoint(form.writes) or not form.flags_written <= overwritten_flags:
            kept.append(index)
            names.difference_update(form.results)
            names.update(form.sources)
            if form.flags_written or form.flags_read:
                overwritten_flags = (overwritten_flags | form.flags_written) - form.flags_read
    return frozenset(names), tuple(reversed(kept))


def needs(body: Sequence[Block | Loop], live: Names = frozenset(), at_end: Names = frozenset()) -> Names:
    """The names that are alive before `body`, given those alive after it and at the end of the loop around it."""
    for part in reversed(body):
        if isinstance(part, Block):
            live = live_before(part.forms, live | at_end if part.leaves_loop else live)[0]
        else:
            live = needs(part.head, _needs_at_top(part, live), live)
    return live


@lru_cache(REMEMBERED_LOOPS)
def _needs_at_top(loop: Loop, live: Names) -> Names:
    """A value that one trip leaves for the next can make more instructions needed, and so more values."""
    at_top = needs(loop.body, live, live)
    while not at_top <= live and (more := needs(loop.body, live | at_top, live)) != at_top:
        at_top = more
    return at_top


def lifetimes(body: Body) -> dict[Block, Lifetimes]:
    found: dict[Block, Lifetimes] = {}

    def visit(parts: Sequence[Block | Loop], live: Names, pinned: Names) -> Names:
        for part in reversed(parts):
            if isinstance(part, Block):
                after = live | pinned if part.leaves_loop else live
                live = live_before(part.forms, after)[0]
                found[part] = Lifetimes(live | pinned, after, pinned)
                continue
            at_top = _needs_at_top(part, live)
            is_left_early = any(isinstance(x, Block) and x.leaves_loop for x in (*part.head, *part.body))
            held = pinned | at_top | (live if is_left_early else frozenset())
            visit(part.body, live | at_top, held)
            visit(part.head, at_top, held if is_left_early else pinned)
            live = needs(part.head, at_top, live)
        return live

    visit(body, frozenset(), frozenset())
    return found


def listing(body: Sequence[Block | Loop], indent: str = "") -> Iterator[str]:
    """The instructions as they were written, with names for registers."""
    for part in body:
        if isinstance(part, Block):
            yield from (f"{indent}{instruction}" for instruction in part.instructions)
            continue
        yield from listing(part.head, indent)
        yield f"{indent}loop {'?' if callable(part.trips) else part.trips}:"
        yield from listing(part.body, indent + "  ")

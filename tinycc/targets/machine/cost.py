"""Schedules every block of a routine, and adds up its cycles as a function of its arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tinycc.targets.machine.blocks import Block, Lifetimes, Loop, Trips
from tinycc.targets.machine.scheduler import InFlight, Rules, Schedule, schedule


@dataclass
class Cost:
    """Cycles that are always spent, and those of each trip of the loops that are counted at run time."""

    fixed: float = 0
    loops: list[tuple[Trips, "Cost"]] = field(default_factory=list)

    def __call__(self, arguments: Mapping[str, float]) -> float:
        total = self.fixed
        for trips, each in self.loops:
            count = arguments[trips] if isinstance(trips, str) else trips(arguments) if callable(trips) else trips
            total += count * each(arguments)
        return total

    @property
    def counts(self) -> frozenset[str] | None:
        """The arguments that it depends on, unless a function hides them."""
        names = set[str]()
        for trips, each in self.loops:
            if callable(trips) or (inner := each.counts) is None:
                return None
            names |= inner | ({trips} if isinstance(trips, str) else set())
        return frozenset(names)


class Walker:
    """Goes through the blocks in order, so that each knows which results the one before it left unfinished."""

    def __init__(self, lifetimes: Mapping[Block, Lifetimes], rules: Rules) -> None:
        self._lifetimes, self._rules = lifetimes, rules
        self.schedules: dict[Block, Schedule] = {}
        self._in_flight: InFlight = ()

    def cost(self, body: Sequence[Block | Loop]) -> Cost:
        cost = Cost()
        for part in body:
            if isinstance(part, Block):
                cost.fixed += self._block_cycles(part)
                continue
            head, trip = self.cost(part.head), self._trip(part)
            cost.fixed += head.fixed
            if isinstance(part.trips, int | float) and not trip.loops:
                cost.fixed += part.trips * trip.fixed
            else:
                cost.loops.append((part.trips, trip))
        return cost

    def _trip(self, loop: Loop) -> Cost:
        """A trip mostly follows another trip."""
        self._in_flight = ()
        first = self.cost(loop.body)
        return self.cost(loop.body) if self._in_flight else first

    def _block_cycles(self, block: Block) -> float:
        found = self.schedules[block] = schedule(block.forms, self._lifetimes[block], self._rules, self._in_flight)
        older = [(name, source, age + round(found.cycles)) for name, source, age in self._in_flight]
        self._in_flight = (*(each for each in older if each[2] < each[1].latency), *found.in_flight)
        return found.cycles

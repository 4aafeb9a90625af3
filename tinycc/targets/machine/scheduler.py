"""Orders a block's instructions for a core's pipeline, and counts its cycles."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from tinycc.targets.machine.blocks import REMEMBERED_BLOCKS, Lifetimes, live_before
from tinycc.targets.machine.dataflow import Dependences, Pool, Pressure, Value
from tinycc.targets.machine.instruction import Form
from tinycc.targets.machine.pipeline import Pipeline

InFlight = tuple[tuple[str, Form, int], ...]
"""Results that may not be ready as a block starts: the name, what writes it, and how many cycles ago that issued."""


class Step(NamedTuple):
    form: Form
    written_at: int
    """Its place in the block as it was written."""
    sources: tuple[Value, ...]
    results: tuple[Value, ...]
    spent: tuple[Value, ...]
    """The sources that nothing reads afterwards."""
    unread: tuple[Value, ...]
    """The results that nothing reads, as when only the flags were wanted."""


@dataclass(frozen=True, eq=False)
class Schedule:
    steps: list[Step]
    cycles: float
    code_bytes: int
    in_flight: InFlight
    """At its end."""
    first_reads: dict[str, list[tuple[Form, int, int]]]
    """For what it inherits: each reader, how early that needs it, and the cycle in which it issues."""


class Rules(NamedTuple):
    """What is the same for all the blocks of a routine."""

    pipeline: Pipeline
    pools: tuple[Pool, ...]
    may_alias: bool


def schedule(forms: tuple[Form, ...], lifetimes: Lifetimes, rules: Rules, in_flight: InFlight = ()) -> Schedule:
    """Most blocks never wait for the one before them, and those have one schedule whatever it was."""
    alone = _schedule(forms, lifetimes, rules, ())
    waits = any(
        cycle + age < rules.pipeline.delay(source, reader, early)
        for name, source, age in in_flight
        for reader, early, cycle in alone.first_reads.get(name, ())
    )
    return _schedule(forms, lifetimes, rules, in_flight) if waits else alone


@lru_cache(REMEMBERED_BLOCKS)
def _schedule(forms: tuple[Form, ...], lifetimes: Lifetimes, rules: Rules, in_flight: InFlight) -> Schedule:
    return _ListScheduler(forms, lifetimes, rules, in_flight).run()


class _ListScheduler:
    """In each cycle it issues the most urgent instruction that is ready, and with dual issue a partner for it."""

    def __init__(self, forms: tuple[Form, ...], lifetimes: Lifetimes, rules: Rules, in_flight: InFlight) -> None:
        self.written_at = live_before(forms, lifetimes.after)[1]
        self.forms = [forms[index] for index in self.written_at]
        self.pipeline = pipeline = rules.pipeline.for_block(self.forms)
        self.flow = flow = Dependences(self.forms, lifetimes.after, lifetimes.pinned, pipeline, rules.may_alias)
        self.pressures = [Pressure(pool, flow, lifetimes.before) for pool in rules.pools]
        self.pending = list(range(len(self.forms)))
        urgency = dict(pipeline.urgency)
        self.urgency = [urgency.get(form.units, 0) for form in self.forms]
        self.awaited, self.earliest, self.issued_at = ([0] * len(self.forms) for _ in range(3))
        for followers in flow.followers:
            for follower, _ in followers:
                self.awaited[follower] += 1
        late = {name: (source, age) for name, source, age in in_flight}
        for index, name, early in flow.inherited:
            if name in late:
                source, age = late[name]
                self.earliest[index] = max(self.earliest[index], pipeline.delay(source, self.forms[index], early) - age)
        self.busy: list[tuple[int, int]] = []
        """Units, and the cycle in which they are free again."""
        self.steps: list[Step] = []
        self.previous: Form | None = None

    def run(self) -> Schedule:
        pipeline = self.pipeline
        cycle = retired = 0
        has_free_slot = False
        while self.pending:
            ready = self._ready(cycle, retired)
            smooth = [index for index in ready if not self._stall(index)]
            if ready and not smooth and all(map(self._stall, self._ready(cycle + 1))):
                cycle += self._stall(ready[0])
                smooth = ready[:1]
            if not smooth:
                cycle += 1
                continue
            leader = self._leader_of(ready[0], ready[-1]) if pipeline.dual_issue and len(ready) > 1 else None
            first = self._issue(smooth[0] if leader is None else leader, cycle)
            last, has_free_slot = first, pipeline.dual_issue
            if pipeline.dual_issue and (partner := self._partner(first, cycle)) is not None:
                last, has_free_slot = self._issue(partner, cycle), False
            if pipeline.retires_in_order:
                retired = cycle + last.latency
            cycle += max(pipeline.issue_cycles(first), pipeline.issue_cycles(last))
        return self._finished(cycle, has_free_slot)

    def _finished(self, end: int, has_free_slot: bool) -> Schedule:
        """The next block can use the second half of a last cycle."""
        forms, issued_at = self.forms, self.issued_at
        ages = ((name, forms[index], end - issued_at[index]) for name, index in self.flow.last_writer.items())
        in_flight = tuple(
            (name, source, age)
            for name, source, age in ages
            if age < source.latency and name not in source.quick_writes
        )
        first_reads: dict[str, list[tuple[Form, int, int]]] = {}
        for index, name, early in self.flow.inherited:
            first_reads.setdefault(name, []).append((forms[index], early, issued_at[index]))
        code_bytes = sum(form.row.size for form in forms)
        return Schedule(self.steps, end - 0.5 * has_free_slot, code_bytes, in_flight, first_reads)

    def _stall(self, index: int) -> int:
        return self.pipeline.stall(self.previous, self.forms[index]) if self.previous else 0

    def _unblocked(self, cycle: int, retired: int) -> list[tuple[int, int, int]]:
        """What has its operands and its units in this cycle, most urgent first: the rank, the index and the place."""
        forms, awaited, earliest, urgency = self.forms, self.awaited, self.earliest, self.urgency
        busy_units = 0
        for units, free_at in self.busy:
            busy_units |= units if free_at > cycle else 0
        found = [
            (place - urgency[index], index, place)
            for place, index in enumerate(self.pending[: self.pipeline.lookahead])
            if not awaited[index]
            and earliest[index] <= cycle
            and cycle + forms[index].latency >= retired
            and not forms[index].units & busy_units
        ]
        found.sort()
        return found

    def _has_registers(self, index: int, place: int) -> bool:
        return not place or all(pressure.allows(index, place) for pressure in self.pressures)

    def _ready(self, cycle: int, retired: int = 0) -> list[int]:
        """What can issue in this cycle, the most urgent first, as far as the choice can depend on it."""
        pipeline, ready = self.pipeline, list[int]()
        for _, index, place in self._unblocked(cycle, retired):
            if not self._has_registers(index, place):
                continue
            ready.append(index)
            if not pipeline.dual_issue:
                if not self._stall(index):
                    break
            elif len(ready) > 1 and self._leader_of(ready[0], index) is not None:
                break
        return ready

    def _partner(self, first: Form, cycle: int) -> int | None:
        for _, index, place in self._unblocked(cycle, 0):
            if self.pipeline.can_pair(first, self.forms[index]) and self._has_registers(index, place):
                return index
        return None

    def _leader_of(self, urgent: int, other: int) -> int | None:
        """Which of the two can go first, with no stall, if they pair."""
        for first, second in ((urgent, other), (other, urgent)):
            if self.pipeline.can_pair(self.forms[first], self.forms[second]) and not self._stall(first):
                return first
        return None

    def _issue(self, index: int, cycle: int) -> Form:
        flow, form, place = self.flow, self.forms[index], self.pending.index(index)
        for pressure in self.pressures:
            pressure.issue(index, self.pending[:place])
        del self.pending[place]
        sources, results, readers = flow.sources[index], flow.results[index], flow.readers
        for value in sources:
            readers[value].remove(index)
        for follower, delay in flow.followers[index]:
            self.awaited[follower] -= 1
            if cycle + delay > self.earliest[follower]:
                self.earliest[follower] = cycle + delay
        if form.row.busy > 1:
            self.busy = [*(each for each in self.busy if each[1] > cycle), (form.units, cycle + form.row.busy)]
        spent = tuple([value for value in sources if not readers[value]])
        unread = tuple([value for value in results if not readers[value]])
        self.steps.append(Step(form, self.written_at[index], sources, results, spent, unread))
        self.issued_at[index], self.previous = cycle, form
        return form

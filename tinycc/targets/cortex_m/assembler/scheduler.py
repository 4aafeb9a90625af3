"""Orders a straight run of instructions for dual issue, without ever needing more registers than there are."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from tinycc.targets.cortex_m.assembler.instruction import Form, Unit, is_named
from tinycc.targets.cortex_m.assembler.pipeline import Core, can_pair, single_issue_cycles, stall

REGISTERS = 14
LOOKAHEAD = 16
REMEMBERED_RUNS = 2048
_URGENCY = {int(Unit.MULTIPLIER): 10, int(Unit.SHIFTER): 4}
"""A busy unit sets the pace, so its instructions count as that many places earlier."""

Value = tuple[str, int]
"""A name, and the instruction that gave it its contents: -1 if that was before the run."""


class OutOfRegisters(Exception):
    """The routine holds more values at once than the core has registers."""


class Step(NamedTuple):
    form: Form
    written_at: int
    """Its place in the run as it was written."""
    sources: tuple[Value, ...]
    results: tuple[Value, ...]
    spent: tuple[Value, ...]
    """The sources that nothing reads afterwards."""
    unread: tuple[Value, ...]
    """The results that only its flags were wanted of."""


@dataclass(frozen=True, eq=False)
class Schedule:
    steps: list[Step]
    cycles: float


@lru_cache(maxsize=REMEMBERED_RUNS)
def live_before(forms: tuple[Form, ...], live: frozenset[str]) -> tuple[frozenset[str], tuple[int, ...]]:
    """The names whose contents a run needs, and the instructions whose results are needed."""
    names, kept = set(live), []
    for index in reversed(range(len(forms))):
        form = forms[index]
        if not form.writes or any(name in names or not is_named(name) for name in form.writes):
            kept.append(index)
            names.difference_update(form.writes)
            names.update(name for name, _ in form.reads if name in form.operands)
    return frozenset(names), tuple(reversed(kept))


@lru_cache(maxsize=REMEMBERED_RUNS)
def schedule(forms: tuple[Form, ...], live: frozenset[str], pinned: frozenset[str], core: Core) -> Schedule:
    """`live` names are needed afterwards, and `pinned` ones keep their registers throughout."""
    run = _Run(forms, live, pinned)
    if core.dual_issue:
        cycles = run.issue_in_pairs()
    else:
        cycles = single_issue_cycles([forms[index] for index in run.pending])
        while run.pending:
            run.issue(run.pending[0])
    return Schedule(run.steps, cycles)


class _Run:
    """A list scheduler. Each write of a name starts a new value, so only true dependences hold instructions back."""

    def __init__(self, forms: tuple[Form, ...], live: frozenset[str], pinned: frozenset[str]) -> None:
        given, kept = live_before(forms, live)
        self.forms, self.pending = forms, list(kept)
        self.steps: list[Step] = []
        self.followers: list[list[tuple[int, int]]] = [[] for _ in forms]
        self.awaited, self.earliest = [0] * len(forms), [0] * len(forms)
        self.sources: dict[int, tuple[Value, ...]] = {}
        self.results: dict[int, tuple[Value, ...]] = {}
        self.readers: defaultdict[Value, list[int]] = defaultdict(list)
        last = self._trace(pinned)
        for name in live | pinned:
            self.readers[last.get(name, (name, -1))].append(len(forms))
        self.in_use = in_use = len(given | pinned)
        self.in_use_after = [0] * len(forms)
        """If the pending instructions were to issue as they were written."""
        for index in kept:
            in_use += len(self.results[index]) - sum(self.readers[x][-1] == index for x in self.sources[index])
            self.in_use_after[index] = in_use
            in_use -= sum(not self.readers[value] for value in self.results[index])
        if max(self.in_use_after, default=0) > REGISTERS:
            raise OutOfRegisters

    def _trace(self, pinned: frozenset[str]) -> dict[str, Value]:
        """Find every dependence, and return the value that each name ends with."""
        current: dict[str, Value] = {}
        writer: dict[str, int] = {}
        since_written: defaultdict[str, list[int]] = defaultdict(list)
        narrow_stores: list[tuple[int, int]] = []
        # On silicon a multiply waits a cycle longer for a loaded word. A run absorbs that by slipping half a cycle,
        # after which multiplies lead their pairs; but not if it holds extends, which must lead.
        cannot_slip = any(form.mnemonic in ("sxtb16", "sxtab16") for form in self.forms)
        for index in self.pending:
            form = self.forms[index]
            # Saturations and the loop's count are what keeps narrow stores apart, so they are not used up early.
            before = narrow_stores[-1:] if form.is_narrow_store or form.mnemonic == "ssat" else []
            before += narrow_stores[-2:-1] if form.mnemonic == "subs" else []
            narrow_stores += [(index, 0)] if form.is_narrow_store else []
            for name, early in form.reads:
                if name in writer:
                    source = self.forms[writer[name]]
                    waits = cannot_slip and source.mnemonic == "ldr" and form.timing.units == Unit.MULTIPLIER
                    before.append((writer[name], max(source.timing.latency + early + waits, 1)))
                since_written[name].append(index)
            self.sources[index] = tuple({current.get(x, (x, -1)): 0 for x, _ in form.reads if x in form.operands})
            for value in self.sources[index]:
                self.readers[value].append(index)
            results = []
            for name in form.writes:
                if form.timing.updates or name in pinned or name not in form.operands:
                    before += [(other, 0) for other in since_written[name] if other != index]
                    before += [(writer[name], 1)] if name in writer else []
                else:
                    current[name] = (name, index)
                    results.append(current[name])
                writer[name], since_written[name] = index, []
            self.results[index], self.awaited[index] = tuple(results), len(before)
            for other, delay in before:
                self.followers[other].append((index, delay))
        return current

    def issue_in_pairs(self) -> float:
        cycle = retired = 0
        previous: Form | None = None
        # The FPU's results come so late that it pays to keep its loads together, as they were written.
        lookahead = 1 if any(form.mnemonic.startswith("vfma") for form in self.forms) else LOOKAHEAD
        pair: list[int] = []
        while self.pending:
            ready = self._ready(cycle, retired, lookahead)
            smooth = [index for index in ready if not (previous and stall(previous, self.forms[index]))]
            if ready and previous and not smooth and not self._worth_waiting(previous, cycle, lookahead):
                cycle += stall(previous, self.forms[ready[0]])
                smooth = ready[:1]
            if smooth:
                pair = [self._best_first(smooth, ready)]
                self.issue(pair[0], cycle)
                partners = self._ready(cycle, 0, lookahead)
                pair += [x for x in partners if can_pair(self.forms[pair[0]], self.forms[x])][:1]
                if len(pair) == 2:
                    self.issue(pair[1], cycle)
                previous = self.forms[pair[-1]]
                retired = cycle + previous.timing.latency
            cycle += 1
        return cycle - 0.5 * (len(pair) == 1)

    def _ready(self, cycle: int, retired: int, lookahead: int) -> list[int]:
        """What can issue in this cycle, the most urgent first."""
        ready, is_full = [], self.in_use == REGISTERS
        awaited, earliest, in_use_after = self.awaited, self.earliest, self.in_use_after
        for place, index in enumerate(self.pending[:lookahead]):
            if not awaited[index] and earliest[index] <= cycle:
                timing = self.forms[index].timing
                if cycle + timing.latency >= retired and not (is_full and self._takes_a_register(index)):
                    ready.append((place - _URGENCY.get(timing.units, 0), index))
            is_full = is_full or in_use_after[index] >= REGISTERS
        return [index for _, index in sorted(ready)]

    def _takes_a_register(self, index: int) -> bool:
        """Unless it is the last to read one of its sources, whose register it can have."""
        return bool(self.results[index]) and 1 not in [len(self.readers[value]) for value in self.sources[index]]

    def _worth_waiting(self, previous: Form, cycle: int, lookahead: int) -> bool:
        return any(not stall(previous, self.forms[index]) for index in self._ready(cycle + 1, 0, lookahead))

    def _best_first(self, choices: Sequence[int], ready: Sequence[int]) -> int:
        """The most urgent instruction, or one that can go before it in the same cycle."""
        forms, urgent = self.forms, ready[0]
        for other in ready[1:]:
            if urgent in choices and can_pair(forms[urgent], forms[other]):
                return urgent
            if other in choices and can_pair(forms[other], forms[urgent]):
                return other
        return choices[0]

    def issue(self, index: int, cycle: int = 0) -> None:
        place = self.pending.index(index)
        overtaken, spent = self.pending[:place], []
        del self.pending[place]
        unread = tuple(value for value in self.results[index] if not self.readers[value])
        if len(self.results[index]) > len(unread):
            for other in overtaken:
                self.in_use_after[other] += 1
        for value in self.sources[index]:
            readers = self.readers[value]
            if readers[-1] == index:
                last_reader = readers[-2] if len(readers) > 1 else -1
                for other in overtaken:
                    self.in_use_after[other] -= other >= last_reader
            readers.remove(index)
            if not readers:
                spent.append(value)
        self.in_use += len(self.results[index]) - len(spent) - len(unread)
        for follower, delay in self.followers[index]:
            self.awaited[follower] -= 1
            self.earliest[follower] = max(self.earliest[follower], cycle + delay)
        self.steps.append(
            Step(self.forms[index], index, self.sources[index], self.results[index], tuple(spent), unread)
        )

"""What holds a block's instructions back: the results that they wait for, and the registers that there are."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tinycc.targets.machine.blocks import Names
from tinycc.targets.machine.instruction import Form
from tinycc.targets.machine.pipeline import Pipeline
from tinycc.targets.machine.rows import OutOfRegisters

Value = tuple[str, int]
"""A name, and the place of the instruction that gave it its value: -1 if that was before the block."""


class Pool(NamedTuple):
    """Registers that some names compete for."""

    size: int
    names: Names | None
    """None for all of the routine's."""


class Dependences:
    """Each write of a name starts a new value, so only true dependences hold instructions back, unless it is pinned."""

    def __init__(self, forms: Sequence[Form], live: Names, pinned: Names, pipeline: Pipeline, may_alias: bool) -> None:
        self.forms = forms
        self.followers: list[list[tuple[int, int]]] = [[] for _ in forms]
        """For each instruction, those that must come after it, and by how many cycles."""
        self.sources: list[tuple[Value, ...]] = []
        self.results: list[tuple[Value, ...]] = []
        self.readers: defaultdict[Value, list[int]] = defaultdict(list)
        self.inherited: list[tuple[int, str, int]] = []
        """The reads of what was written before the block: the place, the name, and how early it is needed."""
        self.last_writer: dict[str, int] = {}
        current = self._trace_registers(pinned, pipeline)
        for name in live | pinned:
            self.readers[current.get(name, (name, -1))].append(len(forms))
        self._trace_memory(may_alias)
        for before, after in pipeline.ties(forms):
            self.followers[before].append((after, 0))

    def _trace_registers(self, pinned: Names, pipeline: Pipeline) -> dict[str, Value]:
        """Returns the value that each name ends with."""
        forms, followers, writer, delay = self.forms, self.followers, self.last_writer, pipeline.delay
        current: dict[str, Value] = {}
        since_written: defaultdict[str, list[int]] = defaultdict(list)
        for index, form in enumerate(forms):
            for name, early in form.reads:
                if name in writer:
                    source = forms[writer[name]]
                    wait = 1 + early if name in source.quick_writes else delay(source, form, early)
                    followers[writer[name]].append((index, wait))
                else:
                    self.inherited.append((index, name, early))
                since_written[name].append(index)
            sources = tuple([current.get(name) or (name, -1) for name in form.sources])
            for value in sources:
                self.readers[value].append(index)
            results = []
            for name in form.writes:
                if name in form.results and name not in pinned:
                    current[name] = (name, index)
                    results.append(current[name])
                else:
                    for other in since_written[name]:
                        if other != index:
                            followers[other].append((index, 0))
                    if writer.get(name, index) != index:
                        followers[writer[name]].append((index, 1))
                writer[name], since_written[name] = index, []
            self.sources.append(sources)
            self.results.append(tuple(results))
        return current

    def _trace_memory(self, may_alias: bool) -> None:
        """Stores keep their order. Stack slots are traced by name, as registers are."""
        last_store, loads = None, list[int]()
        for index, form in enumerate(self.forms):
            if form.slots or not (form.is_store or (form.is_load and may_alias)):
                continue
            if last_store is not None:
                self.followers[last_store].append((index, 0))
            if form.is_store:
                for load in loads:
                    self.followers[load].append((index, 0))
                last_store, loads = index, []
            else:
                loads.append(index)


class Pressure:
    """Lets an instruction overtake others only if those will still find registers in one pool.

    So the instructions that are pending can always issue in their written order, and nothing is ever spilled.
    """

    def __init__(self, pool: Pool, flow: Dependences, given: Names) -> None:
        self._size, self._forms, self._readers = pool.size, flow.forms, flow.readers
        self._sources, self._results = flow.sources, flow.results
        if (names := pool.names) is not None:
            given &= names
            self._sources = [tuple([value for value in each if value[0] in names]) for each in flow.sources]
            self._results = [tuple([value for value in each if value[0] in names]) for each in flow.results]
        self._in_use = in_use = len(given)
        self._peaks: list[int] = []
        """For each pending instruction, the registers in use as it issues, if all issue in their written order."""
        for index, (sources, results) in enumerate(zip(self._sources, self._results, strict=True)):
            spent = [self._readers[value][-1] for value in sources].count(index)
            in_use += len(results) - spent
            self._peaks.append(in_use + spent if flow.forms[index].is_early_clobber else in_use)
            for value in results:
                in_use -= not self._readers[value]
        if max([len(given), *self._peaks]) > pool.size:
            raise OutOfRegisters

    def allows(self, index: int, place: int) -> bool:
        """Whether the instruction `index` can issue before the `place` pending ones that were written before it."""
        growth = len(self._results[index])
        if not (growth and place):
            return True
        if not self._forms[index].is_early_clobber:
            for value in self._sources[index]:
                growth -= len(self._readers[value]) == 1
        return growth <= 0 or max(self._in_use, *self._peaks[:place]) + growth <= self._size

    def issue(self, index: int, overtaken: Sequence[int]) -> None:
        """Before the instruction is taken off the lists of readers."""
        peaks, readers = self._peaks, self._readers
        del peaks[len(overtaken)]
        for value in self._results[index]:
            if readers[value]:
                self._in_use += 1
                for place in range(len(overtaken)):
                    peaks[place] += 1
        for value in self._sources[index]:
            others = readers[value]
            self._in_use -= len(others) == 1
            if overtaken and others[-1] == index:
                last_reader = others[-2] if len(others) > 1 else -1
                for place, other in enumerate(overtaken):
                    if other > last_reader or (other == last_reader and not self._forms[other].is_early_clobber):
                        peaks[place] -= 1

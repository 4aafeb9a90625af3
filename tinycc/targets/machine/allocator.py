"""Which registers each name may have, and which it gets once its block has been scheduled."""

from collections.abc import Iterable, Mapping
from itertools import combinations

from tinycc.targets.machine.blocks import Block, Lifetimes, Names, live_before
from tinycc.targets.machine.dataflow import Pool, Value
from tinycc.targets.machine.instruction import Form, Table
from tinycc.targets.machine.rows import AssemblyError, OutOfRegisters
from tinycc.targets.machine.scheduler import Schedule


class Choices:
    """A name may have any register that all its uses in the routine allow, and that the routine does not name."""

    def __init__(self, table: Table, forms: Iterable[Form]) -> None:
        forms = set(forms)
        self.named_outright = frozenset[str]().union(*(form.real_registers for form in forms))
        self.allowed: dict[str, tuple[str, ...]] = {}
        uses = {use for form in forms for use in form.classes}
        classes = {each for _, each in uses}
        free = {
            each: tuple(x for x in each.registers if self.named_outright.isdisjoint(table.parts_of([x])))
            for each in classes
        }
        for name, each in sorted(uses, key=lambda use: (use[0], len(use[1].registers), use[1].registers)):
            earlier = self.allowed.get(name)
            self.allowed[name] = free[each] if earlier is None else tuple(x for x in earlier if x in free[each])
        for a, b in combinations(classes, 2):
            if a.prefix != b.prefix and table.parts_of(a.registers) & table.parts_of(b.registers):
                raise AssemblyError(f"{a.prefix} and {b.prefix} registers overlap, so one kind must be named outright")
        self._sets = sorted(set(self.allowed.values()), key=lambda registers: (-len(registers), registers))
        self._demand = {x: sum(1 / len(pool) for pool in self._sets if x in pool) for pool in self._sets for x in pool}

    @property
    def pools(self) -> tuple[Pool, ...]:
        if len(self._sets) == 1:
            return (Pool(len(self._sets[0]), None),)
        return tuple(
            Pool(len(pool), frozenset(name for name, own in self.allowed.items() if pool.issuperset(own)))
            for pool in map(frozenset, self._sets)
        )

    def take(self, name: str, free: list[str]) -> str:
        """The free register that other kinds of name can best spare, and of those the last to have been freed."""
        if free and len(self._sets) == 1:
            return free.pop()
        usable = filter(self.allowed[name].__contains__, reversed(free))
        if not (register := min(usable, key=self._demand.__getitem__, default="")):
            raise OutOfRegisters
        free.remove(register)
        return register

    def free_beside(self, held: Iterable[str]) -> list[str]:
        """The most favoured last."""
        taken = set(held)
        return [x for x in reversed(self._demand) if x not in taken]


def spare_registers(pool: Pool, blocks: Mapping[Block, Lifetimes]) -> int:
    """At the busiest point of the code as it was written. It is negative if too many names are alive there."""

    def count(names: set[str]) -> int:
        return len(names if pool.names is None else names & pool.names)

    most = 0
    for block, (_, after, pinned) in blocks.items():
        alive = {*after, *pinned}
        for index in reversed(live_before(block.forms, after)[1]):
            form = block.forms[index]
            alive.update(form.results, form.sources if form.is_early_clobber else ())
            most = max(most, count(alive))
            alive.difference_update(name for name in form.results if name not in pinned)
            alive.update(form.sources)
        most = max(most, count(alive))
    return pool.size - most


def allocate(
    schedule: Schedule, choices: Choices, held: Mapping[str, str], needed: Names
) -> tuple[list[tuple[dict[str, str], dict[str, str]]], dict[str, str]]:
    """For each step, the registers of the names that it reads and writes; and those of all names at the block's end.

    `held` has the registers at the end of the block before, of which this one keeps those that are `needed`.
    """
    registers: dict[Value, str] = {(name, -1): held[name] for name in needed if name in held}
    free = choices.free_beside(registers.values())
    for name in sorted(needed.difference(held)):  # A loop that is left early sets these for what follows it.
        registers[name, -1] = choices.take(name, free)
    current, steps = {name: register for (name, _), register in registers.items()}, []
    for step in schedule.steps:
        sources = {value[0]: registers[value] for value in step.sources}
        spent = [registers.pop(value) for value in step.spent]
        if not step.form.is_early_clobber:
            free += spent
        taken = [choices.take(name, free) for name, _ in step.results]
        if step.form.row.results_ascend:
            taken.sort(key=choices.allowed[step.form.results[0]].index)
        for value, register in zip(step.results, taken, strict=True):
            current[value[0]] = registers[value] = register
        if step.form.is_early_clobber:
            free += spent
        free += map(registers.pop, step.unread)
        steps.append((sources, {name: current[name] for name in step.form.results}))
    return steps, {name: register for (name, _), register in registers.items()}

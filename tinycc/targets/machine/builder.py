"""Writes a routine: instructions on named registers, loops, stack slots, and pointers that move for free."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from tinycc.kernel.build import declared
from tinycc.kernel.expressions import Var
from tinycc.kernel.statements import Assembly
from tinycc.targets.machine.blocks import Block, Body, Loop, Trips, blocks_of, listing
from tinycc.targets.machine.constants import place_constants, spelled_out
from tinycc.targets.machine.instruction import Form, Instruction
from tinycc.targets.machine.machine import BodySize, LoopForm, Machine
from tinycc.targets.machine.routine import Routine
from tinycc.targets.machine.rows import NUMBER, AssemblyError


class Builder:
    """The first of the C `parameters` start in registers under their names, and the others are there to `restore`.

    Write instructions in an order that needs few registers: the scheduler moves them up where it has some to spare,
    and drops those whose results are never used. Nothing is spilled unless the routine says so.

    Without `may_alias`, loads and stores pass each other freely within a block. That is for routines in which a store
    comes after the loads of the same bytes only because it needs their results, and is not loaded back in that block.
    The first `stack_bytes` at the stack pointer are the routine's own.
    """

    def __init__(
        self, machine: Machine, parameters: str | Sequence[Var], *, may_alias: bool = True, stack_bytes: int = 0
    ) -> None:
        self.machine, self._parse = machine, machine.table.parse
        self._parameters = declared(parameters) if isinstance(parameters, str) else tuple(parameters)
        self._may_alias, self._stack_bytes = may_alias, stack_bytes
        self._block = Block()
        self._body: Body = [self._block]
        self._lags: dict[str, int] = {}
        """How far each pointer's register is behind the pointer."""
        self._depth = 0

    def __call__(self, *texts: str) -> None:
        """Add instructions."""
        for text in texts:
            instruction = self._parse(text)
            if self._lags:
                for name in instruction.form.sources:
                    if name in self._lags:
                        self.settle(name)
            self._append(instruction)

    def load(self, mnemonic: str, register: str, pointer: str, offset: int = 0) -> None:
        """If the offset is out of the instruction's reach, the pointer's register moves there."""
        form, reach = _access(self.machine, mnemonic, register, pointer)
        for name in form.sources if form.is_store else ():
            if name != pointer and name in self._lags:
                self.settle(name)
        if reach is not None and self._lags.get(pointer, 0) + offset not in reach:
            self.settle(pointer, -offset)
        self._append(Instruction(form, (self._lags.get(pointer, 0) + offset,)))

    store = load

    def advance(self, pointer: str, distance: int) -> None:
        """Costs nothing until the register itself is needed, or a loop goes round."""
        self._lags[pointer] = self._lags.get(pointer, 0) + distance

    def settle(self, pointer: str, lag: int = 0) -> None:
        """Bring a pointer's register up to date, or to `lag` bytes behind the pointer."""
        self.add(pointer, pointer, self._lags.pop(pointer, 0) - lag)
        if lag:
            self._lags[pointer] = lag

    def constant(self, name: str, number: int) -> None:
        self(*self.machine.constant(name, number))

    def add(self, result: str, source: str, number: int) -> None:
        if number or result != source:
            self(*self.machine.add(result, source, number))

    def save(self, name: str, slot: str = "") -> None:
        """Into the stack slot of that name."""
        self(self._slot_access(self.machine.word_store, name, slot))

    def save_all(self, *names: str) -> None:
        for name in names:
            self.save(name)

    def restore(self, name: str, slot: str = "") -> None:
        self(self._slot_access(self.machine.word_load, name, slot))

    def advance_saved(self, pointer: str, distance: int) -> None:
        self.restore(pointer)
        self.advance(pointer, distance)
        self.save(pointer)

    def fence(self) -> None:
        """End the block: nothing moves across."""
        self._block = Block()
        self._body.append(self._block)

    def repeat(self, count: int, unroll: int = 1, *, spill: bool = False) -> Iterator[None]:
        """`for _ in asm.repeat(...)` runs its body `count` times, as a loop of `unroll` copies and then the rest."""
        trips, rest = divmod(count, unroll)
        if trips > 1:
            counter = f"trips{self._depth}"
            self.constant(counter, trips)
            for _ in self.count_down(counter, trips, spill=spill):
                yield from [None] * unroll
        yield from [None] * (rest if trips > 1 else count)

    def count_down(
        self, counter: str, trips: Trips | None = None, *, spill: bool = False, may_be_zero: bool = False
    ) -> Iterator[None]:
        """A loop of as many trips as the register `counter` says. With `spill`, the body has that register too.

        `trips` is for the cost, unless the counter is itself an argument.
        """
        self.settle(counter)
        with self.capture() as body:
            yield
        form = self.machine.count_down(counter, self.size_of(body), may_be_zero)
        if spill and form.step:
            self.save(counter)
            restore, save = (self._slot_access(x, counter) for x in (self.machine.word_load, self.machine.word_store))
            form = form._replace(step=[restore, *form.step, save])
        self.loop(form, body, counter if trips is None else trips)

    def until(self, pointer: str, limit: str, trips: Trips, *, spill: bool = False) -> Iterator[None]:
        """A loop whose body moves `pointer` on, until that equals `limit`. With `spill`, the limit waits in a slot."""
        self.settle(pointer)
        self.settle(limit)
        if spill:
            self.save(limit)
        with self.capture() as body:
            yield
        form = self.machine.until(pointer, limit, self.size_of(body))
        if spill:
            form = form._replace(step=[self._slot_access(self.machine.word_load, limit), *form.step])
        self.loop(form, body, trips)

    def walk(self, pointer: str, trips: int, stride: int, *, spill: bool = False) -> Iterator[None]:
        """A loop that moves `pointer` on by `stride` after each trip, and so needs no counter."""
        limit = f"limit{self._depth}"
        self.add(limit, pointer, trips * stride)
        for _ in self.until(pointer, limit, trips, spill=spill):
            yield
            self.advance(pointer, stride)

    @contextmanager
    def capture(self) -> Iterator[Body]:
        """Collect a body for `loop`. At its end, every register lags behind its pointer as it did at the start."""
        outside, lags = (self._body, self._block), dict(self._lags)
        self._body, self._depth = [], self._depth + 1
        self.fence()
        yield self._body
        for pointer in list(self._lags | lags):
            self.settle(pointer, lags.get(pointer, 0))
        (self._body, self._block), self._depth = outside, self._depth - 1

    def loop(self, form: LoopForm, body: Body, trips: Trips) -> None:
        """Place a body that has just been captured, as any kind of loop or, with no branch back, as a condition."""
        head, foot = ([Block([self._parse(text)]) for text in texts] for texts in (form.head, form.foot))
        step, last = Block([self._parse(text) for text in form.step]), body[-1]
        for instruction in (each for block in (*head, step, *foot) for each in block.instructions):
            if any(self._lags.get(name) for name in instruction.form.sources):
                raise AssemblyError(f"the registers of `{instruction}` must be settled before its loop is captured")
        assert isinstance(last, Block)
        joined = Block([*last.instructions, *step.instructions])
        self._body.append(Loop(head, [*body[:-1], joined, *foot], trips))
        self.fence()

    def size_of(self, body: Body) -> BodySize:
        code_bytes = 0
        for block in blocks_of(body):
            for instruction in block.instructions:
                if instruction.form.constants:
                    code_bytes += sum(each.form.row.size for each in spelled_out(self.machine, instruction))
                else:
                    code_bytes += instruction.form.row.size
        return BodySize(code_bytes, any(isinstance(part, Loop) for part in body))

    def finish(self, name: str, summary: str) -> Assembly:
        """`name` says what the routine is, and `summary` how it works. Raises `OutOfRegisters`."""
        body = place_constants(self.machine, self._body)
        routine = Routine(self.machine, self._parameters, body, self._may_alias, self._stack_bytes)
        described = routine.lines, routine.cycles, routine.code_bytes, self.machine.directives, routine.cost.counts
        return Assembly(name, summary, self._parameters, *described)

    def __str__(self) -> str:
        return "\n".join(listing(self._body))

    def _slot_access(self, mnemonic: str, name: str, slot: str = "") -> str:
        return f"{mnemonic} {name}, {self.machine.address(self.machine.stack_pointer, f'@{slot or name}')}"

    def _append(self, instruction: Instruction) -> None:
        form = instruction.form
        if self._lags:
            for name in form.results:
                self._lags.pop(name, None)
        if form.labels:
            self._leave_loop(instruction)
        else:
            self._block.instructions.append(instruction)

    def _leave_loop(self, branch: Instruction) -> None:
        if not self._depth or any(self._lags.values()):
            raise AssemblyError(f"`{branch}` must be in a loop, with every pointer settled")
        self._body.append(Block([branch]))
        self.fence()


@cache
def _access(machine: Machine, mnemonic: str, register: str, pointer: str) -> tuple[Form, Sequence[int] | None]:
    """A load, a store or, with no register, a prefetch; and the offsets that it can hold."""
    operands = ", ".join(filter(None, (register, machine.address(pointer, NUMBER))))
    form = machine.table.form(f"{mnemonic} {operands}")
    return form, next(spec.allowed for text, spec in form.operands if text == NUMBER)

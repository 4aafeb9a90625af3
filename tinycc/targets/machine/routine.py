"""A finished routine: its cycles, its size, and its text once registers have been allocated."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from tinycc.kernel.expressions import Var
from tinycc.targets.machine.allocator import Choices, allocate
from tinycc.targets.machine.blocks import Block, Body, Loop, lifetimes, needs
from tinycc.targets.machine.cost import Walker
from tinycc.targets.machine.instruction import Line
from tinycc.targets.machine.machine import Machine
from tinycc.targets.machine.rows import AssemblyError
from tinycc.targets.machine.scheduler import Rules

WORD = 4
_SYMBOL = "$self"
"""Stands for the routine's symbol in its labels, so that registers are allocated once however it is named."""


class Routine:
    """It is scheduled at once, since kernels are chosen by their cycles. Few are chosen, so the rest waits."""

    def __init__(
        self, machine: Machine, parameters: Sequence[Var], body: Body, may_alias: bool, stack_bytes: int
    ) -> None:
        self._machine, self._body, self._stack_bytes = machine, body, stack_bytes
        names = [parameter.name for parameter in parameters]
        self._arguments = dict(zip(names, machine.argument_registers, strict=False))
        self._stacked = [f"@{name}" for name in names[len(self._arguments) :]]
        self._lifetimes = lifetimes(body)
        self._choices = Choices(machine.table, (form for block in self._lifetimes for form in block.forms))
        walker = Walker(self._lifetimes, Rules(machine.pipeline, self._choices.pools, may_alias))
        self.cost, self._schedules = walker.cost(body), walker.schedules
        self.code_bytes = machine.frame_code_bytes + sum(each.code_bytes for each in self._schedules.values())
        """At most."""

    def cycles(self, arguments: Mapping[str, float]) -> float:
        """Of one call, given the arguments that its loops depend on."""
        return self._machine.pipeline.call_cycles + self.cost(arguments)

    def lines(self, symbol: str) -> list[str]:
        """Everything behind the routine's label."""
        return [line.replace(_SYMBOL, symbol) for line in self._lines]

    @cached_property
    def _lines(self) -> list[str]:
        self._verify_arguments()
        allocated, machine = list(self._allocated()), self._machine
        instructions = [line for line in allocated if isinstance(line, Line)]
        used = machine.table.real_registers.intersection(x for line in instructions for x in line.operands)
        slots = sorted({slot for line in instructions for slot in line.form.slots}.difference(self._stacked))
        frame = machine.frame(used | self._choices.named_outright, self._stack_bytes + WORD * len(slots))
        offsets = {slot: self._stack_bytes + WORD * index for index, slot in enumerate(slots)}
        offsets |= {slot: frame.arguments_at + WORD * index for index, slot in enumerate(self._stacked)}
        lines = [_with_offsets(line, offsets) if isinstance(line, Line) else line for line in allocated]
        return [*frame.prologue, *machine.lay_out(lines), *frame.epilogue]

    def _verify_arguments(self) -> None:
        for name in sorted(needs(self._body)):
            if name not in self._arguments:
                raise AssemblyError(f"`{name}` is read before it is written")
            if self._arguments[name] not in self._choices.allowed[name]:
                raise AssemblyError(f"`{name}` cannot be used in {self._arguments[name]}: copy it first")

    def _allocated(self) -> Iterator[Line | str]:
        """The instructions, with stack slots still by name, and the labels."""
        held = self._arguments
        loops: list[Loop] = []

        def visit(body: Sequence[Block | Loop], labels: Mapping[str, str]) -> Iterator[Line | str]:
            nonlocal held
            for part in body:
                if isinstance(part, Loop):
                    own = {label: f".L{_SYMBOL}_{label[1:]}{len(loops)}" for label in (".top", ".end")}
                    loops.append(part)
                    blocks = [block for block in (*part.head, *part.body) if isinstance(block, Block)]
                    targets = {label for block in blocks for form in block.forms for label in form.labels}
                    for label, parts in ((".top", part.head), (".end", part.body)):
                        yield from visit(parts, own)
                        if label in targets:
                            yield f"{own[label]}:"
                    continue
                schedule = self._schedules[part]
                registers, held = allocate(schedule, self._choices, held, self._lifetimes[part].before)
                for step, (sources, results) in zip(schedule.steps, registers, strict=True):
                    written = step.form.filled(part.instructions[step.written_at].numbers)
                    operands = [
                        (sources if spec.is_read else results if spec.is_written else labels).get(text, operand)
                        for operand, (text, spec) in zip(written, step.form.operands, strict=True)
                    ]
                    yield Line(step.form, tuple(operands))

        return visit(self._body, {})


def _with_offsets(line: Line, offsets: Mapping[str, int]) -> Line:
    if line.form.slots:
        line = Line(line.form, tuple(offsets.get(x, x) if isinstance(x, str) else x for x in line.operands))
    line.verify()
    return line

"""Operands such as `=384`: a constant that an instruction can take only from a register.

The busiest ones are loaded once, for as long as there are registers to spare. The others are loaded at each use.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from tinycc.targets.machine.allocator import Choices, spare_registers
from tinycc.targets.machine.blocks import Block, Body, Loop, blocks_of, lifetimes
from tinycc.targets.machine.instruction import Instruction
from tinycc.targets.machine.machine import Machine, with_register

TYPICAL_TRIPS = 8


def place_constants(machine: Machine, body: Body) -> Body:
    """The body with ordinary names and instructions in place of such operands."""
    if not (uses := _uses(body)):
        return body
    kept: list[int] = []
    repeated = [number for number, count in uses.most_common() if count > 1]
    spare = least_spare(machine, _keeping(machine, body, kept)) if repeated else 0
    for number in repeated:
        if len(kept) < spare or least_spare(machine, _keeping(machine, body, [*kept, number])) >= 0:
            kept.append(number)
    return _keeping(machine, body, kept)


def least_spare(machine: Machine, body: Body) -> int:
    """The registers to spare at the busiest point, in the tightest of the pools that hold core registers."""
    blocks = lifetimes(body)
    choices = Choices(machine.table, (form for block in blocks for form in block.forms))
    core = {name for block in blocks for form in block.forms for name, each in form.classes if not each.prefix}
    pools = [pool for pool in choices.pools if pool.names is None or pool.names & core]
    return min((spare_registers(pool, blocks) for pool in pools), default=0)


def spelled_out(machine: Machine, instruction: Instruction, kept: Collection[int] = ()) -> Iterator[Instruction]:
    """What an instruction becomes if only those constants have registers."""
    if not (numbers := instruction.form.constants):
        yield instruction
        return
    text, number = str(instruction), numbers[0]
    if number in kept:
        texts: Sequence[str] = [with_register(text, number, _name(number))]
    else:
        texts = machine.without_constant(text, number, f"literal{len(numbers)}")
    for each in texts:
        yield from spelled_out(machine, machine.table.parse(each), kept)


def _name(number: int) -> str:
    return f"constant{number}".replace("-", "_minus")


def _uses(body: Sequence[Block | Loop], weight: int = 1) -> Counter[int]:
    uses: Counter[int] = Counter()
    for part in body:
        if isinstance(part, Loop):
            uses.update(_uses(part.head, weight))
            uses.update(_uses(part.body, TYPICAL_TRIPS * weight))
            continue
        for form in part.forms:
            for number in form.constants:
                uses[number] += weight
    return uses


def _keeping(machine: Machine, body: Body, kept: Sequence[int]) -> Body:
    """A constant that is kept is loaded as late as it can be without that being in a loop."""
    unloaded = set(kept)

    def loads(instructions: Sequence[Instruction]) -> Iterator[Instruction]:
        for instruction in instructions:
            for number in filter(unloaded.__contains__, instruction.form.constants):
                unloaded.remove(number)
                yield from map(machine.table.parse, machine.constant(_name(number), number))

    def rewritten(block: Block) -> list[Block]:
        if not any(form.constants for form in block.forms):
            return [block]
        new = [each for old in block.instructions for each in (*loads([old]), *spelled_out(machine, old, kept))]
        return [Block(new[:-1]), Block(new[-1:])] if block.forms[-1].labels else [Block(new)]

    def visit(parts: Body) -> Iterator[Block | Loop]:
        for part in parts:
            if isinstance(part, Block):
                yield from rewritten(part)
                continue
            if first := [each for block in blocks_of([part]) for each in loads(block.instructions)]:
                yield Block(first)
            yield Loop([each for block in part.head for each in rewritten(block)], list(visit(part.body)), part.trips)

    return list(visit(body))

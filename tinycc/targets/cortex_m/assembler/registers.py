"""Gives the values of a scheduled run their registers."""

from functools import lru_cache

from tinycc.targets.cortex_m.assembler.scheduler import REMEMBERED_RUNS, Schedule, Value

ARGUMENTS = ("r0", "r1", "r2", "r3")
SAVED = ("r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "lr")
_REGISTERS = (*ARGUMENTS, "r12", *SAVED)


@lru_cache(maxsize=REMEMBERED_RUNS)
def allocate(schedule: Schedule, given: tuple[tuple[str, str], ...]) -> tuple[list[str], dict[str, str]]:
    """From the register of each name at the start: each step's text, and the register of each name at the end."""
    registers: dict[Value, str] = {(name, -1): register for name, register in given}
    free = [register for register in reversed(_REGISTERS) if register not in registers.values()]
    named, texts = dict(given), []
    for step in schedule.steps:
        # A name can be a source in one register and the result in another.
        sources = {value[0]: registers[value] for value in step.sources}
        free += map(registers.pop, step.spent)
        for value in step.results:
            named[value[0]] = registers[value] = free.pop()
        free += map(registers.pop, step.unread)
        texts.append(step.form.text(named, sources))
    return texts, {name: register for (name, _), register in registers.items()}

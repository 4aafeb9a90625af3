"""Gives the names in a function's lines their address registers."""

import itertools
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from functools import cache

from tinycc.targets.xtensa.instructions import effects, is_machine_register
from tinycc.targets.xtensa.loops import Lines, Loop

REGISTERS = tuple(f"a{number}" for number in range(2, 16))

Lifetimes = Mapping[str, tuple[int, int]]


@cache
def _named(line: str) -> tuple[list[str], list[str]]:
    reads, writes, _ = effects(line)
    read, written = (sorted(name for name in names if not is_machine_register(name)) for names in (reads, writes))
    return read, written


def lifetimes_of(lines: Lines, arguments: Sequence[str]) -> Lifetimes:
    """From each name's first mention to its last, and to the end of any loop that it is alive on entering."""
    first, last, position = dict.fromkeys(arguments, 0), dict.fromkeys(arguments, 1), 0

    def visit(items: Lines) -> None:
        nonlocal position
        for item in items:
            if isinstance(item, Loop):
                visit(item.head)
                start = position + 1
                visit(item.body)
                last.update({name: position + 2 for name in first if first[name] <= start < last[name] - 1})
                continue
            position += 2
            read, written = _named(item)
            for name in read:
                assert name in first, f"{name} is read before it is written: {item}"
                last[name] = position + 1
            for name in written:
                first.setdefault(name, position + 1)
                last[name] = position + 2

    visit(lines)
    return {name: (first[name], last[name]) for name in first}


def spare_registers(lifetimes: Lifetimes) -> int:
    """At the busiest point. It is negative if too many names are alive there."""
    changes: Counter[int] = Counter()
    for first, last in lifetimes.values():
        changes[first] += 1
        changes[last] -= 1
    return len(REGISTERS) - max(itertools.accumulate(changes[position] for position in sorted(changes)))


def allocate(lifetimes: Lifetimes) -> dict[str, str]:
    """Each name takes the register that has been free the longest, which leaves the scheduler the most freedom."""
    free, held, registers = deque(REGISTERS), set[str](), dict[str, str]()
    for name, (first, _) in lifetimes.items():
        for spent in sorted(other for other in held if lifetimes[other][1] <= first):
            held.remove(spent)
            free.append(registers[spent])
        held.add(name)
        registers[name] = free.popleft()
    return registers

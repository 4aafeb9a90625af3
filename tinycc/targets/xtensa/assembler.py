"""Leaf functions from lines of assembly whose registers have names, with their loops, costs and sizes.

An operand such as `=384` is a constant in a register: loaded once if a register is spare, and else at each use.
"""

import itertools
import re
import textwrap
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from tinycc.targets.assembly import assembly_routine
from tinycc.targets.kernel import Routine
from tinycc.targets.tiling import ceil_divide
from tinycc.targets.xtensa.instructions import (
    effects,
    is_control,
    is_label,
    is_machine_register,
    load_constant,
    offset,
    renamed,
    scheduled,
    split,
)

REGISTERS = tuple(f"a{number}" for number in range(2, 16))
INSTRUCTION_BYTES = 3
COMMENT_WIDTH = 110

# In instructions, with room for the padding that GNU as adds.
LOOP_REACH = 80
COMPARISON_REACH = 38
ZERO_TEST_REACH = 640

CALL_INSTRUCTIONS = 2
"""Beside its arguments, for a C loop that calls a function."""

Counts = Mapping[str, int]
Trips = Callable[[Counts], float]


@dataclass(frozen=True)
class Loop:
    """`head` runs once and `body` as often as `trips` says for a function's arguments."""

    head: Sequence[str]
    body: "Lines"
    trips: Trips


Lines = Sequence[str | Loop]


def flattened(lines: Lines) -> Iterator[str]:
    for item in lines:
        yield from [item] if isinstance(item, str) else [*item.head, *flattened(item.body)]


def length(lines: Lines) -> int:
    """The most instructions that they can become."""
    return sum(_expanded_length(line) for line in flattened(lines) if not is_label(line))


def _labels(body: Lines) -> tuple[int, int]:
    """Two local labels that no loop inside uses."""
    inner = max((int(line[:-1]) for line in flattened(body) if is_label(line)), default=0)
    return inner + 1, inner + 2


def fits_loop(body: Lines) -> bool:
    return length(body) <= LOOP_REACH and all(isinstance(item, str) for item in body)


def loop(count: str, body: Lines, trips: Trips) -> Loop:
    """`body`, as many times as the register `count` says, which may be 0. It has no overhead if it is short."""
    top, end = _labels(body)
    if fits_loop(body):
        return Loop([f"loopnez {count}, {end}f"], [*body, f"{end}:"], trips)
    left = f"left{top}"
    counted = countdown(left, body, trips)
    guard = [f"beqz {left}, {end}f"] if length(body) <= ZERO_TEST_REACH else [f"bnez {left}, {top}f", f"j {end}f"]
    return Loop([f"mov {left}, {count}", *guard], counted.body, trips)


def countdown(count: str, body: Lines, trips: Trips, between: Lines = ()) -> Loop:
    """`body` until `count`, which starts above 0, has run down, with `between` between the trips."""
    top, end = _labels([*between, *body])
    near = length([*between, *body]) <= ZERO_TEST_REACH
    foot = [
        f"addi {count}, {count}, -1",
        *([f"bnez {count}, {top}b"] if near else [f"beqz {count}, {end}f", f"j {top}b"]),
    ]
    if not between:
        return Loop([], [f"{top}:", *body, *foot, f"{end}:"], trips)
    later = Loop([], between, lambda counts: 1 - 1 / trips(counts))
    return Loop([f"j {end + 1}f"], [f"{top}:", later, f"{end + 1}:", *body, *foot, f"{end}:"], trips)


def until(pointer: str, limit: str, body: Lines, trips: Trips) -> Loop:
    """`body`, at least once, until `pointer` is `limit`."""
    top, end = _labels(body)
    near = length(body) <= COMPARISON_REACH
    foot = [f"bne {pointer}, {limit}, {top}b"] if near else [f"beq {pointer}, {limit}, {end}f", f"j {top}b", f"{end}:"]
    return Loop([], [f"{top}:", *body, *foot], trips)


def unrolled(count: str, times: int, body: Callable[[int], Lines]) -> Lines:
    """`body(times)` while the argument `count` allows, and `body(1)` for the rest. `times` is a power of two."""
    if times == 1:
        return [loop(count, body(1), lambda counts: counts[count])]
    bits = times.bit_length() - 1
    return [
        f"srli trips, {count}, {bits}",
        loop("trips", body(times), lambda counts: counts[count] // times),
        f"extui rest, {count}, 0, {bits}",
        loop("rest", body(1), lambda counts: counts[count] % times),
    ]


def widest(body: Callable[[int], Lines], allowed: Callable[[int], bool] = lambda times: True, most: int = 8) -> int:
    """The most unrolling that is `allowed` and still fits a zero-overhead loop."""
    return next((times for times in (8, 4, 2) if times <= most and allowed(times) and fits_loop(body(times))), 1)


def repeated(times: int, body: Lines) -> Lines:
    if times < 2:
        return [*body] * times
    if fits_loop(body):
        return [loop(f"={times}", body, lambda _: times)]
    left = f"left{_labels(body)[0]}"
    return [f"mov {left}, ={times}", countdown(left, body, lambda _: times)]


def rolled(pieces: Sequence[Sequence[str]], least: int) -> Lines:
    """Straight-line code, in which equal pieces in a row become a loop if they hold `least` instructions."""
    lines: list[str | Loop] = []
    for piece, run in itertools.groupby(pieces):
        times = len(list(run))
        lines += repeated(times, piece) if times * len(piece) >= least else [*piece] * times
    return lines


@dataclass(frozen=True)
class Function:
    """`parameters` are as in C, and name the registers that the arguments arrive in. `a1` points at the frame."""

    stem: str
    parameters: str
    summary: str
    body: Lines
    frame_bytes: int = 0

    @cached_property
    def arguments(self) -> list[str]:
        return re.findall(r"(\w+)(?:,|$)", self.parameters)

    def _assembled(self, kept: Sequence[int]) -> Lines:
        """A constant that is kept is loaded as late as it can be without that being in a loop."""
        lines: list[str | Loop] = [f"entry a1, {ceil_divide(self.frame_bytes, 16) * 16 + 16}"]
        unloaded, numbers = list(kept), itertools.count()
        for item in self.body:
            for value in filter(unloaded.__contains__, _constant_uses([item])):
                unloaded.remove(value)
                lines += load_constant(_constant_name(value), value)
            lines += _with_constants([item], kept, numbers)
        return [*lines, "retw"]

    def _spare_with(self, kept: Sequence[int]) -> int:
        changes: Counter[int] = Counter()
        for first, last in _lifetimes(self._assembled(kept), self.arguments).values():
            changes[first] += 1
            changes[last] -= 1
        return len(REGISTERS) - max(itertools.accumulate(changes[position] for position in sorted(changes)))

    @cached_property
    def spare_registers(self) -> int:
        """Negative if the function has too many names alive at once to be assembled."""
        return self._spare_with(())

    @cached_property
    def _lines(self) -> Lines:
        """Of the constants that are used again and again, the busiest that there are registers for are kept."""
        kept: list[int] = []
        for value, uses in _constant_uses(self.body).most_common():
            if uses > 1 and (len(kept) < self.spare_registers or self._spare_with([*kept, value]) >= 0):
                kept.append(value)
        return self._assembled(kept)

    @cached_property
    def _executed(self) -> Trips:
        return _counter(self._lines)

    def cost(self, **counts: int) -> float:
        """The instructions of one call with these arguments, the caller's included."""
        return self._executed(counts) + CALL_INSTRUCTIONS + 2 * len(self.arguments)

    @cached_property
    def code_bytes(self) -> int:
        return INSTRUCTION_BYTES * sum(not is_label(line) for line in flattened(self._lines))

    @cached_property
    def routine(self) -> Routine:
        registers = _allocate(_lifetimes(self._lines, self.arguments))
        text = _schedule(self._lines, registers, [])
        summary = "\n".join([*textwrap.wrap(self.summary, COMMENT_WIDTH), *_roles(registers)])
        return assembly_routine(self.stem, self.parameters, summary, text, [".type $self, @function"])

    @property
    def name(self) -> str:
        return self.routine.name


def _roles(registers: Mapping[str, str]) -> list[str]:
    """What each register holds in turn, short-lived literals aside."""
    names: dict[str, list[str]] = {register: [] for register in REGISTERS}
    for name, register in registers.items():
        names[register] += [] if name.startswith("literal") else [re.sub(r"(?<=^constant)\d+", "", name)]
    roles = [f"{register}:{'/'.join(own)}" for register, own in names.items() if own]
    return textwrap.wrap(" ".join(roles), COMMENT_WIDTH)


def _constant_of(line: str) -> int | None:
    found = re.search(r"=(-?\d+)", line) if "=" in line else None
    return int(found[1]) if found else None


def _constant_name(value: int) -> str:
    return f"constant{value % (1 << 32)}"


@cache
def _expanded_length(line: str) -> int:
    value = _constant_of(line)
    return 1 if value is None else 1 + len(load_constant("literal", value))


def _constant_uses(lines: Lines, weight: int = 1) -> Counter[int]:
    uses: Counter[int] = Counter()
    for item in lines:
        if isinstance(item, Loop):
            uses += _constant_uses(item.head, weight) + _constant_uses(item.body, 8 * weight)
        elif (value := _constant_of(item)) is not None and not item.startswith("mov "):
            uses[value] += weight
    return uses


def _with_constants(lines: Lines, kept: Sequence[int], numbers: Iterator[int]) -> Lines:
    result: list[str | Loop] = []
    for item in lines:
        if isinstance(item, Loop):
            head = list(flattened(_with_constants(item.head, kept, numbers)))
            result.append(replace(item, head=head, body=_with_constants(item.body, kept, numbers)))
        elif (value := _constant_of(item)) is None:
            result.append(item)
        elif value in kept and not item.startswith("mov "):
            result.append(item.replace(f"={value}", _constant_name(value)))
        elif short := _with_immediates(item, value):
            result += short
        else:
            name = f"literal{next(numbers)}"
            result += [*load_constant(name, value), item.replace(f"={value}", name)]
    return result


def _with_immediates(line: str, value: int) -> list[str]:
    """A move or an addition of a constant that takes no register for it, if there is one."""
    mnemonic, (result, source, *_) = split(line)
    if mnemonic == "mov":
        return load_constant(result, value)
    low = (value + 128) % 256 - 128
    in_reach = mnemonic == "add" and -32768 <= value - low < 32768
    return [*offset(result, source, value - low), *offset(result, result, low)] if in_reach else []


def _counter(lines: Lines) -> Trips:
    once = sum(len(item.head) if isinstance(item, Loop) else not is_label(item) for item in lines)
    loops = [(item.trips, _counter(item.body)) for item in lines if isinstance(item, Loop)]
    return lambda counts: once + sum(trips(counts) * inner(counts) for trips, inner in loops)


@cache
def _named(line: str) -> tuple[list[str], list[str]]:
    reads, writes, _ = effects(line)
    read, written = (sorted(name for name in names if not is_machine_register(name)) for names in (reads, writes))
    return read, written


def _lifetimes(lines: Lines, arguments: Sequence[str]) -> dict[str, tuple[int, int]]:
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


def _allocate(lifetimes: Mapping[str, tuple[int, int]]) -> dict[str, str]:
    """Each name takes the register that has been free the longest, which leaves the scheduler the most freedom."""
    free, held, registers = deque(REGISTERS), set[str](), dict[str, str]()
    for name, (first, _) in lifetimes.items():
        for spent in sorted(other for other in held if lifetimes[other][1] <= first):
            held.remove(spent)
            free.append(registers[spent])
        held.add(name)
        registers[name] = free.popleft()
    return registers


def _schedule(lines: Lines, registers: Mapping[str, str], before: Sequence[str]) -> list[str]:
    text: list[str] = []
    for straight, items in itertools.groupby(lines, lambda item: isinstance(item, str) and not is_control(item)):
        if straight:
            text += scheduled((renamed(line, registers) for line in flattened(list(items))), _last(before, text))
            continue
        for item in items:
            if isinstance(item, str):
                text.append(item if is_label(item) else renamed(item, registers))
                continue
            text += _schedule(item.head, registers, _last(before, text))
            # A trip mostly follows another trip.
            text += _schedule(item.body, registers, _schedule(item.body, registers, []))
    return text


def _last(*texts: Sequence[str]) -> list[str]:
    return [line for text in texts for line in text[-4:] if not is_label(line)]

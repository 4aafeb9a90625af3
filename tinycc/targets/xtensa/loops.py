"""Loops in a function's lines: without overhead where they are short, and with branches that reach where not."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tinycc.targets.xtensa.constants import longest_expansion
from tinycc.targets.xtensa.instructions import is_label

# In instructions, with room for the padding that GNU as adds.
LOOP_REACH = 80
COMPARISON_REACH = 38
ZERO_TEST_REACH = 640

Counts = Mapping[str, int]
Trips = Callable[[Counts], float]


@dataclass(frozen=True)
class Loop:
    """`head` runs once and `body` as often as `trips` says for a function's arguments."""

    head: Sequence[str]
    body: "Lines"
    trips: Trips


Lines = Sequence[str | Loop]


def flattened(lines: Lines) -> list[str]:
    flat: list[str] = []
    for item in lines:
        if isinstance(item, str):
            flat.append(item)
        else:
            flat += [*item.head, *flattened(item.body)]
    return flat


def length(lines: Lines) -> int:
    """The most instructions that they can become."""
    return sum(map(longest_expansion, flattened(lines)))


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


def instruction_counter(lines: Lines) -> Trips:
    """What counts the instructions that are executed for given arguments."""
    once = sum(len(item.head) if isinstance(item, Loop) else not is_label(item) for item in lines)
    loops = [(item.trips, instruction_counter(item.body)) for item in lines if isinstance(item, Loop)]
    return lambda counts: once + sum(trips(counts) * inner(counts) for trips, inner in loops)

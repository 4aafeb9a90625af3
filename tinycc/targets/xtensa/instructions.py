"""Single instructions as text: what each reads and writes, and an order that keeps loads ahead of their uses."""

import itertools
import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

WORD = 4
BYTE_REACH, WORD_REACH = 255, 1020
"""The greatest offsets of a load or store."""

LOAD_DISTANCE = 3
"""A loaded value that is used any sooner stalls the pipeline."""

LOOKAHEAD = 48

_LOADS = ("l8ui", "l16ui", "l16si", "l32i", "lsi", "lsip", "lsx", "ldinc", "lddec")
_STORES = ("s8i", "s16i", "s32i", "ssi")
_ONLY_READ = (*_STORES, "ssr", "ssl", "ssai", "wsr", "mul.aa", "mula.")
_UPDATE_THEIR_RESULT = ("movltz", "movgez", "moveqz", "movnez", "movt.s", "xsr", "madd.s")
_MULTIPLIES = ("mull", "mulsh")
"""Their results are not ready for the next instruction."""
_CONTROL = ("b", "j", "loop", "entry", "retw")


class Effects(NamedTuple):
    reads: frozenset[str]
    writes: frozenset[str]
    loads: frozenset[str]


def split(line: str) -> tuple[str, list[str]]:
    mnemonic, _, operands = line.partition(" ")
    return mnemonic, operands.split(", ") if operands else []


def is_label(line: str) -> bool:
    return line.endswith(":")


def is_control(line: str) -> bool:
    return is_label(line) or line.startswith(_CONTROL)


def is_machine_register(name: str) -> bool:
    """Whether it is not one of the names that are given an address register."""
    return bool(re.fullmatch(r"[mfb]\d+|a1|acclo|acchi|sar|memory", name))


@cache
def effects(line: str) -> Effects:
    mnemonic, operands = split(line)
    names = [operand for operand in operands if operand[0].isalpha()]
    reads, writes = set(names[1:]), set(names[:1])
    if mnemonic.endswith(("ldinc", "lddec", "lsip")):
        writes.add(names[1])
    elif mnemonic.startswith(_ONLY_READ + _CONTROL):
        reads, writes = set(names), set()
    if mnemonic in _UPDATE_THEIR_RESULT:
        reads.add(names[0])
    if mnemonic in ("wsr", "xsr"):
        writes.add(names[1])
    if mnemonic.startswith(("mul.aa", "mula.")):
        writes |= {"acclo", "acchi"}
    reads |= {"memory"} if mnemonic.endswith(_LOADS) else set()
    writes |= {"memory"} if mnemonic in _STORES else set()
    reads |= {"sar"} if mnemonic in ("sra", "srl", "sll", "src") else set()
    writes |= {"sar"} if mnemonic in ("ssr", "ssl", "ssai") else set()
    return Effects(frozenset(reads), frozenset(writes), frozenset(names[:1] if mnemonic.endswith(_LOADS) else ()))


def renamed(line: str, names: Mapping[str, str]) -> str:
    mnemonic, operands = split(line)
    return f"{mnemonic} {', '.join(names.get(operand, operand) for operand in operands)}".rstrip()


def offset(result: str, base: str, distance: int) -> list[str]:
    """`result = base + distance`."""
    if distance == 0:
        return [] if result == base else [f"mov {result}, {base}"]
    if -128 <= distance < 128:
        return [f"addi {result}, {base}, {distance}"]
    if distance % 256 == 0 and -32768 <= distance < 32768:
        return [f"addmi {result}, {base}, {distance}"]
    return [f"add {result}, {base}, ={distance}"]


def advance(pointer: str, distance: int) -> list[str]:
    return offset(pointer, pointer, distance)


class Step(NamedTuple):
    """Loads, and the work that uses them."""

    loads: Sequence[str]
    work: Sequence[str]


def overlapped(steps: Sequence[Step]) -> list[str]:
    """The steps, each loading while the one before works. Three in a row must use different registers."""
    lines = [line for step in steps[:2] for line in step.loads]
    for index, step in enumerate(steps):
        lines += [line for later in steps[index + 2 : index + 3] for line in later.loads] + list(step.work)
    return lines


def scheduled(lines: Iterable[str], before: Sequence[str]) -> list[str]:
    """Straight-line code in its own order, except that a later instruction fills the wait for a load or product."""
    return list(_scheduled(tuple(lines), tuple(before[1 - LOAD_DISTANCE :])))


@lru_cache(maxsize=1024)
def _scheduled(lines: tuple[str, ...], before: tuple[str, ...]) -> tuple[str, ...]:
    waiting, order = deque(lines), list(before)
    while waiting:
        loading = {name for line in order[1 - LOAD_DISTANCE :] for name in effects(line).loads}
        multiplying = effects(order[-1]).writes if order and order[-1].startswith(_MULTIPLIES) else frozenset()
        choices = (_first_ready(waiting, unready) for unready in (loading | multiplying, loading))
        index = next((choice for choice in choices if choice is not None), 0)
        order.append(waiting[index])
        del waiting[index]
    return tuple(order[len(before) :])


def _first_ready(waiting: Iterable[str], pending: set[str]) -> int | None:
    """The first that needs neither a `pending` register nor an instruction that it would overtake."""
    unready, reserved = set(pending), set[str]()
    for index, line in enumerate(itertools.islice(waiting, LOOKAHEAD)):
        reads, writes, _ = effects(line)
        if unready.isdisjoint(reads) and reserved.isdisjoint(writes):
            return index
        unready |= writes
        reserved |= reads | writes
    return None

"""Operands that are constants, which most instructions can take only from a register.

`=384` is loaded once if a register is spare, and else at each use. `#384` always has a register.
"""

import re
from functools import cache

from tinycc.targets.xtensa.instructions import is_label, offset, split

_CONSTANT = re.compile(r"([=#])(-?\d+)")


@cache
def constant_of(line: str) -> int | None:
    found = _CONSTANT.search(line)
    return int(found[2]) if found else None


def is_pinned(line: str) -> bool:
    return "#" in line


def register_of(value: int) -> str:
    return f"constant{value % (1 << 32)}"


def with_register(line: str, register: str) -> str:
    return _CONSTANT.sub(register, line)


@cache
def longest_expansion(line: str) -> int:
    """The most instructions that the line can become."""
    value = constant_of(line)
    if value is None or is_pinned(line):
        return 0 if is_label(line) else 1
    return 1 + len(load_constant("literal", value))


def without_constant(line: str, value: int, spare: str) -> list[str]:
    """The line with immediates in place of its constant, or else after loading that into `spare`."""
    mnemonic, (result, source, *_) = split(line)
    if mnemonic == "mov":
        return load_constant(result, value)
    low = _signed(value, 8)
    if mnemonic == "add" and value - low == _signed(value - low, 16):
        return [*offset(result, source, value - low), *offset(result, result, low)]
    return [*load_constant(spare, value), with_register(line, spare)]


def load_constant(register: str, value: int) -> list[str]:
    """Any 32 bits, without a literal pool, which assemblers place in different ways."""
    value = _signed(value, 32)
    if value == _signed(value, 12):
        return [f"movi {register}, {value}"]
    low = _signed(value, 8)
    middle = _signed(value - low, 16)
    high = _signed((value - low - middle) >> 16, 16)
    if value == low + middle:
        return [f"movi {register}, {low}", f"addmi {register}, {register}, {middle}"]
    additions = [f"{op} {register}, {register}, {part}" for op, part in (("addmi", middle), ("addi", low)) if part]
    return [*load_constant(register, high), f"slli {register}, {register}, 16", *additions]


def _signed(value: int, bits: int) -> int:
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half

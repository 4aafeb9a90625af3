"""What every ESP32 kernel is written with: a builder for its assembly, unrolled loops, and the prices of its C."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

from tinycc.compiler.graph import Node
from tinycc.kernel.analysis import Prices
from tinycc.kernel.contract import Kernel
from tinycc.kernel.statements import Function
from tinycc.targets.machine import Builder
from tinycc.targets.machine.blocks import Trips
from tinycc.targets.xtensa.machine import ESP32, LOOP_REACH
from tinycc.targets.xtensa.table import WIDE_BYTES

PRICES = Prices(operation=2.2, staged_byte=1.0)

LONGEST_LOOP = LOOP_REACH // WIDE_BYTES
"""The instructions that fit in a zero-overhead loop."""

REMEMBERED_ROUTINES = 1024

MASKS = {"high_bytes": 0xFF00FF00, "low_bytes": 0x00FF00FF, "byte_signs": 0x80808080, "halfword_signs": 0x80008000}


def builder(parameters: str, may_alias: bool = False) -> Builder:
    """Without `may_alias`, a routine that loads what it has stored needs a loop or a `fence` between the two."""
    return Builder(ESP32, parameters, may_alias=may_alias)


def hold(asm: Builder, *masks: str, **constants: int) -> None:
    """Loads registers of these names for the loops that follow. Those that nothing reads cost nothing."""
    for name, number in ({mask: MASKS[mask] for mask in masks} | constants).items():
        asm.constant(name, number)


def kernel(driver: Function, node: Node, encoding: str, **others: Any) -> Kernel:
    return Kernel.of(driver, node, PRICES, encoding, **others)


def unrolling(instructions: int, most: int = 8, pointers: int = 3) -> int:
    """The most copies of so many instructions that fit in a zero-overhead loop, as a power of two.

    Room is left for moving each of its `pointers` on.
    """
    return next((n for n in (8, 4, 2) if n <= most and n * instructions + pointers <= LONGEST_LOOP), 1)


def unrolled_loops(asm: Builder, count: str, copies: int, before: Callable[[int], None] | None = None) -> Iterator[int]:
    """Two loops that share the argument `count`: of `copies` items a trip, and of one for the rest.

    It yields the items in a trip once for each loop, and calls `before` with them first. `copies` is a power of two.
    """
    bits = copies.bit_length() - 1
    loops: list[tuple[int, str, Trips]] = [(1, f"mov trips, {count}", count)]
    if copies > 1:
        loops = [
            (copies, f"srli trips, {count}, {bits}", lambda given: given[count] // copies),
            (1, f"extui trips, {count}, 0, {bits}", lambda given: given[count] % copies),
        ]
    for items, counting, trips in loops:
        if before:
            before(items)
        asm(counting)
        for _ in asm.count_down("trips", trips, may_be_zero=True):
            yield items


def unrolled(asm: Builder, count: str, copies: int) -> Iterator[None]:
    """`for _ in unrolled(...)` runs its body `count` times, which may be 0."""
    for items in unrolled_loops(asm, count, copies):
        yield from [None] * items


def dot_product(asm: Builder, products: Sequence[Sequence[str]], longest_unrolled: int) -> None:
    """The pointers move by themselves, so a long sum repeats every four products, and those become a loop."""
    fours = [[line for product in products[i : i + 4] for line in product] for i in range(0, len(products), 4)]
    for four, alike in groupby(fours):
        times = len(list(alike))
        if len(products) <= longest_unrolled or times < 6:
            asm(*four * times)
            continue
        for _ in asm.count_down(f"={times}", times):
            asm(*four)

"""Helium on the machine IR: its hardware loop, its moving pointers, and the loads that fill a vector's lanes."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cache

import numpy as np

from tinycc.kernel.analysis import Prices
from tinycc.targets.cortex_m.assembler import Core
from tinycc.targets.cortex_m.instructions import FLOATS
from tinycc.targets.helium.instructions import MULTIPLY_PIPE, TABLE, VECTORS
from tinycc.targets.machine import BodySize, Builder, Frame, LoopForm, Pipeline
from tinycc.targets.machine.rows import NUMBER

VECTOR_BYTES = 16
LONGEST_HARDWARE_LOOP = 4000
PRICES = Prices(operation=1.2, staged_byte=0.4)


@dataclass(eq=False)
class HeliumCore(Core):
    def count_down(self, counter: str, body: BodySize, may_be_zero: bool) -> LoopForm:
        """The hardware keeps one loop, in LR, so the innermost gets it."""
        if body.has_loops or body.code_bytes > LONGEST_HARDWARE_LOOP:
            return super().count_down(counter, body, may_be_zero)
        return LoopForm([f"wls lr, {counter}, .end" if may_be_zero else f"dls lr, {counter}"], foot=["le lr, .top"])

    def frame(self, used: Set[str], stack_bytes: int) -> Frame:
        """Q4 to Q7 are the float registers that a routine must preserve."""
        return super().frame(used if used.isdisjoint(VECTORS[4:]) else {*used, *FLOATS[16:]}, stack_bytes)


M55 = HeliumCore("cortex-m55", Pipeline(36, lookahead=20, urgency=((MULTIPLY_PIPE, 6),)), PRICES, table=TABLE)


class Assembler(Builder):
    """No routine loads back what it has stored within a block, except through stack slots."""

    def __init__(self, parameters: str, stack_bytes: int = 0) -> None:
        super().__init__(M55, parameters, may_alias=False, stack_bytes=stack_bytes)

    def stream(self, mnemonic: str, register: str, pointer: str, step: int) -> None:
        """Loads or stores at the pointer, and moves that on: in the same instruction, if it reaches so far."""
        if step and step in _steps(mnemonic, register, pointer):
            self(f"{mnemonic} {register}, [{pointer}], #{step}")
        else:
            self.load(mnemonic, register, pointer)
            self.advance(pointer, step)

    def times(self, count: int | None, argument: str, *, may_be_zero: bool = False, trips: float = 0) -> Iterator[None]:
        """A loop of `count` trips or, if that is not known, of as many as an argument on the stack says.

        If that is another stack slot, `trips` stands in for it in the cost.
        """
        if count is not None:
            return self.repeat(count)
        self.restore(f"{argument}_left", argument)
        return self.count_down(f"{argument}_left", trips or argument, spill=True, may_be_zero=may_be_zero)

    def splat(self, vector: str, number: int, itemsize: int = 4) -> None:
        self.constant("lane", number)
        self(f"vdup.{8 * itemsize} {vector}, lane")

    def keep_lanes(self, count: int, lanes: int) -> None:
        """Makes `masked` accesses touch only the first `count` of so many lanes."""
        self.constant("kept", count)
        self(f"vctp.{128 // lanes} kept")

    def overlapped(self, count: int, first_half: Callable[[], None], second_half: Callable[[], None]) -> None:
        """A loop whose every trip ends one item and begins the next, so that different pipes have work."""
        first_half()
        for _ in self.repeat(count - 1):
            second_half()
            first_half()
        second_half()


@cache
def _steps(mnemonic: str, register: str, pointer: str) -> Sequence[int]:
    form = TABLE.form(f"{mnemonic} {register}, [{pointer}], #{NUMBER}")
    return next(spec.allowed or () for text, spec in form.operands if text == NUMBER)


def float_bits(number: float) -> int:
    return int(np.float32(number).view(np.uint32))


def widest_lanes(count: int, itemsize: int) -> int:
    """The most of `count` elements that one load can take. There must be at least four."""
    return min(VECTOR_BYTES // itemsize, 1 << count.bit_length() - 1)


def load_of(lanes: int, itemsize: int, is_aligned: bool = True) -> str:
    """The mnemonic that reads so many elements, and widens them with their signs to fill a vector."""
    if lanes * itemsize == VECTOR_BYTES:
        return "vldrw.u32" if is_aligned else "vldrb.u8"
    return f"vldr{'bh'[itemsize - 1]}.s{128 // lanes}"


def store_of(lanes: int, itemsize: int, is_aligned: bool = True) -> str:
    if lanes * itemsize == VECTOR_BYTES:
        return "vstrw.32" if is_aligned else "vstrb.8"
    return f"vstr{'bh'[itemsize - 1]}.{128 // lanes}"


def masked(mnemonic: str) -> str:
    """The same access, to the lanes that are kept. A load makes the others 0."""
    return f"vpst; {mnemonic.replace('.', 't.')}"

"""The few operations that the scalar kernels are written in. An instruction set spells each in its own way.

A name that starts with `h_` is used seldom or only added to, so Thumb keeps it in a high register.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel.analysis import Prices
from tinycc.targets.machine import Builder, Line, LoopForm, Machine

WORD = 4
Shift = Literal["left", "right", "right unsigned"]


class Core(Machine):
    """What the kernels need to know of a core, beside its instructions."""

    macros: Mapping[str, Sequence[str]]
    """The rows of its table that stand for several lines, with `{0}` for the first operand."""
    prices: Prices
    """Of the C around the routines."""
    byte_order: tuple[int, ...]
    """It reads signed bytes in batches, and comes to the bytes of a batch in this order."""
    lane_tiles: tuple[tuple[int, int], ...]
    """The pairs of pixels, and the channels, that a convolution has registers for. The first is the fastest."""
    compact_tile: tuple[int, int]
    dense_channels: int
    depthwise_outputs: int
    held_weights: int
    """Of a depthwise window's line."""
    epilogue_registers: int
    """For one channel's constants, and for working on a sum."""
    unrolled_products: int
    """The most that a loop's body should have."""

    @abstractmethod
    def assembler(self, parameters: str) -> "Assembler": ...

    def lay_out(self, lines: Sequence[Line | str]) -> Sequence[str]:
        texts: list[str] = []
        for line in lines:
            if isinstance(line, Line) and line.form.mnemonic in self.macros:
                texts += (text.format(*line.operands) for text in self.macros[line.form.mnemonic])
            else:
                texts.append(str(line))
        return texts

    def batched(self, count: int) -> int:
        """The bytes that so many take in whole batches."""
        return count + -count % len(self.byte_order)

    def stored(self, weights: Array) -> Array:
        """As bytes from which `read_bytes` gives the last axis in its order."""
        batches = padded(weights.astype(np.int8), len(self.byte_order)).reshape(-1, len(self.byte_order))
        return batches[:, np.argsort(self.byte_order)].reshape(*weights.shape[:-1], -1)

    def reading_order(self, count: int, is_aligned: bool) -> list[int]:
        """That in which `read_inputs` comes to so many."""
        batch = len(self.byte_order)
        whole = count - count % batch if is_aligned else 0
        return [*(start + i for start in range(0, whole, batch) for i in self.byte_order), *range(whole, count)]


class Assembler(Builder, ABC):
    """No routine loads back what it has stored, except through stack slots."""

    signed_byte_load: str
    byte_store: str

    def __init__(self, core: Core, parameters: str) -> None:
        super().__init__(core, parameters, may_alias=False)
        self.core = core

    @abstractmethod
    def copy(self, result: str, source: str) -> None: ...

    @abstractmethod
    def plus(self, result: str, a: str, b: str) -> None: ...

    @abstractmethod
    def minus(self, result: str, a: str, b: str) -> None:
        """The result is not `b`."""

    @abstractmethod
    def times(self, result: str, a: str, b: str) -> None:
        """The product's low word."""

    @abstractmethod
    def shift(self, result: str, source: str, direction: Shift, bits: int) -> None: ...

    @abstractmethod
    def low_half(self, result: str, source: str) -> None:
        """With its sign."""

    @abstractmethod
    def hold(self, value: str, limit: str) -> None:
        """Within 0 and `limit`."""

    @abstractmethod
    def plus_unless_negative(self, total: str, a: str, step: str) -> None:
        """Adds `a`, and then `step` if the total is not negative by then."""

    @abstractmethod
    def workable(self, name: str, spare: str) -> str:
        """A name with that value on which any operation is cheap: itself, or else `spare`."""

    @abstractmethod
    def start_sums(self, sums: Sequence[str], value: str) -> dict[str, str]:
        """Returns the name that each sum's first addition must read in its place, if it has not been set."""

    @abstractmethod
    def read_words(self, pointer: str, *names: str) -> None:
        """Loads them, and moves the pointer past them."""

    @abstractmethod
    def read_bytes(self, pointer: str, names: Sequence[str]) -> Iterator[str]:
        """Loads each signed byte when it is asked for, in the core's order. The pointer moves by whole batches."""

    @abstractmethod
    def while_negative(self, name: str) -> LoopForm:
        """For a short body."""

    @abstractmethod
    def unless_zero(self, name: str, addend: int) -> LoopForm:
        """Adds a number of up to 255 to a register, and skips a short body if that gives 0."""

    def read_inputs(self, pointer: str, name: str, count: int, is_aligned: bool) -> Iterator[int]:
        """Loads each of so many signed bytes in turn, and gives its index. It reads no byte beyond them."""
        order = self.core.reading_order(count, is_aligned)
        whole = count - count % len(self.core.byte_order) if is_aligned else 0
        for _, index in zip(self.read_bytes(pointer, [name] * whole), order[:whole], strict=True):
            yield index
        for index in order[whole:]:
            self.load(self.signed_byte_load, name, pointer)
            self.advance(pointer, 1)
            yield index

    def stretches(self, pointer: str, count: int, most: int, stride: int, *, spill: bool = False) -> Iterator[int]:
        """Cuts `count` steps, which each move the pointer by `stride`, into a loop of `most` a trip and the rest."""
        trips = count // most
        if trips > 1:
            limit = "limit" if spill else "h_limit"
            self.add(limit, pointer, trips * most * stride)
            for _ in self.until(pointer, limit, trips, spill=spill):
                yield most
        if rest := count % most if trips > 1 else count:
            yield rest


def padded(array: Array, multiple: int) -> Array:
    """With zeros at the end of its last axis."""
    missing = np.zeros((*array.shape[:-1], -array.shape[-1] % multiple), array.dtype)
    return np.concatenate([array, missing], axis=-1)


def as_words(numbers: Array) -> Array:
    """Their low 32 bits."""
    return np.asarray(numbers & 0xFFFFFFFF).astype("<u4")

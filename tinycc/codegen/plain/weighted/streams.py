"""Runs of weights or indices in flash, whole or packed in fields of a few bits."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinycc.compiler.formats import Format
from tinycc.compiler.types import Array
from tinycc.kernel import band
from tinycc.kernel.expressions import Buffer, Expr, Var
from tinycc.kernel.types import INT32, UINT8, UINT32, Type
from tinycc.targets.arithmetic.sparse import ValueCoding
from tinycc.targets.tiling import ceil_divide


def field(pointer: Expr, index: int, bits: int, signed: bool = False) -> Expr:
    """Field number `index` of those that start at the byte `pointer`, lowest bits first.

    With 3 bits, field 2 is the top two bits of byte 0 below the lowest bit of byte 1.
    """
    byte, offset = divmod(index * bits, 8)
    source = pointer[byte]
    if offset + bits > 8:
        # Joining the whole bytes would let a compiler load them as one unaligned halfword.
        source, offset = source >> offset | pointer[byte + 1] << 8 - offset, 0
    if signed:
        return (source.cast(UINT32) << 32 - offset - bits).cast(INT32) >> 32 - bits
    return source >> offset if offset + bits == 8 else source >> offset & (1 << bits) - 1


def fields_per_cycle(bits: int) -> int:
    """The fewest fields that end on a whole byte."""
    return 8 // math.gcd(bits, 8)


@dataclass(frozen=True)
class WeightStream:
    """The weights' values in the order of their use, which `pointer` moves through."""

    dtype: np.dtype[np.generic]
    coding: ValueCoding

    @cached_property
    def pointer(self) -> Var:
        return Var("w", (UINT8 if self.coding.bits else Type.of(self.dtype)).pointer())

    def buffer(self, length: int, pack: Callable[[], Array]) -> Buffer:
        return band.packed_constant("weights", self.pointer.type.pointee, length, pack)

    @cached_property
    def codebook(self) -> Buffer | None:
        return None if self.coding.codebook is None else band.constant("codebook", self.coding.codebook)

    def read(self, index: int) -> Expr:
        """The value that many behind `pointer`."""
        if not self.coding.bits:
            return self.pointer[index]
        return self.decoded(field(self.pointer, index, self.coding.bits, signed=self.codebook is None))

    def decoded(self, code: Expr) -> Expr:
        return code if self.codebook is None else self.codebook[code]

    def length(self, count: int) -> int:
        """How far `pointer` moves past that many values, up to the next whole byte."""
        return ceil_divide(count * self.coding.bits, 8) if self.coding.bits else count

    @property
    def cost(self) -> float:
        """Of reading one."""
        if not self.coding.bits:
            return 1
        straddling, decoding = 0.7 if 8 % self.coding.bits else 0, 0 if self.codebook is None else 1
        return 1 + self.coding.bits / 8 + straddling + decoding

    def describe(self, layout: Format) -> Format:
        entries = 0 if self.coding.codebook is None else len(self.coding.codebook)
        return Format(layout.levels, layout.block, layout.index_bits, self.coding.bits, entries)

    @property
    def dense_format(self) -> Format | None:
        return self.describe(Format()) if self.coding.bits else None

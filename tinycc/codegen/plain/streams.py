"""Runs of weights or indices in flash, whole or in fields of a few bits, as C reads them."""

import math
from dataclasses import dataclass

import numpy as np

from tinycc.compiler.formats import Format
from tinycc.compiler.types import Array
from tinycc.kernel.contract import c_type
from tinycc.targets.arithmetic.sparse import ValueCoding
from tinycc.targets.tiling import ceil_divide


def field(pointer: str, index: int, bits: int, signed: bool = False) -> str:
    """Field number `index` of those that start at the byte `pointer`."""
    byte, offset = divmod(index * bits, 8)
    text = f"{pointer}[{byte}]"
    if offset + bits > 8:
        text = f"({text} | {pointer}[{byte + 1}] << 8)"
    if signed:
        return f"((int32_t)((uint32_t){text} << {32 - offset - bits}) >> {32 - bits})"
    text = f"({text} >> {offset})" if offset else text
    return text if offset + bits == 8 else f"({text} & {(1 << bits) - 1})"


def fields_per_cycle(bits: int) -> int:
    """The fewest fields that end on a whole byte."""
    return 8 // math.gcd(bits, 8)


@dataclass(frozen=True)
class Values:
    """The weights' values, which the pointer `w` walks through."""

    dtype: np.dtype[np.generic]
    coding: ValueCoding

    @property
    def type(self) -> str:
        return "uint8_t" if self.coding.bits else c_type(self.dtype)

    def read(self, index: int) -> str:
        if not self.coding.bits:
            return f"w[{index}]"
        return self.decoded(field("w", index, self.coding.bits, signed=self.coding.codebook is None))

    def decoded(self, code: str) -> str:
        return code if self.coding.codebook is None else f"codebook[{code}]"

    def length(self, count: int) -> int:
        """How far `w` moves past that many values, up to the next whole byte."""
        return ceil_divide(count * self.coding.bits, 8) if self.coding.bits else count

    def nbytes(self, count: int) -> int:
        return self.length(count) * (1 if self.coding.bits else self.dtype.itemsize)

    @property
    def constants(self) -> dict[str, Array]:
        return {} if self.coding.codebook is None else {"codebook": self.coding.codebook}

    @property
    def cost(self) -> float:
        """Of reading one."""
        if not self.coding.bits:
            return 1
        straddles = 8 % self.coding.bits != 0
        return 1 + self.coding.bits / 8 + 0.7 * straddles + (self.coding.codebook is not None)

    def describe(self, layout: Format) -> Format:
        entries = 0 if self.coding.codebook is None else len(self.coding.codebook)
        return Format(layout.levels, layout.block, layout.index_bits, self.coding.bits, entries)

    @property
    def dense_format(self) -> Format | None:
        return self.describe(Format()) if self.coding.bits else None

    def title(self, stem: str) -> str:
        return f"{stem}, {self.dense_format}" if self.dense_format else stem

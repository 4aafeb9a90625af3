"""Packs a matrix of weights in the formats of `compiler.formats`, and says what each would take without packing it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinycc.compiler.formats import Format, Level
from tinycc.compiler.types import Array
from tinycc.targets.arithmetic.contraction import Contraction

LEAST_ZEROS = 0.15
"""With a smaller share of zeros, no sparse format saves anything."""

LARGEST_CODEBOOK = 256


def pack_bits(codes: Array, bits: int) -> Array:
    """The low `bits` of each code, lowest first, as bytes. Each row of a matrix starts a new byte."""
    codes = codes.astype(np.uint8)
    if bits == 8:
        return codes
    planes = np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(planes.reshape(*codes.shape[:-1], codes.shape[-1] * bits), axis=-1, bitorder="little")


@dataclass(frozen=True)
class Entries:
    """The stored blocks of a compressed level, row after row."""

    counts: Array
    """For each row of blocks."""

    deltas: Array
    """Each block's column less the one before it in its row, or less 0 for the first. Columns count in blocks."""

    values: Array
    """[entry, block rows, block columns]. Blocks of zeros bridge gaps that are too long, and fill up rows."""


@dataclass(frozen=True)
class Blocks:
    """A matrix cut into blocks, whose shape must divide its own."""

    matrix: Array
    block: tuple[int, int] = (1, 1)

    @cached_property
    def _grid(self) -> Array:
        """[row, column, block rows, block columns]"""
        height, width = self.block
        return self.matrix.reshape(-1, height, self.matrix.shape[1] // width, width).swapaxes(1, 2)

    @cached_property
    def stored(self) -> Array:
        """Whether each block has anything but zeros."""
        return np.asarray(self.matrix != 0 if self.block == (1, 1) else self._grid.any(axis=(2, 3)))

    @cached_property
    def density(self) -> float:
        return int(np.count_nonzero(self.stored)) / self.stored.size

    @cached_property
    def _positions(self) -> tuple[Array, Array, Array]:
        """The row and the column of each stored block, and its distance from the one before."""
        rows, columns = np.divmod(np.flatnonzero(self.stored).astype(np.int32), np.int32(self.stored.shape[1]))
        return rows, columns, np.where(np.diff(rows, prepend=-1), columns, np.diff(columns, prepend=0))

    def _spans(self, index_bits: int) -> Array:
        """The entries that each stored block takes, with those that bridge the gap before it."""
        longest = (1 << index_bits) - 1
        return np.asarray(np.maximum((self._positions[2] + longest - 1) // longest, 1))

    def counts(self, index_bits: int, multiple: int = 1) -> Array:
        """The entries in each row, when that is made a multiple of `multiple`."""
        needed = np.bincount(self._positions[0], self._spans(index_bits), len(self.stored)).astype(np.int64)
        return np.asarray(needed + -needed % multiple)

    def entries(self, index_bits: int, multiple: int = 1) -> Entries:
        """Rows are filled up with deltas of 0, so no entry lies outside the matrix."""
        (rows, columns, distances), spans = self._positions, self._spans(index_bits)
        needed, counts = self.counts(index_bits), self.counts(index_bits, multiple)
        filling = counts - needed
        places = np.cumsum(spans) - 1 + (np.cumsum(filling) - filling)[rows]
        within_row = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        longest = (1 << index_bits) - 1
        deltas = np.where(within_row < np.repeat(needed, counts), longest, 0).astype(np.min_scalar_type(longest))
        deltas[places] = distances - (spans - 1) * longest
        values = np.zeros((len(deltas), *self.block), self.matrix.dtype)
        values[places] = self._grid[rows, columns]
        return Entries(counts, deltas, values)


def sparse_matrix(layer: Contraction) -> Array | None:
    """The weights as [outputs, products], if enough of them are zeros to be worth leaving out."""
    matrix = layer.weights.reshape(len(layer.weights), -1)
    is_sparse = np.count_nonzero(matrix) <= (1 - LEAST_ZEROS) * matrix.size
    return matrix if is_sparse and not layer.weight_zero_points.any() else None


def compressed_format(index_bits: int, block: tuple[int, int] = (1, 1)) -> Format:
    return Format((Level.DENSE, Level.COMPRESSED), block, index_bits)


@dataclass(frozen=True)
class ValueCoding:
    """Values in `bits` each: signed integers, or positions in `codebook`. With 0 bits they stay as they are."""

    bits: int = 0
    codebook: Array | None = None

    @classmethod
    def choices(cls, weights: Array, with_zero: bool = False) -> list["ValueCoding"]:
        """The narrowest signed integers and the smallest codebook that hold the weights, where those are narrower."""
        flat, found = weights.ravel(), []
        width = 8 * flat.itemsize
        if flat.dtype == np.int8:
            width = max(int(flat.max()), ~int(flat.min()), 0).bit_length() + 1
            found += [cls(width)] if width < 8 else []
        most = min(1 << width - 1, LARGEST_CODEBOOK)
        if len(set(flat[:: max(flat.size >> 10, 1)].tolist())) <= most:  # A sample rules most weights out, quickly.
            # NumPy's vector code can misorder float16 numbers when most are zeros.
            codebook = np.unique(np.append(flat, np.zeros(int(with_zero), np.float32))).astype(flat.dtype)
            if len(codebook) <= most and np.isfinite(codebook).all():
                found.append(cls(max((len(codebook) - 1).bit_length(), 1), codebook))
        return found

    def within_bytes(self) -> "ValueCoding":
        """Widened until no value straddles two bytes."""
        bits = self.bits and 1 << (self.bits - 1).bit_length()
        return ValueCoding(0 if bits == 8 and self.codebook is None else bits, self.codebook)

    def codes(self, values: Array) -> Array:
        return values if self.codebook is None else np.searchsorted(self.codebook, values)

    def pack(self, values: Array) -> Array:
        return pack_bits(self.codes(values), self.bits) if self.bits else values

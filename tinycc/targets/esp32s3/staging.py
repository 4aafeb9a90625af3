"""Where a window kernel finds its input: in place, or copied to scratch with its padding around it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from tinycc.kernel.statements import Assembly
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.esp32s3.table import core
from tinycc.targets.esp32s3.vectors import LANES, Piece, aligned_to, emit, splat
from tinycc.targets.machine import Builder
from tinycc.targets.tiling import ceil_divide

MOST_UNROLLED = 6


class RowCopy(NamedTuple):
    """A staged row is `before` vectors of padding, `inside` of the input, and `after` of padding."""

    before: int
    inside: int
    after: int
    spacing: int
    """From one vector to the next, in the input."""
    alignment: int
    size: int
    last_size: int
    last_padding: int
    """The bytes of padding that share the last vector with the input."""
    row_bytes: int
    """Of the input."""


@dataclass(frozen=True)
class Layout:
    """The bytes from one pixel to the next and from one row to the next, as the windows read them."""

    pixel: int
    row: int
    alignment: int
    """Of a row's start, for any group of channels."""
    origin: int = 0
    """From a row's start to its first window."""
    copy: RowCopy | None = None
    is_per_group: bool = False
    """Whether the copy holds only one group's channels."""

    @classmethod
    def whole_rows(cls, image: Image, alignment: int, group_alignment: int = LANES) -> "Layout":
        """`alignment` is that of the input's rows."""
        depth, length = image.depth, image.row_length
        if not image.is_padded:
            return cls(depth, length, aligned_to(alignment, group_alignment))
        left, right = (pad * depth for pad in (image.across.pad, image.across.pad_after))
        before, count, both = (ceil_divide(nbytes, LANES) for nbytes in (left, length, length + right))
        last = length - (count - 1) * LANES
        copy = RowCopy(before, count, both - count, LANES, alignment, LANES, last, min(LANES - last, right), length)
        return cls(depth, (before + both) * LANES, group_alignment, before * LANES - left, copy)

    @classmethod
    def planes(cls, image: Image, alignment: int) -> "Layout":
        """Of up to 16 channels at a time, with a vector for each pixel."""
        across, size, alignment = image.across, min(image.depth, LANES), aligned_to(alignment, image.depth)
        counts = across.pad, across.length, across.pad_after
        copy = RowCopy(*counts, image.depth, alignment, size, size, 0, image.row_length)
        return cls(LANES, sum(counts) * LANES, LANES, 0, copy, is_per_group=True)

    def tap_offsets(self, image: Image) -> list[int]:
        down, across = image.down.dilation * self.row, image.across.dilation * self.pixel
        return [row * down + column * across for row in range(image.down.size) for column in range(image.across.size)]


class Fetch(NamedTuple):
    """A piece of a window, and how far the pointer then moves from its start."""

    piece: Piece
    onward: int


def fetches(offsets: Sequence[int], sizes: Sequence[int], period: int, origin: int, step: int) -> tuple[Fetch, ...]:
    """For a window that is `origin` bytes past a multiple of `period`. The last moves on to the next window."""
    pieces = [Piece(size, math.gcd(period, origin + offset)) for offset, size in zip(offsets, sizes, strict=True)]
    places = pairwise([*zip(offsets, pieces, strict=True), (offsets[0] + step, pieces[0])])
    return tuple(Fetch(piece, there + following.lead - here) for (here, piece), (there, following) in places)


@cache
def stager(copy: RowCopy) -> Assembly:
    asm = Builder(core(), "void *to, const int8_t *x, int above, int rows, int below, int padding", may_alias=False)

    def pad(vectors: int) -> None:
        for _ in asm.repeat(vectors, vectors if 0 < vectors <= MOST_UNROLLED else 1):
            asm("ee.vst.128.ip q_padding, to, 16")

    def move(piece: Piece, onward: int) -> None:
        emit(asm, [*piece.load("q_x", "x", onward), "ee.vst.128.ip q_x, to, 16"])

    whole, last = Piece(copy.size, copy.alignment), Piece(copy.last_size, copy.alignment)
    first, alike = whole if copy.inside > 1 else last, max(copy.inside - 2, 0)
    splat(asm, "q_padding", "padding")
    asm.add("x", "x", first.lead)
    for _ in asm.count_down("above", may_be_zero=True):
        pad(1)
    for _ in asm.count_down("rows", may_be_zero=True):
        pad(copy.before)
        for _ in asm.repeat(alike, alike if 0 < alike <= MOST_UNROLLED else 2):
            move(whole, copy.spacing + whole.lead)
        if copy.inside > 1:
            move(whole, copy.spacing + last.lead)
        move(last, copy.row_bytes - (copy.inside - 1) * copy.spacing + first.lead)
        if copy.last_padding:
            unit = math.gcd(4, copy.last_size, copy.last_padding)
            asm("addi edge, to, -16")
            asm(*(f"s{8 * unit}i padding, edge, {copy.last_size + x}" for x in range(0, copy.last_padding, unit)))
        pad(copy.after)
    for _ in asm.count_down("below", may_be_zero=True):
        pad(1)
    return asm.finish("stage", "Copies `rows` rows with padding at their sides, and so many vectors above and below.")

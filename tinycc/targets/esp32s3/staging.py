"""Where a window kernel finds its input: in place, or copied to scratch with its padding around it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Dense
from tinycc.kernel.band import operand
from tinycc.kernel.statements import Assembly
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.esp32s3.table import core
from tinycc.targets.esp32s3.vectors import LANES, Piece, aligned_to, emit, repeated_byte, splat
from tinycc.targets.machine import Builder
from tinycc.targets.tiling import ceil_divide

MOST_UNROLLED = 6


class RowCopy(NamedTuple):
    """A staged row is `before` vectors of padding, `inside` of the input, and `after` of padding.

    Sizes are in elements, each of which gives one staged byte.
    """

    before: int
    inside: int
    after: int
    spacing: int
    """From one vector's elements to the next one's, in the input."""
    size: int
    last_size: int
    last_padding: int
    """The padding that shares the last vector with the input."""
    row_length: int
    """Of the input."""
    itemsize: int
    alignment: int
    """In bytes, of every vector's elements in the input."""


@dataclass(frozen=True)
class Layout:
    """The bytes from one pixel to the next and from one row to the next, as the windows read them.

    An int16 input is always staged, as a plane of high bytes and another of low ones.
    """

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
    def whole_rows(cls, node: Node, image: Image, group_alignment: int) -> "Layout":
        depth, length, (itemsize, alignment) = image.depth, image.row_length, _elements(node)
        if not image.is_padded and itemsize == 1:
            return cls(depth, length, aligned_to(alignment, group_alignment))
        left, right = (pad * depth for pad in (image.across.pad, image.across.pad_after))
        before, inside, both = (ceil_divide(count, LANES) for count in (left, length, length + right))
        last = length - (inside - 1) * LANES
        shared = min(LANES - last, right)
        copy = RowCopy(before, inside, both - inside, LANES, LANES, last, shared, length, itemsize, alignment)
        return cls(depth, (before + both) * LANES, group_alignment, before * LANES - left, copy)

    @classmethod
    def per_group(cls, node: Node, image: Image) -> "Layout":
        """With a vector for each pixel, whatever the number of channels."""
        across, size, (itemsize, alignment) = image.across, min(image.depth, LANES), _elements(node)
        counts, alignment = (across.pad, across.length, across.pad_after), aligned_to(alignment, image.depth * itemsize)
        copy = RowCopy(*counts, image.depth, size, size, 0, image.row_length, itemsize, alignment)
        return cls(LANES, sum(counts) * LANES, LANES, 0, copy, is_per_group=True)

    def tap_offsets(self, image: Image) -> list[int]:
        down, across = image.down.dilation * self.row, image.across.dilation * self.pixel
        return [row * down + column * across for row in range(image.down.size) for column in range(image.across.size)]


def _elements(node: Node) -> tuple[int, int]:
    """The input's itemsize, and the alignment of a band's rows. Work that accumulates is taken whole."""
    x, is_whole = operand(node, 0, LANES), node.op.banding(node.signature).accumulates and isinstance(node.op, Dense)
    return x.type.pointee.itemsize, LANES if is_whole else x.alignment


class Fetch(NamedTuple):
    """A piece of a window, and how far the pointer then moves from its start."""

    piece: Piece
    onward: int


def fetches(offsets: Sequence[int], sizes: Sequence[int], period: int, origin: int, step: int) -> tuple[Fetch, ...]:
    """For a window that is `origin` bytes past a multiple of `period`. The last moves on to the next window."""
    pieces = [Piece(size, math.gcd(period, origin + offset)) for offset, size in zip(offsets, sizes, strict=True)]
    places = pairwise([*zip(offsets, pieces, strict=True), (offsets[0] + step, pieces[0])])
    return tuple(Fetch(piece, there + following.lead - here) for (here, piece), (there, following) in places)


def staged_byte(value: int, itemsize: int, plane: int) -> int:
    """A low byte is staged less 128, to be signed."""
    return value >> 8 * (itemsize - 1) if plane == 0 else value % 256 - 128


@cache
def stager(copy: RowCopy, plane: int) -> Assembly:
    asm = Builder(core(), "void *to, const void *x, int above, int rows, int below, int padding", may_alias=False)

    def pad(vectors: int) -> None:
        for _ in asm.repeat(vectors, vectors if 0 < vectors <= MOST_UNROLLED else 1):
            asm("ee.vst.128.ip q_padding, to, 16")

    def lead(size: int) -> int:
        return Piece(min(size * copy.itemsize, LANES), copy.alignment).lead

    def move(size: int, onward: int, following: int) -> None:
        """`following` is the size of the next."""
        offsets = range(0, size * copy.itemsize, LANES)
        sizes = [min(size * copy.itemsize - offset, LANES) for offset in offsets]
        step = onward * copy.itemsize + lead(following) - lead(size)
        if copy.itemsize > len(offsets):
            asm("ee.zero.q q_x1")
        for index, (piece, moved) in enumerate(fetches(offsets, sizes, copy.alignment, 0, step)):
            emit(asm, piece.load(f"q_x{index}", "x", moved))
        if copy.itemsize > 1:
            asm("ee.vunzip.8 q_x0, q_x1", *(["ee.xorq q_x1, q_x0, q_signs"] if plane else []))
        asm(f"ee.vst.128.ip q_x{copy.itemsize - 1}, to, 16")

    first, alike = copy.size if copy.inside > 1 else copy.last_size, max(copy.inside - 2, 0)
    splat(asm, "q_padding", "padding")
    splat(asm, "q_signs", repeated_byte(-128))
    asm.add("x", "x", lead(first))
    for _ in asm.count_down("above", may_be_zero=True):
        pad(1)
    for _ in asm.count_down("rows", may_be_zero=True):
        pad(copy.before)
        for _ in asm.repeat(alike, alike if 0 < alike <= MOST_UNROLLED else 2):
            move(copy.size, copy.spacing, copy.size)
        if copy.inside > 1:
            move(copy.size, copy.spacing, copy.last_size)
        move(copy.last_size, copy.row_length - (copy.inside - 1) * copy.spacing, first)
        if copy.last_padding:
            unit = math.gcd(4, copy.last_size, copy.last_padding)
            asm("addi edge, to, -16")
            asm(*(f"s{8 * unit}i padding, edge, {copy.last_size + x}" for x in range(0, copy.last_padding, unit)))
        pad(copy.after)
    for _ in asm.count_down("below", may_be_zero=True):
        pad(1)
    return asm.finish("stage", "Copies `rows` rows with padding at their sides, and so many vectors above and below.")

"""A band's input with its padding in place: where it lies if that will do, and otherwise copied to scratch."""

from dataclasses import dataclass
from functools import cached_property

from tinycc.kernel.band import ROW
from tinycc.kernel.build import Body, assign, call, function, let, when
from tinycc.kernel.expressions import Buffer, Expr, Operand, Var, all_of
from tinycc.kernel.statements import Function
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.drivers.padding import padded_rows
from tinycc.targets.tiling import ceil_divide

WORD = 4


@dataclass(frozen=True)
class PaddedInput:
    """Distances are in elements."""

    image: Image
    x: Buffer
    padding: int
    always_copies: bool = False
    """For a kernel that reads more rows than its band has, and drops what it makes of them."""

    @property
    def itemsize(self) -> int:
        return self.x.type.pointee.itemsize

    @property
    def copies(self) -> bool:
        return self.image.is_padded or self.always_copies

    @cached_property
    def pitch(self) -> int:
        """From one row to the next. Where rows are padded at the sides, their stored part starts on a word."""
        across = self.image.across
        if not across.overhangs:
            return self.image.row_length
        return WORD * ceil_divide((across.pad + across.length + across.pad_after) * self.image.depth, WORD)

    def room_bytes(self, rows: int) -> int:
        """What `point` needs for that many output rows, in whole words."""
        if not self.copies:
            return 0
        return WORD * ceil_divide((self._lead + self.image.down.span(rows) * self.pitch) * self.itemsize, WORD)

    def start(self, room: Expr) -> Expr:
        """Of the rows that `copy` leaves in `room`."""
        return room.viewed_as(self.x.type.pointee) + self._lead

    def copy(self, line: Operand, lines: Operand, room: Expr) -> Body:
        """The input of so many output rows, from the band's row `line`."""
        down = self.image.down
        return call(self._padder, padded=self.start(room), top=down.start(ROW + line), count=down.reach(lines))

    def point(self, pointer: Var, line: Operand, lines: Operand, room: Expr) -> Body:
        """Declares `pointer`, at the input of so many output rows from the band's row `line`."""
        image, top = self.image, self.image.down.start(ROW + line)
        if not self.copies:
            return let(pointer, self.x + line * (image.down.stride * self.pitch))
        copied = self.copy(line, lines, room)
        if not (image.across.overhangs or self.always_copies):
            is_stored = all_of(top >= 0, top + image.down.reach(lines) <= image.down.length)
            copied = when(is_stored, assign(pointer, self.x + image.offset(top - image.first_row, 0)), otherwise=copied)
        return [let(pointer, self.start(room)), copied]

    @property
    def _lead(self) -> int:
        return -self.image.across.pad * self.image.depth % (WORD // self.itemsize)

    @cached_property
    def _padder(self) -> Function:
        padded = Var("padded", self.x.type.pointee.pointer(writable=True))
        body = padded_rows(self.image, self.x, padded, Var("top"), Var("count"), self.pitch, self.padding)
        return function("pad_rows", "Copies `count` rows from row `top`, with their padding.", body)

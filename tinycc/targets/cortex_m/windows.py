"""How kernels reach a band's input: rows with their padding filled in, and the windows of several pixels at once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tinycc.compiler.operators import Window
from tinycc.compiler.types import DType
from tinycc.kernel.contract import Routine, c_type
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.driver import statements
from tinycc.targets.tiling import ceil_divide, even_unroll

COPYING_CODE_BYTES = 320
"""Of a routine that pads rows or gathers a window."""


def first_stored_row(window: Window) -> str:
    """In C, the input row that `x0` points at."""
    top = f"row * {window.strides[0]}"
    return f"({top} < {window.pads[0][0]} ? 0 : {top} - {window.pads[0][0]})" if window.pads[0][0] else top


@dataclass(frozen=True)
class Image:
    """A layer's input as its windows see it, padding included. Distances are in elements."""

    window: Window
    shape: tuple[int, int, int]
    output_size: tuple[int, int]
    dtype: DType
    zero_point: int
    always_copies: bool = False
    """For a kernel that reads a row more than its band has."""

    @classmethod
    def of(cls, layer: Contraction) -> "Image":
        return cls(layer.window, layer.input_shape, layer.output_shape[:2], layer.input.dtype, layer.input.zero_point)

    @property
    def depth(self) -> int:
        return self.shape[2]

    @property
    def copies(self) -> bool:
        return self.window.is_padded or self.always_copies

    @property
    def copies_every_row(self) -> bool:
        return any(self.window.pads[1]) or self.always_copies

    @property
    def pitch(self) -> int:
        """From one row to the next. Rows that are copied start on a word."""
        if not any(self.window.pads[1]):
            return self.shape[1] * self.depth
        return 4 * ceil_divide((self.shape[1] + sum(self.window.pads[1])) * self.depth, 4)

    @property
    def distances(self) -> tuple[int, int]:
        """To the next pixel along each axis."""
        return self.pitch, self.depth

    def rows_read(self, rows: int) -> int:
        return (rows - 1) * self.window.strides[0] + self.window.extent(0)

    def padded_bytes(self, rows: int) -> int:
        """The room that `padded_rows` needs for that many output rows."""
        return (self.rows_read(rows) * self.pitch * self.dtype.itemsize + 4) * self.copies

    def padding_cycles(self, core: Core, rows: int) -> float:
        """On average: with no padding at the sides, only the first and last rows are copied."""
        row_bytes = self.shape[1] * self.depth * self.dtype.itemsize
        share = 1 if self.copies_every_row else min(2 * rows / self.output_size[0], 1) * self.copies
        per_row = 35 + row_bytes * (5 if row_bytes % 4 else 0.6)
        return core.operations(share * self.rows_read(rows) * per_row + 20 * self.copies)

    def padded_rows(self, start: str, rows: str, room: str) -> tuple[str, tuple[Routine, ...]]:
        """A C expression for the input of output rows `row + start` onwards, and the routines that it calls."""
        stride, pad = self.window.strides[0], self.window.pads[0][0]
        if not self.copies:
            return f"x0 + {start} * {stride * self.pitch}", ()
        routine = self._padder()
        span = f"(row + {start}) * {stride} - {pad}, ({rows} - 1) * {stride} + {self.window.extent(0)}"
        return f"{routine.name}(x0, {first_stored_row(self.window)}, {span}, {room})", (routine,)

    def _padder(self) -> Routine:
        (height, width, depth), type, size = self.shape, c_type(self.dtype), self.dtype.itemsize
        left, right = (pad * depth for pad in self.window.pads[1])
        stored, fill = width * depth, self.zero_point
        edges = [f"memset(to + {at}, {fill}, {n * size});" for at, n in ((0, left), (left + stored, right)) if n]
        shortcut = f"if (top >= 0 && top + count <= {height}) return x + (top - first) * {stored};"
        source = f"""\
/* `count` rows from `top`, with their padding. `x` is row `first`. */
static const {type} *$self(const {type} *x, int first, int top, int count, void *room) {{
    {type} *const start = ({type} *)room + {-left % (4 // size)}, *to = start;
    {"" if self.copies_every_row else shortcut}
    for (int row = top; row < top + count; row++, to += {self.pitch}) {{
        if (row < 0 || row >= {height}) {{
            memset(to, {fill}, {self.pitch * size});
            continue;
        }}
        tinycc_move(to + {left}, x + (row - first) * {stored}, {stored * size});
        {" ".join(edges)}
    }}
    return start;
}}"""
        return Routine.named_by_content("pad_rows", statements(source))


@dataclass(frozen=True)
class Lanes:
    """Pointers `lane0`... that each walk the windows of consecutive pixels, from pixel `pixel0`... of `x`."""

    count: int
    width: int
    """Output pixels in a row."""
    step: int
    """Bytes from one window to the next, and `wrap` more at the end of a row."""
    wrap: int
    levels: tuple[tuple[int, int], ...]
    """The count and stride of each loop over a window, outermost first."""

    @classmethod
    def of(cls, image: Image, count: int, depth: int, axes: Sequence[int] = (0, 1)) -> "Lanes":
        """`depth` channels are read at each tap. A window is walked along `axes` only."""
        window, size, (height, width) = image.window, image.dtype.itemsize, image.output_size
        down, across = window.strides[0] * image.pitch * size, window.strides[1] * image.depth * size
        step = down if width == 1 else across
        levels = [(depth, size)]
        for axis in reversed(axes):
            taps, stride = window.size[axis], image.distances[axis] * size * window.dilations[axis]
            if taps == 1 or stride == levels[0][0] * levels[0][1]:
                levels[0] = (levels[0][0] * taps, levels[0][1])
            else:
                levels.insert(0, (taps, stride))
        wrap = (down - width * step) * (height > 1)
        return cls(count, width if wrap else 0, step, wrap, tuple(levels))

    @staticmethod
    def can_walk(image: Image) -> bool:
        """Whether the reciprocal by which `locate` divides is exact for every pixel."""
        height, width = image.output_size
        return height == 1 or height * width * width < 1 << 31

    @property
    def pointers(self) -> list[str]:
        return [f"lane{lane}" for lane in range(self.count)]

    def locate(self, asm: Assembler) -> None:
        asm.constant("step", self.step)
        for lane, pointer in enumerate(self.pointers):
            asm(f"mla {pointer}, pixel{lane}, step, x")
        if self.wrap:
            asm.constant("reciprocal", ceil_divide(1 << 31, self.width))
            asm.constant("wrap", self.wrap)
            for lane, pointer in enumerate(self.pointers):
                asm(f"add line, pixel{lane}, pixel{lane}")
                asm("smmul line, line, reciprocal")
                asm(f"mla {pointer}, line, wrap, {pointer}")

    def each_tap(self, asm: Assembler, unroll: int, levels: Sequence[tuple[int, int]] = ()) -> Iterator[None]:
        """Moves the pointers over a window and back, with about `unroll` copies of the caller's code."""
        (count, stride), *inner = levels or self.levels
        inside = math.prod(count for count, _ in inner)
        for _ in asm.repeat(count, even_unroll(count, unroll // inside), spill=bool(inner)):
            yield from self.each_tap(asm, unroll, inner) if inner else [None]
            self.advance(asm, stride)
        self.advance(asm, -count * stride)

    def advance(self, asm: Assembler, distance: int) -> None:
        for pointer in self.pointers:
            asm.advance(pointer, distance)

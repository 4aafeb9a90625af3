"""A convolution's input as lines along which each window is one run of elements.

Under an output row, the window's rows are copied to scratch column by column, with their padding. A window is then
its columns in a row, and neighbouring windows share their copies. Where a column is one pixel and there is no
padding, the input already lies so, and is read in place.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel.band import ROW, ROWS, operand, result
from tinycc.kernel.build import Body, let, loop, stage, when
from tinycc.kernel.expressions import Expr, Operand, Var, lift, maximum
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.drivers.geometry import Axis, Image
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.helium.assembler import VECTOR_BYTES
from tinycc.targets.helium.kernels.columns import copy_to_columns
from tinycc.targets.helium.kernels.tiles import HEIGHT, WIDTH, Tiles
from tinycc.targets.tiling import ceil_divide

BLOCK_PIXELS = (96, 48, 24, 12, 6, 3)
IN_PLACE_LIMITS, STAGED_LIMITS = (1536, 384), (8192, 1024)
"""Of the scratch for a block, in bytes."""


@dataclass(frozen=True)
class Lines:
    layer: Contraction
    image: Image
    row_outputs: int
    """0 if each output row is a line. Otherwise the whole band is one, to which each row gives so many pixels."""

    @classmethod
    def of(cls, layer: Contraction) -> "Lines":
        image = Image.of(layer.window, layer.input_shape, layer.output_shape)
        down, across = image.down, image.across
        has_gaps = down.span(1) > down.size  # Copying only the rows that are read leaves them out.
        if down.outputs == across.outputs == 1:  # A dense layer's rows are then pieces of its one pixel.
            return cls(layer, image, 0)
        if image.is_pointwise:
            pixels = down.length * across.length
            return cls(layer, Image(Axis(), Axis(pixels, outputs=pixels), image.depth), across.length)
        if across.outputs == 1 and across.size == across.length and not across.overhangs and not has_gaps:
            return cls(layer, Image(Axis(), down, image.row_length), 1)
        return cls(layer, image, 0)

    @property
    def itemsize(self) -> int:
        return self.layer.input.dtype.itemsize

    @property
    def is_in_place(self) -> bool:
        image = self.image
        is_in_words = image.depth >= 4 and image.depth * self.itemsize % 4 == 0
        return image.down.size == 1 and is_in_words and not image.is_padded

    @property
    def column(self) -> int:
        """Its elements, with enough to spare that every run starts on a word."""
        across = self.image.across
        multiple = 4 // math.gcd(4, math.gcd(across.stride, across.dilation if self.runs > 1 else 0) * self.itemsize)
        return ceil_divide(self.image.down.size * self.image.depth, multiple) * multiple

    @property
    def runs(self) -> int:
        """Of a window: one, unless a dilation keeps its columns apart."""
        return self.image.across.size if self.image.across.dilation > 1 else 1

    @property
    def run_length(self) -> int:
        return (self.image.across.size // self.runs - 1) * self.column + self.image.down.size * self.image.depth

    def blocks(self, pixel_bytes: int) -> list["Block"]:
        """A large one and a small one, for a kernel that needs so much more scratch for each pixel."""
        outputs = self.image.across.outputs
        choices = [Block(self, 1, min(pixels, outputs)) for pixels in BLOCK_PIXELS]
        if not self.row_outputs:
            heights = range(min(BLOCK_PIXELS[0] // outputs, self.image.down.outputs), 1, -1)
            choices = [*(Block(self, height, outputs) for height in heights), *choices]

        def largest(limit: int) -> Block:
            return next((x for x in choices if x.staged_bytes + x.pixels * pixel_bytes <= limit), choices[-1])

        return list(dict.fromkeys(map(largest, IN_PLACE_LIMITS if self.is_in_place else STAGED_LIMITS)))

    def arranged(self, weights: Array) -> Array:
        """From [channel, down, across, depth] to [channel, run, element]."""
        down, across = self.image.down, self.image.across
        taps = weights.reshape(len(weights), down.size, across.size, -1).swapaxes(1, 2)
        columns = np.zeros((len(weights), across.size, self.column), weights.dtype)
        columns[..., : down.size * self.image.depth] = taps.reshape(*taps.shape[:2], -1)
        return columns.reshape(len(weights), self.runs, -1)[..., : self.run_length]


@dataclass(frozen=True)
class Block:
    """The pixels that a routine gets at once: part of a line, or `height` whole ones."""

    lines: Lines = field(compare=False)
    height: int
    width: int

    @property
    def pixels(self) -> int:
        return self.height * self.width

    @property
    def known_width(self) -> int | None:
        """If no block is narrower."""
        return self.width if not self.lines.row_outputs and self.lines.image.across.outputs % self.width == 0 else None

    @property
    def tiles(self) -> Tiles:
        lines, image = self.lines, self.lines.image
        line_pitch = image.down.stride * image.row_length * lines.itemsize if lines.is_in_place else self._line_bytes
        pitch = image.across.stride * lines.column * lines.itemsize
        if self.width == 1 < self.height:  # Tiles then go down the lines.
            return Tiles(None, line_pitch, 0)
        return Tiles(self.known_width, pitch, line_pitch if self.height > 1 else 0)

    @property
    def staged_bytes(self) -> int:
        """With room for a vector that starts at the end."""
        return 0 if self.lines.is_in_place else self.height * self._line_bytes + VECTOR_BYTES

    @property
    def _line_bytes(self) -> int:
        return ceil_divide(self.lines.image.across.span(self.width) * self.lines.column * self.lines.itemsize, 8) * 8

    def __str__(self) -> str:
        return f"{'read in place' if self.lines.is_in_place else 'staged in columns'}, {self.pixels} pixels a block"

    def each(self, working: Expr, compute: Callable[[Expr, Expr], Body]) -> Body:
        """`compute(windows, y)` for each block of `HEIGHT` by `WIDTH` pixels. `working` has `staged_bytes`."""
        lines, image, line, pixel = self.lines, self.lines.image, Var("line"), Var("pixel")
        x, y, outputs = operand(lines.layer.node), result(lines.layer.node), image.across.outputs
        if lines.row_outputs:
            line_count, row, first, count = lift(1), lift(0), ROW * lines.row_outputs, ROWS * lines.row_outputs
        elif image.down.outputs == 1:
            line_count, row, first, count = lift(1), lift(0), lift(0), lift(outputs)
        else:
            line_count, row, first, count = ROWS, ROW, lift(0), lift(outputs)

        def address(down: Operand, across: Operand) -> Expr:
            return x + image.offset(down - image.down.first_stored(row), across - image.across.first_stored(first))

        left = image.across.start(0 if self.known_width == outputs else first + pixel)
        windows, staging = address(image.down.start(row + line), left), None
        if not lines.is_in_place:
            windows, staged_line, top = working.viewed_as(x.type.pointee), Var("staged_line"), Var("top")
            to = windows + staged_line * (self._line_bytes // lines.itemsize)
            body = let(top, image.down.start(row + line + staged_line)), self._staging(to, top, left, address)
            staging = loop(staged_line, HEIGHT, body)
        results = y + (line * outputs + pixel) * lines.layer.output_shape[2]
        across = chunked(pixel, WIDTH, count, self.width, staging, compute(windows, results))
        return chunked(line, HEIGHT, line_count, self.height, across)

    def _staging(self, to: Expr, top: Expr, left: Expr, address: Callable[[Operand, Operand], Expr]) -> Body:
        """Of one line. Where some of the window's rows are padding, all is padded first."""
        image, column, x = self.lines.image, self.lines.column, self.lines.layer.input
        padding, columns = 0.0 if x.dtype.is_float else x.zero_point, image.across.reach(self.known_width or WIDTH)
        before, inside, after = image.across.split(left, columns)
        first_tap, end_tap = image.down.stored_taps(top)
        first, taps, stored = Var("first_tap"), Var("taps"), Var("stored")
        source = address(top + first * image.down.dilation, left + before)
        edges = stage(to, padding, before * column), stage(to + (before + stored) * column, padding, after * column)
        return [
            let(first, first_tap),
            let(taps, maximum(end_tap - first, 0)),
            let(stored, inside),
            when(taps < image.down.size, stage(to, padding, columns * column), otherwise=edges),
            copy_to_columns(image, column, source, to + before * column + first * image.depth, taps, stored),
        ]

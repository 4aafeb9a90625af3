"""Copies rows of a band's input with their padding filled in, for inner loops that test no bounds."""

from tinycc.kernel.build import Body, let, loop, stage, when
from tinycc.kernel.expressions import Expr, Operand, Var
from tinycc.targets.drivers.geometry import Image


def padded_rows(image: Image, x: Expr, to: Expr, top: Expr, count: Operand, pitch: int, padding: int) -> Body:
    """`count` rows from row `top` of the image, `pitch` elements apart at `to`. `x` is the band's input."""
    index, line = Var("padded_row"), Var("padded_line", to.type)
    left, right = (pad * image.depth for pad in (image.across.pad, image.across.pad_after))
    stored = [
        stage(line, padding, left),
        stage(line + left, x + image.offset(top + index - image.first_row, 0), image.row_length),
        stage(line + left + image.row_length, padding, right),
    ]
    blank = stage(line, padding, left + image.row_length + right)
    return loop(
        index, count, let(line, to + index * pitch), when(image.down.holds(top + index), stored, otherwise=blank)
    )

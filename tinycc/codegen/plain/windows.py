"""Loops over a band's pixels and their windows' taps, for pools and depthwise layers, which leave out the padding."""

import math
from collections.abc import Callable

from tinycc.codegen.plain.kernels import pinned
from tinycc.kernel.band import ROW, ROWS
from tinycc.kernel.build import Body, add_to, let, loop, scope, when
from tinycc.kernel.expressions import Expr, Operand, Var, all_of
from tinycc.targets.drivers.geometry import LONGEST_TABLED_AXIS, Axis, Image, within

MOST_UNROLLED_TAPS = 9

FIRST_ROW = Var("first_row")
"""The row of the image that the band's input starts with."""
TOP, LEFT = Var("top"), Var("left")
"""The position in the image of the window's first tap."""
FIRST_CHANNEL = Var("c")
"""Of the tile that is being computed."""
_CORNER = Var("corner")


def each_pixel(image: Image, y: Var, channels: int, *body: Body) -> Body:
    """Runs `body` with `TOP` and `LEFT` set for each pixel of the band, and with `y` moved to its results."""
    line, column = Var("line"), Var("column")
    corner = let(LEFT, image.across.start(column)), let(_CORNER, image.offset(TOP - FIRST_ROW, LEFT))
    columns = loop(column, image.across.outputs, corner, body, add_to(y, channels))
    lines = loop(line, ROW + ROWS, let(TOP, image.down.start(line)), columns, start=ROW)
    return let(FIRST_ROW, image.first_row), lines


def each_tap(image: Image, x: Expr, body: Callable[[Expr, Operand, Operand], Body]) -> Body:
    """Inside `each_pixel`: `body(pointer, ky, kx)` for the taps in the image. It points at `FIRST_CHANNEL` of each."""
    at, tap_row = Var("at", x.type), Var("tap_row", x.type)
    unrolls_down, unrolls_across = unrolled_axes(image)

    def row(ky: Operand) -> Body:
        start = x + _CORNER + FIRST_CHANNEL + ky * image.down.dilation * image.row_length

        def tap(kx: Operand) -> Body:
            across = kx * image.across.dilation * image.depth
            # With padding, the row's first tap may lie outside the tensor, where no pointer may go.
            return pinned(at, start + across) if image.across.overhangs else let(at, tap_row + across), body(at, ky, kx)

        taps = _along(image.across, LEFT, Var("kx"), unrolls_across, tap)
        return taps if image.across.overhangs else (pinned(tap_row, start), taps)

    return _along(image.down, TOP, Var("ky"), unrolls_down, row)


def unrolled_axes(image: Image) -> tuple[bool, bool]:
    """Whether `each_tap` writes its body out for each tap down the window, and for each across it."""
    return image.down.size * image.across.size <= MOST_UNROLLED_TAPS, image.across.size <= MOST_UNROLLED_TAPS


def stored_tap_count(image: Image) -> Operand:
    """Inside `each_pixel`: how many of the window's taps are in the image."""
    spans = image.down.stored_taps(TOP), image.across.stored_taps(LEFT)
    return math.prod(stop - first for first, stop in spans)


def _along(axis: Axis, start: Var, index: Var, unrolls: bool, body: Callable[[Operand], Body]) -> Body:
    if not unrolls:
        first, stop = axis.stored_taps(start)
        return loop(index, stop, body(index), start=first, typical_trips=axis.size)
    return [when(_is_stored(axis, start, tap), scope(body(tap))) for tap in range(axis.size)]


def _is_stored(axis: Axis, start: Var, tap: int) -> Expr:
    """It tests only the edges that this tap can cross."""
    reach, last_start = tap * axis.dilation, (axis.outputs - 1) * axis.stride - axis.pad
    tests = []
    if reach < axis.pad:
        tests.append(start >= -reach)
    if last_start + reach >= axis.length:
        tests.append(start < axis.length - reach)
    return within(start + reach, axis.length) if tests and axis.length <= LONGEST_TABLED_AXIS else all_of(*tests)

"""The driver of a small pool, whose routines get pointers to the window's rows and test no bounds."""

from collections.abc import Callable, Iterator
from itertools import groupby, product
from typing import NamedTuple

from tinycc.compiler.fixed_point import NO_CLAMP, stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool
from tinycc.kernel import band
from tinycc.kernel.band import ROW, ROWS
from tinycc.kernel.build import Body, call, function, let, loop, when
from tinycc.kernel.expressions import Expr, Var, clamp, maximum
from tinycc.kernel.statements import Assembly, Function
from tinycc.targets.drivers.geometry import Axis, Image

MOST_POINTERS, MOST_TAPS = 5, 64


class Windows(NamedTuple):
    """Neighbouring windows, less their padding. Their routine's parameters are `y`, `pixels` and the `pointers`."""

    rows: int
    columns: int
    depth: int
    stride: int
    pitch: int = 0
    """The elements from one row to the next, if there are too many rows for each to have a pointer."""

    @property
    def pointers(self) -> list[str]:
        return [f"line{row}" for row in range(1 if self.pitch else self.rows)]

    @property
    def taps(self) -> list[tuple[str, int]]:
        """The pointer of each, and its offset in elements."""
        places = product(range(self.rows), range(self.columns))
        return [(f"line{0 if self.pitch else row}", row * self.pitch + column * self.depth) for row, column in places]


def pool_by_rows(
    node: Node, op: Pool, pooler: Callable[[Windows], Assembly], most_pointers: int = MOST_POINTERS
) -> Function | None:
    """None unless the pool is small and has no clamp."""
    output, image = node.output.type, Image.of(op.window, node.inputs[0].type.shape[1:], node.output.type.shape[1:])
    down, across, depth = image.down, image.across, image.depth
    is_small = down.size * across.size <= MOST_TAPS and not op.is_global(node.signature)
    cuts_nothing = op.clamp == NO_CLAMP or (output.quant and stored_bounds(op.clamp, output) == output.dtype.bounds)
    if not (is_small and cuts_nothing):
        return None
    x, y, output_line = band.operand(node), band.result(node), Var("line")
    top, pitch = down.start(ROW + output_line), image.row_length if down.size > most_pointers else 0

    def row_of_outputs(rows: list[Expr]) -> Iterator[Body]:
        pointed = rows[:1] if pitch else rows
        lines = [Var(f"line{i}", x.type) for i in range(len(pointed))]
        yield (let(line, x + image.offset(row - image.first_row, 0)) for line, row in zip(lines, pointed, strict=True))
        for (_, columns), run in groupby(range(across.outputs), lambda column: _inside(across, column)):
            first, *others = run
            left = max(first * across.stride - across.pad, 0) * depth
            out = y + (output_line * across.outputs + first) * depth
            routine = pooler(Windows(len(rows), columns, depth, across.stride, pitch))
            yield call(routine, out, 1 + len(others), *(line + left for line in lines))

    if not down.overhangs:
        body: Body = row_of_outputs([top + i for i in range(down.size)])
    elif op.kind == "max" and not pitch:  # A row of padding is replaced by its neighbour, which changes no maximum.
        body = row_of_outputs([clamp(top + i, 0, down.length - 1) for i in range(down.size)])
    else:
        stored, heights = Var("stored_rows"), sorted({_inside(down, row)[1] for row in range(down.outputs)})
        cases = [when(stored.equals(n), row_of_outputs([maximum(top, 0) + i for i in range(n)])) for n in heights]
        body = let(stored, down.split(top, down.size).inside), cases
    summary = "A row of outputs at a time, in runs of windows that meet the same padding."
    return function(f"{op.kind}_pool_{down.size}x{across.size}", summary, loop(output_line, ROWS, body))


def _inside(axis: Axis, output: int) -> tuple[int, int]:
    """How many of an output's taps are padding before the image, and how many are stored."""
    start = output * axis.stride - axis.pad
    return max(-start, 0), min(start + axis.size, axis.length) - max(start, 0)

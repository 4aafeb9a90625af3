"""The driver of a max pool, whose routines get a pointer to each row of the window and test no bounds."""

from collections.abc import Callable
from itertools import groupby

from tinycc.compiler.fixed_point import stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool
from tinycc.kernel import band
from tinycc.kernel.band import ROW, ROWS
from tinycc.kernel.build import call, function, let, loop
from tinycc.kernel.expressions import Var, clamp
from tinycc.kernel.statements import Assembly, Function
from tinycc.targets.drivers.geometry import Image

MOST_ROWS, MOST_TAPS = 5, 64


def max_pool(node: Node, op: Pool, maximum: Callable[[int, int, int, int], Assembly]) -> Function | None:
    """None unless it is a small max pool with no clamp.

    `maximum(rows, columns, depth, stride)` gives a routine whose parameters are `y`, `pixels`, and the rows.
    """
    return pool_by_rows(node, op, maximum) if op.kind == "max" else None


def pool_by_rows(node: Node, op: Pool, pooler: Callable[[int, int, int, int], Assembly]) -> Function | None:
    """The same for any kind of pool. Only a maximum may have padding above or below."""
    output, image = node.output.type, Image.of(op.window, node.inputs[0].type.shape[1:], node.output.type.shape[1:])
    down, across, depth = image.down, image.across, image.depth
    is_small = down.size <= MOST_ROWS and down.size * across.size <= MOST_TAPS
    if (op.kind != "max" and down.overhangs) or not is_small or op.is_global(node.signature):
        return None
    if stored_bounds(op.clamp, output) != output.dtype.bounds:
        return None

    def inside(column: int) -> tuple[int, int]:
        """How many of the window's columns are padding at its left, and how many are stored."""
        left = column * across.stride - across.pad
        return max(-left, 0), min(left + across.size, across.length) - max(left, 0)

    x, y, output_line = band.operand(node), band.result(node), Var("line")
    lines, each_row = [Var(f"line{i}", x.type) for i in range(down.size)], []
    for i, line in enumerate(lines):  # A row of padding is replaced by its neighbour, which cannot change a maximum.
        row = down.start(ROW + output_line) + i
        stored_row = clamp(row, 0, down.length - 1) if down.overhangs else row
        each_row.append(let(line, x + image.offset(stored_row - image.first_row, 0)))
    for (_, stored), run in groupby(range(across.outputs), inside):
        first, *others = run
        left = max(first * across.stride - across.pad, 0) * depth
        out = y + (output_line * across.outputs + first) * depth
        routine = pooler(down.size, stored, depth, across.stride)
        each_row.append(call(routine, out, 1 + len(others), *(line + left for line in lines)))
    summary = "A row of outputs at a time, in runs of windows that meet the same padding."
    return function(f"{op.kind}_pool_{down.size}x{across.size}", summary, loop(output_line, ROWS, each_row))

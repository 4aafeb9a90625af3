"""What a kernel is given. A kernel computes one *band* of a node: a range of its rows, by a range of its channels.

Rows are those of the operator's `banding`. Bands may be asked for in any order, and on two cores at once, except
that work which accumulates gets its rows in order. A convolution or pool sees a single image: the back end loops over
a batch. Tensors, constants and working memory start on the chip's alignment: 4 bytes or more, and 8 for int64.
"""

import math
from collections.abc import Callable

from tinycc.compiler.graph import Node
from tinycc.compiler.types import Array
from tinycc.kernel.expressions import Buffer, Space, Var
from tinycc.kernel.types import VOID, Type

ROW, ROWS = Var("row"), Var("rows")
"""The band's first row, and how many it has: at least one."""

CHANNEL, CHANNELS = Var("channel"), Var("channels")
"""The same along the result's last axis, for a kernel with a `channel_multiple`. Pointers stay at channel 0."""

BAND_VARIABLES = frozenset(x.name for x in (ROW, ROWS, CHANNEL, CHANNELS))
SCRATCH, ACCUMULATORS = "scratch", "accumulators"


def operand(node: Node, number: int = 0, alignment: int = 4) -> Buffer:
    """`x0`, `x1` and so on. `alignment` is the chip's.

    One with a row window points at the first row that the band reads, `window.span(row, rows)[0]`, with the band's
    other rows right behind it. Nothing outside that span may be read, and padding is not stored. A constant operand is
    put in flash as it is, if the kernel names it.
    """
    value, window = node.inputs[number], node.op.banding(node.signature).windows[number]
    if window and window.rows > 1:
        alignment = math.gcd(alignment, value.type.nbytes // window.rows)
    space, nbytes = (Space.FLASH, value.type.nbytes) if value.is_constant else (Space.TENSOR, 0)
    return Buffer(f"x{number}", Type.of(value.type.dtype).pointer(), space, alignment, nbytes)


def result(node: Node, alignment: int = 4) -> Buffer:
    """`y`: the band's first row of the result, or the whole result if the work accumulates.

    No byte outside the band may be written, not even with the value that it has. It overlaps no operand unless the
    kernel is `in_place`.
    """
    type, banding = node.output.type, node.op.banding(node.signature)
    if banding.rows > 1 and not banding.accumulates:
        alignment = math.gcd(alignment, type.nbytes // banding.rows)
    return Buffer("y", Type.of(type.dtype).pointer(writable=True), Space.TENSOR, alignment)


def scratch(nbytes: int, alignment: int = 4) -> Buffer:
    """Bytes that do not survive the call. Each core has its own."""
    return Buffer(SCRATCH, VOID.pointer(writable=True), Space.WORKING, alignment, nbytes)


def accumulators(nbytes: int, alignment: int = 4) -> Buffer:
    """Bytes that survive from the first band to the last."""
    return Buffer(ACCUMULATORS, VOID.pointer(writable=True), Space.WORKING, alignment, nbytes)


def constant(name: str, data: Array, alignment: int = 4) -> Buffer:
    return packed_constant(name, Type.of(data.dtype), data.size, lambda: data, alignment)


def packed_constant(name: str, element: Type, count: int, pack: Callable[[], Array], alignment: int = 4) -> Buffer:
    """An array in flash that is slow to make. `pack` is called only if the kernel is chosen."""
    return Buffer(name, element.pointer(), Space.FLASH, alignment, count * element.itemsize, pack)

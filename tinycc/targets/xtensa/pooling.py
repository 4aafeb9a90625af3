"""8-bit max pools, on the four channels of a word at once."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tinycc.compiler.fixed_point import stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool
from tinycc.compiler.types import DType
from tinycc.targets.c_text import block
from tinycc.targets.kernel import Code, Kernel
from tinycc.targets.xtensa.assembler import Function, Lines, repeated, unrolled
from tinycc.targets.xtensa.driver import code
from tinycc.targets.xtensa.instructions import Step, advance, offset, overlapped

MOST_ROWS, MOST_TAPS = 4, 16
LOAD_REACH = 1020
C_CODE_BYTES = 60


@cache
def _maximum(size: tuple[int, int], stride: int, row_bytes: int, depth: int) -> Function:
    """A signed comparison of words is decided by their top bytes, so each channel is shifted there in turn."""
    steps = [Step(["l32i best3, x0, 0"], [f"slli best{lane}, best3, {24 - 8 * lane}" for lane in range(3)])]
    for number, (row, column) in enumerate(list(np.ndindex(size))[1:]):
        raw, work = f"raw{number % 3}", []
        for lane in range(3):
            work += [f"slli lane, {raw}, {24 - 8 * lane}", f"max best{lane}, best{lane}, lane"]
        steps.append(Step([f"l32i {raw}, x{row}, {column * depth}"], [*work, f"max best3, best3, {raw}"]))
    rows = [f"x{row}" for row in range(size[0])]
    stores = [x for lane in range(4) for x in (f"srai best{lane}, best{lane}, 24", f"s8i best{lane}, y, {lane}")]
    word = [*overlapped(steps), *stores, *(f"addi {name}, {name}, 4" for name in ("y", *rows))]
    pixel = [*repeated(depth // 4, word), *(x for name in rows for x in advance(name, (stride - 1) * depth))]
    pointers = [x for row, name in enumerate(rows) for x in offset(name, "x0", row * row_bytes)]
    body: Lines = [*pointers, *unrolled("count", 1, lambda _: pixel)]
    summary = f"The maxima of a row of {size[0]}x{size[1]} windows."
    return Function("max_pool", "int8_t *y, const int8_t *x0, int count", summary, body)


def pool_kernels(node: Node, op: Pool) -> Iterator[Kernel]:
    x, y, window = node.inputs[0].type, node.output.type, op.window
    (height, width), (_, _, length, depth), columns = window.size, x.shape, y.shape[2]
    is_plain = op.kind == "max" and x.dtype == DType.INT8 and stored_bounds(op.clamp, y) == y.dtype.bounds
    is_small = height <= MOST_ROWS and height * width <= MOST_TAPS and (width - 1) * depth <= LOAD_REACH
    if not (is_plain and is_small) or depth % 4 or window.is_padded or op.is_global(node.signature):
        return
    down = window.strides[0] * length
    # With one window to a row, the whole band is one run of windows.
    function = _maximum(window.size, down if columns == 1 else window.strides[1], length * depth, depth)

    def generate() -> Code:
        head = f"for (; rows; rows--, x0 += {down * depth}, y += {columns * depth})"
        body = block(head, f"{function.name}(y, x0, {columns});") if columns > 1 else f"{function.name}(y, x0, rows);"
        return code(body, [function])

    def cost(rows: int) -> float:
        return rows * function.cost(count=columns) if columns > 1 else function.cost(count=rows)

    if function.spare_registers >= 0:
        yield Kernel("max pool in words", generate, cost, code_bytes=C_CODE_BYTES + function.code_bytes)

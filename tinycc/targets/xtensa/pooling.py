"""8-bit pools and means, on the four channels of a word at once."""

from collections.abc import Iterator
from functools import cache

from tinycc.compiler.fixed_point import stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool
from tinycc.compiler.types import DType
from tinycc.targets.c_text import block
from tinycc.targets.kernel import Code, Kernel
from tinycc.targets.xtensa.assembler import Function, loop, repeated
from tinycc.targets.xtensa.driver import code
from tinycc.targets.xtensa.instructions import Step, advance, offset, overlapped

MOST_ROWS, MOST_TAPS = 4, 16
LOAD_REACH = 1020
C_CODE_BYTES = 60


@cache
def _maximum(size: tuple[int, int], stride: int, row_bytes: int, depth: int) -> Function:
    """A signed comparison of words is decided by their top bytes, so each channel is shifted there in turn."""
    taps = [(row, column) for row in range(size[0]) for column in range(size[1])]
    steps = []
    for number, (row, column) in enumerate(taps):
        raw = f"raw{number % 3}" if number else "best3"
        shifts = [(f"best{lane}", 24 - 8 * lane) for lane in range(3)]
        work = [f"slli {best}, {raw}, {bits}" for best, bits in shifts]
        if number:
            work = [x for best, bits in shifts for x in (f"slli lane, {raw}, {bits}", f"max {best}, {best}, lane")]
            work.append(f"max best3, best3, {raw}")
        steps.append(Step([f"l32i {raw}, x{row}, {column * depth}"], work))
    rows = [f"x{row}" for row in range(size[0])]
    stores = [x for lane in range(4) for x in (f"srai best{lane}, best{lane}, 24", f"s8i best{lane}, y, {lane}")]
    word = [*overlapped(steps), *stores, *(f"addi {name}, {name}, 4" for name in ("y", *rows))]
    pixel = [*repeated(depth // 4, word), *(x for name in rows for x in advance(name, (stride - 1) * depth))]
    body = [x for row, name in enumerate(rows) for x in offset(name, "x0", row * row_bytes)]
    summary = f"The maxima of a row of {size[0]}x{size[1]} windows."
    return Function(
        "max_pool",
        "int8_t *y, const int8_t *x0, int count",
        summary,
        [*body, loop("count", pixel, lambda n: n["count"])],
    )


def pool_kernels(node: Node, op: Pool) -> Iterator[Kernel]:
    x, y, window = node.inputs[0].type, node.output.type, op.window
    (height, width), (_, _, length, depth), columns = window.size, x.shape, y.shape[2]
    is_plain = op.kind == "max" and x.dtype == DType.INT8 and stored_bounds(op.clamp, y) == y.dtype.bounds
    is_small = height <= MOST_ROWS and height * width <= MOST_TAPS and (width - 1) * depth <= LOAD_REACH
    if not (is_plain and is_small) or depth % 4 or window.is_padded or op.is_global(node.signature):
        return
    down = window.strides[0] * length
    if columns == 1:  # The band is then one run of windows.
        function = _maximum(window.size, down, length * depth, depth)
    else:
        function = _maximum(window.size, window.strides[1], length * depth, depth)

    def generate() -> Code:
        head = f"for (; rows; rows--, x0 += {down * depth}, y += {columns * depth})"
        body = block(head, f"{function.name}(y, x0, {columns});") if columns > 1 else f"{function.name}(y, x0, rows);"
        return code(body, [function])

    def cost(rows: int) -> float:
        return rows * function.cost(count=columns) if columns > 1 else function.cost(count=rows)

    if function.spare_registers >= 0:
        yield Kernel("max pool in words", generate, cost, code_bytes=C_CODE_BYTES + function.code_bytes)

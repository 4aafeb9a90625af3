"""int8 max pooling, four channels a word."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby

from tinycc.compiler.fixed_point import stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool
from tinycc.compiler.types import DType
from tinycc.kernel import band
from tinycc.kernel.band import ROW, ROWS
from tinycc.kernel.build import call, function, let, loop
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Var, clamp
from tinycc.kernel.statements import Assembly
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.driver import LINE
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.tiling import even_unroll

MOST_ROWS, MOST_TAPS = 5, 64
UNROLLED_TAPS = 36


def pool_kernels(node: Node, op: Pool, core: Core) -> Iterator[Kernel]:
    output, image = node.output.type, Image.of(op.window, node.inputs[0].type.shape[1:], node.output.type.shape[1:])
    down, across, depth = image.down, image.across, image.depth
    is_small = down.size <= MOST_ROWS and down.size * across.size <= MOST_TAPS
    if op.kind != "max" or output.dtype != DType.INT8 or depth % 4 or not is_small or op.is_global(node.signature):
        return
    if stored_bounds(op.clamp, output) != output.dtype.bounds:
        return

    def inside(column: int) -> tuple[int, int]:
        """How many of the window's columns are padding at its left, and how many are stored."""
        left = column * across.stride - across.pad
        return max(-left, 0), min(left + across.size, across.length) - max(left, 0)

    x, y = band.operand(node), band.result(node)
    lines, each_row = [Var(f"line{i}", x.type) for i in range(down.size)], []
    for i, line in enumerate(lines):  # A row of padding is replaced by its neighbour, which cannot change a maximum.
        row = down.start(ROW + LINE) + i
        stored_row = clamp(row, 0, down.length - 1) if down.overhangs else row
        each_row.append(let(line, x + image.offset(stored_row - image.first_row, 0)))
    for (_, stored), run in groupby(range(across.outputs), inside):
        first, *others = run
        left, out = max(first * across.stride - across.pad, 0) * depth, y + (LINE * across.outputs + first) * depth
        maximum = _maximum(core, down.size, stored, depth, across.stride)
        each_row.append(call(maximum, out, 1 + len(others), *(line + left for line in lines)))
    summary = "A row of outputs at a time, in runs of windows that meet the same padding."
    driver = function(f"max_pool_{down.size}x{across.size}", summary, loop(LINE, ROWS, each_row))
    yield Kernel.of(driver, node, core.prices, "SSUB8 and SEL")


@lru_cache
def _maximum(core: Core, rows: int, columns: int, depth: int, stride: int) -> Assembly:
    lines = [f"line{row}" for row in range(rows)]
    asm = Assembler(core, ", ".join(["int8_t *y, int pixels", *(f"const int8_t *{line}" for line in lines)]))
    for line in lines[2:]:
        asm.restore(line)
    first, *others = [(line, column * depth) for line in lines for column in range(columns)]
    for _ in asm.count_down("pixels"):
        for _ in asm.repeat(depth // 4, even_unroll(depth // 4, UNROLLED_TAPS // (rows * columns))):
            asm.load("ldr", "best", *first)
            for tap in others:
                asm.load("ldr", "next", *tap)
                asm("ssub8 spare, best, next")
                asm("sel best, best, next")
            asm.store("str", "best", "y")
            for pointer in ("y", *lines):
                asm.advance(pointer, 4)
        for line in lines:
            asm.advance(line, (stride - 1) * depth)
    return asm.finish("max_pool", f"Windows of {rows}x{columns}. SSUB8 compares four bytes and SEL keeps the greater.")

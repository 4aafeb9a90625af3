"""int8 max pooling, four channels a word."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby

from tinycc.compiler.fixed_point import stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool
from tinycc.compiler.types import DType
from tinycc.kernel.contract import Code, Kernel
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.driver import Function, Loop, code
from tinycc.targets.cortex_m.windows import first_stored_row
from tinycc.targets.tiling import even_unroll

MOST_ROWS, MOST_TAPS = 5, 64
UNROLLED_TAPS = 36
DRIVER_CODE_BYTES = 80


def pool_kernels(node: Node, op: Pool, core: Core) -> Iterator[Kernel]:
    (_, height, width, depth), output, window = node.inputs[0].type.shape, node.output.type, op.window
    is_small = window.size[0] <= MOST_ROWS and window.size[0] * window.size[1] <= MOST_TAPS
    if op.kind != "max" or output.dtype != DType.INT8 or depth % 4 or not is_small or op.is_global(node.signature):
        return
    if stored_bounds(op.clamp, output) != output.dtype.bounds:
        return

    def inside(column: int) -> tuple[int, int]:
        """How many of the window's columns are padding at its left, and how many are stored."""
        left = column * window.strides[1] - window.pads[1][0]
        return max(-left, 0), min(left + window.size[1], width) - max(left, 0)

    runs = [
        (_maximum(core, window.size[0], stored, depth, window.strides[1]), list(columns))
        for (_, stored), columns in groupby(range(output.shape[2]), inside)
    ]

    def generate() -> Code:
        top = f"const int top = (row + line) * {window.strides[0]} - {window.pads[0][0]};"
        # A row of padding is replaced by its stored neighbour, which cannot change a maximum.
        down = f"top + i < 0 ? 0 : top + i < {height} ? top + i : {height - 1}"
        choose = f"lines[i] = x0 + (({down}) - {first_stored_row(window)}) * {width * depth};"
        body = [top, f"const int8_t *lines[{window.size[0]}];", f"for (int i = 0; i < {window.size[0]}; i++) {choose}"]
        for function, columns in runs:
            left = max(columns[0] * window.strides[1] - window.pads[1][0], 0) * depth
            lines = ", ".join(f"lines[{i}] + {left}" for i in range(window.size[0]))
            y = f"y + (line * {output.shape[2]} + {columns[0]}) * {depth}"
            body.append(f"{function.name}({y}, {len(columns)}, {lines});")
        return code(Loop("line", "rows").around(*body), [function for function, _ in runs])

    cycles = sum(function.cycles(pixels=len(columns)) for function, columns in runs)
    yield Kernel(
        "SSUB8 and SEL",
        generate,
        lambda rows: rows * (cycles + core.operations(10 + 10 * window.size[0])),
        code_bytes=sum(DRIVER_CODE_BYTES + function.code_bytes for function, _ in runs),
    )


@lru_cache
def _maximum(core: Core, rows: int, columns: int, depth: int, stride: int) -> Function:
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
    return Function(
        asm.finish("max_pool", f"Windows of {rows}x{columns}. SSUB8 compares four bytes and SEL keeps the greater.")
    )

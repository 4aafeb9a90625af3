"""int8 max pooling, four channels a word."""

from collections.abc import Iterator
from functools import lru_cache, partial

from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool
from tinycc.compiler.types import DType
from tinycc.kernel.contract import Kernel
from tinycc.kernel.statements import Assembly
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.drivers.pooling import Windows, pool_by_rows
from tinycc.targets.tiling import even_unroll

UNROLLED_TAPS = 36


def pool_kernels(node: Node, op: Pool, core: Core) -> Iterator[Kernel]:
    output = node.output.type
    is_in_words = output.dtype == DType.INT8 and output.shape[3] % 4 == 0
    if op.kind == "max" and is_in_words and (driver := pool_by_rows(node, op, partial(_maximum, core))):
        yield Kernel.of(driver, node, core.prices, "SSUB8 and SEL")


@lru_cache
def _maximum(core: Core, windows: Windows) -> Assembly:
    (rows, columns, depth, stride, _), lines = windows, windows.pointers
    asm = Assembler(core, ", ".join(["int8_t *y, int pixels", *(f"const int8_t *{line}" for line in lines)]))
    for line in lines[2:]:
        asm.restore(line)
    first, *others = windows.taps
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

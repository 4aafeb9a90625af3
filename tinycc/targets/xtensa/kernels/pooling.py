"""8-bit pools over small windows. Maxima take the four channels of a word at once where they can."""

from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import product

from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool
from tinycc.compiler.types import DType
from tinycc.kernel.contract import Kernel
from tinycc.kernel.statements import Assembly
from tinycc.targets.drivers.max_pooling import pool_by_rows
from tinycc.targets.machine import Builder
from tinycc.targets.xtensa.kernels.averaging import divided
from tinycc.targets.xtensa.machine import ESP32
from tinycc.targets.xtensa.routines import REMEMBERED_ROUTINES, builder, kernel

Taps = list[tuple[str, int]]
"""The pointer and the offset of each."""


def pool_kernels(node: Node, op: Pool) -> Iterator[Kernel]:
    if node.output.type.dtype == DType.INT8 and (driver := pool_by_rows(node, op, partial(_routine, op.kind))):
        yield kernel(driver, node, f"{op.kind} pool in a zero-overhead loop")


@lru_cache(REMEMBERED_ROUTINES)
def _routine(kind: str, height: int, width: int, depth: int, stride: int) -> Assembly:
    rows, lanes = [f"row{number}" for number in range(height)], 4 if kind == "max" and depth % 4 == 0 else 1
    taps = [(row, column * depth) for row, column in product(rows, range(width))]
    asm = builder(", ".join(["int8_t *y, int pixels", *(f"const int8_t *{row}" for row in rows)]))
    for row in rows[len(ESP32.argument_registers) - 2 :]:
        asm.restore(row)
    for _ in asm.count_down("pixels", spill=height > 3):
        for _ in asm.repeat(depth // lanes):
            if lanes == 4:
                _maximum_of_words(asm, taps)
            else:
                _one_channel(asm, kind, taps)
            for pointer in ("y", *rows):
                asm.advance(pointer, lanes)
        for row in rows:
            asm.advance(row, (stride - 1) * depth)
    return asm.finish(f"{kind}_of_{height}x{width}", "Pools the windows of `pixels` neighbouring outputs.")


def _maximum_of_words(asm: Builder, taps: Taps) -> None:
    """A signed comparison of words is decided by their top bytes, so each channel is shifted there in turn."""
    asm.load("l32i", "best3", *taps[0])
    asm(*(f"slli best{lane}, best3, {24 - 8 * lane}" for lane in range(3)))
    for tap in taps[1:]:
        asm.load("l32i", "word", *tap)
        asm("max best3, best3, word")
        for lane in range(3):
            asm(f"slli lane, word, {24 - 8 * lane}", f"max best{lane}, best{lane}, lane")
    for lane in range(4):
        asm(f"srai best{lane}, best{lane}, 24", f"s8i best{lane}, y, {lane}")


def _one_channel(asm: Builder, kind: str, taps: Taps) -> None:
    asm.load("l8ui", "value", *taps[0])
    asm("sext value, value, 7")
    for tap in taps[1:]:
        asm.load("l8ui", "byte", *tap)
        asm("sext byte, byte, 7", f"{'max' if kind == 'max' else 'add'} value, value, byte")
    if kind == "average":
        asm(*divided(len(taps)))
    asm("s8i value, y, 0")

"""8-bit pools over small windows. They take the four channels of a word at once where they can."""

from collections.abc import Iterator
from functools import lru_cache, partial

from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool
from tinycc.compiler.types import DType
from tinycc.kernel.contract import Kernel
from tinycc.kernel.statements import Assembly
from tinycc.targets.drivers.pooling import MOST_POINTERS, Windows, pool_by_rows
from tinycc.targets.machine import Builder
from tinycc.targets.xtensa.kernels.averaging import ADD_WORD, SEPARATE_SUMS, divided, lane_sum
from tinycc.targets.xtensa.machine import ESP32
from tinycc.targets.xtensa.routines import REMEMBERED_ROUTINES, builder, hold, kernel
from tinycc.targets.xtensa.staging import UNSIGNED
from tinycc.targets.xtensa.table import WORD

MOST_SUMMED_LINES = 3
"""With more pointers, too few registers are left for adding words."""

Taps = list[tuple[str, int]]
"""The pointer and the offset of each."""


def pool_kernels(node: Node, op: Pool) -> Iterator[Kernel]:
    pooler, pointers = partial(_routine, op.kind), MOST_POINTERS if op.kind == "max" else MOST_SUMMED_LINES
    if node.output.type.dtype == DType.INT8 and (driver := pool_by_rows(node, op, pooler, pointers)):
        yield kernel(driver, node, f"{op.kind} pool in a zero-overhead loop")


@lru_cache(REMEMBERED_ROUTINES)
def _routine(kind: str, windows: Windows) -> Assembly:
    (height, width, depth, stride, _), lines, taps = windows, windows.pointers, windows.taps
    in_words = depth % WORD == 0
    lanes, asm = WORD if in_words else 1, builder(", const int8_t *".join(["int8_t *y, int pixels", *lines]))
    for line in lines[len(ESP32.argument_registers) - 2 :]:
        asm.restore(line)
    hold(asm, "byte_signs", "low_bytes")
    for _ in asm.count_down("pixels", spill=len(lines) > 3):
        for _ in asm.repeat(depth // lanes):
            if not in_words:
                _one_channel(asm, kind, taps)
            elif kind == "max":
                _maximum_of_words(asm, taps)
            else:
                _average_of_words(asm, taps)
            for pointer in ("y", *lines):
                asm.advance(pointer, lanes)
        for line in lines:
            asm.advance(line, (stride - 1) * depth)
    return asm.finish(f"{kind}_of_{height}x{width}", "Pools the windows of `pixels` neighbouring outputs.")


def _average_of_words(asm: Builder, taps: Taps) -> None:
    asm("movi even, 0", "movi odd, 0")
    for tap in taps:
        asm.load("l32i", "word", *tap)
        asm(*ADD_WORD)
    asm(*SEPARATE_SUMS)
    for lane in range(WORD):
        asm(lane_sum("value", lane), *ESP32.add("value", "value", -UNSIGNED * len(taps)), *divided(len(taps)))
        asm(f"s8i value, y, {lane}")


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

"""8-bit pools over small windows. Maxima take the four channels of a word at once where they can."""

import math
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from tinycc.compiler.fixed_point import stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool
from tinycc.compiler.types import DType
from tinycc.targets.c_text import block
from tinycc.targets.kernel import Code, Kernel
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.averaging import divided
from tinycc.targets.xtensa.driver import code
from tinycc.targets.xtensa.instructions import BYTE_REACH, WORD_REACH, Step, advance, offset, overlapped
from tinycc.targets.xtensa.loops import Lines, repeated, unrolled

MOST_TAPS = 16
C_CODE_BYTES = 60


def _maximum_of_words(taps: Sequence[str]) -> list[str]:
    """A signed comparison of words is decided by their top bytes, so each channel is shifted there in turn."""
    steps = [Step([f"l32i best3, {taps[0]}"], [f"slli best{lane}, best3, {24 - 8 * lane}" for lane in range(3)])]
    for number, tap in enumerate(taps[1:]):
        raw, work = f"raw{number % 3}", []
        for lane in range(3):
            work += [f"slli lane, {raw}, {24 - 8 * lane}", f"max best{lane}, best{lane}, lane"]
        steps.append(Step([f"l32i {raw}, {tap}"], [*work, f"max best3, best3, {raw}"]))
    stores = [x for lane in range(4) for x in (f"srai best{lane}, best{lane}, 24", f"s8i best{lane}, y, {lane}")]
    return [*overlapped(steps), *stores]


def _one_channel(kind: str, taps: Sequence[str]) -> list[str]:
    steps = [Step([f"l8ui value, {taps[0]}"], ["sext value, value, 7"])]
    for number, tap in enumerate(taps[1:]):
        raw, fold = f"raw{number % 3}", "max" if kind == "max" else "add"
        steps.append(Step([f"l8ui {raw}, {tap}"], [f"sext {raw}, {raw}, 7", f"{fold} value, value, {raw}"]))
    return [*overlapped(steps), *divided("value", len(taps)) * (kind == "average"), "s8i value, y, 0"]


@cache
def _function(kind: str, size: tuple[int, int], stride: int, row_bytes: int, depth: int) -> Function:
    """Taps share a pointer as far as a load reaches."""
    lanes, reach = (4, WORD_REACH) if kind == "max" and depth % 4 == 0 else (1, BYTE_REACH)
    bases, taps = [0], []
    for place in (row * row_bytes + column * depth for row, column in np.ndindex(size)):
        bases += [place] * (place - bases[-1] > reach)
        taps.append(f"x{len(bases) - 1}, {place - bases[-1]}")
    pointers = {f"x{number}": base for number, base in enumerate(bases)}
    work = _maximum_of_words(taps) if lanes > 1 else _one_channel(kind, taps)
    channels = repeated(depth // lanes, [*work, *(x for name in ("y", *pointers) for x in advance(name, lanes))])
    pixel = [*channels, *(x for name in pointers for x in advance(name, (stride - 1) * depth))]
    setup = [x for name, base in pointers.items() for x in offset(name, "x0", base)]
    body: Lines = [*setup, *unrolled("count", 1, lambda _: pixel)]
    summary = f"Pools a row of {size[0]}x{size[1]} windows."
    return Function(f"{kind}_pool", "int8_t *y, const int8_t *x0, int count", summary, body)


def pool_kernels(node: Node, op: Pool) -> Iterator[Kernel]:
    x, y, window = node.inputs[0].type, node.output.type, op.window
    (_, _, length, depth), columns = x.shape, y.shape[2]
    is_plain = x.dtype == DType.INT8 and stored_bounds(op.clamp, y) == y.dtype.bounds
    if not is_plain or math.prod(window.size) > MOST_TAPS or window.is_padded or op.is_global(node.signature):
        return
    down = window.strides[0] * length
    # With one window to a row, the whole band is one run of windows.
    function = _function(op.kind, window.size, down if columns == 1 else window.strides[1], length * depth, depth)

    def generate() -> Code:
        head = f"for (; rows; rows--, x0 += {down * depth}, y += {columns * depth})"
        body = block(head, f"{function.name}(y, x0, {columns});") if columns > 1 else f"{function.name}(y, x0, rows);"
        return code(body, [function])

    def cost(rows: int) -> float:
        return rows * function.cost(count=columns) if columns > 1 else function.cost(count=rows)

    if function.spare_registers >= 0:
        encoding = f"{op.kind} pool in a zero-overhead loop"
        yield Kernel(encoding, generate, cost, code_bytes=C_CODE_BYTES + function.code_bytes)

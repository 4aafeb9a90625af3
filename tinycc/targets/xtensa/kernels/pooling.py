"""8-bit pools over small windows. Maxima take the four channels of a word at once where they can."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tinycc.compiler.fixed_point import stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool
from tinycc.compiler.types import DType
from tinycc.kernel.band import ROW, ROWS, operand, result
from tinycc.kernel.build import Body, call, function, let, loop, scope, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr, Var, maximum, minimum
from tinycc.kernel.statements import Assembly
from tinycc.targets.drivers.geometry import Axis, Image
from tinycc.targets.machine import OutOfRegisters
from tinycc.targets.xtensa.kernels.averaging import divided
from tinycc.targets.xtensa.routines import REMEMBERED_ROUTINES, builder, kernel, unrolled
from tinycc.targets.xtensa.table import BYTE_REACH, WORD_REACH

MOST_TAPS = 25
MOST_SHAPES = 4
"""That the edges clip a window to. Each has a routine."""


class Stretch(NamedTuple):
    """Neighbouring outputs whose windows have as many `taps` inside the input, the first of them at `start`."""

    output: int
    outputs: int
    start: int
    taps: int


def pool_kernels(node: Node, op: Pool) -> Iterator[Kernel]:
    x, y = node.inputs[0].type, node.output.type
    is_plain = x.dtype == DType.INT8 and stored_bounds(op.clamp, y) == y.dtype.bounds
    if not is_plain or math.prod(op.window.size) > MOST_TAPS or op.is_global(node.signature):
        return
    image = Image.of(op.window, x.shape[1:], y.shape[1:])
    rows, columns = _stretches(image.down), _stretches(image.across)
    if len({(down.taps, across.taps) for down in rows for across in columns}) <= MOST_SHAPES:
        with suppress(OutOfRegisters):
            body = [_pool_rows(node, op.kind, image, stretch, columns) for stretch in rows]
            driver = function(f"{op.kind}_pool", "Windows that the edges clip alike share a routine.", body)
            yield kernel(driver, node, f"{op.kind} pool in a zero-overhead loop")


def _stretches(axis: Axis) -> list[Stretch]:
    def clipped(output: int) -> tuple[int, int]:
        start = output * axis.stride - axis.pad
        return max(-start, 0), max(start + axis.size - axis.length, 0)

    stretches = []
    for (before, after), alike in itertools.groupby(range(axis.outputs), clipped):
        first, *others = alike
        start = first * axis.stride - axis.pad + before
        stretches.append(Stretch(first, 1 + len(others), start, axis.size - before - after))
    return stretches


def _pool_rows(node: Node, kind: str, image: Image, rows: Stretch, columns: list[Stretch]) -> Body:
    """Those of a stretch that are in the band. With one window to a row, they are one run of windows."""
    first, end, row = Var("first"), Var("end"), Var("output_row")
    width, depth = image.across.outputs, image.depth
    stride = image.across.stride if width > 1 else image.down.stride * image.across.length

    def pool(row: Expr, across: Stretch, count: Expr | int) -> Body:
        top = rows.start + (row - rows.output) * image.down.stride
        x = operand(node) + image.offset(top - image.first_row, across.start)
        y = result(node) + (row - ROW) * (width * depth) + across.output * depth
        return call(_routine(kind, (rows.taps, across.taps), stride, image.row_length, depth), y, x, count)

    if width == 1:
        work = when(first < end, pool(first, columns[0], end - first))
    else:
        work = loop(row, end, [pool(row, across, across.outputs) for across in columns], start=first)
    start = maximum(ROW, rows.output) if rows.output else ROW
    is_last = rows.output + rows.outputs == image.down.outputs
    return scope(let(first, start), let(end, ROW + ROWS if is_last else minimum(ROW + ROWS, sum(rows[:2]))), work)


@lru_cache(REMEMBERED_ROUTINES)
def _routine(kind: str, size: tuple[int, int], stride: int, row_bytes: int, depth: int) -> Assembly:
    """Taps share a pointer as far as a load reaches."""
    lanes, reach = (4, WORD_REACH) if kind == "max" and depth % 4 == 0 else (1, BYTE_REACH)
    bases, taps = [0], []
    for place in (row * row_bytes + column * depth for row, column in np.ndindex(size)):
        if place - bases[-1] > reach:
            bases.append(place)
        taps.append(f"x{len(bases) - 1}, {place - bases[-1]}")
    asm, pointers = builder("int8_t *y, const int8_t *x0, int count"), [f"x{n}" for n in range(len(bases))]
    for pointer, base in zip(pointers, bases, strict=True):
        asm.add(pointer, "x0", base)
    for _ in unrolled(asm, "count", 1):
        for _ in asm.repeat(depth // lanes):
            asm(*(_maximum_of_words(taps) if lanes > 1 else _one_channel(kind, taps)))
            for pointer in ("y", *pointers):
                asm.advance(pointer, lanes)
        for pointer in pointers:
            asm.advance(pointer, (stride - 1) * depth)
    return asm.finish(f"{kind}_pool_{size[0]}x{size[1]}", "Pools `count` neighbouring windows.")


def _maximum_of_words(taps: Sequence[str]) -> list[str]:
    """A signed comparison of words is decided by their top bytes, so each channel is shifted there in turn."""
    lines = [f"l32i best3, {taps[0]}", *(f"slli best{lane}, best3, {24 - 8 * lane}" for lane in range(3))]
    for tap in taps[1:]:
        lines += [f"l32i word, {tap}", "max best3, best3, word"]
        for lane in range(3):
            lines += [f"slli lane, word, {24 - 8 * lane}", f"max best{lane}, best{lane}, lane"]
    for lane in range(4):
        lines += [f"srai best{lane}, best{lane}, 24", f"s8i best{lane}, y, {lane}"]
    return lines


def _one_channel(kind: str, taps: Sequence[str]) -> list[str]:
    lines = [f"l8ui value, {taps[0]}", "sext value, value, 7"]
    for tap in taps[1:]:
        lines += [f"l8ui byte, {tap}", "sext byte, byte, 7", f"{'max' if kind == 'max' else 'add'} value, value, byte"]
    if kind == "average":
        lines += divided(len(taps))
    return [*lines, "s8i value, y, 0"]

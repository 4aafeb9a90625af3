"""8-bit pools over small windows. Maxima take the four channels of a word at once where they can."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from tinycc.compiler.fixed_point import stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool
from tinycc.compiler.types import DType
from tinycc.kernel.contract import Code, Kernel
from tinycc.targets.c_text import block, lines
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.driver import code
from tinycc.targets.xtensa.geometry import Axis
from tinycc.targets.xtensa.instructions import BYTE_REACH, WORD_REACH, Step, advance, offset, overlapped
from tinycc.targets.xtensa.kernels.averaging import divided
from tinycc.targets.xtensa.loops import Lines, repeated, unrolled

MOST_TAPS = 25
MOST_SHAPES = 4
"""That the edges clip a window to. Each has a function."""

ROW_COST, C_CODE_BYTES = 12, 60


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


class Stretch(NamedTuple):
    """Neighbouring outputs whose windows have as many `taps` inside the input, the first of them at `start`."""

    output: int
    outputs: int
    start: int
    taps: int


def _stretches(axis: Axis, outputs: int) -> list[Stretch]:
    def clipped(output: int) -> tuple[int, int]:
        start = output * axis.stride - axis.pad
        return max(-start, 0), max(start + axis.size - axis.length, 0)

    stretches = []
    for (before, after), alike in itertools.groupby(range(outputs), clipped):
        first, *others = alike
        start = first * axis.stride - axis.pad + before
        stretches.append(Stretch(first, 1 + len(others), start, axis.size - before - after))
    return stretches


@dataclass(frozen=True)
class _Driver:
    """With one window to a row, a stretch of rows is one run of windows."""

    kind: str
    down: Axis
    across: Axis
    output_shape: tuple[int, ...]

    @cached_property
    def _rows(self) -> list[Stretch]:
        return _stretches(self.down, self.output_shape[0])

    @cached_property
    def _columns(self) -> list[Stretch]:
        return _stretches(self.across, self.output_shape[1])

    @cached_property
    def functions(self) -> dict[tuple[int, int], Function]:
        _, width, depth = self.output_shape
        stride = self.across.stride if width > 1 else self.down.stride * self.across.length
        sizes = [(rows.taps, columns.taps) for rows in self._rows for columns in self._columns]
        return {size: _function(self.kind, size, stride, self.across.length * depth, depth) for size in sizes}

    def _calls(self, height: int) -> list[str]:
        _, width, depth = self.output_shape
        calls = []
        for output, outputs, start, taps in self._columns:
            count = outputs if width > 1 else "count"
            calls.append(f"{self.functions[height, taps].name}(y + {output * depth}, x + {start * depth}, {count});")
        return calls

    def code(self) -> Code:
        down, (_, width, depth) = self.down, self.output_shape
        heights = sorted({rows.taps for rows in self._rows})
        end = next((rows.output + rows.outputs for rows in self._rows if rows.taps == down.size), 0)
        whole = f"height == {down.size} ? tinycc_min(rows, {end} - row) : 1" if down.overhangs else "rows"
        body = lines(
            f"const int origin = tinycc_max({down.start('row')}, 0);",
            block(
                "while (rows)",
                f"const int start = {down.start('row')}, top = tinycc_max(start, 0);",
                f"const int height = tinycc_min(start + {down.size}, {down.length}) - top;" * down.overhangs,
                f"const int count = {whole if width == 1 else 1};",
                f"const int8_t *x = x0 + (top - origin) * {self.across.length * depth};",
                *(block(f"if (height == {n})" * down.overhangs, self._calls(n)) for n in heights),
                f"row += count, rows -= count, y += count * {width * depth};",
            ),
        )
        return code(body, self.functions.values())

    def cost(self, rows: int) -> float:
        height = max(rows.taps for rows in self._rows)
        if self.output_shape[1] == 1:
            return ROW_COST + self.functions[height, self._columns[0].taps].cost(count=rows)
        return rows * (ROW_COST + sum(self.functions[height, x.taps].cost(count=x.outputs) for x in self._columns))


def pool_kernels(node: Node, op: Pool) -> Iterator[Kernel]:
    x, y = node.inputs[0].type, node.output.type
    is_plain = x.dtype == DType.INT8 and stored_bounds(op.clamp, y) == y.dtype.bounds
    if not is_plain or math.prod(op.window.size) > MOST_TAPS or op.is_global(node.signature):
        return
    down, across = Axis.of_window(op.window, x.shape[1:3])
    driver = _Driver(op.kind, down, across, y.shape[1:])
    functions = driver.functions.values()
    if len(functions) <= MOST_SHAPES and all(function.spare_registers >= 0 for function in functions):
        code_bytes = sum(C_CODE_BYTES + function.code_bytes for function in functions)
        yield Kernel(f"{op.kind} pool in a zero-overhead loop", driver.code, driver.cost, code_bytes=code_bytes)

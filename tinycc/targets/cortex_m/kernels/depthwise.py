"""Depthwise convolution: a few neighbouring outputs of one channel at a time, two taps a multiply.

Tiles run along the rows of an image, and along time in a 1-D layer. Padding at the sides is built into the tiles
that touch it; a padded row is a line of zero points in scratch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel.contract import Code, Kernel, c_type
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.c_text import block
from tinycc.targets.cortex_m.assembler import Core
from tinycc.targets.cortex_m.driver import Function, Loop, code, statements
from tinycc.targets.cortex_m.epilogue import Epilogue
from tinycc.targets.cortex_m.kernels.depthwise_tile import FRACTION_BITS, Tile, tile_function
from tinycc.targets.cortex_m.requantizer import HEAD_STARTS, exact_epilogue, line_epilogue
from tinycc.targets.cortex_m.windows import COPYING_CODE_BYTES, Image, first_stored_row
from tinycc.targets.machine import OutOfRegisters
from tinycc.targets.tiling import ceil_divide, even_width, tile_starts

MOST_PRODUCTS = 480
"""In one tile, which keeps its loop under 4 KB."""
MOST_ROWS = 16
DRIVER_CODE_BYTES, CALL_CODE_BYTES = 180, 70


def depthwise_kernels(layer: Contraction, core: Core) -> Iterator[Kernel]:
    line, zero_point = None, int(layer.weight_zero_points[0])
    if not zero_point and (layer.reduction << 14) + HEAD_STARTS < 1 << (31 - FRACTION_BITS):
        line = line_epilogue(layer, FRACTION_BITS)
    if not (epilogue := line or exact_epilogue(layer)):
        return
    (_, width, depth), (_, columns, channels), window = layer.input_shape, layer.output_shape, layer.window
    axis = 0 if width == columns == window.size[1] == 1 and not any(window.pads[1]) else 1
    taps, outputs = window.size[axis], layer.output_shape[axis]
    if layer.reduction // taps > MOST_ROWS:
        return
    for most in range(min(_widest_tile(taps, outputs), MOST_PRODUCTS // layer.reduction), 0, -1):
        tile = Tile(
            outputs=even_width(outputs, most),
            rows=layer.reduction // taps,
            taps=taps,
            stride=window.strides[axis],
            dilation=window.dilations[axis],
            depth=depth,
            multiplier=channels // depth,
            dtype=layer.input.dtype,
            steps=epilogue.steps,
            weight_zero_point=zero_point,
            is_line=line is not None,
        )
        try:
            plan = _Plan(layer, core, tile, epilogue)
            yield plan.along_rows() if axis else plan.along_time()
            return
        except OutOfRegisters:
            continue


def _widest_tile(taps: int, outputs: int) -> int:
    """Wider ones leave too few registers to load ahead. Seven is a little slower than six, unless it fits exactly."""
    if taps < 5:
        return 7 if outputs % 7 == 0 and outputs % 6 else 6
    return 5 if taps < 9 else 4


@dataclass(frozen=True)
class _Plan:
    layer: Contraction
    core: Core
    tile: Tile
    epilogue: Epilogue

    def along_rows(self) -> Kernel:
        layer, tile, runs = self.layer, self.tile, list(self._runs())
        blank_columns = min(tile.span, layer.input_shape[1]) if any(layer.window.pads[0]) else 0
        blank_bytes = blank_columns * tile.depth * tile.dtype.itemsize
        per_row = sum(len(starts) * self._call_cycles(function) for function, starts in runs)
        per_row += self.core.operations(10 + 12 * tile.rows)
        return Kernel(
            self._encoding,
            lambda: code(self._row_loop(runs, blank_bytes), dict(runs), weights=self._weights),
            lambda rows: rows * per_row + blank_bytes / 3 * min(2 * rows / layer.output_shape[0], 1),
            self._weight_bytes,
            DRIVER_CODE_BYTES + CALL_CODE_BYTES * len(runs) + sum(function.code_bytes for function in dict(runs)),
            blank_bytes,
        )

    def _row_loop(self, runs: Sequence[tuple[Function, list[int]]], blank_bytes: int) -> str:
        layer, tile, window = self.layer, self.tile, self.layer.window
        (_, width, depth), (_, columns, channels) = layer.input_shape, layer.output_shape
        body = self._lines(has_blank=bool(blank_bytes))
        for function, starts in runs:
            column, lines = (
                Loop("column", len(starts), starts[0], tile.outputs),
                [f"lines[{i}]" for i in range(tile.rows)],
            )
            at = column.times(tile.stride * depth, -window.pads[1][0] * depth)
            if at and 0 <= starts[0] * tile.stride - window.pads[1][0] < width:
                distance = at.removeprefix(" + ")
                lines = [f"{x} + (({distance}) & moves[{i}])" if blank_bytes else x + at for i, x in enumerate(lines)]
            y = f"y + line * {columns * channels}{column.times(channels)}"
            body.append(column.around(self._call(function, y, lines)))
        return statements(self._blanking(blank_bytes) if blank_bytes else "", Loop("line", "rows").around(*body))

    def _lines(self, has_blank: bool) -> list[str]:
        """A window's rows. `moves` is all ones for a stored one: the blank one serves every tile from its start."""
        (height, width, depth), window, rows = self.layer.input_shape, self.layer.window, self.tile.rows
        down = f"const int down = (row + line) * {window.strides[0]} - {window.pads[0][0]} + i * {window.dilations[0]};"
        stored = f"x0 + (down - {first_stored_row(window)}) * {width * depth}"
        declared, choice = [f"const {c_type(self.tile.dtype)} *lines[{rows}];"], [f"lines[i] = {stored};"]
        if has_blank:
            declared.append(f"int moves[{rows}];")
            choice = [f"moves[i] = -(down >= 0 && down < {height});", f"lines[i] = moves[i] ? {stored} : scratch;"]
        return [*declared, block(f"for (int i = 0; i < {rows}; i++)", down, choice)]

    def _blanking(self, blank_bytes: int) -> str:
        """Fills the blank line, if the band reaches the padding."""
        layer, window = self.layer, self.layer.window
        end = f"(row + rows - 1) * {window.strides[0]} + {window.extent(0) - window.pads[0][0]}"
        reaches = f"row * {window.strides[0]} < {window.pads[0][0]} || {end} > {layer.input_shape[0]}"
        return block(f"if ({reaches})", f"memset(scratch, {layer.input.zero_point}, {blank_bytes});")

    def along_time(self) -> Kernel:
        """A band that is shorter than a tile goes row by row."""
        tile, image, channels = self.tile, Image.of(self.layer), self.layer.output_shape[2]
        whole, single = (tile_function(self.core, replace(tile, outputs=count)) for count in (tile.outputs, 1))
        source, padder = image.padded_rows("line", "count", "scratch")

        def generate() -> Code:
            short, long = (self._call(function, f"y + line * {channels}", ["x"]) for function in (single, whole))
            each = block(
                "for (int done = 0; done < rows; done += count)",
                "const int line = done + count > rows ? rows - count : done;",
                f"const {c_type(tile.dtype)} *x = {source};",
                block(block("if (count == 1)", short) + " else", long),
            )
            body = statements(f"const int count = rows < {tile.outputs} ? 1 : {tile.outputs};", each)
            return code(body, [*padder, whole, single], weights=self._weights)

        def cost(rows: int) -> float:
            count, function = (1, single) if rows < tile.outputs else (tile.outputs, whole)
            return ceil_divide(rows, count) * (self._call_cycles(function) + image.padding_cycles(self.core, count))

        code_bytes = DRIVER_CODE_BYTES + COPYING_CODE_BYTES * len(padder) + sum(f.code_bytes for f in {whole, single})
        return Kernel(self._encoding, generate, cost, self._weight_bytes, code_bytes, image.padded_bytes(tile.outputs))

    def _runs(self) -> Iterator[tuple[Function, list[int]]]:
        """The first columns of evenly spaced tiles that meet the same padding."""
        tile, width, pad = self.tile, self.layer.input_shape[1], self.layer.window.pads[1][0]

        def kind(start: int) -> tuple[int, int, int]:
            left = start * tile.stride - pad
            return max(-left, 0), max(left + tile.span - width, 0), start % tile.outputs

        for (before, after, _), starts in groupby(tile_starts(self.layer.output_shape[1], tile.outputs).tolist(), kind):
            padding = (before, after, self.layer.input.zero_point if before or after else 0)
            yield tile_function(self.core, replace(tile, padding=padding)), list(starts)

    def _call(self, function: Function, y: str, lines: list[str]) -> str:
        """Each of a channel's outputs is a pass of its own."""
        each = Loop("pass", self.tile.multiplier)
        weights = f"weights{each.times(self.tile.depth * self.tile.channel_words)}"
        return each.around(f"{function.name}({weights}, {y}{each.times(1)}, {', '.join(lines)});")

    def _call_cycles(self, function: Function) -> float:
        return self.tile.multiplier * (function.cycles() + self.core.operations(6 + 4 * self.tile.rows))

    @property
    def _encoding(self) -> str:
        return f"SMLAD depthwise, {self.tile.outputs} outputs a tile"

    @property
    def _weight_bytes(self) -> int:
        return 4 * self.tile.channel_words * len(self.layer.weights)

    @cached_property
    def _weights(self) -> Array:
        tile, count = self.tile, len(self.layer.weights)
        order = np.arange(count).reshape(tile.depth, -1).T.reshape(-1, 1)
        pairs = self.layer.weights.reshape(count, -1)[order[:, 0]][:, np.array(tile.stored_pairs)]
        pairs = np.pad(pairs, ((0, 0), (0, pairs.shape[1] % 2), (0, 0))).reshape(count, -1, 2, 2)
        words = np.ascontiguousarray(pairs.transpose(0, 1, 3, 2)).reshape(count, -1).view("<i4")
        starts = self.epilogue.head_starts
        first = [] if starts is None else [(starts[order] << FRACTION_BITS).astype("<i4")]
        return np.concatenate([*first, words, self.epilogue.table(order)], axis=1).ravel()

"""Depthwise convolution, one channel at a time, with its weights in registers.

A few channels of a band are staged as planes of words, each word holding two channels of one pixel. Inputs are
centred on their zero point, so taps that hang over the sides are left out. Every tap's load rides on a multiply, and
the previous output's epilogue fills the time that those loads need.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby

import numpy as np

from tinycc.targets.c_text import block, lines
from tinycc.targets.contraction import Contraction
from tinycc.targets.kernel import Code, Kernel, c_type
from tinycc.targets.xtensa.assembler import Function, Lines, countdown, fits_loop, loop, rolled
from tinycc.targets.xtensa.epilogue import Epilogue
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.staging import FILL, Axis, Staging, widener
from tinycc.targets.xtensa.streams import WORD, Half, Stream, Visit, multiply
from tinycc.targets.xtensa.weights import packed, widened, words_for

MOST_TAPS, MOST_MULTIPLIER = 64, 4
LONGEST_FUNCTION_BYTES = 2048
LARGEST_PLANES_BYTES = 16 << 10
CHUNK_ROWS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)

CHUNK_COST, C_CODE_BYTES = 40, 330


@dataclass(frozen=True)
class Plane:
    """The code for one channel of a plane. `width` counts outputs."""

    down: Axis
    across: Axis
    width: int
    channels: int
    epilogue: Epilogue
    single_pixel: bool

    @property
    def pairs(self) -> int:
        return words_for(self.down.size * self.across.size, 2)

    @cached_property
    def _row_pointers(self) -> bool:
        """With a pointer for each row of the window, three columns in a row take one step back and two forward."""
        return self.down.size <= (5 if self.across.size == 1 else 3)

    def _column(self, output: int, tap: int) -> int:
        return output * self.across.stride - self.across.pad + tap * self.across.dilation

    @cached_property
    def taps(self) -> list[list[tuple[int, int]]]:
        """For each output of a row, its taps in the order that they are multiplied."""
        window = [(row, column) for row in range(self.down.size) for column in range(self.across.size)]
        window.sort(key=lambda tap: tap[::-1] if self._row_pointers else tap)
        taps = [[tap for tap in window if 0 <= self._column(n, tap[1]) < self.across.length] for n in range(self.width)]
        # Each output starts in m0. After an odd number of taps m1 falls free first, so it gets the first load.
        return [own[1::-1] + own[2:] if len(taps[n - 1]) % 2 else own for n, own in enumerate(taps)]

    @cached_property
    def stream(self) -> Stream:
        pitch = self.down.dilation * self.across.length
        visits = [
            Visit(f"x{row * self._row_pointers}", row * pitch + self._column(output, column), f"m{index % 2}")
            for output, taps in enumerate(self.taps)
            for index, (row, column) in enumerate(taps)
        ]
        return Stream(visits, self.down.stride * self.across.length)

    def function(self, half: int, displaced: int) -> Function:
        """`displaced` pairs of weights have no address register: two go in m2 and m3, and the rest on the stack."""
        resident = max(self.pairs - displaced, 0)
        homes = [*(f"w{pair}" for pair in range(resident)), "m2", "m3"][: self.pairs]

        def keep(pair: int, name: str) -> list[str]:
            if pair >= len(homes):
                return [f"s32i {name}, a1, {WORD * (pair - len(homes))}"]
            return [f"wsr {name}, {homes[pair]}"] * (pair >= resident)

        start = WORD * len(self.epilogue.fields)
        setup = widened(start, self.pairs, lambda pair: homes[pair] if pair < resident else "pair", keep)
        body = [
            *setup,
            *self.epilogue.load("record"),
            *self.stream.prime("plane"),
            *self._rows(self._sums(half, homes)),
        ]
        parameters = f"{c_type(self.epilogue.dtype)} *y, const int16_t *plane, const uint32_t *record, int rows"
        summary = (
            f"One channel, {self.down.size}x{self.across.size}, in rows of {self.width}. "
            f"Inputs are the {('low', 'high')[half]} halves of words that stream through m0 and m1."
        )
        return Function("depthwise", parameters, summary, body, WORD * (self.pairs - len(homes)))

    def _sums(self, half: int, homes: list[str]) -> list[list[str]]:
        loads = zip(self.stream.visits, self.stream.refills, strict=True)
        inputs = (Half(visit.register, half, refill) for visit, refill in loads)
        indices = [[row * self.across.size + column for row, column in taps] for taps in self.taps]
        return [_products(inputs, own, homes) for own in indices]

    def _rows(self, sums: list[list[str]]) -> Lines:
        """Each output is stored while the next is summed."""
        epilogue, exchange = self.epilogue, [*self.epilogue.take(), *self.epilogue.start()]
        group = (
            2 if fits_loop([*max(sums, key=len), *exchange, *epilogue.finish_each(1, self.channels, 1)[0]] * 2) else 1
        )
        stores = epilogue.finish_each(self.width, self.channels, group)
        outputs = [[*sums[n], *stores[n - 1], *exchange] for n in range(self.width)]
        first, last = (
            [*epilogue.start(), *sums[0], *exchange],
            epilogue.finish_each(self.width, self.channels, group)[-1],
        )
        if self.single_pixel:
            return [*epilogue.start(), *sums[0], *epilogue.take(), *epilogue.finish("y")]
        if self.width == 1:
            return [*first, "addi rows, rows, -1", loop("rows", outputs[0], lambda counts: counts["rows"] - 1), *last]
        groups = [[line for output in outputs[n : n + group] for line in output] for n in range(1, self.width, group)]
        row = rolled(groups, least=0)
        return [*first, countdown("rows", row, lambda counts: counts["rows"], between=outputs[0]), *last]


def _products(inputs: Iterator[Half], weights: list[int], homes: list[str]) -> list[str]:
    """Pairs of weights that have no home come from the stack into two registers in turn, each as early as it can."""
    runs = [(pair, list(indices)) for pair, indices in groupby(weights, lambda index: index // 2)]
    homeless = [pair - len(homes) for pair, _ in runs if pair >= len(homes)]
    reloads = [f"l32i reloaded{turn % 2}, a1, {WORD * slot}" for turn, slot in enumerate(homeless)]
    products, turn = reloads[:2], 0
    for pair, indices in runs:
        name = homes[pair] if pair < len(homes) else f"reloaded{turn % 2}"
        products += [line for index in indices for line in multiply(next(inputs), Half(name, index % 2))]
        if pair >= len(homes):
            products += reloads[turn + 2 : turn + 3]
            turn += 1
    return products


@cache
def _functions(plane: Plane) -> tuple[int, Function] | None:
    """The fewest displaced weights that leave enough registers, and the function for the low halves."""
    displaced = max(plane.pairs - 8, 0)
    while any(plane.taps) and displaced <= plane.pairs:
        function = plane.function(0, displaced)
        if function.spare_registers >= 0:
            return (displaced, function) if function.code_bytes <= LONGEST_FUNCTION_BYTES else None
        displaced -= function.spare_registers
    return None


def depthwise_kernels(layer: Contraction, requantizer: Requantizer) -> Iterator[Kernel]:
    height, width, channels = layer.output_shape
    if layer.weights.shape[3] > 1 or not 1 < layer.groups >= channels / MOST_MULTIPLIER or layer.reduction > MOST_TAPS:
        return
    down, across = (Axis.of(layer.window, layer.input_shape, axis) for axis in (0, 1))
    plane = Plane(down, across, width, channels, requantizer.epilogue, height * width == 1)
    if found := _functions(plane):
        plan = Plan(layer, requantizer, plane, *found)
        for rows in sorted({math.ceil(height / math.ceil(height / rows)) for rows in CHUNK_ROWS}):
            if rows == 1 or plan.scratch_bytes(rows) <= LARGEST_PLANES_BYTES:
                yield plan.kernel(rows)


@dataclass(frozen=True)
class Plan:
    layer: Contraction
    requantizer: Requantizer
    plane: Plane
    displaced: int
    low: Function

    @cached_property
    def staging(self) -> Staging:
        x, depth = self.layer.input, self.layer.groups
        run = math.gcd(depth, WORD // x.dtype.itemsize)
        return Staging(x.dtype, -x.zero_point, run, depth, step=2, split=run == 4)

    @property
    def _record_words(self) -> int:
        return len(self.plane.epilogue.fields) + words_for(self.layer.reduction)

    def _plane_words(self, rows: int) -> int:
        return self.plane.down.span(rows) * self.plane.across.length

    def scratch_bytes(self, rows: int) -> int:
        prefetch = max(self.plane.stream.reach - self._plane_words(1), 0)
        return WORD * ((1 + self.staging.split) * self._plane_words(rows) + prefetch)

    def kernel(self, rows: int) -> Kernel:
        def cost(band: int) -> float:
            return band // rows * self._cost(rows) + (self._cost(band % rows) if band % rows else 0)

        halves = min(self.staging.run, 2)
        return Kernel(
            f"MAC16 depthwise, {rows} rows at a time",
            lambda: self._code(rows),
            cache(cost),
            weight_bytes=WORD * self._record_words * self.plane.channels,
            code_bytes=C_CODE_BYTES + halves * self.low.code_bytes + widener(self.staging).code_bytes,
            scratch_bytes=self.scratch_bytes(rows),
        )

    def _cost(self, rows: int) -> float:
        down, width = self.plane.down, self.plane.across.length
        inside = down.span(rows) * min(down.length / down.span(self.layer.output_shape[0]), 1)
        staging = self.staging.cost(round(inside * width)) * self.layer.groups / self.staging.run
        return CHUNK_COST + staging + self.plane.channels * self.low.cost(rows=rows)

    def _code(self, rows: int) -> Code:
        layer, plane, staging = self.layer, self.plane, self.staging
        functions = [self.low, *(plane.function(1, self.displaced) for _ in staging.order[1:2])]
        planes = [f"staged + {2 * self._plane_words(rows) * index}" for index in range(1 + staging.split)]
        multiplier, words, pitch = plane.channels // layer.groups, self._record_words, 2 * plane.across.length
        fills = [
            block(f"if ({count})", *(f"{FILL.name}({at}{skip}, 0, {count} * {pitch});" for at in planes))
            for count, skip in (("before", ""), ("after", f" + (before + inside) * {pitch}"))
        ] * plane.down.overhangs
        calls = [
            f"{functions[place % 2].name}(out + {channel * multiplier + copy}, {planes[place // 2]}, "
            f"record + {(channel * multiplier + copy) * words}, count);"
            for place, channel in enumerate(staging.order)
            for copy in range(multiplier)
        ]
        run = staging.run * multiplier
        chunk = block(
            f"for (int r = 0; r < rows; r += {rows})",
            f"const int count = tinycc_min(rows - r, {rows});",
            plane.down.split("row + r", "count"),
            *fills,
            f"const {c_type(layer.input.dtype)} *x = x0 + (start + before - origin) * {pitch // 2 * layer.groups};",
            f"{c_type(layer.output.dtype)} *out = y + r * {plane.width * plane.channels};",
            block(
                f"for (const uint32_t *record = records; record != records + {words * plane.channels};"
                f" record += {run * words})",
                staging.call(", ".join(f"{at} + before * {pitch}" for at in planes), "x", f"inside * {pitch // 2}"),
                *calls,
                f"x += {staging.run}, out += {run};",
            ),
        )
        origin = f"const int origin = tinycc_max({plane.down.start('row')}, 0);"
        weights = packed(self.requantizer.weights.reshape(plane.channels, -1))
        records = np.concatenate([self.requantizer.table(0), weights], axis=1).ravel()
        routines = tuple(x.routine for x in (widener(staging), *functions, *[FILL] * plane.down.overhangs))
        body = lines("int16_t *staged = (int16_t *)scratch;", origin, chunk)
        return Code(body, {"records": records}, routines, ("tinycc_fixed_point.h",))

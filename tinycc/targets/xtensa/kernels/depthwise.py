"""Depthwise convolution. A few channels of a band at a time are staged as planes, centred on their zero point.

Each word of a plane holds two channels of one pixel.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from tinycc.kernel.contract import Code, Kernel, c_type
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.c_text import block, lines
from tinycc.targets.tiling import cut, even_width
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.driver import code
from tinycc.targets.xtensa.geometry import Axis
from tinycc.targets.xtensa.instructions import WORD
from tinycc.targets.xtensa.kernels.plane import Plane, fitted_function, high_function
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.staging import FILL, Staging, widener
from tinycc.targets.xtensa.weights import record_words, records

MOST_TAPS, MOST_MULTIPLIER = 64, 4
LARGEST_PLANES_BYTES = 16 << 10
CHUNK_ROWS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)

CHUNK_COST, C_CODE_BYTES = 40, 450


def depthwise_kernels(requantizer: Requantizer) -> Iterator[Kernel]:
    layer = requantizer.layer
    height, width, channels = layer.output_shape
    if layer.weights.shape[3] > 1 or not 1 < layer.groups >= channels / MOST_MULTIPLIER or layer.reduction > MOST_TAPS:
        return
    down, across = Axis.both(layer)
    plane = Plane(down, across, width, channels, requantizer.epilogue)
    if found := fitted_function(plane):
        plan = _Driver(layer, requantizer, plane, *found)
        for rows in sorted({even_width(height, rows) for rows in CHUNK_ROWS}):
            if rows == 1 or plan.scratch_bytes(rows) <= LARGEST_PLANES_BYTES:
                yield plan.kernel(rows)


@dataclass(frozen=True)
class _Driver:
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
        return record_words(self.plane.epilogue, self.layer.reduction)

    def _plane_words(self, rows: int) -> int:
        return self.plane.down.span(rows) * self.plane.across.length

    def scratch_bytes(self, rows: int) -> int:
        prefetch = max(self.plane.stream.reach - self._plane_words(1), 0)
        return WORD * ((1 + self.staging.split) * self._plane_words(rows) + prefetch)

    def kernel(self, rows: int) -> Kernel:
        halves = min(self.staging.run, 2)
        return Kernel(
            f"MAC16 depthwise, {rows} rows at a time",
            lambda: self._code(rows),
            cache(lambda band: sum(times * self._cost(length) for times, length in cut(band, rows))),
            weight_bytes=WORD * self._record_words * self.plane.channels,
            code_bytes=C_CODE_BYTES + halves * self.low.code_bytes + widener(self.staging).code_bytes,
            scratch_bytes=self.scratch_bytes(rows),
        )

    def _cost(self, rows: int) -> float:
        down, width = self.plane.down, self.plane.across.length
        inside = down.span(rows) * min(down.length / down.span(self.layer.output_shape[0]), 1)
        staging = self.staging.cost(round(inside * width)) * self.layer.groups / self.staging.run
        return CHUNK_COST + staging + self.plane.channels * self.low.cost(rows=rows)

    def _chunk_code(self, rows: int, halves: Sequence[Function]) -> str:
        layer, plane, staging, words = self.layer, self.plane, self.staging, self._record_words
        planes = [f"staged + {2 * self._plane_words(rows) * index}" for index in range(1 + staging.split)]
        multiplier, width = plane.channels // layer.groups, plane.across.length
        fills = [
            block(f"if ({count})", *(f"{FILL.name}({at}{skip}, 0, {count} * {2 * width});" for at in planes))
            for count, skip in (("before", ""), ("after", f" + (before + inside) * {2 * width}"))
        ]
        calls = [
            f"{halves[place % 2].name}(out + {channel}, {planes[place // 2]}, records + {channel * words}, count);"
            for place, source in enumerate(staging.order)
            for channel in range(source * multiplier, (source + 1) * multiplier)
        ]
        run = staging.run * multiplier
        return lines(
            plane.down.split("row + r", "count"),
            fills * plane.down.overhangs,
            f"const {c_type(layer.input.dtype)} *x = x0 + (start + before - origin) * {width * layer.groups};",
            f"{c_type(layer.output.dtype)} *out = y + r * {plane.width * plane.channels};",
            block(
                f"for (const uint32_t *records = table; records != table + {words * plane.channels};)",
                staging.call(", ".join(f"{at} + before * {2 * width}" for at in planes), "x", f"inside * {width}"),
                calls,
                f"x += {staging.run}, out += {run}, records += {run * words};",
            ),
        )

    def _code(self, rows: int) -> Code:
        plane = self.plane
        halves = [self.low, high_function(plane, self.displaced)] if self.staging.run > 1 else [self.low]
        body = lines(
            "int16_t *staged = (int16_t *)scratch;",
            f"const int origin = tinycc_max({plane.down.start('row')}, 0);",
            block(
                f"for (int r = 0; r < rows; r += {rows})",
                f"const int count = tinycc_min(rows - r, {rows});",
                self._chunk_code(rows, halves),
            ),
        )
        table = records(self.requantizer, 0, self.requantizer.weights.reshape(plane.channels, -1))
        return code(body, [widener(self.staging), *halves, *[FILL] * plane.down.overhangs], table=table)

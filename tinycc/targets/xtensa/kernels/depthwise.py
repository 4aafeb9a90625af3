"""Depthwise convolution. A few channels of some rows at a time are staged as planes, centred on their zero point."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tinycc.kernel.band import CHANNEL, CHANNELS, ROW, ROWS, operand, result, scratch
from tinycc.kernel.build import Body, function, let, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr, Var
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import INT16
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.tiling import even_width
from tinycc.targets.xtensa.kernels.plane import Plane, plane_routines
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.routines import kernel
from tinycc.targets.xtensa.staging import Staging, fill
from tinycc.targets.xtensa.strips import AFTER, BEFORE, FIRST_ROW, HEIGHT, INSIDE, SPAN, STAGED, TOP
from tinycc.targets.xtensa.table import WORD
from tinycc.targets.xtensa.weights import Records

MOST_TAPS, MOST_MULTIPLIER = 64, 4
LARGEST_PLANES_BYTES = 16 << 10
CHUNK_ROWS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)


def depthwise_kernels(requantizer: Requantizer) -> Iterator[Kernel]:
    layer, x = requantizer.layer, requantizer.layer.input
    height, _, channels = layer.output_shape
    if layer.weights.shape[3] > 1 or not 1 < layer.groups >= channels / MOST_MULTIPLIER or layer.reduction > MOST_TAPS:
        return
    image = Image.of(layer.window, layer.input_shape, layer.output_shape)
    plane = Plane(replace(image.down, length=1, pad=0, outputs=1), image.across, channels, requantizer.epilogue)
    run = math.gcd(image.depth, WORD // x.dtype.itemsize)
    if not (routines := plane_routines(plane, halves=min(run, 2))):
        return
    staging = Staging(x.dtype, -x.zero_point, run, image.depth, step=2, split=run == 4)
    records = Records(requantizer, 0, layer.reduction, lambda: requantizer.weights.reshape(channels, -1))
    driver = _Driver(layer, image, staging, records, routines, plane.reach)
    for rows in sorted({even_width(height, rows) for rows in CHUNK_ROWS}):
        if rows == 1 or driver.scratch_bytes(rows) <= LARGEST_PLANES_BYTES:
            yield driver.kernel(rows)


@dataclass(frozen=True)
class _Driver:
    layer: Contraction
    image: Image
    staging: Staging
    records: Records
    routines: list[Assembly]
    reach: int
    """The words from its start that a row of outputs reads, with those that it fetches for the next."""

    @property
    def _planes(self) -> int:
        return 2 if self.staging.split else 1

    @property
    def _multiplier(self) -> int:
        return len(self.layer.weights) // self.layer.groups

    def _plane_words(self, rows: int) -> int:
        return self.image.down.span(rows) * self.image.across.length

    def scratch_bytes(self, rows: int) -> int:
        return WORD * (self._planes * self._plane_words(rows) + max(self.reach - self._plane_words(1), 0))

    def kernel(self, rows: int) -> Kernel:
        down, (height, width) = self.image.down, self.layer.window.size
        planes = [STAGED + 2 * self._plane_words(rows) * index for index in range(self._planes)]
        before, _, after = down.split(TOP, SPAN)
        chunk = [
            (let(TOP, down.start(ROW + FIRST_ROW)), let(SPAN, down.reach(HEIGHT))),
            (let(BEFORE, before), let(AFTER, after), let(INSIDE, SPAN - BEFORE - AFTER)),
            self._pad(planes),
            self._each_run_of_channels(planes),
        ]
        driver = function(
            f"depthwise_{height}x{width}",
            f"Stages {self.staging.run} channels of some rows as halfwords, then sweeps each over its plane.",
            let(STAGED, scratch(self.scratch_bytes(rows)).viewed_as(INT16)),
            chunked(FIRST_ROW, HEIGHT, ROWS, rows, chunk),
        )
        encoding, multiple = f"MAC16 depthwise, {rows} rows at a time", self.staging.run * self._multiplier
        return kernel(driver, self.layer.node, encoding, channel_multiple=multiple)

    def _pad(self, planes: list[Expr]) -> Body:
        """The rows above and below the image stay zero for all the channels."""
        row = 2 * self.image.across.length
        return [
            when(BEFORE, [fill(plane, 0, BEFORE * row) for plane in planes]),
            when(AFTER, [fill(plane + (BEFORE + INSIDE) * row, 0, AFTER * row) for plane in planes]),
        ]

    def _each_run_of_channels(self, planes: list[Expr]) -> Body:
        image, staging, multiplier = self.image, self.staging, self._multiplier
        x, y, length = operand(self.layer.node), result(self.layer.node), image.across.length
        source, out, step = Var("source", x.type), Var("out", y.type), staging.run * multiplier
        stage = staging.call(*(plane + BEFORE * 2 * length for plane in planes), x=source, pixels=INSIDE * length)
        sweeps = [
            self.records.call(self.routines[place % 2], channel, y=out + channel, plane=planes[place // 2], rows=HEIGHT)
            for place, element in enumerate(staging.order)
            for channel in range(element * multiplier, (element + 1) * multiplier)
        ]
        return [
            let(source, x + image.offset(TOP + BEFORE - image.first_row, 0) + CHANNEL // multiplier),
            let(out, y + FIRST_ROW * math.prod(self.layer.output_shape[1:]) + CHANNEL),
            self.records.each(CHANNEL, CHANNELS, stage, sweeps, step=step, moving={source: staging.run, out: step}),
        ]

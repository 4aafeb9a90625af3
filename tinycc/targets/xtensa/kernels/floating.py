"""float32 convolution, depthwise and dense layers: a tile of pixels by channels in the FPU's registers.

C lists where each pixel's result goes and where each of its taps lies, a run of zeros standing for padding.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from tinycc.compiler.fixed_point import Clamp
from tinycc.compiler.types import Array, DType
from tinycc.kernel.contract import Code, Kernel, c_type
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.c_text import block, lines
from tinycc.targets.clang_faults import within
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.driver import code
from tinycc.targets.xtensa.geometry import Axis
from tinycc.targets.xtensa.instructions import Step, advance, overlapped
from tinycc.targets.xtensa.loops import Lines, repeated

TILES = ((1, 8), (3, 3))
"""Pixels by channels: with their factors they fill the 16 registers."""

LONGEST_UNROLLED = 3
C_CODE_BYTES, PIXEL_COST, TAP_COST = 220, 14, 10


@dataclass(frozen=True)
class Tiling:
    """Each of `taps` is a `run` of inputs, or in a depthwise layer one input for each channel.

    Each of the `groups` has `channels` outputs. A depthwise layer counts as one group.
    """

    pixels: int
    width: int
    groups: int
    channels: int
    taps: int
    run: int
    depthwise: bool
    weights: DType
    clamp: Clamp

    def _sum(self, pixel: int, channel: int) -> str:
        return f"f{pixel * self.width + channel}"

    def _spare(self, number: int) -> str:
        return f"f{15 - number}"

    def _weight(self, register: str, index: int) -> Step:
        if self.weights == DType.FLOAT32:
            return Step([f"lsip {register}, weights, 4"], [])
        raw = f"raw{index % 3}"
        loads = [f"l8ui {raw}, weights, {index}"]
        return Step(loads, [f"sext {raw}, {raw}, 7", f"float.s {register}, {raw}, 0"])

    def _products(self, width: int) -> list[str]:
        """Of one weight for each channel. Spare registers 0 to 2 take weights in turn, and those after them inputs."""
        steps, inputs = list[Step](), [self._spare(3 + pixel) for pixel in range(self.pixels)]
        for channel in range(width):
            weight = self._spare(channel % 3)
            loads, work = self._weight(weight, channel)
            for pixel in range(self.pixels):
                x = self._spare(3 + len(steps) % 3) if self.depthwise else inputs[pixel]
                load = [f"lsi {x}, x{pixel}, {4 * channel}"] * self.depthwise
                steps.append(Step([*loads, *load], [*work, f"madd.s {self._sum(pixel, channel)}, {x}, {weight}"]))
                loads = work = []
        shared = [] if self.depthwise else [f"lsip {x}, x{pixel}, 4" for pixel, x in enumerate(inputs)]
        return [*shared, *overlapped(steps), *advance("weights", width * (self.weights == DType.INT8))]

    def _finish(self, width: int) -> list[str]:
        """Comparisons that fail for NaN leave it as it is."""
        sums = [[self._sum(pixel, channel) for pixel in range(self.pixels)] for channel in range(width)]
        steps, spare = list[Step](), self._spare(3)
        for mnemonic in ["mul.s"] * (self.weights == DType.INT8) + ["add.s"]:
            for own in sums:
                constant = self._spare(len(steps) % 3)
                steps.append(Step([f"lsip {constant}, table, 4"], [f"{mnemonic} {x}, {x}, {constant}" for x in own]))
        work = overlapped(steps)
        for bound, order in zip(self.clamp, (1, -1), strict=True):
            if math.isfinite(bound):
                work.append(f"wfr {spare}, ={np.float32(bound).view(np.int32)}")
                for x in (x for own in sums for x in own):
                    work += [f"olt.s b0, {', '.join((x, spare)[::order])}", f"movt.s {x}, {spare}, b0"]
        for pixel in range(self.pixels):
            work.append(f"add x{pixel}, x{pixel}, offset")
            work += [f"ssi {sums[channel][pixel]}, x{pixel}, {4 * channel}" for channel in range(width)]
        return [*(f"l32i x{pixel}, places, {4 * pixel}" for pixel in range(self.pixels)), *work]

    def tile(self, width: int) -> Lines:
        pixels, products = range(self.pixels), self._products(width)
        tap = [
            *(f"l32i x{pixel}, tap, {4 * (self.pixels + pixel)}" for pixel in pixels),
            *advance("tap", 4 * self.pixels),
            *(f"add x{pixel}, x{pixel}, offset" for pixel in pixels if self.depthwise),
            *(f"add x{pixel}, x{pixel}, group" for pixel in pixels if self.groups > 1),
            *(products * self.run if self.run <= LONGEST_UNROLLED else repeated(self.run, products)),
        ]
        clear = [f"wfr {self._sum(*place)}, =0" for place in product(pixels, range(width))]
        return [
            "mov tap, places",
            *clear,
            *repeated(self.taps, tap),
            *self._finish(width),
            *advance("offset", 4 * width),
        ]


@cache
def _function(tiling: Tiling) -> Function:
    whole, rest = divmod(tiling.channels, tiling.width)
    tiles = [*repeated(whole, tiling.tile(tiling.width)), *(tiling.tile(rest) if rest else [])]
    if tiling.groups > 1:
        tiles = ["movi group, 0", *repeated(tiling.groups, [*tiles, *advance("group", 4 * tiling.run)])]
    body = ["movi offset, 0", *tiles]
    parameters = f"const float **places, const {c_type(tiling.weights)} *weights, const float *table"
    summary = f"All channels of {tiling.pixels} pixels, {tiling.width} at a time. Sums are from f0, factors from f15."
    return Function("float_tiles", parameters, summary, body)


def _by_tile(rows: Array, tiling: Tiling) -> Array:
    """[channels, n] in reading order: each tile's channels side by side."""
    cuts = range(tiling.width, tiling.channels, tiling.width)
    return np.concatenate([tile.T.ravel() for group in np.split(rows, tiling.groups) for tile in np.split(group, cuts)])


def float_kernels(layer: Contraction) -> Iterator[Kernel]:
    """float16 weights are stored as float32, if the scheduler finds that worth the flash."""
    if layer.weight_zero_points.any():
        return
    (height, width, channels), (down, across) = layer.output_shape, Axis.both(layer)
    weights = DType.INT8 if layer.weights.dtype == np.int8 else DType.FLOAT32
    depthwise = 1 < layer.groups == channels == layer.input_shape[2]
    groups = 1 if depthwise else layer.groups
    columns = across.size if layer.groups > 1 or across.overhangs or across.dilation > 1 else 1
    taps = down.size * columns
    for pixels, most in TILES[: 1 + (height * width > 1)]:
        run = layer.reduction // taps
        tiling = Tiling(pixels, most, groups, channels // groups, taps, run, depthwise, weights, layer.op.clamp)
        yield _kernel(layer, tiling, down, across)


def _places(layer: Contraction, tiling: Tiling, down: Axis, across: Axis) -> str:
    """C that lists them for the pixel `lane` of a tile."""
    (_, length, depth), (_, width, channels) = layer.input_shape, layer.output_shape
    axes, source = (("top", down), ("left", across)), f"x0 + ((top - origin) * {length} + left) * {depth}"
    inside = " && ".join(within(name, axis.length) for name, axis in axes if axis.overhangs)
    text = f"*(place += {tiling.pixels}) = {f'{inside} ? {source} : zeros' if inside else source};"
    for (name, axis), output, taps in zip(
        axes[::-1], (f"pixel % {width}", f"row + pixel / {width}"), (tiling.taps // down.size, down.size), strict=True
    ):
        start = f"int {name} = {axis.start(output)}, {name}_taps = {taps}"
        text = block(f"for ({start}; {name}_taps; {name}_taps--, {name} += {axis.dilation})", text)
    return lines(
        "const int pixel = tinycc_min(first + lane, count - 1);",
        "const float **place = (const float **)scratch + lane;",
        f"*place = y + pixel * {channels};",
        text,
    )


def _kernel(layer: Contraction, tiling: Tiling, down: Axis, across: Axis) -> Kernel:
    function, (_, width, channels) = _function(tiling), layer.output_shape
    quant, zeros = layer.node.inputs[1].type.quant, layer.groups * tiling.run
    table = np.stack([*([np.broadcast_to(quant.scales, channels)] if quant else []), layer.bias], axis=1)

    def generate() -> Code:
        tile = block(f"for (int lane = 0; lane < {tiling.pixels}; lane++)", _places(layer, tiling, down, across))
        body = lines(
            f"const int count = {'1' if layer.banding.accumulates else f'rows * {width}'};",
            f"const int origin = tinycc_max({down.start('row')}, 0);",
            block(
                f"for (int first = 0; first < count; first += {tiling.pixels})",
                tile,
                f"{function.name}((const float **)scratch, weights, table);",
            ),
        )
        constants = {
            "weights": _by_tile(layer.weights.reshape(channels, -1).astype(tiling.weights.numpy), tiling),
            "table": _by_tile(table.astype(np.float32), tiling),
            "zeros": np.zeros(zeros, np.float32),
        }
        return code(body, [function], **constants)

    each = function.cost() + tiling.pixels * (PIXEL_COST + TAP_COST * tiling.taps)
    return Kernel(
        f"MADD.S, {tiling.pixels} pixels by {min(tiling.width, tiling.channels)} channels",
        generate,
        lambda rows: each * (1 if layer.banding.accumulates else math.ceil(rows * width / tiling.pixels)),
        weight_bytes=layer.weights.size * tiling.weights.itemsize + 4 * (table.size + zeros * layer.window.is_padded),
        code_bytes=C_CODE_BYTES + function.code_bytes,
        scratch_bytes=4 * tiling.pixels * (1 + tiling.taps),
    )

"""Convolutions and dense layers on whole weights, in tiles of sums that stay in registers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tinycc.codegen.kernels.arithmetic import Arithmetic
from tinycc.codegen.kernels.sliding import Sliding
from tinycc.codegen.kernels.source import (
    CALL_COST,
    LOOP_COST,
    block,
    code,
    linear,
    lines,
    loop,
    tiled,
    total_bytes,
)
from tinycc.compiler.types import Array
from tinycc.targets.contraction import Contraction
from tinycc.targets.kernel import Code, Kernel, c_type

TILE_CHANNELS = 4
TILE_PIXELS = 2


def packed_by_tile(weights: Array, groups: int, width: int) -> Array:
    """[outputs, ...] in the order that tiles of `width` channels read: the tile's weights for each input in turn."""
    rows = weights.reshape(groups, len(weights) // groups, -1)
    whole = rows.shape[1] - rows.shape[1] % width
    tiles = rows[:, :whole].reshape(groups, -1, width, rows.shape[2]).swapaxes(2, 3)
    rest = rows[:, whole:].swapaxes(1, 2)
    return np.concatenate([tiles.reshape(groups, -1), rest.reshape(groups, -1)], axis=1).ravel()


@dataclass(frozen=True)
class Tile:
    """Sums for some pixels by some channels. Pixel `p` reads at `a{p}`, and the weights stream past at `w`."""

    arithmetic: Arithmetic
    pixels: int
    channels: int
    first: str = "c"

    def _unrolling(self, run: int) -> int:
        most = 4 if self.pixels == 1 else 2
        return run if run <= 4 else next(count for count in (4, 3, 2, 1) if run % count == 0 and count <= most)

    def _step(self, index: int) -> str:
        kind, pixels = self.arithmetic.factor_type, range(self.pixels)
        statements = [f"const {kind} {', '.join(f'v{pixel} = a{pixel}[{index}]' for pixel in pixels)};"]
        for channel in range(self.channels):
            weight = self.arithmetic.weight(f"w[{index * self.channels + channel}]", linear(self.first, channel))
            products = " ".join(f"s{pixel}{channel} += v{pixel} * w{channel};" for pixel in pixels)
            statements.append(f"const {kind} w{channel} = {weight}; {products}")
        return lines(statements)

    def multiply(self, run: int, times: str = "1") -> str:
        """Add the products of the next `run * times` inputs."""
        count = self._unrolling(run)
        steps = [self._step(0)] if count == 1 else [block("", self._step(index)) for index in range(count)]
        advance = f"w += {count * self.channels};"
        if count == run and times == "1":
            return lines(steps, advance)
        length = linear(run * self.channels if times == "1" else (times, run * self.channels))
        pointers = " ".join(f"a{pixel} += {count};" for pixel in range(self.pixels))
        head = f"for (const {c_type(self.arithmetic.layer.weights.dtype)} *end = w + {length}; w != end;)"
        return block(head, steps, f"{pointers} {advance}")

    def cost(self, run: int) -> float:
        products = self.pixels * self.channels * self.arithmetic.product_cost
        step = products + self.pixels + self.channels * (1 + self.arithmetic.weight_cost)
        return run * (step + (LOOP_COST + self.pixels + 1) / self._unrolling(run))


def over_tiles(count: int, width: int, cost: Callable[[int], float]) -> float:
    """The cost of what `tiled` writes."""
    return count // width * cost(width) + (cost(count % width) if count % width else 0)


def direct_kernel(layer: Contraction) -> Kernel:
    """Reads the input where it lies. A tap in the padding reads a constant run of zero points."""
    arithmetic, sliding = Arithmetic(layer), Sliding(layer.window, layer.input_shape, layer.output_shape)
    (height, width, channels), (kernel_height, kernel_width, depth) = layer.output_shape, layer.weights.shape[1:]
    pixels, per_group = min(TILE_PIXELS, height * width), channels // layer.groups
    joined = layer.groups == 1 and layer.window.dilations[1] == 1 and not sliding.overhangs(1)
    taps, run = ((kernel_height, 1), kernel_width * depth) if joined else ((kernel_height, kernel_width), depth)
    padded = sliding.overhangs(0) or sliding.overhangs(1)
    constants = arithmetic.constants | ({"padding": _padding(layer, run)} if padded else {})
    first = linear(("g", per_group), "c") if layer.groups > 1 else "c"

    def tile(count: int) -> str:
        pointers = [_tap_pointer(arithmetic, sliding, taps, pixel) for pixel in range(pixels)]
        text = lines(pointers, Tile(arithmetic, pixels, count, first).multiply(run))
        for name, stop in (("kx", taps[1]), ("ky", taps[0])):
            text = loop(name, stop, text) if stop > 1 else text
        return arithmetic.tile(pixels, count, text, lambda pixel, channel: f"y{pixel}[{channel}]", first)

    def generate() -> Code:
        tiles = tiled("c", per_group, TILE_CHANNELS, tile)
        body = lines(weight_pointer(layer), loop("g", layer.groups, tiles) if layer.groups > 1 else tiles)
        weights = packed_by_tile(layer.weights, layer.groups, TILE_CHANNELS)
        return code(pixel_tiles(layer, pixels, body), constants={"weights": weights} | constants)

    def tile_cost(count: int) -> float:
        tap = Tile(arithmetic, pixels, count).cost(run) + LOOP_COST + pixels * (10 if padded else 3)
        return math.prod(taps) * tap + count * pixels * arithmetic.output_cost + 6

    each = 16 + layer.groups * over_tiles(per_group, TILE_CHANNELS, tile_cost)
    return Kernel(
        f"{pixels}x{min(TILE_CHANNELS, per_group)} tiles",
        generate,
        lambda rows: CALL_COST + (1 if layer.banding.accumulates else math.ceil(rows * width / pixels)) * each,
        weight_bytes=layer.weights.nbytes + total_bytes(constants),
        code_bytes=tile_code_bytes(pixels, per_group),
    )


def tile_code_bytes(pixels: int, channels: int, width: int = TILE_CHANNELS) -> int:
    written = min(channels, width + channels % width)
    return 200 + written * (30 + 60 * pixels)


def weight_pointer(layer: Contraction) -> str:
    return f"const {c_type(layer.weights.dtype)} *w = weights;"


def _padding(layer: Contraction, length: int) -> Array:
    return np.full(length, layer.input.zero_point, layer.input.dtype.numpy)


def is_pointwise(layer: Contraction) -> bool:
    return layer.window.size == layer.window.strides == (1, 1) and not layer.window.is_padded


def pixel_tiles(layer: Contraction, pixels: int, body: str) -> str:
    """`body` for each few pixels `p{n}` of the band, with their results at `y{n}`. The last may come twice.

    Unless the layer is pointwise, their windows' corners are `top{n}` and `left{n}`.
    """
    sliding, (_, width, channels) = Sliding(layer.window, layer.input_shape, layer.output_shape), layer.output_shape
    count = "1" if layer.banding.accumulates else linear(("rows", width))
    declarations = []
    for pixel in range(pixels):
        if pixel:
            declarations.append(f"const int p{pixel} = tinycc_min(p0 + {pixel}, {count} - 1);")
        declarations.append(f"{c_type(layer.output.dtype)} *y{pixel} = y + {linear((f'p{pixel}', channels))};")
        if not is_pointwise(layer):
            top, left = sliding.corner(0, f"row + p{pixel} / {width}"), sliding.corner(1, f"p{pixel} % {width}")
            declarations.append(f"const int top{pixel} = {top}, left{pixel} = {left};")
    return lines("" if is_pointwise(layer) else sliding.prologue, loop("p0", count, declarations, body, step=pixels))


def _tap_pointer(arithmetic: Arithmetic, sliding: Sliding, taps: Sequence[int], pixel: int) -> str:
    layer = arithmetic.layer
    group = ("g", layer.weights.shape[3] if layer.groups > 1 else 0)
    declared = f"const {arithmetic.input_type} *a{pixel} ="
    if is_pointwise(layer):
        return f"{declared} x0 + {linear((f'p{pixel}', layer.input_shape[2]), group)};"
    down = sliding.tap(0, f"top{pixel}", "ky" if taps[0] > 1 else 0)
    across = sliding.tap(1, f"left{pixel}", "kx" if taps[1] > 1 else 0)
    pointer = f"x0 + ({linear(sliding.offset(down, across), group)})"
    inside = " && ".join(filter(None, (sliding.inside(0, down), sliding.inside(1, across))))
    return f"{declared} {inside}\n    ? {pointer} : padding;" if inside else f"{declared} {pointer};"


def accumulating_kernel(layer: Contraction) -> Kernel:
    """A dense layer of one pixel, which takes its inputs a band at a time."""
    arithmetic, (channels, depth) = Arithmetic(layer), (len(layer.weights), layer.reduction)
    run = depth // layer.banding.rows

    def tile(count: int) -> str:
        names = [linear("c", index) for index in range(count)]
        kept = lines(f"kept[{name}] = s0{index};" for index, name in enumerate(names))
        resumed = lines(f"s0{index} = kept[{name}];" for index, name in enumerate(names))
        return lines(
            f"const {arithmetic.input_type} *a0 = x0;",
            f"const {c_type(layer.weights.dtype)} *w = weights + {linear(('c', depth), ('row', run * count))};",
            arithmetic.declare(1, [arithmetic.start(name) for name in names]),
            block("if (row)", resumed),
            Tile(arithmetic, 1, count).multiply(run, "rows"),
            block(f"{block(f'if (row + rows < {layer.banding.rows})', kept)} else", finish(names)),
        )

    def finish(names: list[str]) -> str:
        return arithmetic.finish(1, names, lambda _, channel: f"y[{channel}]")

    def generate() -> Code:
        constants = {"weights": packed_by_tile(layer.weights, 1, TILE_CHANNELS)} | arithmetic.constants
        return code(
            f"{arithmetic.sum_type} *kept = sums;", tiled("c", channels, TILE_CHANNELS, tile), constants=constants
        )

    row_cost = over_tiles(channels, TILE_CHANNELS, lambda count: Tile(arithmetic, 1, count).cost(run))
    row_cost += channels * arithmetic.output_cost / layer.banding.rows
    return Kernel(
        "accumulating tiles",
        generate,
        lambda rows: CALL_COST + 6 * channels + rows * row_cost,
        weight_bytes=layer.weights.nbytes + total_bytes(arithmetic.constants),
        code_bytes=tile_code_bytes(2, channels),
        accumulator_bytes=channels * arithmetic.sum_bytes,
    )

"""Convolutions and dense layers that read their input where it lies."""

import math

import numpy as np

from tinycc.codegen.plain.arithmetic import Arithmetic
from tinycc.codegen.plain.folds import kept_between_bands, kept_pointer
from tinycc.codegen.plain.sliding import Sliding
from tinycc.codegen.plain.source import CALL_COST, LOOP_COST, code, linear, loop, tiled, total_bytes
from tinycc.codegen.plain.streams import Values
from tinycc.codegen.plain.tiles import TILE_CHANNELS, Tile, over_tiles, packed_by_tile, written_tiles
from tinycc.kernel.contract import Code, Kernel, c_type
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.c_text import block, lines

TILE_PIXELS = 2


def sliding_of(layer: Contraction) -> Sliding:
    return Sliding(layer.window, layer.input_shape, layer.output_shape)


def band_pixels(layer: Contraction) -> str:
    return "1" if layer.banding.accumulates else linear(("rows", layer.output_shape[1]))


def tiles_in_band(layer: Contraction, pixels: int, rows: int) -> int:
    return 1 if layer.banding.accumulates else math.ceil(rows * layer.output_shape[1] / pixels)


def pixel_tiles(layer: Contraction, pixels: int, *body: str) -> str:
    """`body` for each few pixels `p{n}` of the band, whose results are at `y{n}`. The last may come several times."""
    count, declarations = band_pixels(layer), []
    for pixel in range(pixels):
        if pixel:
            declarations.append(f"const int p{pixel} = tinycc_min(p0 + {pixel}, {count} - 1);")
        offset = linear((f"p{pixel}", layer.output_shape[2]))
        declarations.append(f"{c_type(layer.output.dtype)} *y{pixel} = y + {offset};")
    sliding = sliding_of(layer)
    return lines("" if sliding.is_pointwise else sliding.prologue, loop("p0", count, declarations, body, step=pixels))


def result_place(pixel: int, channel: str) -> str:
    return f"y{pixel}[{channel}]"


def direct_kernel(arithmetic: Arithmetic, values: Values) -> Kernel:
    """A tap in the padding reads a constant run of zero points."""
    layer, sliding = arithmetic.layer, sliding_of(arithmetic.layer)
    (height, width, channels), (kernel_height, kernel_width, depth) = layer.output_shape, layer.weights.shape[1:]
    pixels, per_group = min(TILE_PIXELS, height * width), channels // layer.groups
    joined = layer.groups == 1 and layer.window.dilations[1] == 1 and not sliding.overhangs(1)
    taps, run = ((kernel_height, 1), kernel_width * depth) if joined else ((kernel_height, kernel_width), depth)
    constants = arithmetic.constants | values.constants
    if sliding.is_padded:
        constants["padding"] = np.full(run, layer.input.zero_point, layer.input.dtype.numpy)
    first = linear(("g", per_group), "c") if layer.groups > 1 else "c"

    def tile(count: int) -> Tile:
        return Tile(arithmetic, values, pixels, count, first)

    def tile_text(count: int) -> str:
        text = lines((_tap_pointer(arithmetic, taps, pixel) for pixel in range(pixels)), tile(count).multiply(run))
        for name, stop in (("kx", taps[1]), ("ky", taps[0])):
            text = loop(name, stop, text) if stop > 1 else text
        return arithmetic.tile(pixels, count, text, result_place, first)

    def generate() -> Code:
        tiles = tiled("c", per_group, TILE_CHANNELS, tile_text)
        corners = "" if sliding.is_pointwise else lines(sliding.locate(f"p{n}", str(n)) for n in range(pixels))
        groups = loop("g", layer.groups, tiles) if layer.groups > 1 else tiles
        weights = packed_by_tile(layer.weights.reshape(channels, -1, run), values, layer.groups)
        body = pixel_tiles(layer, pixels, corners, f"const {values.type} *w = weights;", groups)
        return code(body, constants={"weights": weights} | constants)

    def tile_cost(count: int) -> float:
        tap = tile(count).cost(run) + LOOP_COST + pixels * (10 if sliding.is_padded else 3)
        return math.prod(taps) * tap + count * pixels * arithmetic.output_cost + 6

    each = 16 + layer.groups * over_tiles(per_group, tile_cost)
    stored = layer.groups * math.prod(taps) * over_tiles(per_group, lambda count: values.nbytes(run * count))
    return Kernel(
        values.title(f"{pixels}x{min(TILE_CHANNELS, per_group)} tiles"),
        generate,
        lambda rows: CALL_COST + tiles_in_band(layer, pixels, rows) * each,
        weight_bytes=int(stored) + total_bytes(constants),
        code_bytes=int(120 + sum(60 * pixels + tile(count).code_bytes(run) for count in written_tiles(per_group))),
        weight_format=values.dense_format,
    )


def _tap_pointer(arithmetic: Arithmetic, taps: tuple[int, int], pixel: int) -> str:
    layer, sliding = arithmetic.layer, sliding_of(arithmetic.layer)
    group = ("g", layer.weights.shape[3] if layer.groups > 1 else 0)
    declared = f"const {arithmetic.input_type} *a{pixel} ="
    if sliding.is_pointwise:
        return f"{declared} x0 + {linear((f'p{pixel}', layer.input_shape[2]), group)};"
    down = sliding.tap(0, f"top{pixel}", "ky" if taps[0] > 1 else 0)
    across = sliding.tap(1, f"left{pixel}", "kx" if taps[1] > 1 else 0)
    pointer = f"x0 + ({linear(sliding.offset(down, across), group)})"
    inside = sliding.inside(down, across)
    return f"{declared} {inside}\n    ? {pointer} : padding;" if inside else f"{declared} {pointer};"


def accumulating_kernel(arithmetic: Arithmetic, values: Values) -> Kernel:
    """A dense layer of one pixel, which takes its inputs a band at a time."""
    layer = arithmetic.layer
    channels, total_rows = len(layer.weights), layer.banding.rows
    run = layer.reduction // total_rows

    def tile_text(count: int) -> str:
        names = [linear("c", index) for index in range(count)]
        start = (
            (f"c / {TILE_CHANNELS}", total_rows * values.length(run * TILE_CHANNELS)),
            ("row", values.length(run * count)),
        )
        inputs = f"const {arithmetic.input_type} *a0 = x0 + {linear(('r', run))};"
        pairs = [(f"s0{index}", name) for index, name in enumerate(names)]
        resume, keep = kept_between_bands(pairs, arithmetic.sum_bytes, total_rows)
        return lines(
            f"const {values.type} *w = weights + {linear(*start)};",
            arithmetic.declare(1, [arithmetic.start(name) for name in names]),
            resume,
            loop("r", "rows", inputs, Tile(arithmetic, values, 1, count).multiply(run)),
            block(f"{keep} else", arithmetic.finish(1, names, lambda _, channel: f"y[{channel}]")),
        )

    constants = arithmetic.constants | values.constants

    def generate() -> Code:
        weights = packed_by_tile(layer.weights.reshape(channels, -1, run), values)
        tiles = tiled("c", channels, TILE_CHANNELS, tile_text)
        return code(
            kept_pointer(arithmetic.sum_type, arithmetic.sum_bytes),
            tiles,
            constants={"weights": weights} | constants,
        )

    row_cost = over_tiles(channels, lambda count: 5 + Tile(arithmetic, values, 1, count).cost(run))
    row_cost += channels * arithmetic.output_cost / total_rows
    stored = total_rows * over_tiles(channels, lambda count: values.nbytes(run * count))
    return Kernel(
        values.title("accumulating tiles"),
        generate,
        lambda rows: CALL_COST + 6 * channels + rows * row_cost,
        weight_bytes=int(stored) + total_bytes(constants),
        code_bytes=int(
            100 + sum(120 + Tile(arithmetic, values, 1, n).code_bytes(run) for n in written_tiles(channels))
        ),
        accumulator_bytes=channels * arithmetic.sum_bytes,
        weight_format=values.dense_format,
    )

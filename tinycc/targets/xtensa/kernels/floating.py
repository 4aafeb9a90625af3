"""float32 convolution, depthwise and dense layers: a tile of pixels by channels in the FPU's registers.

For each tile of pixels, C lists the *places* where their results go and where each of their taps lies. A run of zeros
stands for padding. Channels are taken in blocks whose weights stay in the cache while all the pixels use them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

import numpy as np

from tinycc.compiler.fixed_point import Clamp
from tinycc.compiler.types import Array, DType
from tinycc.kernel.analysis import Prices
from tinycc.kernel.band import CHANNEL, CHANNELS, ROWS, constant, operand, packed_constant, result, scratch
from tinycc.kernel.build import Body, assign, call, function, let, loop, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr, Var, lift, minimum, select
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import FLOAT, Type, c_type
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.drivers.sparse_floats import SparseTile, sparse_float_kernels
from tinycc.targets.machine import Builder
from tinycc.targets.tiling import even_unroll
from tinycc.targets.xtensa.kernels.staged import BLOCK, BLOCK_CHANNELS, channels_in_block, kind_of
from tinycc.targets.xtensa.routines import REMEMBERED_ROUTINES, builder
from tinycc.targets.xtensa.table import WORD

TILES = ((1, 8), (3, 3))
"""Pixels by channels: with their factors they fill the 16 registers."""
MOST_COPIES = 3
_SCALING = ("mul.s", "add.s")
"""By the scale of int8 weights, and then the bias."""
LISTING_PRICES = Prices(operation=0.6)
"""The C compiler unrolls the loops that list places, and shares most of their arithmetic."""

PLACES = Var("places", FLOAT.pointer().pointer(writable=True))
FIRST_PIXEL = Var("first_pixel")


@dataclass(frozen=True)
class Tile:
    """Each of `taps` is a `run` of inputs, or in a depthwise layer one input for each channel."""

    pixels: int
    channels: int
    taps: int
    run: int
    is_depthwise: bool
    is_grouped: bool
    weights: DType
    clamp: Clamp

    @property
    def sums(self) -> list[list[str]]:
        """By channel and pixel."""
        return [[f"f_sum{channel}_{pixel}" for pixel in range(self.pixels)] for channel in range(self.channels)]

    def multiply(self, asm: Builder) -> None:
        """One weight for each channel."""
        for pixel in () if self.is_depthwise else range(self.pixels):
            asm(f"lsip f_x{pixel}, x{pixel}, 4")
        for channel, sums in enumerate(self.sums):
            _load_weight(asm, self.weights)
            for pixel, total in enumerate(sums):
                if self.is_depthwise:
                    asm(f"lsi f_x{pixel}, x{pixel}, {WORD * channel}")
                asm(f"madd.s {total}, f_x{pixel}, f_weight")

    def finish(self, asm: Builder) -> None:
        _finish_sums(asm, self.sums, _SCALING if self.weights == DType.INT8 else ("add.s",), self.clamp)
        for pixel in range(self.pixels):
            asm(f"l32i y, places, {WORD * pixel}", "addx4 y, first, y")
            asm(*(f"ssi {sums[pixel]}, y, {WORD * channel}" for channel, sums in enumerate(self.sums)))


def _load_weight(asm: Builder, dtype: DType) -> None:
    if dtype == DType.FLOAT32:
        asm("lsip f_weight, weights, 4")
    else:
        asm.load("l8ui", "raw", "weights")
        asm.advance("weights", 1)
        asm("sext raw, raw, 7", "float.s f_weight, raw, 0")


def _finish_sums(asm: Builder, by_channel: list[list[str]], mnemonics: tuple[str, ...], clamp: Clamp) -> None:
    """Applies each mnemonic with the table's next number, and clamps. Comparisons that fail for NaN leave it so."""
    for mnemonic, sums in product(mnemonics, by_channel):
        asm("lsip f_constant, table, 4", *(f"{mnemonic} {total}, {total}, f_constant" for total in sums))
    for bound, comparison in zip(clamp, ("{}, f_bound", "f_bound, {}"), strict=True):
        if math.isfinite(bound):
            asm(f"wfr f_bound, ={np.float32(bound).view(np.int32)}")
            for total in (total for sums in by_channel for total in sums):
                asm(f"olt.s flag_past, {comparison.format(total)}", f"movt.s {total}, f_bound, flag_past")


@lru_cache(REMEMBERED_ROUTINES)
def _sparse_routine(tile: SparseTile) -> Assembly:
    """Loads are slow to arrive, so each step is fetched a weight ahead."""
    asm, sums = builder(tile.parameters), [f"f_sum{pixel}" for pixel in range(tile.pixels)]
    asm.load("l8ui", "step", "steps")
    for _ in asm.repeat(tile.channels):
        asm.load("l32i", "trips", "table")
        asm("mov x, patch", *(f"lsi {total}, table, {WORD}" for total in sums), f"addi table, table, {2 * WORD}")
        for _ in asm.count_down("trips", tile.mean_trips, may_be_zero=True):
            for _ in range(tile.group):
                if tile.pixels == 1:
                    asm("addx4 x, step, x")
                else:
                    asm(f"slli step, step, {(WORD * tile.pixels).bit_length() - 1}", "add x, x, step")
                asm.advance("steps", 1)
                asm.load("l8ui", "step", "steps")
                _load_weight(asm, tile.weights)
                for pixel, total in enumerate(sums):
                    asm(f"lsi f_x, x, {WORD * pixel}", f"madd.s {total}, f_x, f_weight")
        _finish_sums(asm, [sums], _SCALING if tile.is_scaled else (), tile.clamp)
        asm("mov out, y")
        for pixel, total in enumerate(sums):
            asm.store("ssi", total, "out", WORD * tile.channels * pixel)
        asm.advance("y", WORD)
    return asm.finish("multiply_sparse_floats", tile.summary)


@lru_cache(REMEMBERED_ROUTINES)
def _routine(tile: Tile) -> Assembly:
    parameters = f"const {c_type(tile.weights)} *weights, const float *table, int tiles, int first, int first_input"
    asm = builder(f"const void *places, {parameters}")
    for _ in asm.count_down("tiles", may_be_zero=True):
        asm("mov tap, places", *(f"wfr {total}, =0" for sums in tile.sums for total in sums))
        for _ in asm.repeat(tile.taps):
            asm.advance("tap", WORD * tile.pixels)
            for pixel in range(tile.pixels):
                asm.load("l32i", f"x{pixel}", "tap", WORD * pixel)
                if tile.is_depthwise or tile.is_grouped:
                    asm(f"addx4 x{pixel}, {'first' if tile.is_depthwise else 'first_input'}, x{pixel}")
            for _ in asm.repeat(tile.run, even_unroll(tile.run, MOST_COPIES if tile.weights == DType.FLOAT32 else 1)):
                tile.multiply(asm)
        tile.finish(asm)
        asm.advance("first", tile.channels)
    summary = f"Computes `tiles` of {tile.pixels} pixels by {tile.channels} channels, from channel `first`."
    return asm.finish(f"float_tile_{tile.pixels}x{tile.channels}", summary)


def float_kernels(layer: Contraction) -> Iterator[Kernel]:
    """float16 weights are stored as float32, if the scheduler finds that worth the flash."""
    if layer.weight_zero_points.any():
        return
    image, channels = Image.of(layer.window, layer.input_shape, layer.output_shape), len(layer.weights)
    weights = DType.INT8 if layer.weights.dtype == np.int8 else DType.FLOAT32
    yield from sparse_float_kernels(layer, weights, _sparse_routine, LISTING_PRICES, "MADD.S")
    is_depthwise = 1 < layer.groups == channels == image.depth
    is_grouped = layer.groups > 1 and not is_depthwise
    rows_are_runs = layer.groups == 1 and not image.across.overhangs and image.across.dilation == 1
    taps = image.down.size * (1 if rows_are_runs else image.across.size)
    for pixels, width in TILES if layer.output.size > channels else TILES[:1]:
        width = min(width, channels // layer.groups if is_grouped else channels)
        tile = Tile(pixels, width, taps, layer.reduction // taps, is_depthwise, is_grouped, weights, layer.op.clamp)
        yield _kernel(layer, image, tile)


def _kernel(layer: Contraction, image: Image, tile: Tile) -> Kernel:
    channels = len(layer.weights)
    multiple = channels // layer.groups if tile.is_grouped else tile.channels
    pixels = lift(1) if layer.banding.accumulates else ROWS * layer.output_shape[1]
    block = channels
    if layer.output.size > tile.pixels * channels:
        block = channels_in_block(channels, layer.weights.size * tile.weights.itemsize, multiple)
    tiles = loop(FIRST_PIXEL, pixels, _list_places(layer, image, tile, pixels), _calls(layer, tile), step=tile.pixels)
    driver = function(
        f"float_{'depthwise' if tile.is_depthwise else kind_of(layer)}",
        "Lists where a tile of pixels reads and writes, then computes a block of its channels.",
        let(PLACES, scratch(WORD * tile.pixels * (1 + tile.taps)).cast(PLACES.type)),
        chunked(BLOCK, BLOCK_CHANNELS, CHANNEL + CHANNELS, block, tiles, first=CHANNEL),
    )
    encoding = f"MADD.S, {tile.pixels} pixels by {tile.channels} channels"
    return Kernel.of(driver, layer.node, LISTING_PRICES, encoding, channel_multiple=multiple, passes=lambda rows: 1)


def _list_places(layer: Contraction, image: Image, tile: Tile, pixels: Expr) -> Body:
    """First the results' and then each tap's. A tile that overhangs the band repeats its last pixel."""
    lane, pixel, top, left, down, across = map(Var, ("lane", "pixel", "top", "left", "down", "across"))
    columns, corner = tile.taps // image.down.size, image.corner(pixel)
    row, column = top + down * image.down.dilation, left + across * image.across.dilation
    zeros = constant("zeros", np.zeros(layer.groups * tile.run, np.float32))
    source = select(image.holds(row, column), operand(layer.node) + image.offset(row - image.first_row, column), zeros)
    place = PLACES[(1 + down * columns + across) * tile.pixels + lane]
    return loop(
        lane,
        tile.pixels,
        let(pixel, minimum(FIRST_PIXEL + lane, pixels - 1)),
        (let(top, corner[0]), let(left, corner[1])),
        assign(PLACES[lane], result(layer.node) + pixel * len(layer.weights)),
        loop(down, image.down.size, loop(across, columns, assign(place, source))),
    )


def _calls(layer: Contraction, tile: Tile) -> Body:
    """For a block's channels, group by group. A group may end with a narrower tile."""
    channels, quant = len(layer.weights), layer.node.inputs[1].type.quant
    in_group = channels // layer.groups if tile.is_grouped else channels
    columns = [np.broadcast_to(quant.scales, channels), layer.bias] if quant else [layer.bias]

    def by_tile(rows: Array) -> Array:
        """[channels, n] in reading order: each tile's channels side by side."""
        groups, cuts = np.split(rows, channels // in_group), range(tile.channels, in_group, tile.channels)
        return np.concatenate([part.T.ravel() for group in groups for part in np.split(group, cuts)])

    def pack() -> Array:
        return by_tile(layer.weights.reshape(channels, -1).astype(tile.weights.numpy))

    weights = packed_constant("weights", Type.of(tile.weights), layer.weights.size, pack)
    table = packed_constant("table", FLOAT, channels * len(columns), lambda: by_tile(np.stack(columns, 1, dtype="f")))
    first, count = Var("first"), Var("count")

    def compute(tile: Tile, start: Expr, tiles: Expr | int) -> Body:
        own = weights + start * layer.reduction, table + start * len(columns)
        return call(_routine(tile), PLACES, *own, tiles, start, first // in_group * tile.run if tile.is_grouped else 0)

    calls = [compute(tile, first, count // tile.channels)]
    if rest := in_group % tile.channels:
        calls.append(when(count % tile.channels, compute(replace(tile, channels=rest), first + count - rest, 1)))
    if tile.is_grouped:
        return loop(first, BLOCK + BLOCK_CHANNELS, let(count, in_group), calls, start=BLOCK, step=in_group)
    return [let(first, BLOCK), let(count, BLOCK_CHANNELS), calls]

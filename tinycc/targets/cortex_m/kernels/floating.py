"""float32 convolution, depthwise and dense layers: a tile of pixels by channels in the FPU's registers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import cycle

import numpy as np

from tinycc.compiler.fixed_point import NO_CLAMP, Clamp
from tinycc.compiler.types import Array, DType
from tinycc.kernel import band
from tinycc.kernel.build import call, let
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Var, minimum
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import UINT32
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.driver import LINE, LINES, Site, scratch_bytes
from tinycc.targets.cortex_m.guards import FPU_GUARD
from tinycc.targets.cortex_m.lanes import Lanes
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.drivers.sparse_floats import SparseTile, sparse_float_kernels
from tinycc.targets.tiling import ceil_divide, channel_tiles, even_width

PADDED_ROWS = (1, 2, 4, 8)
_OFFSET_BYTES = 8
_STEPS_AHEAD = 2
_WIDENINGS = {DType.INT8: ("ldrsb", "vcvt.f32.s32"), DType.FLOAT16: ("ldrh", "vcvtb.f32.f16")}


@dataclass(frozen=True)
class _FloatTile:
    """In flash each has its output and input offsets, its sums' starts, any scales and biases, and its weights."""

    lanes: Lanes
    width: int
    channels: int
    groups: int
    """No tile crosses a group. A depthwise layer counts as one, since each channel of its tiles has its own input."""
    clamp: Clamp
    weight_type: DType
    is_depthwise: bool

    @property
    def count(self) -> int:
        return self.groups * ceil_divide(self.channels // self.groups, self.width)

    @property
    def is_scaled(self) -> bool:
        return not self.weight_type.is_float

    @property
    def weights_at(self) -> int:
        return _OFFSET_BYTES + 4 * self.width * (3 if self.is_scaled else 1)

    @property
    def stride(self) -> int:
        taps = math.prod(count for count, _ in self.lanes.levels)
        return self.weights_at + 4 * ceil_divide(taps * self.width * self.weight_type.itemsize, 4)

    @property
    def sums(self) -> Array:
        """The FPU register of each pixel's sum for each channel."""
        return np.arange(self.lanes.count * self.width).reshape(-1, self.width)


def float_kernels(site: Site) -> Iterator[Kernel]:
    layer = site.layer
    (height, width, channels), image, (low, high) = layer.output_shape, site.image, layer.op.clamp
    weight_type, is_depthwise = layer.node.inputs[1].type.dtype, 1 < layer.groups == channels == image.depth
    if weight_type not in (DType.FLOAT32, *_WIDENINGS) or layer.weight_zero_points.any():
        return
    if not (layer.op.clamp == NO_CLAMP or low == 0 < high):
        return
    for kernel in sparse_float_kernels(
        layer, weight_type, partial(_sparse_multiplier, site.core), site.core.prices, "VFMA"
    ):
        yield replace(kernel, guard=FPU_GUARD)
    if not Lanes.can_walk(image):
        return
    groups = 1 if is_depthwise else layer.groups
    for pixels, most in _tile_sizes(height * width, is_depthwise, weight_type):
        lanes, across = Lanes.of(site.padded, pixels, site.group_depth), even_width(channels // groups, most)
        tile = _FloatTile(lanes, across, channels, groups, layer.op.clamp, weight_type, is_depthwise)
        for rows in sorted({min(rows, height) for rows in PADDED_ROWS}) if image.is_padded else [height]:
            yield _kernel(site, tile, rows)


def _tile_sizes(pixels: int, is_depthwise: bool, weight_type: DType) -> list[tuple[int, int]]:
    """Pixels by channels. Inputs of their own fill the FPU's registers, and narrow weights the core's."""
    if pixels == 1:  # Each turn from loads to multiplies stalls, so a wider tile is faster.
        return [(1, 8)] if is_depthwise or weight_type in _WIDENINGS else [(1, 8), (1, 14)]
    if is_depthwise:
        return [(1, 8), (3, 4)]
    return [(1, 8), (4, 4)] if weight_type in _WIDENINGS else [(1, 8), (4, 4), (5, 4)]


def _kernel(site: Site, tile: _FloatTile, block: int) -> Kernel:
    """Lanes overlap where a block's pixels do not divide evenly."""
    (_, width, channels), lanes, weight_bytes = site.layer.output_shape, tile.lanes.count, tile.count * tile.stride
    weights = band.packed_constant("weights", UINT32, weight_bytes // 4, lambda: _weights(site.layer, tile))
    x, each, y = Var("x", site.x.type), Var("lane_length"), site.y + LINE * (width * channels)
    starts = (minimum(lane * each, LINES * width - each) for lane in range(1, lanes))
    each_block = [
        site.padded.point(x, LINE, LINES, scratch_bytes(site.padded.room_bytes(block))),
        let(each, (LINES * width + (lanes - 1)) // lanes),
        call(_multiplier(site.core, tile), x, weights.span(weight_bytes), y, each, 0, *starts),
    ]
    return site.kernel(
        "float",
        f"VFMA, {lanes} pixels by {tile.width} channels",
        "Shares the pixels of a few rows among a tile's lanes, and multiplies them by all the weights.",
        chunked(LINE, LINES, site.lines, block, each_block),
        guard=FPU_GUARD,
    )


def _weights(layer: Contraction, tile: _FloatTile) -> Array:
    tiles, numbers = channel_tiles(tile.channels, tile.width, tile.groups), [layer.bias]
    if quant := layer.node.inputs[1].type.quant:
        numbers = [np.zeros(tile.channels), np.broadcast_to(quant.scales, tile.channels), layer.bias]
    taps = layer.weights.reshape(tile.channels, -1)[tiles].transpose(0, 2, 1).reshape(tile.count, -1)
    first_inputs = tiles[:, :1] // (tile.channels // layer.groups) * layer.weights.shape[3]
    parts = [
        4 * np.hstack([tiles[:, :1], first_inputs]).astype("<u4"),
        *(each[tiles].astype("<f4") for each in numbers),
        taps,
    ]
    rows = np.hstack([np.ascontiguousarray(part).view(np.uint8) for part in parts])
    return np.pad(rows, ((0, 0), (0, tile.stride - rows.shape[1]))).ravel().view("<u4")


@lru_cache
def _multiplier(core: Core, tile: _FloatTile) -> Assembly:
    pixels = [f"pixel{lane}" for lane in range(tile.lanes.count)]
    starts = ", ".join(f"int first_{pixel}" for pixel in pixels)
    asm = Assembler(core, f"const float *x, const uint32_t *table, float *out, int count, {starts}")
    asm.save_all("x", "table", "out", "count")
    for _ in asm.repeat(tile.count, spill=True):
        for pixel in pixels:
            asm.restore(pixel, f"first_{pixel}")
        asm.restore("trips", "count")
        for _ in asm.count_down("trips", "count", spill=True):
            _start(asm, tile)
            for _ in tile.lanes.each_tap(asm, unroll=9 if tile.is_depthwise else 8):
                _multiply(asm, tile)
            if tile.is_scaled:
                _scale(asm, tile)
            asm.fence()
            _store(asm, tile.sums, tile.channels, tile.clamp)
        asm.advance_saved("table", tile.stride)
    summary = f"{len(pixels)} pixels by {tile.width} channels from s0, then a register for each weight and each input."
    return asm.finish("multiply_floats", summary)


def _start(asm: Assembler, tile: _FloatTile) -> None:
    asm.restore("x")
    asm.restore("w", "table")
    if tile.is_depthwise or tile.groups > 1:
        asm.load("ldr", "place", "w", 4)
        asm("add x, x, place")
    tile.lanes.locate(asm)
    for (_, channel), total in np.ndenumerate(tile.sums):
        asm.load("vldr", f"s{total}", "w", _OFFSET_BYTES + 4 * channel)
    asm.advance("w", tile.weights_at)


def _multiply(asm: Assembler, tile: _FloatTile) -> None:
    """One tap. The inputs load while narrow weights are on their way through the FPU."""
    sums = tile.sums
    weights = [f"s{sums.size + channel}" for channel in range(tile.width)]
    inputs = sums.size + tile.width + (sums if tile.is_depthwise else sums[:, :1] // tile.width)
    _load_weights(asm, weights, "w", tile.weight_type)
    for (lane, channel), register in np.ndenumerate(inputs):
        asm.load("vldr", f"s{register}", tile.lanes.pointers[lane], 4 * channel)
    for total, register, weight in np.broadcast(sums, inputs, weights):
        asm(f"vfma.f32 s{total}, s{register}, {weight}")


def _load_weights(asm: Assembler, registers: list[str], pointer: str, dtype: DType) -> None:
    load, convert = _WIDENINGS.get(dtype, ("vldr", ""))
    for index, register in enumerate(registers):
        asm.load(load, f"narrow{index}" if convert else register, pointer, dtype.itemsize * index)
    asm.advance(pointer, dtype.itemsize * len(registers))
    if convert:
        for index, register in enumerate(registers):
            asm(f"vmov {register}, narrow{index}")
        for register in registers:
            asm(f"{convert} {register}, {register}")


def _scale(asm: Assembler, tile: _FloatTile) -> None:
    asm.restore("table")
    for row, mnemonic in enumerate(("vmul", "vadd"), 1):
        for channel in range(tile.width):
            at = _OFFSET_BYTES + 4 * (row * tile.width + channel)
            asm.load("vldr", f"s{tile.sums.size + channel}", "table", at)
        for (_, channel), total in np.ndenumerate(tile.sums):
            asm(f"{mnemonic}.f32 s{total}, s{total}, s{tile.sums.size + channel}")


def _store(asm: Assembler, sums: Array, channels: int, clamp: Clamp) -> None:
    asm.restore("out")
    asm.restore("table")
    asm.load("ldr", "place", "table")
    asm("add out, out, place")
    asm.constant("step", 4 * channels)
    _hold_limit(asm, clamp)
    for lane, totals in enumerate(sums):
        asm(f"mla y, pixel{lane}, step, out")
        asm.advance(f"pixel{lane}", 1)
        for channel, total in enumerate(totals):
            _store_clamped(asm, f"s{total}", "y", 4 * channel, clamp)


def _hold_limit(asm: Assembler, clamp: Clamp) -> None:
    asm.constant("limit", int(np.float32(clamp[1]).view(np.int32)))


def _store_clamped(asm: Assembler, register: str, pointer: str, offset: int, clamp: Clamp) -> None:
    """Floats that are not negative compare as their bits do, which spares a trip through the FPU's flags."""
    if clamp == NO_CLAMP:
        asm.store("vstr", register, pointer, offset)
        return
    asm(f"vmov bits, {register}")
    asm("bic bits, bits, bits, asr #31")
    if clamp[1] < math.inf:
        asm("sub bits, bits, limit")
        asm("and bits, bits, bits, asr #31")
        asm("add bits, bits, limit")
    asm.store("str", "bits", pointer, offset)


@lru_cache
def _sparse_multiplier(core: Core, tile: SparseTile) -> Assembly:
    """Steps are fetched a trip ahead. A VFMA's result comes late, so a lone pixel's sum is made in four parts."""
    asm = Assembler(core, tile.parameters)
    sums = [f"s{number}" for number in range(max(tile.pixels, 4))]
    weights = [f"s{8 + entry}" for entry in range(tile.group)]
    inputs = 16 + np.arange(tile.group * tile.pixels).reshape(tile.group, tile.pixels)
    totals, parts = sums[: tile.pixels], sums[tile.pixels :]
    _hold_limit(asm, tile.clamp)
    asm("mov zero, #0")
    ahead = min(tile.group, _STEPS_AHEAD)
    for entry in range(ahead):
        asm.load("ldrb", f"step{entry}", "steps", entry)
    for _ in asm.repeat(tile.channels, spill=True):
        asm.restore("x", "patch")
        asm.load("ldr", "trips", "table")
        for total in totals:
            asm.load("vldr", total, "table", 4)
        asm(*(f"vmov {part}, zero" for part in parts))
        for _ in asm.count_down("trips", tile.mean_trips, may_be_zero=True):
            for entry, registers in enumerate(inputs):
                asm(f"add x, x, step{entry % ahead}, lsl #{(4 * tile.pixels).bit_length() - 1}")
                asm.load("ldrb", f"step{entry % ahead}", "steps", ahead + entry)
                if entry % 4 == 0:  # Narrow weights pass through the core's registers.
                    _load_weights(asm, weights[entry : entry + 4], "weights", tile.weights)
                for pixel, register in enumerate(registers):
                    asm.load("vldr", f"s{register}", "x", 4 * pixel)
            asm.add("steps", "steps", tile.group)
            asm.settle("weights")  # Whatever follows a VFMA waits for it, unless that is another.
            for total, ((entry, _), register) in zip(cycle(sums), np.ndenumerate(inputs)):
                asm(f"vfma.f32 {total}, s{register}, {weights[entry]}")
        asm(*(f"vadd.f32 {totals[0]}, {totals[0]}, {part}" for part in parts))
        for word, mnemonic in enumerate(("vmul", "vadd") if tile.is_scaled else (), 2):
            asm.load("vldr", weights[0], "table", 4 * word)
            asm(*(f"{mnemonic}.f32 {total}, {total}, {weights[0]}" for total in totals))
        asm.advance("table", 16 if tile.is_scaled else 8)
        asm("mov out, y")
        for pixel, total in enumerate(totals):
            _store_clamped(asm, total, "out", 4 * tile.channels * pixel, tile.clamp)
        asm.advance("y", 4)
    return asm.finish("multiply_sparse_floats", tile.summary)

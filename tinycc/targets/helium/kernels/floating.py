"""Float convolutions and dense layers. A vector holds four channels' sums, and VFMA adds one input to all four."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tinycc.compiler.fixed_point import Clamp
from tinycc.compiler.types import Array, DType
from tinycc.kernel.band import packed_constant, scratch
from tinycc.kernel.build import call, function
from tinycc.kernel.contract import Kernel
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import INT8
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.helium.assembler import PRICES, VECTOR_BYTES, Assembler, float_bits, load_of, masked
from tinycc.targets.helium.guards import FLOAT_HELIUM_GUARD
from tinycc.targets.helium.kernels.lines import Block, Lines
from tinycc.targets.helium.kernels.tiles import COUNTS, Tiles
from tinycc.targets.helium.requantizer import LANES
from tinycc.targets.tiling import ceil_divide, cut, even_unroll

MOST_SUMS, UNROLL = 6, 6
WEIGHT_TYPES = (DType.FLOAT32, DType.INT8)
"""Sums of int8 ones are scaled at the end. GNU as 2.40 misencodes the instruction that float16 ones would need."""


class _Shape(NamedTuple):
    taps: int
    """The products in a sum."""
    channels: int
    tile_channels: int
    is_depthwise: bool
    weights: DType
    clamp: Clamp

    def tile_bytes(self, channels: int) -> int:
        """Its weights tap by tap, its scales if it has any, and its biases."""
        words = 2 if self.weights == DType.INT8 else 1
        return ceil_divide(channels, LANES) * LANES * (self.taps * self.weights.itemsize + 4 * words)


def float_kernels(layer: Contraction) -> Iterator[Kernel]:
    lines, channels, is_depthwise = Lines.of(layer), len(layer.weights), layer.groups > 1
    weight_type = layer.node.inputs[1].type.dtype
    if weight_type not in WEIGHT_TYPES or layer.weight_zero_points.any() or lines.runs > 1:
        return
    if is_depthwise and not (layer.groups == channels == layer.input_shape[2] and channels % LANES == 0):
        return
    tile_channels = LANES * (MOST_SUMS if layer.output.size == channels else 2)
    shape = _Shape(layer.reduction, channels, tile_channels, is_depthwise, weight_type, layer.op.clamp)
    for block in lines.blocks(0):
        yield _kernel(block, shape)


def _kernel(block: Block, shape: _Shape) -> Kernel:
    layer = block.lines.layer
    size = sum(times * shape.tile_bytes(width) for times, width in cut(shape.channels, shape.tile_channels))
    weights = packed_constant("weights", INT8, size, lambda: _packed(block.lines, shape))
    routine = _routine(shape, block.tiles)
    body = block.each(scratch(block.staged_bytes), lambda x, y: call(routine, x, weights.span(size), y, **COUNTS))
    driver = function("float_convolution_{}x{}".format(*layer.window.size), f"Its windows are {block}.", body)
    return Kernel.of(driver, layer.node, PRICES, f"Helium VFMA, {block}", guard=FLOAT_HELIUM_GUARD)


def _packed(lines: Lines, shape: _Shape) -> Array:
    layer, pieces = lines.layer, []
    rows = layer.weights.reshape(shape.channels, lines.image.down.size, lines.image.across.size, -1).swapaxes(1, 2)
    quant, spare = layer.node.inputs[1].type.quant, -shape.channels % LANES
    taps = np.pad(rows.reshape(shape.channels, -1).T, ((0, 0), (0, spare)))
    ends = [np.broadcast_to(quant.scales, shape.channels), layer.bias] if quant else [layer.bias]
    finishing = np.pad(np.array(ends, np.float32), ((0, 0), (0, spare)))
    for first in range(0, shape.channels, shape.tile_channels):
        pieces += [part[:, first:][:, : shape.tile_channels].ravel().view(np.int8) for part in (taps, finishing)]
    return np.concatenate(pieces)


@lru_cache(256)
def _routine(shape: _Shape, tiles: Tiles) -> Assembly:
    asm = Assembler(f"const void *x, const void *weights, void *y{tiles.parameters}")
    asm.save_all("x", "y")
    for times, channels in cut(shape.channels, shape.tile_channels):
        for _ in asm.repeat(times, spill=True):
            asm.restore("x0", "x")
            asm.restore("y")
            for pixels in tiles.loops(asm):
                _tile(asm, shape, pixels, ceil_divide(channels, LANES), tiles.pitch)
                _finish(asm, shape, pixels, channels)
            asm.advance("weights", shape.tile_bytes(channels))
            for pointer in ("x", "y") if shape.is_depthwise else ("y",):
                asm.advance_saved(pointer, 4 * channels)
    summary = f"Sums of {shape.taps} products for {shape.channels} channels, {shape.tile_channels} at a time."
    return asm.finish("float_sums", summary)


def _tile(asm: Assembler, shape: _Shape, pixels: int, vectors: int, pitch: int) -> None:
    """A depthwise layer multiplies a vector of inputs by its weights, and any other one input."""
    itemsize, tap_bytes = shape.weights.itemsize, 4 * shape.channels if shape.is_depthwise else 4
    asm("mov next_weights, weights")
    asm.constant("zero", 0)
    asm(*(f"vdup.32 q_sum{pixel}_{vector}, zero" for pixel in range(pixels) for vector in range(vectors)))
    for _ in asm.repeat(shape.taps, even_unroll(shape.taps, UNROLL)):
        for pixel in () if shape.is_depthwise else range(pixels):
            asm.stream("ldr", f"input{pixel}", f"x{pixel}", tap_bytes)
        for vector in range(vectors):
            asm.stream(load_of(LANES, itemsize), "q_weights", "next_weights", LANES * itemsize)
            if shape.weights == DType.INT8:
                asm("vcvt.f32.s32 q_weights, q_weights")
            for pixel in range(pixels):
                if shape.is_depthwise:
                    step = VECTOR_BYTES if vector < vectors - 1 else tap_bytes - vector * VECTOR_BYTES
                    asm.stream("vldrw.u32", "q_inputs", f"x{pixel}", step)
                inputs = "q_inputs" if shape.is_depthwise else f"input{pixel}"
                asm(f"vfma.f32 q_sum{pixel}_{vector}, q_weights, {inputs}")
    for pixel in range(pixels):
        asm.advance(f"x{pixel}", pixels * pitch - shape.taps * tap_bytes)


def _finish(asm: Assembler, shape: _Shape, pixels: int, channels: int) -> None:
    """It clamps by comparing, since VMAXNM would lose a NaN."""
    vectors = range(ceil_divide(channels, LANES))
    sums = [f"q_sum{pixel}_{vector}" for pixel in range(pixels) for vector in vectors]
    for mnemonic in ("vmul.f32", "vadd.f32") if shape.weights == DType.INT8 else ("vadd.f32",):
        for vector in vectors:
            asm.stream("vldrw.u32", "q_terms", "next_weights", VECTOR_BYTES)
            asm(*(f"{mnemonic} {name}, {name}, q_terms" for name in sums[vector :: len(vectors)]))
    for bound, operands in zip(shape.clamp, ("q_bound, {}", "{}, q_bound"), strict=True):
        if math.isfinite(bound):
            asm.splat("q_bound", float_bits(bound))
            for name in sums:
                asm(f"vcmp.f32 gt, {operands.format(name)}", f"vpsel {name}, q_bound, {name}")
    if channels % LANES:
        asm.keep_lanes(channels % LANES, LANES)
    for pixel in range(pixels):
        for vector in vectors:
            store = "vstrw.32" if (vector + 1) * LANES <= channels else masked("vstrw.32")
            asm.store(store, f"q_sum{pixel}_{vector}", "y", vector * VECTOR_BYTES)
        asm.advance("y", 4 * shape.channels)

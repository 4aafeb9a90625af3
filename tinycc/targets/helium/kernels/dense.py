"""Dense layers with one row. Each weight is used once, so loading them sets the pace."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel.band import operand, packed_constant, result, scratch
from tinycc.kernel.build import call, function
from tinycc.kernel.contract import Kernel
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import INT8
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.helium.assembler import PRICES, VECTOR_BYTES, Assembler, load_of, masked
from tinycc.targets.helium.requantizer import LANES, Requantizer, channel_groups
from tinycc.targets.tiling import ceil_divide, cut

TILE_CHANNELS, BLOCK_CHANNELS = 6, 96
MOST_HELD = 6
"""Vectors of the input. One register is left for the others, and one for the weights."""


class _Shape(NamedTuple):
    depth: int
    channels: int
    itemsize: int

    @property
    def lanes(self) -> int:
        return VECTOR_BYTES // self.itemsize

    @property
    def steps(self) -> int:
        return ceil_divide(self.depth, self.lanes)

    @property
    def held(self) -> range:
        """The last steps, whose inputs stay in registers."""
        return range(max(self.steps - MOST_HELD, 0), self.steps)


def dense_kernels(layer: Contraction, requantizer: Requantizer) -> Iterator[Kernel]:
    node, shape = layer.node, _Shape(layer.reduction, len(layer.weights), layer.input.dtype.itemsize)
    groups = ceil_divide(shape.channels, LANES)
    size = _even(shape.channels) * shape.steps * shape.lanes + groups * requantizer.group_bytes
    weights = packed_constant("weights", INT8, size, lambda: _packed(shape, requantizer, layer.weights))
    sums = scratch(VECTOR_BYTES * min(groups, BLOCK_CHANNELS // LANES))
    body = call(_dense(shape, requantizer), operand(node), weights, result(node), sums)
    yield Kernel.of(function("dense", "One row.", body), node, PRICES, "Helium dot products, 6 channels a tile")


def _even(channels: int) -> int:
    """Sums are stored in pairs."""
    return channels + channels % 2


def _packed(shape: _Shape, requantizer: Requantizer, weights: Array) -> Array:
    """Block by block: each tile's vectors step by step, and then the requantizer's table."""
    rows = np.zeros((_even(shape.channels), shape.steps * shape.lanes), np.int8)
    rows[: shape.channels, : shape.depth] = weights.reshape(shape.channels, -1)
    vectors, pieces = rows.reshape(-1, shape.steps, shape.lanes), []
    for first in range(0, shape.channels, BLOCK_CHANNELS):
        stop = min(first + BLOCK_CHANNELS, shape.channels)
        pieces += [vectors[tile:][:TILE_CHANNELS].swapaxes(0, 1) for tile in range(first, stop, TILE_CHANNELS)]
        pieces.append(requantizer.table(channel_groups(first, stop)))
    return np.concatenate([piece.ravel() for piece in pieces])


@lru_cache(256)
def _dense(shape: _Shape, requantizer: Requantizer) -> Assembly:
    asm = Assembler("const void *x, const void *weights, void *y, void *sums")
    asm.save_all("x", "y", "sums")
    for blocks, channels in cut(shape.channels, BLOCK_CHANNELS):
        for _ in asm.repeat(blocks, spill=True):
            _block_sums(asm, shape, _even(channels))
            asm.fence()
            asm.restore("sums")
            asm.restore("y")
            requantizer.channels(asm, channels)
            asm.save("y")
            asm.fence()
    summary = f"{shape.depth} inputs to {shape.channels} outputs, in blocks whose sums go to scratch."
    return asm.finish("dense", f"{summary} The last inputs stay in registers.")


def _block_sums(asm: Assembler, shape: _Shape, channels: int) -> None:
    asm.restore("x")
    asm.restore("sums")
    for step in shape.held:
        mnemonic, elements = "vldrw.u32", shape.depth - step * shape.lanes
        if elements < shape.lanes:
            asm.keep_lanes(elements, shape.lanes)
            mnemonic = masked("vldrb.u8")
        asm.load(mnemonic, f"q_held{step - shape.held.start}", "x", step * VECTOR_BYTES)
    for tiles, width in cut(channels, TILE_CHANNELS):
        for _ in asm.repeat(tiles):
            _tile(asm, shape, width)


def _tile(asm: Assembler, shape: _Shape, channels: int) -> None:
    def step(inputs: str, is_first: bool) -> None:
        for channel in range(channels):
            asm.stream(load_of(shape.lanes, 1), "q_weights", "weights", shape.lanes)
            asm(f"vmladav{'' if is_first else 'a'}.s{8 * shape.itemsize} sum{channel}, {inputs}, q_weights")

    def loading_step(is_first: bool) -> None:
        asm.stream("vldrw.u32", "q_x", "inputs", VECTOR_BYTES)
        step("q_x", is_first)

    if loaded := shape.held.start:
        asm.restore("inputs", "x")
        loading_step(is_first=True)
        for _ in asm.repeat(loaded - 1):
            loading_step(is_first=False)
    for index in range(len(shape.held)):
        step(f"q_held{index}", is_first=not (loaded or index))
    for channel in range(0, channels, 2):
        asm.stream("strd", f"sum{channel}, sum{channel + 1}", "sums", 8)

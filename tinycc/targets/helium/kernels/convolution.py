"""Integer convolutions, and dense layers with several rows."""

from collections.abc import Iterator

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel.band import packed_constant, scratch
from tinycc.kernel.build import Body, call, function
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr
from tinycc.kernel.types import INT8
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.helium.assembler import PRICES
from tinycc.targets.helium.kernels.dots import Patches, convolve, packed, packed_bytes
from tinycc.targets.helium.kernels.lines import Block, Lines
from tinycc.targets.helium.kernels.tiles import COUNTS
from tinycc.targets.helium.requantizer import SUMS_BYTES, Requantizer


def convolution_kernels(layer: Contraction, requantizer: Requantizer) -> Iterator[Kernel]:
    lines = Lines.of(layer)
    run_pitch = lines.image.across.dilation * lines.column
    patches = Patches(lines.run_length, lines.runs, run_pitch, lines.itemsize, may_overrun=not lines.is_in_place)
    for block in lines.blocks(SUMS_BYTES):
        yield _kernel(block, patches, requantizer)


def _kernel(block: Block, patches: Patches, requantizer: Requantizer) -> Kernel:
    lines, layer = block.lines, block.lines.layer
    size, sums_bytes = packed_bytes(patches, requantizer, len(layer.weights)), (block.pixels + 1) * SUMS_BYTES
    weights = packed_constant(
        "weights", INT8, size, lambda: packed(patches, requantizer, lines.arranged(_ungrouped(layer)))
    )
    sums = scratch(sums_bytes + block.staged_bytes)
    routine = convolve(patches, requantizer, len(layer.weights), block.tiles)

    def compute(windows: Expr, y: Expr) -> Body:
        return call(routine, windows, weights.span(size), y, sums, **COUNTS)

    body = block.each(sums.viewed_as(INT8) + sums_bytes, compute)
    driver = function("convolution_{}x{}".format(*layer.window.size), f"Its windows are {block}.", body)
    return Kernel.of(driver, layer.node, PRICES, f"Helium dot products, {block}")


def _ungrouped(layer: Contraction) -> Array:
    """The weights for all the input's channels, which are 0 for those of other groups."""
    channels, height, width, depth = layer.weights.shape
    spread = np.zeros((channels, height, width, layer.groups, depth), np.int8)
    spread[np.arange(channels), :, :, np.arange(channels) // (channels // layer.groups)] = layer.weights
    return spread.reshape(channels, height, width, -1)

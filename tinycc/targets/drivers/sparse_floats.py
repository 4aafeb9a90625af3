"""Float layers whose weights are mostly zeros: the driver and the weights, for an instruction set's inner loop.

The row (0, 0, 7, 0, -3) is stored as the steps 2 and 2, a byte each, and the weights 7 and -3. The windows of several
pixels are interleaved, so that one step and one weight serve them all.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tinycc.compiler.fixed_point import Clamp
from tinycc.compiler.types import Array, DType
from tinycc.kernel import band
from tinycc.kernel.analysis import Prices
from tinycc.kernel.band import ROWS
from tinycc.kernel.build import Body, call, function, let, loop
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr, Var, lift
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import FLOAT, UINT8, UINT32, Type, c_type
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.arithmetic.sparse import Blocks, compressed_format, sparse_matrix
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.drivers.interleaving import LANE, interleave

STEP_BITS = 8
TILES = ((1, 4), (1, 8), (4, 1), (4, 2), (4, 4), (8, 1), (8, 2))
"""Pixels by weights a trip. The pixels are a power of two, so that a shift turns a step into a distance."""
SPARE_ENTRIES = 2
"""Routines read so far ahead."""
MOST_DENSITY = 0.6


@dataclass(frozen=True)
class SparseTile:
    """All the channels of a few pixels.

    Each channel has words in `table`: its trips, then its bias or, for int8 weights, 0, its scale and its bias.
    """

    pixels: int
    group: int
    """The weights in one trip round the loop. Zeros fill up a channel's last."""
    mean_trips: float
    channels: int
    weights: DType
    clamp: Clamp

    @property
    def parameters(self) -> str:
        weights = "void" if self.weights == DType.FLOAT16 else c_type(self.weights)
        return f"const uint8_t *steps, const {weights} *weights, const uint32_t *table, float *y, const float *patch"

    @property
    def is_scaled(self) -> bool:
        return not self.weights.is_float

    @property
    def summary(self) -> str:
        return f"One channel of {self.pixels} pixels at a time. Each weight comes with the step to its inputs."


def sparse_float_kernels(
    layer: Contraction, weights: DType, routine: Callable[[SparseTile], Assembly], prices: Prices, method: str
) -> Iterator[Kernel]:
    """`weights` is the type to store them in, and `method` names the multiply."""
    if (
        layer.groups > 1
        or (matrix := sparse_matrix(layer)) is None
        or (blocks := Blocks(matrix)).density > MOST_DENSITY
    ):
        return
    pixels = layer.output.size // len(matrix)
    for count, group in (size for size in TILES if size[0] <= pixels):
        trips = blocks.counts(STEP_BITS, group) // group
        tile = SparseTile(count, group, float(trips.mean()), len(matrix), weights, layer.op.clamp)
        driver = function(
            "sparse_floats",
            "Multiplies only the weights that are not zero, by the inputs of a few pixels at a time.",
            _driver(layer, tile, routine, _constants(layer, tile, blocks, trips)),
        )
        encoding = f"{method}, sparse, {count} pixels by {group} weights"
        yield Kernel.of(driver, layer.node, prices, encoding, weight_format=compressed_format(STEP_BITS))


def _constants(layer: Contraction, tile: SparseTile, blocks: Blocks, trips: Array) -> list[Expr]:
    entries, count = cache(lambda: blocks.entries(STEP_BITS, tile.group)), int(trips.sum()) * tile.group + SPARE_ENTRIES
    quant = layer.node.inputs[1].type.quant
    numbers = (
        [np.zeros(tile.channels), np.broadcast_to(quant.scales, tile.channels), layer.bias] if quant else [layer.bias]
    )
    table = np.stack([trips.astype("<u4"), *(x.astype("<f4").view("<u4") for x in numbers)], axis=1)

    def padded(array: Array, dtype: DType) -> Array:
        return np.append(array, [0] * SPARE_ENTRIES).astype(dtype.numpy)

    buffers = [
        band.packed_constant("steps", UINT8, count, lambda: padded(entries().deltas, DType.UINT8)),
        band.packed_constant("weights", Type.of(tile.weights), count, lambda: padded(entries().values, tile.weights)),
        band.packed_constant("table", UINT32, table.size, table.ravel),
    ]
    return [x.span(x.nbytes) for x in buffers]


def _driver(
    layer: Contraction, tile: SparseTile, routine: Callable[[SparseTile], Assembly], constants: list[Expr]
) -> Iterator[Body]:
    """The pixels that fill no tile go one by one."""
    image, first = Image.of(layer.window, layer.input_shape, layer.output_shape), Var("first_pixel")
    patch, y = Var("patch", FLOAT.pointer(writable=True)), band.result(layer.node) + first * tile.channels

    def compute(pixels: int) -> Iterator[Body]:
        inputs = band.operand(layer.node) + first * layer.reduction
        if pixels > 1 or not image.is_pointwise:
            yield let(patch, band.scratch(tile.pixels * layer.reduction * FLOAT.itemsize).viewed_as(FLOAT))
            yield interleave(layer, inputs := patch, pixels, first + LANE, image.first_row)
        yield call(routine(replace(tile, pixels=pixels)), *constants, y, inputs)

    width = layer.output_shape[1]
    count = lift(1) if layer.banding.accumulates else ROWS * width
    in_tiles = count if width % tile.pixels == 0 else count - count % tile.pixels
    yield loop(first, in_tiles, compute(tile.pixels), step=tile.pixels)
    if in_tiles is not count:
        yield loop(first, count, compute(1), start=in_tiles)

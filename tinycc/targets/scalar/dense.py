"""Dense layers of few rows, where loading the weights is much of the work.

A word holds an input's weights for four channels, each plus 128, and is never taken apart. Its sums are kept with the
word shifted right by 0, 8, 16 and 24 bits, and each of those, less 256 times the next, is one channel's.

After a ReLU about half the inputs are zero, and their weights are skipped. The cost assumes that none is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel import band
from tinycc.kernel.band import ROWS
from tinycc.kernel.build import call, loop
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Var
from tinycc.kernel.statements import Assembly
from tinycc.targets.arithmetic.requantization.problem import shared
from tinycc.targets.scalar.assembler import WORD, Assembler, Core, as_words, padded
from tinycc.targets.scalar.epilogue import Epilogue
from tinycc.targets.scalar.layer import Layer
from tinycc.targets.tiling import ceil_divide, cut

UNROLLED_PRODUCTS, UNROLLED_INPUTS = 96, 16
RELU_ZERO_POINT = -128
HIGH_SUMS = 6
PIXEL = Var("pixel")


@dataclass(frozen=True)
class Rows:
    """A tile's record has its weights, by input and channel, and then each channel's start."""

    core: Core
    depth: int
    channels: int
    width: int
    unrolled: int
    """The products of a loop's trip, unless one word of inputs has more."""
    is_aligned: bool
    skips_zeros: bool
    """If so, it multiplies the inputs less their zero point."""
    weight_offset: int
    """How much more than its value a stored weight is."""
    epilogue: Epilogue
    constants_step: int
    """0 where all channels have the same."""


def dense_kernels(layer: Layer) -> Iterator[Kernel]:
    """With the widest tile, and with one word of channels for the least code."""
    if (zero_point := shared(layer.contraction.weight_zero_points)) is None:
        return
    depth, is_uniform = layer.image.depth, bool((layer.constants == layer.constants[0]).all())
    rows = Rows(
        layer.core,
        depth,
        layer.channels,
        width=layer.core.dense_channels,
        unrolled=UNROLLED_PRODUCTS,
        is_aligned=depth % WORD == 0 or layer.pixels == 1,
        skips_zeros=layer.contraction.input.zero_point == RELU_ZERO_POINT,
        weight_offset=128 + zero_point,
        epilogue=layer.epilogue,
        constants_step=0 if is_uniform else layer.epilogue.nbytes,
    )
    yield _kernel(layer, rows)
    yield _kernel(layer, replace(rows, width=WORD, unrolled=0))


def _kernel(layer: Layer, rows: Rows) -> Kernel:
    node, depth, channels = layer.contraction.node, rows.depth, rows.channels
    words = layer.constants if rows.constants_step else layer.constants[0]
    constants = band.constant("constants", words.view("<i4").ravel())
    weights = layer.records(depth * ceil_divide(channels, WORD) + channels, lambda: _records(layer, rows))
    x, y = band.operand(node) + PIXEL * depth, band.result(node) + PIXEL * channels
    pixels = layer.pixels if layer.contraction.banding.accumulates else ROWS * layer.image.across.outputs
    encoding = f"four weights a word, tiles of {rows.width}{', skipping zero inputs' if rows.skips_zeros else ''}"
    body = loop(PIXEL, pixels, call(_routine(rows), x, y, weights, constants))
    return layer.kernel("dense", "Multiplies each row by the weights.", encoding, body)


def _records(layer: Layer, rows: Rows) -> Array:
    order = rows.core.reading_order(rows.depth, rows.is_aligned)
    unsigned = layer.contraction.weights[:, 0, 0, order].view(np.uint8) ^ 0x80
    starts, parts = layer.starts, []
    if rows.skips_zeros:
        starts = starts + RELU_ZERO_POINT * unsigned.sum(axis=1, dtype=np.int64)
    for first in range(0, rows.channels, rows.width):
        own = slice(first, first + rows.width)
        parts += [padded(unsigned[own].T, WORD).ravel().view("<u4"), as_words(starts[own])]
    return np.concatenate(parts).view("<i4")


@lru_cache(maxsize=256)
def _routine(rows: Rows) -> Assembly:
    asm = rows.core.assembler("const int8_t *x, int8_t *y, const int32_t *weights, const int32_t *constants")
    asm.save_all("x", "y", "constants")
    asm.constant("excess", 0)
    for count in asm.stretches("x", rows.depth, UNROLLED_INPUTS if rows.unrolled else WORD, 1):
        for _ in asm.read_inputs("x", "input", count, rows.is_aligned):
            asm.plus("excess", "excess", "input")
    asm.constant("input", rows.weight_offset)
    asm.times("excess", "excess", "input")
    asm.save("excess")
    for times, width in cut(rows.channels, rows.width):
        for _ in asm.repeat(times, spill=True):
            _write_tile(asm, rows, width)
    return asm.finish("dense_row", "Sums words of four weights at each of their shifts, and then takes the sums apart.")


def _write_tile(asm: Assembler, rows: Rows, width: int) -> None:
    """The first sums are finished first, so those are the ones that stay out of Thumb's high registers."""
    sums = [f"sum{index}" if index < width - HIGH_SUMS else f"h_sum{index}" for index in range(width)]
    words = [sums[start : start + WORD] for start in range(0, width, WORD)]
    asm.constant("zero", 0)
    for name in sums:
        asm.copy(name, "zero")
    asm.restore("x")
    most = min(WORD * max(rows.unrolled // (WORD * width), 1), UNROLLED_INPUTS)
    for count in asm.stretches("x", rows.depth, most, 1, spill=True):
        for _ in asm.read_inputs("x", "input", count, rows.is_aligned):
            if rows.skips_zeros:
                with asm.capture() as body:
                    _multiply(asm, words)
                asm.loop(asm.unless_zero("input", -RELU_ZERO_POINT), body, trips=1)
            else:
                _multiply(asm, words)
            asm.advance("weights", WORD * len(words))
    asm.restore("y")
    asm.restore("constants")
    for index, name in enumerate(sums):
        asm.read_words("weights", "value")
        asm.plus("value", "value", name)
        if index % WORD < WORD - 1 and index + 1 < width:
            asm.shift("part", sums[index + 1], "left", 8)
            asm.minus("value", "value", "part")
        asm.restore("part", "excess")
        asm.minus("value", "value", "part")
        rows.epilogue.write_one(asm, "constants", "value", index)
        asm.advance("constants", rows.constants_step)
    asm.advance("y", width)
    asm.save_all("y", "constants")


def _multiply(asm: Assembler, words: list[list[str]]) -> None:
    """By one input. `words` has the sums of each word of weights."""
    for place, sums in enumerate(words):
        asm.load(asm.core.word_load, "word", "weights", WORD * place)
        for index, name in reversed(list(enumerate(sums))):
            product = "product" if index else "word"
            if index:
                asm.shift(product, "word", "right unsigned", 8 * index)
            asm.times(product, product, "input")
            asm.plus(name, name, product)

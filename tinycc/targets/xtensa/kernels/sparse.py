"""Dense layers with most weights zero: each stored weight finds its input by a 4-bit step from the one before.

So the row `0 0 5 0 0 0 -3` is the steps 2 and 4 with the weights 5 and -3. A gap of over 15 takes a weight of zero.

A row is split between two arrays, so that nothing is padded. `words` has its constants and its *groups*: a word of
eight steps and two words of weights. `bytes` has its counts and its remaining *pairs*: a byte of steps and two weights.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel.band import CHANNEL, CHANNELS, packed_constant, scratch
from tinycc.kernel.build import Body, call, function
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Buffer, Expr, explained, select
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import UINT8, UINT32
from tinycc.targets.arithmetic.sparse import Blocks, compressed_format, pack_bits, sparse_matrix
from tinycc.targets.machine import Builder
from tinycc.targets.tiling import ceil_divide
from tinycc.targets.xtensa.epilogue import Epilogue
from tinycc.targets.xtensa.kernels.pixels import each_pixel, pixel_stride
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.routines import builder, hold, kernel, unrolled
from tinycc.targets.xtensa.staging import UNSIGNED
from tinycc.targets.xtensa.table import WORD
from tinycc.targets.xtensa.weights import packed, widened

STEP_BITS, SHIFT_BITS = 4, 5
GROUP, MOST_GROUPS = 8, 255
GROUP_WORDS, PAIR_BYTES, COUNT_BYTES = 3, 3, 2


def sparse_kernels(requantizer: Requantizer) -> Iterator[Kernel]:
    layer, stride = requantizer.layer, pixel_stride(requantizer.layer)
    if stride is None or (matrix := sparse_matrix(layer)) is None:
        return
    blocks = Blocks(matrix)
    counts = blocks.counts(STEP_BITS, 2)
    if counts.max() // GROUP <= MOST_GROUPS:
        yield _kernel(requantizer, blocks, counts, stride, is_staged=False)
        if stride % WORD == layer.reduction % WORD == 0:
            yield _kernel(requantizer, blocks, counts, stride, is_staged=True)


def _kernel(requantizer: Requantizer, blocks: Blocks, counts: Array, stride: int, is_staged: bool) -> Kernel:
    """Inputs that are staged as unsigned bytes need no sign extension."""
    layer, epilogue = requantizer.layer, requantizer.epilogue
    groups, pairs = counts // GROUP, counts % GROUP // 2
    routine = _routine(epilogue, is_staged, float(groups.mean()), float(pairs.mean()))
    row_words, row_bytes = GROUP_WORDS * groups + len(epilogue.fields), PAIR_BYTES * pairs + COUNT_BYTES
    arrays = cache(lambda: _pack(blocks, requantizer, is_staged))
    words = packed_constant("words", UINT32, int(row_words.sum()), lambda: arrays()[0])
    bytes_ = packed_constant("bytes", UINT8, int(row_bytes.sum()), lambda: arrays()[1])
    half = ceil_divide(len(counts), 2)

    def of_band(buffer: Buffer, lengths: Array) -> Expr:
        """Rows differ in length, so a band can start only where the offset is known."""
        second = explained(int(lengths[:half].sum()), f"channel {half} starts here")
        return (buffer + select(CHANNEL, second, 0)).span(CHANNELS * (buffer.nbytes // len(counts)))

    def pixel(x: Expr, y: Expr) -> Iterator[Body]:
        if is_staged:
            yield call(_unsigner(), scratch(layer.reduction), x, layer.reduction // WORD)
            x = scratch(layer.reduction)
        yield call(routine, y, x, of_band(words, row_words), of_band(bytes_, row_bytes))

    summary = "One pixel at a time, skipping the weights that are zero."
    driver = function("sparse_dense", summary, each_pixel(layer, stride, pixel))
    encoding = "MAC16, sparse, on unsigned inputs" if is_staged else "MAC16, sparse"
    return kernel(driver, layer.node, encoding, channel_multiple=half, weight_format=compressed_format(STEP_BITS))


def _pack(blocks: Blocks, requantizer: Requantizer, is_staged: bool) -> tuple[Array, Array]:
    """A row's bias comes before its groups, and its other constants after. The shift shares a byte with a count."""
    entries = blocks.entries(STEP_BITS, 2)
    table = requantizer.table(requantizer.layer.input.zero_point + (UNSIGNED if is_staged else 0))
    groups, left = np.divmod(entries.counts, GROUP)
    is_grouped = np.repeat(np.tile([True, False], len(groups)), np.stack([groups * GROUP, left], axis=1).ravel())
    steps, weights = entries.deltas, entries.values.ravel()
    group_steps = pack_bits(steps[is_grouped].reshape(-1, GROUP), STEP_BITS).view("<u4")
    words = np.concatenate([group_steps, packed(weights[is_grouped].reshape(-1, GROUP))], axis=1)
    pair_steps = pack_bits(steps[~is_grouped].reshape(-1, 2), STEP_BITS)
    pairs = np.concatenate([pair_steps, weights[~is_grouped].reshape(-1, 2).view(np.uint8)], axis=1)
    counts = np.stack([groups, left // 2 << SHIFT_BITS | requantizer.constants["shift"]], axis=1).astype(np.uint8)
    row_words = np.split(words.ravel(), GROUP_WORDS * np.cumsum(groups)[:-1])
    row_bytes = np.split(pairs.ravel(), PAIR_BYTES * np.cumsum(left // 2)[:-1])
    return (
        np.concatenate([part for row in zip(table[:, :1], row_words, table[:, 1:], strict=True) for part in row]),
        np.concatenate([part for row in zip(counts, row_bytes, strict=True) for part in row]),
    )


def _multiply(asm: Builder, index: int, half: str, is_staged: bool) -> None:
    """By the input that the step at `index` leads to."""
    asm(f"extui step, steps, {STEP_BITS * index}, {STEP_BITS}", "add at, at, step", "l8ui input, at, 0")
    if not is_staged:
        asm("sext input, input, 7")
    asm(f"mula.aa.l{half} input, pair")


def _routine(epilogue: Epilogue, is_staged: bool, mean_groups: float, mean_pairs: float) -> Assembly:
    parameters = "const void *x, const uint32_t *record, const uint8_t *bytes, int channels"
    asm = builder(f"{epilogue.output_parameter}, {parameters}")
    hold(asm, "high_bytes")
    for _ in asm.count_down("channels"):
        asm("l32i bias, record, 0", "l8ui groups, bytes, 0", "l8ui pairs, bytes, 1", "l32i steps, record, 4")
        asm(*epilogue.start(), "addi bytes, bytes, 2", "ssr pairs", f"srli pairs, pairs, {SHIFT_BITS}", "mov at, x")
        for _ in asm.count_down("groups", mean_groups, may_be_zero=True):
            asm.advance("record", 2 * WORD)
            for pair in widened(asm, epilogue, ["pair"] * (GROUP // 2)):
                _multiply(asm, 2 * pair, "l", is_staged)
                _multiply(asm, 2 * pair + 1, "h", is_staged)
            asm.load("l32i", "steps", "record")  # The next group's, or one of the row's constants.
            asm.advance("record", -WORD)
        for _ in asm.count_down("pairs", mean_pairs, may_be_zero=True):
            asm("l8ui steps, bytes, 0")
            for index in range(2):
                asm(f"l8ui pair, bytes, {1 + index}", "slli pair, pair, 8")
                _multiply(asm, index, "l", is_staged)
            asm.advance("bytes", PAIR_BYTES)
        asm(*epilogue.take())
        epilogue.load(asm, "record", *epilogue.fields[1:])
        asm(*epilogue.rescale(), f"{epilogue.store} value, y, 0")
        asm.advance("record", WORD * len(epilogue.fields))
        asm.advance("y", epilogue.dtype.itemsize)
    return asm.finish(
        "sparse_outputs", f"Computes `channels` outputs, each of groups of {GROUP} weights and then pairs."
    )


@cache
def _unsigner() -> Assembly:
    asm = builder("void *to, const int8_t *x, int words")
    hold(asm, "byte_signs")
    for _ in unrolled(asm, "words", 4):
        asm.load("l32i", "value", "x")
        asm("xor value, value, byte_signs")
        asm.store("s32i", "value", "to")
        asm.advance("x", WORD)
        asm.advance("to", WORD)
    return asm.finish("make_unsigned", "Adds 128 to each byte of `words`.")

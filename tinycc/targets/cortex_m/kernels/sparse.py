"""Dense layers whose weights are mostly zeros, run from 4-bit column steps and the weights that are left.

The row (0, 0, 7, 0, -3) is stored as the steps 2 and 2, and the weights 7 and -3. A gap of more than 15 columns takes
an extra step whose weight is 0.
"""

from collections.abc import Iterator
from functools import cache, lru_cache

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.kernel import band
from tinycc.kernel.build import call, loop
from tinycc.kernel.contract import Kernel
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import INT32, UINT8
from tinycc.targets.arithmetic.sparse import Blocks, compressed_format, pack_bits, sparse_matrix
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.driver import PIXEL, Site
from tinycc.targets.cortex_m.epilogue import Epilogue, Steps
from tinycc.targets.cortex_m.requantizer import HEAD_STARTS, exact_epilogue, largest_magnitude, line_epilogue

INDEX_BITS, GROUP = 4, 4
MOST_FRACTION_BITS = 12


def sparse_kernels(site: Site) -> Iterator[Kernel]:
    layer = site.layer
    if not (site.image.is_pointwise and layer.groups == 1 and layer.input.dtype == DType.INT8):
        return
    if (matrix := sparse_matrix(layer)) is None or 2 * np.count_nonzero(matrix) > matrix.size:
        return
    fraction_bits = min(31 - (128 * largest_magnitude(layer) + HEAD_STARTS).bit_length(), MOST_FRACTION_BITS)
    epilogue = (line_epilogue(layer, fraction_bits) if fraction_bits > 0 else None) or exact_epilogue(layer)
    blocks = Blocks(matrix)
    groups = np.maximum(blocks.counts(INDEX_BITS, GROUP) // GROUP, 1)
    if not epilogue or groups.max() >= 1 << 16:
        return
    channels, is_long, is_line = len(groups), bool(groups.max() > 255), epilogue.head_starts is not None
    streams = cache(lambda: _streams(blocks, groups, epilogue, is_long))
    step_bytes = int(groups.sum()) * GROUP * INDEX_BITS // 8 + channels * (1 + is_long + is_line)
    words = int(groups.sum()) + channels * epilogue.steps.table_bytes(1) // 4
    steps = band.packed_constant("steps", UINT8, step_bytes, lambda: streams()[0]).span(step_bytes)
    weights = band.packed_constant("weights", INT32, words, lambda: streams()[1]).span(4 * words)
    rows = _rows(site.core, channels, epilogue.steps, fraction_bits if is_line else 0, is_long, float(groups.mean()))
    yield site.kernel(
        "sparse",
        "sparse, 4-bit steps",
        "Multiplies only the weights that are not zero. Each comes with the step to its input.",
        loop(
            PIXEL, site.pixels, call(rows, site.x + PIXEL * layer.reduction, steps, weights, site.y + PIXEL * channels)
        ),
        weight_format=compressed_format(INDEX_BITS),
    )


def _streams(blocks: Blocks, groups: Array, epilogue: Epilogue, is_long: bool) -> tuple[Array, Array]:
    """For each channel, bytes: its groups, head start and steps; and words: its weights and its epilogue's table."""
    entries = blocks.entries(INDEX_BITS, GROUP)
    empty = np.repeat(np.cumsum(entries.counts)[entries.counts == 0], GROUP)
    deltas, values = (np.insert(x.ravel(), empty, 0) for x in (entries.deltas, entries.values))
    starts = [] if epilogue.head_starts is None else [epilogue.head_starts]
    counts = [groups & 255, groups >> 8] if is_long else [groups]
    header = np.stack([*counts, *starts], axis=1).astype(np.uint8)
    table, ends = epilogue.table(np.arange(len(groups))[:, None]), np.cumsum(groups)
    steps = np.insert(pack_bits(deltas, INDEX_BITS), np.repeat(2 * (ends - groups), header.shape[1]), header.ravel())
    return steps, np.insert(values.view("<i4"), np.repeat(ends, table.shape[1]), table.ravel())


@lru_cache
def _rows(core: Core, channels: int, steps: Steps, fraction_bits: int, is_long: bool, mean_groups: float) -> Assembly:
    asm = Assembler(core, "const int8_t *x, const uint8_t *steps, const int32_t *w, void *y")
    asm.save("x")
    for _ in asm.repeat(channels, spill=True):
        asm.restore("x")
        _next_byte(asm, "groups")
        if is_long:
            _next_byte(asm, "more")
            asm("add groups, groups, more, lsl #8")
        if fraction_bits:
            _next_byte(asm, "sum")
        else:
            asm("mov sum, #0")
        for name in ("four", *(f"input{entry}" for entry in range(GROUP))):
            asm(f"mov {name}, #0")
        for _ in asm.count_down("groups", mean_groups):
            _multiply(asm)
            asm.load("ldr", "four", "w")
            asm.advance("w", 4)
            for entry in range(0, GROUP, 2):
                _next_byte(asm, "both")
                asm("and step, both, #15")
                asm(f"ldrsb input{entry}, [x, step]")
                asm("add step, step, both, lsr #4")
                asm(f"ldrsb input{entry + 1}, [x, step]")
                asm("add x, x, step")
        _multiply(asm)
        if fraction_bits:
            asm(f"lsl sum, sum, #{fraction_bits}")
        steps.emit(asm, {0: ["sum"]}, "w")
        steps.store(asm, [("sum", "y", 0)])
        asm.advance("w", steps.table_bytes(1))
        asm.advance("y", steps.saturation.dtype.itemsize)
    return asm.finish(
        "multiply_sparse", "One channel at a time. Each trip fetches four inputs and multiplies the last four."
    )


def _next_byte(asm: Assembler, name: str) -> None:
    asm.load("ldrb", name, "steps")
    asm.advance("steps", 1)


def _multiply(asm: Assembler) -> None:
    for odd in (0, 1):
        asm.widen("two", "four", odd)
        asm(f"smlabb sum, input{odd}, two, sum")
        asm(f"smlabt sum, input{odd + 2}, two, sum")

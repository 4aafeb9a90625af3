"""Dense layers whose weights are mostly zeros, run from 4-bit column steps and the weights that are left."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.kernel.contract import Code, Kernel
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.arithmetic.sparse import Blocks, compressed_format, pack_bits, sparse_matrix
from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.driver import Function, Loop, code
from tinycc.targets.cortex_m.epilogue import Epilogue, Steps
from tinycc.targets.cortex_m.requantizer import HEAD_STARTS, exact_epilogue, largest_magnitude, line_epilogue

INDEX_BITS, GROUP = 4, 4
GROUP_BYTES = GROUP + GROUP * INDEX_BITS // 8
MOST_FRACTION_BITS = 12
DRIVER_CODE_BYTES = 60


def sparse_kernels(layer: Contraction, core: Core) -> Iterator[Kernel]:
    is_pointwise = layer.window.size == layer.window.strides == (1, 1) and not layer.window.is_padded
    if not (is_pointwise and layer.groups == 1 and layer.input.dtype == DType.INT8):
        return
    if (matrix := sparse_matrix(layer)) is None or 2 * np.count_nonzero(matrix) > matrix.size:
        return
    fraction_bits = min(31 - (128 * largest_magnitude(layer) + HEAD_STARTS).bit_length(), MOST_FRACTION_BITS)
    epilogue = (line_epilogue(layer, fraction_bits) if fraction_bits > 0 else None) or exact_epilogue(layer)
    blocks = Blocks(matrix)
    groups = np.maximum(blocks.counts(INDEX_BITS, GROUP) // GROUP, 1)
    if not epilogue or groups.max() >= 1 << 16:
        return
    (_, columns, channels), is_long = layer.output_shape, bool(groups.max() > 255)
    is_line = epilogue.head_starts is not None
    function = _rows(core, channels, epilogue.steps, fraction_bits if is_line else 0, is_long)
    header_bytes = 1 + is_long + is_line

    def generate() -> Code:
        pixel = Loop("pixel", 1 if layer.banding.accumulates else f"rows * {columns}")
        call = f"{function.name}(x0{pixel.times(layer.reduction)}, steps, weights, y{pixel.times(channels)});"
        return code(pixel.around(call), [function], **_streams(blocks, groups, epilogue, is_long))

    cycles = function.cycles(groups=float(groups.mean())) + core.operations(8)
    yield Kernel(
        "sparse, 4-bit steps",
        generate,
        lambda rows: cycles * (1 if layer.banding.accumulates else rows * columns),
        weight_bytes=GROUP_BYTES * int(groups.sum()) + channels * (header_bytes + epilogue.steps.table_bytes(1)),
        code_bytes=DRIVER_CODE_BYTES + function.code_bytes,
        weight_format=compressed_format(INDEX_BITS),
    )


def _streams(blocks: Blocks, groups: Array, epilogue: Epilogue, is_long: bool) -> dict[str, Array]:
    """For each channel, bytes: its groups, head start and steps; and words: its weights and its epilogue's table."""
    entries = blocks.entries(INDEX_BITS, GROUP)
    empty = np.repeat(np.cumsum(entries.counts)[entries.counts == 0], GROUP)
    deltas, values = (np.insert(x.ravel(), empty, 0) for x in (entries.deltas, entries.values))
    starts = [] if epilogue.head_starts is None else [epilogue.head_starts]
    counts = [groups & 255, groups >> 8] if is_long else [groups]
    header = np.stack([*counts, *starts], axis=1).astype(np.uint8)
    table, ends = epilogue.table(np.arange(len(groups))[:, None]), np.cumsum(groups)
    steps = np.insert(pack_bits(deltas, INDEX_BITS), np.repeat(2 * (ends - groups), header.shape[1]), header.ravel())
    return {"steps": steps, "weights": np.insert(values.view("<i4"), np.repeat(ends, table.shape[1]), table.ravel())}


@lru_cache
def _rows(core: Core, channels: int, steps: Steps, fraction_bits: int, is_long: bool) -> Function:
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
        for _ in asm.count_down("groups"):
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
    return Function(
        asm.finish("sparse", "One channel at a time. Each trip fetches four inputs and multiplies the last four.")
    )


def _next_byte(asm: Assembler, name: str) -> None:
    asm.load("ldrb", name, "steps")
    asm.advance("steps", 1)


def _multiply(asm: Assembler) -> None:
    for odd in (0, 1):
        asm.widen("two", "four", odd)
        asm(f"smlabb sum, input{odd}, two, sum")
        asm(f"smlabt sum, input{odd + 2}, two, sum")

"""Kernels for dense layers, and for convolutions whose windows are each one run of the input."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.kernel.contract import Code, Kernel
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.c_text import block, lines
from tinycc.targets.tiling import cut
from tinycc.targets.xtensa.driver import code
from tinycc.targets.xtensa.epilogue import WEIGHT_BITS, Epilogue
from tinycc.targets.xtensa.instructions import WORD
from tinycc.targets.xtensa.kernels import raw_weights
from tinycc.targets.xtensa.kernels.pixels import each_pixel, pixel_stride, pixels_in
from tinycc.targets.xtensa.kernels.raw_weights import Inputs
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.staging import FILL
from tinycc.targets.xtensa.weights import packed, padded, words_for

ACCUMULATED_WORDS = (16, 64, 256)
C_CODE_BYTES, CHUNK_COST, COPY_COST = 110, 12, 5


def dense_kernels(requantizer: Requantizer) -> Iterator[Kernel]:
    layer = requantizer.layer
    if (stride := pixel_stride(layer)) is None or np.ptp(layer.weight_zero_points):
        return
    is_one_pixel = layer.output.size == len(layer.weights)
    if layer.input.dtype == DType.INT16:
        if not _zero_point(layer) and layer.reduction % 4 == 0 and (stride % 2 == 0 or is_one_pixel):
            yield _whole_kernel(requantizer.sharing(), Inputs.INT16)
        return
    found: Requantizer | None = requantizer
    if _zero_point(layer):
        found = Requantizer.narrow(layer, 1 << WEIGHT_BITS) or Requantizer.wide(layer)
    # Tensors take whole words, and the bytes past a window's end meet weights of zero.
    aligned = stride % 4 == 0 or is_one_pixel
    if found:
        yield _whole_kernel(_for_raw_weights(found), Inputs.STAGED, copies=not aligned)
    if found and aligned:
        yield _whole_kernel(_for_raw_weights(found), Inputs.RAW)
    rows = layer.banding.rows
    has_rows_of_words = layer.banding.accumulates and rows > 1 and layer.reduction // rows % 4 == 0
    if has_rows_of_words and (wide := Requantizer.wide(layer)):
        for words in sorted({min(words, layer.reduction // 4) for words in ACCUMULATED_WORDS}):
            yield _accumulating_kernel(_for_raw_weights(wide), words)


def _zero_point(layer: Contraction) -> int:
    return int(layer.weight_zero_points[0])


def _for_raw_weights(requantizer: Requantizer) -> Requantizer:
    """They take the top byte of a halfword, with a zero point or without."""
    return replace(requantizer, epilogue=replace(requantizer.epilogue, weight_bits=WEIGHT_BITS)).sharing()


def _constants(requantizer: Requantizer) -> dict[str, Array]:
    """One word follows the weights, for the last load."""
    layer, zero_point = requantizer.layer, _zero_point(requantizer.layer)
    rows = padded(requantizer.weights.reshape(len(layer.weights), -1), 4) + zero_point
    if layer.input.dtype == DType.INT16:
        words, table = packed(rows), requantizer.table(0)
    else:
        words = (rows.astype(np.uint8).reshape(-1, 2)[:, ::-1] ^ np.array([128, 0], np.uint8)).ravel().view("<u4")
        added = layer.input.zero_point - 128 * (np.arange(layer.reduction) % 2 == 0)
        # It is the stored weights, zero point and all, whose even half meets inputs less 128.
        table = requantizer.table(added.reshape(layer.weights.shape[1:]), extra=64 * zero_point * rows.shape[1])
    shared = np.array([requantizer.constants[name][0] for name in requantizer.epilogue.shared]).astype(np.uint32)
    return {"weights": np.append(words, np.uint32(0)), "table": np.append(shared, table)}


def _weight_bytes(layer: Contraction, epilogue: Epilogue) -> int:
    return WORD * ((words_for(layer.reduction) + len(epilogue.fields)) * len(layer.weights) + 1 + len(epilogue.shared))


def _whole_kernel(requantizer: Requantizer, inputs: Inputs, copies: bool = False) -> Kernel:
    """With `copies`, inputs off a word boundary are first put in the half of the scratch that is filled last."""
    layer, staged = requantizer.layer, inputs == Inputs.STAGED
    words = words_for(layer.reduction)
    function = raw_weights.whole(requantizer.epilogue, len(layer.weights), inputs, _zero_point(layer))
    each = function.cost(count=words) + copies * COPY_COST * layer.reduction

    def generate() -> Code:
        x = f"memcpy((uint32_t *)scratch + {words}, x0, {layer.reduction})" if copies else "x0"
        call = f"{function.name}(y, {x}, weights, table, {words}{', scratch' * staged});"
        return code(each_pixel(layer, pixel_stride(layer), call), [function], **_constants(requantizer))

    return Kernel(
        "MAC16 on raw weights" + " and inputs" * (inputs == Inputs.RAW),
        generate,
        lambda rows: each * pixels_in(layer, rows),
        weight_bytes=_weight_bytes(layer, requantizer.epilogue),
        code_bytes=C_CODE_BYTES + function.code_bytes,
        scratch_bytes=2 * WORD * words * staged,
    )


def _accumulating_kernel(requantizer: Requantizer, chunk: int) -> Kernel:
    layer = requantizer.layer
    channels, per_row = len(layer.weights), layer.reduction // layer.banding.rows // 4
    accumulator = raw_weights.accumulator(channels, layer.reduction // 4, _zero_point(layer))
    finisher = raw_weights.finisher(requantizer.epilogue, channels)
    functions = (FILL, accumulator, finisher)

    def generate() -> Code:
        count = f"tinycc_min(rows * {per_row} - word, {chunk})"
        body = lines(
            f"if (row == 0) {FILL.name}((int16_t *)sums, 0, {2 * channels});",
            block(
                f"for (int word = 0; word < rows * {per_row}; word += {chunk})",
                f"{accumulator.name}(sums, x0 + 4 * word, weights + row * {per_row} + word, {count}, scratch);",
            ),
            f"if (row + rows == {layer.banding.rows}) {finisher.name}(y, sums, table);",
        )
        return code(body, functions, **_constants(requantizer))

    def cost(rows: int) -> float:
        chunks = sum(times * (CHUNK_COST + accumulator.cost(count=n)) for times, n in cut(rows * per_row, chunk))
        return chunks + (finisher.cost() + FILL.cost(count=2 * channels)) * rows / layer.banding.rows

    return Kernel(
        f"MAC16 on raw weights, accumulating {4 * chunk} inputs at a time",
        generate,
        cost,
        weight_bytes=_weight_bytes(layer, requantizer.epilogue),
        code_bytes=2 * C_CODE_BYTES + sum(function.code_bytes for function in functions),
        scratch_bytes=2 * WORD * chunk,
        accumulator_bytes=WORD * channels,
    )

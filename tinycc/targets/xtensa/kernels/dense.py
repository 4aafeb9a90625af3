"""Kernels for dense layers, and for convolutions whose windows are each one run of the input or are copied into one."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.kernel.band import CHANNEL, CHANNELS, ROW, ROWS, accumulators, operand, packed_constant, result, scratch
from tinycc.kernel.build import Body, call, function, let, loop, stage, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Buffer, Expr, Var
from tinycc.kernel.types import INT8, INT32, UINT32
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.drivers.gathering import Gatherer
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.tiling import ceil_divide
from tinycc.targets.xtensa.epilogue import WEIGHT_BITS
from tinycc.targets.xtensa.kernels import raw_weights
from tinycc.targets.xtensa.kernels.pixels import each_pixel, is_one_pixel, pixel_stride
from tinycc.targets.xtensa.kernels.raw_weights import Inputs
from tinycc.targets.xtensa.kernels.staged import kind_of
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.routines import kernel
from tinycc.targets.xtensa.staging import fill
from tinycc.targets.xtensa.table import WORD
from tinycc.targets.xtensa.weights import packed, padded

ACCUMULATED_WORDS = (16, 64, 256)


def dense_kernels(requantizer: Requantizer) -> Iterator[Kernel]:
    layer = requantizer.layer
    if layer.groups > 1 or np.ptp(layer.weight_zero_points):
        return
    if (stride := pixel_stride(layer)) is None:
        if layer.input.dtype == DType.INT8 and not _zero_point(layer):
            yield _gathering_kernel(_for_raw_weights(requantizer))
        return
    # Tensors take whole words, and the bytes past a window's end meet weights of zero.
    is_aligned = stride * layer.input.dtype.itemsize % WORD == 0 or is_one_pixel(layer)
    if layer.input.dtype == DType.INT16:
        if not _zero_point(layer) and layer.reduction % 4 == 0 and is_aligned:
            yield _whole_kernel(requantizer.sharing(), Inputs.INT16, stride)
        return
    found: Requantizer | None = requantizer
    if _zero_point(layer):
        found = Requantizer.narrow(layer, 1 << WEIGHT_BITS) or Requantizer.wide(layer)
    if found:
        yield _whole_kernel(_for_raw_weights(found), Inputs.STAGED, stride, copies=not is_aligned)
    if found and is_aligned:
        yield _whole_kernel(_for_raw_weights(found), Inputs.RAW, stride)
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


def _weights(requantizer: Requantizer) -> Buffer:
    """One word follows them, for the last load."""
    layer = requantizer.layer

    def pack() -> Array:
        rows = padded(requantizer.weights.reshape(len(layer.weights), -1), 4) + _zero_point(layer)
        if layer.input.dtype == DType.INT16:
            return np.append(packed(rows), np.uint32(0))
        halfwords = rows.astype(np.uint8).reshape(-1, 2)[:, ::-1] ^ np.array([128, 0], np.uint8)
        return np.append(halfwords.ravel().view("<u4"), np.uint32(0))

    return packed_constant("weights", UINT32, ceil_divide(layer.reduction, 4) * len(layer.weights) + 1, pack)


def _table(requantizer: Requantizer) -> Array:
    layer = requantizer.layer
    if layer.input.dtype == DType.INT16:
        return requantizer.table(0)
    # It is the stored weights, zero point and all, whose even half meets inputs less 128.
    added = np.where(np.arange(layer.reduction) % 2, layer.input.zero_point, layer.input.zero_point - 128)
    even_weights = 2 * ceil_divide(layer.reduction, 4)
    return requantizer.table(added.reshape(layer.weights.shape[1:]), extra=128 * _zero_point(layer) * even_weights)


def _output_constants(requantizer: Requantizer, table: Callable[[], Array]) -> dict[str, Expr]:
    """The arguments `shared`, the constants that all channels have alike, and `record`, the band's first."""
    epilogue, channels = requantizer.epilogue, len(requantizer.layer.weights)
    shared = np.array([requantizer.constants[name][0] for name in epilogue.apart]).astype(np.uint32)
    fields = len(epilogue.fields)
    buffer = packed_constant("constants", UINT32, len(shared) + fields * channels, lambda: np.append(shared, table()))
    return {"shared": buffer, "record": (buffer + len(shared) + CHANNEL * fields).span(CHANNELS * (WORD * fields))}


def _outputs(requantizer: Requantizer, inputs: Inputs, **pointers: Expr) -> Body:
    """Computes the band's channels of one pixel."""
    layer, words = requantizer.layer, ceil_divide(requantizer.layer.reduction, 4)
    routine = raw_weights.whole(requantizer.epilogue, inputs, _zero_point(layer))
    weights = (_weights(requantizer) + CHANNEL * words).span(CHANNELS * (WORD * words))
    constants = _output_constants(requantizer, lambda: _table(requantizer))
    return call(routine, words=words, weights=weights, **constants, **pointers)


def _gathering_kernel(requantizer: Requantizer) -> Kernel:
    """For little RAM: its scratch is one window, as bytes."""
    layer, pixel, window = requantizer.layer, Var("pixel"), Var("window", INT8.pointer())
    image = Image.of(layer.window, layer.input_shape, layer.output_shape)
    patch = scratch(WORD * ceil_divide(layer.reduction, WORD))
    gather = Gatherer(image, INT8, image.depth, layer.input.zero_point).point(window, operand(layer.node), pixel, patch)
    outputs = _outputs(requantizer, Inputs.RAW, y=result(layer.node) + CHANNEL + pixel * len(layer.weights), x=window)
    summary = "One pixel at a time, on a copy of its window and on weights as they lie in flash."
    driver = function(kind_of(layer), summary, loop(pixel, ROWS * layer.output_shape[1], gather, outputs))
    return kernel(driver, layer.node, "MAC16 on raw weights and gathered windows", channel_multiple=1)


def _whole_kernel(requantizer: Requantizer, inputs: Inputs, stride: int, copies: bool = False) -> Kernel:
    """With `copies`, inputs off a word boundary are first put in the half of the scratch that is filled last."""
    layer, words = requantizer.layer, ceil_divide(requantizer.layer.reduction, 4)
    memory = scratch(2 * WORD * words)

    def pixel(x: Expr, y: Expr) -> Iterator[Body]:
        if copies:
            copy = memory.viewed_as(INT8) + WORD * words
            yield stage(copy, x, layer.reduction)
            x = copy
        yield _outputs(requantizer, inputs, y=y, x=x, scratch=memory)

    summary = "One pixel at a time, on weights as they lie in flash."
    encoding = "MAC16 on raw weights and inputs" if inputs == Inputs.RAW else "MAC16 on raw weights"
    driver = function(kind_of(layer), summary, each_pixel(layer, stride, pixel))
    return kernel(driver, layer.node, encoding, channel_multiple=1)


def _accumulating_kernel(requantizer: Requantizer, chunk: int) -> Kernel:
    layer, row_words = requantizer.layer, requantizer.layer.reduction // 4
    per_row, first, words = row_words // layer.banding.rows, Var("first"), Var("words")
    sums, y = Var("sums", INT32.pointer(writable=True)), result(layer.node) + CHANNEL
    weights = (_weights(requantizer) + CHANNEL * row_words + ROW * per_row + first).span(CHANNELS * words * WORD)
    x, memory = operand(layer.node) + WORD * first, scratch(2 * WORD * chunk)
    accumulate = call(raw_weights.accumulator(row_words, _zero_point(layer)), x=x, row=weights, scratch=memory)
    constants = _output_constants(requantizer, lambda: _table(requantizer))
    driver = function(
        "dense_accumulating",
        "Adds each band of inputs to the sums of all outputs, and requantizes them after the last.",
        let(sums, accumulators(WORD * len(layer.weights)).viewed_as(INT32) + CHANNEL),
        when(ROW.equals(0), fill(sums, 0, 2 * CHANNELS)),
        chunked(first, words, ROWS * per_row, chunk, accumulate),
        when(
            (ROW + ROWS).equals(layer.banding.rows),
            call(raw_weights.finisher(requantizer.epilogue), y=y, sums=sums, **constants),
        ),
    )
    encoding = f"MAC16 on raw weights, accumulating {4 * chunk} inputs at a time"
    return kernel(driver, layer.node, encoding, channel_multiple=1)

"""Depthwise layers whose output is one pixel wide, read where they lie: for a single pixel, staging does not pay."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tinycc.kernel.contract import Code, Kernel, c_type
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.driver import code
from tinycc.targets.xtensa.epilogue import Epilogue
from tinycc.targets.xtensa.instructions import BYTE_REACH, Step, advance, overlapped
from tinycc.targets.xtensa.kernels.pixels import each_output, each_pixel
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.weights import HIGH_BYTES, record_words, records, words_for

MOST_TAPS = 64
C_CODE_BYTES = 50


@cache
def _function(offsets: tuple[int, ...], channels: int, epilogue: Epilogue) -> Function:
    steps, moved = [], 0
    for tap, place in enumerate(offsets):
        x, raw, lane = f"x{tap % 3}", f"raw{tap // 4 % 2}", tap % 4
        jump = (place - moved) // (BYTE_REACH + 1) * (BYTE_REACH + 1)
        moved += jump
        loads = [*advance("x", jump), f"l8ui {x}, x, {place - moved}"]
        loads += [f"l32i {raw}, table, {4 * len(epilogue.fields) + tap}"] * (lane == 0)
        widen = [*[f"slli {raw}, {raw}, 8"] * (lane == 2), *[f"and pair, {raw}, {HIGH_BYTES}"] * (lane % 2 == 0)]
        steps.append(Step(loads, [f"sext {x}, {x}, 7", *widen, f"mula.aa.l{'lh'[lane % 2]} {x}, pair"]))
    products = overlapped([Step(epilogue.load("table", "bias"), epilogue.start()), *steps])
    total = [*products, *advance("x", 1 - moved), *epilogue.take()]
    parameters = f"{c_type(epilogue.dtype)} *y, const int8_t *x, const uint32_t *table"
    body = each_output(epilogue, channels, total, record_bytes=4 * words_for(len(offsets)))
    return Function("depthwise_pixel", parameters, f"{channels} channels of one pixel, of {len(offsets)} taps.", body)


def column_kernels(requantizer: Requantizer) -> Iterator[Kernel]:
    layer = requantizer.layer
    (_, length, depth), (_, width, channels), window = layer.input_shape, layer.output_shape, layer.window
    if not 1 < layer.groups == depth == channels or width > 1 or window.is_padded or layer.reduction > MOST_TAPS:
        return
    down, across = window.dilations
    offsets = tuple((row * down * length + column * across) * depth for row, column in np.ndindex(window.size))
    function = _function(offsets, channels, requantizer.epilogue)

    def generate() -> Code:
        table = records(requantizer, layer.input.zero_point, requantizer.weights.reshape(channels, -1))
        body = each_pixel(layer, window.strides[0] * length * depth, f"{function.name}(y, x0, table);")
        return code(body, [function], table=table)

    yield Kernel(
        "MAC16 depthwise, a pixel at a time",
        generate,
        lambda rows: rows * function.cost(),
        weight_bytes=4 * channels * record_words(requantizer.epilogue, layer.reduction),
        code_bytes=C_CODE_BYTES + function.code_bytes,
    )

"""Depthwise layers whose output is one pixel wide, read where they lie: for a single pixel, staging does not pay."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from tinycc.kernel.band import CHANNEL
from tinycc.kernel.build import call, function
from tinycc.kernel.contract import Kernel
from tinycc.kernel.statements import Assembly
from tinycc.targets.tiling import ceil_divide
from tinycc.targets.xtensa.epilogue import Epilogue
from tinycc.targets.xtensa.kernels.pixels import each_output, each_pixel
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.routines import REMEMBERED_ROUTINES, builder, kernel
from tinycc.targets.xtensa.table import WORD
from tinycc.targets.xtensa.weights import Records, start_widening, widened

MOST_TAPS = 64


def column_kernels(requantizer: Requantizer) -> Iterator[Kernel]:
    layer, requantizer = requantizer.layer, requantizer.with_apart()
    (_, length, depth), (_, width, channels), window = layer.input_shape, layer.output_shape, layer.window
    if not 1 < layer.groups == depth == channels or width > 1 or window.is_padded or layer.reduction > MOST_TAPS:
        return
    down, across = window.dilations
    offsets = tuple((row * down * length + column * across) * depth for row, column in np.ndindex(window.size))
    routine = _routine(offsets, requantizer.epilogue)
    records = Records(requantizer, layer.input.zero_point, len(offsets), lambda: requantizer.weights.reshape(depth, -1))
    stride = window.strides[0] * length * depth
    body = each_pixel(layer, stride, lambda x, y: call(routine, y, x + CHANNEL, records.of_band))
    driver = function("depthwise_column", "One pixel at a time, straight from the input.", body)
    yield kernel(driver, layer.node, "MAC16 depthwise, a pixel at a time", channel_multiple=1)


@lru_cache(REMEMBERED_ROUTINES)
def _routine(offsets: tuple[int, ...], epilogue: Epilogue) -> Assembly:
    asm = builder(f"{epilogue.output_parameter}, const int8_t *x, const uint32_t *record, int channels")
    start_widening(asm, epilogue)
    for _ in each_output(asm, epilogue):
        asm.load("l32i", "bias", "record", WORD * ceil_divide(len(offsets), 4))
        asm(*epilogue.start())
        for pair in widened(asm, epilogue, ["pair"] * ceil_divide(len(offsets), 2)):
            for half, offset in zip("lh", offsets[2 * pair :], strict=False):
                asm.load("l8ui", "input", "x", offset)
                asm("sext input, input, 7", f"mula.aa.l{half} input, pair")
        asm.advance("x", 1)
        asm(*epilogue.take())
    return asm.finish("depthwise_pixel", f"The channels of one pixel, of {len(offsets)} taps each.")

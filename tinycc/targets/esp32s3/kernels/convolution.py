"""Convolutions and dense layers, with an output channel in each lane.

One instruction multiplies a vector of weights by one byte of the input, and loads the weights for the next but one.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel.band import constant
from tinycc.kernel.build import Body
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr
from tinycc.kernel.statements import Assembly
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.esp32s3.accumulator import Reach, carry, carry_masks, store_carries, transfer
from tinycc.targets.esp32s3.kernels.weighted import Scaling, weighted_kernels
from tinycc.targets.esp32s3.staging import Fetch, Layout
from tinycc.targets.esp32s3.table import core
from tinycc.targets.esp32s3.vectors import LANES, aligned_to, emit
from tinycc.targets.esp32s3.windows import Chunk, Route, Windows, folds
from tinycc.targets.machine import Builder
from tinycc.targets.tiling import channel_tiles

LEAST_LOOP_TAPS = 72
"""Fewer are unrolled. A loop takes five cycles to start, and the loop around it is then no longer free."""
LONGEST_PERIOD = 48


class Step(NamedTuple):
    fetch: Fetch
    parity: int
    """Which of the two registers of weights its first tap uses."""
    carries: bool
    """Whether a carry comes before it."""


def convolution_kernels(layer: Contraction, scaling: Scaling) -> Iterator[Kernel]:
    channels = len(layer.weights)
    outputs, inputs = channels // layer.groups, layer.weights.shape[3]
    if layer.groups > 1 and channels > LANES and outputs % LANES and LANES % outputs:
        return  # The groups would not lie alike in every vector.
    image = Image.of(layer.window, layer.input_shape, layer.output_shape)
    starts = channel_tiles(channels, LANES)[:, 0] // outputs * inputs
    layout = Layout.whole_rows(layer.node, image, aligned_to(*starts.tolist()))
    for fold in folds(channels, image.across.outputs):
        yield from _kernels(layer, scaling, Windows(layer.node, image, channels, layout, fold, (outputs, inputs)))


def _kernels(layer: Contraction, scaling: Scaling, windows: Windows) -> Iterator[Kernel]:
    offsets, weights = _lane_weights(layer, windows)
    starts, sizes = _pieces(offsets)
    ends = list(accumulate(sizes))
    own = reach = Reach.of(weights.transpose(0, 2, 1).reshape(-1, len(offsets)), ends)
    is_safe = scaling.is_safe(own, windows.lanes.ravel())
    if layer.is_replaceable:  # The code is for the weights that are allowed for, and these must then suit it.
        reach = Reach.of(np.full((1, len(offsets)), -(layer.allowed_magnitude // layer.reduction)), ends)
    carry_shift = 0 if is_safe and (reach is own or reach.fits) else reach.carry_shift()
    if carry_shift is None or not (requantizer := scaling.requantizer(carry_shift)):
        return
    route, segment = windows.route(starts, sizes), reach.segment_pieces(carry_shift) if carry_shift else len(sizes)
    if carry_shift and not (own.fits_segments(segment, carry_shift) and (own.carry_shift() or np.inf) <= carry_shift):
        return
    routine = _routine(route, carry_shift, segment)
    masks = [constant("carry_masks", carry_masks(carry_shift), LANES)] if carry_shift else []

    def multiply(chunk: Chunk, own: Expr) -> Body:
        return route.call(routine, chunk, chunk.slots, own, *masks)

    encoding = "16 channels in vector lanes" + (", with carries" if carry_shift else "")
    yield from weighted_kernels("convolution", encoding, windows, requantizer, weights, multiply)


def _lane_weights(layer: Contraction, windows: Windows) -> tuple[Array, Array]:
    """The offsets of the bytes that a group reads, and [group, offset, lane] their weights.

    Lanes that belong to different pixels or groups of the layer read different bytes, and have zeros for the rest.
    """
    (outputs, inputs), layout, lanes = windows.groups_of, windows.layout, windows.lanes
    taps = np.add.outer(layout.tap_offsets(windows.image), np.arange(inputs)).ravel()
    pixels = np.arange(LANES) // (LANES // windows.fold)
    starts = pixels * windows.image.across.stride * layout.pixel + lanes[0] // outputs * inputs
    offsets = np.unique(np.add.outer(np.unique(starts), taps))
    weights, flat = np.zeros((len(lanes), len(offsets), LANES), np.int8), layer.weights.reshape(len(layer.weights), -1)
    for lane, start in enumerate(starts):
        weights[:, np.searchsorted(offsets, start + taps), lane] = flat[lanes[:, lane]]
    return offsets, weights


def _pieces(offsets: Array) -> tuple[list[int], list[int]]:
    """The starts and the sizes of the vectors in which those bytes are loaded."""
    runs = np.split(offsets, np.flatnonzero(np.diff(offsets) > 1) + 1)
    pieces = [(int(run[at]), min(len(run) - at, LANES)) for run in runs for at in range(0, len(run), LANES)]
    return [start for start, _ in pieces], [size for _, size in pieces]


@cache
def _routine(route: Route, carry_shift: int, segment: int) -> Assembly:
    masks = "const int8_t *masks, " if carry_shift else ""
    asm = Builder(core(), f"void *slots, const int8_t *weights, {masks}{route.parameters}", may_alias=bool(carry_shift))
    taps = [0, *accumulate(fetch.piece.size for fetch in route.window)]
    steps = [Step(x, taps[index] % 2, index > 0 and index % segment == 0) for index, x in enumerate(route.window)]
    if carry_shift:
        asm("ee.vld.128.ip q_keep, masks, 16", "ee.vld.128.ip q_keep_tails, masks, 0")
    for _ in route.pixels(asm):
        # The last two loads of weights run on into the constants behind them.
        asm("mov tap, weights", "ee.vld.128.ip q_weights0, tap, 16", "ee.vld.128.ip q_weights1, tap, 16")
        asm("ee.zero.qacc", *(["ee.zero.q q_carries"] if carry_shift else []))
        _rolled(asm, steps, carry_shift)
        asm(*transfer("st", "slots"), *(store_carries("slots") if carry_shift else []))
    return asm.finish("multiply", f"Sums {taps[-1]} products in each of 16 lanes, into a slot for each pixel.")


def _rolled(asm: Builder, steps: Sequence[Step], carry_shift: int) -> None:
    """The steps in order, with a loop wherever they repeat."""
    while steps:
        period, times = _repetition(steps)
        if times > 1 and sum(x.fetch.piece.size for x in steps[: period * times]) >= LEAST_LOOP_TAPS:
            # With two pieces in a trip, the second is loaded while the first is multiplied.
            for _ in asm.repeat(times, 2 if period == 1 else 1):
                _rolled(asm, steps[:period], carry_shift)
            steps = steps[period * times :]
            continue
        ((piece, onward), parity, carries), steps = steps[0], steps[1:]
        asm(*carry("slots", carry_shift) if carries else [])
        emit(asm, piece.load("q_x", "pixel", onward))
        for lane in range(piece.size):
            weights = f"q_weights{(parity + lane) % 2}"
            asm(f"ee.vsmulas.s8.qacc.ld.incp {weights}, tap, {weights}, q_x, {lane}")


def _repetition(steps: Sequence[Step]) -> tuple[int, int]:
    """The period, and the number of times, that spare the most steps at the start."""
    best = (1, 1)
    for period in range(1, min(len(steps) // 2, LONGEST_PERIOD) + 1):
        times = 1
        while steps[times * period : (times + 1) * period] == steps[:period]:
            times += 1
        if period * (times - 1) > best[0] * (best[1] - 1):
            best = (period, times)
    return best

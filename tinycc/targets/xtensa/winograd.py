"""Convolutions three rows tall by Winograd's F(4, 3): four rows of output from six sums in place of twelve.

Inputs and weights are transformed down the window, at the points 1, -1, 2, -2, 0 and infinity, in that order. All
factors are whole numbers, so the outputs are exactly `SCALE` times the direct sums. Both transforms work on two
halfwords to a register.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.targets.kernel import Kernel
from tinycc.targets.tiling import ceil_divide
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.convolution import dot_product
from tinycc.targets.xtensa.epilogue import Epilogue
from tinycc.targets.xtensa.geometry import Axis
from tinycc.targets.xtensa.instructions import advance, offset
from tinycc.targets.xtensa.loops import Lines, countdown, repeated
from tinycc.targets.xtensa.plan import Plan
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.streams import WORD, multiply, streamed
from tinycc.targets.xtensa.strips import Strips

TILE, POINTS = 4, 6
SCALE = 24 * 16
"""The transforms' common denominator, times what the weights are widened by."""

LEAST_CHANNELS, LONGEST_SUM, LONGEST_UNROLLED = 8, 500, 48

RECORD, STRIP, COLUMNS, STRIPS = range(0, 4 * WORD, WORD)
"""Places in the frame."""


def _places(base: str, stride: int) -> tuple[list[str], list[str], list[tuple[str, int]]]:
    """For six arrays `stride` bytes apart: code that sets pointers to reach them, those pointers, and each start."""
    served = min((1020 - 4) // stride + 1, POINTS)
    pointers = [base, *(f"{base}{number}" for number in range(1, ceil_divide(POINTS, served)))]
    setup = [line for number, name in enumerate(pointers) for line in offset(name, base, number * served * stride)]
    return setup, pointers, [(pointers[point // served], point % served * stride) for point in range(POINTS)]


@cache
def _input_transform(run: int) -> Function:
    """Adding 0x8000 keeps the low half's sign out of the high half, and an exclusive or takes it away again."""
    setup, pointers, places = _places("staged", 2 * run)

    def keep(point: int, name: str) -> list[str]:
        return [f"xor {name}, {name}, lift", f"s32i {name}, {places[point][0]}, {places[point][1]}"]

    pair = [
        *(f"l32i d{row}, {places[row][0]}, {places[row][1]}" for row in (2, 4, 1, 3, 0, 5)),
        *("subx4 even, d2, d4", "subx4 odd, d1, d3", "sub d4, d4, d2", "sub d1, d1, d3", "sub d0, d0, d2"),
        *("add d2, even, odd", "addx4 d2, d2, lift", *keep(0, "d2")),
        *("sub even, even, odd", "addx4 even, even, lift", *keep(1, "even")),
        *("addx4 d0, d0, d4", "addx2 d0, d0, d0", "addx2 d0, d0, lift", *keep(4, "d0")),
        *("sub d5, d5, d3", "addx4 d5, d1, d5", "addx2 d5, d5, d5", "addx8 d5, d5, lift", *keep(5, "d5")),
        *("add d4, d4, lift", "addx2 d1, d1, d4", "subx2 d4, d4, d1", *keep(2, "d4"), *keep(3, "d1")),
        *(line for pointer in pointers for line in advance(pointer, 4)),
    ]
    column = [*repeated(run // 2, pair), *(line for name in pointers for line in advance(name, 2 * run * (POINTS - 1)))]
    body: Lines = ["mov lift, =32768", *setup, countdown("count", column, lambda counts: counts["count"])]
    return Function("winograd_inputs", "int16_t *staged, int count", f"Transforms columns of {POINTS} by {run}.", body)


def _weight_transform(length: int, start: int) -> Lines:
    """From unsigned bytes, for six sums of `length` products. A high half carries spare ones that absorb any borrow."""
    setup, pointers, places = _places("to", 2 * length)

    def pair(number: int, shift: str) -> list[str]:
        def keep(point: int, name: str) -> list[str]:
            return [f"and sum, {name}, clean", f"s32i sum, {places[point][0]}, {places[point][1] + 4 * number}"]

        return [
            *(f"l32i g{row}, record, {start + 4 * row}" for row in range(3)),
            *(f"{shift} g{row}, g{row}, 4" for row in range(3)),
            *(f"and g{row}, g{row}, bytes" for row in range(3)),
            *(f"sub g{row}, g{row}, middle" for row in range(3)),
            *keep(4, "g0"),
            *keep(5, "g2"),
            *("add outer, g0, g2", "add sum, outer, g1", *keep(0, "sum"), "sub sum, outer, g1", *keep(1, "sum")),
            *("addx4 outer, g2, g0", "addx2 g1, g1, outer", *keep(2, "g1"), "subx2 sum, outer, g1", *keep(3, "sum")),
        ]

    constants = [f"mov clean, ={0xFFF0FFFF}", f"mov bytes, ={0x0FF00FF0}", f"mov middle, ={0x07FF0800}"]
    four = [*pair(0, "srli"), *pair(1, "slli"), *advance("record", 12), *(f"addi {x}, {x}, 8" for x in pointers)]
    back = [line for name in pointers for line in advance(name, -2 * length)]
    return [*constants, *setup, *repeated(length // 4, four), *back, *_chained(places)]


def _chained(places: list[tuple[str, int]]) -> list[str]:
    """Each sum's weights are turned by one, so its last comes first. That moves on, to just before the next sum's."""
    loads, stores = [], []
    for point, place in enumerate(places):
        loads += [*offset("at", *place), f"l16ui end{point}, at, 0"]
        stores += [*offset("at", *place), f"s16i end{(point - 1) % POINTS}, at, 0"]
    return loads + stores


def _tile(sums: list[Lines], epilogue: Epilogue, row_bytes: int) -> Lines:
    """The sums follow one another in the accumulator, and the outputs come from differences of its readings.

    Rows past the chunk's end are stored at its `last` output, before that is.
    """
    outputs, recall, stores = ("even", "second", "third", "odd"), [], []
    if not epilogue.affine:  # There are too few registers to keep its constants.
        recall = [f"l32i constants, a1, {RECORD}", f"l32i next, constants, {WORD * epilogue.fields.index('bias')}"]
        stores = [f"mov inverse, ={pow(3, -1, 1 << 32)}", *epilogue.load("constants", "above", "below")]
        stores += [f"mull {name}, {name}, inverse" for name in outputs]
    for row in range(TILE)[::-1]:
        *steps, store = epilogue.finish("rounding" if row else "y", 0, outputs[row])
        place = [*offset("rounding", "y", row * row_bytes), "minu rounding, rounding, last"]
        stores += [*steps, *place * bool(row), store]
    after = [
        ["rsr odd, acclo"],
        ["rsr even, acclo", "subx2 odd, odd, even"],
        ["rsr second, acclo", "sub second, second, even"],
        ["rsr third, acclo", "sub third, third, even", "subx2 second, second, third", "addx4 third, third, even"],
        ["rsr even, acclo", "addx8 fourth, second, odd", "wsr fourth, acclo", "addx2 second, second, odd"],
        ["rsr odd, acclo", f"wsr {'next' if recall else 'bias'}, acclo", *stores],
    ]
    before = [[], [], [], [], recall[:1], recall[1:]]
    return [line for parts in zip(before, sums, after, strict=True) for part in parts for line in part]


@cache
def _sweep(run: int, across: Axis, width: int, channels: int, epilogue: Epilogue) -> tuple[Function, int]:
    """With its reach. In a layer one pixel wide, the strips take the place of the columns."""
    length, column, row_bytes = across.size * run, POINTS * run, width * channels
    pitch, below = across.span(width) * column, -2 * POINTS * length
    taps = [tap * across.dilation * column + index for tap in range(across.size) for index in range(run)]
    positions = [point * run + position for point in range(POINTS) for position in taps]
    inputs, x = streamed("x", ("m0", "m1"), positions, (pitch if width == 1 else across.stride * column) // 2)
    weights, w = streamed("w", ("m2", "m3"), [(index + 1) % len(x) for index in range(len(x))], 0)
    products = list(map(multiply, x, w))
    sums = [dot_product(products[first : first + length], LONGEST_UNROLLED) for first in range(0, len(x), length)]
    tile = [*_tile(sums, epilogue, row_bytes), *advance("y", channels * (TILE if width == 1 else 1))]
    body: Lines = [
        *("addi last, height, -1", f"mull last, last, ={width}", "add last, last, count", "addi last, last, -1"),
        *(f"mull last, last, ={channels}", "add last, last, y", "addi height, height, 3", "srli height, height, 2"),
        *epilogue.load("record", *([] if epilogue.affine else ["bias", "factor", "shift"])),
        *epilogue.start(),
        f"s32i record, a1, {RECORD}",
        *[f"s32i staged, a1, {STRIP}", f"s32i count, a1, {COLUMNS}", f"s32i height, a1, {STRIPS}"] * (width > 1),
        *offset("to", "staged", below),
        *_weight_transform(length, WORD * len(epilogue.fields)),
    ]
    if width == 1:
        primed = [*weights.prime("staged", below), *inputs.prime("staged")]
        body = [*body, *primed, countdown("height", tile, lambda counts: counts["lines"])]
    else:
        strip: Lines = [
            *(f"l32i strip, a1, {STRIP}", f"l32i left, a1, {COLUMNS}", *inputs.prime("strip")),
            *(*advance("strip", 2 * pitch), f"s32i strip, a1, {STRIP}"),
            countdown("left", tile, lambda counts: counts["count"]),
            *(f"l32i strips, a1, {STRIPS}", *advance("y", (TILE - 1) * row_bytes)),
            *("addi fewer, strips, -1", f"s32i fewer, a1, {STRIPS}"),
        ]
        primed = [f"l32i base, a1, {STRIP}", *weights.prime("base", below)]
        body = [*body, *primed, countdown("strips", strip, lambda counts: counts["lines"])]
    parameters = "int8_t *y, int16_t *staged, const uint32_t *record, int count, int height"
    summary = f"One channel, {TILE} rows from {POINTS} sums of {length}. Inputs are in m0 and m1, weights in m2 and m3."
    return Function("winograd", parameters, summary, body, frame_bytes=STRIPS + WORD), WORD * inputs.reach


def winograd_kernels(direct: Requantizer) -> Iterator[Kernel]:
    layer = direct.layer
    (channels, height, width, run), (rows, columns, _) = layer.weights.shape, layer.output_shape
    down, across = Axis.both(layer)
    is_int8 = layer.output.dtype == DType.INT8
    fits = (height, down.stride, down.dilation) == (3, 1, 1) and run % 4 == 0 and width * run <= LONGEST_SUM
    pays = rows > 2 and channels // layer.groups >= LEAST_CHANNELS and width * run >= LEAST_CHANNELS
    if not (is_int8 and fits and pays and (found := Requantizer.narrow(layer, SCALE))):
        return
    strips = Strips(layer, replace(down, size=POINTS, stride=TILE), across, layer.input_shape[2], columns, tile=TILE)

    def weights() -> Array:
        """Unsigned, and the window's three rows take turns by words."""
        sums = found.weights[..., strips.staging.order].reshape(channels, 3, -1).astype(np.uint8) ^ 128
        return np.roll(sums, 1, axis=2).reshape(channels, 3, -1, 4).swapaxes(1, 2).reshape(channels, -1)

    function, reach = _sweep(run, across, columns, channels, found.epilogue)
    if function.spare_registers >= 0:
        below, transform = 2 * POINTS * width * run, _input_transform(run)
        plan = Plan("MAC16 Winograd", strips, found, weights, layer.reduction, below, function, reach, transform)
        yield from map(plan.kernel, strips.chunks())

"""A dense layer on one vector, an output at a time in ACCX. It wastes no lanes where there are few outputs."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tinycc.compiler.fixed_point import can_overflow
from tinycc.compiler.types import Array
from tinycc.kernel.band import (
    CHANNEL,
    CHANNELS,
    ROW,
    ROWS,
    accumulators,
    constant,
    operand,
    packed_constant,
    result,
    scratch,
)
from tinycc.kernel.build import Body, assign, call, function, loop, stage, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr, Operand, Var
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import INT8, INT32
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.arithmetic.requantization import Sums
from tinycc.targets.arithmetic.requantization.problem import shared
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.esp32s3.guard import PIE_GUARD
from tinycc.targets.esp32s3.odd_channels import layer_number, requantized
from tinycc.targets.esp32s3.table import core
from tinycc.targets.esp32s3.vectors import LANES, PRICES, Item, Load, emit
from tinycc.targets.machine import Builder
from tinycc.targets.tiling import ceil_divide

MOST_UNROLLED = 8
OUTPUTS_AT_ONCE = 32
MOST_PRODUCTS = (1 << 17) - 1
"""Their sum fits the word of ACCX that is read."""


def dense_kernels(layer: Contraction, sums: Sums) -> Iterator[Kernel]:
    if sums.rounds_once or can_overflow(sums.reach, sums.multipliers) or layer.reduction > MOST_PRODUCTS:
        return
    node, outputs, vectors = layer.node, len(layer.weights), ceil_divide(layer.reduction, LANES)
    x, y, pitch = operand(node, 0, LANES), result(node), vectors * LANES

    def pack() -> Array:
        return np.pad(layer.weights.reshape(outputs, -1), ((0, 0), (0, pitch - layer.reduction))).ravel()

    weights = packed_constant("weights", INT8, outputs * pitch, pack, LANES)

    def finish(totals: Expr, first: Operand, count: Operand) -> Body:
        index = Var("output")
        arrays = zip(("bias", "mantissa", "shift"), (sums.missing, *sums.multipliers), strict=True)
        bias, mantissa, shift = (_of_channel(sums, name, np.asarray(x), index + first) for name, x in arrays)
        zero_point = layer_number(sums, "zero_point", sums.zero_point)
        value = requantized(totals[index] + bias, mantissa, shift, zero_point, sums.bounds)
        return loop(index, count, assign(y[index + first], value.cast(y.type.pointee)))

    def kernel(encoding: str, *body: Body) -> Kernel:
        driver = function("dense", "Sums 16 products at a time for each output.", *body)
        return Kernel.of(driver, node, PRICES, encoding, guard=PIE_GUARD, channel_multiple=1)

    unroll = max(count for count in range(1, MOST_UNROLLED + 1) if vectors % count == 0)
    totals, first, count = scratch(4 * min(outputs, OUTPUTS_AT_ONCE)).viewed_as(INT32), Var("first"), Var("count")
    own = (weights + first * pitch).span(count * pitch)
    each = stage(totals, 0, count), call(_adder(unroll), totals, x, own, vectors // unroll, count, pitch)
    body = chunked(first, count, CHANNEL + CHANNELS, OUTPUTS_AT_ONCE, each, finish(totals, first, count), first=CHANNEL)
    yield kernel("dot products of vectors", body)

    rows = layer.banding.rows
    if rows > 1 and (length := layer.reduction // rows) % LANES == 0:
        totals, own = accumulators(4 * outputs).viewed_as(INT32), weights + CHANNEL * pitch + ROW * length
        yield kernel(
            "dot products of vectors, as the input comes",
            when(ROW.equals(0), stage(totals, 0, CHANNELS)),
            call(_adder(length // LANES), totals, x, own.span(CHANNELS * ROWS * length), ROWS, CHANNELS, pitch),
            when((ROW + ROWS).equals(rows), finish(totals, CHANNEL, CHANNELS)),
        )


def _of_channel(sums: Sums, name: str, values: Array, channel: Expr) -> Operand:
    if not sums.is_replaceable and (value := shared(values)) is not None:
        return value
    return constant(name, values.astype(np.int8 if name == "shift" else np.int32))[channel]


@cache
def _adder(unroll: int) -> Assembly:
    parameters = "int32_t *sums, const int8_t *x, const int8_t *weights, int trips, int outputs, int pitch"
    asm, items = Builder(core(), parameters), list[Item]()
    for index in range(unroll):
        items += [Load(f"q_x{index}", "input"), Load(f"q_weights{index}", "tap")]
        items.append(f"ee.vmulas.s8.accx q_x{index}, q_weights{index}")
    for _ in asm.count_down("outputs"):
        asm("mov input, x", "mov tap, weights", "mov left, trips", "ee.zero.accx")
        for _ in asm.count_down("left", "trips"):
            emit(asm, items)
        asm("l32i sum, sums, 0", "add weights, weights, pitch", "rur.accx_0 part", "add sum, sum, part")
        asm("s32i sum, sums, 0", "addi sums, sums, 4")
    return asm.finish("dot_products", f"Adds `trips` times {unroll * LANES} products to each of `outputs` sums.")

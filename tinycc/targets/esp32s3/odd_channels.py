"""Requantizing in C, by TFLM's own steps, for the few channels that the vector routine cannot get right."""

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel.band import constant
from tinycc.kernel.build import Body, assign, call, function, let, loop, when
from tinycc.kernel.expressions import Expr, Operand, Var, apply, clamp
from tinycc.kernel.operators import FIXED_POINT_HEADER, Operator
from tinycc.kernel.statements import Function
from tinycc.kernel.types import HALFWORD, INT8, INT32, UINT32
from tinycc.targets.arithmetic.requantization import Sums
from tinycc.targets.esp32s3.accumulator import LANE_BITS, place_of, slot_bytes
from tinycc.targets.esp32s3.vectors import LANES
from tinycc.targets.esp32s3.windows import GROUP, Chunk, Windows

RESCALE = Operator("tinycc_rescale({0}, {1}, {2})", 14, FIXED_POINT_HEADER)
RECORD_WORDS = 9


def layer_number(sums: Sums, name: str, value: int) -> Operand:
    """It is part of the code, unless the layer's numbers may be replaced."""
    return constant(name, np.array([value], np.int32))[0] if sums.is_replaceable else value


def requantized(total: Expr, mantissa: Operand, shift: Operand, zero_point: Operand, bounds: tuple[int, int]) -> Expr:
    return clamp(apply(RESCALE, total, mantissa, shift), bounds[0] - zero_point, bounds[1] - zero_point) + zero_point


def redo_channels(sums: Sums, is_odd: Array, carry_shift: int, windows: Windows, chunk: Chunk) -> Body:
    """Writes over the outputs of those in the chunk's group."""
    channels, records = windows.lanes[:, : windows.output.size], []
    for group, lane in np.argwhere(is_odd[channels]).tolist():
        own = sums.of_channels(channels[group, lane])
        records.append([group * LANES, lane, *place_of(lane), own.missing, *own.multipliers])
    if not (room := channels.size if sums.is_replaceable else len(records)):
        return None
    table, at = constant("odd_channels", np.resize(np.array(records, np.int32), room * RECORD_WORDS)), Var("odd")
    zero_point = layer_number(sums, "zero_point", sums.zero_point)
    callee, step = _lane_requantizer(carry_shift, zero_point, sums.bounds), windows.step
    redo = call(callee, record=table + at, out=chunk.y, slots=chunk.slots, count=chunk.pixels, step=step)
    if_here = when(table[at].equals(GROUP), redo, likelihood=1 / len(channels))
    return loop(at, layer_number(sums, "odd_words", len(records) * RECORD_WORDS), if_here, step=RECORD_WORDS)


def _lane_requantizer(carry_shift: int, zero_point: Operand, bounds: tuple[int, int]) -> Function:
    record, out, slots = Var("record", INT32.pointer()), Var("out", INT8.pointer(True)), Var("slots", INT8.pointer())
    pixel, slot, total = Var("pixel"), Var("slot", INT8.pointer()), Var("sum", INT32)
    _, lane, low, high, bit, carries, bias, mantissa, shift = (record[index] for index in range(RECORD_WORDS))
    halves = slot.viewed_as(HALFWORD)
    word = halves[low].cast(UINT32) | halves[high].cast(UINT32) << 16
    value = (word << 32 - LANE_BITS - bit).cast(INT32) >> 32 - LANE_BITS
    if carry_shift:
        value += slot[carries] * (1 << carry_shift)
    output = requantized(total, mantissa, shift, zero_point, bounds).cast(INT8)
    each = let(slot, slots + pixel * slot_bytes(carry_shift)), let(total, value + bias)
    body = loop(pixel, Var("count"), each, assign(out[pixel * Var("step") + lane], output))
    return function("requantize_lane", "Requantizes one lane of `count` slots.", body)

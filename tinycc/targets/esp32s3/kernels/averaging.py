"""Means, sums and average pools, which multiply by ones to add up in QACC."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from tinycc.compiler.fixed_point import Multiplier, stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool, Reduce
from tinycc.compiler.types import Array
from tinycc.kernel.band import ROW, ROWS, accumulators, constant, operand, result
from tinycc.kernel.build import Body, call, function, loop, stage, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Var, minimum
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import INT8, INT32
from tinycc.targets.arithmetic.requantization import Sums
from tinycc.targets.esp32s3.accumulator import LEAST, RAW_BYTES, transfer
from tinycc.targets.esp32s3.guard import PIE_GUARD
from tinycc.targets.esp32s3.kernels.depthwise import lane_encoding, lane_routes, multiplier
from tinycc.targets.esp32s3.requantizer import Requantizer
from tinycc.targets.esp32s3.table import core
from tinycc.targets.esp32s3.vectors import LANES, PRICES, Piece, aligned_to, emit, repeated_byte, splat
from tinycc.targets.esp32s3.windows import Chunk, Route, Windows
from tinycc.targets.machine import Builder
from tinycc.targets.tiling import ceil_divide

MOST_SUMMED = -LEAST // 128


@dataclass(frozen=True)
class Averages(Sums):
    """A pool divides, and rounds halves away from zero. The multiplier only gives the slope."""

    count: int = 1

    @classmethod
    def of_pool(cls, node: Node, op: Pool, count: int) -> "Averages":
        slope, bounds = Multiplier.of(np.array([(1 - 2**-30) / count])), stored_bounds(op.clamp, node.output.type)
        return cls(np.array([-128 * count]), np.array([127 * count]), slope, 0, bounds, count=count)

    def outputs(self, sums: Array) -> Array:
        return np.asarray(np.clip(np.sign(sums) * ((abs(sums) + self.count // 2) // self.count), *self.bounds))

    @cached_property
    def thresholds(self) -> Array:
        levels, half = np.arange(self.bounds[0], self.bounds[1]) + 1, self.count // 2
        return np.where(levels > 0, levels * self.count - half, (levels - 1) * self.count + half + 1)[None]


def _sums_of_reduce(node: Node, op: Reduce, count: int) -> Sums:
    output, missing = node.output.type, -node.inputs[0].type.zero_point * count
    least, greatest = (np.array([bound * count + missing]) for bound in (-128, 127))
    multipliers = Multiplier(*(np.array([field]) for field in op.multiplier(node.signature)))
    return Sums(least, greatest, multipliers, output.zero_point, (-128, 127), missing=missing)


def average_pool_kernels(node: Node, op: Pool) -> Iterator[Kernel]:
    """Padding is not counted, so a padded pool's windows would need divisors of their own."""
    taps = op.window.size[0] * op.window.size[1]
    if op.window.is_padded or not (requantizer := Requantizer.uniform(Averages.of_pool(node, op, taps))):
        return
    for windows, route in lane_routes(node, op.window):

        def work(chunk: Chunk, windows: Windows = windows, route: Route = route) -> Body:
            ones = constant("ones", np.ones(taps * LANES, np.int8), LANES)
            finish = requantizer.requantize(chunk.y, chunk.slots, chunk.pixels, windows.step, windows.output)
            return route.call(multiplier(route), chunk, chunk.slots, ones), finish

        yield from windows.kernels("average_pool", lane_encoding(windows), work, 0, RAW_BYTES)


def summing_kernels(node: Node, op: Pool | Reduce) -> Iterator[Kernel]:
    """Over all the pixels. Each group of 16 channels has a slot that lasts from band to band."""
    shape, channels, rows = node.inputs[0].type.shape, node.output.type.size, op.banding(node.signature).rows
    count = node.inputs[0].type.size // channels
    if not shape[-1:] == node.output.type.shape[-1:] == (channels,) or count > MOST_SUMMED:
        return
    sums = Averages.of_pool(node, op, count) if isinstance(op, Pool) else _sums_of_reduce(node, op, count)
    if not (requantizer := Requantizer.uniform(sums)):
        return
    groups, piece = ceil_divide(channels, LANES), Piece(min(channels, LANES), aligned_to(channels))
    x, y, group = operand(node, 0, LANES), result(node, LANES), Var("group")
    slots, last = accumulators(groups * RAW_BYTES, LANES).viewed_as(INT8), channels - piece.size
    first = minimum(group * LANES, last) if channels % LANES else group * LANES
    whole, finish = channels // LANES, []
    if whole:
        finish.append(requantizer.requantize(y, slots, whole, LANES, piece))
    if whole < groups:
        finish.append(requantizer.requantize(y + last, slots + whole * RAW_BYTES, 1, LANES, piece))
    driver = function(
        "sum_pixels",
        "Adds up the pixels, 16 channels at a time, and scales the sums after the last row.",
        when(ROW.equals(0), stage(slots.viewed_as(INT32), 0, groups * RAW_BYTES // 4)),
        loop(
            group, groups, call(_adder(piece, channels), slots + group * RAW_BYTES, x + first, ROWS * (count // rows))
        ),
        when((ROW + ROWS).equals(rows), finish),
    )
    yield Kernel.of(driver, node, PRICES, "sums in vector lanes", guard=PIE_GUARD)


@cache
def _adder(piece: Piece, step: int) -> Assembly:
    asm = Builder(core(), "void *slot, const int8_t *x, int count")
    splat(asm, "q_ones", repeated_byte(1))
    asm.add("x", "x", piece.lead)
    asm(*transfer("ld", "slot", 0))
    for _ in asm.count_down("count"):
        emit(asm, [*piece.load("q_x", "x", step + piece.lead), "ee.vmulas.s8.qacc q_x, q_ones"])
    asm(*transfer("st", "slot"))
    return asm.finish("add_up", f"Adds {piece.size} channels of `count` pixels to a slot.")

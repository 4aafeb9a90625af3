"""The innermost loop of convolutions and dense layers: a tile of accumulators that stay in registers."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tinycc.codegen.plain.weighted.accumulation import Accumulation
from tinycc.codegen.plain.weighted.streams import WeightStream, fields_per_cycle
from tinycc.codegen.plain.windows import FIRST_CHANNEL
from tinycc.compiler.types import Array
from tinycc.kernel.analysis import LOOP_OPERATIONS, OPERATION_BYTES
from tinycc.kernel.build import Body, add_to, let, scope, walk
from tinycc.kernel.expressions import Buffer, Expr, Var
from tinycc.kernel.types import Type
from tinycc.targets.tiling import cut

TILE_CHANNELS = 4
SPILLING = 1.3
"""Measured: chips with 16 registers cannot quite hold a tile of several channels, and its pointers."""


def over_tiles(count: int, cost: Callable[[int], float], width: int = TILE_CHANNELS) -> float:
    """The sum of `cost` over the tiles that cover `count` channels."""
    return sum(times * cost(each) for times, each in cut(count, width))


def written_tiles(count: int, width: int = TILE_CHANNELS) -> set[int]:
    """The widths of tile that have code of their own."""
    return {each for _, each in cut(count, width)}


def weights_by_tile(weights: Array, stream: WeightStream, groups: int = 1, width: int = TILE_CHANNELS) -> Buffer:
    """[outputs, runs, inputs] in the order that tiles read: a tile's weights for each input in turn.

    Each run starts a new byte.
    """
    outputs, runs, inputs = weights.shape
    rows = weights.reshape(groups, -1, runs, inputs)
    whole = rows.shape[1] - rows.shape[1] % width

    def pack(part: Array) -> Array:
        tiles = part.reshape(groups, -1, min(part.shape[1], width), runs, inputs)
        return stream.coding.pack(np.moveaxis(tiles, 2, -1).reshape(*tiles.shape[:2], runs, -1)).reshape(groups, -1)

    length = groups * runs * over_tiles(outputs // groups, lambda count: stream.length(inputs * count), width)
    parts = [part for part in (rows[:, :whole], rows[:, whole:]) if part.size]
    return stream.buffer(int(length), lambda: np.hstack(list(map(pack, parts))).ravel())


def input_pointer(accumulation: Accumulation, pixel: int = 0) -> Var:
    return Var(f"in{pixel}", Type.of(accumulation.layer.input.dtype).pointer())


def multiply_add(
    accumulation: Accumulation, inputs: Sequence[Expr], weights: Sequence[Expr], first: Expr = FIRST_CHANNEL
) -> Body:
    """One input of each pixel times one stored weight of each channel from `first`."""
    values = [Var(f"value{pixel}", accumulation.factor_type) for pixel in range(len(inputs))]
    steps: list[Body] = [let(*pair) for pair in zip(values, inputs, strict=True)]
    for channel, stored in enumerate(weights):
        weight = Var(f"weight{channel}", accumulation.factor_type)
        steps.append(let(weight, accumulation.weight(stored, first + channel)))
        steps += (add_to(accumulation.accumulator(pixel, channel), x * weight) for pixel, x in enumerate(values))
    return scope(steps)


def multiply_add_cost(accumulation: Accumulation, stream: WeightStream, pixels: int, channels: int) -> float:
    return pixels * (1 + channels * accumulation.product_cost) + channels * (stream.cost + accumulation.weight_cost)


@dataclass(frozen=True)
class DenseTile:
    """Each pixel reads from its own `input_pointer`, or all from the first's if their inputs are `interleaved`."""

    accumulation: Accumulation
    stream: WeightStream
    pixels: int
    channels: int
    first: Expr = FIRST_CHANNEL
    interleaved: bool = False

    def multiply(self, run: int) -> Iterator[Body]:
        """Adds the products of the next `run` inputs, and moves past their weights."""
        count, weights = self._unrolling(run), self.stream.pointer
        if run >= 2 * count:
            steps = {weights: self.stream.length(count * self.channels)}
            if self.interleaved:
                steps[input_pointer(self.accumulation)] = count * self.pixels
            else:
                steps |= {input_pointer(self.accumulation, pixel): count for pixel in range(self.pixels)}
            yield walk(run // count, steps, map(self._step, range(count)))
            run %= count
        yield map(self._step, range(run)), add_to(weights, self.stream.length(run * self.channels))

    def cost(self, run: int) -> float:
        trip = LOOP_OPERATIONS + 1 + (1 if self.interleaved else self.pixels)
        return (SPILLING if self.channels > 1 else 1) * (run * self._step_cost + run // self._unrolling(run) * trip)

    def code_bytes(self, run: int) -> float:
        count = self._unrolling(run)
        outputs = self.pixels * self.channels * self.accumulation.output_cost
        return OPERATION_BYTES * (10 + (count + run % count) * self._step_cost + outputs)

    def _unrolling(self, run: int) -> int:
        """The inputs in one trip round the loop, whose weights must end on a whole byte."""
        cycle = fields_per_cycle(self.channels * self.stream.coding.bits)
        if run <= 4:
            return run
        if self.pixels > 1 and cycle == 1 and run % 6 == 3:
            return 3
        return min(math.lcm(cycle, 4 if self.pixels == 1 else 2), run)

    def _step(self, index: int) -> Body:
        if self.interleaved:
            inputs = [input_pointer(self.accumulation)[index * self.pixels + pixel] for pixel in range(self.pixels)]
        else:
            inputs = [input_pointer(self.accumulation, pixel)[index] for pixel in range(self.pixels)]
        weights = [self.stream.read(index * self.channels + channel) for channel in range(self.channels)]
        return multiply_add(self.accumulation, inputs, weights, self.first)

    @property
    def _step_cost(self) -> float:
        return multiply_add_cost(self.accumulation, self.stream, self.pixels, self.channels)

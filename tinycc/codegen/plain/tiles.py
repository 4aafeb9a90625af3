"""The innermost loop of convolutions and dense layers: a tile of sums that stay in registers."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tinycc.codegen.plain.arithmetic import Arithmetic
from tinycc.codegen.plain.source import LOOP_COST, linear
from tinycc.codegen.plain.streams import Values, fields_per_cycle
from tinycc.compiler.types import Array
from tinycc.targets.c_text import block, lines
from tinycc.targets.tiling import cut

TILE_CHANNELS = 4
SPILLING = 1.3
"""Measured: chips with 16 registers cannot quite hold a tile of several channels, and its pointers."""


def over_tiles(count: int, cost: Callable[[int], float], width: int = TILE_CHANNELS) -> float:
    """The sum of `cost` over the tiles that `tiled` writes."""
    return sum(times * cost(each) for times, each in cut(count, width))


def written_tiles(count: int, width: int = TILE_CHANNELS) -> set[int]:
    """The widths for which `tiled` writes code."""
    return {each for _, each in cut(count, width)}


def packed_by_tile(weights: Array, values: Values, groups: int = 1, width: int = TILE_CHANNELS) -> Array:
    """[outputs, runs, inputs] in the order that tiles read: a tile's weights for each input in turn."""
    rows = weights.reshape(groups, -1, *weights.shape[1:])
    whole = rows.shape[1] - rows.shape[1] % width

    def pack(part: Array) -> Array:
        tiles = part.reshape(groups, -1, min(part.shape[1], width), *weights.shape[1:])
        runs = np.moveaxis(tiles, 2, -1).reshape(*tiles.shape[:2], weights.shape[1], -1)
        return values.coding.pack(runs).reshape(groups, -1)

    return np.hstack([pack(part) for part in (rows[:, :whole], rows[:, whole:]) if part.size]).ravel()


def multiply_add(arithmetic: Arithmetic, inputs: list[str], weights: list[str], first: str) -> str:
    """One input of each pixel times one stored weight of each channel from `first`."""
    kind = arithmetic.factor_type
    statements = [f"const {kind} {', '.join(f'v{pixel} = {text}' for pixel, text in enumerate(inputs))};"]
    for channel, stored in enumerate(weights):
        products = " ".join(f"s{pixel}{channel} += v{pixel} * w{channel};" for pixel in range(len(inputs)))
        statements.append(f"const {kind} w{channel} = {arithmetic.weight(stored, linear(first, channel))}; {products}")
    return block("", statements)


def multiply_add_cost(arithmetic: Arithmetic, values: Values, pixels: int, channels: int) -> float:
    return pixels * (1 + channels * arithmetic.product_cost) + channels * (values.cost + arithmetic.weight_cost)


@dataclass(frozen=True)
class Tile:
    """Pixel `p` reads its inputs at `a{p}`, or all read at `a0` if their inputs are `interleaved`."""

    arithmetic: Arithmetic
    values: Values
    pixels: int
    channels: int
    first: str = "c"
    interleaved: bool = False

    def _unrolling(self, run: int) -> int:
        if run <= 4:
            return run
        cycle = fields_per_cycle(self.channels * self.values.coding.bits)
        return math.lcm(cycle, 4 if self.pixels == 1 else 3 if run % 2 and run % 3 == 0 and cycle == 1 else 2)

    def _steps(self, count: int) -> str:
        def step(index: int) -> str:
            pixels, channels = range(self.pixels), range(self.channels)
            inputs = [f"a0[{index * self.pixels + p}]" if self.interleaved else f"a{p}[{index}]" for p in pixels]
            weights = [self.values.read(index * self.channels + channel) for channel in channels]
            return multiply_add(self.arithmetic, inputs, weights, self.first)

        return lines(map(step, range(count)), f"w += {self.values.length(count * self.channels)};" * bool(count))

    def multiply(self, run: int) -> str:
        """Add the products of the next `run` inputs."""
        count = min(self._unrolling(run), run)
        if run < 2 * count:
            return self._steps(run)
        moves = [("a0", count * self.pixels)] if self.interleaved else [(f"a{p}", count) for p in range(self.pixels)]
        length = self.values.length(run // count * count * self.channels)
        head = f"for (const {self.values.type} *end = w + {length}; w != end;)"
        advance = " ".join(f"{pointer} += {step};" for pointer, step in moves)
        return lines(block(head, self._steps(count), advance), self._steps(run % count))

    def cost(self, run: int) -> float:
        trip = LOOP_COST + 1 + (1 if self.interleaved else self.pixels)
        step = multiply_add_cost(self.arithmetic, self.values, self.pixels, self.channels)
        return (SPILLING if self.channels > 1 else 1) * (run * step + run // self._unrolling(run) * trip)

    def code_bytes(self, run: int) -> float:
        count = min(self._unrolling(run), run)
        products = (count + run % count) * multiply_add_cost(self.arithmetic, self.values, self.pixels, self.channels)
        return 40 + 4 * (products + self.pixels * self.channels * self.arithmetic.output_cost)

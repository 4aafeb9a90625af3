"""One depthwise channel over a staged plane, with its weights in registers.

Every tap's load rides on a multiply, and the previous output's epilogue fills the time that those loads need. Taps
that hang over the sides are left out.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby

from tinycc.kernel.contract import c_type
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.epilogue import Epilogue
from tinycc.targets.xtensa.geometry import Axis
from tinycc.targets.xtensa.instructions import WORD
from tinycc.targets.xtensa.loops import Lines, countdown, fits_loop, loop, rolled
from tinycc.targets.xtensa.streams import Half, Stream, Visit, multiply
from tinycc.targets.xtensa.weights import widened, words_for

LONGEST_FUNCTION_BYTES = 2048
MOST_RESIDENT_PAIRS = 8


@dataclass(frozen=True)
class Plane:
    """The code for one channel of a plane. `width` counts outputs."""

    down: Axis
    across: Axis
    width: int
    channels: int
    epilogue: Epilogue

    @property
    def pairs(self) -> int:
        return words_for(self.down.size * self.across.size, 2)

    @cached_property
    def _row_pointers(self) -> bool:
        """With a pointer for each row of the window, three columns in a row take one step back and two forward."""
        return self.down.size <= (5 if self.across.size == 1 else 3)

    def _column(self, output: int, tap: int) -> int:
        return output * self.across.stride - self.across.pad + tap * self.across.dilation

    @cached_property
    def taps(self) -> list[list[tuple[int, int]]]:
        """For each output of a row, its taps in the order that they are multiplied."""
        window = [(row, column) for row in range(self.down.size) for column in range(self.across.size)]
        window.sort(key=lambda tap: tap[::-1] if self._row_pointers else tap)
        taps = [[tap for tap in window if 0 <= self._column(n, tap[1]) < self.across.length] for n in range(self.width)]
        # Each output starts in m0. After an odd number of taps m1 falls free first, so it gets the first load.
        return [own[1::-1] + own[2:] if len(taps[n - 1]) % 2 else own for n, own in enumerate(taps)]

    @cached_property
    def stream(self) -> Stream:
        pitch = self.down.dilation * self.across.length
        visits = [
            Visit(f"x{row * self._row_pointers}", row * pitch + self._column(output, column), f"m{index % 2}")
            for output, taps in enumerate(self.taps)
            for index, (row, column) in enumerate(taps)
        ]
        return Stream(visits, self.down.stride * self.across.length)

    def function(self, half: int, displaced: int) -> Function:
        """`displaced` pairs of weights have no address register: two go in m2 and m3, and the rest on the stack."""
        resident = max(self.pairs - displaced, 0)
        homes = [*(f"w{pair}" for pair in range(resident)), "m2", "m3"][: self.pairs]

        def keep(pair: int, name: str) -> list[str]:
            if pair >= len(homes):
                return [f"s32i {name}, a1, {WORD * (pair - len(homes))}"]
            return [f"wsr {name}, {homes[pair]}"] * (pair >= resident)

        setup = widened(self.epilogue, self.pairs, lambda pair: homes[pair] if pair < resident else "pair", keep)
        body = [
            *setup,
            *self.epilogue.load("record"),
            *self.stream.prime("plane"),
            *self._rows(self._sums(half, homes)),
        ]
        parameters = f"{c_type(self.epilogue.dtype)} *y, const int16_t *plane, const uint32_t *record, int rows"
        summary = (
            f"One channel, {self.down.size}x{self.across.size}, in rows of {self.width}. "
            f"Inputs are the {('low', 'high')[half]} halves of words that stream through m0 and m1."
        )
        return Function("depthwise", parameters, summary, body, WORD * (self.pairs - len(homes)))

    def _sums(self, half: int, homes: list[str]) -> list[list[str]]:
        loads = zip(self.stream.visits, self.stream.refills, strict=True)
        inputs = (Half(visit.register, half, refill) for visit, refill in loads)
        indices = [[row * self.across.size + column for row, column in taps] for taps in self.taps]
        return [_products(inputs, own, homes) for own in indices]

    def _rows(self, sums: list[list[str]]) -> Lines:
        """Each output is stored while the next is summed."""
        epilogue, exchange = self.epilogue, [*self.epilogue.take(), *self.epilogue.start()]
        alone = [*max(sums, key=len), *exchange, *epilogue.finish_each(1, self.channels, 1)[0]]
        group = 2 if fits_loop(2 * alone) else 1
        stores = epilogue.finish_each(self.width, self.channels, group)
        outputs = [[*sums[n], *stores[n - 1], *exchange] for n in range(self.width)]
        first, last = [*epilogue.start(), *sums[0], *exchange], stores[-1]
        if self.width == 1:
            return [*first, "addi rows, rows, -1", loop("rows", outputs[0], lambda counts: counts["rows"] - 1), *last]
        groups = [[line for output in outputs[n : n + group] for line in output] for n in range(1, self.width, group)]
        row = rolled(groups, least=0)
        return [*first, countdown("rows", row, lambda counts: counts["rows"], between=outputs[0]), *last]


def _products(inputs: Iterator[Half], weights: list[int], homes: list[str]) -> list[str]:
    """Pairs of weights that have no home come from the stack into two registers in turn, each as early as it can."""
    runs = [(pair, list(indices)) for pair, indices in groupby(weights, lambda index: index // 2)]
    homeless = [pair - len(homes) for pair, _ in runs if pair >= len(homes)]
    reloads = [f"l32i reloaded{turn % 2}, a1, {WORD * slot}" for turn, slot in enumerate(homeless)]
    products, turn = reloads[:2], 0
    for pair, indices in runs:
        name = homes[pair] if pair < len(homes) else f"reloaded{turn % 2}"
        products += [line for index in indices for line in multiply(next(inputs), Half(name, index % 2))]
        if pair >= len(homes):
            products += reloads[turn + 2 : turn + 3]
            turn += 1
    return products


@cache
def fitted_function(plane: Plane) -> tuple[int, Function] | None:
    """The fewest displaced weights that leave enough registers, and the function for the low halves."""
    displaced = max(plane.pairs - MOST_RESIDENT_PAIRS, 0)
    while any(plane.taps) and displaced <= plane.pairs:
        function = plane.function(0, displaced)
        if function.spare_registers >= 0:
            return (displaced, function) if function.code_bytes <= LONGEST_FUNCTION_BYTES else None
        displaced -= function.spare_registers
    return None


@cache
def high_function(plane: Plane, displaced: int) -> Function:
    return plane.function(1, displaced)

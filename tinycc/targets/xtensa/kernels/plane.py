"""One depthwise channel over a staged plane, with its weights in registers.

Every tap's load rides on a multiply, and the last output's epilogue fills the time that those loads need. With a
pointer for each row of the window, a 3x3 window reads columns 0, 1, 2 and then 1, 2, 3: each pointer takes one step
back and two forward, as LDDEC and LDINC do, and is never reset. Taps that hang over the sides are left out.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby

from tinycc.kernel.statements import Assembly
from tinycc.targets.drivers.geometry import Axis
from tinycc.targets.machine import Builder, OutOfRegisters
from tinycc.targets.tiling import ceil_divide
from tinycc.targets.xtensa.epilogue import Epilogue
from tinycc.targets.xtensa.machine import ESP32
from tinycc.targets.xtensa.routines import REMEMBERED_ROUTINES, builder
from tinycc.targets.xtensa.streams import Half, Stream, Visit, multiply
from tinycc.targets.xtensa.weights import widen_into_homes

LONGEST_ROUTINE_BYTES = 2048
MOST_RESIDENT_PAIRS = 6
TYPICAL_ROWS = 8
LONGEST_UNROLLED = 27


@dataclass(frozen=True)
class Plane:
    """Each word of a plane holds two channels of one pixel. Only the window and its stride matter of `down`."""

    down: Axis
    across: Axis
    channels: int
    epilogue: Epilogue

    @property
    def pairs(self) -> int:
        return ceil_divide(self.down.size * self.across.size, 2)

    @cached_property
    def _has_row_pointers(self) -> bool:
        return self.down.size <= (5 if self.across.size == 1 else 3)

    def _column(self, output: int, tap: int) -> int:
        return output * self.across.stride - self.across.pad + tap * self.across.dilation

    @cached_property
    def taps(self) -> list[list[tuple[int, int]]]:
        """For each output of a row, the row and column of its taps, in the order that they are multiplied."""
        window = [(row, column) for row in range(self.down.size) for column in range(self.across.size)]
        if self._has_row_pointers:
            window.sort(key=lambda tap: tap[::-1])
        outputs, length = range(self.across.outputs), self.across.length
        taps = [[tap for tap in window if 0 <= self._column(output, tap[1]) < length] for output in outputs]
        if self._has_row_pointers and self._column(1, 0) == self._column(0, self.across.size - 1):
            # A window starts with the column that the last one ended with, two of whose words are still loaded.
            return [own[: self.down.size][::-1] + own[self.down.size :] for own in taps]
        # Each output starts in m0. After an odd number of taps m1 falls free first, so it gets the first load.
        return [own[1::-1] + own[2:] if len(taps[n - 1]) % 2 else own for n, own in enumerate(taps)]

    @cached_property
    def stream(self) -> Stream:
        pitch = self.down.dilation * self.across.length
        visits = [
            Visit(f"x{row if self._has_row_pointers else 0}", row * pitch + self._column(output, column), f"m{n % 2}")
            for output, taps in enumerate(self.taps)
            for n, (row, column) in enumerate(taps)
        ]
        return Stream(visits, self.down.stride * self.across.length)

    @property
    def reach(self) -> int:
        """The words from its start that the last row of outputs reads."""
        return self.stream.reach(extra_loads=len(self.taps[0]) if len(self.taps) > 1 else 0)

    def routine(self, half: int, resident: int) -> Assembly:
        """`resident` pairs of weights have address registers. Two more go in m2 and m3, and the rest on the stack."""
        homes = [*(f"w{n}" for n in range(resident)), "m2", "m3", *(f"@w{n}" for n in range(self.pairs))][: self.pairs]
        epilogue = self.epilogue
        asm = builder(f"{epilogue.output_parameter}, const int16_t *plane, const uint32_t *record, int shift, int rows")
        asm("ssr shift")
        widen_into_homes(asm, epilogue, homes)
        epilogue.load(asm, "record")
        asm(*self.stream.prime("plane"))
        loads = zip(self.stream.visits, self.stream.refills, strict=True)
        inputs = (Half(visit.register, half, refill) for visit, refill in loads)
        indices = [[row * self.across.size + column for row, column in taps] for taps in self.taps]
        self._rows(asm, [_products(inputs, own, homes) for own in indices])
        size, halves = f"{self.down.size}x{self.across.size}", ("low", "high")[half]
        summary = (
            f"One channel, in rows of {self.across.outputs} outputs. "
            f"Inputs are the {halves} halves of words that stream through m0 and m1."
        )
        return asm.finish(f"depthwise_{size}_{halves}", summary)

    def _rows(self, asm: Builder, sums: list[list[str]]) -> None:
        """Each output is stored while the next is summed, so after the last one more is summed in vain.

        With one output to a row that would be a whole row, so then the last is stored by itself.
        """
        epilogue, stride = self.epilogue, self.channels * self.epilogue.dtype.itemsize
        exchange = [*epilogue.take(), *epilogue.start()]
        store = [*ESP32.add("y", "y", stride), *epilogue.rescale(), f"{epilogue.store} value, y, 0"]
        asm(*epilogue.start(), *sums[0], *exchange)
        asm.add("y", "y", -stride)
        skipped = 1 if len(sums) == 1 else 0
        asm.add("rows", "rows", -skipped)
        for _ in asm.count_down("rows", lambda given: given["rows"] - skipped, may_be_zero=bool(skipped)):
            for products, alike in groupby([*sums[1:], sums[0]]):
                count = len(list(alike))
                for _ in asm.repeat(count, count if count * len(products) <= LONGEST_UNROLLED else 1):
                    asm(*products, *store, *exchange)
        if skipped:
            asm(*store)


def _products(inputs: Iterator[Half], weights: list[int], homes: list[str]) -> list[str]:
    products = []
    for pair, indices in groupby(weights, lambda index: index // 2):
        name = homes[pair]
        if name[0] == "@":
            products.append(f"l32i reloaded, a1, {name}")
            name = "reloaded"
        products += [line for index in indices for line in multiply(next(inputs), Half(name, index % 2))]
    return products


@lru_cache(REMEMBERED_ROUTINES)
def plane_routines(plane: Plane, halves: int) -> list[Assembly]:
    """For the low halves and then the high, or none.

    Where not all the weights fit in registers, it is best to keep few there. Reloading the others fills the waits for
    the inputs, as long as there are spare registers to load them into early.
    """
    if not any(plane.taps):
        return []
    lows: dict[int, Assembly] = {}
    all_resident = max(plane.pairs - 2, 0)
    for resident in [all_resident, 3, 1] if all_resident <= MOST_RESIDENT_PAIRS else [3, 1]:
        if all_resident not in lows and resident <= all_resident:
            with suppress(OutOfRegisters):
                lows[resident] = plane.routine(0, resident)
    best = min(lows, key=lambda resident: lows[resident].cycles({"rows": TYPICAL_ROWS}), default=None)
    if best is None or lows[best].code_bytes > LONGEST_ROUTINE_BYTES:
        return []
    return [lows[best], *(plane.routine(half, best) for half in range(1, halves))]

"""Any convolution, one output channel at a time: its weights are widened once, and a chunk's windows stream past."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel.contract import Kernel, c_type
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.epilogue import Epilogue
from tinycc.targets.xtensa.instructions import WORD, advance, offset
from tinycc.targets.xtensa.loops import Lines, countdown, fits_loop, rolled, unrolled, until, widest
from tinycc.targets.xtensa.plan import Plan
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.streams import Half, Stream, multiply, streamed
from tinycc.targets.xtensa.strips import Strips
from tinycc.targets.xtensa.weights import padded, widened, widened_into, words_for

MOST_RESIDENT = 20
"""The weights that might fit in registers."""

LONGEST_UNROLLED = 70
LONGEST_WINDOW = 8192


@dataclass(frozen=True)
class Sweep:
    """One channel's pass over a chunk. The first output reads the halfwords of `window`, and the next `step` on.

    `pitch` is the distance between strips, or 0 if there is only one.
    """

    window: tuple[int, ...]
    step: int
    pitch: int
    channels: int
    epilogue: Epilogue
    resident: bool
    """Whether the weights stay in registers."""

    @property
    def pairs(self) -> int:
        return words_for(len(self.window), 2)

    @cached_property
    def _inputs(self) -> tuple[Stream, list[Half]]:
        return streamed("x", ("m0", "m1"), self._positions(self.period), self.period * self.step // 2)

    @property
    def reach(self) -> int:
        """The bytes from the start of a window that may be read, since loads run ahead."""
        return WORD * self._inputs[0].reach

    def _positions(self, outputs: int) -> list[int]:
        return [output * self.step + position for output in range(outputs) for position in self.window]

    @cached_property
    def period(self) -> int:
        """The outputs after which each stream's two registers have had as many turns, or 0 if that takes over two."""
        for outputs in (1, 2):
            words = [position // 2 for position in (*self._positions(outputs), outputs * self.step)]
            loads = int(np.count_nonzero(np.diff(words)))
            if outputs * self.step % 2 == loads % 2 == (not self.resident) * outputs * self.pairs % 2 == 0:
                return outputs
        return 0

    def with_resident_weights(self, in_m_registers: int) -> Function:
        """With the weights in registers, the first few pairs in m2 and m3."""
        homes = [f"m{2 + pair}" if pair < in_m_registers else f"w{pair}" for pair in range(self.pairs)]
        setup = widened(
            self.epilogue,
            self.pairs,
            lambda pair: "pair" if pair < in_m_registers else f"w{pair}",
            lambda pair, name: [f"wsr {name}, {homes[pair]}"] * (pair < in_m_registers),
        )
        weights = [Half(homes[index // 2], index % 2) for index in range(len(self.window))]
        return self._function("in registers", setup, weights * self.period)

    def with_streamed_weights(self) -> Function:
        """With the weights just below the staged inputs, turned by one so that the streams load at different times."""
        count, period = len(self.window), self.period
        stream, weights = streamed("w", ("m2", "m3"), [(index + 1) % count for index in range(count)] * period, 0)
        below = -4 * self.pairs
        setup = [*offset("w", "staged", below), *widened_into(self.epilogue, self.pairs, "w")]
        return self._function("streaming through m2 and m3", [*setup, *stream.prime("staged", below)], weights)

    def _function(self, weights_are: str, setup: Lines, weights: Sequence[Half]) -> Function:
        count, (stream, inputs) = len(self.window), self._inputs
        products = [multiply(x, weight) for x, weight in zip(inputs, weights, strict=True)]
        sums = [
            dot_product(products[first : first + count], LONGEST_UNROLLED) for first in range(0, len(products), count)
        ]
        body = [*stream.prime("staged"), *self._outputs(sums)]
        if self.pitch:
            body = [countdown("lines", [*body, *advance("staged", 2 * self.pitch)], lambda counts: counts["lines"])]
        parameters = f"{c_type(self.epilogue.dtype)} *y, int16_t *staged, const uint32_t *record, int count"
        summary = f"One channel of {count} products. Inputs stream through m0 and m1, with the weights {weights_are}."
        body = [*setup, *self.epilogue.load("record"), *self.epilogue.start(), *body]
        return Function("convolve", parameters + ", int lines" * bool(self.pitch), summary, body)

    def _outputs(self, sums: Sequence[Lines]) -> Lines:
        epilogue, stride = self.epilogue, self.channels * self.epilogue.dtype.itemsize

        def outputs(count: int) -> Lines:
            stores = epilogue.finish_each(count, self.channels, count)
            each = [[*sums[n % len(sums)], *epilogue.take(), *epilogue.start(), *stores[n]] for n in range(count)]
            return [line for output in each for line in output]

        if len(sums) > 1:
            return unrolled("count", len(sums), outputs)
        if fits_loop(outputs(1)):
            return unrolled("count", widest(outputs, lambda count: count * self.channels <= 256, most=4), outputs)
        return [f"mull end, count, ={stride}", "add end, end, y", until("y", "end", outputs(1), lambda n: n["count"])]


def dot_product(products: Sequence[Sequence[str]], longest_unrolled: int) -> Lines:
    """The pointers move by themselves, so a long sum repeats every four products."""
    fours = [[line for product in products[i : i + 4] for line in product] for i in range(0, len(products), 4)]
    return [line for four in fours for line in four] if len(products) <= longest_unrolled else rolled(fours, least=24)


@cache
def _best_function(sweep: Sweep) -> tuple[Function, int] | None:
    """With its reach."""
    if not sweep.period:
        return None
    ways = map(sweep.with_resident_weights, (0, 2)) if sweep.resident else [sweep.with_streamed_weights()]
    fitting = [function for function in ways if function.spare_registers >= 0]
    return (min(fitting, key=lambda function: function.cost(count=24, lines=1)), sweep.reach) if fitting else None


def convolution_kernels(requantizer: Requantizer) -> Iterator[Kernel]:
    layer, strips = requantizer.layer, Strips.of(requantizer.layer)
    even, in_words = replace(strips, even=True), strips.across.dilation == 1 and strips.across.stride % 2 == 0
    # Streamed weights need every window, and each of its runs, to start on a word.
    layouts = [(strips, True), (even, True)] * (layer.reduction <= MOST_RESIDENT)
    layouts.append((strips if in_words else even, False))
    for several in (False, True) if layer.reduction <= LONGEST_WINDOW else ():
        chunks = [chunk for chunk in strips.chunks() if (chunk.strips > 1) == several]
        plans = (_plan(layout, requantizer, resident, several) for layout, resident in layouts if chunks)
        if plan := next(filter(None, plans), None):
            yield from map(plan.kernel, chunks)


def _plan(strips: Strips, requantizer: Requantizer, resident: bool, several_strips: bool) -> Plan | None:
    window, step = strips.window, strips.across.stride * strips.column
    # Streamed weights are loaded once for all strips, so a strip must not end halfway through a period.
    short = len(window) <= LONGEST_UNROLLED
    multiple = 1 if resident else 2 if short and not (several_strips and strips.width % 2) else 4
    window += [window[-1] + 1 + extra for extra in range(-len(window) % multiple)]
    channels = len(requantizer.weights)
    sweep = Sweep(tuple(window), step, strips.pitch * several_strips, channels, requantizer.epilogue, resident)
    if not (found := _best_function(sweep)):
        return None

    def weights() -> Array:
        ordered = padded(strips.in_window_order(requantizer.weights), multiple)
        return ordered if resident else np.roll(ordered, 1, axis=1)

    encoding = f"MAC16, weights {'in registers' if resident else 'streamed'}"
    below = 0 if resident else WORD * sweep.pairs
    return Plan(encoding, strips, requantizer, weights, len(window), below, *found)

"""Any convolution, one output channel at a time: its weights are widened once, and a chunk's windows stream past.

A few weights stay in registers. More are widened into the scratch and streamed too. A multiply can carry only one load,
so the weights are stored turned by one, as `w3 w0 | w1 w2` beside the inputs' `x0 x1 | x2 x3`. A word of weights is
then used up by each even product, and a word of inputs by each odd one.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel.contract import Kernel
from tinycc.kernel.statements import Assembly
from tinycc.targets.machine import Builder, OutOfRegisters
from tinycc.targets.tiling import ceil_divide, even_unroll
from tinycc.targets.xtensa.epilogue import Epilogue
from tinycc.targets.xtensa.kernels.quads import QUAD, QuadRecords, QuadSweep, suits_quads
from tinycc.targets.xtensa.kernels.staged import StagedConvolution
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.routines import REMEMBERED_ROUTINES, builder, dot_product, unrolled_loops, unrolling
from tinycc.targets.xtensa.streams import Half, Stream, multiply, streamed
from tinycc.targets.xtensa.strips import Chunk, Strips
from tinycc.targets.xtensa.table import BYTE_REACH, WORD
from tinycc.targets.xtensa.weights import Records, padded, start_widening, widen_into_homes, widened

MOST_RESIDENT = 20
"""The weights that might fit in registers."""
LONGEST_UNROLLED = 72
LONGEST_WINDOW = 8192
BUSY_OUTPUTS = 4096
"""With fewer outputs, unrolling saves less time than its code takes to fetch."""
UNPACKED_CHUNKS = ((3 << 10, 48), (10 << 10, 2))
"""With up to so many weights, a layer is offered with them unpacked for chunks of up to so many pixels."""


@dataclass(frozen=True)
class Sweep:
    """One channel's pass over a chunk. The first output reads the halfwords of `window`, and the next `step` on."""

    window: tuple[int, ...]
    step: int
    pitch: int
    """The halfwords from one strip to the next, or 0 if there is only one."""
    channels: int
    epilogue: Epilogue
    resident: bool
    """Whether the weights stay in registers."""
    is_busy: bool

    @property
    def pairs(self) -> int:
        return ceil_divide(len(self.window), 2)

    @cached_property
    def period(self) -> int:
        """The outputs after which each stream's two registers have had as many turns, or 0 if that takes over two."""
        for outputs in (1, 2):
            words = [position // 2 for position in (*self._positions(outputs), outputs * self.step)]
            input_loads = int(np.count_nonzero(np.diff(words)))
            weight_loads = 0 if self.resident else outputs * self.pairs
            if outputs * self.step % 2 == input_loads % 2 == weight_loads % 2 == 0:
                return outputs
        return 0

    @cached_property
    def inputs(self) -> tuple[Stream, list[Half]]:
        return streamed("x", ("m0", "m1"), self._positions(self.period), self.period * self.step // 2)

    def _positions(self, outputs: int) -> list[int]:
        return [output * self.step + position for output in range(outputs) for position in self.window]

    def routine(self) -> Assembly:
        parameters = f"{self.epilogue.output_parameter}, int16_t *staged, const uint32_t *record, int shift"
        asm = builder(f"{parameters}, int columns, int height" if self.pitch else f"{parameters}, int columns")
        asm("ssr shift")
        weights, start_weights = self._keep_weights(asm) if self.resident else self._stream_weights(asm)
        self.epilogue.load(asm, "record")
        count, (stream, inputs) = len(self.window), self.inputs
        products = [multiply(x, weight) for x, weight in zip(inputs, weights, strict=True)]
        for _ in asm.count_down("height") if self.pitch else [None]:
            asm(*self.epilogue.start(), *start_weights, *stream.prime("staged"))
            self._strip(asm, [products[first : first + count] for first in range(0, len(products), count)])
            asm.advance("staged", 2 * self.pitch)
        where = "stay in registers" if self.resident else "stream through m2 and m3"
        summary = f"One channel, of {count} products an output. Inputs stream through m0 and m1, and weights {where}."
        return asm.finish("convolve_channel", summary)

    def _keep_weights(self, asm: Builder) -> tuple[list[Half], list[str]]:
        homes = [f"m{2 + pair}" if pair < 2 else f"w{pair}" for pair in range(self.pairs)]
        widen_into_homes(asm, self.epilogue, homes)
        return [Half(homes[index // 2], index % 2) for index in range(len(self.window))] * self.period, []

    def _stream_weights(self, asm: Builder) -> tuple[list[Half], list[str]]:
        """They lie just below the staged inputs."""

        def widen(pairs: int) -> None:
            for _ in widened(asm, self.epilogue, ["pair"] * pairs):
                asm.store("s32i", "pair", "to")
                asm.advance("to", WORD)

        count, (words, odd_pair) = len(self.window), divmod(self.pairs, 2)
        asm.add("weights", "staged", -WORD * self.pairs)
        asm("mov to, weights")
        start_widening(asm, self.epilogue)
        for _ in asm.repeat(words, even_unroll(words, 8)):
            widen(2)
        widen(odd_pair)
        asm.fence()
        stream, weights = streamed("w", ("m2", "m3"), [(index + 1) % count for index in range(count)] * self.period, 0)
        return weights, stream.prime("weights")

    def _strip(self, asm: Builder, sums: Sequence[Sequence[Sequence[str]]]) -> None:
        """The pipeline would wait after the accumulator is written and after MULSH, so other work is put there.

        That is the move of `y` or the last output's store, and the next output's first product.
        """
        epilogue, stride = self.epilogue, self.channels * self.epilogue.dtype.itemsize
        exchange = [*epilogue.take(), *epilogue.start()]
        length = sum(map(len, sums[0])) + len(exchange) + len(epilogue.rescale()) + 1
        most = min(4, BYTE_REACH // self.channels + 1) if self.is_busy else 1
        # The loop for the rest has only the first output's code, so a longer period may leave just one over.
        copies = unrolling(length, most, pointers=1) if self.period == 1 else self.period
        asm(*sums[0][0])
        for outputs in unrolled_loops(asm, "columns", copies, lambda n: asm.settle("y", n * stride)):
            for index in range(outputs):
                dot_product(asm, sums[index % self.period][1:], LONGEST_UNROLLED)
                asm(*exchange)
                if index:
                    asm.store(epilogue.store, "output", "y", (index - 1) * stride)
                else:
                    asm.settle("y")
                asm(*epilogue.rescale("value", result="output"), *sums[(index + 1) % self.period][0])
            asm.store(epilogue.store, "output", "y", (outputs - 1) * stride)
            asm.advance("y", outputs * stride)


@lru_cache(REMEMBERED_ROUTINES)
def _routine(sweep: Sweep | QuadSweep) -> tuple[Assembly, int] | None:
    """With the bytes from the start of a window that it may read, since loads run ahead."""
    with suppress(OutOfRegisters):
        return sweep.routine(), WORD * sweep.inputs[0].reach(extra_loads=1)
    return _routine(replace(sweep, is_busy=False)) if sweep.is_busy else None


def convolution_kernels(requantizer: Requantizer) -> Iterator[Kernel]:
    layer, strips = requantizer.layer, Strips.of(requantizer.layer)
    if layer.reduction > LONGEST_WINDOW:
        return
    even = replace(strips, even=True)
    # Streamed weights need every window, and each of its runs, to start on a word.
    in_words = strips if strips.across.dilation == 1 and strips.across.stride % 2 == 0 else even
    layouts = [(strips, True), (even, True)] if layer.reduction <= MOST_RESIDENT else []
    layouts.append((in_words, False))
    for_quads = suits_quads(requantizer) and (requantizer.with_one_shift(QUAD) or requantizer)
    for several_strips in (False, True):
        chunks = [chunk for chunk in strips.chunks() if (chunk.strips > 1) == several_strips]
        if for_quads and (quads := list(_quad_kernels(in_words, for_quads, chunks, several_strips))):
            yield from quads
            chunks = [] if several_strips else chunks[:1]  # One channel at a time needs less scratch.
        ways = (_by_channels(layout, requantizer, resident, several_strips) for layout, resident in layouts)
        if chunks and (way := next(filter(None, ways), None)):
            yield from way.kernels(chunks)


def _window(strips: Strips, multiple: int) -> tuple[int, ...]:
    """Lengthened to a multiple, for weights of zero."""
    window = strips.window
    return (*window, *(window[-1] + 1 + extra for extra in range(-len(window) % multiple)))


def _weights(strips: Strips, requantizer: Requantizer, multiple: int, turn: int) -> Array:
    return np.roll(padded(strips.in_window_order(requantizer.weights), multiple), turn, axis=1)


def _by_channels(
    strips: Strips, requantizer: Requantizer, resident: bool, several_strips: bool
) -> StagedConvolution | None:
    layer = requantizer.layer
    multiple = 1 if resident else 2 if len(strips.window) <= LONGEST_UNROLLED else 4
    geometry = _window(strips, multiple), strips.step, strips.pitch if several_strips else 0, len(layer.weights)
    sweep = Sweep(*geometry, requantizer.epilogue, resident, is_busy=layer.output.size >= BUSY_OUTPUTS)
    if not sweep.period or not (found := _routine(sweep)):
        return None
    weights = partial(_weights, strips, requantizer, multiple, turn=0 if resident else 1)
    encoding = f"MAC16, weights {'in registers' if resident else 'streamed'}"
    records = Records(requantizer, strips.padding, len(sweep.window), weights)
    return StagedConvolution(encoding, strips, records, 0 if resident else WORD * sweep.pairs, *found)


def _quad_kernels(
    strips: Strips, requantizer: Requantizer, chunks: list[Chunk], several_strips: bool
) -> Iterator[Kernel]:
    """Weights are stored unpacked only where they are few, or where chunks must be tiny to save RAM."""
    layer, shifts = requantizer.layer, requantizer.constants["shift"].reshape(-1, QUAD)
    geometry = _window(strips, 4), strips.step, strips.pitch if several_strips else 0, len(layer.weights)
    has_one_shift = requantizer.epilogue.rounds_in_bias and not np.ptp(shifts, axis=1).any()
    most_pixels = next((pixels for weights, pixels in UNPACKED_CHUNKS if layer.weights.size <= weights), 0)
    small = [chunk for chunk in chunks if chunk.strips * chunk.columns <= most_pixels]
    for stores_all, own in ((False, chunks), (True, small)):
        sweep = QuadSweep(*geometry, requantizer.epilogue, has_one_shift, stores_all, layer.output.size >= BUSY_OUTPUTS)
        if own and (found := _routine(sweep)):
            weights = partial(_weights, strips, requantizer, multiple=4, turn=0)
            records = QuadRecords(requantizer, strips.padding, len(sweep.window), weights, stores_all)
            encoding = "MAC16, 4 channels from 3 sums, unpacked" if stores_all else "MAC16, 4 channels from 3 sums"
            yield from StagedConvolution(encoding, strips, records, sweep.below, *found).kernels(own)

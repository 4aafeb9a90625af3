"""Convolutions that get four output channels, a *quad*, from three sums: a quarter fewer multiplies.

MAC16's factors have 16 bits, so one holds the weights of two channels, as `w0 + 256*w1`. With the channels' own sums
S0 to S3, the three packed sums are

    P0 = S0 + 256*S1        P1 = S1 + 256*S2        P2 = S2 + 256*S3

Then `P0 - 256*P1 + 65536*P2` is `S0 + 2**24 * S3`. The compiler has proved that S0 fits 24 bits, so it is just the low
24 bits of that. `P0 - S0` is 256*S1, which is what the epilogue wants, and so on down the chain. With sums of -5, 2, 7
and 3: P0, P1 and P2 are 507, 1794 and 775, and 507 - 459264 + 50790400 is 3 * 2**24 - 5.

Flash holds the first and the third packed weights. The second shares a byte with each, and is put together at run time,
once for each chunk. A small layer may store all three instead, in half as much flash again, and stream them from there.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel.statements import Assembly
from tinycc.targets.machine import Builder
from tinycc.targets.tiling import ceil_divide
from tinycc.targets.xtensa.epilogue import Epilogue
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.routines import builder, dot_product, hold
from tinycc.targets.xtensa.streams import Half, Stream, multiply, streamed
from tinycc.targets.xtensa.table import WORD
from tinycc.targets.xtensa.weights import Arrays, Records, padded

QUAD, SUMS = 4, 3
LEAST_PRODUCTS = 21
"""With fewer, the weights stay in registers, and that is as fast."""
LONGEST_UNROLLED = 64

OFFSETS = 0x807F8080
"""Added to a word of the first packed weights, it makes all four bytes unsigned, even if the low half carries."""


@dataclass(frozen=True)
class QuadSweep:
    """A quad's pass over a chunk. The first output reads the halfwords of `window`, and the next `step` on."""

    window: tuple[int, ...]
    step: int
    pitch: int
    """The halfwords from one strip to the next, or 0 if there is only one."""
    channels: int
    epilogue: Epilogue
    has_one_shift: bool
    stores_all: bool
    is_busy: bool

    @property
    def below(self) -> int:
        """The bytes of packed weights, which lie under the staged inputs."""
        return 0 if self.stores_all else 2 * SUMS * len(self.window)

    @cached_property
    def inputs(self) -> tuple[Stream, list[Half]]:
        return streamed("x", ("m0", "m1"), self.window * SUMS, self.step // 2)

    def routine(self) -> Assembly:
        epilogue, count, (stream, inputs) = self.epilogue, len(self.window), self.inputs
        parameters = f"{epilogue.output_parameter}, int16_t *staged, const uint32_t *record, int shift, int columns"
        asm = builder(f"{parameters}, int height" if self.pitch else parameters)
        asm("ssr shift")
        saved = ["staged", "columns", "height"] if self.pitch else []
        asm.save_all(*saved)
        weight_stream, weights = streamed("w", ("m2", "m3"), [(n + 1) % len(inputs) for n in range(len(inputs))], 0)
        products = list(map(multiply, inputs, weights))
        if self.stores_all:
            asm(*weight_stream.prime("record"))
            asm.advance("record", WORD * QUAD * _words_of_all(count))
        else:
            self._unpack_weights(asm)
            asm(*weight_stream.prime("staged", -self.below))
        asm.settle("record")
        for channel in self._held_factors:
            self._load(asm, "factor", channel, into=f"factor{channel}")
        self._load(asm, "bias", 1)
        asm(*epilogue.start())
        asm.add("y", "y", -self._stride)
        if self.pitch:
            asm.restore("height")
        for _ in asm.count_down("height", spill=True) if self.pitch else [None]:
            for name in saved[:2]:
                asm.restore(name)
            asm(*stream.prime("staged"))
            if self.pitch:
                asm.advance("staged", 2 * self.pitch)
                asm.save("staged")
            for _ in asm.count_down("columns"):
                self._load(asm, "bias", 2)
                for number in range(SUMS):
                    own = products[number * count : (number + 1) * count]
                    dot_product(asm, own, LONGEST_UNROLLED if self.is_busy else 0)
                    self._next_sum(asm, number)
                self._outputs(asm)
        summary = (
            f"{QUAD} channels from {SUMS} sums of {count} products. Inputs are in m0 and m1, weights in m2 and m3."
        )
        return asm.finish("convolve_quad", summary)

    @property
    def _stride(self) -> int:
        return self.channels * self.epilogue.dtype.itemsize

    @property
    def _held_factors(self) -> range:
        """The channels whose factors stay in registers."""
        return range(QUAD if self.has_one_shift else 0)

    def _load(self, asm: Builder, field: str, channel: int, into: str = "") -> None:
        asm.load("l32i", into or field, "record", WORD * (QUAD * self.epilogue.fields.index(field) + channel))

    def _unpack_weights(self, asm: Builder) -> None:
        """The second packed weight is the first one's high byte less 128, plus 256 times the third one's low byte."""
        asm.add("to", "staged", -self.below)
        arrays = Arrays(asm, "to", SUMS, 2 * len(self.window))
        hold(asm, "low_bytes", offsets=OFFSETS, middle=0x00800080, low_sign=0x8000)
        for _ in asm.repeat(len(self.window) // 2, 2):
            asm.load("l32i", "first", "record")
            asm.load("l32i", "third", "record", WORD)
            asm("srli second, first, 8", "sub first, first, offsets")
            arrays.store("first", 0)
            arrays.store("third", 2)
            asm("slli third, third, 8", "xor second, second, third", "and second, second, low_bytes")
            # Turning the low half's sign for a moment keeps a borrow from leaving it.
            asm("xor second, second, third", "xor second, second, low_sign", "sub second, second, middle")
            asm("xor second, second, low_sign")
            arrays.store("second", 1)
            arrays.advance()
            asm.advance("record", 2 * WORD)
        arrays.chain("staged", -self.below)

    def _next_sum(self, asm: Builder, number: int) -> None:
        """The other three channels' biases are where the sums start. Each is loaded while the pipeline would wait."""
        asm(f"rsr sum{number + 1}, acclo", *self.epilogue.start())
        if number == 0:
            self._load(asm, "bias", 3)
            asm.add("y", "y", self._stride)
        elif number == 1:
            self._load(asm, "bias", 1)
            self._load(asm, "bias", 0, into="first_bias")

    def _outputs(self, asm: Builder) -> None:
        """Each of `sum1` to `sum3` is 256 times its channel's sum, once it has lost the sum of the one before."""
        epilogue = self.epilogue
        asm("slli sum0, sum3, 8", "sub sum0, sum2, sum0", "slli sum0, sum0, 8", "sub sum0, sum1, sum0")
        asm("slli sum0, sum0, 8", "add sum0, sum0, first_bias")
        for channel in range(QUAD):
            value, following = f"sum{channel}", f"sum{channel + 1}"
            if channel < SUMS:
                asm(f"srai carried, {value}, 8", f"sub {following}, {following}, carried")
            if not self.has_one_shift:
                asm(f"extui own_shift, shift, {8 * channel}, 5", "ssr own_shift")
            for field in epilogue.fields[2 if channel in self._held_factors else 1 :]:
                self._load(asm, field, channel)
            factor = f"factor{channel}" if channel in self._held_factors else "factor"
            asm(*epilogue.rescale(value, factor=factor))
            asm.store(epilogue.store, value, "y", channel * epilogue.dtype.itemsize)


def suits_quads(requantizer: Requantizer) -> bool:
    """A packed weight has no room for -128 beside a negative neighbour."""
    layer, epilogue = requantizer.layer, requantizer.epilogue
    is_narrow = epilogue.headroom is None and not layer.weight_zero_points.any()
    has_quads = len(layer.weights) // layer.groups % QUAD == 0 and layer.reduction >= LEAST_PRODUCTS
    return is_narrow and has_quads and layer.input.dtype.itemsize == 1 and layer.weights.min() > -128


def _words_of_all(count: int) -> int:
    """A channel's share of its quad's three packed weights."""
    return ceil_divide(SUMS * count, 2 * QUAD)


@dataclass(frozen=True)
class QuadRecords(Records):
    """One for each quad: its packed weights, and then each constant of the four channels."""

    tile = QUAD

    stores_all: bool

    @property
    def _weight_words(self) -> int:
        return _words_of_all(self.count) if self.stores_all else self.count // 4

    def _pack(self) -> Array:
        weights = self.rows().astype(np.int16).reshape(-1, QUAD, self.count)
        quads, packed = len(weights), weights[:, :-1] + 256 * weights[:, 1:]
        if self.stores_all:
            words = np.ascontiguousarray(padded(np.roll(packed.reshape(quads, -1), 1, axis=1), 2 * QUAD)).view("<u4")
        else:  # Words of the first and the third take turns.
            first, _, third = np.ascontiguousarray(np.roll(packed, 1, axis=2)).view("<u4").swapaxes(0, 1)
            words = np.stack([first + np.uint32(OFFSETS), third], axis=2).reshape(quads, -1)
        constants = self.requantizer.table(self.added).reshape(quads, QUAD, -1)
        # A sum's start also cancels the bias that comes with the sum before it, and the first bias cancels the starts.
        biases = self.requantizer.biases(self.added).reshape(quads, QUAD)
        starts = biases[:, 1:] + (biases[:, :-1] >> 8)
        constants[:, 1:, 0] = starts
        constants[:, 0, 0] = biases[:, 0] - starts @ [1 << 8, -1 << 16, 1 << 24]
        return np.concatenate([words, constants.swapaxes(1, 2).reshape(quads, -1)], axis=1).ravel()

"""Chains: four sums from three multiplies.

Four bytes `a`, `b`, `c` and `d` make three halfwords, the *links* `a + 256*b`, `b + 256*c` and `c + 256*d`. SMLAD sums
each link in an accumulator of its own. The bytes are the inputs of four pixels, or the weights of four channels.

Say the four sums come to 1000, -7, 20 and 3. The accumulators then hold -792, 5113 and 788, and

    -792 - 256 * 5113 + 65536 * 788  =  1000 + 3 * 2**24.

So if all four sums fit 24 bits, the low 24 bits are the first of them. Each link then gives the next: the second is
(-792 - 1000) / 256 = -7.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

from tinycc.compiler.types import DType
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.cortex_m.assembler import Assembler
from tinycc.targets.cortex_m.requantizer import largest_magnitude

CHAIN = 4
FRACTION_BITS = 8
MAGNITUDE_LIMIT = 1 << 16
"""If the magnitudes of a channel's weights add up to less, no input can take its sum past 24 bits."""


def suits_chains(layer: Contraction) -> bool:
    """Whether a layer's pixels can be chained."""
    is_plain = layer.input.dtype == DType.INT8 and not layer.weight_zero_points.any()
    return is_plain and math.prod(layer.output_shape[:2]) >= CHAIN and largest_magnitude(layer) < MAGNITUDE_LIMIT


def unchain(asm: Assembler, sums: Sequence[str], fraction_bits: int = 0) -> None:
    """From the links in the last three registers to the four sums, shifted left by 0 or `FRACTION_BITS`."""
    head, first, second, third = sums
    asm(f"sub {head}, {first}, {second}, lsl #8", f"add {head}, {head}, {third}, lsl #16", f"lsl {head}, {head}, #8")
    for before, name in pairwise(sums):
        asm(f"sub {name}, {name}, {before}, asr #8")
    if not fraction_bits:
        asm(*(f"asr {name}, {name}, #8" for name in sums))

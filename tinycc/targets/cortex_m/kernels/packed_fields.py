"""Three sums in one 64-bit accumulator, and how two such accumulators give six."""

from dataclasses import dataclass

import numpy as np

from tinycc.compiler.types import Array
from tinycc.targets.cortex_m.assembler import Assembler
from tinycc.targets.cortex_m.kernels.packed_blocks import LANES


@dataclass(frozen=True)
class Fields:
    """Where an accumulator's three sums lie. The lower two are offset so that they never borrow."""

    spacing: int
    sum_bits: int
    excess: int
    """What a sum is too large by when it is taken out."""
    fraction_bits: int
    """How far left it is then."""

    def holds(self, weight_magnitudes: int, head_start: int = 0) -> bool:
        # The margin keeps a wide middle field's carry from reaching the top one.
        return 128 * weight_magnitudes + max(head_start, 1 << 12) <= 1 << (self.sum_bits - 1)

    def start(self, a: Array, b: Array) -> Array:
        """An accumulator whose two channels' sums begin at `a` and `b`."""
        fields = (a + (1 << 20), a + b + (1 << 21), b + self.excess)
        return np.asarray(sum(field << index * self.spacing for index, field in enumerate(fields)))


NARROW = Fields(spacing=22, sum_bits=20, excess=0, fraction_bits=12)
WIDE = Fields(spacing=21, sum_bits=21, excess=1 << 20, fraction_bits=0)

_SEPARATE = {
    NARROW: """\
        movw mask, #4095
        lsl a0, low0, #12
        lsl a1, low1, #12
        rsb b0, a1, high0, lsl #22
        add b0, b0, low0, lsr #10
        bic b1, high0, mask
        bic b0, b0, mask
        rsb a2, b1, high1, lsl #22
        add a2, a2, low1, lsr #10
        bic b2, high1, mask
        bic a2, a2, mask""",
    WIDE: """\
        ubfx a1, low1, #0, #21
        rsb b0, a1, low0, lsr #21
        ubfx a0, low0, #0, #21
        add b0, b0, high0, lsl #11
        sub b1, high0, a1, lsr #11
        lsr b1, b1, #10
        ubfx b0, b0, #0, #21
        rsb a2, b1, low1, lsr #21
        add a2, a2, high1, lsl #11
        sub b2, high1, b1, lsr #11
        ubfx a2, a2, #0, #21
        lsr b2, b2, #10""",
}
"""From two accumulators to the sums of channels `a` and `b` at three pixels."""

SUMS = [f"{channel}{lane}" for channel in "ab" for lane in range(LANES)]
WORDS = ("low0", "high0", "low1", "high1")


def separate(asm: Assembler, fields: Fields, pair: int, into: str = "") -> None:
    """From the `WORDS` of a pair of channels to their `SUMS`, whose names start with `into`."""
    names = {word: f"{word}_{pair}" for word in WORDS} | {name: into + name for name in SUMS}
    for line in _SEPARATE[fields].split("\n"):
        mnemonic, operands = line.split(maxsplit=1)
        asm(f"{mnemonic} {', '.join(names.get(operand, operand) for operand in operands.split(', '))}")

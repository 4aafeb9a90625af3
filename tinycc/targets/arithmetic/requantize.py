"""Proofs that a cheaper way to turn sums into 8-bit outputs gives TFLM's bits for every input."""

from dataclasses import dataclass

import numpy as np

from tinycc.compiler.types import Array
from tinycc.targets.arithmetic.contraction import Contraction

UNBOUNDED = 1 << 62


@dataclass(frozen=True)
class Staircase:
    """Each channel's output as a function of its sum, over the sums that can occur.

    `thresholds[channel, i]` is the least sum whose output, less the zero point, is `levels[i]` or more. It is held
    between the channel's least sum and one past its greatest.
    """

    levels: Array
    thresholds: Array
    least: Array
    greatest: Array

    @classmethod
    def of(cls, layer: Contraction) -> "Staircase | None":
        """None if a sum can overflow 32 bits, or a multiplier is 1 or more: such layers keep TFLM's own steps."""
        mantissa, shift = (field[:, None] for field in layer.multipliers)
        least, greatest = (bound[:, None] for bound in layer.sum_bounds)
        if shift.max() > 0 or least.min() < -(1 << 31) or greatest.max() >= 1 << 31:
            return None
        low, high = layer.output_bounds
        levels = np.arange(low + 1, high + 1) - layer.output.zero_point
        # Undo the rounding shift, whose ties go away from zero, and then the rounding high multiply.
        half = (1 << -shift) >> 1
        product = np.clip((levels << -shift) - half + ((levels <= 0) & (half > 0)), -(1 << 31), 1 << 31)
        thresholds = -(((1 << 30) - (product << 31)) // np.maximum(mantissa, 1))
        return cls(levels, np.clip(thresholds, least, greatest + 1), least, greatest)

    def offsets(self, factor: Array, bits: Array | int) -> tuple[Array, Array]:
        """Per channel, the least and greatest `c` for which `(sum * factor + c) >> bits` is right once clamped.

        There is none where the least exceeds the greatest. `factor` is in [0, 2**31) and `bits` at most 53.
        """
        factor, edges = factor[:, None], self.levels << np.reshape(bits, (-1, 1))
        reaches = np.where(self.thresholds <= self.greatest, edges - self.thresholds * factor, -UNBOUNDED)
        stays_below = np.where(self.thresholds > self.least, edges - (self.thresholds - 1) * factor - 1, UNBOUNDED)
        return reaches.max(axis=1, initial=-UNBOUNDED), stays_below.min(axis=1, initial=UNBOUNDED)

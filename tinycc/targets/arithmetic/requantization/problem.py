"""What the requantization solver is asked, and what it answers. Arrays have an entry for each channel."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tinycc.compiler.fixed_point import Multiplier, rescale, rescale_wide
from tinycc.compiler.types import Array
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.arithmetic.replaceable import Replaceable


@dataclass(frozen=True)
class Sums:
    """Sums from `least` to `greatest`, bias included, and what TFLM makes of them."""

    least: Array
    greatest: Array
    multipliers: Multiplier
    zero_point: int
    bounds: tuple[int, int]
    rounds_once: bool = False
    """The rule of int16 layers with an int64 bias."""
    missing: Array | int = 0
    """What the kernel's accumulator lacks of the sum, such as the bias. The solver folds it into the constants."""
    origin: int = 0
    """Outputs are wanted less this, as by a chip that saturates them as unsigned numbers."""
    allowed_reach: int = 0
    """Not 0 for a replaceable layer: the sums that its code must allow for, however small these are."""
    rectifies: bool = False
    """Whether outputs below the zero point are raised to it later."""

    @classmethod
    def of(cls, layer: Contraction, missing: Array | int = 0, origin: int = 0) -> "Sums":
        (least, greatest), zero_point, once = layer.sum_bounds, layer.output.zero_point, layer.bias.dtype == np.int64
        sums = cls(least, greatest, layer.multipliers, zero_point, layer.output_bounds, once, missing, origin)
        if not isinstance(layer.node, Replaceable):
            return sums
        allowed_reach = layer.allowed_magnitude * -layer.input.dtype.bounds[0]
        return replace(sums, allowed_reach=allowed_reach, rectifies=layer.node.rectifies)

    @property
    def is_replaceable(self) -> bool:
        """Then only forms will do that other numbers fit too, with no constant shared between channels."""
        return self.allowed_reach > 0

    def of_channels(self, channels: Array) -> "Sums":
        fields = (self.least, self.greatest, self.missing, *self.multipliers)
        least, greatest, missing, *multipliers = (np.broadcast_to(x, self.least.shape)[channels] for x in fields)
        return replace(self, least=least, greatest=greatest, missing=missing, multipliers=Multiplier(*multipliers))

    @property
    def reach(self) -> Array:
        return np.asarray(np.maximum(-self.least, self.greatest).clip(self.allowed_reach))

    @property
    def clamps_negatives(self) -> bool:
        """As a ReLU does. It hides that TFLM's second rounding takes negative ties downwards."""
        return self.rectifies if self.is_replaceable else self.bounds[0] >= self.zero_point

    def rectified(self) -> "Sums":
        """With no outputs below the zero point if it `rectifies`, so that a search need not get those right."""
        return replace(self, bounds=(self.zero_point, self.bounds[1])) if self.rectifies else self

    def outputs(self, sums: Array) -> Array:
        """TFLM's, for sums whose last axis is the channel."""
        steps = (rescale_wide if self.rounds_once else rescale)(sums, self.multipliers)
        return np.asarray(np.clip(steps + self.zero_point, *self.bounds))

    @cached_property
    def thresholds(self) -> Array | None:
        """`[channel, i]` is the least sum whose output is above `bounds[0] + i`, held from `least` to `greatest + 1`.

        None if a sum can overflow 32 bits or a multiplier is 1 or more, and for the rule that rounds once.
        """
        mantissa, shift = (field[:, None] for field in self.multipliers)
        if self.rounds_once or shift.max() > 0 or self.least.min() < -(1 << 31) or self.greatest.max() >= 1 << 31:
            return None
        steps = np.arange(self.bounds[0] + 1, self.bounds[1] + 1) - self.zero_point
        # Undo the rounding shift, whose ties go away from zero, and then the rounding high multiply.
        half = (1 << -shift) >> 1
        product = np.clip((steps << -shift) - half + ((steps <= 0) & (half > 0)), -(1 << 31), 1 << 31)
        thresholds = -(((1 << 30) - (product << 31)) // np.maximum(mantissa, 1))
        return np.asarray(np.clip(thresholds, self.least[:, None], self.greatest[:, None] + 1))


@dataclass(frozen=True)
class Requantization:
    """An output, before it is clamped, is `((value * factor >> product_shift) + offset) >> shift`.

    `value` is `accumulator * scale + nudge`. It fits 32 bits, unless the form is `OneRounding` or the factor is 0.
    A `product_shift` of 32 is the high word of a multiply, which most chips have.
    """

    form: object
    scale: Array
    nudge: Array
    factor: Array
    offset: Array
    shift: Array
    product_shift: int = 32
    rounds_product: bool = False
    """Whether the product's shift rounds to the nearest, and not down."""
    negative_step: Array | int = 0
    """How much less the offset is for a negative value, which takes ties away from zero."""
    late_offset: int = 0
    """Added after the shift: a zero point that would not fit before it."""
    negative_nudge: Array | int = 0
    """Taken off a negative value before the multiply, to the same end as `negative_step`."""


def shared(values: Array | int) -> int | None:
    """The one value of all the channels, if they have one."""
    distinct = np.unique(values)
    return int(distinct[0]) if len(distinct) == 1 else None

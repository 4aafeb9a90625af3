"""Forms that follow TFLM's own steps, for the layers that no line fits.

TFLM rounds `sum * mantissa / 2**31`, and then rounds again as it shifts right. Rounding is adding a half and shifting.
So if the product keeps `spare` extra bits, both halves can be added at once, and one shift does both roundings. With 2
spare bits and a shift of 3, that is `(product + 2 + (4 << 2)) >> 5`. A negative tie goes away from zero, which takes
`1 << spare` off the offset of a negative value.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tinycc.compiler.fixed_point import Multiplier, can_overflow, wide_multiplier
from tinycc.compiler.types import Array, DType
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.arithmetic.requantization.lines import VALUE_LIMIT
from tinycc.targets.arithmetic.requantization.problem import Requantization, Sums

LONGEST_SHIFT = 22
"""It leaves room in 32 bits for an 8-bit output and its zero point."""


@dataclass(frozen=True)
class OneShift:
    """A scale for each channel evens out their shifts. It needs negative outputs to be clamped."""

    def solve(self, sums: Sums) -> Requantization | None:
        if sums.is_replaceable or not (sums.clamps_negatives and (steps := _Steps.tamed(sums))):
            return None
        spare = steps.right.max() + 1 - steps.right
        fits = not (steps.reach >> np.maximum(30 - spare - steps.left, 0)).any() and steps.has_room(spare)
        return steps.merged(self, spare) if fits else None


@dataclass(frozen=True)
class RoundingMultiply:
    """For a chip whose multiply rounds its high word, and so needs no spare bits."""

    def solve(self, sums: Sums) -> Requantization | None:
        steps, spare = _Steps.tamed(sums), np.zeros_like(sums.least)
        return replace(steps.merged(self, spare), rounds_product=True) if steps and steps.has_room(spare) else None


@dataclass(frozen=True)
class FixedScale:
    """For accumulators that the kernel has shifted up by `bits`."""

    bits: int

    @staticmethod
    def least_bits(multipliers: Multiplier) -> int:
        return 2 + max(int(np.max(multipliers.shift)), 0)

    def solve(self, sums: Sums) -> Requantization | None:
        too_few = self.bits < self.least_bits(sums.multipliers)
        if sums.rounds_once or too_few or int(sums.reach.max()) << self.bits >= VALUE_LIMIT:
            return None
        steps = _Steps.of(sums)
        spare = self.bits - 1 - steps.left
        vanishes = spare + steps.right > 30  # Every sum then rounds to 0.
        steps = steps._replace(mantissa=steps.mantissa * ~vanishes, right=steps.right * ~vanishes)
        late = sums.zero_point - sums.origin if np.abs(steps.zero << spare + steps.right).max() >= 1 << 29 else 0
        if sums.is_replaceable:  # It is part of the code, so it is the zero point that is likeliest.
            late = sums.bounds[0] if sums.rectifies and sums.bounds[0] == DType.INT8.bounds[0] else 0
            if np.abs(steps.zero - late << spare + steps.right).max() >= 1 << 29:
                return None
        found = steps._replace(zero=steps.zero - late).merged(self, spare)
        scale = np.full_like(spare, 1 << self.bits)
        return replace(found, scale=scale, nudge=scale * steps.missing, late_offset=late)


@dataclass(frozen=True)
class OneRounding:
    """The rule of int16 layers with an int64 bias.

    The 16-bit multiplier is moved up, so that the result lands in the high word. The offset is of the whole product.
    """

    def solve(self, sums: Sums) -> Requantization | None:
        mantissa, shift = wide_multiplier(sums.multipliers)
        factor, shift = mantissa << 16, shift + 16
        if not sums.rounds_once or shift.min() < 32:
            return None
        rounding = (2 * (sums.zero_point - sums.origin) + 1) << (shift - 1).astype(object)
        offset = np.asarray(sums.missing).astype(object) * factor + rounding
        if np.abs(offset).max() >= 1 << 62:
            return None
        ones, zeros = np.ones_like(factor), np.zeros_like(factor)
        return Requantization(self, ones, zeros, factor, offset.astype(np.int64), shift, product_shift=0)


@dataclass(frozen=True)
class NarrowOneRounding:
    """The same rule where the sums fit 32 bits, for a chip whose multiply keeps only the top of the product."""

    def solve(self, sums: Sums) -> Requantization | None:
        if not sums.rounds_once:
            return None
        # The half that rounds must lie in the bits that are kept, so at least one of them is shifted out.
        left, no_spare = np.maximum(sums.multipliers.shift + 1, 0), np.zeros_like(sums.least)
        mantissa, right = wide_multiplier(sums.multipliers)[0] << 16, left - sums.multipliers.shift
        steps = _Steps.of(sums)._replace(mantissa=mantissa, left=left, right=right)
        if np.ldexp(steps.reach, left).max() >= VALUE_LIMIT or not steps.has_room(no_spare):
            return None
        found, scale = steps.merged(self, no_spare), 1 << left
        return replace(found, scale=scale, nudge=steps.missing * scale, product_shift=31, negative_step=0)


class _Steps(NamedTuple):
    """Each output is `rescale((accumulator + missing) << left, mantissa, -right) + zero`, of a sum within `reach`."""

    sums: Sums
    missing: Array
    reach: Array
    mantissa: Array
    left: Array
    right: Array
    zero: Array

    @classmethod
    def of(cls, sums: Sums) -> "_Steps":
        (mantissa, shift), zeros = sums.multipliers, np.zeros_like(sums.least)
        left, right, zero = np.maximum(shift, 0), np.maximum(-shift, 0), zeros + sums.zero_point - sums.origin
        return cls(sums, zeros + sums.missing, sums.reach, mantissa, left, right, zero)

    @classmethod
    def tamed(cls, sums: Sums) -> "_Steps | None":
        """Nearly dead channels come with a huge bias and shift. They are restated with small ones."""
        if sums.rounds_once or can_overflow(sums.reach, sums.multipliers):
            return None
        _, missing, reach, mantissa, left, right, zero = cls.of(sums)
        first, last = sums.outputs(sums.least), sums.outputs(sums.greatest)
        is_huge = (right > LONGEST_SHIFT) | (reach >> (30 - left) > 0)
        if (steps_once := is_huge & (first != last)).any():
            is_steep = (last - first > 1) | (sums.greatest - sums.least >> LONGEST_SHIFT > 0)
            if is_steep[steps_once].any() or sums.thresholds is None:
                return None
            # With a multiplier of 1, the step comes where the sum reaches a half of the shift's unit.
            edge, half = sums.thresholds[np.arange(len(last)), last - sums.bounds[0] - 1], 1 << LONGEST_SHIFT
            restated = (missing - edge + half, 2 * half, (1 << 31) - 1, LONGEST_SHIFT + 1, first - sums.origin)
            missing, reach, mantissa, right, zero = _where(
                steps_once, restated, (missing, reach, mantissa, right, zero)
            )
        is_constant = (first == last) & (is_huge | (right != right[0]).any())
        restated_constant = (0, 0, right[~is_constant].max(initial=1), last - sums.origin)
        reach, mantissa, right, zero = _where(is_constant, restated_constant, (reach, mantissa, right, zero))
        return cls(sums, missing, reach, mantissa, left, right, zero)

    def has_room(self, spare: Array) -> bool:
        """Whether the offset fits a word beside the greatest product."""
        greatest = np.abs(self.zero) + 1 + np.ldexp(self.reach, self.left - self.right)
        return bool(np.ldexp(greatest, self.right + spare).max() < 2**31)

    def merged(self, form: object, spare: Array) -> Requantization:
        scale = np.where(self.reach > 0, 2 << self.left + spare, 0)
        offset = ((1 << spare) >> 1) + (((1 << self.right) >> 1) + (self.zero << self.right) << spare)
        step = np.where((self.right > 0) & (not self.sums.clamps_negatives), 1 << spare, 0)
        shift = spare + self.right
        return Requantization(form, scale, self.missing * scale, self.mantissa, offset, shift, negative_step=step)


def _where(condition: Array, chosen: Sequence[Array | int], others: Sequence[Array]) -> list[Array]:
    return [np.where(condition, a, b) for a, b in zip(chosen, others, strict=True)]


@dataclass(frozen=True)
class _Settled(Contraction):
    is_constant: Array
    steps: Array

    @property
    def bias(self) -> Array:
        return np.where(self.is_constant, 4 * self.steps, super().bias).astype(np.int32)

    @cached_property
    def multipliers(self) -> Multiplier:
        pairs = zip(Multiplier.of(0.25), self.op.multipliers(self.node.signature), strict=True)
        return Multiplier(*(np.where(self.is_constant, *pair) for pair in pairs))


def settled(layer: Contraction) -> Contraction:
    """The same layer, for forms whose scale is fixed and so cannot tame the huge bias of a channel that never changes.

    Such a channel gets weights of zero, a small bias, and a multiplier of a quarter.
    """
    if isinstance(layer, _Settled) or (sums := Sums.of(layer)).rounds_once:
        return layer
    first = sums.outputs(sums.least)
    if not (is_constant := first == sums.outputs(sums.greatest)).any():
        return layer
    weights = layer.weights.copy()
    weights[is_constant] = layer.weight_zero_points[is_constant, None, None, None]
    geometry = layer.window, layer.input_shape, layer.output_shape
    return _Settled(layer.node, layer.op, *geometry, weights, is_constant, first - sums.zero_point)

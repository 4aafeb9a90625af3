"""Finds the shortest epilogue that gives TFLM's bits for every sum that a layer can make."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinycc.compiler.fixed_point import rescale
from tinycc.compiler.types import Array, DType
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.arithmetic.requantize import UNBOUNDED, Staircase
from tinycc.targets.cortex_m.epilogue import LINE, LONG, ROUND, ROUND_SIGNED, ROUND_SOME_SIGNED, SCALE, SHIFT, Epilogue
from tinycc.targets.cortex_m.saturation import Saturation

LONGEST_SHIFT = 22
"""It leaves room in 32 bits for an 8-bit output and its zero point."""
HEAD_STARTS = 256
"""How many starting values of a sum are tried in the search for a line."""


def exact_epilogue(layer: Contraction, excess: Array | int = 0, *, saturated: bool = False) -> Epilogue | None:
    """For sums of stored inputs times weights, plus `excess`. They must fit 32 bits, or be `saturated` to them."""
    if overflows_32_bits(layer) and not saturated:
        return None
    if layer.bias.dtype == np.int64:
        return _once_rounded(layer)
    channels = _Channels.of(layer, excess)
    return (channels.on_one_shift() or channels.step_for_step()) if channels else None


def line_epilogue(layer: Contraction, fraction_bits: int) -> Epilogue | None:
    """One multiply, for sums held as `(sum + head start) << fraction_bits`, if that gives every output exactly.

    The multiply adds only a whole word, so the head start supplies the offset's fraction.
    """
    staircase = Staircase.of(layer) if _clamps_negatives(layer) and layer.output.dtype == DType.INT8 else None
    if staircase is None:
        return None
    saturation, (mantissa, shift) = Saturation.of(layer), layer.multipliers
    varies = np.any((staircase.thresholds > staircase.least) & (staircase.thresholds <= staircase.greatest), axis=1)
    final_shift = min(int(-shift[varies].max(initial=-LONGEST_SHIFT)) - 1 + fraction_bits, LONGEST_SHIFT)
    bits = 32 + final_shift - fraction_bits
    lines = np.full((3, len(shift)), -1)
    for factor in _factors_near(np.ldexp(mantissa * varies, shift + bits - 31)):
        folded = ((layer.output.zero_point - saturation.origin) << bits) + layer.folded_bias() * factor
        offset, start = _split_offset(staircase.offsets(factor, bits), folded, factor, 32 - fraction_bits)
        factors, offsets, starts = lines = np.where(lines[2] < 0, [factor, offset, start], lines)
        if starts.min() >= 0:
            line = Epilogue.of([LINE], {"factor": factors, "offset": offsets}, final_shift, saturation)
            return replace(line, head_starts=starts)
    return None


@dataclass(frozen=True)
class _Channels:
    """Each output is `rescale((sum + bias) << left, mantissa, -right) + zero`, and `|sum + bias| <= reach`."""

    layer: Contraction
    bias: Array
    reach: Array
    mantissa: Array
    left: Array
    right: Array
    zero: Array

    @classmethod
    def of(cls, layer: Contraction, excess: Array | int) -> "_Channels | None":
        """Nearly dead channels come with a huge bias and shift. They are restated with small ones."""
        (least, greatest), (mantissa, shift) = layer.sum_bounds, layer.multipliers
        bias, reach = layer.folded_bias() - excess, np.maximum(-least, greatest)
        left, right, zero = np.maximum(shift, 0), np.maximum(-shift, 0), np.full(len(bias), layer.output.zero_point)
        if (reach >> (31 - left)).any():
            return None
        first, last = (np.clip(rescale(x, layer.multipliers) + zero, *layer.output_bounds) for x in (least, greatest))
        is_huge = (right > LONGEST_SHIFT) | (reach >> (30 - left) > 0)
        if (steps_once := is_huge & (first != last)).any():
            is_steep = (last - first > 1) | (greatest - least >> LONGEST_SHIFT > 0)
            if is_steep[steps_once].any() or not (staircase := Staircase.of(layer)):
                return None
            # With a multiplier of 1, the step comes where the sum reaches a half of the shift's unit.
            edge = staircase.thresholds[np.arange(len(bias)), last - layer.output_bounds[0] - 1]
            half = 1 << LONGEST_SHIFT
            restated = (bias - edge + half, 2 * half, (1 << 31) - 1, LONGEST_SHIFT + 1, first)
            bias, reach, mantissa, right, zero = _where(steps_once, restated, (bias, reach, mantissa, right, zero))
        is_constant = (first == last) & (is_huge | (right != right[0]).any())
        usual = right[~is_constant].max(initial=1)
        reach, mantissa, right, zero = _where(is_constant, (0, 0, usual, last), (reach, mantissa, right, zero))
        return cls(layer, bias, reach, mantissa, left, right, zero)

    def on_one_shift(self) -> Epilogue | None:
        """With negatives clamped the roundings merge, and scaling each sum by a power of two evens out the shifts."""
        shift = int(self.right.max()) + 1
        extra = shift - self.right
        fits = not (self.reach >> np.maximum(30 - extra - self.left, 0)).any() and self._has_room(shift)
        if not (fits and _clamps_negatives(self.layer)):
            return None
        offset = (1 << (extra - 1)) + (self._offset() << extra)
        return Epilogue.of([SCALE, LINE], self._numbers(extra, offset), shift, Saturation.of(self.layer))

    def step_for_step(self) -> Epilogue | None:
        if not self._has_room(self.right):
            return None
        numbers = self._numbers(0, self._offset()) | {"shift": self.right, "sign_bit": 31 + (self.right == 0)}
        rounding = ROUND_SIGNED if self.right.all() else ROUND_SOME_SIGNED
        stages = [SCALE, ROUND if _clamps_negatives(self.layer) or not self.right.any() else rounding]
        if (self.right == self.right[0]).all():
            return Epilogue.of(stages, numbers, int(self.right[0]), Saturation.of(self.layer))
        return Epilogue.of([*stages, SHIFT], numbers, 0, Saturation.of(self.layer))

    def _offset(self) -> Array:
        return np.asarray(((1 << self.right) >> 1) + ((self.zero - Saturation.of(self.layer).origin) << self.right))

    def _has_room(self, shift: Array | int) -> bool:
        """Whether the offset fits beside the greatest product."""
        offset = np.abs(self.zero - Saturation.of(self.layer).origin) + 1
        return bool(np.max((offset + np.ldexp(self.reach, self.left - self.right)) * 2.0**shift) < 2**31)

    def _numbers(self, extra: Array | int, offset: Array) -> dict[str, Array]:
        scale = np.left_shift(2 * (self.reach > 0), self.left + extra)
        return {"scale": scale, "bias": self.bias * scale, "factor": self.mantissa, "offset": offset}


def _once_rounded(layer: Contraction) -> Epilogue | None:
    """The rule of int16 layers, with the 16-bit multiplier moved up so that the result lands in the upper word."""
    saturation, (mantissa, shift) = Saturation.of(layer), layer.multipliers
    if shift.max() >= 0:
        return None
    factor = np.minimum((mantissa + (1 << 15)) >> 16, 0x7FFF) << 16
    zero = layer.output.zero_point - saturation.origin
    offset = layer.folded_bias().astype(object) * factor + ((2 * zero + 1) << (30 - shift).astype(object))
    if np.abs(offset).max() >= 1 << 62:
        return None
    offset = offset.astype(np.int64)
    numbers = {"factor": factor, "lower": offset, "upper": offset >> 32, "shift": -1 - shift}
    return Epilogue.of([LONG, SHIFT], numbers, 0, saturation)


def _clamps_negatives(layer: Contraction) -> bool:
    return layer.output_bounds[0] >= layer.output.zero_point


def largest_magnitude(layer: Contraction) -> int:
    """The greatest sum of the magnitudes of one channel's weights."""
    negative, positive = layer.signed_sums
    return int((positive - negative).max())


def overflows_32_bits(layer: Contraction) -> bool:
    return layer.input.dtype == DType.INT16 and largest_magnitude(layer) << 15 >= 1 << 31


def _split_offset(limits: tuple[Array, Array], added: Array, factor: Array, bits: int) -> tuple[Array, Array]:
    """`whole` and `start` such that `(whole << bits) + start * factor - added` is within the limits; -1 for none."""
    least, greatest = limits
    greatest = np.where(greatest == UNBOUNDED, least + (1 << bits), greatest)
    room = (greatest + added)[:, None] - np.outer(factor, range(HEAD_STARTS))
    fits = room & ((1 << bits) - 1) <= (greatest - least)[:, None]
    start = fits.argmax(axis=1)
    whole = room[np.arange(len(start)), start] >> bits
    return whole, np.where(fits.any(axis=1) & (np.abs(whole) < 1 << 30), start, -1)


def _factors_near(ideal: Array) -> Iterator[Array]:
    nearest = np.rint(ideal).astype(np.int64)
    towards = np.where(ideal > nearest, 1, -1)
    return (np.clip(nearest + step * towards, 0, (1 << 31) - 1) for step in (0, 1, -1))


def _where(condition: Array, chosen: Sequence[Array | int], others: Sequence[Array]) -> list[Array]:
    return [np.where(condition, a, b) for a, b in zip(chosen, others, strict=True)]

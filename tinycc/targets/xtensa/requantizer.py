"""Chooses a layer's epilogue, the shortest that provably gives TFLM's bits, and works out its constants."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tinycc.compiler.fixed_point import Multiplier, rescale
from tinycc.compiler.types import Array, DType, TensorType
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.arithmetic.requantize import Staircase
from tinycc.targets.xtensa.epilogue import SATURATED, WEIGHT_BITS, Epilogue

VALUE_LIMIT = (1 << 31) - (1 << 12)
"""Of what is multiplied by a factor. The margin leaves room for rounding."""

LEAST_EXPONENT = -16
"""Of a multiplier whose affine form can be checked in 64 bits."""

LONGEST_SIGN_STEP = 128
"""That ADDI can subtract."""

Form = tuple[Epilogue, dict[str, Array]]
"""With each channel's constants. `bias` is added to the layer's own, once that is scaled."""


@dataclass(frozen=True)
class Requantizer:
    """For sums that reach the epilogue multiplied by `scale`. Kernels take their weights from here."""

    layer: Contraction
    scale: int
    epilogue: Epilogue
    constants: dict[str, Array]

    @classmethod
    def narrow(cls, layer: Contraction, scale: int = 0) -> "Requantizer | None":
        """If the sums fit the accumulator's low word. Unless it is affine, the kernel must undo any odd factor."""
        if layer.bias.dtype == np.int64:
            return None
        layer, scale = _settled(layer), scale or 1 << _weight_bits(layer)
        form = _affine(layer, scale)
        if not form and _fits(layer, scale):
            form = exact_form(layer.multipliers, layer.output, layer.output_bounds, (scale & -scale).bit_length() - 1)
        return form and cls(layer, scale, replace(form[0], weight_bits=_weight_bits(layer)), form[1])

    @classmethod
    def wide(cls, layer: Contraction) -> "Requantizer | None":
        """For sums that are read from all of the accumulator."""
        if layer.bias.dtype == np.int64:
            bits, form = 0, _rounding_once(layer)
        else:
            layer = _settled(layer)
            bits = least_bits(layer.multipliers)
            form = exact_form(layer.multipliers, layer.output, layer.output_bounds, bits)
        if not form or bits >= _weight_bits(layer):
            return None
        epilogue = replace(form[0], weight_bits=_weight_bits(layer))
        if _fits(layer, 1 << bits):
            return cls(layer, 1 << bits, replace(epilogue, headroom=bits), form[1])
        if _fits(layer, 1) and _saturates_at(layer, SATURATED >> bits):
            return cls(layer, 1, replace(epilogue, headroom=0, late_bits=bits), form[1])
        return None

    def sharing(self) -> "Requantizer":
        """With one copy of each constant that is alike in all channels, as it is when the weights have one scale."""
        alike = tuple(name for name in self.epilogue.fields[1:] if _shared(self.constants[name]) is not None)
        return replace(self, epilogue=replace(self.epilogue, shared=alike))

    @cached_property
    def weights(self) -> Array:
        """Less their zero points."""
        weights, zero_points = self.layer.weights, self.layer.weight_zero_points
        return weights - zero_points.astype(np.int16)[:, None, None, None] if zero_points.any() else weights

    def table(self, added: int | Array, extra: int = 0) -> Array:
        """[channels, fields], for a kernel that multiplies each input less its zero point, plus `added`.

        `extra` is added to every bias.
        """
        excess = (self.weights * np.asarray(added, np.int32)).reshape(len(self.weights), -1).sum(1, dtype=np.int64)
        bias = self.scale * (self.layer.bias - excess + extra) + self.constants.get("bias", 0)
        constants = self.constants | {"bias": bias}
        return np.stack([constants[field] for field in self.epilogue.fields], axis=1).astype(np.uint32)


@dataclass(frozen=True)
class Rescaling:
    """By one multiplier for all channels. `setup` loads its constants, and values are shifted up by `bits`."""

    bits: int
    epilogue: Epilogue
    setup: tuple[str, ...]


@dataclass(frozen=True)
class _Settled(Contraction):
    """A channel whose output never changes often has a huge bias. Here it is a quarter of a small one instead."""

    constant: Array
    steps: Array

    @property
    def bias(self) -> Array:
        return np.where(self.constant, 4 * self.steps, super().bias).astype(np.int32)

    @cached_property
    def multipliers(self) -> Multiplier:
        pairs = zip(Multiplier.of(0.25), self.op.multipliers(self.node.signature), strict=True)
        return Multiplier(*(np.where(self.constant, *pair) for pair in pairs))


def _settled(layer: Contraction) -> Contraction:
    if isinstance(layer, _Settled):
        return layer
    bounds, zero_point = np.stack(layer.sum_bounds), layer.output.zero_point
    low, high = np.clip(rescale(bounds, layer.multipliers) + zero_point, *layer.output_bounds) - zero_point
    constant = (low == high) & (np.abs(bounds).max(axis=0) < 1 << 31 >> np.maximum(layer.multipliers.shift, 0))
    if not constant.any():
        return layer
    weights = layer.weights.copy()
    weights[constant] = layer.weight_zero_points[constant, None, None, None]
    return _Settled(layer.node, layer.op, layer.window, layer.input_shape, layer.output_shape, weights, constant, low)


def _weight_bits(layer: Contraction) -> int:
    return WEIGHT_BITS - bool(layer.weight_zero_points.any())


def _fits(layer: Contraction, scale: int) -> bool:
    return max(int(np.abs(bound).max()) for bound in layer.sum_bounds) * scale < VALUE_LIMIT


def _saturates_at(layer: Contraction, limit: int) -> bool:
    """Whether no output tells a sum past `limit`, either way, from the limit itself."""
    bounds = np.stack(layer.sum_bounds)
    whole, limited = (rescale(sums, layer.multipliers) for sums in (bounds, np.clip(bounds, -limit, limit)))
    steps = np.subtract(layer.output_bounds, layer.output.zero_point)
    return np.array_equal(np.clip(whole, *steps), np.clip(limited, *steps))


def _shared(values: Array) -> int | None:
    distinct = np.unique(values)
    return int(distinct[0]) if len(distinct) == 1 else None


def _form(epilogue: Epilogue, **constants: Array) -> Form:
    return replace(epilogue, shift=_shared(constants["shift"])), constants


def least_bits(multipliers: Multiplier) -> int:
    """That values must be shifted up by for `exact_form`."""
    return 2 + max(int(np.max(multipliers.shift)), 0)


def exact_form(multipliers: Multiplier, output: TensorType, bounds: tuple[int, int], bits: int) -> Form | None:
    """TFLM's two roundings as one addition, for values that are shifted up by `bits`."""
    if bits < least_bits(multipliers):
        return None
    mantissa, shift = multipliers
    first, second = bits - 1 - np.maximum(shift, 0), np.maximum(-shift, 0)
    vanishes = first + second > 30
    second = second * ~vanishes
    zero_point = output.zero_point << first + second
    late = 0 if np.abs(zero_point).max() < 1 << 29 else output.zero_point
    above = (1 << first - 1) + ((1 << second) >> 1 << first) + zero_point * (not late)
    # The second rounding takes ties away from zero, which does not show where negative results are clamped.
    steps = ((second > 0) & (bounds[0] < output.zero_point)) << first
    step = _shared(steps[~vanishes]) if steps.max() <= LONGEST_SIGN_STEP else None
    epilogue = Epilogue(output.dtype, bounds, affine=False, sign_step=step, zero_point=late)
    return _form(epilogue, factor=mantissa * ~vanishes, shift=first + second, above=above, below=above - steps)


def rescaling(multiplier: Multiplier, output: TensorType, bounds: tuple[int, int]) -> Rescaling | None:
    multipliers = Multiplier(*np.array(multiplier)[:, None])
    bits = least_bits(multipliers)
    if not (form := exact_form(multipliers, output, bounds, bits)):
        return None
    epilogue, constants = form
    return Rescaling(bits, epilogue, tuple(f"mov {name}, ={constants[name][0]}" for name in epilogue.fields[1:]))


def _rounding_once(layer: Contraction) -> Form | None:
    """The rule of int16 layers with an int64 bias, whose multiplier has 16 bits."""
    mantissa, shift = layer.multipliers.mantissa, -1 - layer.multipliers.shift
    if shift.min() < 1 or shift.max() > 30:
        return None
    factor, half = np.minimum((mantissa + (1 << 15)) >> 16, 0x7FFF) << 16, 1 << shift - 1
    epilogue = Epilogue(layer.output.dtype, layer.output_bounds, affine=False, sign_step=0)
    return _form(epilogue, factor=factor, shift=shift, above=half)


def _affine(layer: Contraction, scale: int) -> Form | None:
    """`mulsh(scale * sum + nudge, factor) >> shift`, if some nudge and factor put every step in its place."""
    mantissa, exponent = Multiplier.of(np.ldexp(layer.multipliers.mantissa, layer.multipliers.shift - 31))
    is_plausible = layer.output.dtype == DType.INT8 and exponent.min() >= LEAST_EXPONENT and _fits(layer, scale)
    if not (stairs := is_plausible and Staircase.of(layer)):
        return None
    bits = scale.bit_length() - 1
    shift, stairs = bits - 1 - exponent, replace(stairs, levels=stairs.levels + layer.output.zero_point)
    found = _search(stairs, (mantissa << bits) // scale, shift + 32, scale)
    if not found or max(np.abs(scale * bound + found[1]).max() for bound in layer.sum_bounds) >= VALUE_LIMIT:
        return None
    return _form(Epilogue(DType.INT8, layer.output_bounds, affine=True), factor=found[0], bias=found[1], shift=shift)


def _search(stairs: Staircase, factor: Array, bits: Array, scale: int) -> tuple[Array, Array] | None:
    """Each channel's factor and nudge. The room for a nudge is concave in the factor, so halving steps climb to it."""

    def offsets(channels: Array, factors: Array) -> tuple[Array, Array]:
        own = Staircase(stairs.levels, stairs.thresholds[channels], stairs.least[channels], stairs.greatest[channels])
        return own.offsets(factors * scale, bits[channels])

    def solves(pending: Array) -> bool:
        for step in 1 << np.arange(17)[::-1]:
            trial = factor[pending]
            low, high = offsets(pending, trial)
            least, greatest = -(-low // trial), high // trial
            nudge[pending], missed = np.clip(0, least, greatest), least > greatest
            if not missed.any():
                return True
            pending, trial, room = pending[missed], trial[missed], (high - low)[missed]
            low, high = offsets(pending, trial + 1)
            factor[pending] = np.minimum(trial + np.where(high - low > room, step, -step), (1 << 31) - 2)
        return False

    # Where there is no solution, the first few channels nearly always show it.
    nudge = np.zeros_like(factor)
    return (factor, nudge) if all(map(solves, np.split(np.arange(len(factor)), [8]))) else None

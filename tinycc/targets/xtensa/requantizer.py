"""The forms of requantization that MAC16 kernels have short code for, and their constants as epilogues read them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tinycc.compiler.fixed_point import Multiplier
from tinycc.compiler.types import Array, DType, TensorType
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.arithmetic.requantization import FixedScale, Line, OneRounding, Requantization, Sums
from tinycc.targets.arithmetic.requantization.lines import VALUE_LIMIT
from tinycc.targets.arithmetic.requantization.problem import shared
from tinycc.targets.arithmetic.requantization.roundings import settled
from tinycc.targets.xtensa.epilogue import SATURATED, WEIGHT_BITS, Epilogue
from tinycc.targets.xtensa.machine import ESP32

LONGEST_SIGN_STEP = 128
"""That ADDI can subtract."""


@dataclass(frozen=True)
class Requantizer:
    """For sums that reach the epilogue multiplied by `scale`. Kernels take their weights from here."""

    layer: Contraction
    scale: int
    epilogue: Epilogue
    constants: dict[str, Array]
    """Each channel's. `bias` is added to the layer's own, once that is scaled."""

    @classmethod
    def narrow(cls, layer: Contraction, scale: int = 0) -> "Requantizer | None":
        """If the sums fit the accumulator's low word. Unless the bias rounds, kernels undo any odd factor."""
        layer, scale = settled(layer), scale or 1 << _weight_bits(layer)
        if not _fits(sums := Sums.of(layer), scale):
            return None
        line = Line(scale).solve(sums) if layer.output.dtype == DType.INT8 else None
        found = line or FixedScale((scale & -scale).bit_length() - 1).solve(sums)
        return cls._of(layer, scale, found) if found else None

    @classmethod
    def wide(cls, layer: Contraction) -> "Requantizer | None":
        """For sums that are read from all of the accumulator."""
        sums = Sums.of(layer := settled(layer))
        bits = 0 if sums.rounds_once else FixedScale.least_bits(sums.multipliers)
        limit = SATURATED >> bits
        limited = replace(sums, least=sums.least.clip(-limit, limit), greatest=sums.greatest.clip(-limit, limit))
        found = _rounding_once(sums) if sums.rounds_once else FixedScale(bits).solve(limited)
        if not found or bits >= _weight_bits(layer):
            return None
        if _fits(sums, 1 << bits):
            return cls._of(layer, 1 << bits, found, headroom=bits)
        whole, clipped = (sums.outputs(np.stack([x.least, x.greatest])) for x in (sums, limited))
        if _fits(sums, 1) and not sums.rounds_once and np.array_equal(whole, clipped):
            return cls._of(layer, 1, found, headroom=0, late_bits=bits)
        return None

    @classmethod
    def _of(
        cls, layer: Contraction, scale: int, found: Requantization, headroom: int | None = None, late_bits: int = 0
    ) -> "Requantizer":
        epilogue = _epilogue(found, layer.output, layer.output_bounds)
        epilogue = replace(epilogue, weight_bits=_weight_bits(layer), headroom=headroom, late_bits=late_bits)
        return cls(layer, scale, epilogue, _constants(found))

    def with_one_shift(self, tile: int) -> "Requantizer | None":
        """For each `tile` of neighbouring channels."""
        found = Line(self.scale, shift_tile=tile).solve(Sums.of(self.layer)) if self.epilogue.rounds_in_bias else None
        return replace(self, constants=_constants(found)) if found else None

    def sharing(self) -> "Requantizer":
        """With one copy of each constant that is alike in all channels, as it is when the weights have one scale."""
        if self.layer.is_replaceable:
            return self.with_apart()
        return self.with_apart(*(x for x in self.epilogue.constants[1:] if shared(self.constants[x]) is not None))

    def with_apart(self, *names: str) -> "Requantizer":
        """With all the other constants in each channel's record."""
        return replace(self, epilogue=replace(self.epilogue, apart=names))

    @cached_property
    def weights(self) -> Array:
        """Less their zero points."""
        weights, zero_points = self.layer.weights, self.layer.weight_zero_points
        return weights - zero_points.astype(np.int16)[:, None, None, None] if zero_points.any() else weights

    def biases(self, added: int | Array, extra: int = 0) -> Array:
        """For a kernel that multiplies each input less its zero point, plus `added`. `extra` is added to every sum."""
        excess = (self.weights * np.asarray(added, np.int32)).reshape(len(self.weights), -1).sum(1, dtype=np.int64)
        return np.asarray(self.scale * (self.layer.bias - excess + extra) + self.constants["bias"])

    def table(self, added: int | Array, extra: int = 0) -> Array:
        """[channels, fields], with those biases."""
        constants = self.constants | {"bias": self.biases(added, extra)}
        return np.stack([constants[field] for field in self.epilogue.fields], axis=1).astype(np.uint32)


@dataclass(frozen=True)
class Rescaling:
    """By one multiplier for all channels. `setup` loads its constants, and values are shifted up by `bits`."""

    bits: int
    epilogue: Epilogue
    setup: tuple[str, ...]


def rescaling(multiplier: Multiplier, output: TensorType, bounds: tuple[int, int]) -> Rescaling | None:
    """The caller sees to it that its values, shifted up, stay below `VALUE_LIMIT`."""
    multipliers, zero = Multiplier(*np.array(multiplier)[:, None]), np.zeros(1, np.int64)
    bits = FixedScale.least_bits(multipliers)
    if not (found := FixedScale(bits).solve(Sums(zero, zero, multipliers, output.zero_point, bounds))):
        return None
    epilogue, constants = _epilogue(found, output, bounds), _constants(found)
    setup = [line for name in epilogue.fields[1:] for line in ESP32.constant(name, int(constants[name][0]))]
    return Rescaling(bits, epilogue, (f"ssai {constants['shift'][0]}", *setup))


def _weight_bits(layer: Contraction) -> int:
    return WEIGHT_BITS - 1 if layer.weight_zero_points.any() else WEIGHT_BITS


def _fits(sums: Sums, scale: int) -> bool:
    return int(sums.reach.max()) * scale < VALUE_LIMIT


def _rounding_once(sums: Sums) -> Requantization | None:
    """On the product's high word, which can hold the rounding if the shift is long enough."""
    if not (found := OneRounding().solve(sums)) or found.shift.min() < 33 or found.shift.max() > 62:
        return None
    return replace(found, offset=found.offset >> 32, shift=found.shift - 32, product_shift=32)


def _epilogue(found: Requantization, output: TensorType, bounds: tuple[int, int]) -> Epilogue:
    steps = np.broadcast_to(found.negative_step, found.factor.shape)[found.factor > 0]
    return Epilogue(
        output.dtype,
        bounds,
        rounds_in_bias=isinstance(found.form, Line),
        sign_step=shared(steps) if steps.max(initial=0) <= LONGEST_SIGN_STEP else None,
        zero_point=found.late_offset,
    )


def _constants(found: Requantization) -> dict[str, Array]:
    roundings = {"above": found.offset, "below": found.offset - found.negative_step}
    return {"bias": found.nudge, "factor": found.factor, "shift": found.shift, **roundings}

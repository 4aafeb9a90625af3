"""From a sum in the MAC16 accumulator to a stored output, by the shortest steps that provably give TFLM's bits."""

from dataclasses import dataclass, replace

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.targets.contraction import Contraction
from tinycc.targets.requantize import Staircase
from tinycc.targets.xtensa.instructions import advance

WEIGHT_SCALE = 256
"""Weights are widened by masking, which leaves each in the top byte of a halfword."""

INT32_LIMIT = 1 << 31


@dataclass(frozen=True)
class Epilogue:
    """The code: `clamp((mulsh(value, factor) + rounding) >> shift)`, with each channel's constants in registers.

    An `affine` one has its rounding and the zero point inside the bias. Otherwise the rounding depends on the sign.
    With `headroom`, sums outgrow the accumulator's low word: all 40 bits are read, and scaled by `2**headroom`.
    """

    dtype: DType
    bounds: tuple[int, int]
    affine: bool
    shift: int | None = None
    """If every channel has the same."""
    zero_point: int = 0
    """If it is too large to go before the shift."""
    headroom: int | None = None

    @property
    def fields(self) -> list[str]:
        return ["bias", "factor", *["shift"] * (self.shift is None), *["above", "below"] * (not self.affine)]

    def load(self, record: str, *only: str) -> list[str]:
        """A channel's constants, or `only` some, into the registers of their names."""
        chosen = {name: 4 * index for index, name in enumerate(self.fields) if name in (only or self.fields)}
        return [
            *(f"l32i {name}, {record}, {place}" for name, place in chosen.items()),
            *["ssr shift"] * ("shift" in chosen),
        ]

    def start(self) -> list[str]:
        return ["wsr bias, acclo"] if self.headroom is None else ["mul.aa.ll =0, =0"]

    def take(self) -> list[str]:
        """The finished sum into `value`."""
        return ["rsr value, acclo"] if self.headroom is None else [*whole_sum(self.headroom), "add value, value, bias"]

    def finish(self, pointer: str, offset: int = 0, value: str = "value") -> list[str]:
        def update(mnemonic: str, operand: int | str) -> str:
            return f"{mnemonic} {value}, {value}, {operand}"

        (low, high), (least, greatest), bits = self.bounds, self.dtype.bounds, 8 * self.dtype.itemsize
        rounding = ["mov rounding, above", f"movltz rounding, below, {value}", update("add", "rounding")]
        return [
            update("mulsh", "factor"),
            *rounding * (not self.affine),
            f"sra {value}, {value}" if self.shift is None else update("srai", self.shift),
            *[update("addi", self.zero_point)] * bool(self.zero_point),
            *[update("clamps", bits - 1)] * (low == least or high == greatest),
            *[update("max", f"={low}")] * (low != least),
            *[update("min", f"={high}")] * (high != greatest),
            f"s{bits}i {value}, {pointer}, {offset}",
        ]

    def finish_each(self, count: int, stride: int, group: int) -> list[list[str]]:
        """For outputs `stride` elements apart from `y`, which moves once for a `group` if a store can reach so far."""
        group, stride, each = min(group, 255 // stride + 1), stride * self.dtype.itemsize, []
        for index in range(count):
            place = index % group
            moves = place + 1 == group or index + 1 == count
            each.append([*self.finish("y", place * stride), *advance("y", (place + 1) * stride * moves)])
        return each


def whole_sum(headroom: int, result: str = "value", top: str = "rounding") -> list[str]:
    """The accumulator's 40 bits, scaled by `2**headroom` in place of `WEIGHT_SCALE`."""
    return [
        f"rsr {result}, acclo",
        f"rsr {top}, acchi",
        f"srli {result}, {result}, {8 - headroom}",
        f"slli {top}, {top}, {24 + headroom}",
        f"or {result}, {result}, {top}",
    ]


@dataclass(frozen=True)
class Requantizer:
    """A layer's epilogue and its constants, for sums of `weights` that reach it multiplied by `scale`."""

    epilogue: Epilogue
    weights: Array
    """The layer's, with zeros for a channel whose output never changes."""
    scale: int
    constants: dict[str, Array]

    def table(self, added: int | Array) -> Array:
        """[channels, fields], for a kernel that multiplies each input less its zero point, plus `added`."""
        excess = (self.weights * np.asarray(added, np.int64)).reshape(len(self.weights), -1).sum(axis=1)
        constants = self.constants | {"bias": self.constants["bias"] - self.scale * excess}
        return np.stack([constants[field] for field in self.epilogue.fields], axis=1).astype(np.uint32)


def requantizer(layer: Contraction, scale: int = WEIGHT_SCALE) -> Requantizer | None:
    """For sums that are read from the low word, if they provably fit it when multiplied by `scale`."""
    if layer.bias.dtype == np.int64:
        return None
    stairs = Staircase.of(layer) if layer.output.dtype == DType.INT8 else None
    found = _affine(layer, stairs, scale) if stairs else None
    if found is None and _fits(layer, scale):
        found = _exact(layer, scale)
    return found


def wide_requantizer(layer: Contraction) -> Requantizer | None:
    """For sums that are read from all of the accumulator."""
    if layer.bias.dtype == np.int64:
        return _rounding_once(layer) if _fits(layer, 1) else None
    headroom = 2 + max(int(layer.multipliers.shift.max()), 0)
    return _exact(layer, 1 << headroom, headroom) if headroom < 8 and _fits(layer, 1 << headroom) else None


def any_requantizer(layer: Contraction) -> Requantizer | None:
    return requantizer(layer) or wide_requantizer(layer)


def _fits(layer: Contraction, scale: int) -> bool:
    return max(int(np.abs(bound).max()) for bound in layer.sum_bounds) * scale < INT32_LIMIT


def _made(layer: Contraction, epilogue: Epilogue, scale: int, weights: Array, **constants: Array) -> Requantizer:
    shifts = np.unique(constants["shift"])
    epilogue = replace(epilogue, shift=int(shifts[0]) if len(shifts) == 1 else None)
    return Requantizer(epilogue, weights, scale, constants)


def _exact(layer: Contraction, scale: int, headroom: int | None = None) -> Requantizer | None:
    """TFLM's two roundings. The kernel must divide values by any odd factor of `scale` first."""
    bits = (scale & -scale).bit_length() - 1
    mantissa, shift = layer.multipliers
    places, right = bits - 1 - np.maximum(shift, 0), np.maximum(-shift, 0)
    if places.min() < 1:
        return None
    vanishes = places + right > 30
    right = np.where(vanishes, 0, right)
    above = (1 << places - 1) + ((1 << right) >> 1 << places)
    below = above - (right > 0) * (1 << places)
    zero_point = layer.output.zero_point << places + right
    early = np.abs(zero_point).max() < 1 << 29
    if not early and layer.output.dtype != DType.INT8:
        return None
    late = 0 if early else layer.output.zero_point
    epilogue = Epilogue(layer.output.dtype, layer.output_bounds, False, None, late, headroom)
    roundings = {"above": above + zero_point * early, "below": below + zero_point * early}
    bias, factor = layer.bias.astype(np.int64) * scale, mantissa * ~vanishes
    return _made(layer, epilogue, scale, layer.weights, bias=bias, factor=factor, shift=places + right, **roundings)


def _rounding_once(layer: Contraction) -> Requantizer | None:
    """The rule of int16 layers with an int64 bias, whose multiplier has 16 bits."""
    mantissa, shift = layer.multipliers
    right = -1 - shift
    if right.min() < 1 or right.max() > 30 or layer.output.zero_point:
        return None
    factor, half = np.minimum((mantissa + (1 << 15)) >> 16, 0x7FFF) << 16, 1 << right - 1
    epilogue = Epilogue(layer.output.dtype, layer.output_bounds, affine=False, headroom=0)
    return _made(layer, epilogue, 1, layer.weights, bias=layer.bias, factor=factor, shift=right, above=half, below=half)


def _affine(layer: Contraction, stairs: Staircase, scale: int) -> Requantizer | None:
    """`mulsh(scale * sum + nudge, factor) >> shift`, if some nudge and factor put every step in its place."""
    mantissa, exponent = layer.multipliers
    reached = (stairs.thresholds <= stairs.least).sum(axis=1)
    constant = reached == (stairs.thresholds <= stairs.greatest).sum(axis=1)
    live = np.flatnonzero(~constant)
    if (exponent[live] < -16).any():
        return None
    # A channel that never changes needs no weights: a bias and a factor of a quarter give its output.
    bits = scale.bit_length() - 1
    shift = np.where(constant, 0, bits - 1 - exponent)
    factor = np.where(constant, 1 << 30, (mantissa << bits) // scale)
    bias = (layer.output_bounds[0] + reached) << 2
    stairs = replace(_channels(stairs, live), levels=stairs.levels + layer.output.zero_point)
    found = _search(stairs, factor[live], shift[live] + 32, scale)
    if found is None:
        return None
    factor[live], nudge = found
    if any((np.abs(scale * bound[:, 0] + nudge) >= INT32_LIMIT).any() for bound in (stairs.least, stairs.greatest)):
        return None
    bias[live] = scale * layer.bias[live].astype(np.int64) + nudge
    weights = layer.weights * ~constant[:, None, None, None]
    epilogue = Epilogue(layer.output.dtype, layer.output_bounds, affine=True)
    return _made(layer, epilogue, scale, weights, bias=bias, factor=factor, shift=shift)


def _channels(stairs: Staircase, chosen: Array) -> Staircase:
    return Staircase(stairs.levels, stairs.thresholds[chosen], stairs.least[chosen], stairs.greatest[chosen])


def _search(stairs: Staircase, factor: Array, bits: Array, scale: int) -> tuple[Array, Array] | None:
    """Each channel's factor and nudge. The room for a nudge is concave in the factor, so halving steps climb to it."""
    if (np.abs(stairs.thresholds).max(initial=0) * scale >= INT32_LIMIT) or bits.max(initial=0) > 55:
        return None
    factor, nudge, pending = factor.copy(), np.zeros_like(factor), np.arange(len(factor))
    for step in 1 << np.arange(17)[::-1]:
        rest, trial = _channels(stairs, pending), factor[pending]
        low, high = rest.offsets(trial * scale, bits[pending])
        nudge[pending] = -(-low // trial)
        missed = nudge[pending] * trial > high
        if not missed.any():
            return factor, nudge
        pending, room = pending[missed], (high - low)[missed]
        low, high = _channels(stairs, pending).offsets((factor[pending] + 1) * scale, bits[pending])
        factor[pending] = np.minimum(factor[pending] + np.where(high - low > room, step, -step), INT32_LIMIT - 2)
    return None

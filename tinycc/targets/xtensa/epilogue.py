"""The code that turns a sum in the MAC16 accumulator into a stored output."""

from dataclasses import dataclass

from tinycc.compiler.types import DType
from tinycc.targets.xtensa.instructions import BYTE_REACH, advance, offset

WEIGHT_BITS = 8
"""Widening by a mask leaves a weight this far up in a halfword. One with a zero point needs a bit more room."""

SATURATED = 1 << 30


@dataclass(frozen=True)
class Epilogue:
    """The code: `clamp((mulsh(value, factor) + rounding) >> shift)`, with each channel's constants in registers.

    An `affine` one has its rounding and the zero point inside the bias. Otherwise the rounding is `above`, or for a
    negative value `below`.
    With `headroom`, sums outgrow the accumulator's low word: all 40 bits are read, and scaled by `2**headroom`.
    """

    dtype: DType
    bounds: tuple[int, int]
    affine: bool
    shift: int | None = None
    """If every channel has the same."""
    sign_step: int | None = None
    """`above - below`, if every channel has the same and it fits an immediate."""
    zero_point: int = 0
    """If it is too large to go before the shift."""
    headroom: int | None = None
    late_bits: int = 0
    """If even so they need the whole word: they are limited to where the output saturates, then scaled by this."""
    weight_bits: int = WEIGHT_BITS
    shared: tuple[str, ...] = ()
    """Constants that are stored once for all channels, and that the function keeps in its frame."""

    @property
    def fields(self) -> list[str]:
        stored = {
            "bias": True,
            "factor": True,
            "shift": self.shift is None,
            "above": not self.affine,
            "below": not self.affine and self.sign_step is None,
        }
        return [name for name, is_stored in stored.items() if is_stored and name not in self.shared]

    def load(self, record: str, *only: str) -> list[str]:
        """A channel's constants, or `only` some, into the registers of their names."""
        homes = (record, self.fields), ("a1", self.shared)
        places = {name: f"{base}, {4 * index}" for base, names in homes for index, name in enumerate(names)}
        chosen = [name for name in places if name in (only or places)]
        return [*(f"l32i {name}, {places[name]}" for name in chosen), *["ssr shift"] * ("shift" in chosen)]

    def start(self) -> list[str]:
        return ["wsr bias, acclo"] if self.headroom is None else ["mul.aa.ll =0, =0"]

    def take(self) -> list[str]:
        """The finished sum into `value`."""
        if self.headroom is None:
            return ["rsr value, acclo"]
        return [*whole_sum(self.headroom, weight_bits=self.weight_bits), *self.add_bias()]

    def add_bias(self) -> list[str]:
        total = ["add value, value, bias"]
        if self.late_bits:
            limit = SATURATED >> self.late_bits
            total += [f"min value, value, ={limit}", f"max value, value, ={-limit}"]
            total += [f"slli value, value, {self.late_bits}"]
        return total

    def _rounded(self, value: str, spare: str) -> list[str]:
        if self.affine:
            return []
        if self.sign_step == 0:
            return [f"add {value}, {value}, above"]
        below = offset(spare, "below", 0) if self.sign_step is None else offset(spare, "above", -self.sign_step)
        return [*below, f"movgez {spare}, above, {value}", f"add {value}, {value}, {spare}"]

    def finish(self, pointer: str, place: int = 0, value: str = "value", spare: str = "rounding") -> list[str]:
        """`spare` may be `below` itself, if that is loaded for each output."""
        return [
            f"mulsh {value}, {value}, factor",
            *self._rounded(value, spare),
            f"sra {value}, {value}" if self.shift is None else f"srai {value}, {value}, {self.shift}",
            *advance(value, self.zero_point),
            *saturate(value, self.dtype, self.bounds),
            f"s{8 * self.dtype.itemsize}i {value}, {pointer}, {place}",
        ]

    def finish_each(self, count: int, stride: int, group: int) -> list[list[str]]:
        """For outputs `stride` elements apart from `y`, which moves once for a `group` if a store can reach so far."""
        group, stride, each = min(group, BYTE_REACH // stride + 1), stride * self.dtype.itemsize, []
        for index in range(count):
            place = index % group
            moves = place + 1 == group or index + 1 == count
            each.append([*self.finish("y", place * stride), *advance("y", (place + 1) * stride * moves)])
        return each


def saturate(value: str, dtype: DType, bounds: tuple[int, int]) -> list[str]:
    (low, high), (least, greatest) = bounds, dtype.bounds
    return [
        *[f"clamps {value}, {value}, {8 * dtype.itemsize - 1}"] * (low == least or high == greatest),
        *[f"max {value}, {value}, ={low}"] * (low != least),
        *[f"min {value}, {value}, ={high}"] * (high != greatest),
    ]


def whole_sum(headroom: int, result: str = "value", top: str = "rounding", weight_bits: int = WEIGHT_BITS) -> list[str]:
    """The accumulator's 40 bits, scaled by `2**headroom` in place of `2**weight_bits`."""
    return [
        f"rsr {result}, acclo",
        f"rsr {top}, acchi",
        f"srli {result}, {result}, {weight_bits - headroom}",
        f"slli {top}, {top}, {32 - weight_bits + headroom}",
        f"or {result}, {result}, {top}",
    ]

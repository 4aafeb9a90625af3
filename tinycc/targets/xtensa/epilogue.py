"""The epilogue: the code that turns a sum in the MAC16 accumulator into a stored output.

Weights are widened by masking, which leaves each in the top byte of a halfword, so the accumulator holds 256 times the
sum. It starts at the bias, whose eight extra bits let the bias carry the rounding as well. The shortest epilogue is:

    rsr    value, acclo
    wsr    bias, acclo            the next sum starts
    mulsh  value, value, factor   the high word of the product
    sra    value, value           by the channel's shift, in SAR
    clamps value, value, 7
    s8i    value, y, 0
"""

from dataclasses import dataclass

from tinycc.compiler.types import DType
from tinycc.kernel.types import c_type
from tinycc.targets.machine import Builder
from tinycc.targets.xtensa.machine import ESP32
from tinycc.targets.xtensa.table import WORD

WEIGHT_BITS = 8
"""How far up in its halfword a widened weight lies. One with a zero point needs a bit more room."""

SATURATED = 1 << 30


@dataclass(frozen=True)
class Epilogue:
    """It computes `clamp((mulsh(value, factor) + rounding) >> shift)`, with a channel's constants in registers."""

    dtype: DType
    bounds: tuple[int, int]
    rounds_in_bias: bool
    """Otherwise the rounding is the constant `above`, or for a negative value `below`."""
    sign_step: int | None = None
    """`above - below`, if every channel has the same and it fits an immediate."""
    zero_point: int = 0
    """Added after the shift, if it is too large to go before."""
    headroom: int | None = None
    """If sums outgrow the accumulator's low word: all 40 bits are read, and scaled by `2**headroom` in place of 256."""
    late_bits: int = 0
    """If even so they need the whole word: they are limited to where the output saturates, then shifted up by this."""
    weight_bits: int = WEIGHT_BITS
    apart: tuple[str, ...] = ("shift",)
    """The constants that are not in each channel's record, because a kernel stores them in less room."""

    @property
    def constants(self) -> list[str]:
        names = ["bias", "factor", "shift"]
        if not self.rounds_in_bias:
            names += ["above", "below"] if self.sign_step is None else ["above"]
        return names

    @property
    def fields(self) -> list[str]:
        """The words of a channel's record."""
        return [name for name in self.constants if name not in self.apart]

    @property
    def output_parameter(self) -> str:
        return f"{c_type(self.dtype)} *y"

    @property
    def store(self) -> str:
        return f"s{8 * self.dtype.itemsize}i"

    def load(self, asm: Builder, record: str, *only: str) -> None:
        """A channel's constants, or `only` some, into the registers of their names."""
        for index, name in enumerate(self.fields):
            if name in only or not only:
                asm.load("l32i", name, record, WORD * index)

    def start(self) -> list[str]:
        return ["wsr bias, acclo"] if self.headroom is None else ["mul.aa.ll =0, =0"]

    def take(self) -> list[str]:
        """The finished sum into `value`."""
        if self.headroom is None:
            return ["rsr value, acclo"]
        return [*whole_sum("value", self.headroom, self.weight_bits), *self.add_bias()]

    def add_bias(self) -> list[str]:
        lines = ["add value, value, bias"]
        if self.late_bits:
            limit = SATURATED >> self.late_bits
            lines += [f"min value, value, ={limit}", f"max value, value, ={-limit}"]
            lines.append(f"slli value, value, {self.late_bits}")
        return lines

    def rescale(self, value: str = "value", result: str = "", factor: str = "factor") -> list[str]:
        """From a sum to the output, in place unless a `result` is named."""
        result = result or value
        lines = [f"mulsh {result}, {value}, {factor}"]
        if not self.rounds_in_bias and self.sign_step == 0:
            lines.append(f"add {result}, {result}, above")
        elif not self.rounds_in_bias:
            below = "mov rounding, below" if self.sign_step is None else f"addi rounding, above, {-self.sign_step}"
            lines += [below, f"movgez rounding, above, {result}", f"add {result}, {result}, rounding"]
        lines += [f"sra {result}, {result}", *ESP32.add(result, result, self.zero_point)]
        return [*lines, *saturate(result, self.dtype, self.bounds)]


def saturate(value: str, dtype: DType, bounds: tuple[int, int]) -> list[str]:
    (low, high), (least, greatest), lines = bounds, dtype.bounds, []
    if low == least or high == greatest:
        lines.append(f"clamps {value}, {value}, {8 * dtype.itemsize - 1}")
    if low != least:
        lines.append(f"max {value}, {value}, ={low}")
    if high != greatest:
        lines.append(f"min {value}, {value}, ={high}")
    return lines


def whole_sum(result: str, headroom: int, weight_bits: int = WEIGHT_BITS) -> list[str]:
    """The accumulator's 40 bits, scaled by `2**headroom` in place of `2**weight_bits`."""
    return [
        f"rsr {result}, acclo",
        "rsr top, acchi",
        f"srli {result}, {result}, {weight_bits - headroom}",
        f"slli top, top, {32 - weight_bits + headroom}",
        f"or {result}, {result}, top",
    ]

"""How the sums of a convolution or dense layer start, grow and become results, for each mix of element types."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np

from tinycc.codegen.plain.expressions import Expr
from tinycc.codegen.plain.rendering import render
from tinycc.codegen.plain.source import linear, literal, narrowest
from tinycc.codegen.plain.tracing import DOUBLING_LIMIT, CNamespace
from tinycc.compiler.fixed_point import can_overflow, wide_multiplier
from tinycc.compiler.operators.base import apply_clamp
from tinycc.compiler.types import Array, DType
from tinycc.kernel.contract import c_type
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.c_text import Text, lines


class Rescale(StrEnum):
    """The functions of tinycc_fixed_point.h that turn a sum into output steps."""

    ANY = "tinycc_rescale"
    DOWN = "tinycc_rescale_down"
    POSITIVE = "tinycc_rescale_positive"
    LONG = "tinycc_rescale_long"
    WIDE = "tinycc_rescale_wide"
    WIDE_SATURATING = "tinycc_rescale_wide_saturating"

    @property
    def shrinks(self) -> bool:
        return self in (Rescale.DOWN, Rescale.POSITIVE)


@dataclass(frozen=True)
class Arithmetic:
    """A kernel multiplies stored inputs, with the zero point in the padding, unless it `centres` them itself."""

    layer: Contraction
    centres: bool = False

    @property
    def is_float(self) -> bool:
        return self.layer.input.dtype.is_float

    @property
    def is_wide(self) -> bool:
        return bool(self.layer.bias.dtype == np.int64)

    @property
    def input_type(self) -> str:
        return c_type(self.layer.input.dtype)

    @property
    def factor_type(self) -> str:
        """What holds an input or a weight in a register."""
        return "float" if self.is_float else "int32_t"

    @cached_property
    def sum_type(self) -> str:
        """Unsigned where only a partial sum can overflow."""
        if self.is_float:
            return "float"
        negative, positive = self.layer.signed_sums
        low, high = self.layer.input.dtype.bounds
        reach = (positive - negative) * (high - low if self.centres else -low)
        if (reach + (0 if self.is_wide else np.abs(self._bias))).max() < 1 << 31:
            return "int32_t"
        return "int64_t" if self.is_wide or self._reach.max() >= 1 << 31 else "uint32_t"

    @property
    def sum_bytes(self) -> int:
        return 8 if self.sum_type == "int64_t" else 4

    @cached_property
    def _bias(self) -> Array:
        if self.is_float:
            return self.layer.bias
        bias = self.layer.bias.astype(np.int64) if self.centres else self.layer.folded_bias()
        return bias if self.is_wide or self._reach.max() >= 1 << 31 else bias.astype(np.int32).astype(np.int64)

    @cached_property
    def _reach(self) -> Array:
        return np.asarray(np.abs(self.layer.sum_bounds).max(axis=0))

    @cached_property
    def _rescale(self) -> Rescale:
        if can_overflow(self._reach, self.layer.multipliers, self.is_wide):
            return Rescale.WIDE_SATURATING if self.is_wide else Rescale.LONG
        if self.is_wide:
            return Rescale.WIDE
        least, greatest = self.layer.sum_bounds
        if self.layer.multipliers.shift.max() >= 0 or max(-least.min(), greatest.max()) >= DOUBLING_LIMIT:
            return Rescale.ANY
        clamps_negatives = self.layer.output_bounds[0] >= self.layer.output.zero_point
        return Rescale.POSITIVE if clamps_negatives else Rescale.DOWN

    @cached_property
    def _per_channel(self) -> dict[str, Array]:
        arrays = {"bias": self._bias, "weight_zero": self.layer.weight_zero_points}
        quant = self.layer.node.inputs[1].type.quant
        if not self.is_float:
            mantissa, shift = wide_multiplier(self.layer.multipliers) if self.is_wide else self.layer.multipliers
            arrays |= {"mantissa": mantissa, "shift": -1 - shift if self._rescale.shrinks else shift}
        elif quant:
            arrays["scale"] = np.array(quant.scales, np.float32)
        return arrays

    @cached_property
    def constants(self) -> dict[str, Array]:
        """The numbers that differ between channels. The others are written into the code."""
        varying = {name: array for name, array in self._per_channel.items() if (array != array[0]).any()}
        return {name: array if array.dtype.kind == "f" else narrowest(array) for name, array in varying.items()}

    def _of_channel(self, name: str, channel: str) -> str:
        return f"{name}[{channel}]" if name in self.constants else literal(self._per_channel[name][0])

    def start(self, channel: str) -> str:
        return "0" if self.is_wide or "scale" in self._per_channel else self._of_channel("bias", channel)

    def input(self, stored: str) -> str:
        return linear(stored, -self.layer.input.zero_point) if self.centres else stored

    @cached_property
    def _from_half(self) -> str:
        return "tinycc_from_finite_half" if np.isfinite(self.layer.weights).all() else "tinycc_from_half"

    def weight(self, stored: str, channel: str) -> str:
        if self.layer.weights.dtype == np.float16:
            return f"{self._from_half}({stored})"
        if self.layer.weight_zero_points.any():
            stored = f"({stored} - {self._of_channel('weight_zero', channel)})"
        return f"(float){stored}" if "scale" in self._per_channel else stored

    def _result(self, total: str, channel: str) -> Expr:
        """From the channel's `factor` and `bits`, if it is quantized."""
        xp, output = CNamespace(), self.layer.output
        if self.is_float:
            if "scale" in self._per_channel:
                total = f"{total} * {self._of_channel('scale', channel)} + {self._of_channel('bias', channel)}"
            return xp.stored(apply_clamp(xp, Expr.of(DType.FLOAT32, total), self.layer.op.clamp, output), output.dtype)
        if self.is_wide:
            total = f"(int64_t){total} + {self._of_channel('bias', channel)}"
        elif self.sum_type == "uint32_t":
            total = f"(int32_t){total}"
        steps = f"{self._rescale}({total}, factor, bits)"
        low, high = self.layer.output_bounds
        zero = output.zero_point
        if self._rescale.shrinks:
            held = f"tinycc_clamp({linear(steps, zero)}, {low}, {high})"
        else:  # Adding the zero point first might overflow.
            held = linear(f"tinycc_clamp({steps}, {low - zero}, {high - zero})", zero)
        return Expr.of(output.dtype, f"({c_type(output.dtype)})({held})")

    def store(self, channel: str, totals: dict[str, str]) -> str:
        """Write one channel's results: the keys of `totals` are where they go."""
        statements = []
        if not self.is_float:
            factor, bits = (self._of_channel(name, channel) for name in ("mantissa", "shift"))
            statements.append(f"factor = {factor}, bits = {bits};")
        for target, total in totals.items():
            statements.append(render(self._result(total, channel), f"{total}_").assigned(target))
        return lines(statements)

    def tile(
        self, pixels: int, channels: int, accumulate: Text, place: Callable[[int, str], str], first: str = "c"
    ) -> str:
        """Sums `s{pixel}{channel}` for channels from `first`, which `accumulate` adds to, stored at `place`."""
        names = [linear(first, index) for index in range(channels)]
        return lines(
            self.declare(pixels, [self.start(name) for name in names]), accumulate, self.finish(pixels, names, place)
        )

    def declare(self, pixels: int, starts: list[str]) -> str:
        def sums(index: int, start: str) -> str:
            return ", ".join(f"s{pixel}{index} = {f's0{index}' if pixel else start}" for pixel in range(pixels))

        return lines(f"{self.sum_type} {sums(index, start)};" for index, start in enumerate(starts))

    def finish(self, pixels: int, channels: list[str], place: Callable[[int, str], str]) -> str:
        stores = [
            self.store(name, {place(pixel, name): f"s{pixel}{index}" for pixel in range(pixels)})
            for index, name in enumerate(channels)
        ]
        return lines("" if self.is_float else "int32_t factor, bits;", stores)

    @property
    def product_cost(self) -> float:
        """A float multiply-add overlaps with nothing, and a 64-bit one takes two registers."""
        return 2 if self.sum_type in ("int64_t", "float") else 1

    @cached_property
    def weight_cost(self) -> float:
        """Of making a loaded weight ready to multiply."""
        conversion = 3 * (self.is_float and self.layer.weights.dtype != np.float32)
        return conversion + 2 * bool(self.layer.weight_zero_points.any())

    @property
    def output_cost(self) -> float:
        if self.is_float:
            return 8
        return 14 if self._rescale.shrinks else 28

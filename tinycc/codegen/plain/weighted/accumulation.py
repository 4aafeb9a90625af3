"""How the accumulators of a convolution or dense layer start and become results, for each mix of element types."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinycc.codegen.plain import runtime
from tinycc.codegen.plain.kernels import store, table
from tinycc.codegen.plain.runtime import RuntimeFunction
from tinycc.codegen.plain.scalars import Scalar, scalar
from tinycc.codegen.plain.tracing import DOUBLING_LIMIT, Tracer
from tinycc.compiler.fixed_point import can_overflow, wide_multiplier
from tinycc.compiler.operators.base import apply_clamp
from tinycc.compiler.types import Array, DType
from tinycc.kernel.build import Body, let, scope
from tinycc.kernel.expressions import Buffer, Expr, Operand, Var, clamp
from tinycc.kernel.types import FLOAT, INT32, INT64, UINT32, Type
from tinycc.targets.arithmetic.contraction import Contraction

Place = Callable[[int, Expr], Expr]
"""The element of the result for one of a tile's pixels, and a channel."""

_INPUT_ZERO, _OUTPUT_ZERO = Var("input_zero_point", INT32), Var("output_zero_point", INT32)


@dataclass(frozen=True)
class Accumulation:
    """A kernel multiplies stored inputs, with the zero point in the padding, unless it `centres` them itself."""

    layer: Contraction
    centres: bool = False

    @property
    def is_float(self) -> bool:
        return self.layer.input.dtype.is_float

    @property
    def factor_type(self) -> Type:
        """What holds an input or a weight in a register."""
        return FLOAT if self.is_float else INT32

    @cached_property
    def sum_type(self) -> Type:
        """Wide enough for any input. It is unsigned where a sum can overflow on its way to a total that fits."""
        if self.is_float:
            return FLOAT
        negative, positive = self.layer.signed_sums
        low, high = self.layer.input.dtype.bounds
        products = (positive - negative) * (high - low if self.centres else -low)
        if (products + (0 if self._has_wide_bias else np.abs(self._bias))).max() < 1 << 31:
            return INT32
        return INT64 if self._has_wide_bias or self._reach.max() >= 1 << 31 else UINT32

    @cached_property
    def tables(self) -> dict[str, Buffer]:
        """Of the numbers that differ between channels."""
        return {name: table(name, array) for name, array in self._per_channel.items() if (array != array[0]).any()}

    def shared_numbers(self) -> Iterator[Body]:
        """Declares those that all channels share. It starts a kernel."""
        yield let(_OUTPUT_ZERO, self.layer.output.zero_point)
        if self.centres:
            yield let(_INPUT_ZERO, self.layer.input.zero_point)
        for name in (name for name in self._per_channel if name not in self.tables):
            first = scalar(self._per_channel[name][0])
            yield let(Var(name, first.storage), first.expr)

    def accumulator(self, pixel: int, channel: int) -> Var:
        """Both count from the tile's first."""
        return Var(f"acc{pixel}_{channel}", self.sum_type)

    def declare(self, pixels: int, channels: int, first: Expr) -> Iterator[Body]:
        """A tile's accumulators, for the channels from `first`."""
        for channel in range(channels):
            start: Operand = 0 if self._adds_bias_last else self._of_channel("bias", first + channel)
            yield let(self.accumulator(0, channel), start)
            yield [let(self.accumulator(pixel, channel), self.accumulator(0, channel)) for pixel in range(1, pixels)]

    def input(self, stored: Expr) -> Expr:
        return stored - _INPUT_ZERO if self.centres and self.layer.input.zero_point else stored

    def weight(self, stored: Expr, channel: Expr) -> Expr:
        if self.layer.weights.dtype == np.float16:
            return runtime.from_finite_half(stored)
        if self._has_weight_zero_points:
            stored = stored - self._of_channel("weight_zero_point", channel)
        return stored.cast(FLOAT) if self.is_float else stored

    def finish(self, pixels: int, channels: int, first: Expr, place: Place) -> Iterator[Body]:
        """Turns a tile's accumulators into results."""
        for index in range(channels):
            channel = first + index
            totals = [(place(pixel, channel), self.accumulator(pixel, index)) for pixel in range(pixels)]
            yield scope(self._store_floats(channel, totals) if self.is_float else self._requantize(channel, totals))

    def _store_floats(self, channel: Expr, totals: list[tuple[Expr, Var]]) -> Iterator[Body]:
        xp, output = Tracer(), self.layer.output
        for target, accumulator in totals:
            total: Expr = accumulator
            if self._adds_bias_last:
                total = total * self._of_channel("scale", channel) + self._of_channel("bias", channel)
            result = apply_clamp(xp, Scalar(total, DType.FLOAT32), self.layer.op.clamp, output)
            yield xp.store(target, result, output.dtype, f"{accumulator.name}_")

    def _requantize(self, channel: Expr, totals: list[tuple[Expr, Var]]) -> Iterator[Body]:
        factor, bits = Var("factor", INT32), Var("bits", INT32)
        (low, high), zero = self.layer.output_bounds, self.layer.output.zero_point
        yield let(factor, self._of_channel("multiplier", channel)), let(bits, self._of_channel("shift", channel))
        for target, accumulator in totals:
            total = accumulator.cast(INT32) if self.sum_type == UINT32 else accumulator
            if self._has_wide_bias:
                total = total.cast(INT64) + self._of_channel("bias", channel)
            steps, offset = self._rescale(total, factor, bits), _OUTPUT_ZERO if zero else 0
            # Unless the steps are fewer than the sum, adding the zero point first might overflow.
            held = clamp(steps + offset, low, high) if self._shrinks else clamp(steps, low - zero, high - zero) + offset
            yield store(target, held)

    @property
    def _has_weight_zero_points(self) -> bool:
        return bool(self.layer.weight_zero_points.any())

    @property
    def _has_wide_bias(self) -> bool:
        return bool(self.layer.bias.dtype == np.int64)

    @property
    def _adds_bias_last(self) -> bool:
        return self._has_wide_bias or "scale" in self._per_channel

    @cached_property
    def _bias(self) -> Array:
        return self.layer.bias.astype(np.int64) if self.centres else self.layer.folded_bias()

    @cached_property
    def _reach(self) -> Array:
        """Each channel's greatest magnitude of a total."""
        return np.asarray(np.abs(self.layer.sum_bounds).max(axis=0))

    @cached_property
    def _rescale(self) -> RuntimeFunction:
        """The cheapest that is right for every total."""
        overflows = can_overflow(self._reach, self.layer.multipliers, self._has_wide_bias)
        if self._has_wide_bias:
            return runtime.rescale_wide_saturating if overflows else runtime.rescale_wide
        if self.layer.multipliers.shift.max() >= 0 or self._reach.max() >= DOUBLING_LIMIT:
            return runtime.rescale_long if overflows else runtime.rescale
        clamps_negatives = self.layer.output_bounds[0] >= self.layer.output.zero_point
        return runtime.rescale_positive if clamps_negatives else runtime.rescale_down

    @property
    def _shrinks(self) -> bool:
        return self._rescale in (runtime.rescale_positive, runtime.rescale_down)

    @cached_property
    def _per_channel(self) -> dict[str, Array]:
        arrays, quant = {"weight_zero_point": self.layer.weight_zero_points}, self.layer.node.inputs[1].type.quant
        if self.is_float:
            return arrays | {"bias": self.layer.bias} | ({"scale": np.array(quant.scales, np.float32)} if quant else {})
        multiplier, shift = wide_multiplier(self.layer.multipliers) if self._has_wide_bias else self.layer.multipliers
        bias = self._bias.astype(np.int32) if self.sum_type == UINT32 else self._bias
        return arrays | {"bias": bias, "multiplier": multiplier, "shift": -1 - shift if self._shrinks else shift}

    def _of_channel(self, name: str, channel: Expr) -> Expr:
        if name in self.tables:
            return self.tables[name][channel]
        return Var(name, scalar(self._per_channel[name][0]).storage)

    @property
    def product_cost(self) -> float:
        """A float multiply-add overlaps with nothing, and a 64-bit one takes two registers."""
        return 2 if self.sum_type in (INT64, FLOAT) else 1

    @cached_property
    def weight_cost(self) -> float:
        """Of making a loaded weight ready to multiply."""
        conversion = 3 if self.is_float and self.layer.weights.dtype != np.float32 else 0
        return conversion + (2 if self._has_weight_zero_points else 0)

    @property
    def output_cost(self) -> float:
        if self.is_float:
            return 8
        return 14 if self._shrinks else 28

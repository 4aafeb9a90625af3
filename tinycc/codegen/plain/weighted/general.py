"""Accumulators and requantization that are right for any weights, with every number in a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinycc.codegen.plain import numbers, runtime
from tinycc.codegen.plain.kernels import store
from tinycc.codegen.plain.weighted.accumulation import Accumulation
from tinycc.compiler.fixed_point import wide_multiplier
from tinycc.kernel.band import constant
from tinycc.kernel.build import Body, let
from tinycc.kernel.expressions import Buffer, Expr, Var
from tinycc.kernel.types import FLOAT, INT32, INT64, Type
from tinycc.targets.arithmetic.replaceable import Replaceable

LARGEST_CENTRED_WEIGHT = 255


@dataclass(frozen=True)
class GeneralAccumulation(Accumulation):
    """For a `Replaceable` layer. An integer one has no padding, so its input's zero point is wholly in the bias."""

    @cached_property
    def sum_type(self) -> Type:
        if self.is_float:
            return FLOAT
        products = self.layer.reduction * LARGEST_CENTRED_WEIGHT * -self.layer.input.dtype.bounds[0]
        return INT32 if products < 1 << 31 else INT64

    @cached_property
    def tables(self) -> dict[str, Buffer]:
        layer, arrays = self.layer, {}
        if self._has_weight_zero_points:
            arrays["weight_zero_point"] = layer.weight_zero_points.astype(np.int8)
        if self.is_float:
            arrays |= {name: x for name, x in self._per_channel.items() if x.dtype == np.float32}
        else:
            multiplier, shift = wide_multiplier(layer.multipliers) if self._has_wide_bias else layer.multipliers
            arrays |= {"bias": layer.folded_bias().astype(np.int64)}
            arrays |= {"multiplier": multiplier.astype(np.int32), "shift": shift.astype(np.int8)}
        tables = {
            name: constant(name, np.resize(x, len(layer.weights)), max(x.itemsize, 4)) for name, x in arrays.items()
        }
        return tables if self.is_float else tables | {"output": numbers.output_numbers(layer.op.clamp, layer.output)}

    def shared_numbers(self) -> Iterator[Body]:
        yield None

    def _requantize(self, channel: Expr, totals: list[tuple[Expr, Var]]) -> Iterator[Body]:
        factor, bits, start = Var("factor", INT32), Var("bits", INT32), Var("start", INT64)
        rescale = runtime.rescale_wide_saturating if self._has_wide_bias else runtime.rescale_long
        yield let(factor, self.tables["multiplier"][channel]), let(bits, self.tables["shift"][channel])
        yield let(start, self.tables["bias"][channel])
        for target, accumulator in totals:
            yield store(target, numbers.held(rescale(start + accumulator, factor, bits), self.tables["output"]))

    @property
    def _has_weight_zero_points(self) -> bool:
        node = self.layer.node
        return isinstance(node, Replaceable) and node.has_weight_zero_points and self.layer.weights.dtype == np.int8

    @property
    def _adds_bias_last(self) -> bool:
        return not self.is_float or "scale" in self.tables

    @property
    def output_cost(self) -> float:
        return super().output_cost if self.is_float else 36

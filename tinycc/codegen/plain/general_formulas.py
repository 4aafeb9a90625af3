"""Elementwise functions of quantized tensors, in one form for all scales and zero points.

They give the bits of `compiler/operators/integer_rules.py`, without the shortcuts that those take for certain scales.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tinycc.codegen.plain import numbers, runtime
from tinycc.codegen.plain.scalars import Scalar
from tinycc.codegen.plain.tracing import Tracer
from tinycc.compiler.fixed_point import NO_CLAMP, Multiplier, rescale
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise, Signature, integer_activations, integer_rules
from tinycc.compiler.operators.functions import FUNCTIONS
from tinycc.compiler.types import DType, TensorType
from tinycc.errors import ModelError
from tinycc.kernel.band import constant

GREATEST_CURVE_FACTOR = 3 << 14
"""That of the coarsest scale which has an integer rule. It keeps a position in 32 bits."""
_NAMES = "abc"
_INT16_CURVES = {
    "logistic": (integer_activations.LOGISTIC_EXACT_POWERS, integer_activations.logistic16_at),
    "tanh": (integer_activations.TANH_EXACT_POWERS, integer_activations.tanh16_at),
}


def not_updatable(node: Node, what: str) -> ModelError:
    return ModelError(
        f"layer {node.name!r} is {what}, whose scales cannot be kept out of the code; "
        "use --weights-blob in place of --updatable, or keep that layer in float"
    )


def general_formula(node: Node, op: Elementwise, xp: Tracer, operands: Sequence[Scalar]) -> Any:
    element, output = _Element(node, op, xp, operands), node.output.type
    if not integer_rules.integer_rule(op.function, node.signature):
        return element.through_floats()
    return numbers.stored(xp, element.steps(), op.clamp, output) if output.quant else element.comparison()


@dataclass(frozen=True)
class _Element:
    node: Node
    op: Elementwise
    xp: Tracer
    operands: Sequence[Scalar]

    @property
    def _types(self) -> tuple[TensorType, ...]:
        return self.node.signature.inputs

    def steps(self) -> Scalar:
        """The result less its zero point, before it is clamped."""
        xp, function, a, unit = self.xp, self.op.function, self._centred(0), self._types[0].scale
        match function:
            case "convert" | "abs":
                return self._in_steps(xp.abs(a) if function == "abs" else a, unit)
            case "leaky_relu":
                below = self._in_steps(a, unit * abs(self.op.alpha), "below")
                return xp.where(a < 0, -below if self.op.alpha < 0 else below, self._in_steps(a, unit))
            case "mul" | "prelu":
                product = self._in_steps(a * self._centred(1), unit * self._types[1].scale, "product")
                return product if function == "mul" else xp.where(a < 0, product, self._in_steps(a, unit))
            case "add" | "sub":
                return self._sum()
            case "squared_difference":
                (a, b), unit = self._on_common_scale(integer_rules.BYTE_SQUARE_HEADROOM if self._is_in_bytes else 0)
                return self._in_steps((a - b) * (a - b), unit * unit)
            case "minimum" | "maximum":
                return getattr(xp, function)(a, self._centred(1))  # type: ignore[no-any-return]
            case "logistic" | "tanh" if self._types[0].dtype == DType.INT16:
                return self._curve()
            case "rsqrt" if self._types[0].dtype == DType.INT16:
                return self._inverse_root()
        raise not_updatable(self.node, f"a quantized {function}")

    def comparison(self) -> Any:
        raised = [self._centred(index) * (1 << integer_rules.COMPARISON_HEADROOM) for index in (0, 1)]
        reals = map(numbers.rescaled, _NAMES, raised, (Multiplier.of(type.scale) for type in self._types))
        return FUNCTIONS[self.op.function].compute(self.xp, *reals)

    def through_floats(self) -> Any:
        xp, output = self.xp, self.node.output.type
        reals = [
            xp.cast(self._centred(index), DType.FLOAT32) * numbers.scale(_NAMES[index], type) if type.quant else x
            for index, (x, type) in enumerate(zip(self.operands, self._types, strict=True))
        ]
        *inputs, result = (TensorType(x.shape, DType.FLOAT32) if x.quant else x for x in (*self._types, output))
        op = replace(self.op, clamp=NO_CLAMP) if output.quant else self.op
        real = op.evaluate(xp, reals, Signature(tuple(inputs), (result,)))
        if not output.quant:
            return real
        reach = float(min(output.dtype.bounds[1] - output.dtype.bounds[0], 1 << 30))
        steps = xp.round_half_away(xp.clip(real / numbers.scale("y", output), -reach, reach))
        return numbers.stored(xp, xp.widen(steps), self.op.clamp, output)

    @property
    def _is_in_bytes(self) -> bool:
        return all(type.dtype.itemsize == 1 for type in (*self._types, self.node.output.type))

    def _centred(self, index: int) -> Scalar:
        return self.xp.widen(self.operands[index]) - numbers.zero_point(_NAMES[index], self._types[index])

    def _in_steps(self, x: Scalar, unit: float, name: str = "y") -> Scalar:
        return numbers.rescaled(name, x, Multiplier.of(unit / self.node.output.type.scale))

    def _sum(self) -> Scalar:
        headroom = integer_rules.BYTE_SUM_HEADROOM if self._is_in_bytes else integer_rules.INT16_SUM_HEADROOM
        (a, b), unit = self._on_common_scale(headroom)
        total = a + b if self.op.function == "add" else a - b
        if not self._is_in_bytes:
            return self._in_steps(total, unit)
        mantissa, shift = Multiplier.of(unit / self.node.output.type.scale)
        if mantissa and shift >= 0:
            raise not_updatable(self.node, "a sum whose result is over 2^18 times finer than its operands")
        factor = numbers.words("y_multiplier", [mantissa, max(-1 - shift, 0)])
        return replace(total, expr=runtime.rescale_down(total.expr, factor[0], factor[1]))

    def _on_common_scale(self, headroom: int) -> tuple[list[Scalar], float]:
        """Both operands in one fine unit, and that unit. A byte's share comes from a table."""
        common, terms = 2 * max(type.scale for type in self._types), []
        for index, (name, type) in enumerate(zip(_NAMES, self._types, strict=False)):
            multiplier, (low, high) = Multiplier.of(type.scale / common), type.dtype.bounds
            if type.dtype.itemsize == 1:
                shares = rescale(np.arange(low, high + 1) - type.zero_point << headroom, multiplier)
                term = constant(f"{name}_shares", shares.astype(np.int32))[
                    (self.xp.widen(self.operands[index]) - low).expr
                ]
            else:
                term = numbers.rescaled(name, self._centred(index) * (1 << headroom), multiplier).expr
            reach = (high - low << headroom) // 2 + 1
            terms.append(Scalar(term, DType.INT64, -reach, reach))
        return terms, common / (1 << headroom)

    def _curve(self) -> Scalar:
        exact_powers, curve = _INT16_CURVES[self.op.function]
        whole, places = integer_activations.curve_factor(self._types[0].scale, exact_powers)
        given = numbers.words("position", [whole, (1 << places) >> 1, places])
        greatest = GREATEST_CURVE_FACTOR, 1 << 29, 30
        factor, half, bits = (Scalar(given[index], DType.INT64, 0, most) for index, most in enumerate(greatest))
        return self.xp.widen(curve(self.xp, (self.xp.widen(self.operands[0]) * factor + half) >> bits))

    def _inverse_root(self) -> Scalar:
        xp, x = self.xp, self.xp.widen(self.operands[0])
        factor = Multiplier.of(integer_activations.root_factor(self._types[0].scale, self.node.output.type.scale))
        return xp.where(x > 0, numbers.rescaled("y", integer_activations.inverse_root(xp, x), factor), 1 << 16)

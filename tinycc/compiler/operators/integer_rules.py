"""The elementwise functions that TFLM computes in integers, step for step.

A rule takes stored integers, widened, and returns the stored result before it is clamped. It is written against
`xp`, so the back end traces it into C. Functions with no rule are computed in float between the two scales.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tinycc.compiler.fixed_point import Multiplier
from tinycc.compiler.namespace import Namespace, Tensor
from tinycc.compiler.operators.base import Signature
from tinycc.compiler.types import DType

Rule = Callable[[Namespace, Sequence[Tensor], Signature, float], Tensor]


def _centred(operands: Sequence[Tensor], signature: Signature) -> list[Tensor]:
    return [x - type.zero_point for x, type in zip(operands, signature.inputs, strict=True)]


def _convert(xp: Namespace, operands: Sequence[Tensor], signature: Signature, alpha: float) -> Tensor:
    (x,) = _centred(operands, signature)
    factor = signature.input.scale / signature.output.scale
    return (x if factor == 1 else xp.rescale(x, Multiplier.of(factor))) + signature.output.zero_point


def _on_common_scale(
    xp: Namespace, operands: Sequence[Tensor], signature: Signature, headroom: int
) -> tuple[list[Tensor], float]:
    """Both operands in one fine unit, and that unit."""
    common = 2 * max(type.scale for type in signature.inputs)
    pairs = zip(_centred(operands, signature), signature.inputs, strict=True)
    scaled = [xp.rescale(x * (1 << headroom), Multiplier.of(type.scale / common)) for x, type in pairs]
    return scaled, common / (1 << headroom)


def _sum(combine: Callable[[Tensor, Tensor], Tensor]) -> Rule:
    def rule(xp: Namespace, operands: Sequence[Tensor], signature: Signature, alpha: float) -> Tensor:
        output = signature.output
        (a, b), unit = _on_common_scale(xp, operands, signature, 15 if output.dtype == DType.INT16 else 20)
        return xp.rescale(combine(a, b), Multiplier.of(unit / output.scale)) + output.zero_point

    return rule


def _mul(xp: Namespace, operands: Sequence[Tensor], signature: Signature, alpha: float) -> Tensor:
    a, b = _centred(operands, signature)
    factor = float(np.prod([type.scale for type in signature.inputs])) / signature.output.scale
    return xp.rescale(a * b, Multiplier.of(factor)) + signature.output.zero_point


_RULES: dict[str, Rule] = {
    "convert": _convert,
    "add": _sum(lambda a, b: a + b),
    "sub": _sum(lambda a, b: a - b),
    "mul": _mul,
}


def integer_rule(function: str, signature: Signature) -> Rule | None:
    quantized = all(type.quant for type in (*signature.inputs, signature.output))
    return _RULES.get(function) if quantized else None

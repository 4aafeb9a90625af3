"""Requantizing turns a layer's sums into its outputs. TFLM does it with a multiply, two roundings and a clamp.

A chip lists the forms that it has short code for, cheapest first. `solve` finds constants with which one of them gives
TFLM's bits for every sum that the layer's weights can make.
"""

from collections.abc import Iterable
from typing import Protocol

from tinycc.targets.arithmetic.requantization.digits import Digits
from tinycc.targets.arithmetic.requantization.lines import Line
from tinycc.targets.arithmetic.requantization.problem import Requantization, Sums
from tinycc.targets.arithmetic.requantization.roundings import (
    FixedScale,
    NarrowOneRounding,
    OneRounding,
    OneShift,
    RoundingMultiply,
)

__all__ = [
    "Digits",
    "FixedScale",
    "Line",
    "NarrowOneRounding",
    "OneRounding",
    "OneShift",
    "Requantization",
    "RoundingMultiply",
    "Sums",
    "solve",
]


class Form(Protocol):
    def solve(self, sums: Sums) -> Requantization | None:
        """None where the form cannot be exact."""


def solve(sums: Sums, forms: Iterable[Form]) -> Requantization | None:
    """With the first form that is exact."""
    return next(filter(None, (form.solve(sums) for form in forms)), None)

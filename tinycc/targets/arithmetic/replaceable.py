"""A node whose numbers may be replaced after the firmware is built, so that none of them may shape its code."""

import math
from dataclasses import dataclass

from tinycc.compiler.fixed_point import Multiplier
from tinycc.compiler.graph import Node

LARGEST_WEIGHT, MEAN_WEIGHT, WEIGHT_SPREAD = 127, 64, 160
"""Magnitudes. The last two allow for evenly random weights, to four deviations. Trained ones are smaller."""


@dataclass(eq=False)
class Replaceable(Node):
    has_weight_zero_points: bool = False
    """Whether any layer of the model has, as in legacy uint8 models. One layer may lack them by chance."""
    rectifies: bool = False
    """Whether results below the zero point are raised to it after the kernel, which may then round them any way."""
    multipliers: Multiplier | None = None
    """In place of those that its scales give."""


def allowed_magnitude(weights: int) -> int:
    """The sum of the magnitudes of one channel's weights that tuned kernels leave room for."""
    return min(LARGEST_WEIGHT * weights, MEAN_WEIGHT * weights + WEIGHT_SPREAD * math.isqrt(weights))

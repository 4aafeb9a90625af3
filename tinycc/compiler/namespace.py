"""The array namespace, `xp`, that operators compute with.

An operator's meaning is written once against `xp`. NumPy's namespace evaluates it, TensorFlow's differentiates it,
and the back end's turns elementwise functions into C.
"""

import math
from typing import Any

import numpy as np

from tinycc.compiler import fixed_point
from tinycc.compiler.types import Array, DType

Namespace = Any
Tensor = Any


class NumPyNamespace:
    """NumPy's functions under their own names, and the few that it lacks."""

    high_multiply = staticmethod(fixed_point.high_multiply)
    rescale = staticmethod(fixed_point.rescale)
    round_half_away = staticmethod(fixed_point.round_half_away)
    rounding_shift = staticmethod(fixed_point.rounding_shift)

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    @staticmethod
    def cast(x: Array, dtype: DType) -> Array:
        """Floats lose their fraction on the way to an integer."""
        with np.errstate(all="ignore"):
            return np.asarray(x).astype(dtype.numpy, copy=False)

    @staticmethod
    def widen(x: Array) -> Array:
        """Integers with room for 32-bit arithmetic."""
        return np.asarray(x, np.int64)

    @staticmethod
    def erf(x: Array) -> Array:
        return np.asarray(np.vectorize(math.erf, otypes=[np.float32])(x))


NUMPY = NumPyNamespace()

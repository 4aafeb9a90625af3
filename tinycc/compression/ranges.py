"""The range of real values that a tensor's integers should cover."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tinycc.compiler.types import Array, DType, Quantization

BINS = 2048
CLIPPING_WEIGHT = 4
"""Large values matter more than their squares say: max pools pick them, and new data brings more of them."""
TRIAL_SHARES = np.geomspace(1, 1 / 64, 72)
"""The clipping points to try, as shares of the lowest and of the highest number seen."""
INT8_STEPS = 255
NARROWEST = 1e-20


class Span(NamedTuple):
    """A range of real numbers. It always holds 0, which padding needs."""

    low: float = 0.0
    high: float = 0.0

    def including(self, array: Array) -> "Span":
        array = finite(array)
        return Span(min(self.low, float(array.min())), max(self.high, float(array.max())))

    def times(self, factor: float) -> "Span":
        return Span(self.low * factor, self.high * factor)

    def quantization(self, dtype: DType) -> Quantization:
        """int16 is symmetric."""
        least, greatest = dtype.bounds
        is_empty = self.low == self.high
        if dtype == DType.INT16:
            return Quantization.per_tensor(1 if is_empty else max(-self.low, self.high, NARROWEST) / greatest)
        scale = 1 if is_empty else max(self.high - self.low, NARROWEST) / INT8_STEPS
        return Quantization.per_tensor(scale, round(least - self.low / scale))


def finite(array: Array) -> Array:
    """With 0 in place of NaN and infinity."""
    is_finite = np.isfinite(array)
    return array if is_finite.all() else np.where(is_finite, array, 0)


class Histogram:
    """Counts the numbers in a span. Zeros are left out, since any range stores them exactly."""

    def __init__(self, span: Span) -> None:
        self._span, self._counts = span, np.zeros(BINS)

    def add(self, array: Array) -> None:
        low, high = self._span
        numbers = finite(array)
        bins = ((numbers[numbers != 0] - low) / (high - low) * BINS).astype(np.intp)
        self._counts += np.bincount(bins.clip(0, BINS - 1), minlength=BINS)

    def best_span(self, response: Callable[[Array], Array]) -> Span:
        """The int8 range that leaves the least squared error in `response` of the numbers.

        Rounding errors shrink with the range, and clipping errors grow, unless the response is flat out there.
        """
        edges = np.linspace(*self._span, BINS + 1)
        centres = (edges[1:] + edges[:-1]) / 2
        lows, highs = (end * TRIAL_SHARES[:, None] for end in self._span)
        below = ((response(lows) - response(centres)) * (centres < lows)) ** 2 @ self._counts
        above = ((response(highs) - response(centres)) * (centres > highs)) ** 2 @ self._counts
        slopes = np.diff(response(edges)) / np.diff(edges)
        steps = (highs.T - lows) / INT8_STEPS
        errors = CLIPPING_WEIGHT * (below[:, None] + above) + slopes**2 @ self._counts * steps**2 / 12
        low, high = np.unravel_index(errors.argmin(), errors.shape)
        return Span(lows[low].item(), highs[high].item())

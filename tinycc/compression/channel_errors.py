"""The error of each channel of an output. One figure for the whole output would hide scores beside pixel boxes."""

from dataclasses import dataclass

import numpy as np

from tinycc.compiler.types import Array, Shape

SMALLEST_PROBABILITY = 0.05
"""A channel of probabilities counts as at least this large: 0.001 in place of 0.0001 changes no decision."""
SPREADS = 4
"""A channel counts as no larger than this many standard deviations: in 1013 +- 2 hPa, the signal is the 2."""
CONSTANT_SPREAD = 1e-5
"""A channel whose standard deviation is under this share of its size varies by float rounding alone."""
MOST_COLOURS = 4


@dataclass(frozen=True)
class ChannelError:
    """The RMS error at one `index` of one `axis`, as a share of the size of the original's numbers there."""

    axis: int
    index: int
    error: float


def channel_axes(shape: Shape) -> list[int]:
    """The axes that may hold channels: every axis longer than 1, but for an image's height and width."""
    axes = list(range(len(shape)))
    if len(shape) == 4:
        axes = [1, 3]  # NCHW or NHWC
        if min(shape[1], shape[3]) <= MOST_COLOURS:
            axes = [min(axes, key=shape.__getitem__)]
        elif shape[1] == shape[2]:
            axes = [3]
        elif shape[2] == shape[3]:
            axes = [1]
    return [axis for axis in axes if shape[axis] > 1]


def by_channel(array: Array, axis: int) -> Array:
    """The mean at each index of `axis`."""
    return np.asarray(np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1).mean(axis=1))


class ChannelMeter:
    """Running totals for each element of an output. `is_probability` has the output's shape."""

    def __init__(self, is_probability: Array) -> None:
        self._is_probability, self._samples = np.atleast_1d(is_probability), 0
        self._sums, self._squares, self._zeros, self._squared_errors = np.zeros((4, *self._is_probability.shape))

    def add(self, original: Array, changed: Array) -> None:
        original, changed = (x.reshape(self._sums.shape).astype(np.float64) for x in (original, changed))
        self._samples += 1
        self._sums += original
        self._squares += original**2
        self._zeros += original == 0
        self._squared_errors += (changed - original) ** 2

    def worst(self) -> ChannelError:
        """An output with no channel axis has an axis of length 1, along which it is one channel."""
        shape = self._is_probability.shape
        return max(map(self._worst_along, channel_axes(shape) or [shape.index(1)]), key=lambda channel: channel.error)

    def _worst_along(self, axis: int) -> ChannelError:
        mean, mean_square, zeros, squared_error = (
            by_channel(totals, axis) / self._samples
            for totals in (self._sums, self._squares, self._zeros, self._squared_errors)
        )
        sizes, spreads = np.sqrt(mean_square), np.sqrt(np.maximum(mean_square - mean**2, 0))
        sizes = np.where(spreads > CONSTANT_SPREAD * sizes, np.minimum(sizes, SPREADS * spreads), sizes)
        sizes = np.maximum(sizes, SMALLEST_PROBABILITY * by_channel(self._is_probability, axis))
        # A ReLU that seldom fires has no size of its own, so it takes the whole output's.
        sizes = np.where(zeros > 0.5, np.sqrt(mean_square.mean()) or 1, sizes)
        # The worst of many channels is high by chance if each has few numbers, so two standard errors are taken off.
        numbers = self._samples * self._sums.size / len(sizes)
        errors = np.sqrt(squared_error) / sizes / (1 + 2 / numbers**0.5)
        return ChannelError(axis, int(errors.argmax()), float(errors.max()))

"""The means and covariances of what a layer reads, gathered one sample at a time."""

from typing import NamedTuple

import numpy as np

from tinycc.compiler.types import Array
from tinycc.errors import TinyccError

PENDING_ROWS = 256
"""Rows wait until there are this many, since one large product is far quicker than many small ones."""
LARGEST_NUMBER = 1e12
"""The solver multiplies such numbers with each other and with weights, in float32."""


class Statistics(NamedTuple):
    """The mean of some columns of numbers, and their covariance with the layer's inputs."""

    mean: Array
    covariance: Array


class _Sums:
    """Running sums and products. The first rows' mean is subtracted, since in float32 it would swamp the variance."""

    def __init__(self, inputs: Array, rows: Array) -> None:
        self.origin = rows.mean(axis=1, keepdims=True)
        self.totals = np.zeros(self.origin.shape)
        self.products = np.zeros((len(rows), inputs.shape[2], rows.shape[2]))

    def add(self, inputs: Array, rows: Array) -> None:
        """`rows` lose the origin in place, and `inputs` must be them or have lost theirs."""
        rows -= self.origin
        self.totals += rows.sum(axis=1, keepdims=True, dtype=np.float64)
        self.products += inputs.mT @ rows

    def statistics(self, inputs: "_Sums", count: int) -> Statistics:
        offset, input_offset = self.totals / count, inputs.totals / count
        covariance = -input_offset.mT * self.totals
        covariance += self.products
        covariance /= count
        return Statistics(self.origin + offset, covariance)


class Moments:
    """The mean and covariance of a layer's inputs, given as [problems, positions, inputs] (see `WeightedLayer`).

    Given the original `weights`, it also follows how far the layer's sums fall short because its inputs have changed.
    """

    def __init__(self, weights: Array | None = None) -> None:
        self.count = 0
        self._weights = weights
        self._inputs: list[Array] = []
        self._losses: list[Array] = []
        self._debts: list[Array] = []
        self._sums: list[_Sums] = []

    def add(self, inputs: Array, losses: Array | None = None, debts: Array | None = None) -> None:
        """`losses` are the original inputs less these. `debts` are what else the layer's sums should make up for."""
        self._inputs.append(inputs)
        if losses is not None:
            self._losses.append(losses)
        if debts is not None:
            self._debts.append(debts)
        self.count += inputs.shape[1]
        if len(self._inputs) * inputs.shape[1] >= PENDING_ROWS:
            self._flush()

    def finish(self) -> list[Statistics]:
        """The statistics of the inputs, then those of the error in the layer's sums if `weights` were given."""
        if self._inputs:
            self._flush()
        sums, self._sums = self._sums, []
        return [each.statistics(sums[0], self.count) for each in sums]

    def _flush(self) -> None:
        inputs = _checked(np.concatenate(self._inputs, axis=1))
        columns = [inputs]
        if self._weights is not None:
            columns.append(_checked(np.concatenate(self._losses, axis=1)) @ self._weights.mT)
        if self._debts:
            columns[1] += np.concatenate(self._debts, axis=1)
        self._inputs, self._losses, self._debts = [], [], []
        self._sums = self._sums or [_Sums(inputs, rows) for rows in columns]
        for sums, rows in zip(self._sums, columns, strict=True):
            sums.add(inputs, rows)


def _checked(rows: Array) -> Array:
    if not -LARGEST_NUMBER < rows.min() <= rows.max() < LARGEST_NUMBER:
        raise TinyccError(
            f"on these samples the model computes NaN, or numbers past {LARGEST_NUMBER:g}, so it cannot be compressed; "
            "check the data and its --data-scale"
        )
    return rows

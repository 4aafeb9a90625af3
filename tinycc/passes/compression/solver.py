"""Layer-wise least squares: the weights, under a constraint, whose sums stay closest to the original layer's.

All arrays have a first axis of independent problems. The error of a change `d` to a row is `d H d'`, where `H` is the
covariance of the layer's inputs. Means are left out, because the bias makes up for them exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinycc.compiler.types import Array
from tinycc.passes.integer_layers import nearest

Select = Callable[[Array], Array]
"""Given what each weight is worth, says which to keep."""

PENDING_ROWS = 256
DAMPING = 0.01
SCARCITY_DAMPING = 0.2
"""Added in full when there are no more samples than unknowns, to keep the weights from fitting noise."""


class Moments:
    """Running sums over a layer's inputs, and over the amounts by which its sums fall short of the original's."""

    def __init__(self) -> None:
        self.count = 0
        self._pending: list[Array] = []
        self._inputs = 0
        self._origin = self._sums = self._products = np.zeros(())

    def add(self, inputs: Array, shortfalls: Array | None = None) -> None:
        """Both are [problems, positions, columns]."""
        self._inputs = inputs.shape[2]
        self._pending.append(inputs if shortfalls is None else np.concatenate([inputs, shortfalls], axis=2))
        self.count += inputs.shape[1]
        if len(self._pending) * inputs.shape[1] >= PENDING_ROWS:
            self._flush()

    def _flush(self) -> None:
        if not self._pending:
            return
        rows, self._pending = np.concatenate(self._pending, axis=1), []
        # Products are summed in float32, in which a large mean would swamp the spread.
        self._origin = self._origin if self._origin.ndim else rows.mean(axis=1, keepdims=True)
        rows -= self._origin
        self._sums = self._sums + rows.sum(axis=1, keepdims=True, dtype=np.float64)
        self._products = self._products + (rows.mT @ rows).astype(np.float64)

    def finish(self) -> tuple[list[Array], list[Array]]:
        """The means, and the covariances with the inputs: each of the inputs, then of the shortfalls."""
        self._flush()
        offset = self._sums / self.count
        covariance = (self._products / self.count - offset.mT * offset)[:, : self._inputs]
        return np.split(offset + self._origin, [self._inputs], axis=2), np.split(covariance, [self._inputs], axis=2)


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """`best` is the solution with no constraint. A row's mean sum should stay at `mean_sums`."""

    hessian: Array
    best: Array
    mean_input: Array
    mean_sums: Array

    @classmethod
    def of(cls, weights: Array, moments: Moments) -> "LeastSquares":
        (mean, mean_shortfall), (covariance, shortfall) = moments.finish()
        variances = np.maximum(covariance.diagonal(axis1=1, axis2=2), 0)
        typical = variances.mean(axis=1, keepdims=True)
        damping = DAMPING + SCARCITY_DAMPING * min(weights.shape[2] / moments.count, 1)
        ridge = damping * (variances + np.where(typical > 0, typical, typical.max() * 1e-6 or 1)) / 2
        hessian = covariance + ridge[:, None] * np.eye(weights.shape[2])
        best, mean_sums = weights, (weights * mean).sum(axis=2)
        if shortfall.size:
            best, mean_sums = best + np.linalg.solve(hessian, shortfall).mT, mean_sums + mean_shortfall[:, 0]
        return cls(hessian.astype(np.float32), best.astype(np.float32), mean, mean_sums)

    @property
    def variances(self) -> Array:
        """[problems, 1, inputs]"""
        return self.hessian.diagonal(axis1=1, axis2=2)[:, None]

    def error(self, weights: Array) -> float:
        change = weights - self.best
        return float((change @ self.hessian * change).sum(dtype=np.float64))

    def bias_correction(self, weights: Array) -> Array:
        return np.asarray(self.mean_sums - (weights * self.mean_input).sum(axis=2))

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        """Of the inputs' correlations."""
        spread = np.sqrt(self.variances)
        values, vectors = np.linalg.eigh(self.hessian / spread / spread.mT)
        return np.maximum(values, 0)[:, None], vectors

    def prune(self, select: Select, rows: slice = slice(None), steps: int = 40) -> Array:
        """Weights with zeros where `select` finally wants them; only those in `rows` are pruned.

        By the alternating direction method of multipliers: a free copy of the weights and a pruned one are pulled
        together ever harder, so that the choice can change while the others make up for the weights that go.
        """
        (values, vectors), spread = self._spectrum, np.sqrt(self.variances)
        free = self.best[:, rows] * spread
        pull, gap = free @ vectors * values, np.zeros_like(free)
        for strength in np.geomspace(0.03, 3, steps, dtype=np.float32):
            wanted = free + gap / strength
            kept = select(wanted * wanted)
            pruned = wanted * kept
            gap += strength * (free - pruned)
            free = (pull + (strength * pruned - gap) @ vectors) / (values + strength) @ vectors.mT
        weights = self.best.copy()
        weights[:, rows] = self._refit(pruned / spread, kept, self.best[:, rows], steps // 2)
        return weights

    def _refit(self, weights: Array, kept: Array, best: Array, steps: int) -> Array:
        """Conjugate gradients on the weights that are kept."""
        residual, direction, last = (best - weights) @ self.hessian * kept, np.zeros_like(weights), np.float32(1)
        for _ in range(steps):
            descent = residual / self.variances
            size = (residual * descent).sum(axis=2, keepdims=True)
            direction, last = descent + direction * _ratio(size, last), size
            curved = direction @ self.hessian * kept
            step = _ratio(size, (direction * curved).sum(axis=2, keepdims=True))
            weights, residual = weights + step * direction, residual - step * curved
        return weights

    def round(self, weights: Array, scales: Array, levels: Array, kept: Array, sweeps: int) -> Array:
        """`weights / scales` on `levels`, and 0 where not `kept`.

        Inputs are taken one by one, the liveliest first, and those still to come absorb each rounding error. In each of
        `sweeps` more turns, every weight then moves to the level that is best given all the others.
        """
        order = np.argsort(-self.variances.sum(axis=(0, 1)), kind="stable")
        hessian = self.hessian[:, order[:, None], order]
        wanted, best, keep = (
            np.ascontiguousarray(x[:, :, order].mT) for x in (weights / scales, self.best / scales, kept)
        )
        factor = np.linalg.cholesky(hessian[:, ::-1, ::-1].astype(np.float64))[:, ::-1, ::-1]
        carry = (factor / factor.diagonal(axis1=1, axis2=2)[:, None]).mT.astype(np.float32, order="C")
        stored, errors = np.zeros_like(wanted), np.zeros_like(wanted)
        for column in range(len(order)):
            ideal = wanted[:, column] + (carry[:, column, None, :column] @ errors[:, :column])[:, 0]
            stored[:, column] = nearest(levels, ideal) * keep[:, column]
            errors[:, column] = wanted[:, column] - stored[:, column]
        errors = best - stored
        for column in [*range(len(order))] * sweeps:
            pull = (hessian[:, column, None] @ errors)[:, 0] / hessian[:, column, column, None]
            stored[:, column] = nearest(levels, stored[:, column] + pull) * keep[:, column]
            errors[:, column] = best[:, column] - stored[:, column]
        return np.asarray(stored[:, np.argsort(order)].mT)


def _ratio(a: Array, b: Array | np.float32) -> Array:
    return np.asarray(np.divide(a, b, out=np.zeros_like(a), where=b > 0))

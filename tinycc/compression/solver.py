"""Layer-wise least squares: the weights, under a constraint, whose sums stay closest to the original layer's.

All arrays have a first axis of independent problems. The error of a change `d` to a row is `d H d'`, where `H` is the
covariance of the layer's inputs. Means are left out, because the bias makes up for them exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinycc.compiler.types import Array
from tinycc.compression.moments import Moments
from tinycc.passes.integer_layers import nearest

Select = Callable[[Array], Array]
"""Given what each weight is worth, says which to keep."""
Snap = Callable[[int, Array], Array]
"""Given an input's place and the weights that it would ideally have, gives those that it may."""

DAMPING = 0.01
SCARCITY_DAMPING = 0.2
"""Added in full when there are no more samples than unknowns, to keep the weights from fitting noise."""
SILENT_SHARE = 1e-6
"""The damping of a problem whose inputs never vary, as a share of the largest variance in the layer."""
FEWEST_STEPS, MOST_STEPS, PRUNING_EFFORT = 40, 300, 5e9
"""More steps choose better zeros, so a layer gets as many as fit in that number of MACs."""
WEAKEST_PULL, STRONGEST_PULL = 0.03, 3
BLOCK_COLUMNS = 48
"""Rounding takes the inputs in blocks, so that most of its work is a few large products."""


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """`best` is the solution with no constraint. A row's mean sum should stay at `mean_sums`."""

    hessian: Array
    best: Array
    mean_input: Array
    mean_sums: Array

    @classmethod
    def of(cls, weights: Array, moments: Moments) -> "LeastSquares":
        (mean, hessian), *shortfalls = moments.finish()
        width = weights.shape[2]
        variances = np.maximum(hessian.diagonal(axis1=1, axis2=2), 0)
        typical = variances.mean(axis=1, keepdims=True)
        typical = np.where(typical > 0, typical, typical.max() * SILENT_SHARE or 1)
        damping = DAMPING + SCARCITY_DAMPING * min(width / moments.count, 1)
        hessian[:, range(width), range(width)] += damping * (variances + typical) / 2
        best, mean_sums = weights.astype(np.float32), _mean_sums(weights, mean)
        for shortfall in shortfalls:
            mean_sums += shortfall.mean[:, 0]
            if shortfall.covariance.any():
                best += np.linalg.solve(hessian, shortfall.covariance).mT
        return cls(hessian.astype(np.float32), best, mean, mean_sums)

    @property
    def variances(self) -> Array:
        """[problems, 1, inputs]"""
        return self.hessian.diagonal(axis1=1, axis2=2)[:, None]

    def error(self, weights: Array) -> float:
        change = weights - self.best
        return float((change @ self.hessian * change).sum(dtype=np.float64))

    def bias_correction(self, weights: Array) -> Array:
        return np.asarray(self.mean_sums - _mean_sums(weights, self.mean_input))

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        """Of the inputs' correlations."""
        spread = np.sqrt(self.variances)
        values, vectors = np.linalg.eigh(self.hessian / spread / spread.mT)
        return np.maximum(values, 0)[:, None], vectors

    def prune(self, select: Select, rows: slice = slice(None), steps: int | None = None) -> Array:
        """Weights with zeros where `select` finally wants them; only those in `rows` are pruned.

        By the alternating direction method of multipliers: a free copy of the weights and a pruned one are pulled
        together ever harder, so that the choice can change while the others make up for the weights that go.
        """
        steps = steps or int(np.clip(PRUNING_EFFORT / self.best.size / self.best.shape[2], FEWEST_STEPS, MOST_STEPS))
        (values, vectors), spread = self._spectrum, np.sqrt(self.variances)
        free = self.best[:, rows] * spread
        pull, gap = free @ vectors * values, np.zeros_like(free)
        for strength in np.geomspace(WEAKEST_PULL, STRONGEST_PULL, steps, dtype=np.float32):
            wanted = free + gap / strength
            kept = select(wanted * wanted)
            pruned = wanted * kept
            gap += strength * (free - pruned)
            free = (pull + (strength * pruned - gap) @ vectors) / (values + strength) @ vectors.mT
        weights = self.best.copy()
        weights[:, rows] = self._refit(pruned / spread, kept, self.best[:, rows], min(steps, FEWEST_STEPS) // 2)
        return weights

    def _refit(self, weights: Array, kept: Array, best: Array, steps: int) -> Array:
        """Conjugate gradients on the weights that are kept."""
        residual = (best - weights) @ self.hessian * kept
        direction, last_size = np.zeros_like(weights), np.float32(1)
        for _ in range(steps):
            descent = residual / self.variances
            size = (residual * descent).sum(axis=2, keepdims=True)
            direction, last_size = descent + direction * _ratio(size, last_size), size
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

        def by_input(array: Array) -> Array:
            return np.ascontiguousarray(array.mT[:, order])

        keep = by_input(kept)

        def snap(column: int, ideal: Array) -> Array:
            return np.asarray(nearest_level(levels, ideal) * keep[:, column])

        stored = _round_in_turn(hessian, by_input(weights / scales), snap)
        for _ in range(sweeps):
            _sweep(hessian, by_input(self.best / scales), stored, snap)
        return np.asarray(stored[:, np.argsort(order)].mT)


def nearest_level(levels: Array, x: Array) -> Array:
    """`levels` are whole numbers in rising order. With no gaps between them there is no need to search."""
    if levels[-1] - levels[0] == len(levels) - 1:
        return np.asarray(np.minimum(np.maximum(np.rint(x), levels[0]), levels[-1]))
    return nearest(levels, x)


def _blocks(count: int) -> list[slice]:
    return [slice(start, min(start + BLOCK_COLUMNS, count)) for start in range(0, count, BLOCK_COLUMNS)]


def _round_in_turn(hessian: Array, wanted: Array, snap: Snap) -> Array:
    """Weights are [problems, inputs, outputs]. `carry[i, j]` is the share of input j's error that input i takes on."""
    carry = np.empty_like(hessian)
    for problem, backwards in enumerate(hessian[:, ::-1, ::-1]):
        factor = np.linalg.cholesky(backwards.astype(np.float64))[::-1, ::-1]
        carry[problem] = (factor / factor.diagonal()).T
    stored, errors = np.zeros_like(wanted), np.zeros_like(wanted)
    for block in _blocks(hessian.shape[1]):
        ideals = wanted[:, block] + carry[:, block, : block.start] @ errors[:, : block.start]
        for place, column in enumerate(range(block.start, block.stop)):
            done = slice(block.start, column)
            stored[:, column] = snap(column, ideals[:, place] + (carry[:, column, None, done] @ errors[:, done])[:, 0])
            errors[:, column] = wanted[:, column] - stored[:, column]
    return stored


def _sweep(hessian: Array, best: Array, stored: Array, snap: Snap) -> None:
    """Move each of `stored` to the level that is best given all the others."""
    errors = best - stored
    for block in _blocks(hessian.shape[1]):
        pulls = hessian[:, block] @ errors
        moves = np.zeros_like(pulls)
        for place, column in enumerate(range(block.start, block.stop)):
            pull = pulls[:, place] - (hessian[:, column, None, block] @ moves)[:, 0]
            ideal = stored[:, column] + pull / hessian[:, column, column, None]
            moves[:, place] = snap(column, ideal) - stored[:, column]
        stored[:, block] += moves
        errors[:, block] -= moves


def _mean_sums(weights: Array, mean_input: Array) -> Array:
    return np.asarray(np.einsum("poi,pi->po", weights, mean_input[:, 0], dtype=np.float64))


def _ratio(a: Array, b: Array | np.float32) -> Array:
    return np.asarray(np.divide(a, b, out=np.zeros_like(a), where=b > 0))

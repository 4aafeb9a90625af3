"""The values that a layer's rounded weights may take: int8 levels, times a scale for each output channel."""

import math
from typing import NamedTuple

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.types import Array, Quantization
from tinycc.compression.layers import WeightedLayer
from tinycc.compression.options import LARGEST_CODEBOOK, Compression
from tinycc.compression.solver import LeastSquares, nearest_level
from tinycc.passes.matching import is_depthwise

TOP_LEVEL = 127
INT8_LEVELS = np.arange(-TOP_LEVEL, TOP_LEVEL + 1, dtype=np.float32)
INT4_LEVELS = np.arange(-8, 8, dtype=np.float32)
SMALL_LAYER = 1024
"""A layer with fewer weights than this keeps 8 bits, as does a depthwise one: they would save little and lose much."""
TRIAL_REACHES = np.linspace(0.4, 1.3, 16, dtype=np.float32)
"""Where a coarse grid's outermost level may lie, as a share of the channel's largest weight."""
COARSE_SWEEPS = 2
CODEBOOK_SAMPLE, CODEBOOK_STEPS = 1 << 16, 50


class Grid(NamedTuple):
    levels: Array
    scales: Array

    @property
    def is_coarse(self) -> bool:
        return len(self.levels) < len(INT8_LEVELS)

    def constant(self, stored: Array, name: str) -> Value:
        quant = Quantization(tuple(self.scales.tolist()), (0,) * len(self.scales), 0)
        return Value.constant(stored.astype(np.int8), name, quant)

    def nearest(self, weights: Array) -> Array:
        """Zeros stay, even if no level is 0."""
        return np.where(weights == 0, 0, nearest_level(self.levels, (weights.T / self.scales).T))


def choose_grid(layer: WeightedLayer, weights: Array, importance: Array, compression: Compression) -> Grid:
    """For `weights`, whose squared errors count by `importance`. Both are shaped like the layer's own."""
    rows, importance = weights.reshape(len(weights), -1), importance.reshape(len(weights), -1)
    reach = abs(rows).max(axis=1)
    reach = np.maximum(np.where(reach > 0, reach, reach.max() or 1), 1e-30).astype(np.float32)
    levels = None if compression.rounds_weights else levels_in_use(layer)
    if precision := compression.pinned.get(layer.node.name):
        levels = INT4_LEVELS if precision == "int4" else None
    elif may_be_coarse(layer):
        if compression.codebook:
            levels = _codebook(rows / reach[:, None] * TOP_LEVEL, compression.codebook)
        elif compression.quantize == "int4":
            levels = INT4_LEVELS
    if levels is None:
        return Grid(INT8_LEVELS, reach / TOP_LEVEL)
    trials = [reach * share / abs(levels).max() for share in TRIAL_REACHES]
    errors = [(importance * (Grid(levels, s).nearest(rows) * s[:, None] - rows) ** 2).sum(axis=1) for s in trials]
    return Grid(levels, np.choose(np.argmin(errors, axis=0), trials))


def may_be_coarse(layer: WeightedLayer) -> bool:
    return layer.size >= SMALL_LAYER and not is_depthwise(layer.node)


def on_grid(
    layer: WeightedLayer, problem: LeastSquares, matrices: Array, compression: Compression
) -> tuple[Value, Array]:
    """The rounded weights as a constant, and as real `matrices`. Zeros stay."""
    importance = layer.unpacked(np.broadcast_to(problem.variances, matrices.shape))
    grid = choose_grid(layer, layer.unpacked(matrices), importance, compression)
    scales, sweeps = layer.by_row(grid.scales), COARSE_SWEEPS if grid.is_coarse else 0
    stored = problem.round(matrices, scales, grid.levels, matrices != 0, sweeps)
    return grid.constant(layer.unpacked(stored), layer.weights.name), stored * scales


def levels_in_use(layer: WeightedLayer) -> Array | None:
    """The few values that a layer's weights were rounded to, if they were, so that a later step can keep to them."""
    quant = layer.weights.type.quant
    if not quant or any(quant.zero_points):
        return None
    levels = np.unique(layer.weights.array)
    if levels.any() and np.isin(levels, INT4_LEVELS).all():
        return INT4_LEVELS
    if layer.size < SMALL_LAYER:
        return None
    return levels.astype(np.float32) if 1 < np.count_nonzero(levels) <= LARGEST_CODEBOOK else None


def _codebook(steps: Array, size: int) -> Array:
    """Lloyd's algorithm. Zeros that are already there take one of the entries."""
    values = steps[steps != 0]
    has_zeros = len(values) < steps.size
    if not len(values):
        return INT4_LEVELS
    values = np.sort(values)[:: math.ceil(len(values) / CODEBOOK_SAMPLE)]
    count = size - has_zeros
    quantiles = (np.arange(count) + 0.5) / count
    # Halfway between cells that are equally full and cells that are equally wide.
    centres = (np.quantile(values, quantiles) + values[0] + quantiles * np.ptp(values)) / 2
    for _ in range(CODEBOOK_STEPS):
        cell = np.searchsorted((centres[1:] + centres[:-1]) / 2, values)
        members = np.bincount(cell, minlength=count)
        centres = np.where(members, np.bincount(cell, values, count) / np.maximum(members, 1), centres)
    levels = set(centres.round().tolist())
    if not any(levels):
        levels.add(1)
    if has_zeros:
        levels.add(0)
    return np.array(sorted(levels), np.float32)

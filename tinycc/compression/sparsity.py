"""Which of a layer's weights a pattern removes."""

import math

import numpy as np

from tinycc.compiler.types import Array
from tinycc.compression.layers import WeightedLayer
from tinycc.compression.options import BLOCKS, Compression
from tinycc.compression.solver import Select

BLOCK = 4
"""The consecutive inputs that block pruning removes together, as the sparse kernels skip them."""


def pattern_unit(compression: Compression) -> int:
    """The consecutive weights that the pattern looks at together."""
    if compression.group:
        return compression.group[1]
    return BLOCK if compression.prune_pattern == BLOCKS else 1


def selector(layer: WeightedLayer, compression: Compression, share: float) -> Select:
    """Removes `share` of a layer's weights, those worth least, as far as the pattern lets it."""
    is_weight = layer.matrices(np.ones(layer.weights.type.shape, bool))[:, :1]  # As against the padding.

    def select(worth: Array) -> Array:
        runs = (worth * is_weight).reshape(-1, layer.unit)
        if compression.group:
            places = runs.argsort(axis=1, kind="stable").argsort(axis=1)
            runs = np.where(places >= layer.unit - compression.group[0], np.inf, runs)
        elif layer.unit > 1:
            runs = runs.mean(axis=1, keepdims=True).repeat(layer.unit, axis=1)
        worth = runs.reshape(worth.shape)
        candidates = worth[np.broadcast_to(is_weight, worth.shape)]
        count = math.ceil(share * len(candidates))
        threshold = np.partition(candidates, count - 1)[count - 1] if count else -1
        return np.asarray(((worth > threshold) | np.isinf(worth)) & is_weight)

    return select


def channel_of_input(layer: WeightedLayer, channels: int) -> Array:
    """[problems, 1, inputs]"""
    shape = layer.weights.type.shape
    return layer.matrices(np.broadcast_to(np.arange(shape[-1]) % channels, shape))[:, :1]


def without_channels(layer: WeightedLayer, channels: int, removed: Array) -> Select:
    """Once no layer gives a channel weight, the exact pipeline removes it."""
    kept = ~np.isin(channel_of_input(layer, channels), removed)
    return lambda worth: np.broadcast_to(kept, worth.shape)

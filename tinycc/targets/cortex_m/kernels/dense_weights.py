"""What `dense_tile`'s routines read from flash."""

import math

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.cortex_m.epilogue import Epilogue
from tinycc.targets.cortex_m.kernels.dense_tile import DenseTiles


def dense_weights(layer: Contraction, tiles: DenseTiles) -> Array:
    return np.concatenate([_tile_weights(layer, tiles, indices) for indices in _channels(layer, tiles)], axis=None)


def dense_table(layer: Contraction, tiles: DenseTiles, epilogue: Epilogue) -> Array:
    return np.concatenate([epilogue.table(indices) for indices in _channels(layer, tiles)], axis=None)


def _channels(layer: Contraction, tiles: DenseTiles) -> list[Array]:
    """For each run of equally wide tiles, a row of channel indices for each tile."""
    runs = tiles.runs * layer.groups
    ends = np.cumsum([math.prod(run) for run in runs])
    return [np.arange(end - math.prod(run), end).reshape(run) for end, run in zip(ends, runs, strict=True)]


def _tile_weights(layer: Contraction, tiles: DenseTiles, indices: Array) -> Array:
    """A row for each tile. By quad: each half's words for the pairs of channels, and then the word of an odd one."""
    count, channels = indices.shape
    weights = layer.weights.reshape(len(layer.weights), -1)[indices]
    weights = np.pad(weights, ((0, 0), (0, 0), (0, -layer.reduction % 4)), constant_values=tiles.weight_zero_point)
    # [tile, channel, quad, input of the half, half]: SXTB16 takes inputs two apart, int16 ones go as they lie.
    weights = weights.reshape(count, channels, tiles.quads, 2, 2)
    weights = weights if layer.input.dtype == DType.INT8 else weights.swapaxes(3, 4)
    a, b, odd = weights[:, :-1:2], weights[:, 1::2], weights[:, channels - channels % 2 :]
    for pair in range(channels // 2) if tiles.mixes else ():
        ends_chain = pair % 2 and 2 * pair < tiles.chained(channels)
        if tiles.masks and not ends_chain:
            a[:, pair] ^= -128
        else:
            b[:, pair] -= a[:, pair] < 0
    pairs = np.stack([a, b], axis=-1).transpose(0, 2, 4, 1, 3, 5)
    by_quad = [x.reshape(count, tiles.quads, -1) for x in (pairs, odd.swapaxes(1, 2))]
    return np.concatenate(by_quad, axis=2).reshape(count, -1)

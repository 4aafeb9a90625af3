"""Varies a batch of samples, so that a few thousand of them show the whole of what the original model does.

The original gives the answer to each variation, so a variation need not keep its sample's class.
"""

from collections.abc import Sequence

import numpy as np

from tinycc.compiler.graph import Graph
from tinycc.compiler.operators import Conv
from tinycc.compiler.types import Array

BLENDED_SHARE = 0.5
SHORTEST_SHIFTED, SHIFT_SHARE = 16, 8
"""An axis of at least this length moves by up to that part of it."""


def varied(graph: Graph, batch: Sequence[Array], random: np.random.Generator) -> list[Array]:
    """Each array has a first axis of samples. Inputs that hold plain integers, such as tokens, stay as they are."""
    slides, count = any(isinstance(node.op, Conv) for node in graph.nodes), len(batch[0])
    shares = (random.uniform(0, 0.5, count) * (random.random(count) < BLENDED_SHARE)).astype(np.float32)

    def vary(samples: Array) -> Array:
        samples = np.stack([_moved(sample, random) for sample in samples]) if slides else samples
        return np.asarray(samples + ((np.roll(samples, 1, axis=0) - samples).T * shares).T)

    are_real = (port.type.quant or port.type.dtype.is_float for port in graph.inputs)
    return [vary(samples) if is_real else samples for samples, is_real in zip(batch, are_real, strict=True)]


def _moved(sample: Array, random: np.random.Generator) -> Array:
    """Shifted along each long axis, with mirrored borders. A colour picture may be flipped too."""
    axes = [axis for axis, length in enumerate(sample.shape) if length >= SHORTEST_SHIFTED]
    for axis in axes if sample.ndim > 2 else ():
        last = sample.shape[axis] - 1
        reach = (last + 1) // SHIFT_SHARE
        places = np.arange(last + 1) + random.integers(-reach, reach + 1)
        sample = sample.take(last - abs(last - abs(places)), axis)
    is_picture = len(axes) == 2 and 3 in sample.shape
    return np.flip(sample, axes[-1]) if is_picture and random.random() < 0.5 else sample

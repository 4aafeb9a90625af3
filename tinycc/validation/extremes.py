"""Inputs at the ends of their ranges. They make the largest sums, which random ones never do."""

from collections.abc import Sequence

import numpy as np

from tinycc.compiler.fixed_point import dequantize
from tinycc.compiler.graph import Graph, Value
from tinycc.compiler.operators import Elementwise, Pad, Reshape, Slice, Transpose
from tinycc.compiler.types import Array


def extreme_samples(graph: Graph, like: Sequence[Array], seed: int) -> list[list[Array]]:
    """All least, all greatest, and a random mix of the two. An input that has no range stays as it is in `like`."""
    ranges, random = [_range(graph, port) for port in graph.inputs], np.random.default_rng(seed)
    if all(ends is None for ends in ranges):
        return []
    return [
        [
            x if ends is None else np.where(random.random(x.shape) < share, ends[1], ends[0])
            for x, ends in zip(like, ranges, strict=True)
        ]
        for share in (0, 1, 0.5)
    ]


def _range(graph: Graph, port: Value) -> Array | None:
    """A float input has one if the model quantizes it at once. Wide plain integers are indices, and have none."""
    dtype = port.type.dtype
    if not dtype.is_float:
        is_sample = dtype.numpy.kind in "iu" and (port.type.quant or dtype.itemsize <= 2)
        return np.array(dtype.bounds, dtype.numpy) if is_sample else None
    moved = {port}
    for node in graph.nodes:
        if moved.isdisjoint(node.inputs):
            continue
        result = node.output.type
        if isinstance(node.op, Pad | Reshape | Slice | Transpose):
            moved.add(node.output)
        elif isinstance(node.op, Elementwise) and node.op.function == "convert" and result.quant:
            return dequantize(np.array(result.dtype.bounds), result).astype(dtype.numpy)
    return None

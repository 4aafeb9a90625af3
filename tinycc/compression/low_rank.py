"""Splits a layer into a narrow one with the same window, and a pointwise one that widens its result again."""

from dataclasses import replace

import numpy as np

from tinycc.compiler.fixed_point import NO_CLAMP
from tinycc.compiler.graph import Node, Value
from tinycc.compiler.operators import Conv, Dense
from tinycc.compiler.types import Array
from tinycc.compression.layers import WeightedLayer
from tinycc.compression.solver import LeastSquares
from tinycc.passes.matching import groups

MOST_CHANNELS = 2048
"""Finding the components takes time that is cubic in a layer's channels."""


def can_factor(node: Node) -> bool:
    """The tensor between the factors needs a scale, which a model that is already quantized cannot get."""
    return groups(node) == 1 and node.output.type.dtype.is_float and node.output.type.shape[-1] <= MOST_CHANNELS


def components(problem: LeastSquares) -> tuple[Array, Array]:
    """The principal components of a layer's sums, as columns, after their variances. The largest comes first."""
    variances, vectors = np.linalg.eigh((problem.best @ problem.hessian @ problem.best.mT).sum(axis=0, dtype=float))
    return np.maximum(variances[::-1], 0), vectors[:, ::-1]


def factored(layer: WeightedLayer, problem: LeastSquares) -> tuple[Node, Node]:
    """Two layers that together equal this one. Leaving out the last channels between them lowers the rank.

    Those channels have the mean 0, so that int8 spends its steps on how they vary.
    """
    node, (_, vectors), means = layer.node, components(problem), layer.by_channel(problem.mean_sums)
    op = node.op
    assert isinstance(op, Conv | Dense)

    def constant(array: Array, part: str) -> Value:
        return Value.constant(array.astype(np.float32), f"{node.name}/{part}")

    filters, middle = np.tensordot(vectors.T, layer.real_weights, 1), Value(f"{node.name}/factor", node.output.type)
    operands = node.inputs[0], constant(filters, "filters"), constant(-vectors.T @ means, "centre")
    first = Node(replace(op, clamp=NO_CLAMP), operands, (middle,))
    mixing, pointwise = (vectors[:, None, None], Conv) if isinstance(op, Conv) else (vectors, Dense)
    operands = middle, constant(mixing, "mixing"), constant(layer.real_bias + means, "bias")
    return first, Node(pointwise(op.clamp), operands, node.outputs)

"""Moves a transpose into the weights of the layer beside it, if it only reorders that layer's channels."""

from dataclasses import dataclass

import numpy as np

from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Conv, Dense, Reshape, Transpose
from tinycc.compiler.operators.contraction import Weighted
from tinycc.compiler.rewrite import Replacement, RewritePass, Rewriter, recompute, rule
from tinycc.compiler.types import Array
from tinycc.passes.matching import groups, take


def _channel_sources(transpose: Node, op: Transpose, depth: int) -> Array | None:
    """Where each element of a run of `depth` comes from, if all runs are reordered alike and within themselves."""
    source = transpose.inputs[0].type
    positions = np.arange(source.size, dtype=np.int32).reshape(source.shape).transpose(op.permutation)
    offsets = positions.reshape(-1, depth) - np.arange(0, source.size, depth, dtype=np.int32)[:, None]
    return offsets[0] if np.all(offsets == offsets[0]) else None


@rule(Conv, Dense)
def transpose_before_layer(rewriter: Rewriter, node: Node, op: Weighted) -> Replacement:
    x, weights, bias = node.inputs
    reshape = rewriter.producer(x, Reshape)
    transpose = rewriter.producer(reshape.inputs[0] if reshape else x, Transpose)
    if not transpose or groups(node) > 1:
        return None
    assert isinstance(transpose.op, Transpose)
    sources = _channel_sources(transpose, transpose.op, x.type.shape[-1])
    if sources is None:
        return None
    unmoved = rewriter.apply(Reshape(x.type.shape), transpose.inputs[0], dtype=x.type.dtype, quant=x.type.quant)
    return recompute(node, op, unmoved, take(weights, -1, np.argsort(sources)), bias)


@rule(Transpose)
def transpose_after_layer(rewriter: Rewriter, node: Node, op: Transpose) -> Replacement:
    reshape = rewriter.sole_producer(node.inputs[0], Reshape)
    layer = rewriter.sole_producer((reshape or node).inputs[0], Conv, Dense)
    if not layer or groups(layer) > 1:
        return None
    sources = _channel_sources(node, op, layer.output.type.shape[-1])
    if sources is None:
        return None
    x, weights, bias = layer.inputs
    like = layer.output.type
    operands = x, take(weights, 0, sources), take(bias, 0, sources)
    reordered = rewriter.apply(layer.op, *operands, dtype=like.dtype, quant=like.quant, name=layer.name)
    return recompute(node, Reshape(node.output.type.shape), reordered)


@dataclass(frozen=True)
class TransposeWeights(RewritePass):
    """A transpose that only reorders the inputs or outputs of a layer, as around a flatten, reorders its weights."""

    name = "transpose-weights"
    rules = (transpose_before_layer, transpose_after_layer)

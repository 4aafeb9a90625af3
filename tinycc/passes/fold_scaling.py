"""Batch normalization, rescaling and biases fold into the weights on one side of them."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tinycc.compiler.fixed_point import NO_CLAMP, dequantize
from tinycc.compiler.graph import Node, Value
from tinycc.compiler.operators import Conv, Dense, Elementwise, Operator, Pool, Reduce, Reshape
from tinycc.compiler.rewrite import Replacement, RewritePass, Rewriter, recompute, rule
from tinycc.compiler.types import Array, DType, Quantization
from tinycc.passes.fuse_activations import FuseActivations
from tinycc.passes.matching import groups, is_clamped, is_padded, per_channel, with_data

LONGEST_DETOUR = 4
"""The most reshapes and pools that a layer looks back through."""
LARGEST_SHIFT = 1024
"""A shift that adds more to a sum centres data that lie far from zero. Done after the sum, it would lose digits."""


class Affine(NamedTuple):
    """`factor * x + shift`, with one of each for every channel of `x`."""

    x: Value
    factor: Array
    shift: Array

    @property
    def is_uniform(self) -> bool:
        return not (np.ptp(self.factor) or np.ptp(self.shift))


def as_affine(node: Node) -> Affine | None:
    """What a float node computes before its clamp, if it scales or shifts channels by constants."""
    if not isinstance(node.op, Elementwise) or node.op.function not in ("add", "sub", "mul", "div"):
        return None
    x, constant = sorted(node.inputs, key=lambda value: value.is_constant)
    if not constant.is_constant or x.type != node.output.type or x.type.dtype != DType.FLOAT32 or not x.type.rank:
        return None
    if (numbers := per_channel(dequantize(constant.array, constant.type), x.type.shape[-1])) is None:
        return None
    numbers, one, zero = numbers.astype(np.float64), np.ones(len(numbers)), np.zeros(len(numbers))
    match node.op.function, x is node.inputs[0]:
        case "add", _:
            affine = Affine(x, one, numbers)
        case "mul", _:
            affine = Affine(x, numbers, zero)
        case "sub", x_is_first:
            affine = Affine(x, one, -numbers) if x_is_first else Affine(x, -one, numbers)
        case "div", True if numbers.all():
            affine = Affine(x, 1 / numbers, zero)
        case _:
            return None
    return affine if np.isfinite(numbers).all() else None


def scale_outputs(weights: Value, factor: Array) -> Value | None:
    """Compressed weights stay as small as they are, and lose nothing: int8 ones get new scales."""
    if (factor == 1).all():
        return weights
    column = factor.reshape(-1, *[1] * (weights.type.rank - 1))
    if weights.type.dtype == DType.FLOAT32:
        return with_data(weights, weights.array * column)
    if not (quant := weights.type.quant):
        return None
    zero_points = np.broadcast_to(quant.zero_points, factor.shape) * np.sign(factor)
    stored = weights.array * np.sign(column)
    scales = (np.array(quant.scales) * np.where(factor == 0, 1, abs(factor))).astype(np.float32)
    fits = max(stored.max(), zero_points.max()) <= DType.INT8.bounds[1]
    if not fits or not (np.isfinite(scales) & (scales > 0)).all():
        return None
    return Value.constant(stored.astype(np.int8), weights.name, Quantization(tuple(scales), tuple(zero_points), 0))


def _scale_inputs(weights: Value, factor: Array) -> Value | None:
    """`factor` is [outputs, inputs]. Compressed weights can take only one that is the same for all inputs."""
    if (factor == factor[:, :1]).all():
        return scale_outputs(weights, factor[:, 0])
    if weights.type.dtype != DType.FLOAT32:
        return None
    return with_data(weights, weights.array * np.expand_dims(factor, tuple(range(1, weights.type.rank - 1))))


@rule(Elementwise)
def fold_into_layer_before(rewriter: Rewriter, node: Node, op: Elementwise) -> Replacement:
    affine = as_affine(node)
    if not affine or not (layer := rewriter.sole_producer(affine.x, Conv, Dense)):
        return None
    assert isinstance(layer.op, Conv | Dense)
    passes_relu = layer.op.clamp == (0, math.inf) and (affine.factor >= 0).all() and not affine.shift.any()
    if is_clamped(layer) and (is_clamped(node) or not passes_relu):
        return None
    x, weights, bias = layer.inputs
    if not (scaled := scale_outputs(weights, affine.factor)):
        return None
    fused = layer.op if op.clamp == NO_CLAMP else replace(layer.op, clamp=op.clamp)
    return recompute(node, fused, x, scaled, with_data(bias, bias.array * affine.factor + affine.shift))


def _commutes(node: Node, affine: Affine) -> bool:
    """Whether `node` gives the same if the scaling, which is by channel of its input, follows it."""
    shape, op = node.inputs[0].type.shape, node.op
    if isinstance(op, Reshape):
        return bool(op.shape) and (op.shape[-1] % len(affine.factor) == 0 or affine.is_uniform)
    assert isinstance(op, Pool | Reduce)
    ordered = op.kind in ("average", "mean") or (op.kind in ("max", "min") and bool((affine.factor >= 0).all()))
    return ordered and not is_clamped(node) and not (isinstance(op, Reduce) and len(shape) - 1 in op.axes)


def _scaling_before(rewriter: Rewriter, x: Value) -> tuple[Affine, list[Node]] | None:
    """The scaling that `x` comes from, and the nodes between them."""
    between: list[Node] = []
    while len(between) < LONGEST_DETOUR and (step := rewriter.sole_producer(x, Reshape, Pool, Reduce)):
        between.insert(0, step)
        x = step.inputs[0]
    source = rewriter.producer(x, Elementwise)
    affine = as_affine(source) if source and not is_clamped(source) else None
    return (affine, between) if affine and all(_commutes(step, affine) for step in between) else None


@rule(Conv, Dense)
def fold_into_layer_after(rewriter: Rewriter, node: Node, op: Operator) -> Replacement:
    x, weights, bias = node.inputs
    if not (found := _scaling_before(rewriter, x)):
        return None
    affine, between = found
    # Padding stands for zeros after the shift, which is not what it would stand for before it.
    if affine.shift.any() and is_padded(node):
        return None
    channels, depth = weights.type.shape[0], weights.type.shape[-1]

    def for_each_filter(numbers: Array) -> Array:
        return np.resize(numbers, (groups(node), depth)).repeat(channels // groups(node), axis=0)

    by_input = dequantize(weights.array, weights.type).reshape(channels, -1, depth).sum(axis=1, dtype=np.float64)
    shifts = by_input * for_each_filter(affine.shift)
    scaled = _scale_inputs(weights, for_each_filter(affine.factor))
    if not scaled or abs(shifts).max() > LARGEST_SHIFT:
        return None
    x = affine.x
    for step in between:
        (x,) = rewriter.add(Node(step.op, (x,), (replace(step.output),)))
    return recompute(node, op, x, scaled, with_data(bias, bias.array + shifts.sum(axis=1)))


@dataclass(frozen=True)
class FoldScaling(RewritePass):
    """Float multiplications and additions by a constant for each channel join a convolution or a dense layer.

    They join the layer before them if no activation is in the way, and otherwise the layer after them, across pools
    and reshapes. A shift stays in front of a padded layer, and so does a very large one. Results change only by float
    rounding.
    """

    name = "fold-scaling"
    rules = (fold_into_layer_before, fold_into_layer_after, *FuseActivations.rules)

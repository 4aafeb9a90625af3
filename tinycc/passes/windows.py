"""The canonical forms of convolutions, pools and products."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tinycc.compiler.graph import Node, Value
from tinycc.compiler.operators import Conv, Dense, MatMul, Operator, Pool, Reshape, Window
from tinycc.compiler.operators.window import Pair
from tinycc.compiler.rewrite import Replacement, Rewriter, recompute, rule
from tinycc.compiler.types import DType, Shape
from tinycc.passes.matching import groups, reshaped, take


def _in_other_shapes(rewriter: Rewriter, node: Node, op: Operator, shapes: tuple[Shape, Shape, Shape]) -> Node:
    """`node` as `op`, on the same elements in those shapes: the input's, the weights' if any, and the result's."""
    x, *constants = node.inputs
    inputs = (rewriter.reshape(x, shapes[0]), *(reshaped(weights, shapes[1]) for weights in constants[:1]))
    made = rewriter.add(Node(op, (*inputs, *constants[1:]), (reshaped(node.output, shapes[2]),)))
    return recompute(node, Reshape(node.output.type.shape), *made)


class _Axis(NamedTuple):
    """One axis of a window, with its fields in the same order."""

    size: int
    stride: int
    dilation: int
    pads: Pair


def _without_idle_taps(axis: _Axis, length: int, count: int) -> tuple[range, _Axis]:
    """The taps that see the input from one of `count` positions, and the plainest axis that has only those."""
    size, stride, gap, (before, after) = axis
    travel = (count - 1) * stride
    # A tap can only go along with a whole gap's worth of padding.
    first = max(min(math.ceil((before - travel) / gap), before // gap, size - 1), 0)
    overhang = (size - 1) * gap + 1 - before - length
    cut = max(min(math.ceil(overhang / gap), after // gap, size - 1 - first), 0)
    taps = range(first, size - cut)
    before, extent = before - first * gap, (len(taps) - 1) * gap + 1
    after = max(travel + extent - before - length, 0)
    fills = before + length + after == extent
    return taps, _Axis(len(taps), 1 if fills else stride, gap if len(taps) > 1 else 1, (before, after))


@rule(Conv, Pool)
def cut_idle_taps(rewriter: Rewriter, node: Node, op: Conv | Pool) -> Replacement:
    window, (x, *constants) = op.window, node.inputs
    axes = []
    for index, given in enumerate(map(_Axis, window.size, window.strides, window.dilations, window.pads), 1):
        taps, axis = _without_idle_taps(given, x.type.shape[index], node.output.type.shape[index])
        axes.append(axis)
        if constants and axis.size < given.size:
            constants[0] = take(constants[0], index, taps)
    trimmed = Window(*zip(*axes, strict=True))
    return None if trimmed == window else recompute(node, replace(op, window=trimmed), x, *constants)


@rule(Conv)
def use_dense_for_one_window(rewriter: Rewriter, node: Node, op: Conv) -> Replacement:
    x, weights, _ = (value.type for value in node.inputs)
    batch, height, width, _ = x.shape
    if op.window != Window((height, width)) or groups(node) > 1:
        return None
    depth = x.size // batch
    shapes = ((batch, 1, 1, depth), (weights.shape[0], depth), node.output.type.shape)
    return _in_other_shapes(rewriter, node, Dense(op.clamp, rounds_once=op.rounds_once), shapes)


@rule(Conv, Pool)
def run_down_the_height(rewriter: Rewriter, node: Node, op: Conv | Pool) -> Replacement:
    """Rows are the unit of fusion, so time must be the rows of a 1-D layer."""
    window, x, output = op.window, node.inputs[0].type, node.output.type
    if not (x.shape[1] == output.shape[1] == window.size[0] == 1 < x.shape[2]) or any(window.pads[0]):
        return None
    turned = Window(window.size[::-1], window.strides[::-1], window.dilations[::-1], window.pads[::-1])
    weights = node.inputs[1].type if isinstance(op, Conv) else x
    shapes = _upright(x.shape), _upright(weights.shape), _upright(output.shape)
    return _in_other_shapes(rewriter, node, replace(op, window=turned), shapes)


def _upright(shape: Shape) -> Shape:
    return shape[0], shape[2], 1, shape[3]


@rule(MatMul)
def use_dense_for_a_constant_matrix(rewriter: Rewriter, node: Node, op: MatMul) -> Replacement:
    x, matrix = node.inputs
    quant = matrix.type.quant
    is_plain = matrix.is_constant and matrix.type.rank == 2 and not (quant and quant.axis is not None)
    # An int16 product rounds differently from an int16 dense layer.
    if not is_plain or x.type.dtype == DType.INT16:
        return None
    weights = Value.constant(np.ascontiguousarray(matrix.array.T), matrix.name, quant)
    bias = Value.constant(np.zeros(matrix.type.shape[1], np.int32 if quant else np.float32))
    return recompute(node, Dense(), x, weights, bias)


WINDOW_RULES = (cut_idle_taps, use_dense_for_one_window, run_down_the_height, use_dense_for_a_constant_matrix)

"""The canonical forms of convolutions, pools and products."""

from dataclasses import replace

import numpy as np

from tinycc.compiler.graph import Node, Value
from tinycc.compiler.operators import Conv, Dense, MatMul, Operator, Pool, Reshape, Window
from tinycc.compiler.rewrite import Replacement, Rewriter, recompute, rule
from tinycc.compiler.types import DType, Shape
from tinycc.passes.matching import groups, reshaped, take


def _in_other_shapes(rewriter: Rewriter, node: Node, op: Operator, shapes: tuple[Shape, Shape, Shape]) -> Node:
    """`node` as `op`, on the same elements in those shapes: the input's, the weights' if any, and the result's."""
    x, *constants = node.inputs
    inputs = (rewriter.reshape(x, shapes[0]), *(reshaped(weights, shapes[1]) for weights in constants[:1]))
    made = rewriter.add(Node(op, (*inputs, *constants[1:]), (reshaped(node.output, shapes[2]),)))
    return recompute(node, Reshape(node.output.type.shape), *made)


def _idle_taps(window: Window, axis: int, length: int, count: int) -> tuple[int, int]:
    """How many taps at each end see padding from all `count` positions, and can go along with that padding."""
    before, after = window.pads[axis]
    gap, travel = window.dilations[axis], (count - 1) * window.strides[axis]
    overhang = window.extent(axis) - before - length
    leading = min(max(-((travel - before) // gap), 0), before // gap, window.size[axis] - 1)
    return leading, min(max(-(-overhang // gap), 0), after // gap, window.size[axis] - 1 - leading)


@rule(Conv, Pool)
def cut_idle_taps(rewriter: Rewriter, node: Node, op: Conv | Pool) -> Replacement:
    window, (x, *constants) = op.window, node.inputs
    axes = []
    for axis in (0, 1):
        length, count = x.type.shape[1 + axis], node.output.type.shape[1 + axis]
        leading, trailing = _idle_taps(window, axis, length, count)
        size, gap, (before, after) = window.size[axis] - leading - trailing, window.dilations[axis], window.pads[axis]
        before, after = before - leading * gap, after - trailing * gap
        fills = before + length + after == (size - 1) * gap + 1
        axes.append((size, 1 if fills else window.strides[axis], gap if size > 1 else 1, (before, after)))
        if constants and size < window.size[axis]:
            constants[0] = take(constants[0], 1 + axis, range(leading, leading + size))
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
    a, b, c = ((type.shape[0], type.shape[2], 1, type.shape[3]) for type in (x, weights, output))
    return _in_other_shapes(rewriter, node, replace(op, window=turned), (a, b, c))


@rule(MatMul)
def use_dense_for_a_constant_matrix(rewriter: Rewriter, node: Node, op: MatMul) -> Replacement:
    x, matrix = node.inputs
    quant = matrix.type.quant
    if (
        not matrix.is_constant
        or matrix.type.rank != 2
        or x.type.dtype == DType.INT16
        or (quant and quant.axis is not None)
    ):
        return None
    weights = Value.constant(np.ascontiguousarray(matrix.array.T), matrix.name, quant)
    bias = Value.constant(np.zeros(matrix.type.shape[1], np.int32 if quant else np.float32))
    return recompute(node, Dense(), x, weights, bias)


WINDOW_RULES = (cut_idle_taps, use_dense_for_one_window, run_down_the_height, use_dense_for_a_constant_matrix)

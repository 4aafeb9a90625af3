"""Identities go, and chains of data movement become one step."""

from dataclasses import dataclass, replace

import numpy as np

from tinycc.compiler.fixed_point import NO_CLAMP, stored_bounds
from tinycc.compiler.graph import Node, Value
from tinycc.compiler.operators import (
    Broadcast,
    Concat,
    Elementwise,
    Gather,
    Lookup,
    Operator,
    Pad,
    Pool,
    Reduce,
    Reshape,
    Resize,
    Slice,
)
from tinycc.compiler.operators.window import POINTWISE
from tinycc.compiler.rewrite import Replacement, RewritePass, Rewriter, recompute, rule
from tinycc.compiler.types import DType, Shape
from tinycc.passes.matching import CONVERT, keeps_elements, matching_axes, reshaped, summed_pads
from tinycc.passes.windows import WINDOW_RULES

_NEUTRAL_OPERANDS = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}


def _as_view(node: Node) -> Node:
    return recompute(node, Reshape(node.output.type.shape), node.inputs[0])


@rule(Reshape)
def merge_reshapes(rewriter: Rewriter, node: Node, op: Reshape) -> Replacement:
    (x,) = node.inputs
    if x.type == node.output.type:
        return x
    inner = rewriter.producer(x, Reshape)
    return inner and recompute(node, op, *inner.inputs)


@rule(Slice, Pad, Broadcast, Concat, Resize, Reduce, Pool)
def drop_idle_movement(rewriter: Rewriter, node: Node, op: Operator) -> Replacement:
    if node.inputs[0].type.size != node.output.type.size or not keeps_elements(node):
        return None
    match op:
        case Slice():
            idle = all(step == 1 or length == 1 for step, length in zip(op.steps, op.shape, strict=True))
        case Resize():
            idle = node.inputs[0].type == node.output.type and not (op.align_corners and op.half_pixel_centers)
        case Pool():
            idle = op.window == POINTWISE and op.clamp == NO_CLAMP
        case _:
            idle = True
    return _as_view(node) if idle else None


@rule(Elementwise)
def drop_idle_arithmetic(rewriter: Rewriter, node: Node, op: Elementwise) -> Replacement:
    x, type = node.inputs[0], node.output.type
    if x.type != type:
        return None
    if op.function == "convert":
        return x if op == CONVERT or (type.quant and stored_bounds(op.clamp, type) == type.dtype.bounds) else None
    if op.function not in _NEUTRAL_OPERANDS or type.dtype != DType.FLOAT32:
        return None
    other = node.inputs[1]
    neutral = other.is_constant and not other.type.quant and (other.array == _NEUTRAL_OPERANDS[op.function]).all()
    return recompute(node, replace(CONVERT, clamp=op.clamp), x) if neutral else None


@rule(Elementwise)
def put_constants_last(rewriter: Rewriter, node: Node, op: Elementwise) -> Replacement:
    commutes = op.function in ("add", "mul", "minimum", "maximum") and node.output.type.dtype.is_float
    return recompute(node, op, *node.inputs[::-1]) if commutes and node.inputs[0].is_constant else None


def _only_changes_sign(node: Node) -> bool:
    """Whether this converts between int8 and uint8 and keeps every real number."""
    sides = (node.inputs[0].type, node.output.type)
    if node.op != CONVERT or {type.dtype for type in sides if type.quant} != {DType.INT8, DType.UINT8}:
        return False
    return len({(type.scale, type.zero_point - type.dtype.bounds[0]) for type in sides}) == 1


@rule(Elementwise)
def skip_change_of_sign(rewriter: Rewriter, node: Node, op: Elementwise) -> Replacement:
    inner = rewriter.producer(node.inputs[0], Elementwise)
    if op.function != "convert" or not inner or not _only_changes_sign(inner):
        return None
    return recompute(node, op, *inner.inputs)


@rule(Elementwise)
def convert_to_the_right_sign(rewriter: Rewriter, node: Node, op: Elementwise) -> Replacement:
    inner = rewriter.sole_producer(node.inputs[0], Elementwise)
    return recompute(node, op, *inner.inputs) if inner and inner.op == CONVERT and _only_changes_sign(node) else None


@rule(Slice)
def merge_slices(rewriter: Rewriter, node: Node, op: Slice) -> Replacement:
    if not (inner := rewriter.producer(node.inputs[0], Slice)):
        return None
    first = inner.op
    assert isinstance(first, Slice)
    starts = tuple(base + start * step for base, start, step in zip(first.starts, op.starts, first.steps, strict=True))
    steps = tuple(a * b if length > 1 else 1 for a, b, length in zip(first.steps, op.steps, op.shape, strict=True))
    return recompute(node, Slice(starts, op.shape, steps), *inner.inputs)


@rule(Slice)
def slice_one_operand_of_concat(rewriter: Rewriter, node: Node, op: Slice) -> Replacement:
    if not (concat := rewriter.sole_producer(node.inputs[0], Concat)):
        return None
    assert isinstance(concat.op, Concat)
    axis, starts = concat.op.axis, list(op.starts)
    for part in concat.inputs:
        ends = (starts[axis], starts[axis] + (op.shape[axis] - 1) * op.steps[axis])
        if min(ends) >= 0 and max(ends) < part.type.shape[axis]:
            return recompute(node, replace(op, starts=tuple(starts)), part)
        starts[axis] -= part.type.shape[axis]
    return None


@rule(Gather)
def slice_instead_of_gathering(rewriter: Rewriter, node: Node, op: Gather) -> Replacement:
    x, indices = node.inputs
    if not indices.is_constant:
        return None
    length, flat = x.type.shape[op.axis], indices.array.reshape(-1).astype(np.int64)
    flat = np.where(flat < 0, flat + length, flat)
    step = int(flat[1] - flat[0]) if flat.size > 1 else 1
    if not step or (np.diff(flat) != step).any() or flat.min() < 0 or flat.max() >= length:
        return None
    ranges = [(int(flat[0]), flat.size, step) if axis == op.axis else (0, n, 1) for axis, n in enumerate(x.type.shape)]
    return recompute(node, Reshape(node.output.type.shape), rewriter.apply(Slice(*zip(*ranges, strict=True)), x))


@rule(Pad)
def merge_pads(rewriter: Rewriter, node: Node, op: Pad) -> Replacement:
    inner = rewriter.sole_producer(node.inputs[0], Pad)
    if not inner or op.mode != "constant":
        return None
    assert isinstance(inner.op, Pad)
    if (inner.op.mode, inner.op.fill) != (op.mode, op.fill):
        return None
    return recompute(node, replace(op, pads=summed_pads(inner.op.pads, op.pads)), *inner.inputs)


def _operand_shape(operand: Value, shape: Shape, wanted: Shape) -> Shape | None:
    """How `operand` broadcasts to `wanted` as it now does to `shape`, which has as many elements."""
    aligned = (1,) * (len(shape) - operand.type.rank) + operand.type.shape
    if aligned == shape:
        return wanted
    if operand.type.size == 1:
        return ()
    if aligned[-1] == operand.type.size and wanted[-1:] == shape[-1:]:
        return aligned[-1:]
    if (axes := matching_axes(wanted, shape)) is None:
        return None
    return tuple(aligned[axes[axis]] if axis in axes else 1 for axis in range(len(wanted)))


@rule(Elementwise, Lookup)
def compute_before_reshaping(rewriter: Rewriter, node: Node, op: Operator) -> Replacement:
    """Elementwise work takes the shape of the layer before it, so that the two can fuse."""
    shape = node.output.type.shape
    operands = node.inputs[:1] if isinstance(op, Lookup) else node.inputs
    whole = [x for x in operands if x.type.size == node.output.type.size]
    steps = [step for x in whole if (step := rewriter.producer(x, Operator))]
    if not all(isinstance(step.op, Reshape) and keeps_elements(step) for step in steps):
        return None
    sources = [step.inputs[0] for step in steps if rewriter.producer(step.inputs[0], Operator)]
    if not sources:
        return None
    wanted = max((source.type.shape for source in sources), key=len)
    shapes = [new for x in operands if (new := _operand_shape(x, shape, wanted)) is not None]
    if len(shapes) < len(operands):
        return None
    inputs = (*map(rewriter.reshape, operands, shapes), *node.inputs[len(operands) :])
    return recompute(node, Reshape(shape), *rewriter.add(Node(op, inputs, (reshaped(node.output, wanted),))))


@dataclass(frozen=True)
class Canonicalize(RewritePass):
    """Each computation takes the one form that later passes and the kernels look for.

    Identities are dropped, and reshapes, slices and pads are merged. Elementwise work moves ahead of reshapes. Windows
    lose the taps that see only padding; 1-D layers run down the height; a convolution of one window is a dense layer.
    """

    name = "canonicalize"
    rules = (
        merge_reshapes,
        drop_idle_movement,
        put_constants_last,
        drop_idle_arithmetic,
        skip_change_of_sign,
        convert_to_the_right_sign,
        merge_slices,
        slice_one_operand_of_concat,
        slice_instead_of_gathering,
        merge_pads,
        compute_before_reshaping,
        *WINDOW_RULES,
    )

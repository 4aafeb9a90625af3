"""A border that is added for a window becomes that window's own padding."""

import math
from dataclasses import dataclass, replace

from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Conv, Pad, Pool, Reshape
from tinycc.compiler.rewrite import Replacement, RewritePass, Rewriter, recompute, rule
from tinycc.compiler.types import TensorType
from tinycc.passes.matching import keeps_elements, matching_axes


def _neutral_fill(op: Conv | Pool, type: TensorType) -> float | None:
    """The stored value that has no more effect on the result than padding has."""
    if isinstance(op, Conv):
        return type.zero_point
    if op.kind == "average":
        return None
    return -math.inf if type.dtype.is_float else type.dtype.bounds[0]


@rule(Conv, Pool)
def fuse_pad(rewriter: Rewriter, node: Node, op: Conv | Pool) -> Replacement:
    x = node.inputs[0]
    view = rewriter.producer(x, Reshape)
    border = rewriter.producer(view.inputs[0] if view else x, Pad)
    if not border or not keeps_elements(border) or (view and not keeps_elements(view)):
        return None
    assert isinstance(border.op, Pad)
    axes = matching_axes(x.type.shape, border.output.type.shape)
    if axes is None or border.op.mode != "constant" or border.op.fill != _neutral_fill(op, x.type):
        return None
    added = [border.op.pads[axes[axis]] if axis in axes else (0, 0) for axis in range(4)]
    rows, columns = ((a + c, b + d) for (a, b), (c, d) in zip(op.window.pads, added[1:3], strict=True))
    # A window that lay wholly in the padding would have no row to read.
    if any(added[0] + added[3]) or max(rows) >= op.window.extent(0) or max(columns) >= op.window.extent(1):
        return None
    shape = tuple(length - sum(pair) for length, pair in zip(x.type.shape, added, strict=True))
    fused = replace(op, window=replace(op.window, pads=(rows, columns)))
    return recompute(node, fused, rewriter.reshape(border.inputs[0], shape), *node.inputs[1:])


@dataclass(frozen=True)
class FusePadding(RewritePass):
    """Zeros around a convolution's input, or the least value around a max pool's, are no longer stored."""

    name = "fuse-padding"
    rules = (fuse_pad,)

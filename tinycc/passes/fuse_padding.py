"""A border that is added for a window becomes that window's own padding."""

from dataclasses import dataclass, replace

from tinycc.compiler.fixed_point import NO_CLAMP, stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Conv, Operator, Pad, Pool, Reshape
from tinycc.compiler.rewrite import Replacement, RewritePass, Rewriter, recompute, rule
from tinycc.passes.matching import keeps_elements, matching_axes, summed_pads


def _is_neutral(rewriter: Rewriter, border: Node, op: Conv | Pool) -> bool:
    """Whether a border has no more effect on the window's result than padding has."""
    assert isinstance(border.op, Pad)
    (x,) = border.inputs
    if border.op.mode != "constant":
        return False
    if isinstance(op, Conv):
        return border.op.fill == x.type.zero_point
    source = rewriter.producer(x, Operator)
    clamp = getattr(source.op, "clamp", NO_CLAMP) if source else NO_CLAMP
    least = clamp[0] if x.type.dtype.is_float else stored_bounds(clamp, x.type)[0]
    return op.kind == "max" and border.op.fill <= least


@rule(Conv, Pool)
def fuse_pad(rewriter: Rewriter, node: Node, op: Conv | Pool) -> Replacement:
    x = node.inputs[0]
    view = rewriter.producer(x, Reshape)
    border = rewriter.producer(view.inputs[0] if view else x, Pad)
    if not border or not keeps_elements(border) or (view and not keeps_elements(view)):
        return None
    assert isinstance(border.op, Pad)
    axes = matching_axes(x.type.shape, border.output.type.shape)
    if axes is None or not _is_neutral(rewriter, border, op):
        return None
    added = [border.op.pads[axes[axis]] if axis in axes else (0, 0) for axis in range(4)]
    rows, columns = summed_pads(op.window.pads, added[1:3])
    # A window that lay wholly in the padding would have no row to read.
    if any(added[0] + added[3]) or max(rows) >= op.window.extent(0) or max(columns) >= op.window.extent(1):
        return None
    shape = tuple(length - sum(pair) for length, pair in zip(x.type.shape, added, strict=True))
    fused = replace(op, window=replace(op.window, pads=(rows, columns)))
    return recompute(node, fused, rewriter.reshape(border.inputs[0], shape), *node.inputs[1:])


@dataclass(frozen=True)
class FusePadding(RewritePass):
    """Zeros around a convolution's input, or a border that cannot win a max pool, are no longer stored."""

    name = "fuse-padding"
    rules = (fuse_pad,)

"""ReLU and its kin become the clamp of the layer before them."""

import math
from dataclasses import dataclass, replace

from tinycc.compiler.fixed_point import Clamp
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Conv, Dense, Elementwise, Pool
from tinycc.compiler.rewrite import Replacement, RewritePass, Rewriter, recompute, rule
from tinycc.compiler.types import DType
from tinycc.passes.matching import keeps_elements
from tinycc.passes.smooth_activations import join_smooth_activation


def _in_turn(first: Clamp, second: Clamp) -> Clamp:
    low, high = (min(max(bound, second[0]), second[1]) for bound in first)
    return low, high


@rule(Elementwise)
def clamp_instead_of_comparing(rewriter: Rewriter, node: Node, op: Elementwise) -> Replacement:
    if op.function not in ("minimum", "maximum"):
        return None
    x, limit = node.inputs
    is_float = x.type == node.output.type and x.type.dtype == limit.type.dtype == DType.FLOAT32
    if not is_float or not limit.is_constant or limit.type.size > 1 or math.isnan(bound := limit.array.item()):
        return None
    clamp = (bound, math.inf) if op.function == "maximum" else (-math.inf, bound)
    return recompute(node, Elementwise("convert", clamp=_in_turn(clamp, op.clamp)), x)


@rule(Elementwise)
def fuse_clamp(rewriter: Rewriter, node: Node, op: Elementwise) -> Replacement:
    type = node.output.type
    if op.function != "convert" or not keeps_elements(node) or not (type.quant or type.dtype == DType.FLOAT32):
        return None
    if not (layer := rewriter.sole_producer(node.inputs[0], Conv, Dense, Pool, Elementwise)):
        return None
    assert isinstance(layer.op, Conv | Dense | Pool | Elementwise)
    return recompute(node, replace(layer.op, clamp=_in_turn(layer.op.clamp, op.clamp)), *layer.inputs)


@dataclass(frozen=True)
class FuseActivations(RewritePass):
    """A clamp that keeps the scale joins the layer before it, if nothing else reads that layer.

    The steps of a spelled-out GELU or swish join each other.
    """

    name = "fuse-activations"
    rules = (clamp_instead_of_comparing, fuse_clamp, join_smooth_activation)

"""Constant folding."""

from dataclasses import dataclass

from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Operator
from tinycc.compiler.rewrite import Replacement, RewritePass, Rewriter, rule


@rule(Operator)
def evaluate_constants(rewriter: Rewriter, node: Node, op: Operator) -> Replacement:
    return rewriter.add(node) if all(value.is_constant for value in node.inputs) else None


@dataclass(frozen=True)
class FoldConstants(RewritePass):
    """A node whose operands are all constant becomes its results."""

    name = "fold-constants"
    rules = (evaluate_constants,)

"""Constant folding."""

from dataclasses import dataclass

from tinycc.compiler.rewrite import RewritePass


@dataclass(frozen=True)
class FoldConstants(RewritePass):
    """A node whose operands are all constant becomes its results. Every sweep does that, so it needs no rule."""

    name = "fold-constants"
    rules = ()

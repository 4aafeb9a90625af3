"""How a step before code generation learns what a chip finds costly."""

from typing import Protocol

from tinycc.compiler.graph import Node


class Prices(Protocol):
    """All in one unit, such as cycles or bytes."""

    def weighted(self, node: Node, times: int) -> float:
        """Of a convolution of one image, or a dense layer, that each run of the model computes so many times."""

    def other(self, node: Node) -> float:
        """Of a node with no weights, roughly."""

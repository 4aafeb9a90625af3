"""Elementwise work as runs of elements, over which every operand is contiguous."""

import math
from dataclasses import dataclass

from tinycc.compiler.graph import Node
from tinycc.compiler.types import Shape


@dataclass(frozen=True)
class Runs:
    """Each row of the result is `per_row` runs of `length`. An operand that `repeats` starts again at every run."""

    length: int
    per_row: int
    repeats: tuple[bool, ...]

    @classmethod
    def of(cls, node: Node) -> "Runs | None":
        """None unless the operands are as large as the result, but for one that may span only its last axes."""
        output = node.output.type
        row = output.size // node.op.banding(node.signature).rows
        sizes = [_trailing_size(value.type.shape, output.shape) for value in node.inputs]
        repeats = tuple(size != output.size for size in sizes)
        length = min(sizes) if any(repeats) else row
        return cls(length, row // length, repeats) if length and sum(repeats) <= 1 else None


def _trailing_size(operand: Shape, result: Shape) -> int:
    """0 unless the operand has the result's last axes and no others."""
    kept = next((operand[axis:] for axis, length in enumerate(operand) if length > 1), ())
    return math.prod(kept) if result[len(result) - len(kept) :] == kept else 0

"""The driver of a float matrix product, whose assembly computes a few rows of the result."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tinycc.compiler.graph import Node
from tinycc.compiler.types import DType
from tinycc.kernel import band
from tinycc.kernel.build import call, function, loop
from tinycc.kernel.expressions import Var
from tinycc.kernel.statements import Assembly, Function
from tinycc.targets.drivers.loops import overlapping
from tinycc.targets.machine import Builder
from tinycc.targets.tiling import cut, even_width

PARAMETERS = "const float *a, const float *b, float *y"
FLOAT_BYTES = 4


@dataclass(frozen=True)
class MatrixStrip:
    """`rows` by `depth` of `a`, times all of `b`, which is `depth` by `width`, in tiles of `columns` accumulators."""

    rows: int
    columns: int
    depth: int
    width: int

    @classmethod
    def of(cls, node: Node, most_rows: int, most_columns: int) -> "MatrixStrip | None":
        """None unless it is of floats, and each operand has either one matrix or one for each of the result's."""
        a, b = node.signature.inputs
        batches = {math.prod(x.shape[:-2]) for x in (a, b, node.output.type)}
        if a.dtype != DType.FLOAT32 or len(batches - {1}) > 1:
            return None
        return cls(even_width(a.shape[-2], most_rows), even_width(b.shape[-1], most_columns), *b.shape[-2:])

    @property
    def summary(self) -> str:
        return f"Multiplies {self.rows} rows of `a` by `b`, {self.columns} columns at a time."

    def tiles(self, asm: Builder) -> Iterator[int]:
        """Yields each tile's columns. Its code must move `a` along a row, and `b` down its columns."""
        for times, columns in cut(self.width, self.columns):
            for _ in asm.repeat(times):
                yield columns
                asm.advance("a", -FLOAT_BYTES * self.depth)
                asm.advance("b", FLOAT_BYTES * (columns - self.depth * self.width))
                asm.advance("y", FLOAT_BYTES * columns)

    def steps(self, asm: Builder, unroll: int = 1) -> Iterator[None]:
        """Yields for each product in a sum."""
        for _ in asm.repeat(self.depth, unroll):
            yield
            asm.advance("a", FLOAT_BYTES)
            asm.advance("b", FLOAT_BYTES * self.width)

    def driver(self, node: Node, routine: Callable[["MatrixStrip"], Assembly]) -> Function:
        matrix, line, height = Var("matrix"), Var("line"), node.output.type.shape[-2]

        def stride(number: int) -> int:
            """How far apart an operand's matrices are."""
            shape = node.inputs[number].type.shape
            return math.prod(shape[-2:]) if math.prod(shape[:-2]) > 1 else 0

        a = band.operand(node, 0) + matrix * stride(0) + line * self.depth
        b = band.operand(node, 1) + matrix * stride(1)
        y = band.result(node) + (matrix * height + line) * self.width
        strips = overlapping(line, height, self.rows, call(routine(self), a, b, y))
        summary = f"Multiplies {height}x{self.depth} by {self.depth}x{self.width}, {self.rows} rows at a time."
        return function("float_matmul", summary, loop(matrix, math.prod(node.output.type.shape[:-2]), strips))

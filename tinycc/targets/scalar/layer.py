"""What the drivers of the convolution, depthwise and dense kernels share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel import band
from tinycc.kernel.band import ROWS
from tinycc.kernel.build import Body, function
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr, Var
from tinycc.kernel.types import INT32
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.arithmetic.requantization.pieces import Pieces
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.drivers.padded_input import PaddedInput
from tinycc.targets.scalar.assembler import Core
from tinycc.targets.scalar.epilogue import Epilogue

LINE, LINES = Var("line"), Var("lines")
"""A chunk of the band's rows."""
PADDED_BYTES = 2048
"""Of a chunk's padded input, unless the fewest rows take more."""


@dataclass(frozen=True, eq=False)
class Layer:
    core: Core
    contraction: Contraction
    requantization: Pieces

    @cached_property
    def image(self) -> Image:
        return Image.of(self.contraction.window, self.contraction.input_shape, self.contraction.output_shape)

    @cached_property
    def input(self) -> PaddedInput:
        return PaddedInput(self.image, band.operand(self.contraction.node), self.contraction.input.zero_point)

    @property
    def channels(self) -> int:
        return self.contraction.output_shape[2]

    @property
    def pixels(self) -> int:
        return self.image.down.outputs * self.image.across.outputs

    @cached_property
    def starts(self) -> Array:
        """What each channel's sum of stored inputs times weights starts from, for the epilogue."""
        return np.asarray(self.contraction.folded_bias() - self.requantization.start)

    @cached_property
    def epilogue(self) -> Epilogue:
        return Epilogue.of(self.requantization)

    @cached_property
    def constants(self) -> Array:
        return self.epilogue.constants(self.requantization)

    def records(self, words: int, pack: Callable[[], Array]) -> Expr:
        """As the argument of a routine that reads them all."""
        buffer = band.packed_constant("weights", INT32, words, pack)
        return buffer.span(buffer.nbytes)

    def chunk_rows(self, multiple: int, most_bytes: int) -> int:
        """How many output rows to pad the input of at once."""
        room, all_rows = self.input.room_bytes, self.image.down.outputs
        if not self.input.copies:
            return all_rows
        more = (most_bytes - room(multiple)) // max(room(2 * multiple) - room(multiple), 1)
        return min(multiple * (1 + max(more, 0)), all_rows)

    def each_chunk(self, pointer: Var, rows: int, room: Expr, *body: Body) -> Body:
        """The body has `LINE`, `LINES`, and `pointer` at their padded input."""
        return chunked(LINE, LINES, ROWS, rows, self.input.point(pointer, LINE, LINES, room), body)

    def kernel(self, name: str, summary: str, encoding: str, *body: Body, row_multiple: int = 1) -> Kernel:
        driver = function(name, summary, *body)
        return Kernel.of(driver, self.contraction.node, self.core.prices, encoding, row_multiple=row_multiple)

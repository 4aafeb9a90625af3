"""What every Cortex-M driver starts from. A driver is the kernel IR, and so the C, around a kernel's assembly."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tinycc.compiler.operators import Conv
from tinycc.kernel import band
from tinycc.kernel.band import ROWS
from tinycc.kernel.build import Body, function
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Buffer, Expr, Var, lift
from tinycc.kernel.types import INT8
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.cortex_m.assembler import Core
from tinycc.targets.drivers.gathering import Gatherer
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.drivers.padded_input import PaddedInput

GROUP, LINE, LINES, PIXEL, COUNT = map(Var, ("group", "line", "lines", "pixel", "count"))
"""Loop variables. A line is an output row, and both lines and pixels count from the band's first."""


@dataclass(frozen=True)
class Site:
    """A convolution or dense layer on one core, with the buffers and the geometry that its drivers share."""

    layer: Contraction
    core: Core

    @cached_property
    def x(self) -> Buffer:
        return band.operand(self.layer.node)

    @cached_property
    def y(self) -> Buffer:
        return band.result(self.layer.node)

    @cached_property
    def image(self) -> Image:
        return Image.of(self.layer.window, self.layer.input_shape, self.layer.output_shape)

    @property
    def group_depth(self) -> int:
        """The input channels that one output reads."""
        return int(self.layer.weights.shape[3])

    @property
    def group_channels(self) -> int:
        return len(self.layer.weights) // self.layer.groups

    @property
    def lines(self) -> Expr:
        """The band's output rows. A layer that accumulates has one."""
        return lift(1) if self.layer.banding.accumulates else ROWS

    @property
    def pixels(self) -> Expr:
        return self.lines * self.layer.output_shape[1]

    @cached_property
    def padded(self) -> PaddedInput:
        return PaddedInput(self.image, self.x, self.layer.input.zero_point)

    @cached_property
    def windows(self) -> Gatherer:
        return Gatherer(self.image, self.x.type.pointee, self.group_depth, self.layer.input.zero_point)

    def kernel(self, method: str, encoding: str, summary: str, *body: Body, **others: Any) -> Kernel:
        """In the generated C it is named for the layer and the `method`, as `conv_3x3_winograd` is."""
        driver = function(f"{self._kind}_{method}", summary, body)
        return Kernel.of(driver, self.layer.node, self.core.prices, encoding, **others)

    @property
    def _kind(self) -> str:
        if not isinstance(self.layer.op, Conv):
            return "dense"
        height, width = self.layer.window.size
        return f"{'depthwise' if self.group_depth == 1 < self.layer.groups else 'conv'}_{height}x{width}"


def scratch_bytes(nbytes: int) -> Expr:
    """The scratch, as a pointer to which offsets in bytes can be added."""
    return band.scratch(nbytes).viewed_as(INT8)

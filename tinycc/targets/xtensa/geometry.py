"""Windows along one axis."""

from collections.abc import Sequence
from dataclasses import dataclass

from tinycc.compiler.operators import Window
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.c_text import lines
from tinycc.targets.clang_faults import FAR_REACH


@dataclass(frozen=True)
class Axis:
    """How a window moves along one axis of the input."""

    length: int = 1
    size: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0
    overhangs: bool = False

    @classmethod
    def of_window(cls, window: Window, lengths: Sequence[int]) -> list["Axis"]:
        """Down, and across."""
        fields = zip(lengths, window.size, window.strides, window.dilations, window.pads, strict=True)
        return [cls(length, size, stride, gap, pads[0], any(pads)) for length, size, stride, gap, pads in fields]

    @classmethod
    def both(cls, layer: Contraction) -> list["Axis"]:
        return cls.of_window(layer.window, layer.input_shape[:2])

    def span(self, outputs: int) -> int:
        """The positions that so many outputs read, padding included."""
        return (outputs - 1) * self.stride + (self.size - 1) * self.dilation + 1

    def _moved(self, outputs: str, distance: int) -> str:
        """In C, so many strides and `distance` more."""
        product = f"({outputs}) * {self.stride}" if " " in outputs else f"{outputs} * {self.stride}"
        added = f"{'+' if distance > 0 else '-'} {abs(distance)}"
        if max(self.span(1), self.pad) < FAR_REACH:
            return f"{product} {added}"
        return f"tinycc_opaque(tinycc_opaque({product}) {added})"

    def start(self, output: str) -> str:
        """In C, the position of an output's first tap."""
        return self._moved(output, -self.pad)

    def split(self, first: str, count: str) -> str:
        """C that cuts the `span` that some outputs read from `start`: padding `before`, then `inside`, then `after`."""
        extent = f"const int start = {self.start(first)}, span = {self._moved(count, self.span(0))};"
        if not self.overhangs:
            return lines(extent, "const int before = 0, inside = span;")
        return lines(
            extent,
            "const int before = tinycc_clamp(-start, 0, span);",
            f"const int inside = tinycc_clamp({self.length} - start, before, span) - before;",
            "const int after = span - before - inside;",
        )

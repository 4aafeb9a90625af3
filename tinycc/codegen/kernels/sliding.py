"""Where a window lies in the band's input, as C."""

from dataclasses import dataclass

from tinycc.codegen.kernels.source import Text, linear, lines, loop
from tinycc.compiler.operators import Window


@dataclass(frozen=True)
class Sliding:
    """Positions are in the whole input image, and negative in the padding above and to the left of it."""

    window: Window
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    """Both are (height, width, channels)."""

    def overhangs(self, axis: int) -> bool:
        """Whether some window reaches into padding along the height (0) or the width (1)."""
        last = (self.output_shape[axis] - 1) * self.window.strides[axis] + self.window.extent(axis)
        return self.window.pads[axis][0] > 0 or last > self.input_shape[axis]

    @property
    def is_padded(self) -> bool:
        return self.overhangs(0) or self.overhangs(1)

    @property
    def is_pointwise(self) -> bool:
        return self.window.size == self.window.strides == (1, 1) and not self.window.is_padded

    def corner(self, axis: int, output: str) -> str:
        """Of the window for that output row or column."""
        return linear((output, self.window.strides[axis]), -self.window.pads[axis][0])

    def tap(self, axis: int, corner: str, index: str | int) -> str:
        dilation = self.window.dilations[axis]
        return linear(corner, index * dilation if isinstance(index, int) else (index, dilation))

    def inside(self, down: str, across: str, columns: int = 1) -> str:
        """The condition that so many pixels from that one are in the image, or nothing if it always holds."""
        limits = (self.input_shape[0], self.input_shape[1] - columns + 1)
        tests = (
            f"(unsigned)({x}) < {limit}" if limit > 0 else "0" for x, limit in zip((down, across), limits, strict=True)
        )
        return " && ".join(test for axis, test in enumerate(tests) if self.overhangs(axis))

    def locate(self, pixel: str, suffix: str = "") -> str:
        """Declares the corner, `top` and `left`, for a pixel that counts from the band's first."""
        width = self.output_shape[1]
        top, left = self.corner(0, f"row + {pixel} / {width}"), self.corner(1, f"{pixel} % {width}")
        return f"const int top{suffix} = {top}, left{suffix} = {left};"

    @property
    def prologue(self) -> str:
        """Declares `first`, the image row that `x0` points at."""
        corner = self.corner(0, "row")
        return f"const int first = {f'tinycc_max({corner}, 0)' if self.window.pads[0][0] else corner};"

    def offset(self, down: str, across: str) -> str:
        """From `x0` to that pixel."""
        _, width, channels = self.input_shape
        return linear((f"{down} - first", width * channels), (across, channels))

    def span(self, axis: int, corner: str) -> tuple[str, str]:
        """The first tap that is inside the image, and the one after the last."""
        size, gap = self.window.size[axis], self.window.dilations[axis]
        if not self.overhangs(axis):
            return "0", str(size)
        before, until = (linear(edge + gap - 1, (corner, -1)) for edge in (0, self.input_shape[axis]))
        if gap > 1:
            before, until = f"({before}) / {gap}", f"({until}) / {gap}"
        return f"tinycc_max({before}, 0)", f"tinycc_min({until}, {size})"

    def each_pixel(self, *body: Text) -> str:
        """Declares the window's corner `top`, `left`, and its taps inside: from `ky0`, `kx0` to `ky1`, `kx1`."""

        def declare(axis: int, corner: str, output: str, tap: str) -> str:
            begin, end = self.span(axis, corner)
            return f"const int {corner} = {self.corner(axis, output)}, {tap}0 = {begin}, {tap}1 = {end};"

        step = f"y += {self.output_shape[2]};"
        columns = loop("column", self.output_shape[1], declare(1, "left", "column", "kx"), *body, step)
        return lines(self.prologue, loop("r", "row + rows", declare(0, "top", "r", "ky"), columns, start="row"))

    def each_tap(self, element: str, channel: str, *body: Text) -> str:
        """Inside `each_pixel`: loops over the taps in the image, with `a` pointing at that channel of each."""
        offset = self.offset(self.tap(0, "top", "ky"), self.tap(1, "left", "kx"))
        pointer = f"const {element} *a = x0 + ({linear(offset, channel)});"
        return loop("ky", "ky1", loop("kx", "kx1", pointer, *body, start="kx0"), start="ky0")

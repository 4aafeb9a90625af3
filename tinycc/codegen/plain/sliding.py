"""Where a window lies in the band's input, as C."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tinycc.codegen.plain.source import Index, linear, loop, pointer, times
from tinycc.compiler.operators import Window
from tinycc.targets.c_text import Text, block, lines
from tinycc.targets.clang_faults import FAR_REACH, LONGEST_TABLED_AXIS, within

CORNER = ("top", "left")
MOST_UNROLLED_TAPS = 9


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
        padded, pad = linear((output, self.window.strides[axis])), self.window.pads[axis][0]
        is_far = max(pad, self.window.extent(axis)) >= FAR_REACH
        return linear(f"tinycc_opaque({padded})" if is_far else padded, -pad)

    def tap(self, axis: int, corner: str, index: Index) -> str:
        return linear(corner, times(index, self.window.dilations[axis]))

    def inside(self, down: str, across: str, columns: int = 1) -> str:
        """The condition that so many pixels from that one are in the image, or nothing if it always holds."""
        limits = (self.input_shape[0], self.input_shape[1] - columns + 1)
        tests = (within(x, limit) if limit > 0 else "0" for x, limit in zip((down, across), limits, strict=True))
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

    def span(self, axis: int) -> tuple[str, str]:
        """Inside `each_pixel`: the first tap that is in the image, and the one after the last."""
        size, gap = self.window.size[axis], self.window.dilations[axis]
        if not self.overhangs(axis):
            return "0", str(size)
        before, until = (linear(edge + gap - 1, (CORNER[axis], -1)) for edge in (0, self.input_shape[axis]))
        if gap > 1:
            before, until = f"({before}) / {gap}", f"({until}) / {gap}"
        return f"tinycc_max({before}, 0)", f"tinycc_min({until}, {size})"

    def each_pixel(self, *body: Text) -> str:
        """Declares the window's corner, `top` and `left`, and its offset from `x0`, `corner`. It moves `y` along."""
        left = f"const int left = {self.corner(1, 'column')}, corner = {self.offset('top', 'left')};"
        columns = loop("column", self.output_shape[1], left, *body, f"y += {self.output_shape[2]};")
        top = f"const int top = {self.corner(0, 'r')};"
        return lines(self.prologue, loop("r", "row + rows", top, columns, start="row"))

    def _unrolls(self, axis: int) -> bool:
        return math.prod(self.window.size[axis:]) <= MOST_UNROLLED_TAPS

    @property
    def written_taps(self) -> int:
        """How many times `each_tap` writes its body."""
        return math.prod(size for axis, size in enumerate(self.window.size) if self._unrolls(axis))

    @property
    def tap_cost(self) -> float:
        """Of reaching one tap in `each_tap`."""
        across = 1.5 * self.is_padded if self._unrolls(1) else 4
        down = 0 if self._unrolls(0) else 5
        return 1 + across + down / self.window.size[1]

    def each_tap(self, element: str, body: Callable[[Index, Index], Text]) -> str:
        """Inside `each_pixel`: `body(ky, kx)` for the taps in the image, with `a` pointing at channel `c` of each."""
        _, width, channels = self.input_shape
        row_gap, column_gap = self.window.dilations

        def row(ky: Index) -> str:
            start, kind = ("corner", "c", times(ky, row_gap * width * channels)), f"const {element}"

            def tap(kx: Index) -> str:
                across = times(kx, column_gap * channels)
                if self.overhangs(1):  # The row's first tap may lie outside the tensor.
                    return lines(pointer(kind, "a", f"x0 + ({linear(*start, across)})"), body(ky, kx))
                return lines(f"{kind} *a = {linear('line', across)};", body(ky, kx))

            line = "" if self.overhangs(1) else pointer(kind, "line", f"x0 + ({linear(*start)})")
            return lines(line, self._along(1, "kx", tap))

        return self._along(0, "ky", row)

    def _along(self, axis: int, name: str, body: Callable[[Index], str]) -> str:
        if not self._unrolls(axis):
            begin, end = self.span(axis)
            return loop(name, end, body(name), start=begin)
        first = -self.window.pads[axis][0]
        last = first + (self.output_shape[axis] - 1) * self.window.strides[axis]

        def guarded(index: int) -> str:
            reach = index * self.window.dilations[axis]
            tests = [f"{CORNER[axis]} >= {-reach}"] * (first + reach < 0)
            tests += [f"{CORNER[axis]} < {self.input_shape[axis] - reach}"] * (last + reach >= self.input_shape[axis])
            if tests and self.input_shape[axis] <= LONGEST_TABLED_AXIS:
                tests = [within(linear(CORNER[axis], reach), self.input_shape[axis])]
            return block(f"if ({' && '.join(tests)})" * bool(tests), body(index))

        return lines(map(guarded, range(self.window.size[axis])))

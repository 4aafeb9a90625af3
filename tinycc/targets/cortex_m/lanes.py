"""A lane is a pointer that walks the windows of consecutive pixels. A tile of several pixels has one for each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tinycc.targets.cortex_m.assembler import Assembler
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.drivers.padded_input import PaddedInput
from tinycc.targets.tiling import ceil_divide, even_unroll

DOWN, ACROSS = 0, 1


@dataclass(frozen=True)
class Lanes:
    """The registers `lane0`... start at the windows of the pixels `pixel0`... of the padded input `x`."""

    count: int
    width: int
    """Output pixels in a row."""
    step: int
    """Bytes from one window to the next, and `wrap` more at the end of a row."""
    wrap: int
    levels: tuple[tuple[int, int], ...]
    """The count and stride of each loop over a window, outermost first."""

    @classmethod
    def of(cls, padded: PaddedInput, count: int, depth: int, axes: Sequence[int] = (DOWN, ACROSS)) -> "Lanes":
        """`depth` channels are read at each tap. A window is walked along `axes` only."""
        both, distances = (padded.image.down, padded.image.across), pixel_distances(padded)
        down, across = (axis.stride * distance for axis, distance in zip(both, distances, strict=True))
        height, width = (axis.outputs for axis in both)
        levels = [(depth, padded.itemsize)]
        for axis in reversed(axes):
            taps, stride = both[axis].size, distances[axis] * both[axis].dilation
            if taps == 1 or stride == levels[0][0] * levels[0][1]:
                levels[0] = (levels[0][0] * taps, levels[0][1])
            else:
                levels.insert(0, (taps, stride))
        step = down if width == 1 else across
        wrap = down - width * step if height > 1 else 0
        return cls(count, width if wrap else 0, step, wrap, tuple(levels))

    @staticmethod
    def can_walk(image: Image) -> bool:
        """Whether the reciprocal by which `locate` divides is exact for every pixel."""
        height, width = image.down.outputs, image.across.outputs
        return height == 1 or height * width * width < 1 << 31

    @property
    def pointers(self) -> list[str]:
        return [f"lane{lane}" for lane in range(self.count)]

    def locate(self, asm: Assembler) -> None:
        asm.constant("step", self.step)
        for lane, pointer in enumerate(self.pointers):
            asm(f"mla {pointer}, pixel{lane}, step, x")
        if self.wrap:
            asm.constant("reciprocal", ceil_divide(1 << 31, self.width))
            asm.constant("wrap", self.wrap)
            for lane, pointer in enumerate(self.pointers):
                asm(f"add line, pixel{lane}, pixel{lane}")
                asm("smmul line, line, reciprocal")
                asm(f"mla {pointer}, line, wrap, {pointer}")

    def each_tap(self, asm: Assembler, unroll: int, levels: Sequence[tuple[int, int]] = ()) -> Iterator[None]:
        """Moves the pointers over a window and back, with about `unroll` copies of the caller's code."""
        (count, stride), *inner = levels or self.levels
        inside = math.prod(count for count, _ in inner)
        for _ in asm.repeat(count, even_unroll(count, unroll // inside), spill=bool(inner)):
            yield from self.each_tap(asm, unroll, inner) if inner else [None]
            self.advance(asm, stride)
        self.advance(asm, -count * stride)

    def advance(self, asm: Assembler, distance: int) -> None:
        for pointer in self.pointers:
            asm.advance(pointer, distance)


def pixel_distances(padded: PaddedInput) -> tuple[int, int]:
    """The bytes to the next input pixel, down and across."""
    return padded.pitch * padded.itemsize, padded.image.depth * padded.itemsize

"""How a routine goes through a block's pixels, three at a time."""

from collections.abc import Iterator
from typing import NamedTuple

from tinycc.kernel.expressions import Expr, Var
from tinycc.targets.helium.assembler import Assembler

TILE_PIXELS = 3
HEIGHT, WIDTH = Var("height"), Var("width")
"""Of the block at hand."""
COUNTS: dict[str, Expr] = {
    "pixels": HEIGHT * WIDTH,
    "lines": HEIGHT,
    "tiles": HEIGHT * WIDTH // TILE_PIXELS,
    "singles": HEIGHT * WIDTH % TILE_PIXELS,
}
"""The arguments for `Tiles.parameters`."""


class Tiles(NamedTuple):
    """What is known of a block when its routine is written."""

    width: int | None
    """The pixels of a line, if that never varies."""
    pitch: int
    line_pitch: int
    """The bytes from a window to the next, and to the one below it. The second is 0 if there is only one line."""

    @property
    def pixels(self) -> int | None:
        return None if self.line_pitch else self.width

    @property
    def parameters(self) -> str:
        """The end of a prototype, behind three pointers or more, so that the counts of loops come on the stack."""
        if self.width is None:
            return ", int pixels, int tiles, int singles"
        return ", int pixels, int lines" if self.line_pitch else ""

    def loops(self, asm: Assembler) -> Iterator[int]:
        """From the window at `x0`: each tile's pixels. Its body must move `x0`, `x1` and so on to the next tile."""
        for _ in asm.times(None if self.line_pitch else 1, "lines"):
            for pixel in range(1, TILE_PIXELS):
                asm.add(f"x{pixel}", "x0", pixel * self.pitch)
            if self.width is None:
                yield from (TILE_PIXELS for _ in asm.times(None, "tiles", may_be_zero=True))
                yield from (1 for _ in asm.times(None, "singles", may_be_zero=True))
                continue
            # A single pixel has more loads than products, so two tiles of two are faster than one of three and it.
            pairs = -self.width % TILE_PIXELS if self.width > 1 else 0
            whole, singles = divmod(self.width - 2 * pairs, TILE_PIXELS)
            for times, pixels in ((whole, TILE_PIXELS), (pairs, 2), (singles, 1)):
                yield from (pixels for _ in asm.repeat(times))
            if self.line_pitch:
                asm.advance("x0", self.line_pitch - self.width * self.pitch)

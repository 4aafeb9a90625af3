"""Copies a few pixels' windows into one patch, side by side, so that a weight finds all its inputs in one place."""

from collections.abc import Callable, Iterator

from tinycc.kernel import band
from tinycc.kernel.build import Body, add_to, assign, let, loop, scope, when
from tinycc.kernel.expressions import Expr, Var, explained
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.drivers.loops import tiled

LONGEST_UNROLLED_COPY = 16
COPY_LANES = 4
LANE = Var("p")
"""Which of the patch's pixels is being copied."""


def interleave(
    layer: Contraction,
    patch: Var,
    pixels: int,
    number: Expr,
    first_row: Expr,
    store: Callable[[Expr, Expr], Body] = assign,
) -> Body:
    """Input `k` of lane `p` goes to `patch[k * pixels + p]`. `number` is that lane's pixel in the band."""
    image = Image.of(layer.window, layer.input_shape, layer.output_shape)
    x, (height, width, depth) = band.operand(layer.node), layer.weights.shape[1:]
    pixel, top, left, k, ky, kx = map(Var, ("pixel", "top", "left", "k", "ky", "kx"))
    source, to = Var("from", x.type), Var("to", patch.type)

    def spread(count: int, start: Expr | None) -> Iterator[Body]:
        """That many inputs from `start`, or else zero points."""

        def some(lanes: int) -> Body:
            zero = explained(layer.input.zero_point if image.is_padded else 0, "zero point")
            return [store(to[(k + n) * pixels], zero if start is None else source[k + n]) for n in range(lanes)]

        copies = tiled(k, count, count if count <= LONGEST_UNROLLED_COPY else COPY_LANES, some)
        yield scope(None if start is None else let(source, start), copies)
        yield add_to(to, count * pixels)

    if image.is_pointwise:
        inputs: Body = spread(depth, x + pixel * depth)
    else:
        down, across = top + ky * image.down.dilation, left + kx * image.across.dilation
        stored = spread(depth, x + image.offset(down - first_row, across))
        row = loop(kx, width, when(image.holds(down, across), stored, otherwise=spread(depth, None)))
        if image.across.dilation == 1 and width > 1:
            joined = spread(width * depth, x + image.offset(down - first_row, left))
            row = when(image.holds(down, left, width), joined, otherwise=row)
        inputs = map(let, (top, left), image.corner(pixel)), loop(ky, height, row)
    return loop(LANE, pixels, let(pixel, number), let(to, patch + LANE), inputs)

"""Convolutions and dense layers that first gather a few pixels' inputs side by side, padding included.

A weight then finds all its inputs in one place, whichever tap it belongs to, which is what sparse weights need.
"""

from typing import Protocol

from tinycc.codegen.plain.arithmetic import Arithmetic
from tinycc.codegen.plain.convolution import band_pixels, pixel_tiles, result_place, sliding_of, tiles_in_band
from tinycc.codegen.plain.source import CALL_COST, LOOP_COST, code, linear, loop, tiled, total_bytes
from tinycc.compiler.formats import Format
from tinycc.compiler.types import Array
from tinycc.kernel.contract import Code, Kernel
from tinycc.targets.c_text import block, lines

LONGEST_UNROLLED_COPY = 16


class Layout(Protocol):
    """Weights in some format, and the loop that multiplies them by `patch`, whose pixels are interleaved."""

    @property
    def format(self) -> Format | None: ...

    @property
    def channels(self) -> int:
        """Of a tile."""

    @property
    def nbytes(self) -> int: ...

    def constants(self) -> dict[str, Array]: ...

    def rewind(self) -> str:
        """Declares pointers to the first tile's weights."""

    def multiply(self, pixels: int, channels: int) -> str:
        """Adds up the tile at channel `c`, and moves the pointers to the next."""

    def cost(self, pixels: int) -> float:
        """Of multiplying all the tiles."""

    def code_bytes(self, pixels: int) -> float: ...


def patch_kernel(arithmetic: Arithmetic, layout: Layout, pixels: int) -> Kernel:
    layer = arithmetic.layer
    channels, kind = len(layer.weights), arithmetic.input_type
    gathers = pixels > 1 or not sliding_of(layer).is_pointwise

    def tile(count: int) -> str:
        return arithmetic.tile(pixels, count, layout.multiply(pixels, count), result_place)

    def generate() -> Code:
        in_place = f"const {kind} *patch = x0 + {linear(('p0', layer.reduction))};"
        patch = lines(f"{kind} *patch = ({kind} *)scratch;", _gather(arithmetic, pixels)) if gathers else in_place
        body = pixel_tiles(layer, pixels, patch, layout.rewind(), tiled("c", channels, layout.channels, tile))
        return code(body, constants=layout.constants() | arithmetic.constants)

    gather_cost = 20 + 14 * layer.window.size[0] + layer.reduction * (2 + LOOP_COST / 2)
    each = 10 + layout.cost(pixels) + pixels * (gathers * gather_cost + channels * arithmetic.output_cost)
    title = f"{pixels}x{min(layout.channels, channels)} tiles{' on patches' if gathers else ''}"
    return Kernel(
        f"{title}, {layout.format}" if layout.format else title,
        generate,
        lambda rows: CALL_COST + tiles_in_band(layer, pixels, rows) * each,
        weight_bytes=layout.nbytes + total_bytes(arithmetic.constants),
        code_bytes=int(100 + 20 * pixels + 400 * gathers + layout.code_bytes(pixels)),
        scratch_bytes=gathers * pixels * layer.reduction * layer.input.dtype.itemsize,
        weight_format=layout.format,
    )


def _gather(arithmetic: Arithmetic, pixels: int) -> str:
    layer, sliding, kind = arithmetic.layer, sliding_of(arithmetic.layer), arithmetic.input_type
    height, width, depth = layer.weights.shape[1:]

    def copy(offset: str | None, count: int) -> str:
        """From that offset in the input, or else the zero point."""

        def some(length: int) -> str:
            sources = [f"from[{linear('k', n)}]" if offset else layer.input.zero_point for n in range(length)]
            return " ".join(f"to[{linear(('k', pixels), n * pixels)}] = {source};" for n, source in enumerate(sources))

        source = f"const {kind} *from = x0 + ({offset});" if offset else ""
        return lines(
            source, tiled("k", count, count if count <= LONGEST_UNROLLED_COPY else 4, some), f"to += {count * pixels};"
        )

    if sliding.is_pointwise:
        text = copy(linear(("at", depth)), depth)
    else:
        down, across = sliding.tap(0, "top", "ky"), sliding.tap(1, "left", "kx")
        text = copy(sliding.offset(down, across), depth)
        if inside := sliding.inside(down, across):
            text = block(f"{block(f'if ({inside})', text)} else", copy(None, depth))
        text = loop("kx", width, text)
        if layer.window.dilations[1] == 1 and width > 1:
            joined = copy(sliding.offset(down, "left"), width * depth)
            whole = sliding.inside(down, "left", width)
            text = block(f"{block(f'if ({whole})', joined)} else", text) if whole else joined
        text = lines(sliding.locate("at"), loop("ky", height, text))
    pixel = f"const int at = tinycc_min(p0 + p, {band_pixels(layer)} - 1);"
    return loop("p", pixels, pixel, f"{kind} *to = patch + p;", text)

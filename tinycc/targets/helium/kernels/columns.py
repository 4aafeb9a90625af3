"""Copies rows of pixels so that those above each other become neighbours."""

from functools import lru_cache

import numpy as np

from tinycc.kernel.band import constant
from tinycc.kernel.build import Body, call
from tinycc.kernel.expressions import Expr
from tinycc.kernel.statements import Assembly
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.helium.assembler import VECTOR_BYTES, Assembler, load_of, store_of, widest_lanes
from tinycc.targets.tiling import ceil_divide

SCATTERED_PIXELS = 8


def copy_to_columns(image: Image, column: int, source: Expr, to: Expr, rows: Expr, pixels: Expr) -> Body:
    """So many pixels from each of so many of a window's rows, into columns that are `column` elements long."""
    itemsize = source.type.pointee.itemsize
    pixel_bytes, column_bytes = image.depth * itemsize, column * itemsize
    routine = _copy_columns(pixel_bytes, column_bytes, image.row_length * image.down.dilation * itemsize)
    if not _scatters(pixel_bytes, column_bytes):
        return call(routine, source, to, rows, pixels)
    offsets = np.arange(SCATTERED_PIXELS)[:, None] * column_bytes + np.arange(pixel_bytes)
    places = constant("places", offsets.astype("<u2").ravel())
    return call(routine, source, to, rows, pixels % SCATTERED_PIXELS, places, pixels // SCATTERED_PIXELS)


def _scatters(pixel_bytes: int, column_bytes: int) -> bool:
    """Pixels too small for a vector go eight at a time, to places that must fit 16 bits."""
    return pixel_bytes < 4 and SCATTERED_PIXELS * column_bytes <= 1 << 16


@lru_cache(256)
def _copy_columns(pixel_bytes: int, column_bytes: int, row_bytes: int) -> Assembly:
    scatters = ", const uint16_t *places, int eights" if _scatters(pixel_bytes, column_bytes) else ""
    asm = Assembler(f"const void *row, void *to, int rows, int columns{scatters}")
    if scatters:
        asm.restore("places")
        for index in range(pixel_bytes):
            asm.load("vldrw.u32", f"q_places{index}", "places", index * VECTOR_BYTES)
    for _ in asm.count_down("rows", may_be_zero=True):
        asm("mov x, row", "mov y, to", "mov count, columns")
        for _ in asm.times(None, "eights", may_be_zero=True) if scatters else ():
            for index in range(pixel_bytes):
                asm.stream("vldrb.u16", "q_bytes", "x", SCATTERED_PIXELS)
                asm(f"vstrb.16 q_bytes, [y, q_places{index}]")
            asm.advance("y", SCATTERED_PIXELS * column_bytes)
        for _ in asm.count_down("count", "columns", may_be_zero=True):
            _copy_pixel(asm, pixel_bytes, column_bytes)
        asm.advance("row", row_bytes)
        asm.advance("to", pixel_bytes)
    return asm.finish("copy_columns", f"Spreads rows of {pixel_bytes}-byte pixels over columns of {column_bytes}.")


def _copy_pixel(asm: Assembler, size: int, column_bytes: int) -> None:
    """In the widest pieces that it holds, of which the last steps back."""
    width, is_aligned = widest_lanes(size, 1) if size >= 4 else 1, size % 4 == 0
    load, store, register = "ldrb", "strb", "byte"
    if width > 1:
        load, store, register = load_of(width, 1, is_aligned), store_of(width, 1, is_aligned), "q_bytes"
    last_step = size % width or width

    def piece(x_step: int, y_step: int) -> None:
        asm.stream(load, register, "x", x_step)
        asm.stream(store, register, "y", y_step)

    for _ in asm.repeat(max(ceil_divide(size, width) - 2, 0), unroll=4):
        piece(width, width)
    if size > width:
        piece(last_step, last_step)
    piece(width, column_bytes - size + width)

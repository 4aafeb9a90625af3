"""Packs the inputs of two pixels into the words of lanes that `lane_tile` multiplies."""

import math
from collections.abc import Sequence
from functools import lru_cache

from tinycc.kernel.statements import Assembly
from tinycc.targets.scalar.assembler import WORD, Core
from tinycc.targets.scalar.lane_tile import LANE_BITS

Walk = Sequence[tuple[int, int]]
"""Nested loops, the outermost first: how many steps each takes, and of how many bytes. The last one's are of 1."""
UNROLLED_PACKING = 16


@lru_cache(maxsize=1024)
def packer(core: Core, walk: Walk, pairs: int, is_aligned: bool) -> Assembly:
    """It fills every so many words, since a tile's pairs take turns."""
    asm = core.assembler("int32_t *lanes, const int8_t *first, const int8_t *second")

    def pack(count: int) -> None:
        a, b = (asm.read_inputs(pointer, f"{pointer}_input", count, is_aligned) for pointer in ("first", "second"))
        for index, _ in zip(a, b, strict=True):
            asm.shift("second_input", "second_input", "left", LANE_BITS)
            asm.plus("second_input", "second_input", "first_input")
            asm.store(core.word_store, "second_input", "lanes", WORD * pairs * index)
        asm.advance("lanes", WORD * pairs * count)

    def write(walk: Walk) -> None:
        (count, stride), *inner = walk
        if not inner:
            for length in asm.stretches("first", count, UNROLLED_PACKING, 1):
                pack(length)
            return
        is_short = math.prod(steps for steps, _ in walk) <= 2 * UNROLLED_PACKING
        for _ in asm.repeat(count, count if is_short else 1, spill=len(inner) > 1):
            write(inner)
            for pointer in ("first", "second"):
                asm.advance(pointer, stride - inner[0][0] * inner[0][1])

    write(walk)
    return asm.finish("pack_lanes", "Puts the inputs of two pixels in the halves of words.")

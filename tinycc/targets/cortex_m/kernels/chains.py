"""Four sums from three multiplies.

A halfword holds two of four bytes as `a + 256*b`, `b + 256*c` or `c + 256*d`, and SMLAD sums each such link in a
register of its own. Then `first - 256*second + 65536*third` is the sum for `a`, but for a multiple of 2**24. So if all
four sums fit 24 bits, that one is known, and each link gives the next. The bytes are the inputs of four pixels, or the
weights of four channels.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from tinycc.targets.cortex_m.assembler import Assembler, Core
from tinycc.targets.cortex_m.driver import Function
from tinycc.targets.tiling import even_unroll

CHAIN, LINKS = 4, 3
FRACTION_BITS = 8
LOW_BYTE_OFFSET = 128
"""Added to the lower byte of a link of inputs, which then fits a halfword whatever they are."""


def unchain(asm: Assembler, sums: Sequence[str], fraction_bits: int) -> None:
    """From the links in the last three registers to the four sums, shifted left by 0 or `FRACTION_BITS`."""
    head, first, second, third = sums
    asm(f"sub {head}, {first}, {second}, lsl #8")
    asm(f"add {head}, {head}, {third}, lsl #16")
    asm(f"lsl {head}, {head}, #8")
    for before, name in pairwise(sums):
        asm(f"sub {name}, {name}, {before}, asr #8")
    for name in () if fraction_bits else sums:
        asm(f"asr {name}, {name}, #8")


@lru_cache
def input_linker(core: Core, stretches: int, quads: int) -> Function:
    """Links each stretch of inputs to the next. One may lie in the upper half of the run that it starts."""
    pixels = [f"pixel{index}" for index in range(stretches)]
    asm = Assembler(core, ", ".join([*(f"const void *{pixel}" for pixel in pixels), "void *out"]))
    if stretches == CHAIN:
        asm.restore("out")
    asm("mov mask, #0x00FF00FF")
    for _ in asm.repeat(quads, even_unroll(quads, 8 // stretches)):
        for index, pixel in enumerate(pixels):
            asm.load("ldr", "bytes", pixel)
            asm.advance(pixel, 4)
            asm(f"and half0_{index}, mask, bytes")
            asm(f"and half1_{index}, mask, bytes, lsr #8")
            for half in (0, 1) if index else ():
                asm(f"orr link, half{half}_{index - 1}, half{half}_{index}, lsl #8")
                asm(f"eor link, link, #{LOW_BYTE_OFFSET * 0x10001:#010x}")
                asm.store("str", "link", "out", 8 * quads * (index - 1) + 4 * half)
        asm.advance("out", 8)
        if stretches == CHAIN:  # Only these lie among their links.
            asm.fence()
    return Function(
        asm.finish(
            "link", f"{4 * quads} inputs of {stretches} pixels, neighbours linked in halfwords: a + 128 + 256 * b."
        )
    )

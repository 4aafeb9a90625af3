"""8-bit means, sums and average pools over a whole image, which add up the four channels of a word at once.

The bytes are made unsigned. One register sums whole words, carries and all, and another only the odd bytes, as two
halfwords. Taking 256 times the second from the first leaves the even bytes' sums, as two halfwords too.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from tinycc.compiler.fixed_point import stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool, Reduce
from tinycc.compiler.types import DType
from tinycc.kernel.band import ROW, ROWS, accumulators, operand, result
from tinycc.kernel.build import call, function, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Var
from tinycc.kernel.statements import Assembly
from tinycc.targets.arithmetic.requantization.lines import VALUE_LIMIT
from tinycc.targets.drivers.loops import chunked
from tinycc.targets.xtensa.epilogue import saturate
from tinycc.targets.xtensa.machine import ESP32
from tinycc.targets.xtensa.requantizer import rescaling
from tinycc.targets.xtensa.routines import REMEMBERED_ROUTINES, builder, hold, kernel, unrolled
from tinycc.targets.xtensa.staging import UNSIGNED, fill
from tinycc.targets.xtensa.table import WORD

CHUNK = 256
"""So many unsigned bytes can be added up in a halfword."""
ADD_WORD = (
    "xor word, word, byte_signs",
    "add even, even, word",
    "srli word, word, 8",
    "and word, word, low_bytes",
    "add odd, odd, word",
)
SEPARATE_SUMS = ("slli part, odd, 8", "sub even, even, part")


def lane_sum(name: str, lane: int) -> str:
    """After `SEPARATE_SUMS`, reads the sum of one of a word's bytes."""
    return f"extui {name}, {('even', 'odd')[lane % 2]}, {lane // 2 * 16}, 16"


def averaging_kernels(node: Node, op: Pool | Reduce) -> Iterator[Kernel]:
    x, channels, banding = node.inputs[0].type, node.output.type.size, op.banding(node.signature)
    keeps_channels = x.shape[-1:] == node.output.type.shape[-1:] == (channels,) and channels % 4 == 0
    if not (x.dtype == DType.INT8 and x.quant and keeps_channels and banding.accumulates):
        return
    pixels = x.size // channels
    if op.kind not in ("average", "mean", "sum") or 256 * pixels >= VALUE_LIMIT:
        return
    if not (finisher := _dividing(node, op, pixels) if isinstance(op, Pool) else _rescaling(node, op, pixels)):
        return
    sums, first, count = accumulators(WORD * channels), Var("first"), Var("count")
    add = call(_adder(channels), sums, operand(node) + first * channels, count)
    driver = function(
        f"{op.kind}_of_pixels",
        "Adds each band's pixels to the channels' sums, and turns those into outputs after the last.",
        when(ROW.equals(0), fill(sums, 0, 2 * channels)),
        chunked(first, count, ROWS * (pixels // banding.rows), CHUNK, add),
        when((ROW + ROWS).equals(banding.rows), call(finisher, result(node), sums)),
    )
    yield kernel(driver, node, "sums in words")


@lru_cache(REMEMBERED_ROUTINES)
def _adder(channels: int) -> Assembly:
    asm = builder("void *sums, const int8_t *x, int count")
    hold(asm, "byte_signs", "low_bytes")
    for _ in asm.repeat(channels // 4):
        asm("mov from, x", "movi even, 0", "movi odd, 0")
        for _ in unrolled(asm, "count", 4):
            asm.load("l32i", "word", "from")
            asm.advance("from", channels)
            asm(*ADD_WORD)
        asm(*SEPARATE_SUMS)
        for lane in range(4):
            asm(f"l32i total, sums, {WORD * lane}", lane_sum("part", lane))
            asm("add total, total, part", f"s32i total, sums, {WORD * lane}")
        asm("addi x, x, 4", "addi sums, sums, 16")
    return asm.finish("add_pixels", f"Adds each of {channels} channels of `count` pixels, made unsigned, to its sum.")


def _finisher(channels: int, excess: int, work: Sequence[str], setup: Sequence[str] = ()) -> Assembly:
    asm = builder("int8_t *y, const void *sums")
    asm(*setup)
    for _ in asm.repeat(channels, 2):
        asm.load("l32i", "value", "sums")
        asm.add("value", "value", -excess)
        asm(*work)
        asm.store("s8i", "value", "y")
        asm.advance("sums", WORD)
        asm.advance("y", 1)
    return asm.finish("finish_sums", f"Turns {channels} sums into outputs.")


def divided(count: int) -> list[str]:
    """Of `value`, in place. It rounds half away from zero."""
    if count > 1 and count.bit_count() == 1:
        half = ["extui sign, value, 31, 1", "sub value, value, sign", *ESP32.add("value", "value", count // 2)]
        return [*half, f"srai value, value, {count.bit_length() - 1}"]
    half = [*ESP32.constant("half", count // 2), f"movltz half, ={-(count // 2)}, value", "add value, value, half"]
    return [*half, f"quos value, value, ={count}"]


def _dividing(node: Node, op: Pool, pixels: int) -> Assembly:
    output = node.output.type
    work = [*divided(pixels), *saturate("value", output.dtype, stored_bounds(op.clamp, output))]
    return _finisher(output.size, UNSIGNED * pixels, work)


def _rescaling(node: Node, op: Reduce, pixels: int) -> Assembly | None:
    output = node.output.type
    found = rescaling(op.multiplier(node.signature), output, output.dtype.bounds)
    if not found or 256 * pixels << found.bits >= VALUE_LIMIT:
        return None
    excess = (UNSIGNED + node.inputs[0].type.zero_point) * pixels
    return _finisher(output.size, excess, [f"slli value, value, {found.bits}", *found.epilogue.rescale()], found.setup)

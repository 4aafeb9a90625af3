"""8-bit means, sums and average pools over a whole image, which add up the four channels of a word at once."""

from collections.abc import Iterator, Sequence
from functools import cache

from tinycc.compiler.fixed_point import stored_bounds
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Pool, Reduce
from tinycc.compiler.types import DType
from tinycc.kernel.contract import Code, Kernel
from tinycc.targets.c_text import block, lines
from tinycc.targets.tiling import cut
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.driver import code
from tinycc.targets.xtensa.epilogue import saturate
from tinycc.targets.xtensa.instructions import Step, advance, overlapped
from tinycc.targets.xtensa.loops import repeated, unrolled
from tinycc.targets.xtensa.requantizer import VALUE_LIMIT, rescaling
from tinycc.targets.xtensa.staging import FILL, SIGN_BITS, UNSIGNED
from tinycc.targets.xtensa.weights import LOW_BYTES

CHUNK = 256
"""So many unsigned bytes can be added up in a halfword."""

C_CODE_BYTES = 150


@cache
def _adder(channels: int) -> Function:
    """Whole words are summed, and their odd bytes alone. The even bytes' sums are the difference."""

    def pixels(count: int) -> list[str]:
        steps = []
        for word in (f"word{index % 3}" for index in range(count)):
            whole = [f"xor {word}, {word}, {SIGN_BITS}", f"add even, even, {word}"]
            odd = [f"srli {word}, {word}, 8", f"and {word}, {word}, {LOW_BYTES}", f"add odd, odd, {word}"]
            steps.append(Step([f"l32i {word}, from, 0", *advance("from", channels)], whole + odd))
        return overlapped(steps)

    def keep(lane: int) -> Step:
        total, part = f"total{lane % 3}", f"extui part, {('even', 'odd')[lane % 2]}, {lane // 2 * 16}, 16"
        work = [part, f"add {total}, {total}, part", f"s32i {total}, sums, {4 * lane}"]
        return Step([f"l32i {total}, sums, {4 * lane}"], work)

    word = [
        *("mov from, x", "movi even, 0", "movi odd, 0", *unrolled("count", 4, pixels)),
        *("slli part, odd, 8", "sub even, even, part", *overlapped([keep(lane) for lane in range(4)])),
        *("addi x, x, 4", "addi sums, sums, 16"),
    ]
    summary = f"Adds each of {channels} channels of `count` pixels, as unsigned bytes, to its sum."
    return Function("add_up", "void *sums, const int8_t *x, int count", summary, repeated(channels // 4, word))


def _finisher(channels: int, excess: int, work: list[str], setup: Sequence[str] = ()) -> Function:
    each = ["l32i value, sums, 0", "addi sums, sums, 4", "addi y, y, 1", *advance("value", -excess), *work]
    body = [*setup, "addi y, y, -1", *repeated(channels, each)]
    return Function("average", "int8_t *y, const void *sums", f"Turns {channels} sums into outputs.", body)


def divided(value: str, count: int) -> list[str]:
    """Rounds half away from zero."""
    half = [f"extui sign, {value}, 31, 1", f"sub {value}, {value}, sign", *advance(value, count // 2)]
    if count > 1 and count & count - 1 == 0:
        return [*half, f"srai {value}, {value}, {count.bit_length() - 1}"]
    half = [f"mov half, ={count // 2}", f"movltz half, ={-(count // 2)}, {value}", f"add {value}, {value}, half"]
    return [*half, f"quos {value}, {value}, ={count}"]


def _dividing(node: Node, op: Pool, count: int) -> Function:
    output = node.output.type
    work = [*divided("value", count), *saturate("value", output.dtype, stored_bounds(op.clamp, output))]
    return _finisher(output.size, UNSIGNED * count, [*work, "s8i value, y, 0"])


def _rescaling(node: Node, op: Reduce, count: int) -> Function | None:
    output = node.output.type
    rescale = rescaling(op.multiplier(node.signature), output, output.dtype.bounds)
    if not rescale or 256 * count << rescale.bits >= VALUE_LIMIT:
        return None
    excess = (UNSIGNED + node.inputs[0].type.zero_point) * count
    work = [f"slli value, value, {rescale.bits}", *rescale.epilogue.finish("y")]
    return _finisher(output.size, excess, work, rescale.setup)


def averaging_kernels(node: Node, op: Pool | Reduce) -> Iterator[Kernel]:
    x, channels, banding = node.inputs[0].type, node.output.type.size, op.banding(node.signature)
    keeps_channels = x.shape[-1:] == node.output.type.shape[-1:] == (channels,) and channels % 4 == 0
    if not (x.dtype == DType.INT8 and x.quant and keeps_channels and banding.accumulates):
        return
    count = x.size // channels
    if op.kind not in ("average", "mean", "sum") or 256 * count >= VALUE_LIMIT:
        return
    if not (finisher := _dividing(node, op, count) if isinstance(op, Pool) else _rescaling(node, op, count)):
        return
    adder, per_row = _adder(channels), count // banding.rows
    functions = (FILL, adder, finisher)

    def generate() -> Code:
        body = lines(
            f"if (row == 0) {FILL.name}((int16_t *)sums, 0, {2 * channels});",
            block(
                f"for (int left = rows * {per_row}; left > 0; left -= {CHUNK}, x0 += {CHUNK * channels})",
                f"{adder.name}(sums, x0, tinycc_min(left, {CHUNK}));",
            ),
            f"if (row + rows == {banding.rows}) {finisher.name}(y, sums);",
        )
        return code(body, functions)

    def cost(rows: int) -> float:
        once = FILL.cost(count=2 * channels) + finisher.cost()
        return once * rows / banding.rows + sum(times * adder.cost(count=n) for times, n in cut(rows * per_row, CHUNK))

    code_bytes = C_CODE_BYTES + sum(function.code_bytes for function in functions)
    yield Kernel("sums in words", generate, cost, code_bytes=code_bytes, accumulator_bytes=4 * channels)

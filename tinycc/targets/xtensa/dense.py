"""Dense layers, whose weights are each used once and so are multiplied as they lie in flash.

A halfword there is `w1 + 128 + 256 * w0`. It is multiplied by `256 * x1`, and its top byte alone by
`x0 - 128 - 256 * x1`. Together they give 256 times both products, and terms that the bias and one sum of the inputs,
the `excess`, cancel. Four weights take six instructions.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from tinycc.compiler.types import Array
from tinycc.targets.c_text import block, lines
from tinycc.targets.contraction import Contraction
from tinycc.targets.kernel import Code, Kernel, c_type
from tinycc.targets.tiling import cut
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.driver import code
from tinycc.targets.xtensa.epilogue import Epilogue, whole_sum
from tinycc.targets.xtensa.instructions import Step, advance, offset, overlapped
from tinycc.targets.xtensa.loops import Lines, loop, unrolled, until
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.staging import FILL
from tinycc.targets.xtensa.weights import HIGH_BYTES, padded, words_for

SECOND_FACTOR = f"#{0xFF80FF80}"
"""An exclusive or with this turns the bytes `x0` and `x1` into `x0 - 128 - 256 * x1`."""

ACCUMULATED_WORDS = (16, 64, 256)
C_CODE_BYTES, CHUNK_COST, COPY_COST = 110, 12, 5

# Each handles a word of weights and loads the next. This one has both factors of its inputs staged.
STAGED_WORD = (
    "rsr tops, m2",
    "mula.dd.ll m0, m2",
    "mula.dd.hh.ldinc m2, weights, m0, m2",
    f"and tops, tops, {HIGH_BYTES}",
    "mula.da.ll.ldinc m0, from, m1, tops",
    "mula.da.hh.ldinc m1, from, m1, tops",
)
RAW_WORD = (
    "rsr second, m1",
    "rsr tops, m0",
    f"and first, second, {HIGH_BYTES}",
    f"xor second, second, {SECOND_FACTOR}",
    f"and tops, tops, {HIGH_BYTES}",
    "mula.da.ll.ldinc m1, from, m0, first",
    "mula.da.hh.ldinc m0, weights, m0, first",
    "mula.aa.ll second, tops",
    "mula.aa.hh second, tops",
)


def _prepare(staged: bool, headroom: int | None) -> Lines:
    """Sum the negative `excess` of `count` words of input, stage their factors, and load the first."""

    def words(count: int) -> list[str]:
        steps = []
        for word in range(count):
            raw = f"raw{word % 3}"
            work = [f"and top, {raw}, {HIGH_BYTES}", *(f"mula.aa.{half}l top, {SECOND_FACTOR}" for half in "lh")]
            keep = [
                f"s32i top, scratch, {8 * word}",
                f"xor {raw}, {raw}, {SECOND_FACTOR}",
                f"s32i {raw}, scratch, {8 * word + 4}",
            ]
            steps.append(Step([f"l32i {raw}, x, {4 * word}"], work + keep * staged))
        return [*overlapped(steps), *advance("x", 4 * count), *advance("scratch", 8 * count * staged)]

    start = [f"addi origin, {'scratch' if staged else 'x'}, -4", "mul.aa.ll =0, =0"]
    first = ["mov from, origin", *["ldinc m0, from"] * staged, "ldinc m1, from", "addi weights, weights, -4"]
    excess = ["rsr excess, acclo"] if headroom is None else whole_sum(headroom, "excess", "top")
    return [*start, *unrolled("count", 4, words), *first, *excess, "addi count, count, -1"]


def _dot_product(word: tuple[str, ...]) -> Lines:
    """The last word of one output loads the first of the next."""
    return [loop("count", word, lambda counts: counts["count"] - 1), "mov from, origin", *word]


def each_output(epilogue: Epilogue, channels: int, sum_it: Lines, record_bytes: int = 0) -> Lines:
    """A loop over `table` and `y`, in which `sum_it` leaves each sum in `value`. Shared constants come first."""
    size, shared = epilogue.dtype.itemsize, range(0, 4 * len(epilogue.shared), 4)
    copies = [Step([f"l32i shared{place}, table, {place}"], [f"s32i shared{place}, a1, {place}"]) for place in shared]
    setup = [*overlapped(copies), *advance("table", shared.stop), *offset("end", "y", channels * size)]
    finish = [
        *epilogue.finish("y", spare="below"),
        *advance("y", size),
        *advance("table", 4 * len(epilogue.fields) + record_bytes),
    ]
    body = [*epilogue.load("table", "factor", "shift"), *sum_it, *epilogue.load("table", "above", "below"), *finish]
    return [*setup, until("y", "end", body, lambda _: channels)]


@cache
def _whole(epilogue: Epilogue, channels: int, staged: bool) -> Function:
    dot = _dot_product(STAGED_WORD if staged else RAW_WORD)
    total: Lines
    if epilogue.headroom is None:
        total = [*epilogue.load("table", "bias"), "add bias, bias, excess", *epilogue.start(), *dot, *epilogue.take()]
    else:
        total = [*epilogue.start(), *dot, *epilogue.load("table", "bias"), *epilogue.take(), "add value, value, excess"]
    body = [
        *_prepare(staged, epilogue.headroom),
        f"ldinc {'m2' if staged else 'm0'}, weights",
        *each_output(epilogue, channels, total),
    ]
    parameters = (
        f"{c_type(epilogue.dtype)} *y, const int8_t *x, const uint32_t *weights, const uint32_t *table, int count"
    )
    summary = f"{channels} outputs of `count` words of inputs, on raw weights."
    return Function("dense", parameters + ", void *scratch" * staged, summary, body, 4 * len(epilogue.shared))


@cache
def _accumulator(channels: int, words: int) -> Function:
    output: Lines = [
        "mov weights, row",
        "ldinc m2, weights",
        "l32i total, sums, 0",
        "mul.aa.ll =0, =0",
        *advance("row", 4 * words),
        *_dot_product(STAGED_WORD),
        *whole_sum(0),
        "add total, total, excess",
        "add total, total, value",
        "s32i total, sums, 0",
        "addi sums, sums, 4",
    ]
    outputs: Lines = [*offset("end", "sums", 4 * channels), until("sums", "end", output, lambda _: channels)]
    parameters = "void *sums, const int8_t *x, const uint32_t *weights, int count, void *scratch"
    summary = f"Adds the products of `count` words of inputs to {channels} sums."
    body = [*_prepare(staged=True, headroom=0), "mov row, weights", *outputs]
    return Function("accumulate", parameters, summary, body)


@cache
def _finisher(epilogue: Epilogue, channels: int) -> Function:
    total = [
        *epilogue.load("table", "bias"),
        "l32i value, sums, 0",
        "addi sums, sums, 4",
        f"slli value, value, {epilogue.headroom}",
    ]
    parameters = f"{c_type(epilogue.dtype)} *y, const void *sums, const uint32_t *table"
    body = each_output(epilogue, channels, [*total, "add value, value, bias"])
    return Function("requantize", parameters, f"Turns {channels} sums into outputs.", body, 4 * len(epilogue.shared))


def pixel_stride(layer: Contraction) -> int | None:
    """The elements between neighbouring outputs' windows, if each is one run of the input and they lie evenly."""
    (_, width, depth), window = layer.input_shape, layer.window
    if layer.groups > 1 or window.is_padded or window.dilations != (1, 1):
        return None
    if window.size == window.strides == (1, 1):
        return depth
    return window.strides[0] * width * depth if window.size[1] == width else None


def each_pixel(layer: Contraction, stride: int | None, *work: str) -> str:
    """C that does `work` with `x0` and `y` at each pixel of the band."""
    if layer.output.size == len(layer.weights):
        return lines(*work)
    steps = f"x0 += {stride}, y += {len(layer.weights)}"
    return block(f"for (int left = rows * {layer.output_shape[1]}; left; left--, {steps})", *work)


def pixels_in(layer: Contraction, rows: int) -> int:
    return 1 if layer.banding.accumulates else rows * layer.output_shape[1]


def dense_kernels(requantizer: Requantizer) -> Iterator[Kernel]:
    layer, requantizer = requantizer.layer, requantizer.sharing()
    if (stride := pixel_stride(layer)) is None:
        return
    # Tensors take whole words, and the bytes past a window's end meet weights of zero.
    aligned = stride % 4 == 0 or layer.output.size == len(layer.weights)
    yield _whole_kernel(layer, requantizer, staged=True, copies=not aligned)
    if aligned:
        yield _whole_kernel(layer, requantizer, staged=False, copies=False)
    rows = layer.banding.rows
    if (
        layer.banding.accumulates
        and rows > 1
        and layer.reduction // rows % 4 == 0
        and (wide := Requantizer.wide(layer))
    ):
        for words in sorted({min(words, layer.reduction // 4) for words in ACCUMULATED_WORDS}):
            yield _accumulating_kernel(layer, wide.sharing(), words)


def _constants(layer: Contraction, requantizer: Requantizer) -> dict[str, Array]:
    """One word follows the weights, for the last load."""
    pairs = padded(requantizer.weights.reshape(len(layer.weights), -1), 4).astype(np.uint8).reshape(-1, 2)
    raw = np.append(pairs[:, ::-1] ^ np.array([128, 0], np.uint8), np.zeros(4, np.uint8))
    added = layer.input.zero_point - 128 * (np.arange(layer.reduction) % 2 == 0)
    shared = np.array([requantizer.constants[name][0] for name in requantizer.epilogue.shared]).astype(np.uint32)
    table = np.append(shared, requantizer.table(added.reshape(layer.weights.shape[1:])))
    return {"weights": raw.view("<u4"), "table": table}


def _weight_bytes(layer: Contraction, epilogue: Epilogue) -> int:
    return 4 * (words_for(layer.reduction) + len(epilogue.fields)) * len(layer.weights) + 4 * (1 + len(epilogue.shared))


def _whole_kernel(layer: Contraction, requantizer: Requantizer, staged: bool, copies: bool) -> Kernel:
    """With `copies`, inputs off a word boundary are first put in the half of the scratch that is filled last."""
    words, function = words_for(layer.reduction), _whole(requantizer.epilogue, len(layer.weights), staged)
    each = function.cost(count=words) + copies * COPY_COST * layer.reduction

    def generate() -> Code:
        x = f"(int8_t *)memcpy((uint32_t *)scratch + {words}, x0, {layer.reduction})" if copies else "x0"
        call = f"{function.name}(y, {x}, weights, table, {words}{', scratch' * staged});"
        return code(each_pixel(layer, pixel_stride(layer), call), [function], **_constants(layer, requantizer))

    return Kernel(
        "MAC16 on raw weights" + " and inputs" * (not staged),
        generate,
        lambda rows: each * pixels_in(layer, rows),
        weight_bytes=_weight_bytes(layer, requantizer.epilogue),
        code_bytes=C_CODE_BYTES + function.code_bytes,
        scratch_bytes=8 * words * staged,
    )


def _accumulating_kernel(layer: Contraction, requantizer: Requantizer, chunk: int) -> Kernel:
    channels, per_row = len(layer.weights), layer.reduction // layer.banding.rows // 4
    accumulator, finisher = _accumulator(channels, layer.reduction // 4), _finisher(requantizer.epilogue, channels)
    functions = (FILL, accumulator, finisher)

    def generate() -> Code:
        count = f"tinycc_min(rows * {per_row} - word, {chunk})"
        body = lines(
            f"if (row == 0) {FILL.name}((int16_t *)sums, 0, {2 * channels});",
            block(
                f"for (int word = 0; word < rows * {per_row}; word += {chunk})",
                f"{accumulator.name}(sums, x0 + 4 * word, weights + row * {per_row} + word, {count}, scratch);",
            ),
            f"if (row + rows == {layer.banding.rows}) {finisher.name}(y, sums, table);",
        )
        return code(body, functions, **_constants(layer, requantizer))

    def cost(rows: int) -> float:
        chunks = sum(times * (CHUNK_COST + accumulator.cost(count=n)) for times, n in cut(rows * per_row, chunk))
        return chunks + (finisher.cost() + FILL.cost(count=2 * channels)) * rows / layer.banding.rows

    return Kernel(
        f"MAC16 on raw weights, accumulating {4 * chunk} inputs at a time",
        generate,
        cost,
        weight_bytes=_weight_bytes(layer, requantizer.epilogue),
        code_bytes=2 * C_CODE_BYTES + sum(function.code_bytes for function in functions),
        scratch_bytes=8 * chunk,
        accumulator_bytes=4 * channels,
    )

"""Functions for dense layers, whose weights are each used once and so are multiplied as they lie in flash.

A halfword there is `w1 + 128 + 256 * w0`. It is multiplied by `256 * x1`, and its top byte alone by
`x0 - 128 - 256 * x1`. Together they give 256 times both products, and terms that the bias and one sum of the inputs,
the `excess`, cancel. Four weights take six instructions. The weights' zero point goes into the excess too.
"""

from enum import Enum
from functools import cache

from tinycc.kernel.contract import c_type
from tinycc.targets.xtensa.assembler import Function
from tinycc.targets.xtensa.epilogue import Epilogue, whole_sum
from tinycc.targets.xtensa.instructions import WORD, Step, advance, offset, overlapped
from tinycc.targets.xtensa.kernels.pixels import each_output
from tinycc.targets.xtensa.loops import Lines, loop, unrolled, until
from tinycc.targets.xtensa.weights import HIGH_BYTES

SECOND_FACTOR = f"#{0xFF80FF80}"
"""An exclusive or with this turns the bytes `x0` and `x1` into `x0 - 128 - 256 * x1`. Each of its halves is -128."""


class Inputs(Enum):
    """How they are read, as the code that multiplies a word of weights and loads the next."""

    STAGED = (
        "rsr tops, m2",
        "mula.dd.ll m0, m2",
        "mula.dd.hh.ldinc m2, weights, m0, m2",
        f"and tops, tops, {HIGH_BYTES}",
        "mula.da.ll.ldinc m0, from, m1, tops",
        "mula.da.hh.ldinc m1, from, m1, tops",
    )
    RAW = (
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
    INT16 = (  # These leave no room for mixed terms, so each weight is masked out by itself.
        "rsr four, m2",
        f"and pair, four, {HIGH_BYTES}",
        "slli four, four, 8",
        "mula.da.ll.ldinc m2, weights, m0, pair",
        "mula.da.hh.ldinc m0, from, m0, pair",
        f"and pair, four, {HIGH_BYTES}",
        "mula.da.ll m1, pair",
        "mula.da.hh.ldinc m1, from, m1, pair",
    )


def _excess(staged: bool, zero_point: int, headroom: int | None) -> Lines:
    """Sums it, negated, over `count` words of inputs, and stages both their factors."""

    def word(index: int) -> Step:
        raw, place = f"raw{index % 3}", 2 * WORD * index
        work = [f"and top, {raw}, {HIGH_BYTES}", *(f"mula.aa.{half}l top, {SECOND_FACTOR}" for half in "lh")]
        work += [f"s32i top, scratch, {place}"] * staged
        if zero_point:
            products = [f"mula.aa.{half}l top, #{-zero_point}" for half in "lh"]
            work += [*products, f"slli top, {raw}, 8", f"and top, top, {HIGH_BYTES}", *products]
        work += [f"xor {raw}, {raw}, {SECOND_FACTOR}", f"s32i {raw}, scratch, {place + WORD}"] * staged
        return Step([f"l32i {raw}, x, {WORD * index}"], work)

    def words(count: int) -> list[str]:
        steps = [word(index) for index in range(count)]
        return [*overlapped(steps), *advance("x", WORD * count), *advance("scratch", 2 * WORD * count * staged)]

    read = ["rsr excess, acclo"] if headroom is None else whole_sum(headroom, "excess", "top")
    return ["mul.aa.ll =0, =0", *unrolled("count", 4, words), *read]


def _prepare(inputs: Inputs, zero_point: int, headroom: int | None) -> Lines:
    """Ends with the first inputs loaded."""
    staged = inputs == Inputs.STAGED
    return [
        f"addi origin, {'scratch' if staged else 'x'}, -4",
        *([] if inputs == Inputs.INT16 else _excess(staged, zero_point, headroom)),
        "mov from, origin",
        *["ldinc m0, from"] * (inputs != Inputs.RAW),
        "ldinc m1, from",
        "addi weights, weights, -4",
        "addi count, count, -1",
    ]


def _dot_product(inputs: Inputs) -> Lines:
    """The last word of one output loads the first of the next."""
    return [loop("count", inputs.value, lambda counts: counts["count"] - 1), "mov from, origin", *inputs.value]


@cache
def whole(epilogue: Epilogue, channels: int, inputs: Inputs, zero_point: int) -> Function:
    bias = [*epilogue.load("table", "bias"), *["add bias, bias, excess"] * (inputs != Inputs.INT16)]
    dot = [*epilogue.start(), *_dot_product(inputs)]
    total = [*bias, *dot] if epilogue.headroom is None else [*dot, *bias]
    body = [
        *_prepare(inputs, zero_point, epilogue.headroom),
        f"ldinc {'m0' if inputs == Inputs.RAW else 'm2'}, weights",
        *each_output(epilogue, channels, [*total, *epilogue.take()]),
    ]
    parameters = f"{c_type(epilogue.dtype)} *y, const void *x, const uint32_t *weights, const uint32_t *table"
    parameters += ", int count" + ", void *scratch" * (inputs == Inputs.STAGED)
    summary = f"{channels} outputs of `count` words of raw weights each."
    return Function("dense", parameters, summary, body, WORD * len(epilogue.shared))


@cache
def accumulator(channels: int, words: int, zero_point: int) -> Function:
    output: Lines = [
        "mov weights, row",
        "ldinc m2, weights",
        "l32i total, sums, 0",
        "mul.aa.ll =0, =0",
        *advance("row", WORD * words),
        *_dot_product(Inputs.STAGED),
        *whole_sum(0),
        "add total, total, excess",
        "add total, total, value",
        "s32i total, sums, 0",
        "addi sums, sums, 4",
    ]
    outputs: Lines = [*offset("end", "sums", WORD * channels), until("sums", "end", output, lambda _: channels)]
    parameters = "void *sums, const int8_t *x, const uint32_t *weights, int count, void *scratch"
    summary = f"Adds the products of `count` words of inputs to {channels} sums."
    body = [*_prepare(Inputs.STAGED, zero_point, headroom=0), "mov row, weights", *outputs]
    return Function("accumulate", parameters, summary, body)


@cache
def finisher(epilogue: Epilogue, channels: int) -> Function:
    total = [*epilogue.load("table", "bias"), "l32i value, sums, 0", "addi sums, sums, 4"]
    total += [f"slli value, value, {epilogue.headroom}"] * bool(epilogue.headroom)
    parameters = f"{c_type(epilogue.dtype)} *y, const void *sums, const uint32_t *table"
    body = each_output(epilogue, channels, [*total, *epilogue.add_bias()])
    return Function("requantize", parameters, f"Turns {channels} sums into outputs.", body, WORD * len(epilogue.shared))

"""Routines for dense layers. Each weight is used once and is not worth widening, so it is multiplied as it lies.

A halfword in flash is `256*w0 + (w1 + 128)`. It is multiplied by `256*x1`, and then its top byte alone, `256*w0`, by
`x0 - 128 - 256*x1`. The terms in `w0*x1` cancel, which leaves 256 times `w0*(x0 - 128) + (w1 + 128)*x1`. With w0 = 2,
w1 = 3, x0 = 5 and x1 = 7, that is 643*1792 + 512*-1915 = 256*671, and 671 = (2*5 + 3*7) - 128*2 + 128*7.

The bias cancels `-128*w0`. One sum over the inputs, the `excess`, cancels `128*x1` and any zero point of the weights.
"""

from enum import Enum
from functools import lru_cache

from tinycc.kernel.statements import Assembly
from tinycc.targets.machine import Builder
from tinycc.targets.xtensa.epilogue import Epilogue, whole_sum
from tinycc.targets.xtensa.kernels.pixels import each_output
from tinycc.targets.xtensa.routines import REMEMBERED_ROUTINES, builder, hold, unrolled
from tinycc.targets.xtensa.table import WORD

SECOND_FACTOR = 0xFF80FF80
"""An exclusive or with this turns the bytes `x1 x0` into `x0 - 128 - 256*x1`. Each of its halves is -128."""


class Inputs(Enum):
    """How they are read, as the code that multiplies a word of weights and loads the next."""

    STAGED = (
        "rsr tops, m2",
        "mula.dd.ll m0, m2",
        "mula.dd.hh.ldinc m2, weights, m0, m2",
        "and tops, tops, high_bytes",
        "mula.da.ll.ldinc m0, from, m1, tops",
        "mula.da.hh.ldinc m1, from, m1, tops",
    )
    RAW = (
        "and first, next, high_bytes",
        "xor second, next, second_factor",
        "rsr tops, m0",
        "mula.da.ll.ldinc m1, from, m0, first",
        "mula.da.hh.ldinc m0, weights, m0, first",
        "and tops, tops, high_bytes",
        "rsr next, m1",
        "mula.aa.ll second, tops",
        "mula.aa.hh second, tops",
    )
    INT16 = (  # These leave no room for mixed terms, so each weight is masked out by itself.
        "and pair, next, high_bytes",
        "mula.da.ll.ldinc m2, weights, m0, pair",
        "mula.da.hh.ldinc m0, from, m0, pair",
        "slli pair, next, 8",
        "and pair, pair, high_bytes",
        "rsr next, m2",
        "mula.da.ll m1, pair",
        "mula.da.hh.ldinc m1, from, m1, pair",
    )


def _sum_excess(asm: Builder, is_staged: bool, zero_point: int, headroom: int | None) -> None:
    """Negated, over `words` of inputs. It stages both their factors on the way."""
    asm("mul.aa.ll =0, =0")
    for _ in unrolled(asm, "words", 4):
        asm.load("l32i", "raw", "x")
        asm.advance("x", WORD)
        asm("and top, raw, high_bytes", *(f"mula.aa.{half}l top, second_factor" for half in "lh"))
        if is_staged:
            asm("xor second, raw, second_factor")
            asm.store("s32i", "top", "scratch")
            asm.store("s32i", "second", "scratch", WORD)
            asm.advance("scratch", 2 * WORD)
        if zero_point:
            products = [f"mula.aa.{half}l top, ={-zero_point}" for half in "lh"]
            asm(*products, "slli top, raw, 8", "and top, top, high_bytes", *products)
    asm(*(["rsr excess, acclo"] if headroom is None else whole_sum("excess", headroom)))


def _prepare(asm: Builder, inputs: Inputs, zero_point: int, headroom: int | None) -> None:
    """Ends with the first inputs loaded."""
    hold(asm, "high_bytes", second_factor=SECOND_FACTOR)
    asm(f"addi origin, {'scratch' if inputs == Inputs.STAGED else 'x'}, -4")
    if inputs != Inputs.INT16:
        _sum_excess(asm, inputs == Inputs.STAGED, zero_point, headroom)
    asm("mov from, origin", *(f"ldinc {name}, from" for name in (["m1"] if inputs == Inputs.RAW else ["m0", "m1"])))
    asm("addi words, words, -1")


def _dot_product(asm: Builder, inputs: Inputs) -> None:
    """The last word of one output loads the first of the next."""
    for _ in asm.count_down("words", lambda given: given["words"] - 1):
        asm(*inputs.value)
    asm("mov from, origin", *inputs.value)


def _output_parameters(epilogue: Epilogue) -> str:
    return f"{epilogue.output_parameter}, const uint32_t *record, const uint32_t *shared, int channels"


def _keep_shared_constants(asm: Builder, epilogue: Epilogue) -> None:
    for index, name in enumerate(epilogue.apart):
        asm.load("l32i", "constant", "shared", WORD * index)
        asm.save("constant", name)


@lru_cache(REMEMBERED_ROUTINES)
def whole(epilogue: Epilogue, inputs: Inputs, zero_point: int) -> Assembly:
    parameters = f"{_output_parameters(epilogue)}, const void *x, int words, const uint32_t *weights"
    asm = builder(f"{parameters}, void *scratch" if inputs == Inputs.STAGED else parameters)
    _keep_shared_constants(asm, epilogue)
    if inputs == Inputs.STAGED:
        asm.restore("scratch")
    _prepare(asm, inputs, zero_point, epilogue.headroom)
    asm.restore("weights")
    asm("addi weights, weights, -4", f"ldinc {'m0' if inputs == Inputs.RAW else 'm2'}, weights")
    for _ in each_output(asm, epilogue):
        asm("rsr next, m1" if inputs == Inputs.RAW else "rsr next, m2")
        bias = (
            ["l32i bias, record, 0"] if inputs == Inputs.INT16 else ["l32i bias, record, 0", "add bias, bias, excess"]
        )
        before, after = (bias, []) if epilogue.headroom is None else ([], bias)
        asm(*before, *epilogue.start())
        _dot_product(asm, inputs)
        asm(*after, *epilogue.take())
    return asm.finish("dense_outputs", "Computes `channels` outputs, each from `words` of raw weights.")


@lru_cache(REMEMBERED_ROUTINES)
def accumulator(row_words: int, zero_point: int) -> Assembly:
    asm = builder("int32_t *sums, int channels, const int8_t *x, int words, const uint32_t *row, void *scratch")
    _prepare(asm, Inputs.STAGED, zero_point, headroom=0)
    for _ in asm.count_down("channels"):
        asm("addi weights, row, -4", "ldinc m2, weights", "l32i total, sums, 0", "mul.aa.ll =0, =0")
        asm.add("row", "row", WORD * row_words)
        _dot_product(asm, Inputs.STAGED)
        asm(*whole_sum("value", 0), "add total, total, excess", "add total, total, value", "s32i total, sums, 0")
        asm.advance("sums", WORD)
    return asm.finish("dense_accumulate", "Adds the products of `words` of inputs to the sums of `channels` outputs.")


@lru_cache(REMEMBERED_ROUTINES)
def finisher(epilogue: Epilogue) -> Assembly:
    asm = builder(f"{_output_parameters(epilogue)}, const int32_t *sums")
    _keep_shared_constants(asm, epilogue)
    for _ in each_output(asm, epilogue):
        epilogue.load(asm, "record", "bias")
        asm("l32i value, sums, 0", "addi sums, sums, 4")
        if epilogue.headroom:
            asm(f"slli value, value, {epilogue.headroom}")
        asm(*epilogue.add_bias())
    return asm.finish("requantize_sums", "Turns the sums of `channels` outputs into their values.")

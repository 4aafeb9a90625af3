"""The forms of requantization that a Cortex-M has short code for, and their constants as its epilogues read them."""

from dataclasses import replace

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.arithmetic.requantization import Line, OneRounding, OneShift, RoundingMultiply, Sums, solve
from tinycc.targets.arithmetic.requantization.problem import shared
from tinycc.targets.cortex_m.epilogue import (
    LINE,
    LONG,
    NUDGE_NEGATIVES,
    ROUND,
    ROUND_SIGNED,
    ROUND_SOME_SIGNED,
    SCALE,
    SHIFT,
    Epilogue,
)
from tinycc.targets.cortex_m.saturation import Saturation

HEAD_STARTS, WORD_HEAD_STARTS = 256, 4096
"""How many starting values of an accumulator are tried in the search for a line, if a byte or a word holds them."""


def exact_epilogue(layer: Contraction, excess: Array | int = 0, *, saturated: bool = False) -> Epilogue | None:
    """For sums of stored inputs times weights, plus `excess`. They must fit 32 bits, or be `saturated` to them."""
    if overflows_32_bits(layer) and not saturated:
        return None
    saturation = Saturation.of(layer)
    sums = Sums.of(layer, layer.folded_bias() - excess, saturation.origin)
    if not (found := solve(sums, (OneRounding(), OneShift(), RoundingMultiply()))):
        return None
    if sums.rounds_once:
        halves = {"lower": found.offset, "upper": found.offset >> 32}
        numbers = {"factor": found.factor, "shift": found.shift - 32, **halves}
        return Epilogue.of([LONG, SHIFT], numbers, 0, saturation, shares=not layer.is_replaceable)
    numbers = {"scale": found.scale, "bias": found.nudge, "factor": found.factor, "offset": found.offset}
    numbers |= {"shift": found.shift, "sign_bit": np.where(found.negative_step, 31, 32)}
    if not np.any(found.negative_step):
        multiply = ROUND if found.rounds_product else LINE
    else:
        multiply = ROUND_SIGNED if np.all(found.negative_step) else ROUND_SOME_SIGNED
    if not layer.is_replaceable and (shift := shared(found.shift)) is not None:
        return Epilogue.of([SCALE, multiply], numbers, shift, saturation)
    return Epilogue.of([SCALE, multiply, SHIFT], numbers, 0, saturation, shares=not layer.is_replaceable)


def line_epilogue(layer: Contraction, fraction_bits: int, *, has_word: bool = False) -> Epilogue | None:
    """One SMMLA, for accumulators that hold `(sum + head start) << fraction_bits`, if that is exact.

    Negative outputs round differently, and only the sign of a sum with its bias tells them. So they need a kernel that
    `has_word` for each head start, which then includes the bias.
    """
    saturation = Saturation.of(layer)
    sums = Sums.of(layer, layer.folded_bias(), saturation.origin)
    is_signed = not sums.clamps_negatives
    has_room = int(sums.reach.max()) + 2 * WORD_HEAD_STARTS < 1 << (31 - fraction_bits)
    if layer.output.dtype != DType.INT8 or (is_signed and not (has_word and has_room)):
        return None
    form = Line(
        1 << fraction_bits, WORD_HEAD_STARTS if has_word else HEAD_STARTS, one_shift=True, nudges_negatives=is_signed
    )
    if not (found := form.solve(replace(sums, missing=0) if is_signed else sums)):
        return None
    numbers = {"factor": found.factor, "offset": found.offset, "step": np.asarray(found.negative_nudge)}
    line = Epilogue.of([NUDGE_NEGATIVES, LINE] if is_signed else [LINE], numbers, int(found.shift[0]), saturation)
    return replace(line, head_starts=(found.nudge >> fraction_bits) + (sums.missing if is_signed else 0))


def largest_magnitude(layer: Contraction) -> int:
    """The greatest sum of the magnitudes of one channel's weights."""
    negative, positive = layer.signed_sums
    return int((positive - negative).max(initial=layer.allowed_magnitude))


def overflows_32_bits(layer: Contraction) -> bool:
    return layer.input.dtype == DType.INT16 and largest_magnitude(layer) << 15 >= 1 << 31

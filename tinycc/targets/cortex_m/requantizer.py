"""The forms of requantization that a Cortex-M has short code for, and their constants as its epilogues read them."""

from dataclasses import replace

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.arithmetic.requantization import Line, OneRounding, OneShift, RoundingMultiply, Sums, solve
from tinycc.targets.arithmetic.requantization.problem import shared
from tinycc.targets.cortex_m.epilogue import LINE, LONG, ROUND, ROUND_SIGNED, ROUND_SOME_SIGNED, SCALE, SHIFT, Epilogue
from tinycc.targets.cortex_m.saturation import Saturation

HEAD_STARTS = 256
"""How many starting values of an accumulator are tried in the search for a line."""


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
        return Epilogue.of([LONG, SHIFT], {"factor": found.factor, "shift": found.shift - 32, **halves}, 0, saturation)
    numbers = {"scale": found.scale, "bias": found.nudge, "factor": found.factor, "offset": found.offset}
    numbers |= {"shift": found.shift, "sign_bit": np.where(found.negative_step, 31, 32)}
    if not np.any(found.negative_step):
        multiply = ROUND if found.rounds_product else LINE
    else:
        multiply = ROUND_SIGNED if np.all(found.negative_step) else ROUND_SOME_SIGNED
    if (shift := shared(found.shift)) is not None:
        return Epilogue.of([SCALE, multiply], numbers, shift, saturation)
    return Epilogue.of([SCALE, multiply, SHIFT], numbers, 0, saturation)


def line_epilogue(layer: Contraction, fraction_bits: int) -> Epilogue | None:
    """One SMMLA, for accumulators that hold `(sum + head start) << fraction_bits`, if that is exact."""
    saturation = Saturation.of(layer)
    sums = Sums.of(layer, layer.folded_bias(), saturation.origin)
    is_plausible = sums.clamps_negatives and layer.output.dtype == DType.INT8
    if not (found := is_plausible and Line(1 << fraction_bits, HEAD_STARTS, one_shift=True).solve(sums)):
        return None
    line = Epilogue.of([LINE], {"factor": found.factor, "offset": found.offset}, int(found.shift[0]), saturation)
    return replace(line, head_starts=found.nudge >> fraction_bits)


def largest_magnitude(layer: Contraction) -> int:
    """The greatest sum of the magnitudes of one channel's weights."""
    negative, positive = layer.signed_sums
    return int((positive - negative).max())


def overflows_32_bits(layer: Contraction) -> bool:
    return layer.input.dtype == DType.INT16 and largest_magnitude(layer) << 15 >= 1 << 31

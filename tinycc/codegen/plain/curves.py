"""Float functions from tables, with no branch and no division.

Each is a list of short steps. A chip that issues in order waits for every float result, and not all compilers
schedule for that, so kernels interleave the steps of several elements.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest

import numpy as np

from tinycc.codegen.plain import runtime
from tinycc.compiler.namespace import NUMPY
from tinycc.compiler.operators.functions import FUNCTIONS
from tinycc.kernel import band
from tinycc.kernel.build import Body, block, let
from tinycc.kernel.expressions import Buffer, Const, Expr, Var, explained
from tinycc.kernel.types import FLOAT, INDEX, UINT32

REACHES = {"erf": 4, "gelu": 8, "gelu_tanh": 8, "tanh": 8, "mish": 8, "swish": 8, "logistic": 16, "softplus": 16}
"""How far either side of 0 each function's table goes: a power of two."""
SEGMENTS = 128
CUBIC_TERMS = 4

OCTAVE_BITS, FRACTION_BITS = 5, 23
"""An exponential's table has `2**OCTAVE_BITS` entries to a doubling. A float32's fraction is its lowest bits."""
ROUNDER = 1.5 * 2**FRACTION_BITS
"""Adding it rounds a float to an integer, and leaves that in the sum's lowest bits."""


def interleaved(lanes: Iterable[Body]) -> Body:
    """The first statement of each, then the second of each, and so on."""
    return list(zip_longest(*map(block, lanes)))


@dataclass(frozen=True)
class CubicSegments:
    """A function within `reach` of 0, as a cubic around each of evenly spaced centres. Its error is under 1e-6."""

    reach: int
    coefficients: Buffer

    def locate(self, x: Expr, lane: int) -> tuple[Body, Expr]:
        """What must come first, and the number of the segment, which is `SEGMENTS` or more outside the table.

        The sum with a large number is rounded to a whole count of segments, and has that count in its lowest bits.
        """
        rounded, segment = Var(f"rounded{lane}", FLOAT), Var(f"segment{lane}", UINT32)
        first = explained(Const(int(np.float32(self._rounder - self.reach).view(np.uint32)), UINT32), "segment 0")
        steps = let(rounded, runtime.fenced(x + self._rounder)), let(segment, runtime.bits(rounded) - first)
        return steps, segment

    def steps(self, x: Expr, lane: int) -> tuple[Body, Expr]:
        """After `locate`: what must come first, and the result."""
        names = ("rounded", "centre", "rest", "linear", "quadratic", "result")
        rounded, centre, rest, linear, quadratic, result = (Var(f"{name}{lane}", FLOAT) for name in names)
        segment, cubic = Var(f"segment{lane}", UINT32), Var(f"cubic{lane}", FLOAT.pointer())
        steps = [
            let(centre, runtime.fenced(rounded - self._rounder)),
            let(cubic, self.coefficients + segment.cast(INDEX) * CUBIC_TERMS),
            let(rest, runtime.fenced(x - centre)),
            let(linear, cubic[2] + cubic[3] * rest),
            let(quadratic, cubic[1] + linear * rest),
            let(result, cubic[0] + quadratic * rest),
        ]
        return steps, result

    @property
    def _rounder(self) -> float:
        return float(ROUNDER * 2 * self.reach / SEGMENTS)


@cache
def cubic_segments(function: str) -> CubicSegments:
    """Each cubic is exact at its centre, which keeps small results accurate, and fits the rest by least squares."""
    reach, compute = REACHES[function], FUNCTIONS[function].compute
    centres, width = np.linspace(-reach, reach, SEGMENTS, endpoint=False, retstep=True)
    offsets = width * np.cos(np.linspace(0, math.pi, 12)) / 2
    at_centres, around = compute(NUMPY, centres[:, None]), compute(NUMPY, centres[:, None] + offsets)
    higher = (around - at_centres) @ np.linalg.pinv(offsets[:, None] ** np.arange(1, CUBIC_TERMS)).T
    return CubicSegments(reach, band.constant("cubics", np.hstack([at_centres, higher]).astype(np.float32).ravel()))


def exponential_of_negative(x: Expr, lane: int) -> tuple[Body, Expr]:
    """For `x` of 0 or less: what must come first, and e^x, which is 0 from where it would be no normal float.

    With `x = n * ln(2) / 32 + rest`, it is `2^(n / 32) * e^rest`. The table gives the first factor's fraction, `n`
    gives its exponent, and `rest` is so small that three terms of the series are enough.
    """
    step, last = math.log(2) / (1 << OCTAVE_BITS), (1 << OCTAVE_BITS) - 1
    names = ("held", "rounded", "count", "rest", "slope", "power", "rise", "exponential")
    held, rounded, count, rest, slope, power, rise, result = (Var(f"{name}{lane}", FLOAT) for name in names)
    n = Var(f"n{lane}", UINT32)
    steps = [
        let(held, runtime.at_least(x, explained(-127 * math.log(2), "ln(2^-127)"))),
        let(rounded, runtime.fenced(held * (1 / step) + ROUNDER)),
        let(count, runtime.fenced(rounded - ROUNDER)),
        let(n, runtime.bits(rounded)),
        let(rest, held - count * step),
        let(power, runtime.from_bits(_octave()[n & last] + (n << FRACTION_BITS - OCTAVE_BITS))),
        let(slope, rest * 0.5 + 1.0),
        let(rise, power * rest),
        let(result, power + rise * slope),
    ]
    return steps, result


@cache
def _octave() -> Buffer:
    """The bits of `2^(n / 32)`, less what the low bits of `n` add when it is shifted into the exponent."""
    n = np.arange(1 << OCTAVE_BITS, dtype=np.uint32)
    powers = np.exp2(n / len(n)).astype(np.float32)
    return band.constant("octave", powers.view(np.uint32) - (n << FRACTION_BITS - OCTAVE_BITS))

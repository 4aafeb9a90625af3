"""float32 logistic, swish and tanh, several elements at once so that the FPU never waits for a result.

With `e = exp(k * x) - 1`, each is some numerator over `e + 2`. Taking whole powers of two out of `e` leaves a series.
"""

import math

import numpy as np

from tinycc.compiler.types import Array
from tinycc.targets.cortex_m.assembler import Assembler

LANES = 4
RATES = {"logistic": -1, "swish": -1, "tanh": 2}
"""The `k` of each function."""

_GREATEST_EXPONENT = 87
_ROUNDER = 1.5 * 2**23 + 127
"""Adding it rounds to an integer, and leaves that power of two's exponent field in the lowest bits."""
_LN2_HEAD = 0.693359375
"""Short enough to multiply exactly."""
_TERMS = 6
_HELD = {name: f"s{4 * LANES + index}" for index, name in enumerate(("rounder", "log2", "head", "tail", "one", "two"))}


def prepare(asm: Assembler, function: str) -> Array:
    """Loads the constants that stay in registers, and returns the table that `b` must point at."""
    rate = RATES[function]
    held = [_ROUNDER, rate / math.log(2), -_LN2_HEAD / rate, (_LN2_HEAD - math.log(2)) / rate, 1, 2]
    for index, register in enumerate(_HELD.values()):
        asm.load("vldr", register, "b", 4 * index)
    asm.constant("limit", int(np.float32(_GREATEST_EXPONENT / abs(rate)).view(np.int32)))
    asm.constant("least_nan", 0x7F800001)
    return np.array(held + [rate**power / math.factorial(power) for power in range(1, _TERMS + 1)], np.float32)


def compute(asm: Assembler, function: str, elements: range) -> None:
    """Up to `LANES` elements of `y` from those of `a`."""
    lanes = [
        {name: f"s{4 * lane + index}" for index, name in enumerate(("x", "power", "even", "odd"))}
        | {"bits": f"bits{lane}", "at": str(4 * element)}
        for lane, element in enumerate(elements)
    ]

    def each(*texts: str) -> None:
        for lane in lanes:
            for text in texts:
                asm(text.format_map(lane | _HELD))

    each(  # Limits the magnitude of all but NaN.
        "ldr {bits}, [a, #{at}]",
        "bic size, {bits}, #0x80000000",
        "sub over, size, limit",
        "sub is_number, size, least_nan",
        "bic over, over, over, asr #31",
        "and over, over, is_number, asr #31",
        "sub {bits}, {bits}, over",
        "vmov {x}, {bits}",
        "vldr {odd}, [b, #0]",
    )
    each("vfma.f32 {odd}, {x}, {log2}")
    each("vmov {bits}, {odd}", "vsub.f32 {odd}, {odd}, {rounder}")
    each("lsl {bits}, {bits}, #23", "vfma.f32 {x}, {odd}, {head}")
    each("vmov {power}, {bits}")
    each("vfma.f32 {x}, {odd}, {tail}")
    for term in range(_TERMS, 0, -1):
        total, rest = ("{odd}", "{even}") if term % 2 else ("{even}", "{odd}")
        each(f"vldr {total}, [b, #{4 * (len(_HELD) + term - 1)}]")
        if term < _TERMS:
            each(f"vfma.f32 {total}, {rest}, {{x}}")
    each("vmul.f32 {odd}, {odd}, {x}")
    each("vsub.f32 {x}, {power}, {one}")
    each("vfma.f32 {x}, {power}, {odd}")
    each("vadd.f32 {odd}, {x}, {two}")
    if function == "swish":
        each("vldr {x}, [a, #{at}]")
    numerator = "{one}" if function == "logistic" else "{x}"
    each(f"vdiv.f32 {{x}}, {numerator}, {{odd}}", "vstr {x}, [y, #{at}]")

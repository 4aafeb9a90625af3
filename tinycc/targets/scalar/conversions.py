"""Between floats and int8 with no float arithmetic, which takes hundreds of cycles on a core with no FPU."""

import math
from collections.abc import Iterator

import numpy as np

from tinycc.compiler.fixed_point import NO_CLAMP, dequantize, quantize
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.types import Array, DType, Quantization, TensorType
from tinycc.kernel import band
from tinycc.kernel.band import ROWS
from tinycc.kernel.build import Body, assign, function, let, loop
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Const, Expr, Var, clamp, explained, maximum, minimum, select
from tinycc.kernel.types import INT8, INT32, UINT32, WORD
from tinycc.targets.scalar.assembler import Core

USUAL_SCALES = 1e-30, 1e30
"""Within these, every threshold is a normal number."""
MANTISSA_BITS, EXPONENT_BIAS, SIGN = 23, 127, 1 << 31
RECIPROCAL_BITS = 14
INDEX = Var("i")


def conversion_kernels(core: Core, node: Node, op: Elementwise) -> Iterator[Kernel]:
    x, output = node.inputs[0].type, node.output.type
    dtypes, stored = (x.dtype, output.dtype), output if x.dtype.is_float else x
    if op.function != "convert" or op.clamp != NO_CLAMP or not stored.quant or len(stored.quant.scales) > 1:
        return
    source, y = band.operand(node), band.result(node)
    if dtypes == (DType.INT8, DType.FLOAT32):
        table = band.constant("table", dequantize(np.arange(-128, 128), x).view(np.uint32))
        name, summary = "dequantize", "Looks up each element's float."
        body: Body = assign(y.viewed_as(WORD)[INDEX], table[source[INDEX] + 128])
    elif dtypes == (DType.FLOAT32, DType.INT8) and USUAL_SCALES[0] < output.scale < USUAL_SCALES[1]:
        name, summary = "quantize", "Estimates each magnitude's steps from its bits. A table of thresholds rounds them."
        body = _quantized(source.viewed_as(WORD)[INDEX], y[INDEX], output)
    else:
        return
    elements = ROWS * (output.size // op.banding(node.signature).rows)
    yield Kernel.of(function(name, summary, loop(INDEX, elements, body)), node, core.prices, f"{name} by a table")


def _quantized(word: Expr, result: Expr, output: TensorType) -> Iterator[Body]:
    """The estimate is well within half a step, so the answer is its whole part or one more."""
    bits, magnitude, estimate, steps = (Var(name, INT32) for name in ("bits", "magnitude", "estimate", "steps"))
    mantissa, zero_point = Var("mantissa", UINT32), output.zero_point
    thresholds = _thresholds(output.scale, max(127 - zero_point, zero_point + 128))
    fraction, exponent = math.frexp(output.scale)
    reciprocal = explained(round((1 << RECIPROCAL_BITS - 1) / fraction), "of the scale's mantissa")
    places = 15 + RECIPROCAL_BITS + exponent - 1 + EXPONENT_BIAS
    least = explained(int(np.float32(output.scale / 4).view(np.int32)), "a quarter of a step")
    yield let(bits, word.cast(INT32))
    yield let(magnitude, clamp(bits & SIGN - 1, least, explained(int(thresholds[-1]), "the last threshold")))
    yield let(mantissa, (magnitude.cast(UINT32) << 8 | Const(SIGN, UINT32)) >> 16)
    yield let(estimate, (mantissa.cast(INT32) * reciprocal) >> (places - (magnitude >> MANTISSA_BITS)))
    yield let(steps, estimate + (magnitude >= band.constant("thresholds", thresholds)[estimate]))
    held = select(bits < 0, maximum(zero_point - steps, -128), minimum(zero_point + steps, 127))
    yield assign(result, held.cast(INT8))


def _thresholds(scale: float, count: int) -> Array:
    """The bits of the least float that rounds to each number of steps from 1. Positive floats sort as their bits do."""
    wide = TensorType((count,), DType.INT16, Quantization.per_tensor(scale))
    steps = np.arange(1, count + 1)
    below, reached = (np.asarray(scale * x, np.float32).view(np.int32).astype(np.int64) for x in (steps - 1, steps))
    while (reached - below > 1).any():
        middle = (below + reached) // 2
        reaches = quantize(middle.astype(np.int32).view(np.float32), wide) >= steps
        below, reached = np.where(reaches, below, middle), np.where(reaches, middle, reached)
    return reached.astype(np.int32)

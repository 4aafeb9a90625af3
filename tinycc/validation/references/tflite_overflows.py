"""Where a result outgrows the 32 bits that TFLM and LiteRT give it. They wrap there, and tinycc does not."""

from collections.abc import Sequence

import numpy as np

from tinycc.compiler.fixed_point import dequantize
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise, MatMul, Pool, Reduce, Softmax
from tinycc.compiler.operators.contraction import Weighted
from tinycc.compiler.types import Array, DType

INT32_LIMIT = 2.0**31
SOFTMAX_LIMITS = {1: 2**9, 2: 2**16}
"""By the bytes of an element: the sum of a row's powers, each at most 1, at which a shift or the sum overflows."""


def overflows(node: Node, operands: Sequence[Array]) -> Array:
    """For each element of the node's result, whether they overflow on these operands."""
    op, signature = node.op, node.signature
    if not signature.input.quant:
        return np.asarray(False)
    x = operands[0].astype(np.float64) - signature.input.zero_point
    if isinstance(op, Reduce) and op.kind in ("mean", "sum"):
        return _too_large(x.sum(axis=op.axes, keepdims=True), op.multiplier(signature).shift)
    if isinstance(op, Pool) and op.kind == "average":
        taps = op.window.taps(np, operands[0].astype(np.float64), signature.input.shape, 0)
        return _too_large(np.abs(sum(taps)) + np.prod(op.window.size) // 2, 0)
    if isinstance(op, Weighted):
        sums = op.contract(np, x, operands[1].astype(np.float64), signature) + operands[2]
        return _too_large(sums, op.multipliers(signature).shift, signature.inputs[2].dtype == DType.INT64)
    if isinstance(op, MatMul):
        sums = x @ (operands[1].astype(np.float64) - signature.inputs[1].zero_point)
        return _too_large(sums, op.multiplier(signature).shift, signature.output.dtype == DType.INT16)
    if isinstance(op, Elementwise) and op.function == "div":
        return np.asarray(operands[1] == signature.inputs[1].zero_point)
    if isinstance(op, Softmax):
        reals = op.beta * dequantize(operands[0], signature.input)
        totals = np.exp(reals - reals.max(axis=-1, keepdims=True)).sum(axis=-1, keepdims=True)
        return np.asarray(totals >= SOFTMAX_LIMITS[signature.input.dtype.itemsize])
    return np.asarray(False)


def _too_large(sums: Array, shift: Array | int, wide: bool = False) -> Array:
    """A 32-bit sum is shifted left before it is multiplied. Of a `wide` one, only the result has 32 bits."""
    return np.asarray(np.ldexp(np.abs(sums), shift if wide else np.maximum(shift, 0)) >= INT32_LIMIT)

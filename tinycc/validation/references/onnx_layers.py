"""How far one layer of the interpreter may be from onnxruntime's, which computes it in real numbers."""

import math
from collections.abc import Mapping

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import dequantize
from tinycc.compiler.graph import Node, Value
from tinycc.compiler.operators import Conv, Dense, Elementwise, MatMul, Pool, Reduce, Reshape, Transpose
from tinycc.compiler.operators.integer_rules import COMPARISON_HEADROOM, integer_rule
from tinycc.compiler.types import Array, DType
from tinycc.validation.comparison import Mismatch, compare, is_rounded, peak, steps_from_real

Trace = Mapping[Value, Array]
FLOAT_ROUNDING = 2.0**-22
"""The share of a number that float32 arithmetic may lose."""
TERM_ROUNDING = 2.0**-25
"""What a long sum loses for each term, if all round the same way, as equal terms do."""
COMPARISON_RESOLUTION = 2 * 2.0**-COMPARISON_HEADROOM
"""TFLM rounds both sides of a quantized comparison, each by less than one of its units."""


def compare_layer(
    value: Value, expected: Array, trace: Trace, producers: Mapping[Value, Node], sample: int
) -> Mismatch | None:
    got, node = _tensor(value, trace), producers.get(value)
    if got.squeeze().shape != expected.squeeze().shape:
        return Mismatch(value.name, sample, np.inf, 0)
    if node:
        expected = np.where(_has_no_one_answer(node, trace), got, expected.reshape(got.shape))
    operand_peak = _operand_peak(value, producers, trace)
    return compare(value.name, sample, got, expected, _steps(value, producers, got), operand_peak=operand_peak)


def _tensor(value: Value, trace: Trace) -> Array:
    return value.array if value.is_constant else trace[value]


def _has_no_one_answer(node: Node, trace: Trace) -> Array | bool:
    """The elements that quantize NaN, such as 0 / 0, and those that compare numbers too near for TFLM to tell apart."""
    op, result = node.op, node.output.type
    if not isinstance(op, Elementwise) or not (result.quant or integer_rule(op.function, node.signature)):
        return False
    reals = [dequantize(_tensor(x, trace), x.type) if x.type.quant else _tensor(x, trace) for x in node.inputs]
    if result.dtype == DType.BOOL:
        return np.asarray(np.abs(reals[0] - reals[1]) < COMPARISON_RESOLUTION)
    return np.asarray(np.isnan(Builder().apply(op, *map(Value.constant, reals)).array))


def _steps(value: Value, producers: Mapping[Value, Node], got: Array) -> int:
    """One step for what is rounded, but more where steps are finer than TFLM's tables or onnxruntime's float32."""
    if not is_rounded(value):
        return 0
    node = source = producers.get(value)
    while source and isinstance(source.op, Elementwise | Reshape) and source.inputs[0].type.dtype.is_float:
        source = producers.get(source.inputs[0])  # A float sum's drift shows where it is quantized.
    lost = FLOAT_ROUNDING + (_terms(source) * TERM_ROUNDING if source else 0)
    drift = np.abs(got, dtype=np.float64).max() * lost + (_cancelled_steps(node) if node else 0)
    return (steps_from_real(node) if node else 1) + int(drift)


def _cancelled_steps(node: Node) -> float:
    """The rounding of products that are far larger than their sum, as where a clamp sets the result's range."""
    types = [value.type for value in (*node.inputs[:2], node.output)]
    if not isinstance(node.op, Conv | Dense | MatMul) or not all(type.quant for type in types):
        return 0
    x, weights = (max(type.quant.scales) * type.dtype.bounds[1] for type in types[:2] if type.quant)
    return FLOAT_ROUNDING * x * weights * math.sqrt(_terms(node)) / node.output.type.scale


def _terms(node: Node) -> int:
    """How many numbers a layer adds up for each result."""
    if isinstance(node.op, Conv | Dense | MatMul):
        return node.macs // node.output.type.size
    if isinstance(node.op, Pool) and node.op.kind == "average":
        return math.prod(node.op.window.size)
    is_sum = isinstance(node.op, Reduce) and node.op.kind in ("mean", "sum")
    return node.inputs[0].type.size // node.output.type.size if is_sum else 0


def _operand_peak(value: Value, producers: Mapping[Value, Node], trace: Trace) -> float:
    """Of the last layer that computed anything: a saturated logistic is as inexact after a reshape as before."""
    while (node := producers.get(value)) and isinstance(node.op, Reshape | Transpose):
        value = node.inputs[0]
    return max((peak(trace[x]) for x in node.inputs if x in trace), default=0.0) if node else 0.0

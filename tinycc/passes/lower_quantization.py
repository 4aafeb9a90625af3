"""Turns simulated quantization, as ONNX's QDQ form and quantization-aware training leave it, into integer layers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from tinycc.compiler.fixed_point import dequantize, quantize
from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import ArgReduce, Conv, Dense, Elementwise, Gather, Operator, Pad, Scan, Softmax
from tinycc.compiler.rewrite import Replacement, RewritePass, Rewriter, Rule, recompute, rule
from tinycc.compiler.types import DType, TensorType
from tinycc.passes.canonicalize import drop_idle_arithmetic, merge_reshapes, skip_change_of_sign
from tinycc.passes.fuse_activations import fuse_clamp
from tinycc.passes.integer_layers import (
    bias_unit,
    compute_in_integers,
    convert,
    dwarfs_result,
    on_stored_values,
    only_selects,
    signed,
)
from tinycc.passes.matching import CONVERT, is_clamped


def _stored(rewriter: Rewriter, x: Value) -> Value | None:
    """The quantized tensor that `x` is the float form of."""
    node = rewriter.producer(x, Elementwise)
    dequantizes = node and node.op == CONVERT and x.type.dtype == DType.FLOAT32 and node.inputs[0].type.quant
    return node.inputs[0] if node and dequantizes else None


def _data_and_indices(node: Node) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
    count = 1 if isinstance(node.op, Gather) else len(node.inputs)
    return node.inputs[:count], node.inputs[count:]


@rule(Operator)
def dequantize_later(rewriter: Rewriter, node: Node, op: Operator) -> Replacement:
    if not (only_selects(op) or isinstance(op, ArgReduce)) or is_clamped(node):
        return None
    data, indices = _data_and_indices(node)
    stored = [source for x in data if (source := _stored(rewriter, x))]
    if len(stored) < len(data) or not all(x.type.same_elements(stored[0].type) for x in stored):
        return None
    type = stored[0].type
    if isinstance(op, ArgReduce):
        return recompute(node, op, *stored)
    if isinstance(op, Pad) and dequantize(quantize(op.fill, type), type) != op.fill:
        return None
    stored = [convert(rewriter, x, signed(type)) for x in stored]
    return recompute(node, CONVERT, rewriter.apply(on_stored_values(op, signed(type)), *stored, *indices))


@rule(Elementwise)
def compute_quantized(rewriter: Rewriter, node: Node, op: Elementwise) -> Replacement:
    x, result = node.inputs[0], node.output.type
    if op.function != "convert" or x.type.dtype != DType.FLOAT32 or not result.quant:
        return None
    if stored := _stored(rewriter, x):
        # Between two scales a table, which a later pass makes, rounds once where integer arithmetic rounds twice.
        tabulated = stored.type.dtype.itemsize == 1 and stored.type.scale != result.scale
        return None if tabulated or dwarfs_result(op, [stored], result) else recompute(node, op, stored)
    layer = rewriter.sole_producer(x, Operator)
    made = _quantized_result(rewriter, layer, signed(result)) if layer else None
    if not made and result.dtype == DType.UINT8:
        made = convert(rewriter, x, signed(result))
    if made and op == CONVERT and made.type == result and (last := rewriter.producer(made, Operator)):
        return recompute(node, last.op, *last.inputs)
    return made and recompute(node, op, made)


def _quantized_result(rewriter: Rewriter, layer: Node, result: TensorType) -> Value | None:
    if only_selects(layer.op):
        data, indices = _data_and_indices(layer)
        rewriter.take_over(layer)
        operands = [convert(rewriter, value, result) for value in data]
        return rewriter.apply(on_stored_values(layer.op, result), *operands, *indices)
    operands = [_stored(rewriter, value) or value for value in layer.inputs]
    is_ready = all(value.is_constant or value.type.quant for value in operands) and not isinstance(layer.op, Scan)
    op = layer.op
    if isinstance(op, Softmax) and operands[0].type.dtype == DType.INT16:
        return None  # TFLM's would take two steps from the likeliest class for each of the others.
    if is_ready and isinstance(op, Conv | Dense) and _needs_finer_bias(operands, result):
        return None
    if isinstance(op, Conv | Dense) and operands[0].type.dtype.itemsize == 1:
        op = replace(op, rounds_once=True)
    return compute_in_integers(rewriter, op, operands, result) if is_ready else None


def _needs_finer_bias(operands: Sequence[Value], result: TensorType) -> bool:
    """Whether rounding a float bias to a whole unit of the sums would move the result by over half a step."""
    x, weights, bias = operands
    if not (x.type.quant and weights.type.quant and np.isfinite(bias.array).all()):
        return False
    unit = bias_unit(x, weights)
    return bool((abs(bias.array - unit * np.round(bias.array / unit)) > result.scale / 2).any())


@dataclass(frozen=True)
class LowerQuantization(RewritePass):
    """A float operator between dequantization and quantization becomes the integer operator that it stands for.

    Results may move by a step. So this applies only where the graph `simulates_quantization`: in a TFLite model the
    same pattern means what it says.
    """

    name = "lower-quantization"
    rules: ClassVar[tuple[Rule, ...]] = (
        dequantize_later,
        compute_quantized,
        skip_change_of_sign,
        drop_idle_arithmetic,
        merge_reshapes,
        fuse_clamp,
    )

    def run(self, graph: Graph) -> Graph:
        return super().run(graph) if graph.simulates_quantization else graph

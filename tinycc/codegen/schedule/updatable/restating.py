"""Other nodes of the same structure, which tuned kernels are shown in place of the model's own."""

from dataclasses import replace

import numpy as np

from tinycc.compiler.fixed_point import NO_CLAMP, Multiplier
from tinycc.compiler.graph import Node, Value
from tinycc.compiler.operators.contraction import Weighted
from tinycc.compiler.types import DType, Quantization
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.arithmetic.replaceable import Replaceable
from tinycc.targets.arithmetic.requantization.roundings import settled

TYPICAL_WEIGHT, TYPICAL_MULTIPLIER = 32, 2**-8


def unscaled(node: Node) -> Node:
    """With a scale of 1 and a zero point of 0 wherever it has any."""
    inputs, outputs = (
        tuple(_quantized(x, 1, 0) if x.type.quant else x for x in values) for values in (node.inputs, node.outputs)
    )
    return Node(node.op, inputs, outputs)


def typical(node: Node) -> Replaceable:
    """An integer layer with made-up numbers. Its kernels are those that the firmware gets."""
    (x, weights, bias), y = node.inputs, node.output
    made_up = np.resize(np.array([TYPICAL_WEIGHT, -TYPICAL_WEIGHT], np.int8), weights.type.shape)
    inputs = (
        _quantized(x, 1, _usual_zero_point(x)),
        Value.constant(made_up, quant=Quantization.per_tensor(TYPICAL_MULTIPLIER)),
        Value.constant(np.zeros_like(bias.array)),
    )
    return _unclamped(node, inputs, _quantized(y, 1, _usual_zero_point(y) if _rectifies(node) else 0))


def restated(node: Node) -> Replaceable | None:
    """An integer layer that has no padding, with the same results as before its activation.

    Its input takes the zero point of the `typical` one, and the bias makes up the difference. None if it cannot.
    """
    (x, weights, bias), layer = node.inputs, Contraction.of(node)
    assert layer
    assert not layer.window.is_padded
    layer = settled(layer)
    moved, (least, greatest) = layer.folded_bias(-_usual_zero_point(x)), bias.type.dtype.bounds
    if moved.min() < least or moved.max() > greatest:
        return None
    inputs = (
        _quantized(x, x.type.scale, _usual_zero_point(x)),
        replace(weights, data=layer.weights.reshape(weights.type.shape)),
        replace(bias, data=moved.astype(bias.array.dtype)),
    )
    return _unclamped(node, inputs, node.output, layer.multipliers)


def _unclamped(
    node: Node, inputs: tuple[Value, ...], output: Value, multipliers: Multiplier | None = None
) -> Replaceable:
    assert isinstance(node.op, Weighted)
    op = replace(node.op, clamp=NO_CLAMP)
    return Replaceable(op, inputs, (output,), rectifies=_rectifies(node), multipliers=multipliers)


def _rectifies(node: Node) -> bool:
    return isinstance(node.op, Weighted) and node.op.clamp[0] >= 0


def _usual_zero_point(value: Value) -> int:
    """That which follows a ReLU."""
    return DType.INT8.bounds[0] if value.type.dtype == DType.INT8 else 0


def _quantized(value: Value, scale: float, zero_point: int) -> Value:
    return replace(value, type=replace(value.type, quant=Quantization.per_tensor(scale, zero_point)))

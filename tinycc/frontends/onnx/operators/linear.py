"""Lowers ONNX's matrix products."""

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.frontends.lowering import linear, shapes
from tinycc.frontends.lowering.einsum import einsum
from tinycc.frontends.onnx.layer import Layer, Lowering


def matmul(layer: Layer) -> Value:
    a, b = layer.all_inputs()
    if b.is_constant and b.type.rank == 2:
        b = layer.weights(1, 1)
    elif a.type.rank == 2 and not b.is_constant and b.type.rank > 1:
        a = layer.weights(0, 0)
    return linear.matmul(layer.builder, a, b)


def gemm(layer: Layer) -> Value:
    builder, (a, b) = layer.builder, _factors(layer)
    alpha, beta = layer.real("alpha", 1.0), layer.real("beta", 1.0)
    offset = layer.optional(2) if beta else None
    if offset and beta != 1:
        offset = builder.elementwise("mul", offset, beta)
    if alpha == 1 and b.is_constant and offset and offset.is_constant and set(offset.type.shape[:-1]) <= {1}:
        bias = np.broadcast_to(offset.array.ravel(), b.type.shape[1:]).copy()
        return linear.dense(builder, a, shapes.transpose(builder, b, (1, 0)), bias)
    product = linear.matmul(builder, a, b)
    product = product if alpha == 1 else builder.elementwise("mul", product, alpha)
    return builder.elementwise("add", product, offset) if offset else product


def _factors(layer: Layer) -> tuple[Value, Value]:
    """Gemm's operands, as they are multiplied."""
    builder, flips_a, flips_b = layer.builder, layer.flag("transA"), layer.flag("transB")
    a, b = layer.input(), layer.weights(1, 0 if flips_b else 1)
    require(b.type.rank == 2, "its second operand must be a matrix")
    if layer.opset < 7:  # Exporters of the time left the flattening of an image to it.
        layer.discard("broadcast")
        a = shapes.reshape(builder, a, (a.type.shape[0], -1))
    a = shapes.move_axis(builder, a, -1, -2) if flips_a and a.type.rank > 1 else a
    return a, shapes.transpose(builder, b, (1, 0)) if flips_b else b


LOWERINGS: dict[str, Lowering] = {
    "Einsum": lambda layer: einsum(layer.builder, layer.text("equation", ""), layer.all_inputs()),
    "Gemm": gemm,
    "MatMul": matmul,
}

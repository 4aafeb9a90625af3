"""Lowers ONNX's matrix products."""

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import linear, shapes
from tinycc.frontends.lowering.einsum import einsum
from tinycc.frontends.onnx.layer import Layer, Lowering


def matmul(layer: Layer) -> Value:
    a, b = layer.all_inputs()
    if b.type.rank == 2:
        b = layer.weights(1, 1)
    elif a.type.rank == 2 and not b.is_constant and b.type.rank > 1:
        a = layer.weights(0, 0)
    return linear.matmul(layer.builder, a, b)


def gemm(layer: Layer) -> Value:
    builder, alpha, beta = layer.builder, layer.real("alpha", 1.0), layer.real("beta", 1.0)
    layer.discard("broadcast")
    flips_a, flips_b = layer.integer("transA", 0), layer.integer("transB", 0)
    a, b = layer.input(0), layer.weights(1, 0 if flips_b else 1)
    require(b.type.rank == 2 and (a.type.rank == 2 or layer.opset < 7), "its operands must be matrices")
    a = shapes.transpose(builder, a, (1, 0)) if flips_a else shapes.reshape(builder, a, (a.type.shape[0], -1))
    b = shapes.transpose(builder, b, (1, 0)) if flips_b else b
    offset = layer.input(2) if layer.has(2) else None
    if offset and beta != 1:
        offset = builder.elementwise("mul", offset, beta)
    if alpha == 1 and b.is_constant and offset and offset.is_constant and offset.type.shape[:-1] in ((), (1,)):
        bias = np.broadcast_to(offset.array.ravel(), b.type.shape[1:]).copy()
        return linear.dense(builder, a, shapes.transpose(builder, b, (1, 0)), bias)
    product = linear.matmul(builder, a, b)
    product = product if alpha == 1 else builder.elementwise("mul", product, alpha)
    return builder.elementwise("add", product, offset) if offset else product


def _cumulative_sum(layer: Layer) -> Value:
    """A product with a triangle of ones, unless it can be folded."""
    builder, axis = layer.builder, int(layer.array(1).item())
    x, exclusive = shapes.move_axis(builder, layer.input(), axis, -1), layer.integer("exclusive", 0)
    order, length = slice(None, None, -1 if layer.integer("reverse", 0) else 1), x.type.shape[-1]
    if x.is_constant:
        sums = Value.constant(np.cumsum(x.array[..., order], -1, x.array.dtype)[..., order] - x.array * bool(exclusive))
    else:
        verify_type(x.type.with_shape((length, length)))
        sums = linear.dense(builder, x, np.tri(length, k=-bool(exclusive), dtype=np.float32)[order, order])
    return shapes.move_axis(builder, sums, -1, axis)


LOWERINGS: dict[str, Lowering] = {
    "CumSum": _cumulative_sum,
    "Einsum": lambda layer: einsum(layer.builder, layer.text("equation", ""), layer.all_inputs()),
    "Gemm": gemm,
    "MatMul": matmul,
}

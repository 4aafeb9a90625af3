"""Dense layers, embeddings, merges, and layers that do nothing once a model is trained."""

from functools import partial, reduce
from typing import Any

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Gather
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType
from tinycc.frontends.keras import masks
from tinycc.frontends.keras.call import Call, Integers, Rule, integer, integers
from tinycc.frontends.keras.layers.activations import activate, identity
from tinycc.frontends.keras.layers.operations import operands
from tinycc.frontends.keras.model import as_list
from tinycc.frontends.keras.settings import AUGMENTATIONS, NOISE_LAYERS
from tinycc.frontends.lowering import linear, normalization, reductions, shapes
from tinycc.frontends.lowering.einsum import einsum


def _dense(call: Call, x: Value, units: int, activation: Any = None) -> Value:
    kernel = call.kernel("kernel", (x.type.shape[-1], units), np.transpose)
    return activate(call, linear.dense(call.builder, call.cast(x), kernel, call.optional("bias", units)), activation)


def _einsum_dense(
    call: Call, x: Value, equation: str, output_shape: list[int | None], bias_axes: str | None, activation: Any = None
) -> Value:
    y = einsum(call.builder, equation, [x, Value.constant(call.layer.weights["kernel"])])
    lengths = zip(as_list(output_shape)[::-1], y.type.shape[::-1], strict=False)
    require(equation.endswith("...") or all(a in (None, b) for a, b in lengths), f"its kernel does not fit {x.type}")
    if bias_axes:
        y = call.apply("add", y, call.layer.weights["bias"])
    return activate(call, y, activation)


def _embedding(call: Call, x: Value, input_dim: int, output_dim: int, mask_zero: bool = False) -> Value:
    table = Value.constant(call.weight("embeddings", input_dim, output_dim))
    y = call.builder.apply(Gather(0), table, x if x.type.dtype == DType.INT64 else call.cast(x, DType.INT32))
    return call.masks.attach(y, call.cast(x, DType.BOOL) if mask_zero else None)


def _masking(call: Call, x: Value, mask_value: float) -> Value:
    x = call.cast(x)
    counts = reductions.reduce(call.builder, call.apply("not_equal", x, float(mask_value)), "max", [-1], keep_axes=True)
    return call.masks.attach(call.apply("select", counts, x, 0), shapes.squeeze(call.builder, counts, [-1]))


def _merge(function: str, call: Call, inputs: list[Any]) -> Value:
    """Tensors of lower rank gain axes after the batch."""
    values = operands(call, *as_list(inputs))
    rank = max(x.type.rank for x in values)
    aligned = [
        shapes.expand_dims(call.builder, x, *range(1, 1 + rank - x.type.rank)) if x.type.rank else x for x in values
    ]
    return reduce(partial(call.apply, function), aligned)


def _average(call: Call, inputs: list[Any]) -> Value:
    return call.apply("mul", call.cast(_merge("add", call, inputs)), 1 / len(as_list(inputs)))


def _dot(call: Call, inputs: list[Value], axes: Integers, normalize: bool = False) -> Value:
    builder, matrices = call.builder, []
    outer: list[int] = []
    for x, axis in zip(inputs, integers(axes, 2), strict=True):
        require(shapes.normalize_axis(axis, x.type.rank) > 0, "it cannot sum over the batch")
        x = shapes.move_axis(builder, x, axis, -1)
        x = normalization.l2_norm(builder, x, [-1], call.least_square) if normalize else x
        matrices.append(shapes.reshape(builder, x, (x.type.shape[0], -1, x.type.shape[-1])))
        outer += x.type.shape[1:-1]
    product = einsum(builder, "bik,bjk->bij", matrices)
    return builder.reshape(product, (product.type.shape[0], *(outer or [1])))


def _time_distributed(call: Call, x: Value, mask: Value | None = None) -> Value:
    """All steps as one batch."""
    inner, (batch, steps, *rest) = call.layer.child("layer"), x.type.shape
    call.expect(not any(layer.config.get("stateful") for layer in inner.walk()), "a stateful layer")
    y = call.on(inner).run(call.builder.reshape(x, (batch * steps, *rest)))
    result = call.builder.reshape(y, (batch, steps, *y.type.shape[1:]))
    mask = call.masks.of(x, mask)
    call.expect(not mask or inner.kind in masks.KEPT_BY, f"a masked input to a {inner.kind}")
    if y in call.masks:
        call.masks.doubt(result)
    return call.masks.attach_after_loop(result, mask)


def _repeat_vector(call: Call, x: Value, n: int) -> Value:
    return shapes.repeat(call.builder, shapes.expand_dims(call.builder, x, 1), 1, integer(n))


LAYERS: dict[str, Rule] = {
    "Dense": _dense,
    "EinsumDense": _einsum_dense,
    "Embedding": _embedding,
    "Masking": _masking,
    "Add": partial(_merge, "add"),
    "Subtract": partial(_merge, "sub"),
    "Multiply": partial(_merge, "mul"),
    "Maximum": partial(_merge, "maximum"),
    "Minimum": partial(_merge, "minimum"),
    "Average": _average,
    "Dot": _dot,
    "TimeDistributed": _time_distributed,
    "RepeatVector": _repeat_vector,
    **dict.fromkeys(("InputLayer", "Identity", "Layer", *NOISE_LAYERS), identity),
    **dict.fromkeys(AUGMENTATIONS, lambda call, x: call.cast(x)),
}

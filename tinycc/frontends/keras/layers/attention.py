"""Attention layers."""

import math

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.types import Shape
from tinycc.frontends.keras.call import Call, Integers, Rule, integers
from tinycc.frontends.lowering import linear, reductions, shapes
from tinycc.frontends.lowering.einsum import einsum

MASKED = -1e9


def _weigh(call: Call, scores: Value, causal: bool) -> Value:
    if causal:
        scores = call.apply("add", scores, np.triu(np.full(scores.type.shape[-2:], MASKED, np.float32), 1))
    return reductions.softmax(call.builder, scores)


def _project(call: Call, name: str, x: Value, inputs: Shape, outputs: Shape, factor: float = 1.0) -> Value:
    """One of the layer's dense parts, from the last axis, which holds all of `inputs`, to the axes `outputs`."""
    part = call.on(call.layer.child(name))
    kernel = part.weight("kernel", *inputs, *outputs).reshape(math.prod(inputs), -1).T * factor
    bias = part.optional("bias", *outputs)
    y = linear.dense(call.builder, x, kernel, None if bias is None else bias.ravel() * factor)
    return call.builder.reshape(y, (*x.type.shape[:-1], *outputs))


def _multi_head(
    call: Call,
    query: Value,
    value: Value,
    key: Value | None = None,
    *,
    num_heads: int,
    key_dim: int,
    value_dim: int | None = None,
    num_key_value_heads: int | None = None,
    output_shape: Integers | None = None,
    attention_axes: Integers | None = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> Value | list[Value]:
    builder, key, value_dim = call.builder, key or value, value_dim or key_dim
    batch, *positions, features = query.type.shape
    every_axis = tuple(range(1, query.type.rank - 1))
    attended = shapes.normalize_axes(integers(attention_axes or list(every_axis)), query.type.rank)
    call.expect(attended == every_axis, "attention over only some of the axes")
    call.expect(not use_causal_mask or len(positions) == 1, "a causal mask over several axes")

    def heads(name: str, x: Value, size: int, factor: float = 1.0) -> Value:
        x = shapes.reshape(builder, x, (x.type.shape[0], -1, x.type.shape[-1]))
        count = num_key_value_heads if num_key_value_heads and name != "query_dense" else num_heads
        projected = _project(call, name, x, x.type.shape[-1:], (count, size), factor)
        return shapes.repeat(builder, projected, 2, num_heads // count)

    queries, keys = heads("query_dense", query, key_dim, key_dim**-0.5), heads("key_dense", key, key_dim)
    weights = _weigh(call, einsum(builder, "bqhd,bkhd->bhqk", [queries, keys]), use_causal_mask)
    mixed = einsum(builder, "bhqk,bkhd->bqhd", [weights, heads("value_dense", value, value_dim)])
    mixed = shapes.reshape(builder, mixed, (batch, *positions, -1))
    y = _project(call, "output_dense", mixed, (num_heads, value_dim), integers(output_shape or features))
    if return_attention_scores:
        return [y, builder.reshape(weights, (batch, num_heads, *positions, *key.type.shape[1:-1]))]
    return y


def _attention(
    call: Call,
    inputs: list[Value],
    score_mode: str = "dot",
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
    causal: bool = False,
) -> Value | list[Value]:
    """Luong's attention and, for AdditiveAttention, Bahdanau's."""
    builder, (query, value, key, *_) = call.builder, [*inputs, inputs[1]]
    call.expect(score_mode in ("dot", "concat"), f"score_mode={score_mode!r}")
    additive = call.layer.kind == "AdditiveAttention"
    scale = call.optional("scale", *(query.type.shape[-1:] if additive else ()))

    def scaled(x: Value) -> Value:
        return x if scale is None else call.apply("mul", x, scale)

    if additive or score_mode == "concat":
        pairs = call.apply("add", shapes.expand_dims(builder, query, -2), shapes.expand_dims(builder, key, -3))
        terms = scaled(call.apply("tanh", pairs)) if additive else call.apply("tanh", scaled(pairs))
        scores = reductions.reduce(builder, terms, "sum", [-1])
        scores = scores if additive else call.apply("mul", scores, call.weight("concat_score_weight"))
    else:
        scores = scaled(linear.matmul(builder, query, shapes.move_axis(builder, key, -1, -2)))
    weights = _weigh(call, scores, use_causal_mask or causal)
    y = linear.matmul(builder, weights, value)
    return [y, weights] if return_attention_scores else y


LAYERS: dict[str, Rule] = {
    "MultiHeadAttention": _multi_head,
    "GroupedQueryAttention": _multi_head,
    "Attention": _attention,
    "AdditiveAttention": _attention,
}

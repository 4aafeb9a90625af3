"""Lowers ONNX's normalizations."""

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.frontends.lowering import normalization, reductions, shapes
from tinycc.frontends.onnx.layer import Layer, Lowering
from tinycc.frontends.onnx.operators.windows import channels_last

EPSILON = 1e-5
LEAST_NORM = float(np.finfo(np.float32).tiny)
"""It stands for a norm of zero, so that zeros stay zeros."""


def _per_channel(layer: Layer, index: int) -> Value:
    return shapes.reshape(layer.builder, layer.input(index), (-1, *[1] * (len(layer.shape()) - 2)))


def _batch_norm(layer: Layer) -> Value:
    layer.discard("momentum", "is_test")
    layer.only("spatial", 1)
    layer.only("training_mode", 0)
    require(len(layer.output_names) == 1, "it is in training mode, so export the model for inference")
    builder, x, epsilon = layer.builder, layer.input(), layer.real("epsilon", EPSILON)
    scale, offset, mean, variance = parameters = [_per_channel(layer, index) for index in (1, 2, 3, 4)]
    if all(value.is_constant for value in parameters):
        return normalization.batch_norm(builder, x, mean.array, variance.array, epsilon, scale.array, offset.array)
    # tf2onnx writes a layer normalization like this, with the statistics that it has just computed.
    emit = builder.elementwise
    factor = emit("mul", emit("rsqrt", emit("add", variance, epsilon)), scale)
    return normalization.affine(builder, emit("sub", x, mean), factor, offset)


def _instance_norm(layer: Layer) -> Value:
    x, affine = layer.input(), (_per_channel(layer, 1), _per_channel(layer, 2))
    return normalization.layer_norm(layer.builder, x, range(2, x.type.rank), layer.real("epsilon", EPSILON), *affine)


def _group_norm(layer: Layer) -> Value:
    layer.discard("stash_type")
    builder, x, groups = layer.builder, layer.input(), layer.integer("num_groups")
    # Before opset 21 there is a scale for each group, not for each channel.
    affine = (_per_channel(layer, 1), _per_channel(layer, 2))
    scale, offset = (shapes.repeat(builder, part, 0, x.type.shape[1] // part.type.shape[0]) for part in affine)
    return normalization.group_norm(builder, x, 1, groups, layer.real("epsilon", EPSILON), scale, offset)


def _trailing_norm(layer: Layer, centres: bool) -> Value:
    layer.discard("stash_type")
    builder, x = layer.builder, layer.input()
    normalize = normalization.layer_norm if centres else normalization.rms_norm
    x = normalize(builder, x, range(layer.axis(x.type.rank, -1), x.type.rank), layer.real("epsilon", EPSILON))
    return normalization.affine(builder, x, layer.input(1), layer.optional(2))


def unit_length(builder: Builder, x: Value, axis: int, order: int) -> Value:
    """`x` over its L1 or L2 norm along an axis."""
    require(order in (1, 2), f"p={order} is not supported")
    if order == 2:
        return normalization.l2_norm(builder, x, [axis], LEAST_NORM)
    total = reductions.reduce(builder, builder.elementwise("abs", x), "sum", [axis], keep_axes=True)
    return builder.elementwise("div", x, builder.elementwise("maximum", total, LEAST_NORM))


def _lp_norm(layer: Layer) -> Value:
    return unit_length(layer.builder, layer.input(), layer.integer("axis", -1), layer.integer("p", 2))


def _local_response_norm(layer: Layer) -> Value:
    builder, size = layer.builder, layer.integer("size")
    factors = layer.real("bias", 1.0), layer.real("alpha", 1e-4) / size, layer.real("beta", 0.75)
    return channels_last(
        builder, layer.input(), lambda x: normalization.local_response_norm(builder, x, size, *factors)
    )


LOWERINGS: dict[str, Lowering] = {
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": lambda layer: _trailing_norm(layer, centres=True),
    "LpNormalization": _lp_norm,
    "LRN": _local_response_norm,
    "RMSNormalization": lambda layer: _trailing_norm(layer, centres=False),
}

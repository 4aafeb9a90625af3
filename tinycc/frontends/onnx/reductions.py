"""Lowers ONNX's reductions, softmaxes and normalizations."""

from typing import Literal

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType
from tinycc.frontends.lowering import normalization, reductions, shapes, windows
from tinycc.frontends.lowering.reductions import ReduceKind
from tinycc.frontends.onnx.layer import Layer, Lowering

EPSILON = 1e-5


def _axes(layer: Layer) -> list[int]:
    keeps_all = layer.integer("noop_with_empty_axes", 0)
    return layer.integers("axes", [], index=1) or list(range(0 if keeps_all else layer.input().type.rank))


def _reduction(kind: ReduceKind, before: str = "", after: str = "") -> Lowering:
    """A reduction between two elementwise functions."""

    def lower(layer: Layer) -> Value:
        builder, x, axes, keeps_axes = layer.builder, layer.input(), _axes(layer), bool(layer.integer("keepdims", 1))
        x = builder.elementwise(before, x) if before else x
        x = reductions.reduce(builder, x, kind, axes, keeps_axes) if axes else x
        return builder.elementwise(after, x) if after else x

    return lower


def _log_sum_exp(layer: Layer) -> Value:
    builder, x, axes = layer.builder, layer.input(), _axes(layer)
    peak = reductions.reduce(builder, x, "max", axes, keep_axes=True)
    powers = builder.elementwise("exp", builder.elementwise("sub", x, peak))
    total = builder.elementwise("log", reductions.reduce(builder, powers, "sum", axes, keep_axes=True))
    return shapes.squeeze(
        builder, builder.elementwise("add", total, peak), [] if layer.integer("keepdims", 1) else axes
    )


def global_pool(kind: ReduceKind) -> Lowering:
    return lambda layer: reductions.reduce(layer.builder, layer.input(), kind, range(2, layer.input().type.rank), True)


def _arg_reduce(layer: Layer, kind: Literal["max", "min"]) -> Value:
    builder, x = layer.builder, layer.input()
    axis, from_last = layer.axis(x.type.rank, 0), layer.integer("select_last_index", 0)
    x = shapes.index_axis(builder, x, axis, slice(None, None, -1)) if from_last else x
    position = reductions.arg_reduce(builder, x, kind, axis, bool(layer.integer("keepdims", 1)), DType.INT64)
    return builder.elementwise("sub", x.type.shape[axis] - 1, position) if from_last else position


def softmax(layer: Layer, log: bool = False) -> Value:
    x, flattens = layer.input(), layer.opset < 13
    axis = layer.axis(x.type.rank, 1 if flattens else -1)
    return reductions.softmax(layer.builder, x, range(axis, x.type.rank) if flattens else [axis], log)


def _per_channel(layer: Layer, index: int) -> Value:
    return shapes.reshape(layer.builder, layer.input(index), (-1, *[1] * (layer.input().type.rank - 2)))


def _batch_norm(layer: Layer) -> Value:
    layer.discard("momentum", "is_test")
    layer.only("spatial", 1)
    layer.only("training_mode", 0)
    require(layer.output_count == 1, "it is in training mode, so export the model for inference")
    statistics = [_per_channel(layer, index) for index in (1, 2, 3, 4)]
    require(all(value.is_constant for value in statistics), "its statistics must be constant")
    scale, offset, mean, variance = (value.array for value in statistics)
    epsilon = layer.real("epsilon", EPSILON)
    return normalization.batch_norm(layer.builder, layer.input(), mean, variance, epsilon, scale, offset)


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
    return normalization.affine(builder, x, layer.input(1), layer.input(2) if layer.has(2) else None)


def _lp_norm(layer: Layer) -> Value:
    builder, x, least = layer.builder, layer.input(), float(np.finfo(np.float32).tiny)
    axes, order = [layer.axis(x.type.rank, -1)], layer.integer("p", 2)
    require(order in (1, 2), f"p={order} is not supported")
    if order == 2:
        return normalization.l2_norm(builder, x, axes, least)
    total = reductions.reduce(builder, builder.elementwise("abs", x), "sum", axes, keep_axes=True)
    return builder.elementwise("div", x, builder.elementwise("maximum", total, least))


def _local_response_norm(layer: Layer) -> Value:
    builder, x, size = layer.builder, layer.input(), layer.integer("size")
    emit, channels = builder.elementwise, x.type.shape[1]
    squares = shapes.reshape(builder, emit("square", shapes.move_axis(builder, x, 1, -1)), (1, -1, channels, 1))
    padded = shapes.pad_or_crop(builder, squares, [(0, 0), (0, 0), ((size - 1) // 2, size // 2), (0, 0)])
    means = windows.pool(builder, padded, "average", (1, size))
    means = shapes.move_axis(builder, builder.reshape(means, (x.type.shape[0], *x.type.shape[2:], channels)), -1, 1)
    total = emit("add", emit("mul", means, layer.real("alpha", 1e-4)), layer.real("bias", 1.0))
    return emit("mul", x, emit("pow", total, -layer.real("beta", 0.75)))


LOWERINGS: dict[str, Lowering] = {
    "ArgMax": lambda layer: _arg_reduce(layer, "max"),
    "ArgMin": lambda layer: _arg_reduce(layer, "min"),
    "BatchNormalization": _batch_norm,
    "GlobalAveragePool": global_pool("mean"),
    "GlobalMaxPool": global_pool("max"),
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": lambda layer: _trailing_norm(layer, centres=True),
    "LogSoftmax": lambda layer: softmax(layer, log=True),
    "LpNormalization": _lp_norm,
    "LRN": _local_response_norm,
    "ReduceL1": _reduction("sum", before="abs"),
    "ReduceL2": _reduction("sum", before="square", after="sqrt"),
    "ReduceLogSum": _reduction("sum", after="log"),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": _reduction("max"),
    "ReduceMean": _reduction("mean"),
    "ReduceMin": _reduction("min"),
    "ReduceProd": _reduction("prod"),
    "ReduceSum": _reduction("sum"),
    "ReduceSumSquare": _reduction("sum", before="square"),
    "RMSNormalization": lambda layer: _trailing_norm(layer, centres=False),
    "Softmax": softmax,
}

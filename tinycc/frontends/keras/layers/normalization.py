"""Normalization and rescaling layers."""

from typing import Any

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.types import Array
from tinycc.frontends.keras.call import EPSILON, Call, Integers, Rule, integer, integers
from tinycc.frontends.lowering import normalization
from tinycc.frontends.lowering.shapes import normalize_axes

UNIT_LEAST_SQUARE = {2: 1e-12, 3: 1e-24}
"""By Keras's version."""


def _along(call: Call, x: Value, axis: Integers, *names: str) -> list[Any]:
    """Those weights, which span the given axes, shaped to broadcast against `x`; `None` for any that is off."""
    return [_spread(call.layer.weights[name], x, axis) if name in call.layer.variables else None for name in names]


def _spread(array: Array, x: Value, axis: Integers) -> Array:
    axes = normalize_axes(integers(axis), x.type.rank)
    shape = [length if index in axes else 1 for index, length in enumerate(x.type.shape)]
    return array.reshape(shape[min(axes, default=len(shape)) :])


def _batch(call: Call, x: Value, axis: Integers, epsilon: float) -> Value:
    mean, variance, scale, offset = _along(call, x, axis, "moving_mean", "moving_variance", "gamma", "beta")
    return normalization.batch_norm(call.builder, call.cast(x), mean, variance, float(epsilon), scale, offset)


def _layer(call: Call, x: Value, axis: Integers, epsilon: float) -> Value:
    scale, offset = _along(call, x, axis, "gamma", "beta")
    return normalization.layer_norm(call.builder, x, integers(axis), float(epsilon), scale, offset)


def _group(call: Call, x: Value, groups: int, axis: int, epsilon: float) -> Value:
    count = x.type.shape[axis] if groups == -1 else integer(groups)
    scale, offset = _along(call, x, axis, "gamma", "beta")
    return normalization.group_norm(call.builder, x, axis, count, float(epsilon), scale, offset)


def _rms(call: Call, x: Value, axis: Integers, epsilon: float) -> Value:
    normalized = normalization.rms_norm(call.builder, x, integers(axis), float(epsilon))
    return call.apply("mul", normalized, *_along(call, x, axis, "gamma"))


def _unit(call: Call, x: Value, axis: Integers) -> Value:
    return normalization.l2_norm(call.builder, x, integers(axis), UNIT_LEAST_SQUARE[call.layer.version])


def _l2(call: Call, x: Value, axis: Integers | None = None, epsilon: float = 1e-12) -> Value:
    return normalization.l2_norm(call.builder, x, range(x.type.rank) if axis is None else integers(axis), epsilon)


def _normalize(call: Call, x: Value, axis: Integers = -1, order: int = 2, epsilon: float | None = None) -> Value:
    call.expect(order == 2, f"order={order}")
    return _l2(call, x, axis, call.least_square if epsilon is None else epsilon**2)


def _standardize(
    call: Call, x: Value, axis: Integers | None, mean: Any = None, variance: Any = None, invert: bool = False
) -> Value:
    axis = [] if axis is None else axis
    if call.layer.variables:
        mean, variance = _along(call, x, axis, "mean", "variance")
    else:
        given = np.asarray(mean, np.float32), np.asarray(variance, np.float32)
        mean, variance = (array.reshape(()) if array.size == 1 else _spread(array, x, axis) for array in given)
    deviation = np.maximum(np.sqrt(variance), EPSILON)
    if invert:
        return normalization.affine(call.builder, call.cast(x), deviation, mean)
    return call.apply("mul", call.apply("sub", call.cast(x), mean), 1 / deviation)


def _rescaling(call: Call, x: Value, scale: Any, offset: Any = 0.0) -> Value:
    scale, offset = np.asarray(scale, np.float32), np.asarray(offset, np.float32)
    return normalization.affine(call.builder, call.cast(x), scale, offset if offset.any() else None)


LAYERS: dict[str, Rule] = {
    "BatchNormalization": _batch,
    "SyncBatchNormalization": _batch,
    "LayerNormalization": _layer,
    "GroupNormalization": _group,
    "RMSNormalization": _rms,
    "UnitNormalization": _unit,
    "Normalization": _standardize,
    "Rescaling": _rescaling,
    "ops.Normalize": _normalize,
    "tf.math.l2_normalize": _l2,
}

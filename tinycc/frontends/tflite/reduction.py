"""Pools, reductions and softmax."""

from typing import Literal

from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Pool, Reduce, Softmax
from tinycc.frontends.tflite.contraction import window_of
from tinycc.frontends.tflite.layer import Layer, Lowering, axis_of


def _pool(layer: Layer, kind: Literal["max", "average"]) -> Value:
    x = layer.input()
    window = window_of(layer, x.type.shape, (layer.option("filter_height"), layer.option("filter_width")))
    return layer.apply(Pool(kind, window, layer.clamp()), x)


def _reduce(layer: Layer, kind: Literal["mean", "sum", "max", "min", "prod"]) -> Value:
    x = layer.input()
    axes = tuple(sorted({axis_of(axis, x.type.rank) for axis in layer.ints(1)}))
    result = layer.apply(Reduce(kind, axes), x)
    if layer.option("keep_dims"):
        return result
    return layer.builder.reshape(result, tuple(length for axis, length in enumerate(x.type.shape) if axis not in axes))


LOWERINGS: dict[str, Lowering] = {
    "AVERAGE_POOL_2D": lambda layer: _pool(layer, "average"),
    "MAX_POOL_2D": lambda layer: _pool(layer, "max"),
    "MEAN": lambda layer: _reduce(layer, "mean"),
    "SOFTMAX": lambda layer: layer.apply(Softmax(layer.option("beta")), layer.input()),
}

"""Operators that move elements."""

import math

from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Concat, Pad
from tinycc.frontends.tflite.layer import Layer, Lowering, axis_of


def _reshape(layer: Layer) -> Value:
    x = layer.input()
    shape = layer.ints(1) if layer.has(1) else layer.option("new_shape")
    return layer.view(x, tuple(x.type.size // -math.prod(shape) if n == -1 else n for n in shape))


def _expand_dims(layer: Layer) -> Value:
    x = layer.input()
    axis = axis_of(layer.scalar(1), x.type.rank + 1)
    return layer.view(x, (*x.type.shape[:axis], 1, *x.type.shape[axis:]))


def _pad(layer: Layer) -> Value:
    x, widths = layer.input(), layer.ints(1)
    return layer.apply(Pad(tuple(zip(widths[::2], widths[1::2], strict=True)), x.type.zero_point), x)


LOWERINGS: dict[str, Lowering] = {
    "CONCATENATION": lambda layer: layer.apply(
        Concat(axis_of(layer.option("axis"), layer.input().type.rank)), *layer.inputs()
    ),
    "EXPAND_DIMS": _expand_dims,
    "PAD": _pad,
    "RESHAPE": _reshape,
}

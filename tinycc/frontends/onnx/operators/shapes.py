"""Lowers the ONNX operators that make constants, read shapes or change them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Broadcast
from tinycc.compiler.operators.base import require
from tinycc.compiler.operators.elementwise import broadcast_shapes
from tinycc.compiler.types import DType, TensorType
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import shapes
from tinycc.frontends.onnx.layer import Layer, Lowering, Operand


def _reshaped(layer: Layer, reshape: Callable[[Value], Value]) -> Operand:
    """A dequantized constant keeps its int8 form, unless that has a scale for each channel."""
    moved, stored = layer.move(reshape), layer.operand(0).stored
    if not stored or stored is not layer.weights(0, None):
        return moved
    return replace(moved, stored=layer.builder.reshape(stored, moved.value.type.shape))


def _with_shape(layer: Layer, shape: Sequence[int]) -> Operand:
    return _reshaped(layer, lambda x: shapes.reshape(layer.builder, x, shape))


def _constant(layer: Layer) -> Value | Operand:
    readers: dict[str, tuple[Callable[[str], object], type]] = {
        "value_int": (layer.integer, np.int64),
        "value_ints": (layer.integers, np.int64),
        "value_float": (layer.real, np.float32),
        "value_floats": (layer.reals, np.float32),
    }
    for name, (read, dtype) in readers.items():
        if name in layer.attributes:
            return Value.constant(np.asarray(read(name), dtype))
    return layer.tensor("value")


def _constant_of_shape(layer: Layer) -> Value:
    fill = layer.tensor("value").value.array if "value" in layer.attributes else np.zeros(1, np.float32)
    return layer.builder.apply(Broadcast(tuple(layer.integers("shape", index=0))), Value.constant(fill.reshape(())))


def _range(layer: Layer) -> Value:
    layer.discard("stash_type")  # It concerns only 16-bit floats.
    start, limit, step = (layer.array(index).item() for index in range(3))
    count = max(math.ceil((limit - start) / step), 0)
    verify_type(TensorType((count,), DType.INT64))
    return Value.constant((start + np.arange(count) * step).astype(layer.array(0).dtype))


def _shape(layer: Layer) -> Value:
    shape = layer.shape()
    return Value.constant(np.array(shape[layer.integer("start", 0) : layer.integer("end", len(shape))], np.int64))


def _reshape(layer: Layer) -> Operand:
    old, lengths = layer.shape(), layer.integers("shape", index=1)
    if not layer.flag("allowzero"):
        lengths = [length or old[axis] for axis, length in enumerate(lengths)]
    return _with_shape(layer, lengths)


def _flatten(layer: Layer) -> Operand:
    shape, axis = layer.shape(), layer.integer("axis", 1)
    require(abs(axis) <= len(shape), f"there is no axis {axis} among {len(shape)}")
    return _with_shape(layer, (math.prod(shape[:axis]), math.prod(shape[axis:])))


def _squeeze(layer: Layer) -> Operand:
    return _reshaped(layer, lambda x: shapes.squeeze(layer.builder, x, layer.integers("axes", [], index=1) or None))


def _unsqueeze(layer: Layer) -> Operand:
    return _reshaped(layer, lambda x: shapes.expand_dims(layer.builder, x, *layer.integers("axes", index=1)))


def _transpose(layer: Layer) -> Operand:
    x = layer.operand(0)
    permutation = layer.integers("perm", range(x.value.type.rank)[::-1])
    stored = x.stored and shapes.transpose(layer.builder, x.stored, permutation)
    return Operand(shapes.transpose(layer.builder, x.value, permutation), x.shifted, stored)


def _expand(layer: Layer) -> Operand:
    old = layer.shape()
    shape = broadcast_shapes(old, tuple(layer.integers("shape", index=1)))
    if math.prod(shape) == math.prod(old):
        return _with_shape(layer, shape)
    return layer.move(lambda x: layer.builder.apply(Broadcast(shape), x))


def _dropout(layer: Layer) -> Operand:
    layer.discard("ratio", "seed", "is_test")
    require(not layer.has(2) or not layer.array(2).any(), "it is in training mode, so export the model for inference")
    return layer.operand(0)


LOWERINGS: dict[str, Lowering] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Dropout": _dropout,
    "Expand": _expand,
    "Flatten": _flatten,
    "Identity": lambda layer: layer.operand(0),
    "Range": _range,
    "Reshape": _reshape,
    "Shape": _shape,
    "Size": lambda layer: Value.constant(np.array(math.prod(layer.shape()), np.int64)),
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}

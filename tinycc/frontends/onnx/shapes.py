"""Lowers the ONNX operators that make constants, read shapes or change them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Broadcast
from tinycc.compiler.operators.base import require
from tinycc.compiler.operators.elementwise import broadcast_shapes
from tinycc.compiler.types import DType, Shape, TensorType
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.lowering import shapes
from tinycc.frontends.onnx.layer import Layer, Lowering, Operand


def _shape_of(layer: Layer) -> Shape:
    return layer.operand(0).value.type.shape


def _reshaped(layer: Layer, shape: Sequence[int]) -> Operand:
    moved, stored = layer.move(lambda x: shapes.reshape(layer.builder, x, shape)), layer.operand(0).stored
    if stored and layer.weights(0, None) is stored:
        return replace(moved, stored=shapes.reshape(layer.builder, stored, shape))
    return moved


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
    start, limit, step = (layer.array(index).item() for index in range(3))
    count = max(math.ceil((limit - start) / step), 0)
    verify_type(TensorType((count,), DType.INT64))
    return Value.constant((start + np.arange(count) * step).astype(layer.array(0).dtype))


def _shape(layer: Layer) -> Value:
    shape = _shape_of(layer)
    return Value.constant(np.array(shape[layer.integer("start", 0) : layer.integer("end", len(shape))], np.int64))


def _reshape(layer: Layer) -> Operand:
    old, lengths = _shape_of(layer), layer.integers("shape", index=1)
    if not layer.integer("allowzero", 0):
        lengths = [length or old[axis] for axis, length in enumerate(lengths)]
    return _reshaped(layer, lengths)


def _flatten(layer: Layer) -> Operand:
    shape, axis = _shape_of(layer), layer.integer("axis", 1)
    require(abs(axis) <= len(shape), f"there is no axis {axis} among {len(shape)}")
    return _reshaped(layer, (math.prod(shape[:axis]), math.prod(shape[axis:])))


def _squeeze(layer: Layer) -> Operand:
    return layer.move(lambda x: shapes.squeeze(layer.builder, x, layer.integers("axes", [], index=1) or None))


def _unsqueeze(layer: Layer) -> Operand:
    return layer.move(lambda x: shapes.expand_dims(layer.builder, x, *layer.integers("axes", index=1)))


def _transpose(layer: Layer) -> Operand:
    x = layer.operand(0)
    permutation = layer.integers("perm", range(x.value.type.rank)[::-1])
    stored = x.stored and shapes.transpose(layer.builder, x.stored, permutation)
    return Operand(shapes.transpose(layer.builder, x.value, permutation), x.shifted, stored)


def _expand(layer: Layer) -> Operand:
    old = _shape_of(layer)
    shape = broadcast_shapes(old, tuple(layer.integers("shape", index=1)))
    if math.prod(shape) == math.prod(old):
        return _reshaped(layer, shape)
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
    "Size": lambda layer: Value.constant(np.array(math.prod(_shape_of(layer)), np.int64)),
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}

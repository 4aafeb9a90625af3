"""TensorFlow's lists, in which a recurrent layer with a dynamic batch keeps its steps.

A list is a tensor whose first axis runs over its items. A reserved one is *blank* until an item is set: the file need
not say what shape its items have, so they have no elements.
"""

import numpy as np

from tinycc.compiler import limits
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import TensorType
from tinycc.frontends.lowering import shapes
from tinycc.frontends.tflite.layer import Layer, Lowering

GET_ITEM, SET_ITEM = "CUSTOM:FlexTensorListGetItem", "CUSTOM:FlexTensorListSetItem"


def is_blank(items: Value) -> bool:
    return items.type.shape[1:] == (0,)


def zeros(builder: Builder, type: TensorType) -> Value:
    zero = Value.constant(np.array(type.zero_point, type.dtype.numpy), quant=type.quant)
    return shapes.broadcast(builder, zero, type.shape)


def _reserve(layer: Layer) -> Value:
    count = layer.scalar(1)
    require(count > 0, "its list is empty; export the model with a fixed sequence length")
    limits.check_limit("the length of a list", count, limits.LOOP_STEPS)
    return Value.constant(np.zeros((count, 0), np.float32))


def _items(layer: Layer) -> Value:
    items = layer.input()
    require(items.type.rank and not is_blank(items), "it reads a list that nothing has written")
    return items


def _set_item(layer: Layer) -> Value:
    items, position, item = layer.input(), layer.scalar(1), shapes.expand_dims(layer.builder, layer.input(2), 0)
    require(items.type.rank and 0 <= position < items.type.shape[0], f"its list has no item {position}")
    type = item.type.with_shape((items.type.shape[0], *item.type.shape[1:]))
    require(is_blank(items) or items.type == type, "the items of its list differ in shape")
    items = zeros(layer.builder, type) if is_blank(items) else items
    return shapes.paste(layer.builder, items, item, [position] + [0] * (type.rank - 1))


LOWERINGS: dict[str, Lowering] = {
    GET_ITEM: lambda layer: shapes.index_axis(layer.builder, _items(layer), 0, layer.scalar(1)),
    SET_ITEM: _set_item,
    "CUSTOM:FlexTensorListFromTensor": _items,
    "CUSTOM:FlexTensorListReserve": _reserve,
    "CUSTOM:FlexTensorListStack": _items,
}

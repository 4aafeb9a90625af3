"""Operations that join, cut and rearrange whole tensors, batch axis included."""

from itertools import pairwise
from typing import Any

import numpy as np

from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Gather, Pad
from tinycc.compiler.operators.base import require
from tinycc.frontends.keras.call import Call, Integers, element_type, integer, integers, known
from tinycc.frontends.keras.layers.operations import by_name, operands, optional_axes
from tinycc.frontends.keras.model import as_list
from tinycc.frontends.lowering import shapes


def _concatenate(call: Call, inputs: list[Any], axis: int = 0) -> Value:
    return shapes.concat(call.builder, operands(call, *as_list(inputs)), integer(axis))


def _stack(call: Call, inputs: list[Any], axis: int = 0) -> Value:
    return shapes.stack(call.builder, operands(call, *as_list(inputs)), integer(axis))


def _split(call: Call, x: Value, sizes: Any = None, indices_or_sections: Any = None, axis: int = 0) -> list[Value]:
    if isinstance(indices_or_sections, list):
        ends = pairwise([None, *integers(indices_or_sections), None])
        return [shapes.index_axis(call.builder, x, integer(axis), slice(start, end)) for start, end in ends]
    sizes = indices_or_sections if sizes is None else known(sizes)
    return shapes.split(call.builder, x, integer(axis), integers(sizes) if isinstance(sizes, list) else integer(sizes))


def _squeeze(call: Call, x: Value, axis: Integers | None = None) -> Value:
    return shapes.squeeze(call.builder, x, optional_axes(axis))


def _unstack(call: Call, x: Value, num: int | None = None, axis: int = 0) -> list[Value]:
    require(num in (None, x.type.shape[axis]), f"{x.type} does not have {num} slices")
    return shapes.unstack(call.builder, x, integer(axis))


def _transpose(call: Call, x: Value, axes: list[int] | None = None) -> Value:
    return shapes.transpose(call.builder, x, optional_axes(axes) or range(x.type.rank)[::-1])


def _swap_axes(call: Call, x: Value, axis1: int, axis2: int) -> Value:
    order = list(range(x.type.rank))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return shapes.transpose(call.builder, x, order)


def _get_item(call: Call, x: Value, key: Any) -> Value:
    def index(item: Any) -> shapes.Index:
        if isinstance(item, dict):
            return slice(*(None if item[end] is None else integer(item[end]) for end in ("start", "stop", "step")))
        return item if item is None or item is ... else integer(item)

    return shapes.index(call.builder, x, [index(item) for item in as_list(key)])


def _flip(call: Call, x: Value, axis: Integers | None = None) -> Value:
    axes = shapes.normalize_axes(range(x.type.rank) if axis is None else integers(axis), x.type.rank)
    return shapes.index(call.builder, x, [slice(None, None, -1 if a in axes else 1) for a in range(x.type.rank)])


def _take(call: Call, x: Any, indices: Any, axis: int | None = None) -> Value:
    (x,), (indices,) = operands(call, x), operands(call, indices)
    if axis is None and call.layer.version == 3:
        x = shapes.reshape(call.builder, x, [-1])
    return call.builder.apply(Gather(shapes.normalize_axis(integer(axis or 0), x.type.rank)), x, indices)


def _tile(call: Call, x: Value, repeats: Integers) -> Value:
    counts = integers(repeats)
    return shapes.tile(call.builder, x, (1,) * (x.type.rank - len(counts)) + counts)


def _pad(call: Call, x: Value, constant_values: Any = None, *, pad_width: Any, mode: str = "constant") -> Value:
    modes: dict[str, Any] = {name: name for name in ("constant", "reflect", "symmetric")}
    pads = tuple((before, after) for before, after in (integers(pair, 2) for pair in known(pad_width)))
    return call.builder.apply(Pad(pads, float(known(constant_values) or 0), modes[mode.lower()]), x)


def _shape(call: Call, x: Value, out_type: str | None = None) -> Value:
    return Value.constant(np.array(x.type.shape, element_type(out_type or "int32").numpy))


def _slice(call: Call, x: Value, begin: list[int], shape: list[int]) -> Value:
    runs = zip(integers(begin), integers(shape), strict=True)
    return shapes.index(call.builder, x, [slice(start, None if size == -1 else start + size) for start, size in runs])


def _move_axis(call: Call, x: Value, source: int, destination: int) -> Value:
    return shapes.move_axis(call.builder, x, integer(source), integer(destination))


LAYERS = by_name(
    {
        "Concatenate ops.Concatenate tf.concat": _concatenate,
        "ops.Stack tf.stack": _stack,
        "ops.Split tf.split": _split,
        "ops.Unstack tf.unstack": _unstack,
        "ops.Transpose tf.compat.v1.transpose": _transpose,
        "ops.Swapaxes": _swap_axes,
        "ops.GetItem tf.__operators__.getitem": _get_item,
        "ops.Flip tf.reverse": _flip,
        "ops.Take tf.compat.v1.gather": _take,
        "ops.Tile tf.tile": _tile,
        "ops.Pad tf.compat.v1.pad": _pad,
        "tf.compat.v1.shape": _shape,
        "ops.Reshape tf.reshape": lambda call, x, shape: shapes.reshape(call.builder, x, integers(shape)),
        "ops.ExpandDims tf.expand_dims": lambda call, x, axis: shapes.expand_dims(call.builder, x, *integers(axis)),
        "ops.Squeeze tf.compat.v1.squeeze": _squeeze,
        "ops.Repeat tf.repeat": lambda call, x, repeats, axis: shapes.repeat(call.builder, x, axis, integer(repeats)),
        "ops.BroadcastTo tf.broadcast_to": lambda call, x, shape: shapes.broadcast(call.builder, x, integers(shape)),
        "ops.Slice tf.slice": _slice,
        "ops.Moveaxis": _move_axis,
    }
)

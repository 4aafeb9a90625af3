"""Lowers the ONNX operators that take indices."""

from tinycc.compiler.graph import Value
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType
from tinycc.frontends.lowering import indexing, shapes
from tinycc.frontends.onnx.layer import Layer, Lowering, Operand, cast


def _gather(layer: Layer) -> Operand:
    axis = layer.axis(len(layer.shape()), 0)
    return layer.move(lambda x: indexing.take(layer.builder, x, axis, layer.input(1)))


def _element_indices(layer: Layer) -> list[Value]:
    """Input 1 gives the index along one axis. Along the others, each element keeps its own."""
    given, rank = layer.input(1), len(layer.shape())
    require(given.type.rank == rank, f"its indices must have {rank} dimensions")
    indices = indexing.own_indices(given.type.shape)
    indices[layer.axis(rank, 0)] = given
    return indices


def _tuple_indices(layer: Layer, batch_axes: int = 0) -> list[Value]:
    """The last axis of input 1 holds tuples of indices, which apply to the axes after those of the batch."""
    given = layer.input(1)
    require(0 <= batch_axes < given.type.rank, f"its indices have no {batch_axes} batch dimensions")
    return [*indexing.own_indices(given.type.shape[:-1])[:batch_axes], *shapes.unstack(layer.builder, given, -1)]


def _gather_elements(layer: Layer) -> Operand:
    return layer.move(lambda x: indexing.gather(layer.builder, x, _element_indices(layer)))


def _gather_nd(layer: Layer) -> Operand:
    indices = _tuple_indices(layer, layer.integer("batch_dims", 0))
    return layer.move(lambda x: indexing.gather(layer.builder, x, indices))


def _scatter(layer: Layer, indices: list[Value]) -> Value:
    """What PyTorch writes for `x[a:b] = y`."""
    layer.choice("reduction", "none")
    require(layer.input(1).is_constant, "its indices depend on the data")
    return indexing.scatter(layer.builder, layer.input(), indices, layer.input(2))


def _one_hot(layer: Layer) -> Value:
    builder, indices, depth = layer.builder, layer.input(), layer.whole_number(1)
    indices = indices if indices.type.dtype == DType.INT32 else cast(builder, indices, DType.INT64)
    axis, (off, on) = layer.axis(indices.type.rank + 1, -1), map(Value.constant, layer.array(2))
    is_hot = indexing.is_class(builder, indices, depth, axis)
    if layer.opset >= 11:
        is_hot = builder.elementwise("logical_or", is_hot, indexing.is_class(builder, indices, depth, axis, -depth))
    return builder.elementwise("select", is_hot, on, off)


LOWERINGS: dict[str, Lowering] = {
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "OneHot": _one_hot,
    "ScatterElements": lambda layer: _scatter(layer, _element_indices(layer)),
    "ScatterND": lambda layer: _scatter(layer, _tuple_indices(layer)),
}

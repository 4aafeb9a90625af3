"""Makes the firmware's pushing of rows the first layer of a network.

A channels-first input, such as NCHW, is pushed as a sensor delivers it: line by line, with each pixel's channels side
by side. Such a model starts by transposing its input to just that order, so the transpose is left out.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import Conv, Elementwise, Lookup, Pool, Reshape, Transpose
from tinycc.compiler.operators.base import row_axis, row_count
from tinycc.compiler.types import Shape
from tinycc.errors import TinyccError

MOST_COLOURS = 4


class StreamedInput(NamedTuple):
    pushed: Value
    nodes: list[Node]
    """Those that are left to do once `pushed` is there."""
    channels_last_graph: Graph | None = None
    """The same function with the input's transpose done first, if it has one."""


def stream_first_input(graph: Graph) -> StreamedInput:
    if not graph.inputs:
        raise TinyccError("the model has no input to stream; leave out --stream-input")
    image = graph.inputs[0]
    if way := _way_to_channels_last(graph, image):
        pushed, nodes = _without_transpose(way)
        nodes += [node for node in graph.nodes if node not in way]
        return StreamedInput(pushed, nodes, replace(graph, nodes=_pushing(image, pushed) + nodes))
    if has_planes(image.type.shape) and not _is_read_as_image(graph, image):
        raise TinyccError(
            f"the input, {image.type}, is colour planes that the model reads one by one, so it cannot be streamed by "
            "lines; export the model with its channels last, or leave out --stream-input"
        )
    return StreamedInput(image, graph.nodes)


def _pushing(image: Value, pushed: Value) -> list[Node]:
    """What the firmware does by giving each pixel's channels side by side."""
    builder, channels = Builder(), row_count(image.type.shape)
    planes = builder.reshape(image, (channels, image.type.size // channels))
    builder.add(Node(Reshape(pushed.type.shape), (builder.apply(Transpose((1, 0)), planes),), (pushed,)))
    return builder.graph.nodes


def has_planes(shape: Shape) -> bool:
    return len(shape) == 4 and row_axis(shape) == 1 and shape[1] <= MOST_COLOURS < min(shape[2:])


def _is_read_as_image(graph: Graph, value: Value) -> bool:
    """Windows slide over images whose channels are last, so what they read is a few lines and no planes."""
    alike = {value}
    for node in (node for node in graph.nodes if not alike.isdisjoint(node.inputs)):
        if isinstance(node.op, Conv | Pool):
            return True
        if isinstance(node.op, Elementwise | Lookup) and node.output.type.shape == value.type.shape:
            alike.add(node.output)
    return False


def _way_to_channels_last(graph: Graph, value: Value) -> list[Node] | None:
    """The nodes up to a transpose that puts the value's first axis last, if nothing else reads it on the way."""
    way, consumers = [], graph.consumers()
    while value not in graph.results:
        readers = list(dict.fromkeys(consumers[value]))
        if len(readers) != 1:
            break
        node = readers[0]
        way.append(node)
        if isinstance(node.op, Transpose):
            long_axes = [axis for axis in node.op.permutation if value.type.shape[axis] > 1]
            first, *others = sorted(long_axes) or [0]
            return way if others and long_axes == [*others, first] and node.op.permutation[-1] == first else None
        is_pointwise = isinstance(node.op, Elementwise | Lookup | Reshape)
        has_one_operand = all(x is value or x.is_constant for x in node.inputs)
        if not (is_pointwise and has_one_operand and _squeezed(node.output) == _squeezed(value)):
            break
        value = node.output
    return None


def _without_transpose(way: list[Node]) -> tuple[Value, list[Node]]:
    """The nodes before the transpose, made to work on its result's shape. Returns their input too."""
    result, nodes = way[-1].output, list[Node]()
    for node in reversed(way):
        source = next(x for x in node.inputs if not x.is_constant)
        only_moves = isinstance(node.op, Reshape | Transpose)
        if only_moves and source.type.same_elements(node.output.type):
            continue
        op = Reshape(result.type.shape) if only_moves else node.op  # It gives the same integers another scale.
        source = Value(source.name, source.type.with_shape(result.type.shape))
        operands = [_moved_constant(x, node, result.type.shape) if x.is_constant else source for x in node.inputs]
        nodes.insert(0, replace(node, op=op, inputs=tuple(operands), outputs=(result,)))
        result = source
    return result, nodes


def _moved_constant(constant: Value, node: Node, shape: Shape) -> Value:
    """An operand such as a mean for each channel, with its axes where they lie in `shape`."""
    if isinstance(node.op, Lookup):
        return constant
    old_shape = node.output.type.shape
    array = constant.array.reshape((1,) * (len(old_shape) - constant.type.rank) + constant.type.shape)
    array = np.moveaxis(array.squeeze(_short_axes(old_shape)), 0, -1)
    array = np.ascontiguousarray(np.expand_dims(array, _short_axes(shape)))
    return replace(constant, type=constant.type.with_shape(array.shape), data=array)


def _short_axes(shape: Shape) -> tuple[int, ...]:
    return tuple(axis for axis, length in enumerate(shape) if length == 1)


def _squeezed(value: Value) -> list[int]:
    return [length for length in value.type.shape if length > 1]

"""Turns a graph into a network: decides which values share bytes, and adds the copies that remain."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate

from tinycc.codegen.schedule.layers import WHOLE, Candidates, Layer, Network, Operand, Tensor
from tinycc.codegen.schedule.streamed_input import stream_first_input
from tinycc.compiler.graph import Graph, Node, State, Value
from tinycc.compiler.operators import Broadcast, Concat, Operator, Reshape, Slice
from tinycc.compiler.operators.base import split_at_axis


def lower(
    graph: Graph,
    candidates: Callable[[Node], Candidates],
    alignment: int,
    stream_input: bool = False,
    keep_input: bool = False,
    faces_firmware: bool = False,
    views: bool = True,
) -> Network:
    """Without `views`, only a reshape shares its operand's bytes."""
    network = Network(graph, faces_firmware)
    tensors = network.tensors

    def add_layer(node: Node) -> None:
        ways = candidates(node)
        windows = zip(node.inputs, ways.banding.windows, strict=True)
        operands = [Operand(value, tensors.get(value), window or WHOLE) for value, window in windows]
        results = [tensors.setdefault(value, Tensor(value, alignment)) for value in node.outputs]
        network.layers.append(Layer(node, operands, results, ways))

    def copy(op: Operator, value: Value, tensor: Tensor | None = None) -> Value:
        result = Value(value.name, value.type)
        tensors[result] = tensor or Tensor(result, alignment)
        add_layer(Node(op, (value,), (result,)))
        return result

    tensors |= {value: Tensor(value, alignment) for value in graph.inputs}
    tensors |= {state.value: Tensor(state.value, alignment, is_state=True) for state in graph.states}
    nodes = graph.nodes
    if stream_input:
        pushed, nodes, network.channels_last_graph = stream_first_input(graph)
        tensors[pushed] = tensors[graph.inputs[0]] = Tensor(pushed, alignment)
        add_layer(Node(Broadcast(pushed.type.shape), (), (pushed,)))

    def off_the_inputs(value: Value) -> Value:
        is_input = value in tensors and any(tensors[x].root is tensors[value].root for x in graph.inputs)
        return copy(Broadcast(value.type.shape), value) if is_input else value

    in_place = _updates_in_place(replace(graph, nodes=nodes))
    for node in nodes:
        if faces_firmware and _extends_state(node, tensors):  # An input may not become part of the state.
            node = replace(node, inputs=tuple(map(off_the_inputs, node.inputs)))
        if not ((views or isinstance(node.op, Reshape)) and _make_view(node, tensors, alignment)):
            tensors |= {value: tensors[in_place[value].value] for value in node.outputs if value in in_place}
            add_layer(node)

    copied = {tensors[x.value]: x.update for x in graph.states if tensors.get(x.update) is not tensors[x.value]}
    overwritten = {state.root for state in copied}

    def detached(value: Value) -> Value:
        """The value, in the arena and where no state update can overwrite it."""
        is_safe = not value.is_constant and tensors[value].root not in overwritten
        return value if is_safe else copy(Broadcast(value.type.shape), value)

    def output(value: Value) -> Tensor:
        is_state = faces_firmware and not value.is_constant and tensors[value].root.is_state
        return tensors[copy(Broadcast(value.type.shape), value) if is_state else detached(value)]

    network.outputs = list(map(output, graph.outputs))
    shifted = {state for state, update in copied.items() if update in tensors and tensors[update].root is state.root}
    updates = {state: update if state in shifted else detached(update) for state, update in copied.items()}
    for state, update in updates.items():
        # Of all copies, only a reshape's may overlap its source.
        copy((Reshape if state in shifted else Broadcast)(update.type.shape), update, state)
    _find_lifetimes(network, [*network.outputs, *(network.inputs if keep_input else [])])
    return network


def _updates_in_place(graph: Graph) -> dict[Value, State]:
    """The results that can be written straight over their state, because nothing reads its old contents by then."""
    last_read: dict[Value, float] = dict.fromkeys(graph.results, math.inf)
    for index, node in reversed(list(enumerate(graph.nodes))):
        may_be_view = isinstance(node.op, Reshape | Slice | Concat)
        until = last_read.get(node.output, index) if may_be_view else index
        last_read |= {value: max(last_read.get(value, -1), until) for value in node.inputs}
    made_by = {value: (index, node) for index, node in enumerate(graph.nodes) for value in node.outputs}
    in_place = {}
    for state in graph.states:
        value = state.update
        while value in made_by and isinstance(made_by[value][1].op, Reshape):
            value = made_by[value][1].inputs[0]
        if value in made_by and made_by[value][0] > last_read.get(state.value, -1):
            in_place[value] = state
    return in_place


def _make_view(node: Node, tensors: dict[Value, Tensor], alignment: int) -> bool:
    """Give the result of a reshape, a contiguous slice or a concatenation its operands' own bytes, if possible."""
    if any(value.is_constant for value in node.inputs):
        return False
    op, sources, result = node.op, [tensors[value] for value in node.inputs], Tensor(node.output, alignment)
    if isinstance(op, Reshape):
        tensors[node.output] = sources[0]
        return True
    if isinstance(op, Slice):
        offset = _contiguous_offset(op, node.inputs[0])
        if offset is None or offset % result.alignment:
            return False
        result.parent, result.offset, sources[0].has_views = sources[0], offset, True
    elif isinstance(op, Concat) and split_at_axis(node.output.type.shape, op.axis)[0] == 1:
        offsets = [0, *accumulate(source.nbytes for source in sources[:-1])]
        if not _can_be_joined(sources) or any(offset % result.alignment for offset in offsets):
            return False
        for source, offset in zip(sources, offsets, strict=True):
            source.parent, source.offset = result, offset
        result.has_views, result.is_state = True, sources[0].is_state
    else:
        return False
    tensors[node.output] = result
    return True


def _extends_state(node: Node, tensors: dict[Value, Tensor]) -> bool:
    """Whether it is a concatenation that `_make_view` would put right behind a state."""
    if not isinstance(node.op, Concat) or any(value.is_constant for value in node.inputs):
        return False
    sources = [tensors[value] for value in node.inputs]
    is_contiguous = split_at_axis(node.output.type.shape, node.op.axis)[0] == 1
    return sources[0].is_state and is_contiguous and _can_be_joined(sources)


def _can_be_joined(sources: Sequence[Tensor]) -> bool:
    """A streaming layer's history takes the new rows right behind it. They then count as state, so they must be few."""
    first, *rest = sources
    if len(set(sources)) < len(sources) or any(x.parent for x in sources) or any(x.is_state for x in rest):
        return False
    return not first.is_state or sum(x.nbytes for x in rest) <= first.nbytes


def _contiguous_offset(op: Slice, source: Value) -> int | None:
    """The byte at which a slice starts, if its elements follow one another in the source."""
    offset, stride, run = 0, source.type.dtype.itemsize, source.type.dtype.itemsize
    for start, count, step, length in reversed(
        list(zip(op.starts, op.shape, op.steps, source.type.shape, strict=True))
    ):
        if count > 1 and step * stride != run:
            return None
        offset, stride, run = offset + start * stride, stride * length, run * count
    return offset


def _find_lifetimes(network: Network, kept: Sequence[Tensor]) -> None:
    given = {tensor.root for tensor in network.inputs}
    if network.layers and network.layers[0].receives_input and not network.inputs[0].parent:
        given.remove(network.inputs[0])
    written = set(given)
    for index, layer in enumerate(network.layers):
        for root in (tensor.root for tensor in layer.results):
            if root not in written:
                root.first = index
                written.add(root)
            root.last = index
        for operand in layer.operands:
            if operand.tensor:
                operand.tensor.root.last = index
    for tensor in kept:
        tensor.root.last = len(network.layers)

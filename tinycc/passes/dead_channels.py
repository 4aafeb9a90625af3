"""Removes the channels that are constant, or that nothing reads."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import Conv, Dense, Elementwise, Reshape, Slice
from tinycc.compiler.pass_manager import Pass
from tinycc.compiler.types import Array
from tinycc.passes.channel_ranges import Range, channel_ranges, is_channelwise
from tinycc.passes.matching import centred, groups, is_depthwise, is_padded, reshaped, take, with_data

KERNEL_CHANNELS = 4
"""The kernels are fastest on a multiple of this many channels."""
LEAST_EMPTY_BLOCKS = 0.15
ZEROS_IN_BLOCKS = 0.9
"""Weights are block-sparse if at least that share of their blocks is empty, and this share of their zeros is there."""


@dataclass(eq=False)
class Bundle:
    """Tensors whose last axes hold the same channels, over and over in the case of a flattened one.

    `readers` are the layers that mix those channels. A bundle is `fixed` if anything else depends on their number.
    """

    values: list[Value]
    readers: list[Node] = field(default_factory=list)
    fixed: bool = False

    @property
    def channels(self) -> int:
        return math.gcd(*map(_width, self.values))


def _width(value: Value) -> int:
    return value.type.shape[-1] if value.type.rank else 1


def _mixes_channels(node: Node) -> bool:
    return isinstance(node.op, Conv | Dense) and groups(node) == 1


def _carried(node: Node) -> list[Value] | None:
    """The operands whose channels are the result's, if the node treats channels one by one."""
    if isinstance(node.op, Elementwise):
        return [x for x in node.inputs if not x.is_constant and _width(x) == _width(node.output)]
    depthwise = isinstance(node.op, Conv) and is_depthwise(node)
    return [node.inputs[0]] if depthwise or is_channelwise(node) or isinstance(node.op, Reshape) else None


def find_bundles(graph: Graph) -> list[Bundle]:
    """The bundles that may lose channels, those nearest the outputs first."""
    bundles = {value: Bundle([value], fixed=True) for value in graph.sources}
    for node in graph.nodes:
        bundles |= {value: Bundle([value]) for value in node.outputs}
        bundles |= {value: Bundle([value], fixed=True) for value in node.inputs if value.is_constant}
        if _mixes_channels(node):
            bundles[node.inputs[0]].readers.append(node)
        elif carried := _carried(node):
            for value in carried:
                _merge(bundles, bundles[value], bundles[node.output])
        else:
            for value in (*node.inputs, *node.outputs):
                bundles[value].fixed = True
    ports = {bundles.get(value) for value in graph.results}
    backwards = dict.fromkeys(bundles[node.output] for node in reversed(graph.nodes))
    return [bundle for bundle in backwards if not bundle.fixed and bundle not in ports and bundle.channels > 1]


def _merge(bundles: dict[Value, Bundle], *pair: Bundle) -> None:
    smaller, larger = sorted(pair, key=lambda bundle: len(bundle.values))
    if smaller is not larger:
        larger.values += smaller.values
        larger.readers += smaller.readers
        larger.fixed |= smaller.fixed
        bundles.update(dict.fromkeys(smaller.values, larger))


def _is_block_sparse(reader: Node) -> bool:
    """Whether its zeros lie in aligned blocks of inputs, which removing single channels would break up."""
    zeros = centred(reader.inputs[1]).reshape(_width(reader.output), -1, KERNEL_CHANNELS) == 0
    zeros = zeros[~zeros.all(axis=(1, 2))][:, ~zeros.all(axis=(0, 2))]
    return bool(zeros.size and zeros.all(axis=2).mean() > max(LEAST_EMPTY_BLOCKS, ZEROS_IN_BLOCKS * zeros.mean()))


def _needed(bundle: Bundle, ranges: dict[Value, Range], kept: dict[Value, Array]) -> Array:
    """Which channels some reader gives weight to and cannot take as part of its bias."""
    needed = np.zeros(bundle.channels, bool)
    for reader in bundle.readers:
        x, weights, _ = reader.inputs
        rows = centred(weights)[kept.get(reader.output, slice(None))]
        foldable = ranges[x].is_constant & (not is_padded(reader) or ranges[x].low == x.type.zero_point)
        weighted = rows.reshape(-1, _width(x)).any(axis=0)
        needed |= (weighted & ~foldable).reshape(-1, len(needed)).any(axis=0)
        if needed.all():
            return needed
    multiple = KERNEL_CHANNELS if len(needed) % KERNEL_CHANNELS == 0 else 1
    if multiple > 1 and any(map(_is_block_sparse, bundle.readers)):
        needed = needed.reshape(-1, multiple).any(axis=1).repeat(multiple)
    spare = -needed.sum() % multiple if needed.any() else multiple
    needed[np.flatnonzero(~needed)[:spare]] = True
    return needed


def _without_inputs(node: Node, kept: Array, given: Range) -> tuple[Value, Value]:
    """A layer's weights and bias when only the `kept` input channels are left, and the constant ones are bias."""
    x, weights, bias = node.inputs
    folded = np.setdiff1d(np.flatnonzero(given.is_constant), kept)
    products = centred(take(weights, -1, folded)) @ (given.low[folded] - x.type.zero_point)
    sums = products.reshape(len(bias.array), -1).sum(axis=1)
    if not x.type.dtype.is_float:
        sums = sums.astype(np.int64)
    elif weights.type.quant:
        sums *= weights.type.quant.scales
    return take(weights, -1, kept), with_data(bias, bias.array + sums)


def _narrow(node: Node, kept: dict[Value, Array], ranges: dict[Value, Range], narrowed: dict[Value, Value]) -> Node:
    op, inputs = node.op, [narrowed.get(value, value) for value in node.inputs]
    if _mixes_channels(node) and (x := node.inputs[0]) in kept:
        inputs[1:] = _without_inputs(node, kept[x], ranges[x])
    if node.output in kept:
        channels = kept[node.output]
        if isinstance(op, Conv | Dense):
            inputs[1:] = [take(constant, 0, channels) for constant in inputs[1:]]
        elif isinstance(op, Elementwise):
            inputs = [take(x, -1, channels) if x.is_constant and _width(x) > 1 else x for x in inputs]
        elif isinstance(op, Reshape | Slice):
            op = replace(op, shape=narrowed[node.output].type.shape)
    return Node(op, tuple(inputs), tuple(narrowed.get(value, value) for value in node.outputs))


@dataclass(frozen=True)
class RemoveDeadChannels(Pass):
    """A channel goes if every layer that reads it gives it no weight, or it is proved constant and can join the bias.

    It goes from the layers that make it and from the depthwise layers, pools and sums that carry it. A number of
    channels that was a multiple of 4 stays one.
    """

    name = "remove-dead-channels"

    def run(self, graph: Graph) -> Graph:
        if not (bundles := find_bundles(graph)):
            return graph
        ranges = channel_ranges(graph)
        kept: dict[Value, Array] = {}
        for bundle in bundles:
            if not (needed := _needed(bundle, ranges, kept)).all():
                kept |= {value: np.flatnonzero(np.resize(needed, _width(value))) for value in bundle.values}
        narrowed = {value: reshaped(value, (*value.type.shape[:-1], len(kept[value]))) for value in kept}
        return replace(graph, nodes=[_narrow(node, kept, ranges, narrowed) for node in graph.nodes]) if kept else graph

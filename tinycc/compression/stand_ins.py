"""Prices a layer on a chip before it is compressed, by a stand-in with its future shapes, zeros and bits."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import Conv, Dense, Operator, Scan
from tinycc.compiler.prices import Prices
from tinycc.compiler.types import Array, DType, Quantization, Shape, TensorType
from tinycc.compression.cuts import LayerCut
from tinycc.compression.grids import INT4_LEVELS, TOP_LEVEL
from tinycc.compression.layers import WeightedLayer
from tinycc.compression.options import Compression
from tinycc.compression.sparsity import selector
from tinycc.passes.integer_layers import with_integer_bias
from tinycc.passes.matching import groups

USUAL_SCALE = 0.05


@dataclass(frozen=True, eq=False)
class CostsOnChip:
    graph: Graph
    compression: Compression
    prices: Prices

    def layer(
        self, layer: WeightedLayer, cut: LayerCut, inputs: int | None = None, outputs: int | None = None
    ) -> float:
        node, weights = layer.node, layer.real_weights
        if cut.zeros:
            kept = selector(layer, self.compression, cut.zeros)(layer.matrices(weights) ** 2)
            weights = weights * layer.unpacked(kept)
        weights, outputs = weights[..., : inputs or None], outputs or len(weights)
        *leading, _ = node.inputs[0].type.shape
        times = self._times[node] * (leading[0] if isinstance(node.op, Conv) else 1)
        shape = (*([1, *leading[1:]] if isinstance(node.op, Conv) else leading), weights.shape[-1] * groups(node))
        is_int4 = cut.int4 or self.compression.quantize == "int4"
        first = self._stand_in(node, node.op, shape, weights[: cut.rank or outputs], is_int4)
        if not cut.rank:
            return self.prices.weighted(first, times)
        mixing = np.random.default_rng(0).normal(size=(outputs, *[1] * (weights.ndim - 2), cut.rank))
        pointwise = Conv() if isinstance(node.op, Conv) else Dense()
        second = self._stand_in(node, pointwise, first.output.type.shape, mixing, is_int4=False)
        return self.prices.weighted(first, times) + self.prices.weighted(second, times)

    def other(self, node: Node) -> float:
        return self.prices.other(node)

    @cached_property
    def _times(self) -> Counter[Node]:
        times = Counter(self.graph.nodes)
        for node in reversed(list(self.graph.all_nodes())):
            if isinstance(node.op, Scan):
                times.update(dict.fromkeys(node.op.body.nodes, times[node] * node.op.length))
        return times

    def _stand_in(self, node: Node, op: Operator, shape: Shape, weights: Array, is_int4: bool) -> Node:
        top, builder = INT4_LEVELS[-1] if is_int4 else TOP_LEVEL, Builder()
        reach = np.maximum(abs(weights).reshape(len(weights), -1).max(axis=1), 1e-30)
        stored = np.round((weights.T / reach).T * top)
        # Sums of this scale fill the result's range about as a calibrated layer's do.
        scale = 1 / max(np.linalg.norm(stored) / len(stored) ** 0.5, 1)
        constant = Value.constant(stored.astype(np.int8), quant=Quantization.per_tensor(scale))
        x = builder.input("x", self._activations(node, shape))
        bias = Value.constant(np.zeros(len(weights), np.float32))
        builder.apply(op, *(with_integer_bias(x, constant, bias) if x.type.quant else (x, constant, bias)))
        return builder.graph.nodes[0]

    def _activations(self, node: Node, shape: Shape) -> TensorType:
        type = node.inputs[0].type
        if type.quant or not self.compression.quantizes_activations:
            return type.with_shape(shape)
        dtype = DType.INT16 if self.compression.quantize == "int16x8" else DType.INT8
        return replace(type, shape=shape, dtype=dtype, quant=Quantization.per_tensor(USUAL_SCALE))

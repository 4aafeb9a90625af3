"""Offers the Helium kernels that suit a node."""

from collections.abc import Iterator
from dataclasses import replace

from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise, Lookup, Pool, Reduce
from tinycc.compiler.types import DType
from tinycc.kernel.contract import Kernel
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.arithmetic.requantization import Sums
from tinycc.targets.helium.guards import HELIUM_GUARD
from tinycc.targets.helium.kernels.convolution import convolution_kernels
from tinycc.targets.helium.kernels.dense import dense_kernels
from tinycc.targets.helium.kernels.depthwise import depthwise_kernels
from tinycc.targets.helium.kernels.elementwise import elementwise_kernels, lookup_kernels
from tinycc.targets.helium.kernels.floating import float_kernels
from tinycc.targets.helium.kernels.pooling import mean_kernels, pool_kernels
from tinycc.targets.helium.kernels.recipes import is_quantized
from tinycc.targets.helium.kernels.strips import STRIPS
from tinycc.targets.helium.requantizer import Requantizer

MOST_GROUPS = 8
"""Up to so many, a grouped convolution can be a whole one whose other weights are 0."""


def helium_kernels(node: Node) -> Iterator[Kernel]:
    return (kernel if kernel.guard else replace(kernel, guard=HELIUM_GUARD) for kernel in _kernels(node))


def _kernels(node: Node) -> Iterator[Kernel]:
    if layer := Contraction.of(node):
        yield from float_kernels(layer) if layer.input.dtype.is_float else _integer_kernels(layer)
    elif isinstance(node.op, Lookup):
        yield from lookup_kernels(node)
    elif isinstance(node.op, Elementwise):
        yield from elementwise_kernels(node, node.op)
    elif isinstance(node.op, Pool) and (is_quantized(node.output.type) or node.output.type.dtype == DType.FLOAT32):
        yield from pool_kernels(node, node.op)
    elif isinstance(node.op, Reduce) and is_quantized(node.inputs[0].type):
        yield from mean_kernels(node, node.op)


def _integer_kernels(layer: Contraction) -> Iterator[Kernel]:
    if layer.weight_zero_points.any():
        return
    if not (requantizer := Requantizer.of(Sums.of(layer, missing=layer.folded_bias()), layer.output.dtype)):
        return
    if layer.weights.shape[3] == 1 and layer.groups >= STRIPS:
        yield from depthwise_kernels(layer, requantizer)
    elif layer.reduction == layer.input.size and not layer.window.is_padded:
        yield from dense_kernels(layer, requantizer)
    elif layer.groups <= MOST_GROUPS:
        yield from convolution_kernels(layer, requantizer)

"""Every tuned kernel that can compute a node."""

from collections.abc import Iterator

from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise, Lookup, Pool
from tinycc.compiler.types import DType
from tinycc.targets.contraction import Contraction
from tinycc.targets.kernel import Kernel
from tinycc.targets.xtensa.convolution import convolution_kernels
from tinycc.targets.xtensa.dense import dense_kernels
from tinycc.targets.xtensa.depthwise import depthwise_kernels
from tinycc.targets.xtensa.elementwise import elementwise_kernels, lookup_kernels
from tinycc.targets.xtensa.pooling import pool_kernels
from tinycc.targets.xtensa.requantizer import Requantizer
from tinycc.targets.xtensa.sparse import sparse_kernels
from tinycc.targets.xtensa.winograd import winograd_kernels


def tuned_kernels(node: Node) -> Iterator[Kernel]:
    if layer := Contraction.of(node):
        yield from _integer_contraction(layer)
    elif isinstance(node.op, Elementwise):
        yield from elementwise_kernels(node, node.op)
    elif isinstance(node.op, Lookup):
        yield from lookup_kernels(node)
    elif isinstance(node.op, Pool):
        yield from pool_kernels(node, node.op)


def _integer_contraction(layer: Contraction) -> Iterator[Kernel]:
    int16_zero_points = [type.zero_point for type in (layer.input, layer.output) if type.dtype == DType.INT16]
    if layer.input.dtype.is_float or layer.weight_zero_points.any() or any(int16_zero_points):
        return
    if requantizer := Requantizer.narrow(layer) or Requantizer.wide(layer):
        yield from dense_kernels(layer, requantizer)
        yield from sparse_kernels(requantizer)
        if depthwise := list(depthwise_kernels(layer, requantizer)):
            yield from depthwise
        elif layer.input.dtype == DType.INT16 or not layer.banding.accumulates:
            yield from convolution_kernels(layer, requantizer)
            yield from winograd_kernels(layer)

"""Every tuned kernel that can compute a node."""

from collections.abc import Iterator

from tinycc.compiler.graph import Node
from tinycc.compiler.types import DType
from tinycc.targets.contraction import Contraction
from tinycc.targets.kernel import Kernel
from tinycc.targets.xtensa.convolution import convolution_kernels
from tinycc.targets.xtensa.dense import dense_kernels
from tinycc.targets.xtensa.depthwise import depthwise_kernels
from tinycc.targets.xtensa.epilogue import any_requantizer
from tinycc.targets.xtensa.winograd import winograd_kernels


def tuned_kernels(node: Node) -> Iterator[Kernel]:
    if layer := Contraction.of(node):
        yield from _integer_contraction(layer)


def _integer_contraction(layer: Contraction) -> Iterator[Kernel]:
    x = layer.input
    if x.dtype.is_float or layer.weight_zero_points.any() or (x.dtype == DType.INT16 and x.zero_point):
        return
    if requantizer := any_requantizer(layer):
        yield from dense_kernels(layer, requantizer)
        if depthwise := list(depthwise_kernels(layer, requantizer)):
            yield from depthwise
        elif x.dtype == DType.INT16 or not layer.banding.accumulates:
            yield from convolution_kernels(layer, requantizer)
            yield from winograd_kernels(layer)

"""Offers the tuned kernels that suit a node."""

from collections.abc import Iterator

from tinycc.compiler.graph import Node
from tinycc.compiler.types import DType
from tinycc.targets.contraction import Contraction
from tinycc.targets.cortex_m.assembler import Core
from tinycc.targets.cortex_m.dense import dense_kernels
from tinycc.targets.cortex_m.depthwise import depthwise_kernels
from tinycc.targets.cortex_m.packed import packed_kernels
from tinycc.targets.kernel import Kernel


def tuned_kernels(core: Core, node: Node) -> Iterator[Kernel]:
    if layer := Contraction.of(node):
        yield from _contraction_kernels(layer, core)


def _contraction_kernels(layer: Contraction, core: Core) -> Iterator[Kernel]:
    if layer.input.dtype.is_float:
        return
    # Padding is filled a byte at a time, and weights are multiplied as they are stored.
    if layer.weight_zero_points.any() or (layer.input.dtype == DType.INT16 and layer.input.zero_point):
        return
    if layer.groups > 1 and layer.weights.shape[3] == 1:
        yield from depthwise_kernels(layer, core)
    else:
        yield from packed_kernels(layer, core)
        yield from dense_kernels(layer, core)

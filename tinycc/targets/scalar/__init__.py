"""int8 kernels for any core that has a 32-bit multiplier and no more: Thumb without DSP, and RISC-V."""

from collections.abc import Iterator

from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.types import DType
from tinycc.kernel.contract import Kernel
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.arithmetic.requantization import Sums
from tinycc.targets.arithmetic.requantization.pieces import in_pieces
from tinycc.targets.scalar.assembler import Core
from tinycc.targets.scalar.conversions import conversion_kernels
from tinycc.targets.scalar.convolution import MOST_WORDS, convolution_kernels
from tinycc.targets.scalar.dense import dense_kernels
from tinycc.targets.scalar.depthwise import depthwise_kernels
from tinycc.targets.scalar.elementwise import elementwise_kernels
from tinycc.targets.scalar.layer import Layer

FEW_PIXELS = 4


def tuned_kernels(core: Core, node: Node) -> Iterator[Kernel]:
    if contraction := Contraction.of(node):
        yield from _contraction_kernels(core, contraction)
    elif isinstance(node.op, Elementwise):
        yield from elementwise_kernels(core, node, node.op)
        yield from conversion_kernels(core, node, node.op)


def _contraction_kernels(core: Core, contraction: Contraction) -> Iterator[Kernel]:
    if any(x.type.dtype != DType.INT8 for x in (*contraction.node.inputs[:2], contraction.node.output)):
        return
    is_depthwise = contraction.groups > 1
    if (is_depthwise and contraction.weights.shape[3] > 1) or not (found := in_pieces(Sums.of(contraction))):
        return
    layer = Layer(core, contraction, found)
    if is_depthwise:
        yield from depthwise_kernels(layer)
        return
    if layer.image.is_pointwise and (layer.pixels <= FEW_PIXELS or layer.image.depth > MOST_WORDS):
        yield from dense_kernels(layer)
    if layer.pixels > 1 or not layer.image.is_pointwise:
        yield from convolution_kernels(layer)

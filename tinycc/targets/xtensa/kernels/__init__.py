"""Every tuned kernel that can compute a node."""

from collections.abc import Iterator

from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise, Lookup, MatMul, Pool, Reduce
from tinycc.compiler.types import DType
from tinycc.kernel.contract import Kernel
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.xtensa.kernels.averaging import averaging_kernels
from tinycc.targets.xtensa.kernels.column import column_kernels
from tinycc.targets.xtensa.kernels.convolution import convolution_kernels
from tinycc.targets.xtensa.kernels.dense import dense_kernels
from tinycc.targets.xtensa.kernels.depthwise import depthwise_kernels
from tinycc.targets.xtensa.kernels.elementwise import elementwise_kernels, lookup_kernels
from tinycc.targets.xtensa.kernels.floating import float_kernels
from tinycc.targets.xtensa.kernels.matmul import matmul_kernels
from tinycc.targets.xtensa.kernels.pooling import pool_kernels
from tinycc.targets.xtensa.kernels.sparse import sparse_kernels
from tinycc.targets.xtensa.kernels.winograd import winograd_kernels
from tinycc.targets.xtensa.requantizer import Requantizer

MOST_CODE_BYTES = 5000
"""With more, a layer's loop would crowd its weights out of the cache."""


def tuned_kernels(node: Node) -> list[Kernel]:
    return [kernel for kernel in _kernels(node) if kernel.code_bytes <= MOST_CODE_BYTES]


def _kernels(node: Node) -> Iterator[Kernel]:
    if layer := Contraction.of(node):
        yield from float_kernels(layer) if layer.input.dtype.is_float else _integer_kernels(layer)
    elif isinstance(node.op, Elementwise):
        yield from elementwise_kernels(node, node.op)
    elif isinstance(node.op, Lookup):
        yield from lookup_kernels(node)
    elif isinstance(node.op, MatMul):
        yield from matmul_kernels(node)
    elif isinstance(node.op, Pool):
        yield from pool_kernels(node, node.op)
    if isinstance(node.op, Pool | Reduce):
        yield from averaging_kernels(node, node.op)


def _integer_kernels(layer: Contraction) -> Iterator[Kernel]:
    if any(type.zero_point for type in (layer.input, layer.output) if type.dtype == DType.INT16):
        return
    if not (requantizer := Requantizer.narrow(layer) or Requantizer.wide(layer)):
        return
    dense = list(dense_kernels(requantizer))
    yield from dense
    if layer.input.dtype == DType.INT8 and not layer.weight_zero_points.any():
        for kernels in (sparse_kernels, column_kernels, winograd_kernels):
            yield from kernels(requantizer)
    if not (dense and layer.banding.accumulates):
        yield from list(depthwise_kernels(requantizer)) or convolution_kernels(requantizer)

"""Offers the tuned kernels that suit a node."""

from collections.abc import Iterator

from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Elementwise, Lookup, MatMul, Pool
from tinycc.compiler.types import DType
from tinycc.kernel.contract import Kernel
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.cortex_m.assembler import Core
from tinycc.targets.cortex_m.driver import Site
from tinycc.targets.cortex_m.kernels.chained import chained_kernels
from tinycc.targets.cortex_m.kernels.dense import dense_kernels
from tinycc.targets.cortex_m.kernels.depthwise import depthwise_kernels
from tinycc.targets.cortex_m.kernels.elementwise import elementwise_kernels, lookup_kernels
from tinycc.targets.cortex_m.kernels.floating import float_kernels
from tinycc.targets.cortex_m.kernels.matmul import matmul_kernels
from tinycc.targets.cortex_m.kernels.packed import packed_kernels
from tinycc.targets.cortex_m.kernels.paired import paired_kernels
from tinycc.targets.cortex_m.kernels.pooling import pool_kernels
from tinycc.targets.cortex_m.kernels.sparse import sparse_kernels
from tinycc.targets.cortex_m.kernels.winograd import winograd_kernels


def tuned_kernels(core: Core, node: Node, only_simple: bool = False) -> Iterator[Kernel]:
    """Where they will only stand in for faster kernels, those that are slow to weigh are not worth it."""
    if layer := Contraction.of(node):
        yield from _contraction_kernels(Site(layer, core), only_simple)
    elif isinstance(node.op, Elementwise):
        yield from elementwise_kernels(node, node.op, core)
    elif isinstance(node.op, Lookup):
        yield from lookup_kernels(node, core)
    elif isinstance(node.op, MatMul):
        yield from matmul_kernels(node, core)
    elif isinstance(node.op, Pool):
        yield from pool_kernels(node, node.op, core)


def _contraction_kernels(site: Site, only_simple: bool) -> Iterator[Kernel]:
    layer = site.layer
    if layer.input.dtype.is_float:
        yield from float_kernels(site)
        return
    if layer.input.dtype == DType.INT16 and layer.input.zero_point:  # The proofs of range take it to be 0.
        return
    zero_points = set(layer.weight_zero_points.tolist())
    if len(zero_points) > 1:
        return
    if not only_simple:
        yield from paired_kernels(site)
    if layer.groups > 1 and layer.weights.shape[3] == 1:
        yield from depthwise_kernels(site)
        return
    if not only_simple:
        yield from packed_kernels(site)
    yield from dense_kernels(site)
    if zero_points == {0}:
        if not only_simple:
            yield from chained_kernels(site)
            yield from winograd_kernels(site)
        yield from sparse_kernels(site)

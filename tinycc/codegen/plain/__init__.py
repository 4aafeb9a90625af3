"""Kernels in plain C99, specialized to each node's shapes. Their costs count simple operations of compiled C."""

from collections.abc import Callable
from typing import Any

from tinycc.codegen.plain import elementwise, matmul, movement, pools, reductions, resize, signal, softmax, weighted
from tinycc.compiler import operators
from tinycc.compiler.graph import Node
from tinycc.kernel.contract import Kernel

_GENERATORS: dict[type[operators.Operator], Callable[[Node, Any], list[Kernel]]] = {
    operators.ArgReduce: reductions.arg_reduce_kernels,
    operators.Broadcast: movement.broadcast_kernels,
    operators.Concat: movement.concat_kernels,
    operators.Conv: weighted.weighted_kernels,
    operators.Dense: weighted.weighted_kernels,
    operators.Elementwise: elementwise.elementwise_kernels,
    operators.Gather: movement.gather_kernels,
    operators.Lookup: elementwise.lookup_kernels,
    operators.MatMul: matmul.matmul_kernels,
    operators.Pad: movement.pad_kernels,
    operators.Pool: pools.pool_kernels,
    operators.Reduce: reductions.reduce_kernels,
    operators.Resize: resize.resize_kernels,
    operators.Signal: signal.signal_kernels,
    operators.Slice: movement.slice_kernels,
    operators.Softmax: softmax.softmax_kernels,
    operators.Transpose: movement.transpose_kernels,
}


def plain_kernels(node: Node) -> list[Kernel]:
    """The ways to compute any node but a reshape or a scan. The first needs no scratch and no accumulators."""
    return _GENERATORS[type(node.op)](node, node.op)

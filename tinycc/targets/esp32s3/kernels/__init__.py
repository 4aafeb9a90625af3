"""Every vector kernel that can compute a node."""

from collections.abc import Iterator

from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Concat, Elementwise, Pad, Pool, Reduce, Slice
from tinycc.compiler.types import DType
from tinycc.kernel.contract import Kernel
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.arithmetic.requantization import Sums
from tinycc.targets.esp32s3.kernels.averaging import average_pool_kernels, summing_kernels
from tinycc.targets.esp32s3.kernels.convolution import convolution_kernels
from tinycc.targets.esp32s3.kernels.copies import concat_kernels, pad_kernels, slice_kernels
from tinycc.targets.esp32s3.kernels.dense import dense_kernels
from tinycc.targets.esp32s3.kernels.depthwise import depthwise_kernels, max_pool_kernels
from tinycc.targets.esp32s3.kernels.elementwise import elementwise_kernels
from tinycc.targets.esp32s3.kernels.weighted import Scaling

MOST_CODE_BYTES = 8000
"""Half of the cache for code."""


def vector_kernels(node: Node) -> list[Kernel]:
    return [kernel for kernel in _kernels(node) if kernel.code_bytes <= MOST_CODE_BYTES]


def _kernels(node: Node) -> Iterator[Kernel]:
    op, types = node.op, [value.type for value in (*node.inputs, *node.outputs)]
    if layer := Contraction.of(node):
        yield from _weighted_kernels(layer)
    elif isinstance(op, Concat):
        yield from concat_kernels(node, op)
    elif isinstance(op, Slice):
        yield from slice_kernels(node, op)
    elif isinstance(op, Pad):
        yield from pad_kernels(node, op)
    elif not all(type.dtype == DType.INT8 and type.quant for type in types):
        return
    elif isinstance(op, Elementwise) and op.function in ("add", "sub", "mul"):
        yield from elementwise_kernels(node, op)
    elif isinstance(op, Pool) and op.kind == "max":
        yield from max_pool_kernels(node, op)
    elif isinstance(op, Pool | Reduce) and op.kind in ("average", "mean", "sum"):
        if op.banding(node.signature).accumulates:
            yield from summing_kernels(node, op)
        elif isinstance(op, Pool):
            yield from average_pool_kernels(node, op)


def _weighted_kernels(layer: Contraction) -> Iterator[Kernel]:
    if layer.input.dtype.is_float or layer.weight_zero_points.any():
        return
    channels, is_wide = len(layer.weights), layer.input.dtype == DType.INT16
    sums = Sums.of(layer, missing=layer.folded_bias(-128 if is_wide else 0))
    if layer.banding.accumulates and not is_wide:
        yield from dense_kernels(layer, sums)
    if layer.output.dtype != layer.input.dtype or (is_wide and layer.is_replaceable):
        return
    scaling = Scaling(sums, is_wide)
    if layer.groups == channels == layer.input_shape[2] > 1:
        yield from depthwise_kernels(layer.node, layer.window, layer.weights.reshape(channels, -1), scaling)
    else:
        yield from convolution_kernels(layer, scaling)

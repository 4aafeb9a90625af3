"""The types of a file's tensors, and the decoding of its constants."""

import math
from dataclasses import replace

import numpy as np

from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, DType, Shape, TensorType
from tinycc.compiler.verifier import verify_type
from tinycc.errors import ModelError
from tinycc.frontends.tflite.model_file import FileTensor, Sparsity

ELEMENTS = {dtype.value: dtype for dtype in DType} | {"int4": DType.INT8, "uint32": DType.INT32, "uint64": DType.INT64}
"""`signal.check_unsigned` keeps the last two from the operators that would mistake them."""
UNSIGNED_OFFSET = 128
BAD_INDEX = "the index of a sparse tensor is damaged"


def stored_type(tensor: FileTensor) -> TensorType:
    """The tensor as the file declares it."""
    require(tensor.element in ELEMENTS, f"tensor {tensor.name!r} holds {tensor.element}, which tinycc does not compute")
    dtype = ELEMENTS[tensor.element]
    quant = tensor.quant if dtype.numpy.kind in "iu" else None
    if quant and quant.axis is not None and dtype.itemsize > 2:
        quant = None  # A bias: its unit follows from the scales of the input and the weights.
    return TensorType(tensor.shape, dtype, quant)


def signed(type: TensorType) -> TensorType:
    """The int8 type that stands for the same numbers as a quantized uint8 one. Other types stay as they are."""
    if type.dtype != DType.UINT8 or not type.quant:
        return type
    zero_points = tuple(zero_point - UNSIGNED_OFFSET for zero_point in type.quant.zero_points)
    return TensorType(type.shape, DType.INT8, replace(type.quant, zero_points=zero_points))


def flip_sign(data: Array) -> Array:
    """Quantized uint8 elements as those of the `signed` type, or the other way round."""
    flipped = np.asarray(data.view(np.uint8) ^ UNSIGNED_OFFSET)
    return flipped.view(np.int8) if data.dtype == np.uint8 else flipped


def decode(tensor: FileTensor, buffer: Array) -> Array:
    """A view of the buffer, unless it is sparse or holds two elements in a byte."""
    type = stored_type(tensor)
    verify_type(type)
    if tensor.element == "int4":
        nibbles = np.stack([buffer << 4, buffer], axis=-1).view(np.int8) >> 4
        elements = nibbles.ravel()
    else:
        elements = buffer[: buffer.size - buffer.size % type.dtype.itemsize].view(type.dtype.numpy)
    if tensor.sparsity:
        return _densify(elements, tensor.sparsity, type.shape)
    require(elements.size >= type.size, f"the data of {tensor.name!r} is too short for a {type}")
    elements = elements[: type.size].reshape(type.shape)
    return np.asarray(elements.view(np.uint8) != 0) if type.dtype == DType.BOOL else elements


def _densify(elements: Array, sparsity: Sparsity, shape: Shape) -> Array:
    """Each level of the traversal turns the flat positions that are stored so far into those one axis further in."""
    lengths, strides = _blocked_axes(sparsity, shape)
    positions = np.zeros(1, np.int64)
    for axis, level in zip(sparsity.order, sparsity.levels, strict=True):
        if isinstance(level, int):
            require(level == lengths[axis] and positions.size * level <= math.prod(shape), BAD_INDEX)
            positions = np.add.outer(positions, np.arange(level) * strides[axis]).ravel()
        else:
            segments, indices = (vector.astype(np.int64) for vector in level)
            counts = np.diff(segments)
            fits = counts.size == positions.size and counts.sum() == indices.size and counts.min(initial=0) >= 0
            require(fits and np.all((indices >= 0) & (indices < lengths[axis])), BAD_INDEX)
            positions = np.repeat(positions, counts) + indices * strides[axis]
    require(positions.size <= elements.size, "a sparse tensor has too few elements")
    dense = np.zeros(math.prod(shape), elements.dtype)
    dense[positions] = elements[: positions.size]
    return dense.reshape(shape)


def _blocked_axes(sparsity: Sparsity, shape: Shape) -> tuple[list[int], list[int]]:
    """The lengths and strides of the tensor's own axes, in blocks, and then of the axes inside a block."""
    rank, order, blocked = len(shape), sparsity.order, sparsity.block_axes
    require(sorted(order) == list(range(rank + len(blocked))) and len(order) == len(sparsity.levels), BAD_INDEX)
    require(len(set(blocked).intersection(range(rank))) == len(blocked), BAD_INDEX)
    lengths, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner_axis, axis in enumerate(blocked, rank):
        block = sparsity.levels[order.index(inner_axis)]
        if not isinstance(block, int) or block <= 0 or shape[axis] % block:
            raise ModelError("a sparse tensor's blocks do not fit it")
        lengths.append(block)
        strides.append(strides[axis])
        lengths[axis], strides[axis] = shape[axis] // block, strides[axis] * block
    return lengths, strides

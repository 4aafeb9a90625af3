"""The types of a file's tensors, and the decoding of its constants."""

import math
from dataclasses import replace

import numpy as np

from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, DType, Shape, TensorType
from tinycc.compiler.verifier import verify_type
from tinycc.frontends.tflite.reader import FileTensor, Sparsity

ELEMENTS = {dtype.value: dtype for dtype in DType} | {"int4": DType.INT8}
UNSIGNED_OFFSET = 128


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
    """Axes of the traversal past the tensor's own run inside the blocks of `block_axes`."""
    rank, order = len(shape), sparsity.order
    well_formed = sorted(order) == list(range(rank + len(sparsity.block_axes))) and len(order) == len(sparsity.levels)
    require(well_formed and len({*sparsity.block_axes} & {*range(rank)}) == len(order) - rank, "a sparse index is bad")
    lengths, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for index, axis in enumerate(sparsity.block_axes):
        block = sparsity.levels[order.index(rank + index)]
        require(isinstance(block, int) and block > 0 and shape[axis] % block == 0, "a sparse block does not fit")
        assert isinstance(block, int)
        lengths.append(block)
        strides.append(strides[axis])
        lengths[axis], strides[axis] = shape[axis] // block, strides[axis] * block
    positions = np.zeros(1, np.int64)
    for axis, level in zip(order, sparsity.levels, strict=True):
        if isinstance(level, int):
            require(level == lengths[axis] and positions.size * level <= math.prod(shape), "a sparse index is bad")
            positions = np.add.outer(positions, np.arange(level) * strides[axis]).ravel()
        else:
            counts, indices = np.diff(level[0].astype(np.int64)).astype(np.int64), level[1].astype(np.int64)
            fits = counts.size == positions.size and counts.sum() == indices.size and counts.min(initial=0) >= 0
            require(fits and np.all((indices >= 0) & (indices < lengths[axis])), "a sparse index is bad")
            positions = np.repeat(positions, counts) + indices * strides[axis]
    require(positions.size <= elements.size, "a sparse tensor has too few elements")
    dense = np.zeros(math.prod(shape), elements.dtype)
    dense[positions] = elements[: positions.size]
    return dense.reshape(shape)

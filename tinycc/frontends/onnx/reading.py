"""Reads an ONNX file and its tensors."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, external_data_helper, numpy_helper

from tinycc.compiler import limits
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, DType
from tinycc.errors import ModelError
from tinycc.frontends.onnx.nodes import all_nodes

PORT_TYPES: dict[int, DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy): dtype for dtype in DType if dtype != DType.FLOAT16
}
ELEMENT_TYPES: dict[int, DType] = PORT_TYPES | {
    TensorProto.FLOAT16: DType.FLOAT32,
    TensorProto.BFLOAT16: DType.FLOAT32,
    TensorProto.DOUBLE: DType.FLOAT32,
}
"""Inside a model every float is computed as float32."""

CONSTANT_TYPES: dict[int, DType] = ELEMENT_TYPES | {
    TensorProto.INT4: DType.INT8,
    TensorProto.UINT4: DType.INT8,
    TensorProto.UINT16: DType.INT32,
    TensorProto.UINT32: DType.INT64,
}


def read_model(path: Path) -> ModelProto:
    """The model with its external data, which must lie in the model's folder."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except (DecodeError, UnicodeError):
        raise ModelError(f"{path} is not an ONNX file, or is damaged; export it again") from None
    require(model.HasField("graph"), f"{path} holds no ONNX graph; export it again")
    external = list(filter(external_data_helper.uses_external_data, _tensors(model)))
    try:
        sizes = [_external_bytes(tensor, path.parent) for tensor in external]
        limits.check_limit("the size in bytes of an external tensor", max(sizes, default=0), limits.TENSOR_BYTES)
        limits.check_limit("the size in bytes of the external data", sum(sizes), limits.UNPACKED_BYTES)
        for tensor in external:
            external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError, TypeError, RuntimeError) as error:
        raise ModelError(f"cannot read the external data ({error}); keep its file in the model's folder") from None
    return model


def _external_bytes(tensor: TensorProto, folder: Path) -> int:
    info = external_data_helper.ExternalDataInfo(tensor)
    file = (folder / info.location).resolve()
    if not file.is_relative_to(folder.resolve()):
        raise ValueError(f"{info.location!r} lies outside the folder")
    return info.length or max(file.stat().st_size - (info.offset or 0), 0)


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        for attribute in (attribute for node in all_nodes(nodes) for attribute in node.attribute):
            yield from (attribute.t, *attribute.g.initializer)


def to_array(tensor: TensorProto) -> Array:
    require(not external_data_helper.uses_external_data(tensor), "its external data was not loaded")
    require(min(tensor.dims, default=0) >= 0, "it has a negative dimension")
    dtype = element_type(tensor.data_type, CONSTANT_TYPES)
    limits.check_limit("a constant's size in bytes", math.prod(tensor.dims) * dtype.itemsize, limits.TENSOR_BYTES)
    return np.asarray(numpy_helper.to_array(tensor), dtype.numpy)


def element_type(code: int, supported: dict[int, DType] = ELEMENT_TYPES) -> DType:
    if code not in supported:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
        raise ModelError(f"the element type {name} is not supported")
    return supported[code]

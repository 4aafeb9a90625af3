"""Runs a model in onnxruntime with its inner tensors laid open, to be read and to be replaced."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnxruntime
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, numpy_helper

from tinycc.compiler.types import Array, DType, TensorType
from tinycc.frontends.onnx.layer import UNSIGNED_OFFSET
from tinycc.frontends.onnx.writer import describe

COMPUTED = "/onnxruntime"
"""Ends the name of what onnxruntime makes of a tensor that is replaced."""
FATAL_ONLY = 4
LONGEST_REASON = 200
BYTE_PRODUCTS = {"QLinearConv": (3, 5), "QLinearMatMul": (3, 5), "QGemm": (3, 5), "MatMulInteger": (1, 3)}
"""The positions of the weights, and of their zero point, among an operator's inputs."""


class CannotRun(Exception):
    """The model is no use as a reference. The message says why."""


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors have no base class of their own.
        raise CannotRun(f"onnxruntime says {' '.join(str(error).split())[:LONGEST_REASON]}") from None


class Session:
    """Gives the tensors that are `watched`. The layers that read one of the `cuts` get the caller's in its place."""

    def __init__(self, model: ModelProto, watched: Sequence[str], cuts: Mapping[str, TensorType]) -> None:
        opened = ModelProto()
        opened.CopyFrom(model)
        graph = opened.graph
        initialized = {tensor.name for tensor in graph.initializer}
        self._inputs = [port.name for port in graph.input if port.name not in initialized]
        self._outputs = [port.name for port in graph.output]
        del graph.output[:]
        graph.output.extend(ValueInfoProto(name=name) for name in dict.fromkeys([*self._outputs, *watched]))
        types = _element_types(opened) if cuts else {}
        self._shifted = {name for name, type in cuts.items() if type.dtype == DType.INT8 and types[name] == "uint8"}
        _make_weights_unsigned(graph, types)
        self._names = [port.name for port in graph.output]
        for port in graph.output:
            port.name += COMPUTED * (port.name in cuts)
        for node in graph.node:
            node.output[:] = [name + COMPUTED * (name in cuts) for name in node.output]
        for name, type in cuts.items():
            graph.input.append(describe(name, TensorType(type.shape, DType.UINT8) if name in self._shifted else type))
        self._session = _start(opened)

    def run(self, inputs: Sequence[Array], cuts: Mapping[str, Array]) -> tuple[list[Array], dict[str, Array]]:
        """The model's outputs, and the watched tensors. A uint8 tensor that the caller holds as int8 stays int8."""
        feeds = {name: _flip_sign(x, np.uint8) if name in self._shifted else x for name, x in cuts.items()}
        with _refusals():
            feeds.update(zip(self._inputs, inputs, strict=True))
            results = self._session.run(None, {name: np.asarray(x, order="C") for name, x in feeds.items()})
        tensors = {
            name: _flip_sign(x, np.int8) if name in self._shifted else np.asarray(x)
            for name, x in zip(self._names, results, strict=True)
        }
        return [tensors[name] for name in self._outputs], tensors


def _start(model: ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = FATAL_ONLY, 1
    with _refusals():
        data = model.SerializeToString()
        return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"], enable_fallback=False)


def _element_types(model: ModelProto) -> dict[str, str]:
    """Of the ports. onnxruntime is asked, because onnx cannot infer types through com.microsoft's operators."""
    session = _start(model)
    ports = [*session.get_inputs(), *session.get_outputs()]
    return {port.name: port.type.removeprefix("tensor(").removesuffix(")") for port in ports}


def _flip_sign(x: Array, dtype: type) -> Array:
    return np.asarray((x.astype(np.uint8) ^ UNSIGNED_OFFSET).astype(dtype))


def _make_weights_unsigned(graph: GraphProto, types: Mapping[str, str]) -> None:
    """Products of uint8 and int8 saturate on x86 processors without VNNI. Those of two uint8 do not."""
    signed = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.INT8}
    for index, node in enumerate(graph.node):
        positions = BYTE_PRODUCTS.get(node.op_type, ())
        names = [node.input[position] for position in positions if position < len(node.input)]
        if len(names) == 2 and types.get(node.input[0]) == "uint8" and all(name in signed for name in names):
            for position, name in zip(positions, names, strict=True):
                node.input[position] = f"{name}{COMPUTED}{index}"
                data = _flip_sign(numpy_helper.to_array(signed[name]), np.uint8)
                graph.initializer.append(numpy_helper.from_array(data, node.input[position]))

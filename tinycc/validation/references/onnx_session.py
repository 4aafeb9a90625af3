"""Runs a model in onnxruntime with its inner tensors laid open, to be read and to be replaced."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnxruntime
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from tinycc.compiler.types import Array, DType, TensorType

COMPUTED = "/onnxruntime"
"""Ends the name of what onnxruntime makes of a tensor that is replaced."""
FATAL_ONLY = 4
LONGEST_REASON = 200
UNSIGNED = {DType.INT8: TensorProto.UINT8, DType.INT16: TensorProto.UINT16}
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
    """Gives the tensors that are `watched`. The layers that read one of the `cuts` get the caller's in its place.

    An unsigned tensor that the caller holds as signed is signed on its way in and out.
    """

    def __init__(self, model: ModelProto, watched: Sequence[str], cuts: Mapping[str, TensorType]) -> None:
        opened = ModelProto()
        opened.CopyFrom(model)
        graph = opened.graph
        initialized = {tensor.name for tensor in graph.initializer}
        self._inputs = [port.name for port in graph.input if port.name not in initialized]
        self._outputs = [port.name for port in graph.output]
        self._results = list(dict.fromkeys([*self._outputs, *watched]))
        del graph.output[:]
        graph.output.extend(ValueInfoProto(name=name) for name in self._results)
        _leave_scores_as_tensors(graph)
        types = _element_types(opened) if cuts else {}
        self._shifted = {name for name, type in cuts.items() if UNSIGNED.get(type.dtype) == types[name]}
        _make_weights_unsigned(graph, types)
        _cut(graph, [helper.make_tensor_value_info(name, types[name], type.shape) for name, type in cuts.items()])
        self._session = _start(opened)

    def run(self, inputs: Sequence[Array], cuts: Mapping[str, Array]) -> tuple[list[Array], dict[str, Array]]:
        """The model's outputs, and the watched tensors."""
        feeds = self._with_signs_flipped(cuts.items())
        with _refusals():
            feeds.update(zip(self._inputs, inputs, strict=True))
            results = self._session.run(None, {name: np.asarray(x, order="C") for name, x in feeds.items()})
        tensors = self._with_signs_flipped(zip(self._results, map(np.asarray, results), strict=True))
        return [tensors[name] for name in self._outputs], tensors

    def _with_signs_flipped(self, tensors: Iterable[tuple[str, Array]]) -> dict[str, Array]:
        return {name: _flip_sign(x) if name in self._shifted else x for name, x in tensors}


def _cut(graph: GraphProto, inputs: Sequence[ValueInfoProto]) -> None:
    """Makes inputs of tensors that are outputs so far. The layers that computed them still do, under other names."""
    renamed = {port.name: port.name + COMPUTED for port in inputs}
    for port in graph.output:
        port.name = renamed.get(port.name, port.name)
    for node in graph.node:
        node.output[:] = [renamed.get(name, name) for name in node.output]
    graph.input.extend(inputs)


def _leave_scores_as_tensors(graph: GraphProto) -> None:
    for node in graph.node:
        if node.op_type == "ZipMap":
            node.CopyFrom(helper.make_node("Identity", node.input, node.output))


def _start(model: ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = FATAL_ONLY, 1
    with _refusals():
        data = model.SerializeToString()
        return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"], enable_fallback=False)


def _element_types(model: ModelProto) -> dict[str, int]:
    """Of the ports. onnxruntime is asked, because onnx cannot infer types through com.microsoft's operators."""
    session = _start(model)
    codes = {f"tensor({name.lower()})": code for name, code in TensorProto.DataType.items()}
    ports = [*session.get_inputs(), *session.get_outputs()]
    return {port.name: codes.get(port.type, TensorProto.UNDEFINED) for port in ports}


def _flip_sign(x: Array) -> Array:
    """Signed integers as unsigned ones that are higher by half their range, or the other way round."""
    flipped = x.view(f"u{x.itemsize}") ^ (1 << 8 * x.itemsize - 1)
    return np.asarray(flipped if x.dtype.kind == "i" else flipped.view(f"i{x.itemsize}"))


def _make_weights_unsigned(graph: GraphProto, types: Mapping[str, int]) -> None:
    """Products of uint8 and int8 saturate on x86 processors without VNNI. Those of two uint8 do not."""
    signed = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == TensorProto.INT8}
    for index, node in enumerate(graph.node):
        positions = BYTE_PRODUCTS.get(node.op_type, ())
        names = [node.input[position] for position in positions if position < len(node.input)]
        if len(names) == 2 and types.get(node.input[0]) == TensorProto.UINT8 and all(name in signed for name in names):
            for position, name in zip(positions, names, strict=True):
                node.input[position] = f"{name}{COMPUTED}{index}"
                data = _flip_sign(numpy_helper.to_array(signed[name]))
                graph.initializer.append(numpy_helper.from_array(data, node.input[position]))

"""A graph as an ONNX model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import Scan
from tinycc.compiler.types import DType, TensorType
from tinycc.frontends.onnx.export.operators import EXPORTERS
from tinycc.frontends.onnx.export.writer import Writer, describe

OPSET, INT16_OPSET = 20, 21
"""The later one is the first that quantizes to int16. Under it, onnxruntime's optimizer breaks some int8 models."""
IR_VERSION = 10


def export(graph: Graph) -> ModelProto:
    """Ports keep their order, type and layout. Each state becomes one more input, and one more output."""
    return export_with_names(graph)[0]


def export_with_names(graph: Graph) -> tuple[ModelProto, dict[Value, str]]:
    """The model, and the name in it of each value."""
    writer = Writer()
    inputs = _declare(writer, graph.sources)
    wanted = [value.name for value in graph.outputs] + [f"{state.value.name}_next" for state in graph.states]
    names = list(map(writer.fresh, wanted))
    proto = _write(writer, graph, inputs, names)
    proto.initializer.extend(writer.initializers)
    has_int16 = any(tensor.data_type == TensorProto.INT16 for tensor in writer.initializers)
    opsets = [helper.make_opsetid("", INT16_OPSET if has_int16 else OPSET)]
    return helper.make_model(proto, producer_name="tinycc", opset_imports=opsets, ir_version=IR_VERSION), writer.names


def _declare(writer: Writer, values: Sequence[Value]) -> list[ValueInfoProto]:
    writer.names.update({value: writer.fresh(value.name) for value in values})
    return [describe(writer.names[value], value.type) for value in values]


def _write(writer: Writer, graph: Graph, inputs: Sequence[ValueInfoProto], output_names: Sequence[str]) -> GraphProto:
    for node in graph.nodes:
        if isinstance(node.op, Scan):
            _scan(writer, node, node.op)
            continue
        written = len(writer.nodes)
        result = EXPORTERS[type(node.op)](writer, node, node.op)
        if len(writer.nodes) == written:
            writer.emit("Identity", result)
        writer.names[node.output] = writer.nodes[-1].output[0] = writer.fresh(node.name)
    outputs = []
    for value, name in zip(graph.results, output_names, strict=True):
        writer.nodes.append(helper.make_node("Identity", [writer.stored(value)], [name]))
        outputs.append(describe(name, value.type))
    return helper.make_graph(writer.nodes, "graph", inputs, outputs)


def _scan(writer: Writer, node: Node, op: Scan) -> None:
    """What every step sees whole is not passed in: an ONNX body reads it from outside."""
    inner, passed = writer.nested(), op.carried + op.sequences
    operands = list(map(writer.stored, node.inputs))
    inner.names.update(zip(op.body.inputs[passed:], operands[passed:], strict=True))
    inputs, operands = _declare(inner, op.body.inputs[:passed]), operands[:passed]
    if not op.sequences:
        inputs.append(describe(writer.fresh("step"), TensorType((), DType.INT64)))
        operands.append(writer.constant(np.arange(op.length)))
    body = _write(inner, op.body, inputs, [writer.fresh(value.name) for value in op.body.outputs])
    counts = {"input": len(operands) - op.carried, "output": len(node.outputs) - op.carried}
    directions: dict[str, Any] = {
        f"scan_{side}_directions": [1] * count for side, count in counts.items() if count and op.reverse
    }
    writer.names.update({value: writer.fresh(value.name) for value in node.outputs})
    names = [writer.names[value] for value in node.outputs]
    scan = helper.make_node("Scan", operands, names, body=body, num_scan_inputs=counts["input"], **directions)
    writer.nodes.append(scan)

"""An ONNX model as a graph."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import Reshape
from tinycc.compiler.operators.base import require
from tinycc.compiler.rewrite import without_dead_nodes
from tinycc.compiler.types import DType
from tinycc.errors import ModelError
from tinycc.frontends.importing import ImportOptions
from tinycc.frontends.onnx.dimensions import default_shape, named_lengths
from tinycc.frontends.onnx.functions import inlined
from tinycc.frontends.onnx.layer import Operand
from tinycc.frontends.onnx.lowerings import LOWERINGS
from tinycc.frontends.onnx.nodes import DEFAULT_DOMAINS, all_nodes
from tinycc.frontends.onnx.reading import PORT_TYPES, element_type
from tinycc.frontends.onnx.scope import Scope, Shared, Unavailable

FIRST_IR_WITH_OPSETS = 3
PORT_ADVICE = "export the model with ports of float32, bool, uint8 or signed integers"
WAY_OUT = (
    "Replace them with operators listed in docs/operators.md. "
    "If the model has inputs of no fixed shape or that choose a branch, give --input-shape or --input-value."
)
ESTIMATOR_WAY_OUT = "Trees and SVMs are not compiled. Train a linear model or a neural network, such as MLPClassifier."


def import_model(model: ModelProto, options: ImportOptions | None = None) -> Graph:
    """A tensor that the model computes keeps its name, shape and layout. The graph is not yet verified."""
    builder, source = Builder(), inlined(model).graph
    inputs = declare_inputs(builder, source, options or ImportOptions())
    shared = Shared(LOWERINGS, _opset(model), set(builder.graph.inputs))
    try:
        with np.errstate(all="ignore"):
            results = Scope(shared, builder).run(source, {name: Operand(x) for name, x in inputs.items()})
    except Unavailable:
        is_estimator = any(str(node.op_type).startswith(("TreeEnsemble", "SVM")) for node in source.node)
        shared.unsupported.raise_if_any(ESTIMATOR_WAY_OUT if is_estimator else WAY_OUT)
        raise
    for port, result in zip(source.output, results, strict=True):
        builder.graph.outputs.append(_output(builder, port, result))
    return without_dead_nodes(builder.graph)


def _opset(model: ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in DEFAULT_DOMAINS]
    require(model.opset_import or model.ir_version < FIRST_IR_WITH_OPSETS, "the model names no opset; export it again")
    opset, newest = max(versions, default=1), onnx.defs.onnx_opset_version()
    require(0 < opset <= newest, f"the model's opset is {opset}; export it with one up to {newest}, or upgrade onnx")
    return opset


def declare_inputs(builder: Builder, source: GraphProto, options: ImportOptions) -> dict[str, Value]:
    """Each input by name: a port, or the constant that it is pinned to. Initializers are not inputs."""
    initialized = {tensor.name for tensor in source.initializer}
    ports = [port for port in source.input if port.name not in initialized]
    options.check_names([port.name for port in ports])
    inputs, lengths = {}, named_lengths(ports, options)
    for index, port in enumerate(ports):
        name, tensor = str(port.name), port.type.tensor_type
        declared = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
        try:
            dtype = DType.FLOAT32 if _is_narrowed_at_once(port, source) else element_type(tensor.elem_type, PORT_TYPES)
        except ModelError as error:
            raise ModelError(f"input {name!r}: {error}; {PORT_ADVICE}") from None
        if not tensor.HasField("shape"):
            given = options.given_shape(index, name)
            require(given is not None, f"input {name!r} has no shape; give it one with --input-shape")
            declared = list(given or ())
        inputs[port.name] = options.declare_input(
            builder, index, name, declared, dtype, defaults=default_shape(port, lengths)
        )
    return inputs


def _is_narrowed_at_once(port: ValueInfoProto, source: GraphProto) -> bool:
    """A double input that is only cast to float can be a float32 port."""
    readers = (node for node in all_nodes(source.node) if port.name in node.input)
    casts = (
        x.op_type == "Cast" and any(a.name == "to" and a.i == TensorProto.FLOAT for a in x.attribute) for x in readers
    )
    return port.type.tensor_type.elem_type == TensorProto.DOUBLE and all(casts)


def _output(builder: Builder, port: ValueInfoProto, result: Operand) -> Value:
    builder.layer_name = name = str(port.name)
    value, declared = result.native(builder), port.type.tensor_type.elem_type
    is_kept = not declared or PORT_TYPES.get(declared) == value.type.dtype
    require(is_kept, f"output {name!r} is not declared as the {value.type.dtype} it is; {PORT_ADVICE}")
    if value.is_constant:
        return replace(value, name=name)
    if value.name == name:
        return value
    return builder.add(Node(Reshape(value.type.shape), (value,), (Value(name, value.type),)))[0]

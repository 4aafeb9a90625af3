"""Operators that are defined by a graph of others: a model's own functions, and some of ONNX's."""

from collections.abc import Callable, Iterable
from functools import cache

import onnx
from onnx import ModelProto, NodeProto, ValueInfoProto, helper, inliner

from tinycc.compiler import limits
from tinycc.compiler.operators.base import require
from tinycc.errors import ModelError
from tinycc.frontends.onnx.export.writer import describe
from tinycc.frontends.onnx.layer import Layer, Lowering, Operand
from tinycc.frontends.onnx.nodes import all_nodes

MOST_NODES = 5 * limits.OPERATORS
"""With the Constant nodes, of which PyTorch writes several for an operator."""
ONNX_ERRORS = (RuntimeError, ValueError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError)
DEFINED_BY_ONNX = (
    "Attention",
    "BlackmanWindow",
    "CausalConvWithState",
    "CenterCropPad",
    "GeGLU",
    "HammingWindow",
    "HannWindow",
    "MeanVarianceNormalization",
    "RotaryEmbedding",
    "SwiGLU",
)


def inlined(model: ModelProto) -> ModelProto:
    """The model with each call of one of its own functions replaced by that function's nodes."""
    operators = _inlined_total(model, lambda node: node.op_type != "Constant")
    limits.check_limit("the number of operators", operators, limits.OPERATORS)
    limits.check_limit("the number of nodes", _inlined_total(model, lambda node: 1), MOST_NODES)
    if not model.functions:
        return model
    limits.check_limit("the size in bytes of the nodes", _inlined_total(model, NodeProto.ByteSize), limits.FILE_BYTES)
    try:
        return inliner.inline_local_functions(model)
    except ONNX_ERRORS as error:
        raise ModelError(f"cannot expand the model's functions ({error}); export it without them") from None


def _inlined_total(model: ModelProto, measure: Callable[[NodeProto], int]) -> int:
    """The sum of `measure` over the nodes that inlining would leave, found without making them."""
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}

    @cache
    def of_call(key: tuple[str, str, str], depth: int) -> int:
        limits.check_limit("the nesting of functions", depth, limits.NESTING)
        return of_nodes(functions[key].node, depth)

    def of_nodes(nodes: Iterable[NodeProto], depth: int) -> int:
        keyed = (((node.domain, node.op_type, node.overload), node) for node in all_nodes(nodes))
        return sum(measure(node) + (of_call(key, depth + 1) if key in functions else 0) for key, node in keyed)

    return of_nodes(model.graph.node, 0)


def _by_definition(kind: str) -> Lowering:
    def lower(layer: Layer) -> list[Operand]:
        inputs = {f"input{index}": layer.input(index) for index in range(len(layer.inputs)) if layer.has(index)}
        input_names = [f"input{index}" if layer.has(index) else "" for index in range(len(layer.inputs))]
        output_names = [name or f"unread{index}" for index, name in enumerate(layer.output_names)]
        call = helper.make_node(kind, input_names, output_names)
        require(onnx.defs.has(kind, layer.opset), f"opset {layer.opset} has no such operator")
        known = onnx.defs.get_schema(kind, layer.opset).attributes
        call.attribute.extend(layer.attributes.pop(name) for name in known if name in layer.attributes)
        ports = [describe(name, value.type) for name, value in inputs.items()]
        graph = helper.make_graph([call], kind, ports, [ValueInfoProto(name=name) for name in output_names])
        operands = {name: Operand(value) for name, value in inputs.items()}
        return layer.scope.nested(layer.builder).run(_expanded(graph, kind, layer.opset), operands)

    return lower


def _expanded(graph: onnx.GraphProto, kind: str, opset: int) -> onnx.GraphProto:
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    try:
        expanded = inliner.inline_selected_functions(model, [("", kind)], inline_schema_functions=True).graph
    except ONNX_ERRORS as error:
        raise ModelError(f"it is malformed ({error})") from None
    require(all(node.op_type != kind for node in expanded.node), "ONNX does not define it for these operands")
    return expanded


LOWERINGS: dict[str, Lowering] = {kind: _by_definition(kind) for kind in DEFINED_BY_ONNX}

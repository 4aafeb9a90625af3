"""Checks that a graph is well formed. Everything after it may rely on what it checks."""

import math

from tinycc.compiler import limits
from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import Resize, Scan
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array, TensorType
from tinycc.errors import ModelError


def verify(graph: Graph, depth: int = 0) -> None:
    limits.check_limit("the nesting of loops", depth, limits.NESTING)
    defined: set[Value] = set()

    def define(value: Value) -> None:
        require(value not in defined and not value.is_constant, f"tensor {value.name!r} is defined twice")
        require(value.type.size > 0, f"tensor {value.name!r} is empty")
        require(not value.type.quant or value.type.quant.axis is None, f"{value.name!r} needs a single scale")
        defined.add(value)

    def use(value: Value) -> None:
        require(value in defined or value.is_constant, f"tensor {value.name!r} is read before it is computed")

    for value in graph.sources:
        verify_type(value.type)
        define(value)
    for node in graph.nodes:
        try:
            verify_node(node)
        except ModelError as error:
            raise ModelError(f"layer {node.name!r} ({node.op.mnemonic}): {error}") from None
        if isinstance(node.op, Resize):
            limits.check_limit("the side of a resized image", max(node.op.size), limits.RESIZED_SIDE)
        if isinstance(node.op, Scan):
            limits.check_limit("the number of a loop's steps", node.op.length, limits.LOOP_STEPS)
            verify(node.op.body, depth + 1)
        for value in node.inputs:
            use(value)
        for value in node.outputs:
            define(value)
    require(bool(graph.outputs), "the model has no outputs")
    for value in graph.results:
        use(value)
        require(value.type.size > 0, f"the output {value.name!r} is empty")
    for state in graph.states:
        _verify_data(state.initial, state.value)
        require(state.update.type == state.value.type, f"state {state.value.name!r} is updated with another type")


def verify_node(node: Node) -> None:
    for value in (*node.inputs, *node.outputs):
        verify_type(value.type)
        if value.data is not None:
            _verify_data(value.data, value)
    signature = node.signature
    shapes = [type.shape for type in node.op.infer(signature.inputs)]
    declared = [type.shape for type in signature.outputs]
    require(shapes == declared, f"its result has shape {shapes}, not {declared}")
    for index in node.op.constant_operands:
        require(node.inputs[index].is_constant, "its weights must be constant")
    node.op.check(signature)


def verify_type(type: TensorType) -> None:
    """It runs for every operand after every pass, so it words a message only when there is a fault."""
    limits.check_limit("a tensor's rank", type.rank, limits.RANK)
    if type.nbytes > limits.TENSOR_BYTES:
        limits.check_limit(f"the size in bytes of {type}", type.nbytes, limits.TENSOR_BYTES)
    if fault := _fault_of(type):
        raise ModelError(f"{type} {fault}")


def _fault_of(type: TensorType) -> str | None:
    if min(type.shape, default=0) < 0:
        return "has a negative dimension"
    if not (quant := type.quant):
        return None
    if type.dtype.numpy.kind not in "iu":
        return "cannot be quantized"
    if quant.axis is not None and not 0 <= quant.axis < type.rank:
        return f"has no axis {quant.axis} to quantize"
    count = 1 if quant.axis is None else type.shape[quant.axis]
    if not len(quant.scales) == len(quant.zero_points) == count > 0:
        return f"needs {count} scales and zero points"
    if not (min(quant.scales) > 0 and math.isfinite(sum(quant.scales))):
        return "needs positive, finite scales"
    least, greatest = type.dtype.bounds
    if min(quant.zero_points) < least or max(quant.zero_points) > greatest:
        return "has a zero point outside its range"
    return None


def _verify_data(data: Array, value: Value) -> None:
    if data.shape != value.type.shape or data.dtype != value.type.dtype.numpy:
        raise ModelError(f"the data of {value.name!r} is not a {value.type}")

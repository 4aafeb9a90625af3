"""Turns a graph with float activations and int8 weights into one of integers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import dequantize, quantize
from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.operators import Conv, Dense, Elementwise, MatMul, Operator, Reshape, Scan
from tinycc.compiler.rewrite import Replacement, RewritePass, Rewriter, recompute, rule
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.compression.calibration import Calibration
from tinycc.compression.precision import computed_floats, is_float, is_too_coarse, shares_scale
from tinycc.compression.ranges import Span
from tinycc.passes.canonicalize import compute_before_reshaping, merge_reshapes
from tinycc.passes.fold_scaling import as_affine, fold_into_layer_before, scale_outputs
from tinycc.passes.integer_layers import compute_in_integers, convert, on_stored_values, only_selects

ROUNDED_CONSTANTS = ("add", "sub", "mul", "prelu", "squared_difference")
"""The functions that have an integer form, and in which rounding a constant does no more than round the result."""
ONE = 64
"""The stored weight of a scaling layer. It is large so that the bias, whose unit is a step of it, is fine."""


@rule(Elementwise)
def scale_by_depthwise_layer(rewriter: Rewriter, node: Node, op: Elementwise) -> Replacement:
    if not (affine := as_affine(node)) or affine.is_uniform:
        return None
    shape = node.output.type.shape
    ones = Value.constant(np.full((shape[-1], 1, 1, 1), ONE, np.int8), quant=Quantization.per_tensor(1 / ONE))
    if not (weights := scale_outputs(ones, affine.factor)):
        return None
    image_shape = shape if len(shape) == 4 else (1, node.output.type.size // shape[-1], 1, shape[-1])
    x = rewriter.reshape(affine.x, image_shape)
    scaled = rewriter.apply(Conv(op.clamp), x, weights, Value.constant(affine.shift.astype(np.float32)))
    return recompute(node, Reshape(shape), scaled)


@dataclass(frozen=True)
class ScaleByLayers(RewritePass):
    """Scaling by channel that could not fold away becomes a 1x1 depthwise layer, which rounds once and no constant."""

    name = "scale-by-layers"
    rules = (merge_reshapes, compute_before_reshaping, fold_into_layer_before, scale_by_depthwise_layer)


class _Rebuilder:
    """Copies a float graph, node by node, into one of integers. `made` holds the new tensor for each old one."""

    def __init__(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self.builder = Builder()
        self.made: dict[Value, Value] = {}

    def type_of(self, value: Value, dtype: DType | None = None) -> TensorType:
        return self.calibration.type_of(value, dtype) if is_float(value) else value.type

    def as_type(self, value: Value, like: TensorType) -> Value:
        if not value.is_constant:
            return convert(self.builder, self.made[value], like)
        if not is_float(value):
            return value
        return Value.constant(quantize(value.array, like), value.name, like.quant)

    def rebuild(self, graph: Graph, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> Graph:
        """`graph` in integers, with ports of those types."""
        builder = self.builder
        for value, type in zip(graph.inputs, inputs, strict=True):
            builder.layer_name = value.name
            self.made[value] = convert(builder, builder.input(value.name, type), self.type_of(value))
        for state in graph.states:
            type = self.type_of(state.value)
            initial = quantize(state.initial, type) if is_float(state.value) else state.initial
            self.made[state.value] = builder.state(state.value.name, type, initial).value
        for node in graph.nodes:
            builder.layer_name = node.name
            self.made.update(zip(node.outputs, self._results(node), strict=True))
        for old, new in zip(graph.states, builder.graph.states, strict=True):
            new.update = self.as_type(old.update, new.value.type)
        return builder.finish(*map(self._port, graph.outputs, outputs))

    def _port(self, value: Value, type: TensorType) -> Value:
        self.builder.layer_name = value.name
        port = self.as_type(value, type)
        return port if port.name == value.name else self.builder.apply(Reshape(type.shape), port)

    def _results(self, node: Node) -> tuple[Value, ...]:
        op, tensors = node.op, (*node.inputs, *node.outputs)
        if isinstance(op, Scan):
            return self._loop(node, op)
        result = self.type_of(node.output)
        if not any(map(is_float, tensors)):
            return self._add(node, op, [self.made.get(x, x) for x in node.inputs], [result])
        if node in self.calibration.pinned and not shares_scale(node):
            return (self._as_pinned(node, self.calibration.pinned[node], result),)
        if any(self.type_of(x).dtype.is_float for x in computed_floats(tensors)):
            return (self._in_float(node, result),)
        if only_selects(op) and is_float(node.output):
            operands = [self.as_type(x, result) if is_float(x) else self.made.get(x, x) for x in node.inputs]
            return self._add(node, on_stored_values(op, result), operands, [result])
        computed = result
        if is_float(node.output) and any(map(self.calibration.widened_dtype, computed_floats(node.inputs))):
            # An int8 layer would round the operand that was widened, so the result is rounded instead.
            computed = self.type_of(node.output, DType.INT16)
        if is_too_coarse(node, computed.dtype):
            return (self._in_float(node, result),)
        operands = [self._operand(node, x, computed.dtype) for x in node.inputs]
        made = compute_in_integers(self.builder, op, operands, computed)
        return (convert(self.builder, made, result) if made else self._in_float(node, result),)

    def _as_pinned(self, node: Node, dtype: DType, result: TensorType) -> Value:
        """It computes in `dtype`, whatever its operands are."""
        if dtype.is_float or is_too_coarse(node, dtype):
            return self._in_float(node, result)
        operands = [
            self._operand(node, x, dtype) if x.is_constant else self.as_type(x, self.type_of(x, dtype))
            for x in node.inputs
        ]
        made = compute_in_integers(self.builder, node.op, operands, self.type_of(node.output, dtype))
        return convert(self.builder, made, result) if made else self._in_float(node, result)

    def _add(
        self, node: Node, op: Operator, operands: Sequence[Value], types: Sequence[TensorType]
    ) -> tuple[Value, ...]:
        outputs = tuple(Value(value.name, type) for value, type in zip(node.outputs, types, strict=True))
        return self.builder.add(Node(op, tuple(operands), outputs))

    def _loop(self, node: Node, op: Scan) -> tuple[Value, ...]:
        inputs, outputs = list(map(self.type_of, op.body.inputs)), list(map(self.type_of, op.body.outputs))
        op = replace(op, body=_Rebuilder(self.calibration).rebuild(op.body, inputs, outputs))
        operands = [self.as_type(x, type) for x, type in zip(node.inputs, inputs, strict=True)]
        return self._add(node, op, operands, op.infer([x.type for x in operands]))

    def _operand(self, node: Node, x: Value, result: DType) -> Value:
        op, dtype = node.op, result
        if not is_float(node.output):
            dtype = self.calibration.widened_dtype(x) or self.calibration.dtype
        if x.is_constant:
            rounded = isinstance(op, MatMul) or (isinstance(op, Elementwise) and op.function in ROUNDED_CONSTANTS)
            return _quantized_constant(x, dtype) if rounded and x.type.dtype.is_float else x
        widens = isinstance(op, Conv | Dense) and dtype == DType.INT16
        return self.made[x] if widens or isinstance(op, Elementwise) else self.as_type(x, self.type_of(x, dtype))

    def _in_float(self, node: Node, result: TensorType) -> Value:
        operands = tuple(x if x.is_constant else self.as_type(x, x.type) for x in node.inputs)
        (in_float,) = self._add(node, node.op, operands, [node.output.type])
        return convert(self.builder, in_float, result)


def _quantized_constant(constant: Value, dtype: DType) -> Value:
    real = dequantize(constant.array, constant.type)
    if not np.isfinite(real).all():
        return constant
    type = TensorType(real.shape, dtype, Span().including(real).quantization(dtype))
    return Value.constant(quantize(real, type), constant.name, type.quant)


def in_integers(calibration: Calibration, float_ports: bool) -> Graph:
    """The calibrated graph, with float ports quantized unless `float_ports`.

    An operator with no integer form stays float inside.
    """
    graph, rebuilder = calibration.graph, _Rebuilder(calibration)

    def port_type(value: Value) -> TensorType:
        if float_ports or value.is_constant:
            return value.type
        return rebuilder.type_of(value, calibration.widened_dtype(value) or calibration.dtype)

    return rebuilder.rebuild(graph, list(map(port_type, graph.inputs)), list(map(port_type, graph.outputs)))

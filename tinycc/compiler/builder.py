"""Builds a graph node by node, inferring types and folding what is constant."""

from dataclasses import replace
from typing import Any

import numpy as np

from tinycc.compiler import limits
from tinycc.compiler.graph import Graph, Node, State, Value
from tinycc.compiler.interpreter import effort, evaluate
from tinycc.compiler.operators import Elementwise, Operator, Reshape
from tinycc.compiler.types import Array, DType, Quantization, Shape, TensorType
from tinycc.compiler.verifier import verify_node, verify_type


class Builder:
    def __init__(self) -> None:
        self.graph = Graph()
        self.layer_name = ""
        """The name of results that are given none: a front end sets it to the layer it is lowering."""
        self._folding_effort = 0

    def input(self, name: str, type: TensorType) -> Value:
        verify_type(type)
        self.graph.inputs.append(Value(name, type))
        return self.graph.inputs[-1]

    def state(self, name: str, type: TensorType, initial: Array) -> State:
        """A state that keeps its contents until the caller sets `update`."""
        value = Value(name, type)
        self.graph.states.append(State(value, initial, value))
        return self.graph.states[-1]

    def apply(
        self,
        op: Operator,
        *inputs: Value,
        dtype: DType | None = None,
        quant: Quantization | None = None,
        name: str | None = None,
    ) -> Value:
        """The result of `op`. Its elements are like the first operand's unless `dtype` or `quant` is given."""
        (type,) = op.infer([value.type for value in inputs])
        if dtype or quant:
            type = replace(type, dtype=dtype or type.dtype, quant=quant)
        return self.add(Node(op, inputs, (Value(self.layer_name if name is None else name, type),)))[0]

    def apply_all(self, op: Operator, *inputs: Value) -> tuple[Value, ...]:
        """The results of an operator that has several."""
        types = op.infer([value.type for value in inputs])
        return self.add(Node(op, inputs, tuple(Value(self.layer_name, type) for type in types)))

    def add(self, node: Node) -> tuple[Value, ...]:
        """Append `node` and return its results: constants in their place, if all its operands are constant."""
        verify_node(node)
        if all(value.is_constant for value in node.inputs):
            self._folding_effort += effort(node)
            limits.check_limit("the work of computing the constants", self._folding_effort, limits.FOLDING_EFFORT)
            arrays = evaluate(node, [value.array for value in node.inputs])
            return tuple(replace(value, data=array) for value, array in zip(node.outputs, arrays, strict=True))
        limits.check_limit("the number of operators", len(self.graph.nodes) + 1, limits.OPERATORS)
        self.graph.nodes.append(node)
        return node.outputs

    def elementwise(self, function: str, *operands: Value | Array | float, **attributes: Any) -> Value:
        """Plain numbers and arrays among the operands become constants of the last value's element type."""
        dtype = next(item.type.dtype for item in reversed(operands) if isinstance(item, Value))
        values = [x if isinstance(x, Value) else Value.constant(np.asarray(x, dtype.numpy)) for x in operands]
        return self.apply(Elementwise(function, **attributes), *values)

    def reshape(self, value: Value, shape: Shape) -> Value:
        shape = tuple(map(int, shape))
        return value if value.type.shape == shape else self.apply(Reshape(shape), value)

    def finish(self, *outputs: Value) -> Graph:
        self.graph.outputs = list(outputs)
        return self.graph

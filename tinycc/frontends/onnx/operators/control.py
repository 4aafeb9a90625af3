"""Lowers ONNX's control flow: branches on constants, and loops of a fixed length."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from onnx import GraphProto

from tinycc.compiler import limits
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Graph, Value
from tinycc.compiler.interpreter import execute
from tinycc.compiler.operators import Scan
from tinycc.compiler.operators.base import require
from tinycc.compiler.rewrite import without_dead_nodes
from tinycc.compiler.types import DType, TensorType
from tinycc.frontends.lowering import shapes
from tinycc.frontends.onnx.layer import Layer, Lowering, Operand, Result
from tinycc.frontends.onnx.nodes import kind_of

DATA_DEPENDENT_LOOP = "how often it runs depends on the data, so export it with a fixed length"


class Course(NamedTuple):
    """How a Scan goes through one of the tensors that it reads or writes a slice at a time."""

    axis: int
    backwards: bool


class Carried(NamedTuple):
    """A tensor that each step of a loop hands to the next."""

    start: Value
    update: Value


def _if(layer: Layer) -> list[Operand]:
    branches = layer.graph("else_branch"), layer.graph("then_branch")
    return layer.scope.nested(layer.builder, layer.scope.find).run(branches[bool(layer.array(0).item())], {})


@dataclass(frozen=True)
class Body:
    """A loop's body. Its last inputs are the `captured` tensors, which it reads from outside the loop."""

    graph: Graph
    captured: list[Value]

    @classmethod
    def of(cls, layer: Layer, source: GraphProto, inputs: Sequence[TensorType | Operand]) -> "Body":
        """An input that is given as a constant, not as a type, is that constant in every step."""
        builder, captured, layer_name = Builder(), [], layer.builder.layer_name

        def capture(name: str) -> Operand:
            operand = layer.scope.find(name)
            if operand.value.is_constant:
                return operand
            captured.append(operand.value)
            return Operand(builder.input(str(name), operand.value.type), operand.shifted)

        given = {
            port.name: item if isinstance(item, Operand) else Operand(builder.input(str(port.name), item))
            for port, item in zip(source.input, inputs, strict=True)
        }
        outputs = layer.scope.nested(builder, capture).run(source, given)
        builder.layer_name, builder.graph.simulates_quantization = layer_name, True
        return cls(builder.finish(*(output.plain(builder) for output in outputs)), captured)


def _scan(layer: Layer) -> list[Value]:
    require(layer.opset >= 9, "its opset is too old")
    builder, operands, read = layer.builder, layer.all_inputs(), layer.integer("num_scan_inputs")
    require(0 < read <= len(operands), "it has nothing to scan")
    carried = len(operands) - read
    reading, writing = _courses(layer, "input", read), _courses(layer, "output", len(layer.output_names) - carried)
    reverse = reading[0].backwards

    def oriented(x: Value, course: Course) -> Value:
        return x if course.backwards == reverse else shapes.index_axis(builder, x, 0, slice(None, None, -1))

    sequences = [
        oriented(shapes.move_axis(builder, x, course.axis, 0), course)
        for x, course in zip(operands[carried:], reading, strict=True)
    ]
    types = [x.type for x in operands[:carried]] + [x.type.with_shape(x.type.shape[1:]) for x in sequences]
    body = Body.of(layer, layer.graph("body"), types)
    scan = Scan(without_dead_nodes(body.graph), sequences[0].type.shape[0], carried, read, reverse)
    results = builder.apply_all(scan, *operands[:carried], *sequences, *body.captured)
    stacks = [
        shapes.move_axis(builder, oriented(x, course), 0, course.axis)
        for x, course in zip(results[carried:], writing, strict=True)
    ]
    return [*results[:carried], *stacks]


def _courses(layer: Layer, side: str, count: int) -> list[Course]:
    axes, directions = (layer.integers(f"scan_{side}_{name}", [0] * count) for name in ("axes", "directions"))
    return [Course(axis, bool(direction)) for axis, direction in zip(axes, directions, strict=True)]


def _loop(layer: Layer) -> list[Result]:
    """Its inputs, like its body's, are the steps, whether it goes on, and the carried tensors."""
    require(not layer.has(1) or layer.array(1).item(), "it never runs")
    source, indices = layer.graph("body"), range(len(layer.inputs) - 2)
    constants = _constants_handed_on(layer, source)
    initial = {index: layer.input(2 + index) for index in indices if index not in constants}
    given = [constants[index] if index in constants else initial[index].type for index in indices]
    body = Body.of(layer, source, [TensorType((), DType.INT64), Operand(Value.constant(np.array(True))), *given])
    (step, *inputs), (condition, *outputs) = body.graph.inputs, body.graph.outputs
    outputs = [value for index, value in enumerate(outputs) if index not in constants]
    carried, captured = inputs[: len(initial)], inputs[len(initial) :]
    length = layer.whole_number(0, limits.OPERATORS + 1)
    if layer.has(1) and not (condition.is_constant and condition.array.item()):
        counters = dict(zip(carried, map(Carried, initial.values(), outputs), strict=True))
        length = _count_steps(body.graph, step, condition, counters, length)
    limits.check_limit("the number of its steps", length, limits.OPERATORS)
    graph = without_dead_nodes(replace(body.graph, inputs=[*carried, step, *captured], outputs=outputs))
    steps = Value.constant(np.arange(length, dtype=np.int64))
    scan = Scan(graph, length, carried=len(initial), sequences=1)
    results: list[Result] = [*layer.builder.apply_all(scan, *initial.values(), steps, *body.captured)]
    for index, constant in constants.items():
        results.insert(index, constant)
    return results


def _constants_handed_on(layer: Layer, body: GraphProto) -> dict[int, Operand]:
    """The carried constants that the body leaves as they are, by position. tf2onnx passes weights in like this."""
    origins: dict[str, str] = {}
    for node in body.node:
        if kind_of(node) == "Identity":
            origins[node.output[0]] = origins.get(node.input[0], node.input[0])
    carried = zip(layer.inputs[2:], body.input[2:], body.output[1:], strict=False)
    return {
        index: start
        for index, (start, before, after) in enumerate(carried)
        if start and start.value.is_constant and origins.get(after.name, after.name) == before.name
    }


def _count_steps(body: Graph, step: Value, condition: Value, carried: dict[Value, Carried], most: int) -> int:
    """Runs the part of the body that decides when to stop."""
    import networkx as nx

    needs = {value: node.inputs for node in body.nodes for value in node.outputs}
    needs |= {value: (carry.update,) for value, carry in carried.items()}
    needed = set(nx.dfs_preorder_nodes(nx.DiGraph({condition: (), **needs}), condition))
    counters = [value for value in body.inputs if value in needed and value is not step]
    require(all(value in carried and carried[value].start.is_constant for value in counters), DATA_DEPENDENT_LOOP)
    nodes = [node for node in body.nodes if not needed.isdisjoint(node.outputs)]
    counting = Graph([step, *counters], nodes, [condition, *(carried[value].update for value in counters)])
    state = [carried[value].start.array for value in counters]
    for index in range(min(most, limits.OPERATORS + 1)):
        goes_on, *state = execute(counting, dict(zip(counting.inputs, [np.array(index), *state], strict=True)))
        if not goes_on.item():
            return index + 1
    return most


LOWERINGS: dict[str, Lowering] = {"If": _if, "Loop": _loop, "Scan": _scan}

"""Lowers ONNX's control flow: branches on constants, and loops of a fixed length."""

from collections.abc import Sequence
from dataclasses import dataclass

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
from tinycc.frontends.onnx.layer import Layer, Lowering, Operand

DATA_DEPENDENT_LOOP = "how often it runs depends on the data, so export it with a fixed length"


def _if(layer: Layer) -> list[Operand]:
    branches = layer.graph("else_branch"), layer.graph("then_branch")
    return layer.scope.nested(layer.builder, layer.scope.find).run(branches[bool(layer.array(0).item())], {})


@dataclass(frozen=True)
class Body:
    """A loop's body. Its last inputs are the `captured` tensors, which it reads from outside the loop."""

    graph: Graph
    captured: list[Value]

    @classmethod
    def of(cls, layer: Layer, source: GraphProto, inputs: Sequence[TensorType | Value]) -> "Body":
        """An input that is given as a constant, not as a type, is that constant in every step."""
        builder, captured, layer_name = Builder(), [], layer.builder.layer_name

        def capture(name: str) -> Operand:
            operand = layer.scope.find(name)
            if operand.value.is_constant:
                return operand
            captured.append(operand.value)
            return Operand(builder.input(str(name), operand.value.type), operand.shifted)

        given = {
            port.name: item if isinstance(item, Value) else builder.input(str(port.name), item)
            for port, item in zip(source.input, inputs, strict=True)
        }
        outputs = layer.scope.nested(builder, capture).run(source, given)
        builder.layer_name = layer_name
        return cls(builder.finish(*(output.plain(builder) for output in outputs)), captured)


def _scan(layer: Layer) -> list[Value]:
    require(layer.opset >= 9, "its opset is too old")
    builder, operands, count = layer.builder, layer.all_inputs(), layer.integer("num_scan_inputs")
    require(0 < count <= len(operands), "it has nothing to scan")
    carried, stacks = len(operands) - count, layer.output_count - len(operands) + count
    axes = layer.integers("scan_input_axes", [0] * count), layer.integers("scan_output_axes", [0] * stacks)
    reads_back = layer.integers("scan_input_directions", [0] * count)
    writes_back = layer.integers("scan_output_directions", [0] * stacks)
    reverse = bool(reads_back[0])

    def oriented(x: Value, backwards: int) -> Value:
        return x if bool(backwards) == reverse else shapes.index_axis(builder, x, 0, slice(None, None, -1))

    sequences = [
        oriented(shapes.move_axis(builder, x, axis, 0), backwards)
        for x, axis, backwards in zip(operands[carried:], axes[0], reads_back, strict=True)
    ]
    types = [x.type for x in operands[:carried]] + [x.type.with_shape(x.type.shape[1:]) for x in sequences]
    body = Body.of(layer, layer.graph("body"), types)
    scan = Scan(without_dead_nodes(body.graph), sequences[0].type.shape[0], carried, count, reverse)
    results = builder.apply_all(scan, *operands[:carried], *sequences, *body.captured)
    written = zip(results[carried:], axes[1], writes_back, strict=True)
    return [*results[:carried], *(shapes.move_axis(builder, oriented(x, back), 0, axis) for x, axis, back in written)]


def _loop(layer: Layer) -> Sequence[Value]:
    initial = [layer.input(index) for index in range(2, len(layer.inputs))]
    require(not layer.has(1) or layer.array(1).item(), "it never runs")
    step_type, running = TensorType((), DType.INT64), Value.constant(np.array(True))
    body = Body.of(layer, layer.graph("body"), [step_type, running, *(x.type for x in initial)])
    (step, *inputs), (condition, *outputs) = body.graph.inputs, body.graph.outputs
    carried, captured = inputs[: len(initial)], inputs[len(initial) :]
    length = int(layer.array(0).item()) if layer.has(0) else limits.OPERATORS + 1
    if layer.has(1) and not (condition.is_constant and condition.array.item()):
        counters = {value: (start, update) for value, start, update in zip(carried, initial, outputs, strict=False)}
        length = _count_steps(body.graph, step, condition, counters, length)
    limits.check_limit("the number of its steps", length, limits.OPERATORS)
    graph = without_dead_nodes(Graph([*carried, step, *captured], body.graph.nodes, outputs))
    steps = Value.constant(np.arange(max(length, 0), dtype=np.int64))
    return layer.builder.apply_all(Scan(graph, length, len(initial), 1), *initial, steps, *body.captured)


def _count_steps(
    body: Graph, step: Value, condition: Value, carried: dict[Value, tuple[Value, Value]], most: int
) -> int:
    """Runs the part of the body that decides when to stop. `carried` gives each such input's start and update."""
    producers, pending, needed = body.producers(), [condition], set()
    while pending:
        if (value := pending.pop()) not in needed:
            needed.add(value)
            pending += producers[value].inputs if value in producers else carried.get(value, ())[1:]
    counters = [value for value in body.inputs if value in needed and value is not step]
    require(all(value in carried and carried[value][0].is_constant for value in counters), DATA_DEPENDENT_LOOP)
    nodes = [node for node in body.nodes if not needed.isdisjoint(node.outputs)]
    counting = Graph([step, *counters], nodes, [condition, *(carried[value][1] for value in counters)])
    state = [carried[value][0].array for value in counters]
    for index in range(min(most, limits.OPERATORS + 1)):
        goes_on, *state = execute(counting, dict(zip(counting.inputs, [np.array(index), *state], strict=True)))
        if not goes_on.item():
            return index + 1
    return most


LOWERINGS: dict[str, Lowering] = {"If": _if, "Loop": _loop, "Scan": _scan}

"""Holds the generated code to the interpreter, and the interpreter to other runtimes, layer by layer."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import Elementwise, Scan
from tinycc.compiler.operators.integer_rules import integer_rule
from tinycc.compiler.types import Array
from tinycc.validation.comparison import Check, Mismatch, compare
from tinycc.validation.harness import Firmware, Sample


@dataclass(frozen=True)
class Verification:
    checks: tuple[Check, ...]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return "\n".join(map(str, self.checks))


def check_generated_code(firmware: Firmware, samples: Sequence[Sample]) -> Check:
    """`firmware` traces. Integers must be equal, unless they are rounded from a transcendental function."""
    graph = firmware.sources.program.network.graph
    inexact = {value for node in graph.nodes if _rounds_floats(node) for value in node.outputs if value.type.quant}
    title = f"code for {firmware.sources.target.name} against the interpreter"
    return _check_layers(title, graph, samples, firmware.trace(samples), lambda value: int(value in inexact))


def check_passes(imported: Graph, optimized: Graph, samples: Sequence[Sample]) -> Check:
    """Where the model only simulates quantization, real integer layers may round the other way."""
    reference, steps = Interpreter(imported), int(imported.simulates_quantization)

    def run(sample: Sample) -> tuple[Mapping[Value, Array], Sequence[Array]]:
        tensors = reference.trace(sample)
        return tensors, [tensors.get(value, value.data) for value in imported.outputs]  # type: ignore[misc]

    title = "the optimized graph against the imported one"
    return _check_layers(title, optimized, samples, map(run, samples), lambda value: steps)


def _check_layers(
    title: str,
    graph: Graph,
    samples: Sequence[Sample],
    others: Iterable[tuple[Mapping[Value, Array], Sequence[Array]]],
    steps: Callable[[Value], int],
) -> Check:
    """Each layer is given the other side's tensors, so that only its own error shows."""
    interpreter = Interpreter(graph)
    compared: list[Mismatch | None] = []
    for number, (sample, (tensors, outputs)) in enumerate(zip(samples, others, strict=True)):

        def observe(value: Value, ours: Array, number: int = number, tensors: Mapping[Value, Array] = tensors) -> Array:
            if value not in tensors or value in graph.inputs:
                return ours
            theirs = tensors[value].reshape(ours.shape)
            theirs = np.where(np.ma.getmaskarray(theirs), ours, np.ma.getdata(theirs))
            compared.append(compare(value.name, number, theirs, ours, steps(value)))
            return theirs

        for value, ours, theirs in zip(graph.outputs, interpreter.run(sample, observe), outputs, strict=True):
            compared.append(compare(value.name, number, theirs, ours, steps(value)))
        if any(compared):
            break
    return Check(title, len(compared), next(filter(None, compared), None))


def _rounds_floats(node: Node) -> bool:
    op = node.op
    if isinstance(op, Scan):
        return any(_rounds_floats(inner) or inner.output.type.dtype.is_float for inner in op.body.nodes)
    return isinstance(op, Elementwise) and op.function != "convert" and not integer_rule(op.function, node.signature)

"""Holds the generated code to the interpreter, and the interpreter to other runtimes, layer by layer."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.interpreter import Evaluator, Interpreter, evaluate
from tinycc.compiler.operators import Elementwise, Scan
from tinycc.compiler.operators.integer_rules import integer_rule
from tinycc.compiler.types import Array, DType
from tinycc.validation.comparison import Check, Mismatch, compare, is_rounded, peak, steps_from_real
from tinycc.validation.harness import Firmware, Sample, completed
from tinycc.validation.loops import body_samples, quantized_loops

Trace = tuple[Mapping[Value, Array], Sequence[Array]]
"""The tensors of one run, and its outputs."""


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


def check_generated_code(
    firmware: Firmware, samples: Sequence[Sample], shipped: Firmware | None = None, evaluator: Evaluator = evaluate
) -> Check:
    """`firmware` traces. Integers must be equal, unless they are rounded from a transcendental function.

    Tracing changes what the C compiler sees, so the outputs that are checked come from `shipped`, built without it.
    """
    network = firmware.sources.program.network
    graph = network.channels_last_graph or network.graph
    inexact = {value for node in graph.nodes if rounds_floats(node) for value in _scaled_results(node)}
    title = f"code for {firmware.sources.target.name} against the interpreter"
    traces = firmware.trace(samples)
    if shipped:
        outputs = zip(*shipped.run(samples), strict=True)
        traces = (trace._replace(outputs=list(arrays)) for trace, arrays in zip(traces, outputs, strict=True))
    checks = [_check_layers(title, Interpreter(graph, evaluator), samples, traces, dict.fromkeys(inexact, 1))]
    if graph is not network.graph:
        checks += _check_stage(network.graph, graph, samples, evaluator)
    return Check.joined(title, checks)


def check_passes(
    imported: Graph,
    optimized: Graph,
    samples: Sequence[Sample],
    between: Sequence[Graph] = (),
    evaluator: Evaluator = evaluate,
) -> Check:
    """Where the model only simulates quantization, real integer layers may round the other way.

    Such errors build up unless two graphs share most of their tensors, so each stage `between` is held to the last.
    """
    checks = []
    for before, after in pairwise([*dict.fromkeys([imported, *between]), optimized]):
        checks += _check_stage(before, after, samples, evaluator)
        if not all(check.passed for check in checks):
            break
    return Check.joined("the optimized graph against the imported one", checks)


def _check_stage(before: Graph, after: Graph, samples: Sequence[Sample], evaluator: Evaluator) -> list[Check]:
    steps = _lowering_steps(before, after) if before.simulates_quantization else {}
    bodies = {node.outputs: body for node, body in quantized_loops(after).items() if body.simulates_quantization}
    loops = [(node, body) for node, body in quantized_loops(before).items() if node.outputs in bodies]
    unjudged = {value for node, _ in loops for value in node.outputs}
    traces = _traces(before, samples, evaluator)
    checks = [_check_layers("", Interpreter(after, evaluator), samples, traces, steps, unjudged)]
    for number, (tensors, _) in enumerate(_traces(before, samples, evaluator) if loops else ()):
        for node, body in loops:
            inner = _check_stage(body, bodies[node.outputs], body_samples(node, tensors), evaluator)
            checks += [check.on_sample(number) for check in inner]
    return checks


def _traces(graph: Graph, samples: Sequence[Sample], evaluator: Evaluator) -> Iterator[Trace]:
    interpreter = Interpreter(graph, evaluator)
    for sample in samples:
        tensors = interpreter.trace(sample)
        yield tensors, [value.array if value.is_constant else tensors[value] for value in graph.outputs]


def _lowering_steps(before: Graph, after: Graph) -> dict[Value, int]:
    """A conversion also passes on the error of an operand that is new, and so is never put right."""
    steps: dict[Value, int] = {}
    known = {*before.sources, *before.producers()}
    for node in after.nodes:
        for value in filter(is_rounded, node.outputs):
            steps[value], x = steps_from_real(node), node.inputs[0]
            if node.op == Elementwise("convert") and x.type.quant and value.type.quant and x not in known:
                steps[value] += round(steps.get(x, 0) * x.type.scale / value.type.scale)
    return steps


def _check_layers(
    title: str,
    interpreter: Interpreter,
    samples: Sequence[Sample],
    others: Iterable[Trace],
    steps: Mapping[Value, int],
    unjudged: Collection[Value] = (),
) -> Check:
    """Each layer is given the other side's tensors, so that only its own error shows."""
    graph, producers = interpreter.graph, interpreter.graph.producers()
    compared: list[Mismatch | None] = []
    peaks: dict[Value, float] = {}

    def judge(number: int, value: Value, theirs: Array, ours: Array) -> None:
        operands = max((peaks.get(x, 0.0) for x in producers[value].inputs), default=0.0) if value in producers else 0.0
        compared.append(compare(value.name, number, theirs, ours, steps.get(value, 0), operand_peak=operands))

    def observe(number: int, tensors: Mapping[Value, Array], value: Value, ours: Array) -> Array:
        peaks[value] = peak(ours)
        if value not in tensors or value in graph.inputs:
            return ours
        theirs = completed(tensors[value], ours)
        if value not in unjudged:
            judge(number, value, theirs, ours)
        return theirs

    for number, (sample, (tensors, outputs)) in enumerate(zip(samples, others, strict=True)):
        results = interpreter.run(sample, partial(observe, number, tensors))
        for value, ours, theirs in zip(graph.outputs, results, outputs, strict=True):
            judge(number, value, theirs, ours)
        if any(compared):
            break
    return Check(title, len(compared), next(filter(None, compared), None))


def _scaled_results(node: Node) -> list[Value]:
    """An ONNX loop hands out plain integers, whose scale is only given where they are read."""
    plain = (DType.INT8, DType.UINT8, DType.INT16) if isinstance(node.op, Scan) else ()
    return [value for value in node.outputs if value.type.quant or value.type.dtype in plain]


def rounds_floats(node: Node) -> bool:
    op = node.op
    if isinstance(op, Scan):
        return any(rounds_floats(inner) or inner.output.type.dtype.is_float for inner in op.body.nodes)
    return isinstance(op, Elementwise) and op.function != "convert" and not integer_rule(op.function, node.signature)

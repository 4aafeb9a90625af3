"""Holds the interpreter to onnxruntime: float models end to end, and quantized ones layer by layer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import ModelProto

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.namespace import NUMPY
from tinycc.compiler.operators import Elementwise, Reshape, Scan, Transpose
from tinycc.compiler.operators.integer_rules import integer_rule
from tinycc.compiler.types import Array, DType
from tinycc.frontends.onnx.exporter import export_with_names
from tinycc.validation.comparison import Check, Mismatch, compare, is_rounded, peak, steps_from_real
from tinycc.validation.references.onnx_models import OWN_EXPORT, reference_model
from tinycc.validation.references.onnx_session import CannotRun, Session

__all__ = ["check_onnxruntime", "reference_model"]

Samples = Sequence[Sequence[Array]]
LOOP_STEPS = 4
"""How many steps of a quantized loop are checked in each sample."""
FLOAT_ROUNDING = 2.0**-22
"""The share of a number that float32 arithmetic may lose."""


def check_onnxruntime(graph: Graph, samples: Samples, model: ModelProto | None = None, origin: str = "") -> Check:
    """`graph` is the unoptimized import of `model`. Without a model that can serve, the graph's own export is run.

    Each quantized layer is given the interpreter's own inputs, and must come within one step of it.
    """
    if model is not None:
        try:
            return _check(_of_source(graph, model), samples, origin)
        except CannotRun as error:
            origin = f"{OWN_EXPORT}, because {origin or 'the model'} cannot serve: {error}"
    try:
        return _check(_of_export(graph), samples, origin or OWN_EXPORT)
    except CannotRun as error:
        return Check("interpreter against onnxruntime", skipped=str(error))


@dataclass(frozen=True)
class _Reference:
    """A model, with the name in it of some of the graph's values, in order. It goes on from our own at the `cuts`."""

    graph: Graph
    model: ModelProto
    names: dict[Value, str]
    cuts: set[Value]
    loops: Sequence[Node] = ()
    """Quantized loops. Rounding builds up from step to step, so their bodies are checked in their place."""


def _computed(graph: Graph) -> list[Value]:
    return [value for node in graph.nodes for value in node.outputs]


def _is_quantized(graph: Graph) -> bool:
    return any(value.type.quant for value in _computed(graph)) or any(map(_is_quantized_loop, graph.nodes))


def _is_quantized_loop(node: Node) -> bool:
    return isinstance(node.op, Scan) and _is_quantized(node.op.body)


def _of_export(graph: Graph) -> _Reference:
    (model, names), computed = export_with_names(graph), _computed(graph)
    cuts = set(computed if _is_quantized(graph) else filter(is_rounded, computed))
    loops = list(filter(_is_quantized_loop, graph.nodes))
    return _Reference(graph, model, {value: names[value] for value in computed}, cuts, loops)


def _of_source(graph: Graph, model: ModelProto) -> _Reference:
    """A tensor of the model is the last value that has its name."""
    if graph.states:
        raise CannotRun("it carries no state from run to run")
    tensors = {name for node in model.graph.node for name in node.output if name}
    last = {value.name: value for value in _computed(graph)}
    names = {value: value.name for value in _computed(graph) if value.name in tensors and last[value.name] is value}
    cuts = set(filter(is_rounded, names))
    if not cuts and any(node.output.type.quant and node.inputs[0].type.dtype.is_float for node in graph.nodes):
        raise CannotRun("its quantized tensors cannot be told apart")
    return _Reference(graph, model, names, cuts)


def _check(reference: _Reference, samples: Samples, origin: str) -> Check:
    graph, names, cuts = reference.graph, reference.names, reference.cuts
    title = f"interpreter against onnxruntime {'layer by layer' if cuts else 'end to end'}"
    title += f" ({origin})" if origin else ""
    session = Session(reference.model, list(names.values()), {names[value]: value.type for value in cuts})
    interpreter, loop_operands, count = Interpreter(graph), [], 0
    for index, sample in enumerate(samples):
        trace = interpreter.trace(sample)
        outputs, tensors = session.run([trace[x] for x in graph.sources], {names[x]: trace[x] for x in cuts})
        compared, mismatch = _judge(reference, trace, outputs, tensors, index)
        count += compared
        if mismatch:
            return Check(title, count, mismatch)
        loop_operands.append([[trace.get(value, value.data) for value in loop.inputs] for loop in reference.loops])
    checks = [_check_body(loop, runs) for loop, *runs in zip(reference.loops, *loop_operands, strict=True)]
    mismatch = next((check.mismatch for check in checks if check.mismatch), None)
    return Check(title, count + sum(check.tensors for check in checks), mismatch)


def _judge(
    reference: _Reference, trace: dict[Value, Array], outputs: list[Array], tensors: dict[str, Array], sample: int
) -> tuple[int, Mismatch | None]:
    """Compares the cuts and the results. If one differs, any earlier layer that differs too is named in its place."""
    graph, producers = reference.graph, reference.graph.producers()
    if len(outputs) != len(graph.results):
        raise CannotRun(f"it has {len(outputs)} outputs, not {len(graph.results)}")

    def first_mismatch(pairs: Iterable[tuple[Value, Array]]) -> Mismatch | None:
        for value, expected in pairs:
            got = value.array if value.is_constant else trace[value]
            if got.squeeze().shape != expected.squeeze().shape:
                return Mismatch(value.name, sample, np.inf, 0)
            steps, operands = _steps(value, producers.get(value), got), _operand_peak(value, producers, trace)
            if mismatch := compare(value.name, sample, got, expected, steps, operand_peak=operands):
                return mismatch
        return None

    named = [(value, tensors[name]) for value, name in reference.names.items()]
    layers = [(x, tensor) for x, tensor in named if x not in reference.cuts or _is_comparable(producers[x])]
    judged = [pair for pair in layers if pair[0] in reference.cuts]
    judged += [pair for pair in zip(graph.results, outputs, strict=True) if pair[0] not in reference.cuts]
    mismatch = first_mismatch(judged)
    return len(judged), mismatch and (first_mismatch(x for x in layers if x[1].shape == x[0].type.shape) or mismatch)


def _operand_peak(value: Value, producers: dict[Value, Node], trace: dict[Value, Array]) -> float:
    """Of the last layer that computed anything: a saturated logistic is as inexact after a reshape as before."""
    while (node := producers.get(value)) and isinstance(node.op, Reshape | Transpose):
        value = node.inputs[0]
    return max((peak(trace[x]) for x in node.inputs if x in trace), default=0.0) if node else 0.0


def _is_comparable(node: Node) -> bool:
    """TFLM compares quantized numbers after rounding them, which has no counterpart within a step."""
    if isinstance(node.op, Elementwise) and node.output.type.dtype == DType.BOOL:
        return not integer_rule(node.op.function, node.signature)
    return not _is_quantized_loop(node)


def _steps(value: Value, node: Node | None, got: Array) -> int:
    """One step for what is rounded, but more where steps are finer than TFLM's tables or onnxruntime's float32."""
    if not is_rounded(value):
        return 0
    return (steps_from_real(node) if node else 1) + int(np.abs(got, dtype=np.float64).max() * FLOAT_ROUNDING)


def _check_body(loop: Node, runs: Sequence[Sequence[Array | None]]) -> Check:
    """The body alone, on the inputs that it had in some of the loop's steps."""
    op = loop.op
    assert isinstance(op, Scan)
    recorder = replace(op, body=replace(op.body, outputs=[*op.body.outputs[: op.carried], *op.body.inputs]))
    steps = np.unique(np.linspace(0, op.length - 1, LOOP_STEPS, dtype=int))
    stacks = [recorder.evaluate_all(NUMPY, operands, loop.signature)[op.carried :] for operands in runs]
    check = _check(_of_export(op.body), [[np.asarray(x[step]) for x in run] for run in stacks for step in steps], "")
    mismatch = check.mismatch and replace(check.mismatch, sample=check.mismatch.sample // len(steps))
    return replace(check, mismatch=mismatch)

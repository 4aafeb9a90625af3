"""Holds the interpreter to onnxruntime: float models end to end, and quantized ones layer by layer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import ModelProto

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.namespace import NUMPY
from tinycc.compiler.operators import Scan
from tinycc.compiler.types import Array
from tinycc.frontends.onnx.exporter import export_with_names
from tinycc.validation.comparison import Check, Mismatch, compare
from tinycc.validation.references.onnx_models import OWN_EXPORT, reference_model
from tinycc.validation.references.onnx_session import CannotRun, Session

__all__ = ["check_onnxruntime", "reference_model"]

Samples = Sequence[Sequence[Array]]
LOOP_STEPS = 4
"""How many steps of a quantized loop are checked in each sample."""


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
    return any(value.type.quant for value in _computed(graph)) or bool(_quantized_loops(graph))


def _quantized_loops(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node.op, Scan) and _is_quantized(node.op.body)]


def _is_rounded(value: Value) -> bool:
    return bool(value.type.quant) or value.type.dtype.numpy in (np.int8, np.uint8)


def _of_export(graph: Graph) -> _Reference:
    (model, names), computed = export_with_names(graph), _computed(graph)
    cuts = set(computed if _is_quantized(graph) else filter(_is_rounded, computed))
    return _Reference(graph, model, {value: names[value] for value in computed}, cuts, _quantized_loops(graph))


def _of_source(graph: Graph, model: ModelProto) -> _Reference:
    """A tensor of the model is the last value that has its name."""
    if graph.states:
        raise CannotRun("it carries no state from run to run")
    tensors = {name for node in model.graph.node for name in node.output if name}
    last = {value.name: value for value in _computed(graph)}
    names = {value: value.name for value in _computed(graph) if value.name in tensors and last[value.name] is value}
    cuts = set(filter(_is_rounded, names))
    if not cuts and any(node.output.type.quant and node.inputs[0].type.dtype.is_float for node in graph.nodes):
        raise CannotRun("its quantized tensors cannot be told apart")
    return _Reference(graph, model, names, cuts)


def _check(reference: _Reference, samples: Samples, origin: str) -> Check:
    graph, names, cuts = reference.graph, reference.names, reference.cuts
    title = f"interpreter against onnxruntime {'layer by layer' if cuts else 'end to end'}"
    title += f" ({origin})" if origin else ""
    session = Session(reference.model, list(names.values()), {names[value]: value.type for value in cuts})
    skipped = {value for loop in reference.loops for value in loop.outputs}
    interpreter, traces, count = Interpreter(graph), [], 0
    for index, sample in enumerate(samples):
        trace = interpreter.trace(sample)
        outputs, tensors = session.run([trace[x] for x in graph.sources], {names[x]: trace[x] for x in cuts})
        if len(outputs) != len(graph.results):
            raise CannotRun(f"it has {len(outputs)} outputs, not {len(graph.results)}")
        layers = [(value, tensors[name]) for value, name in names.items() if value not in skipped]
        judged = [pair for pair in layers if pair[0] in cuts]
        judged += [pair for pair in zip(graph.results, outputs, strict=True) if pair[0] not in cuts]
        count += len(judged)
        if mismatch := next(_mismatches(judged, trace, index), None):
            comparable = [(value, tensor) for value, tensor in layers if tensor.shape == value.type.shape]
            return Check(title, count, next(_mismatches(comparable, trace, index), mismatch))
        traces.append([[trace.get(value, value.data) for value in loop.inputs] for loop in reference.loops])
    for position, loop in enumerate(reference.loops):
        check = _check_body(loop, [operands[position] for operands in traces])
        count += check.tensors
        if check.mismatch:
            return Check(title, count, check.mismatch)
    return Check(title, count)


def _mismatches(pairs: Sequence[tuple[Value, Array]], trace: dict[Value, Array], sample: int) -> Iterator[Mismatch]:
    for value, expected in pairs:
        got = value.array if value.is_constant else trace[value]
        if got.squeeze().shape != expected.squeeze().shape:
            yield Mismatch(value.name, sample, np.inf, 0)
        elif mismatch := compare(value.name, sample, got, expected, steps=int(_is_rounded(value))):
            yield mismatch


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

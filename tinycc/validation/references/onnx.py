"""Holds the interpreter to onnxruntime: float models end to end, and quantized ones layer by layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnx import ModelProto

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.interpreter import Evaluator, Interpreter, evaluate
from tinycc.compiler.operators import Signal
from tinycc.compiler.types import Array
from tinycc.frontends.onnx.export.exporter import export_with_names
from tinycc.frontends.onnx.nodes import all_nodes
from tinycc.validation.comparison import Check, Mismatch, is_rounded
from tinycc.validation.loops import body_samples, is_quantized, quantized_loops
from tinycc.validation.references.onnx_layers import compare_layer
from tinycc.validation.references.onnx_models import OWN_EXPORT, reference_model
from tinycc.validation.references.onnx_session import CannotRun, Session

__all__ = ["check_onnxruntime", "reference_model"]

Samples = Sequence[Sequence[Array]]


def check_onnxruntime(
    graph: Graph, samples: Samples, model: ModelProto | None = None, origin: str = "", evaluator: Evaluator = evaluate
) -> Check:
    """`graph` is the unoptimized import of `model`. Without a model that can serve, the graph's own export is run.

    Each quantized layer is given the interpreter's own inputs, and must come within one step of it.
    """
    if any(isinstance(node.op, Signal) for node in graph.all_nodes()):
        return Check("interpreter against onnxruntime", skipped="ONNX has nothing like TFLM's Signal operators")
    if model is not None:
        try:
            return _check(_of_source(graph, model), samples, origin, evaluator)
        except CannotRun as error:
            origin = f"{OWN_EXPORT}, because {origin or 'the model'} cannot serve: {error}"
    try:
        return _check(_of_export(graph), samples, origin or OWN_EXPORT, evaluator)
    except CannotRun as error:
        return Check("interpreter against onnxruntime", skipped=str(error))


@dataclass(frozen=True)
class _Reference:
    """A model, with the name in it of some of the graph's values, in order. It goes on from our own at the `cuts`."""

    graph: Graph
    model: ModelProto
    names: dict[Value, str]
    cuts: set[Value]
    loops: Mapping[Node, Graph]


def _computed(graph: Graph) -> list[Value]:
    return [value for node in graph.nodes for value in node.outputs]


def _of_export(graph: Graph) -> _Reference:
    (model, names), computed = export_with_names(graph), _computed(graph)
    cuts = set(computed if is_quantized(graph) else filter(is_rounded, computed))
    return _Reference(graph, model, {value: names[value] for value in computed}, cuts, quantized_loops(graph))


def _of_source(graph: Graph, model: ModelProto) -> _Reference:
    """A tensor of the model is the last value that has its name."""
    if graph.states:
        raise CannotRun("it carries no state from run to run")
    if any(node.op_type == "DynamicQuantizeLSTM" for node in all_nodes(model.graph.node)):
        raise CannotRun("it rounds the inputs of an LSTM that tinycc computes in float")
    tensors = {name for node in model.graph.node for name in node.output if name}
    last = {value.name: value for value in _computed(graph)}
    names = {value: value.name for value in _computed(graph) if value.name in tensors and last[value.name] is value}
    loops = quantized_loops(graph)
    cuts = set(filter(is_rounded, names)) | {value for loop in loops for value in loop.outputs if value in names}
    if not cuts and any(node.output.type.quant and node.inputs[0].type.dtype.is_float for node in graph.nodes):
        raise CannotRun("its quantized tensors cannot be told apart")
    return _Reference(graph, model, names, cuts, loops)


def _check(reference: _Reference, samples: Samples, origin: str, evaluator: Evaluator) -> Check:
    graph, names, cuts = reference.graph, reference.names, reference.cuts
    title = f"interpreter against onnxruntime {'layer by layer' if cuts else 'end to end'}"
    title += f" ({origin})" if origin else ""
    session = Session(reference.model, list(names.values()), {names[value]: value.type for value in cuts})
    interpreter, checks = Interpreter(graph, evaluator), []
    for index, sample in enumerate(samples):
        trace = interpreter.trace(sample)
        outputs, tensors = session.run([trace[x] for x in graph.sources], {names[x]: trace[x] for x in cuts})
        checks.append(Check(title, *_judge(reference, trace, outputs, tensors, index)))
        for loop, body in reference.loops.items():
            checks.append(_check(_of_export(body), body_samples(loop, trace), "", evaluator).on_sample(index))
        if not all(check.passed for check in checks):
            break
    return Check.joined(title, checks)


def _judge(
    reference: _Reference, trace: dict[Value, Array], outputs: list[Array], tensors: dict[str, Array], sample: int
) -> tuple[int, Mismatch | None]:
    """Compares the cuts and the results. If one differs, any earlier layer that differs too is named in its place."""
    graph, cuts = reference.graph, reference.cuts
    if len(outputs) != len(graph.results):
        raise CannotRun(f"it has {len(outputs)} outputs, not {len(graph.results)}")
    producers, unjudged = graph.producers(), {value for loop in reference.loops for value in loop.outputs}

    def first_mismatch(pairs: Sequence[tuple[Value, Array]]) -> Mismatch | None:
        return next(filter(None, (compare_layer(*pair, trace, producers, sample) for pair in pairs)), None)

    layers = [(value, tensors[name]) for value, name in reference.names.items() if value not in unjudged]
    judged = [(value, tensor) for value, tensor in layers if value in cuts]
    judged += [(value, tensor) for value, tensor in zip(graph.results, outputs, strict=True) if value not in cuts]
    if not (mismatch := first_mismatch(judged)):
        return len(judged), None
    return len(judged), first_mismatch(
        [(x, tensor) for x, tensor in layers if tensor.shape == x.type.shape]
    ) or mismatch

"""Measures generated code against the original model, on the user's data."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from tinycc.codegen.emit.budgets import generate
from tinycc.codegen.emit.sources import Sources
from tinycc.codegen.options import CodegenOptions
from tinycc.compiler.fixed_point import dequantize
from tinycc.compiler.graph import Graph
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import Reshape
from tinycc.compiler.rewrite import without_dead_nodes
from tinycc.compiler.types import Array
from tinycc.compression.drift import Drift, DriftMeter, ErrorSums, Loss
from tinycc.compression.tracing import predictions
from tinycc.data.dataset import Dataset, Sample, as_sampled, is_streaming, real, stored
from tinycc.data.heads import Labels
from tinycc.passes import optimize
from tinycc.progress import Progress, tracked
from tinycc.targets.registry import find_target
from tinycc.validation.accuracy_metrics import Classification, Regression, Score, Scorer, channel_losses, drop
from tinycc.validation.harness import Firmware, quickest_flags
from tinycc.validation.thresholds import ThresholdCurve
from tinycc.vision.annotations import Matches

RUN_ON = "host"
"""Emulation would take hours on a data set. `verify` is what checks a chip's own code."""
CHUNK_BYTES = 16 << 20
"""Of ports, in one run of the firmware."""
PART_ALLOWANCE = 3
"""One channel or one class may lose this many times `--max-drop`: it has fewer samples, and moves more by chance."""
LAYER_SAMPLES = 16
LARGEST_CONFUSION = 64


@dataclass(frozen=True)
class Evaluation:
    """With no labels there are no scores. `layers` holds each one's RMS error as a share of the original's RMS."""

    drift: Drift
    original: Score | None
    compiled: Score | None
    class_names: tuple[str, ...]
    layers: dict[str, float]
    original_weight_bytes: int
    detections: tuple[Matches, ...] = ()
    """For a detector with true boxes: the original's, and the compiled model's."""
    thresholds: dict[str, Any] | None = None
    """For a keyword model: the compiled one's curve."""

    @property
    def drop(self) -> float:
        """The first output's, in percent. With no labels: of the samples whose class changed, or else its RMS error."""
        if self.original and self.compiled:
            return drop(self.original, self.compiled)
        return 100 * self.drift.outputs[0].overall_harm.amount

    @property
    def worst_loss(self) -> Loss:
        """What `--max-drop` limits: the largest loss of any output, channel or class."""
        outputs = self.drift.outputs
        unlabelled = outputs[1:] if self.original else outputs
        wholes: list[Loss] = [output.overall_harm for output in unlabelled]
        parts: list[Loss] = [harm for output in unlabelled for harm in output.channel_harms]
        parts += [Loss(x.worst_class.lost_recall, f"in {x.name} {x.worst_class}") for x in outputs if x.worst_class]
        if isinstance(self.original, Regression) and isinstance(self.compiled, Regression):
            wholes.append(Loss(self.drop / 100, "the mean absolute error grew"))
            parts += channel_losses(self.original, self.compiled)
        elif self.original:
            wholes.append(Loss(self.drop / 100, "the accuracy fell"))
        losses = wholes + [Loss(part.amount / PART_ALLOWANCE, part.text) for part in parts]
        return max(losses, key=lambda loss: math.inf if math.isnan(loss.amount) else loss.amount)

    def as_dict(self) -> dict[str, Any]:
        facts: dict[str, Any] = {
            "run_on": RUN_ON,
            "drift": asdict(self.drift),
            "drop_percent": self.drop,
            "original": self.original.metrics if self.original else {},
            "compiled": self.compiled.metrics if self.compiled else {},
            "original_weight_bytes": self.original_weight_bytes,
            "layer_errors": self.layers,
            "classes": [],
            "confusion": [],
            "thresholds": self.thresholds,
        }
        if self.detections:
            before, after = self.detections
            facts |= {"original": before.metrics, "compiled": after.metrics, "true_boxes": after.true}
        if isinstance(score := self.compiled, Classification):
            names = dict(enumerate(self.class_names))
            facts["classes"] = [{"name": names.get(x.label, str(x.label)), **x._asdict()} for x in score.classes]
            facts["confusion"] = score.confusion if len(score.labels) <= LARGEST_CONFUSION else []
        return facts


def evaluate(
    original: Graph, compiled: Graph, data: Dataset, progress: Progress, sources: Sources | None = None
) -> Evaluation:
    """`original` runs in the interpreter, and `compiled`, which is optimized, as code built for this machine.

    `sources` are those of `compiled` for the user's target, whose options say how to read its outputs.
    """
    options = sources.options if sources else None
    labels, decoder, curve = Labels.of(original, data), options.boxes if options else None, None
    if options and options.audio and labels and labels.width == original.outputs[0].type.size:
        curve = ThresholdCurve(data, labels, options.detector, options.labels)
    meter = DriftMeter(original, labels)
    # Before the passes, which remove dead channels and fold constants.
    constants = {x for node in original.all_nodes() for x in node.inputs if x.is_constant}
    original = optimize(original)
    scorers = [Scorer(labels), Scorer(labels)] if labels else []
    detections = tuple(Matches(decoder.gives_only_places) for _ in range(2)) if decoder and data.true_boxes else ()
    rows = tracked(data.rows.tolist(), "Evaluating", progress)
    for row, *outputs in zip(rows, predictions(original, data), _run_code(compiled, data, sources), strict=True):
        meter.add(outputs[0], outputs[1], row)
        for scorer, each in zip(scorers, outputs, strict=False):
            scorer.add(row, each)
        if curve:
            curve.add(row, outputs[1][0])
        if decoder and data.true_boxes:
            truth = data.true_boxes(row)
            for matches, each in zip(detections, outputs, strict=True):
                matches.add(decoder.boxes(each), truth)
    before, after = (scorers[0].score, scorers[1].score) if scorers else (None, None)
    layers = _layer_errors(original, compiled, data.shuffled(original)[:LAYER_SAMPLES])
    weight_bytes = sum(x.type.nbytes for x in constants)
    drift, thresholds = meter.drift(data.name), curve.as_dict() if curve else None
    return Evaluation(drift, before, after, data.class_names, layers, weight_bytes, detections, thresholds)


def _run_code(graph: Graph, data: Dataset, sources: Sources | None) -> Iterator[list[Array]]:
    """The real outputs for each sample. A streaming model takes them all in one run, as one sequence."""
    host, plain = find_target(RUN_ON), CodegenOptions()
    if not sources or graph.states or sources.target.name != host.name or sources.options != plain:
        sources = generate(without_dead_nodes(as_sampled(graph)), "net", host, plain)
    firmware = Firmware(sources, flags=quickest_flags(sources, len(data)))
    port_bytes = sum(port.type.nbytes for port in (*graph.inputs, *graph.outputs))
    step = len(data) if is_streaming(graph) else max(CHUNK_BYTES // port_bytes, 1)
    for start in range(0, len(data), step):
        outputs = firmware.run(stored(sample, graph.inputs) for sample in data[start : start + step])
        yield from (real(each, graph.outputs) for each in zip(*outputs, strict=True))


def _layer_errors(original: Graph, compiled: Graph, data: Dataset) -> dict[str, float]:
    """Layers are matched by name, so those that lost channels or were merged away are left out."""

    def tensors(interpreter: Interpreter, sample: Sample) -> dict[str, Array]:
        graph = interpreter.graph
        traced = interpreter.trace(stored(sample, graph.inputs))
        values = [node.output for node in graph.nodes if not isinstance(node.op, Reshape)]
        return {value.name: dequantize(traced[value], value.type) for value in values}

    interpreters = Interpreter(as_sampled(original)), Interpreter(as_sampled(compiled))
    sums: defaultdict[str, ErrorSums] = defaultdict(ErrorSums)
    for sample in data:
        before, after = (tensors(interpreter, sample) for interpreter in interpreters)
        for name, array in after.items():
            if name in before and before[name].size == array.size:
                sums[name].add(before[name], array)
    return {name: total.relative for name, total in sums.items()}

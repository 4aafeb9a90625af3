"""The order of the lossy steps, and the samples that each of them sees."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from tinycc.compiler.graph import Graph
from tinycc.compiler.types import Array, DType
from tinycc.compiler.verifier import verify
from tinycc.compression.drift import Drift, DriftMeter
from tinycc.compression.layers import layers_of
from tinycc.compression.mixed_precision import layers_that_need_float, quantize_activations
from tinycc.compression.options import Compression
from tinycc.compression.outcome import Compressed, Widened
from tinycc.compression.pins import by_layer
from tinycc.compression.planning import cuts_for_share
from tinycc.compression.sensitivity import Sensitivity
from tinycc.compression.sparing import Judge
from tinycc.compression.tracing import FEWEST_SAMPLES, affordable_samples, independent_runs, predictions, replace_nodes
from tinycc.compression.weights import fit_weights, rounded_layers
from tinycc.data.dataset import Dataset, Sample, is_streaming
from tinycc.data.heads import Labels
from tinycc.errors import TinyccError
from tinycc.passes import optimize
from tinycc.passes.dead_channels import RemoveDeadChannels
from tinycc.passes.fold_scaling import FoldScaling, as_affine
from tinycc.passes.lookup_tables import BuildLookupTables
from tinycc.progress import Progress, quietly, tracked

FITTING_PATIENCE = 2
"""Pruned weights are refitted to the samples, so they need more of them than ranges do."""
DRIFT_SHARE = 4
"""Drift is measured on one sample for every so many that calibration can afford."""
MOST_UNEVEN = 8
"""Channels whose factors differ by more than this cost the smaller weights over 3 of their 8 bits."""
SAMPLES_PER_CLASS = 16
"""Drift is also measured on this many of each class, or a rare class could be missed."""


def compress(
    graph: Graph,
    compression: Compression,
    calibration: Dataset | None = None,
    finetune: Dataset | None = None,
    *,
    stand_in: Dataset | None = None,
    progress: Progress = quietly,
    skip: Collection[str] = (),
) -> Compressed:
    """Calibration takes the fine-tuning data if it has none of its own. With neither, drift is measured on `stand_in`.

    The result is for `optimize`; `skip` names the passes to leave out of the run of it that comes first.
    """
    data = calibration or finetune
    _check_needs(graph, compression, data, finetune)
    original = result = _prepared(graph, skip)
    resolved = replace(compression, pins=by_layer(original, compression.pins))
    count = affordable_samples(original)
    most = affordable_samples(original, FITTING_PATIENCE) if compression.share or compression.cuts else count
    runs = independent_runs(original, data.shuffled(original)[:most]) if data and compression.is_lossy else []
    labels, tuning, widened = _fitting_labels(original, data) if data else None, None, list[Widened]()
    if runs:
        result, widened = _fitted(original, resolved, runs, labels, progress)
    elif compression.is_lossy:
        result = _rounded_without_data(graph, original, resolved, skip)
    if finetune:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        from tinycc.compression import finetune as training  # which imports TensorFlow

        result, tuning = training.finetune(result, original, finetune, resolved, progress)
    if compression.quantizes_activations:
        result, tensors = quantize_activations(result, resolved, runs[:count], labels, progress)
        widened += tensors
    verify(result)
    drift = _drift(original, result, data or stand_in, count, progress)
    return Compressed(result, compression, drift, _share_of_zeros(result), tuning, tuple(widened))


def sensitivity_of(
    graph: Graph, compression: Compression, data: Dataset, progress: Progress, skip: Collection[str]
) -> Sensitivity:
    """For choosing the `cuts` that `compress` is to make."""
    original = _prepared(graph, skip)
    runs = independent_runs(original, data.shuffled(original)[: affordable_samples(original)])
    return Sensitivity(original, runs, replace(compression, pins=by_layer(original, compression.pins)), progress)


def _prepared(graph: Graph, skip: Collection[str]) -> Graph:
    graph = optimize(graph, skip=[*skip, BuildLookupTables.name])
    _check_weights(graph)
    return graph


def _check_needs(graph: Graph, compression: Compression, data: Dataset | None, finetune: Dataset | None) -> None:
    if compression.needs_data and not data:
        if compression.share:
            raise TinyccError("--prune needs typical inputs: give --calibration DATA")
        raise TinyccError("--quantize needs typical inputs: give --calibration DATA, or use --quantize weights")
    if finetune:
        Labels.of(graph, finetune)
        if not find_spec("tensorflow"):
            raise TinyccError("--finetune needs TensorFlow: pip install 'tinycc-mcu[tensorflow]'")


def _check_weights(graph: Graph) -> None:
    for layer in layers_of(graph).values():
        if not (np.isfinite(layer.real_weights).all() and np.isfinite(layer.real_bias).all()):
            raise TinyccError("the model's weights hold NaN or infinity, so it cannot be compressed; train it again")


def _share_of_zeros(graph: Graph) -> float:
    layers = layers_of(graph).values()
    return sum(int(layer.zeros.sum()) for layer in layers) / max(sum(layer.size for layer in layers), 1)


def _fitted(
    original: Graph, compression: Compression, runs: Sequence[Sample], labels: Labels | None, progress: Progress
) -> tuple[Graph, list[Widened]]:
    if compression.share and layers_of(original):
        cuts = cuts_for_share(Sensitivity(original, runs[: affordable_samples(original)], compression, progress))
        compression = replace(compression, cuts=cuts)
    graph, widened = fit_weights(original, compression, runs, progress), list[Widened]()
    judge = Judge(original, runs, labels)
    if compression.rounds_weights and (in_float := layers_that_need_float(judge, graph, compression.pinned, progress)):
        graph = fit_weights(original, compression, runs, progress, in_float)
        widened = [Widened("weights", node.name, DType.FLOAT32.value) for node in in_float]
    return RemoveDeadChannels()(graph) if compression.cuts.narrows else graph, widened


def _rounded_without_data(imported: Graph, graph: Graph, compression: Compression, skip: Collection[str]) -> Graph:
    """A scaling that evens out very different channels is not folded into the weights, or the small ones would go."""
    unfolded = optimize(imported, skip=[*skip, BuildLookupTables.name, FoldScaling.name])
    layer_outputs = {node.output for node in layers_of(unfolded)}
    scalings = filter(None, map(as_affine, unfolded.nodes))
    sizes = [abs(scaling.factor) for scaling in scalings if scaling.x not in layer_outputs]
    if any(size.max() > MOST_UNEVEN * size.min() for size in sizes):
        renamed = {node.name for node in layers_of(graph)} - {node.name for node in layers_of(unfolded)}
        if not renamed.isdisjoint(compression.pinned):
            raise TinyccError("--precision needs typical inputs for this model: give --calibration DATA")
        graph = unfolded
    return replace_nodes(graph, rounded_layers(graph, compression))


def _fitting_labels(graph: Graph, data: Dataset) -> Labels | None:
    """Calibration needs no labels, so those that do not fit the model are no error here."""
    try:
        return Labels.of(graph, data)
    except TinyccError:
        return None


def _drift(original: Graph, result: Graph, data: Dataset | None, used: int, progress: Progress) -> Drift:
    """On samples that calibration, which took the first `used`, did not see, as far as there are any."""
    assert data, "there is nothing to measure drift on"
    labels, data = _fitting_labels(original, data), data.shuffled(original)
    chosen = np.arange(len(data)) >= len(data) - max(used // DRIFT_SHARE, FEWEST_SAMPLES)
    if labels and labels.width and not is_streaming(original):
        chosen[_last_of_each_class(labels.values[data.rows, 0])[:used]] = True
    samples, meter = data[np.flatnonzero(chosen)], DriftMeter(original, labels)
    rows = tracked(samples.rows.tolist(), "Comparing outputs", progress)
    for row, before, after in zip(rows, predictions(original, samples), predictions(result, samples), strict=True):
        meter.add(before, after, row)
    return meter.drift(samples.name)


def _last_of_each_class(classes: Array) -> Array:
    """Places in `classes`, those of the rarest class first."""
    labels, counts = np.unique(classes, return_counts=True)
    return np.concatenate([np.flatnonzero(classes == label)[-SAMPLES_PER_CLASS:] for label in labels[counts.argsort()]])

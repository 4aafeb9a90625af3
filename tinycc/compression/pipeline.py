"""The order of the lossy steps, and the samples that each of them sees."""

import os
from collections.abc import Collection
from importlib.util import find_spec

import numpy as np

from tinycc.compiler.graph import Graph
from tinycc.compiler.types import DType
from tinycc.compiler.verifier import verify
from tinycc.compression.activations import quantize_activations
from tinycc.compression.drift import Drift, DriftMeter
from tinycc.compression.layers import layers_of
from tinycc.compression.options import CHANNELS, Compression
from tinycc.compression.outcome import Compressed
from tinycc.compression.tracing import affordable_samples, independent_runs, predictions
from tinycc.compression.weights import fit_weights, round_weights
from tinycc.data.dataset import Dataset
from tinycc.data.heads import Labels
from tinycc.errors import TinyccError
from tinycc.passes import optimize
from tinycc.passes.dead_channels import RemoveDeadChannels
from tinycc.passes.lookup_tables import BuildLookupTables
from tinycc.progress import Progress, quietly, tracked

DRIFT_SHARE = 4
"""Drift is measured on one sample for every so many that calibration can afford."""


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
    original = result = optimize(graph, skip=[*skip, BuildLookupTables.name])
    count = affordable_samples(original)
    _check_weights(original)
    tuning = None
    if data and compression.is_lossy:
        result = _calibrated(original, compression, data.shuffled(original)[:count], progress)
    elif compression.is_lossy:
        result = round_weights(original, compression)
    if finetune:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        from tinycc.compression import finetune as training  # which imports TensorFlow

        result, tuning = training.finetune(result, original, finetune, compression, progress)
    verify(result)
    drift = _drift(original, result, data or stand_in, count, progress)
    return Compressed(result, compression, drift, _share_of_zeros(result), tuning)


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


def _calibrated(graph: Graph, compression: Compression, data: Dataset, progress: Progress) -> Graph:
    runs = independent_runs(graph, data)
    graph = fit_weights(graph, compression, runs, progress)
    if compression.prune_pattern == CHANNELS:
        graph = RemoveDeadChannels()(graph)
    if not compression.quantizes_activations:
        return graph
    dtype = DType.INT16 if compression.quantize == "int16x8" else DType.INT8
    return quantize_activations(graph, dtype, compression.float_ports, runs, progress)


def _drift(original: Graph, result: Graph, samples: Dataset | None, used: int, progress: Progress) -> Drift:
    """On samples that calibration, which took the first `used`, did not see, as far as there are any."""
    meter = DriftMeter(original)
    assert samples, "there is nothing to measure drift on"
    samples = samples.shuffled(original)[-(used // DRIFT_SHARE) :]
    steps = tracked(range(len(samples)), "Comparing outputs", progress)
    for _, before, after in zip(steps, predictions(original, samples), predictions(result, samples), strict=True):
        meter.add(before, after)
    return meter.drift(samples)

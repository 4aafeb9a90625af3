"""Models that plain int8 would wreck come out right, and the others stay int8."""

import subprocess
import sys

import numpy as np
import pytest

import tinycc
from tests.compression.models import RELU, inputs_for, mlp, start
from tests.strategies import weighted
from tests.support import assert_matches
from tinycc.compiler.operators import Concat, Dense, Softmax
from tinycc.compiler.types import DType
from tinycc.compression.options import Compression
from tinycc.compression.pipeline import compress
from tinycc.compression.tracing import predictions
from tinycc.data.reader import DataReader, random_data
from tinycc.frontends.lowering.linear import dense
from tinycc.passes import optimize
from tinycc.report.text import losses


def outputs(graph, x):
    return np.array([y for y, *_ in predictions(graph, zip(x))], np.float64)


def quantized(graph, x, quantize="int8", **options):
    """The result, then its first output and the original's on the last quarter of `x`, which it did not see."""
    seen, unseen = np.split(np.float32(x), [len(x) * 3 // 4])
    result = compress(graph, Compression(quantize, **options), DataReader(graph).read(seen, "data"))
    return result, outputs(result.graph, unseen), outputs(graph, unseen)


def rms_error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def detector(axis, pixels):
    """Boxes in pixels, joined along `axis` with scores."""
    builder, random, x = start(1, 12)
    x = weighted(builder, random, x, Dense(RELU), (32, 12))
    boxes, scores = (
        builder.reshape(builder.elementwise("logistic", weighted(builder, random, x, Dense(), (16, 32))), (1, 4, 4))
        for _ in range(2)
    )
    return builder.finish(builder.apply(Concat(axis), builder.elementwise("mul", boxes, pixels), scores))


@pytest.mark.parametrize(
    ("axis", "pixels", "options"),
    [(1, 96, {}), (2, 640, {}), (2, 640, {"float_ports": True}), (1, 4000, {"quantize": "int16x8"})],
)
def test_scores_survive_beside_pixel_boxes(axis, pixels, options):
    graph = detector(axis, pixels)
    result, got, wanted = quantized(graph, inputs_for(graph, 64), **options)
    for ours, theirs in zip(np.split(got, 2, axis + 1), np.split(wanted, 2, axis + 1), strict=True):
        assert rms_error(ours, theirs) < 0.03
    assert result.widened
    if "quantize" not in options:
        assert {node.inputs[0].type.dtype for node in optimize(result.graph).nodes if node.macs} == {DType.INT8}


def sensor_model(means, spreads, softmax=False):
    """It standardizes raw readings itself. Readings come with it."""
    builder, random, x = start(1, len(means))
    x = builder.elementwise("div", builder.elementwise("sub", x, np.float32(means)), np.float32(spreads))
    x = weighted(builder, random, x, Dense(RELU), (24, len(means)))
    x = weighted(builder, random, x, Dense(RELU), (64, 24))
    x = weighted(builder, random, x, Dense(), (4, 64))
    readings = random.normal(means, spreads, (160, 1, len(means)))
    return builder.finish(builder.apply(Softmax(4.0), x) if softmax else x), readings


@pytest.mark.parametrize("softmax", [False, True])
@pytest.mark.parametrize(
    ("means", "spreads"),
    [([0, 0, 9.81, 0, 0, 0], [2, 2, 2, 100, 100, 100]), ([101325, 21, 0.4], [300, 3, 0.1])],
    ids=["motion", "weather"],
)
def test_raw_readings_in_different_units(means, spreads, softmax):
    result, got, wanted = quantized(*sensor_model(means, spreads, softmax))
    assert rms_error(got, wanted) < 0.05
    layers = [node for node in optimize(result.graph).nodes if node.macs]
    assert max(layers, key=lambda node: node.macs).inputs[0].type.dtype == DType.INT8
    if not softmax:
        assert_matches(result.graph)


def test_weights_alone_survive_different_units_with_no_data():
    graph, readings = sensor_model([0, 0, 0], [0.01, 1, 300])
    result = compress(graph, Compression("weights"), stand_in=random_data(graph, 4)).graph
    assert rms_error(outputs(optimize(result), np.float32(readings)), outputs(graph, np.float32(readings))) < 0.02


def test_a_small_signal_on_a_large_offset_survives():
    builder, random, x = start(1, 12)
    graph = builder.finish(dense(builder, x, np.float32(random.normal(size=(1, 12))), np.float32([1013])))
    _, got, wanted = quantized(graph, inputs_for(graph, 64))
    assert rms_error(got - 1013, wanted - 1013) < 0.1


def test_a_classifier_stays_int8():
    graph = mlp(softmax=True)
    result, _, _ = quantized(graph, inputs_for(graph))
    assert not result.widened
    assert {node.output.type.dtype for node in optimize(result.graph).nodes} == {DType.INT8}


def test_the_summary_says_what_was_widened():
    graph = detector(1, 96)
    net = tinycc.compile(graph, quantize="int8", calibration=inputs_for(graph, 32))
    dtype = net.report["outputs"][0]["dtype"]
    assert dtype != "int8" and f"{dtype} output: {graph.outputs[0].name}" in "\n".join(losses(net.report))


def test_a_plain_compile_imports_only_the_options_of_compression():
    code = "import sys, tinycc.api; print(*(name for name in sys.modules if name.startswith('tinycc.compression.')))"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert sorted(loaded.split()) == ["tinycc.compression.cuts", "tinycc.compression.options"]

import numpy as np
import pytest

import tinycc
from tests.compression.models import RELU, compressed, convnet, inputs_for, mlp, rnn, start, weights_of
from tests.strategies import weighted
from tinycc.compiler.namespace import NUMPY
from tinycc.compiler.operators import Conv, Window
from tinycc.compiler.operators.functions import FUNCTIONS
from tinycc.compression.options import Compression
from tinycc.compression.pipeline import compress
from tinycc.compression.tracing import predictions
from tinycc.data.reader import DataReader

tf = pytest.importorskip("tensorflow")

from tinycc.compression.simulation import run_batch  # noqa: E402
from tinycc.compression.tensorflow_namespace import TENSORFLOW  # noqa: E402


def outputs(graph, x):
    return np.array([y for (y,) in predictions(graph, zip(x))])


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if not FUNCTIONS[name].boolean and name != "select"])
def test_each_function_means_the_same_in_tensorflow(name):
    function = FUNCTIONS[name]
    operands = list(np.random.default_rng(0).normal(0, 2, (function.arity, 32)).astype(np.float32))
    alpha = [0.2] * function.takes_alpha
    with np.errstate(invalid="ignore"):
        expected = function.compute(NUMPY, *operands, *alpha)
    found = function.compute(TENSORFLOW, *map(tf.constant, operands), *alpha)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("graph", [convnet(), rnn("gru")], ids=["convnet", "gru"])
def test_the_simulation_follows_the_integers(graph):
    quantized, x = compressed(graph, Compression("int8"), 16).graph, inputs_for(graph, 4)
    (simulated,) = run_batch(quantized, [tf.constant(x)], {})
    np.testing.assert_allclose(simulated, outputs(quantized, x), atol=4 * quantized.outputs[0].type.scale)


def test_distillation_recovers_accuracy_and_keeps_the_share_of_zeros_and_the_levels():
    graph, options = mlp(), Compression("int4", prune=0.8, epochs=20)
    data, x = DataReader(graph).read(inputs_for(graph, 512), "data"), inputs_for(graph, seed=9)
    before, after = (compress(graph, options, data, tuning).graph for tuning in (None, data))
    errors = [np.linalg.norm(outputs(each, x) - outputs(graph, x)) for each in (before, after)]
    assert errors[1] < 0.95 * errors[0]
    assert sum(map(np.count_nonzero, weights_of(after))) <= 0.2 * sum(each.size for each in weights_of(graph))
    assert abs(weights_of(after)[1]).max() <= 8


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_labels_adapt_a_model_to_new_classes(quantize):
    graph = compressed(mlp(softmax=True), Compression(quantize)).graph
    x = inputs_for(graph, 1400)
    y = (x[:, 0, 0] > 0) * 2 + (x[:, 0, 1] > 0)
    tuned = compress(graph, Compression(), finetune=DataReader(graph).read((x[:400], y[:400]), "data")).graph
    accuracy = [(outputs(each, x[400:])[:, 0].argmax(axis=1) == y[400:]).mean() for each in (graph, tuned)]
    assert accuracy[0] < 0.5 and accuracy[1] > 0.85


@pytest.mark.parametrize(("rate", "helps"), [(0.01, True), (1e-9, False), (1.0, False)])
def test_the_user_is_told_when_it_did_not_help(rate, helps, caplog):
    graph = mlp()
    x = inputs_for(graph, 200)
    y = outputs(graph, x) + 0.1
    net = tinycc.compile(graph, finetune=(x, y), epochs=2, learning_rate=rate)
    assert net.report["compression"]["tuning"]["helped"] is helps and "loss on 20 held-out samples" in str(net)
    assert ("fine-tuning did not help" in caplog.text) is not helps


def test_a_small_layer_that_is_pinned_to_int4_stays_so():
    graph = mlp()
    net = tinycc.compile(graph, quantize="int8", precision={"dense3": "int4"}, finetune=inputs_for(graph), epochs=10)
    assert net.compressed.tuning.helped and abs(weights_of(net.compressed.graph)[-1]).max() <= 8


@pytest.mark.parametrize(
    ("window", "filters"),
    [
        (Window((3, 2), (2, 1), pads=((2, 0), (1, 3))), (5, 3, 2, 4)),
        (Window((3, 3), (2, 2), pads=((0, 1), (0, 1))), (8, 3, 3, 1)),
        (Window((3, 3), (1, 2)), (4, 3, 3, 1)),
        (Window((2, 2), dilations=(2, 3)), (6, 2, 2, 2)),
    ],
)
def test_every_kind_of_convolution_trains(window, filters):
    builder, random, x = start(1, 7, 8, 4)
    graph = builder.finish(weighted(builder, random, x, Conv(RELU, window), filters))
    x = inputs_for(graph, 40)
    np.testing.assert_allclose(run_batch(graph, [tf.constant(x)], {})[0], outputs(graph, x), atol=1e-5)
    data = DataReader(graph).read((x, outputs(graph, x).reshape(40, -1) + 0.5), "data")
    assert compress(graph, Compression(epochs=10), finetune=data).tuning.helped


def test_moving_zeros_keep_their_pattern():
    graph = mlp()
    net = tinycc.compile(graph, quantize="int8", prune_pattern="2:4", finetune=inputs_for(graph, 256), epochs=12)
    assert net.compressed.tuning.helped
    for node in net.compressed.graph.nodes:
        assert np.count_nonzero(node.inputs[1].array.reshape(-1, 4), axis=1).max() == 2


def test_the_zeros_that_a_model_came_with_stay():
    graph = compressed(mlp(), Compression(prune=0.5)).graph
    net = tinycc.compile(graph, prune=0.8, finetune=inputs_for(graph, 256))
    assert net.compressed.tuning.helped and net.compressed.zeros >= 0.8
    for old, new in zip(weights_of(graph), weights_of(net.compressed.graph), strict=True):
        assert old.shape != new.shape or not new[old == 0].any()


def test_fine_tuning_lets_the_search_go_further():
    graph = mlp((12, 256, 4))
    options = {"max_drop": "6%", "optimize": "flash", "data": inputs_for(graph, seed=3), "quantize": "int8"}
    x = inputs_for(graph, 512)
    tuned = tinycc.compile(graph, finetune=x, epochs=15, **options)
    assert tuned.flash_bytes < tinycc.compile(graph, calibration=x, **options).flash_bytes
    assert tuned.evaluation.drop <= 6


def test_the_search_keeps_an_untuned_model_that_tuning_cannot_beat():
    graph = mlp((12, 256, 4))
    options = {"max_drop": "6%", "optimize": "flash", "data": inputs_for(graph, seed=3), "quantize": "int8"}
    x = inputs_for(graph, 128)
    idle = tinycc.compile(graph, finetune=x, epochs=1, learning_rate=1e-9, **options)
    assert idle.compressed.compression.cuts
    assert idle.flash_bytes <= tinycc.compile(graph, calibration=x, **options).flash_bytes

"""The check against TFLM and LiteRT notices a wrong import, and says why it could not run."""

from dataclasses import replace

import pytest

from tests.frontends.tflite.layers import RandomModel
from tinycc import frontends
from tinycc.data.samples import random_samples
from tinycc.validation.references import tflite


@pytest.fixture
def check(load, tmp_path):
    def run(model, spoil=lambda graph: None):
        graph = load(model)
        spoil(graph)
        return tflite.check_tflite(tmp_path / "model.tflite", graph, random_samples(graph.inputs, 2))

    return run


def three_layers(dtype):
    model = RandomModel(dtype)
    x = model.x(20, 8)
    for _ in range(3):
        x = model.dense(x, model.weights(8, 8), quant=x.quant and (0.05, x.quant[1] // 2 + 64 * (dtype == "uint8")))
    return model


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_first_wrong_layer_is_named(dtype, check):
    spoiled = []

    def spoil(graph):
        node = [node for node in graph.nodes if node.macs][1]
        node.op = replace(node.op, clamp=(0.0, 0.01))
        spoiled.append(node.name)

    assert [check(three_layers(dtype), spoil).mismatch.layer] == spoiled


def test_missing_runtimes_are_named(check, monkeypatch):
    monkeypatch.setattr(tflite, "find_spec", lambda module: None)
    skipped = check(three_layers("int8")).skipped
    assert "pip install tflite-micro" in skipped and "pip install ai-edge-litert" in skipped


def test_runtimes_that_refuse_a_model_print_nothing(check, capfd):
    model = RandomModel("int8")
    model.op("SIN", model.x(4), shape=(4,))
    assert "LiteRT cannot run it" in check(model).skipped
    assert capfd.readouterr() == ("", "")


def test_sum_that_cancels_is_no_mismatch(agrees):
    model = RandomModel()
    x = model.x(4, 300)
    model.op("MEAN", model.op("SUB", x, model.op("MEAN", x, [1], keep_dims=True)), [1], keep_dims=False)
    agrees(model)


def test_only_hybrid_layers_are_allowed_their_error(check):
    def spoil(graph):
        graph.nodes[-1].op = replace(graph.nodes[-1].op, alpha=0.51)

    model = RandomModel()
    model.op("LEAKY_RELU", model.dense(model.x(20, 64), model.weights(64, 64, dtype="int8")), alpha=0.5)
    assert check(model).passed and not check(model, spoil).passed


def depthwise_with_no_multiplier(m):
    m.conv(m.x(1, 3, 3, 4), m.weights(1, 1, 1, 4, axis=3), "DEPTHWISE_CONV_2D", shape=(1, 3, 3, 4))


def transposed_with_int32_bias(m):
    x, weights, options = m.x(1, 3, 3, 3), m.weights(4, 2, 2, 3, axis=0), {"stride_h": 2, "stride_w": 2}
    m.op("TRANSPOSE_CONV", [1, 6, 6, 4], weights, x, m.bias(4, x, weights, "int32"), like=2, quant=m.quant(), **options)


@pytest.mark.parametrize(
    ("dtype", "add"),
    [
        ("int8", lambda m: m.op("TANH", m.x(2000, quant=(9.0, 0)), quant=(2**-7, 0))),
        ("int8", lambda m: m.op("ZEROS_LIKE", m.x(5, quant=(0.1, 7)), shape=(5,))),
        ("int8", lambda m: m.op("CUMSUM", m.x(9, quant=(0.1, 7)), 0, shape=(9,), reverse=False)),
        ("int8", lambda m: m.conv(m.x(1, 5, 5, 3), m.constant(m.data((4, 1, 1, 3)), (0.003, 90)), shape=(1, 5, 5, 4))),
        ("int8", lambda m: m.op("DEQUANTIZE", m.weights(4, 3, axis=0), shape=(4, 3), dtype="float32")),
        ("int8", depthwise_with_no_multiplier),
        ("int16", transposed_with_int32_bias),
        ("int16", lambda m: m.op("SOFTMAX", m.x(9, 9, quant=(1e30, 0)), shape=(9, 9), quant=(2**-15, 0), beta=1.0)),
    ],
)
def test_fault_of_tflm_is_named_and_raises_no_alarm(dtype, add, check):
    model = RandomModel(dtype)
    add(model)
    result = check(model)
    assert result.passed and ("(TFLM" in result.title or "gets wrong" in result.title), str(result)


def test_weights_past_the_flatbuffer_raise_no_alarm(tmp_path):
    model, path = RandomModel(), tmp_path / "model.tflite"
    weights = model.weights(4, 4)
    model.dense(model.x(1, 4), weights, shape=(1, 4))
    buffer = model.buffers[weights.table.buffer]
    data, buffer.data, buffer.offset, buffer.size = buffer.data.tobytes(), None, 4096, 64
    path.write_bytes(model.to_bytes().ljust(4096, b"\0") + data)
    graph = frontends.load(path)
    result = tflite.check_tflite(path, graph, random_samples(graph.inputs, 1))
    assert result.passed and "LiteRT (TFLM ignores data" in result.title

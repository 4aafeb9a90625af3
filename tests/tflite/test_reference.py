"""The check against TFLM and LiteRT notices a wrong import, and says why it could not run."""

from dataclasses import replace

import pytest

from tests.tflite.layers import RandomModel
from tinycc.validation.references import tflite
from tinycc.validation.samples import random_samples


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

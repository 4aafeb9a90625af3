"""`verify` tries the extreme inputs, tells TFLM's faults from ours, and interprets each sample once."""

import numpy as np
import pytest

import tinycc
from tests.frontends.tflite.layers import RandomModel
from tinycc import frontends
from tinycc.compiler.operators import Dense
from tinycc.validation.extremes import extreme_samples


def large_mean(m):
    m.op("MEAN", m.x(1, 240, 320, 1, quant=(2**-15, 0)), [1, 2], keep_dims=False)


def large_pool(m):
    window = {"filter_height": 240, "filter_width": 320, "stride_h": 240, "stride_w": 320}
    m.op("AVERAGE_POOL_2D", m.x(1, 240, 320, 1, quant=(2**-15, 0)), **window)


def long_dense(m):
    weights = m.constant(np.full((2, 70_000), 127, np.int8), (1e-3, 0))
    m.op("FULLY_CONNECTED", m.x(1, 70_000, quant=(1e-3, -128)), weights, None, quant=(20.0, 0), keep_num_dims=False)


def division_by_zero(m):
    m.op("DIV", m.x(1, 64, quant=(1.5, -128)), m.constant(np.zeros(64, np.int8), (0.0625, 0)), quant=(0.16, -128))


@pytest.mark.parametrize(
    ("dtype", "add"), [("int16", large_mean), ("int16", large_pool), ("int8", long_dense), ("int8", division_by_zero)]
)
def test_result_that_wraps_in_tflm_is_named_as_its_fault(dtype, add, tmp_path):
    model = RandomModel(dtype)
    add(model)
    result = tinycc.verify(model.write(tmp_path / "model.tflite"), samples=1)
    assert result.passed and "results that overflow in TFLM" in str(result), str(result)


def test_float_input_has_the_range_that_it_is_quantized_to(tmp_path):
    model = RandomModel()
    model.op("QUANTIZE", model.op("RESHAPE", model.x(4, 8), [32]), dtype="int8", quant=(0.5, -28))
    graph = frontends.load(model.write(tmp_path / "model.tflite"))
    samples = extreme_samples(graph, [np.zeros((4, 8), np.float32)], seed=0)
    assert [np.unique(x).tolist() for (x,) in samples] == [[-50], [77.5], [-50, 77.5]]


def test_checks_share_the_interpreters_work(tmp_path, monkeypatch):
    model, calls, evaluate = RandomModel("int8"), [], Dense.evaluate
    model.dense(model.x(1, 512), model.weights(256, 512))
    net = tinycc.compile(model.write(tmp_path / "model.tflite"))
    monkeypatch.setattr(Dense, "evaluate", lambda *arguments: calls.append(1) or evaluate(*arguments))
    assert net.verify(model.data((3, 512))).passed and len(calls) == 3

"""What cannot be compiled, and damaged files, give one clear error."""

import subprocess
import sys

import numpy as np
import pytest

from tests.frontends.tflite import layers
from tests.frontends.tflite.layers import RandomModel
from tests.tflite_writer import TANH, Model
from tinycc import frontends
from tinycc.errors import ModelError


def test_every_unsupported_operator_is_listed_at_once(load):
    model = Model()
    x = model.input((4,))
    for kind in ("WHERE", "NEG", "CUSTOM:Mine", "UNIQUE"):
        x = model.op(kind, x, results=[model.tensor((4,), name=f"my {kind.lower()}")])
    with pytest.raises(ModelError) as error:
        load(model)
    assert all(text in str(error.value) for text in ("WHERE: in 'my where'", "CUSTOM:Mine", "UNIQUE", "operators.md"))
    assert "NEG" not in str(error.value)


def endless_loop(m):
    layers.counted_loop(m, [m.x(2)], 2**31 - 1, lambda body, counter, following, x: [x])


def spectrum(m):
    return m.op("RFFT2D", m.x(1, 4), [1, 4], shape=(1, 3), dtype="complex64")


def recursion(m):
    body = m.subgraph()
    for graph in (m, body):
        indices = {"then_subgraph_index": body.index, "else_subgraph_index": body.index}
        graph.op("IF", np.array([True]), graph.input((2,)), like=1, shape=(2,), **indices)


def loop_that_depends_on_data(m):
    condition, body = m.subgraph(), m.subgraph()
    condition.op("LESS", condition.input(()), 9.0, shape=(), dtype="bool")
    body.op("EXP", body.input(()), shape=())
    m.op("WHILE", m.x(), shape=(), cond_subgraph_index=condition.index, body_subgraph_index=body.index)


@pytest.mark.parametrize(
    ("dtype", "add", "reason"),
    [
        ("int8", lambda m: m.op("CUSTOM:ethos-u", m.x(4), shape=(4,)), "the .tflite file that Vela was given"),
        ("float32", lambda m: m.op("CUSTOM:FlexErf", m.x(4), shape=(4,)), "compute them outside the model"),
        ("float32", lambda m: m.op("RESHAPE", m.x(4), m.input((2,), "int32"), shape=(None, 2)), "--input-value"),
        ("float32", lambda m: m.op("NEG", m.input((4,), "float64"), shape=(4,)), "holds float64"),
        ("float32", lambda m: m.op("NEG", m.tensor((4,)), shape=(4,)), "read before it is computed"),
        ("float32", lambda m: m.op("FILL", [2**20, 2**20], 1.0, like=1, shape=(1,)), "limit"),
        ("float32", lambda m: m.op("ADD", m.x(4), m.x(4), shape=(4,), fused_activation_function=TANH), "activation"),
        ("float32", lambda m: m.dense(m.x(1, 4), m.weights(2, 4), shape=(1, 2), weights_format=1), "shuffled"),
        ("float32", lambda m: m.conv(m.x(1, 3, 3, 1), m.x(1, 1, 1, 1), shape=(1, 3, 3, 1)), "must be known"),
        ("int8", lambda m: m.op("SOFTMAX", m.x(4), shape=(4,), beta=1.0), "its result must have the scale"),
        ("int8", lambda m: m.lstm(m.x(1, 2, 3), 4, peepholes=True), "only a standard LSTM"),
        ("uint8", lambda m: m.op("RESIZE_BILINEAR", m.x(1, 2, 2, 1), [2**31 - 1, 2], shape=(1, 2, 2, 1)), "limit"),
        ("float32", lambda m: m.op("SQRT", spectrum(m), shape=(1, 3)), "holds complex64"),
        ("float32", spectrum, "holds complex64"),
        ("float32", endless_loop, "more than 20,000 steps"),
        ("float32", loop_that_depends_on_data, "number of steps is not known"),
        ("float32", recursion, "nesting"),
    ],
)
def test_refusal_names_the_reason(dtype, add, reason, load):
    model = RandomModel(dtype)
    add(model)
    with pytest.raises(ModelError, match=reason):
        load(model)


def test_too_many_operators_are_refused_before_any_is_read(load, monkeypatch):
    monkeypatch.setattr("tinycc.compiler.limits.OPERATORS", 2)
    model = Model()
    for _ in range(3):
        model.op("CUSTOM:Mine", model.input((4,)), shape=(4,))
    with pytest.raises(ModelError, match="number of operators is 3"):
        load(model)


def test_option_from_a_newer_schema_is_refused(load, monkeypatch):
    monkeypatch.setattr("tinycc.frontends.tflite.reader._field_count", lambda kind: 0)
    model = Model()
    model.op("SOFTMAX", model.input((4,)), beta=1.0)
    with pytest.raises(ModelError, match="SoftmaxOptions that is newer"):
        load(model)


@pytest.mark.parametrize(("content", "reason"), [(b"", "not a TFLite model"), (b"\xff\xff\xff\x7fTFL3", "damaged")])
def test_foreign_file_is_refused(content, reason, tmp_path):
    (tmp_path / "model.tflite").write_bytes(content)
    with pytest.raises(ModelError, match=reason):
        frontends.load(tmp_path / "model.tflite")


def test_import_loads_no_heavy_library(tmp_path):
    model = Model()
    model.op("NEG", model.input((4,)))
    script = "import sys, tinycc.frontends; tinycc.frontends.load(sys.argv[1]); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, model.write(tmp_path / "model.tflite")], text=True)
    assert not {"ai_edge_litert", "h5py", "onnx", "onnxruntime", "tensorflow"} & set(output.split())

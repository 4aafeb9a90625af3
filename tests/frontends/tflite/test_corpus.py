"""Public models, where they are at hand."""

import csv

import numpy as np
import pytest

from tinycc import frontends
from tinycc.compiler.interpreter import Interpreter
from tinycc.data.samples import random_samples
from tinycc.errors import ModelError
from tinycc.validation.references.tflite import check_tflite

REFUSED = {
    "unsupported/tflm_person_detect_vela.tflite": "Vela",
}


def test_every_model_agrees_with_its_reference(shared):
    pytest.importorskip("tflite_micro")
    with (shared / "models/index.csv").open() as index:
        tflm_runs = {row["file"]: row["runs_in_tflm"] == "yes" for row in csv.DictReader(index)}
    paths = [path for path in sorted(shared.glob("models/*.tflite")) if path.name not in REFUSED]
    for path in paths:
        graph = frontends.load(path)
        check = check_tflite(path, graph, random_samples(graph.inputs, 4 if graph.states else 1))
        assert check.passed and check.tensors, f"{path.name}: {check}"
        assert ("against TFLM" in check.title) == tflm_runs.get(path.name, True), f"{path.name}: {check}"
    assert paths


@pytest.mark.parametrize("name", REFUSED)
def test_model_for_another_runtime_is_refused(name, shared):
    with pytest.raises(ModelError, match=REFUSED[name]):
        frontends.load(shared / "models" / name)


def test_every_case_gives_its_expected_outputs(shared):
    paths = sorted(shared.glob("cases/*.tflite"))
    for path in paths:
        graph, expected = frontends.load(path), np.load(path.with_suffix(".expected.npz"))
        for x, y in zip(expected["x"], expected["y"], strict=True):
            (got,) = Interpreter(graph).run([x.reshape(graph.inputs[0].type.shape)])
            allowed = 1e-5 * np.abs(y).max() if y.dtype.kind == "f" else expected["tolerance"]
            assert np.abs(got.ravel().astype(float) - y.ravel()).max() <= allowed, path.name
    assert paths

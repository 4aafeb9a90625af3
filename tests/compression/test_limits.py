"""--min-accuracy gates a model, and --max-drop searches within it."""

import subprocess
import sys

import numpy as np
import pytest

import tinycc
from tests.compression.models import inputs_for, mlp
from tinycc.compression.tracing import predictions


def labelled(graph, count=200, wrong=0):
    """The model's own classes, but for the first `wrong` samples."""
    x = inputs_for(graph, count)
    y = np.array([scores.argmax() for scores, *_ in predictions(graph, zip(x))])
    y[:wrong] = (y[:wrong] + 1) % graph.outputs[0].type.size
    return x, y


def test_a_model_under_the_accuracy_fails_and_writes_nothing(tmp_path):
    graph = mlp(softmax=True)
    x, y = labelled(graph, 100, wrong=43)
    tinycc.compile(graph, data=(x, y), min_accuracy=57).save_ir(tmp_path / "model.tir")
    np.savez(tmp_path / "data.npz", x=x, y=y)
    line = "compile model.tir --data data.npz --min-accuracy 57.5% -o out --save-ir out.tir --dump-ir stages"
    result = subprocess.run(
        [sys.executable, "-m", "tinycc", *line.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 1 and result.stderr.count("error") == 1
    assert result.stderr.splitlines()[-1].startswith("error: the accuracy is 57.00% on 100 samples")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.npz", "model.tir"]


def test_the_accuracy_bounds_the_search():
    graph = mlp(softmax=True)
    options = {"data": labelled(graph), "max_drop": 100, "quantize": "int8", "optimize": "flash"}
    free, bound = tinycc.compile(graph, **options), tinycc.compile(graph, min_accuracy="97%", **options)
    assert free.evaluation.compiled.accuracy < 0.97 <= bound.evaluation.compiled.accuracy
    with pytest.raises(tinycc.TinyccError, match="reaches --min-accuracy 97%: the best was"):
        tinycc.compile(graph, min_accuracy="97%", **options | {"data": labelled(graph, wrong=50)})


@pytest.mark.parametrize(
    ("accuracy", "data", "message"),
    [
        ("90%", None, "does nothing without --data"),
        ("90%", np.zeros((2, 12)), "a class label for each sample"),
        ("90%", (np.zeros((2, 12)), np.full((2, 4), 2.5)), "a class label for each sample"),
        (0.9, np.zeros((2, 12)), "write 90%"),
        ("101%", np.zeros((2, 12)), "at most 100%"),
        ("high", np.zeros((2, 12)), "takes a percentage"),
    ],
)
def test_a_gate_that_cannot_work_is_refused(accuracy, data, message):
    with pytest.raises(tinycc.TinyccError, match=message):
        tinycc.compile(mlp(), min_accuracy=accuracy, data=data)

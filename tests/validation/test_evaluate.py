import json
from collections import Counter

import numpy as np
import pytest
from typer.testing import CliRunner

import tinycc
from tests.compression.models import inputs_for, mlp
from tests.passes.checks import graph_of
from tinycc.cli.commands import app
from tinycc.compiler.text import to_text
from tinycc.compression.datasets import Datasets
from tinycc.compression.tracing import predictions
from tinycc.data.reader import DataReader
from tinycc.validation.accuracy_metrics import Classification


def labelled(graph, count=200, seed=3):
    x = inputs_for(graph, count, seed)
    return x, np.array([y[0] for (y,) in predictions(graph, zip(x))])


@pytest.fixture
def files(tmp_path):
    graph = mlp(softmax=True)
    x, scores = labelled(graph)
    (tmp_path / "model.tir").write_text(to_text(graph))
    np.savez(tmp_path / "data.npz", x=x * 255, y=scores.argmax(axis=1), classes=["<a>", "b", "c", "d"])
    return [str(tmp_path / "model.tir"), "--data-scale", "1/255"], str(tmp_path / "data.npz")


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def test_metrics():
    score = Classification(Counter({(0, 0): 6, (0, 2): 2, (2, 2): 1, (2, 0): 1}))
    assert score.confusion == [[6, 2], [1, 1]]
    expected = {"accuracy": 0.7, "precision": (6 / 7 + 1 / 3) / 2, "recall": 0.625, "f1": (0.8 + 0.4) / 2}
    assert score.metrics == pytest.approx(expected)


def test_regression_is_scored_in_real_units():
    graph = mlp()
    x, y = labelled(graph)
    result = tinycc.evaluate(graph, (x, y + 0.5), quantize="int8", calibration=inputs_for(graph))
    assert result.original.metrics == pytest.approx({"mae": 0.5, "mse": 0.25})
    assert result.compiled.mae == pytest.approx(0.5, abs=0.01) and result.compiled != result.original
    assert list(result.layers) == ["dense1", "dense2", "dense3"] and 0 < max(result.layers.values()) < 0.05


@pytest.mark.parametrize(("length", "sums"), [(1, [1, 2, 3]), (2, [2, 2, 2])])
def test_only_a_streaming_model_remembers_the_sample_before(length, sums):
    graph = graph_of(f"""
        input %x: float32[{length},1]
        state %total: float32[1] = [0]
        %y: float32[1] = scan(%total, %x, body={{
          input %a: float32[1]
          input %b: float32[1]
          %sum: float32[1] = elementwise(%a, %b, function="add")
          output %sum
        }}, length={length}, carried=1, sequences=1)
        update %total = %y
        output %y
    """)
    result = tinycc.evaluate(graph, (np.ones((3, length)), sums))
    assert result.original.mae == result.compiled.mae == 0


def test_evaluate_prints_the_comparison(files):
    model, data = files
    text = command("evaluate", *model, "--data", data, "--quantize", "int8", "--target", "esp32").stdout
    assert text.index("Accuracy") < text.index("compiled for host") and text.index("precision") < text.index("dense2")
    assert text.index("compiled for host") < text.index("accuracy") < text.index("compiled for esp32")
    assert all(part in text for part in ("precision", "as 0", "dense2", "weight bytes", "the original's is 100.00%"))
    assert "RMS error" not in command("evaluate", *model, "--data", data).stdout  # No layer has any.
    facts = json.loads(command("evaluate", *model, "--data", data, "--json").stdout)
    assert facts["compiled"]["accuracy"] == 1 and np.trace(facts["confusion"]) == 200


def test_the_original_weight_bytes_count_dead_channels_too():
    graph = mlp((12, 48, 4))
    graph.nodes[-1].inputs[1].data[:, 8:] = 0
    assert tinycc.evaluate(graph, inputs_for(graph, 2)).original_weight_bytes == 4 * (13 * 48 + 49 * 4)


def test_a_lossy_compile_says_so_and_can_be_saved(files, tmp_path):
    model, data = files
    saved, lossy = tmp_path / "small.tir", ["--quantize", "int8", "--prune", 0.5, "--calibration", data]
    result = command("compile", *model, *lossy, "--name", "net", "-o", tmp_path / "a", "--save-ir", saved)
    assert "The outputs moved by" in result.stdout and "Fitting the weights" in result.stderr
    (tmp_path / "labels.txt").write_text("\n".join(json.loads((tmp_path / "a" / "report.json").read_text())["labels"]))
    command("compile", saved, "--name", "net", "-o", tmp_path / "b", "--labels", tmp_path / "labels.txt")
    first, second = ({path.name: path.read_bytes() for path in (tmp_path / x).glob("*.[ch]")} for x in "ab")
    assert first and first == second
    assert "PASS" in command("verify", *model, *lossy).stdout


@pytest.mark.parametrize(("softmax", "harm"), [(True, "of the classes in the output changed"), (False, "moved by")])
def test_a_ruined_model_comes_with_a_warning(softmax, harm, caplog):
    graph = mlp(softmax=softmax)
    tinycc.compile(graph, quantize="int8", calibration=inputs_for(graph))
    assert not caplog.text
    tinycc.compile(graph, prune=0.98, calibration=inputs_for(graph))
    assert harm in caplog.text and "a lower --prune" in caplog.text


def test_the_page_shows_the_confusion_matrix(files, tmp_path):
    model, data = files
    command("compile", *model, "--data", data, "-o", tmp_path / "out", "--report")
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert 'id="confusion"' in page and "&lt;a&gt;" in page and "<a>" not in page


def test_the_search_finds_a_smaller_model_within_the_loss():
    graph = mlp(softmax=True)
    x, scores = labelled(graph, 1000)
    options = {"calibration": (x, scores.argmax(axis=1)), "optimize": "flash"}
    net = tinycc.compile(graph, max_drop="8%", **options)
    assert net.evaluation.drop <= 8 and net.evaluation.drift.samples == 500
    assert net.flash_bytes < tinycc.compile(graph, quantize="int8", **options).flash_bytes
    with pytest.raises(tinycc.TinyccError, match=r"least loss was .* --prune 0\.98"):
        tinycc.compile(graph, max_drop=0, quantize="int8", prune=0.98, **options)


@pytest.mark.parametrize("roles", [(1, 0, 1), (0, 1, 1), (1, 1, 0), (0, 0, 1), (1, 0, 0)])
def test_no_sample_both_teaches_and_scores(roles):
    graph = mlp()
    x = inputs_for(graph, 20)
    sets = Datasets.read(DataReader(graph), *(x if given else None for given in roles), calibrates=True, searches=True)
    seen = {row for each in (sets.calibration, sets.finetune) if each for row in each.rows}
    assert seen and sorted([*seen, *sets.scoring.rows]) == list(range(20))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_drop": "1%"}, "give --data"),
        ({"max_drop": "little"}, "percentage"),
        ({"calibration": np.zeros((2, 12))}, "does nothing alone"),
        ({"prune_pattern": "block"}, "needs a share"),
        ({"data": "absent.npz"}, "cannot read absent.npz"),
        ({"data_scale": "1/0", "data": np.zeros((2, 12))}, "--data-scale takes"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(tinycc.TinyccError, match=message):
        tinycc.compile(mlp(), **options)

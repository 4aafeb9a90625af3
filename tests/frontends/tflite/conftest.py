import pytest

from tinycc import frontends
from tinycc.data.samples import random_samples
from tinycc.frontends.importing import ImportOptions
from tinycc.validation.references.tflite import check_tflite


@pytest.fixture
def load(tmp_path):
    return lambda model, **options: frontends.load(model.write(tmp_path / "model.tflite"), ImportOptions(**options))


@pytest.fixture
def agrees(tmp_path, load):
    """Imports a model, holds every tensor to the runtime that is named, and gives the graph."""

    def check(model, runtime="TFLM", samples=3, **options):
        if runtime == "TFLM":
            pytest.importorskip("tflite_micro")
        graph = load(model, **options)
        data = random_samples(graph.inputs, samples) if isinstance(samples, int) else samples
        result = check_tflite(tmp_path / "model.tflite", graph, data, ImportOptions(**options))
        assert result.passed and not result.skipped, str(result)
        assert f"against {runtime}" in result.title and result.tensors >= len(graph.outputs), str(result)
        return graph

    return check

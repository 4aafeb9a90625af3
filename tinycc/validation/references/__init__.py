"""Other runtimes that tinycc's interpreter is held to."""

import os
from collections.abc import Sequence
from pathlib import Path

from tinycc.compiler.graph import Graph
from tinycc.compiler.interpreter import Evaluator
from tinycc.compiler.types import Array
from tinycc.frontends import format_of
from tinycc.frontends.importing import ImportOptions
from tinycc.validation.comparison import Check


def check_references(
    source: object, options: ImportOptions, graph: Graph, samples: Sequence[Sequence[Array]], evaluator: Evaluator
) -> list[Check]:
    """`graph` is `source` as imported."""
    from tinycc.validation.references.onnx import check_onnxruntime, reference_model
    from tinycc.validation.references.tflite import check_tflite

    inputs = [list(sample) for sample in samples]
    if isinstance(source, Graph):
        return [check_onnxruntime(graph, inputs, evaluator=evaluator)]
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    checks = [check_tflite(path, graph, inputs, options, evaluator)] if path and format_of(path) == "tflite" else []
    return [*checks, check_onnxruntime(graph, inputs, *reference_model(source, options), evaluator)]

"""A file in, IR out."""

import os
from importlib import import_module
from pathlib import Path

from tinycc.compiler import limits
from tinycc.compiler.graph import Graph
from tinycc.compiler.verifier import verify
from tinycc.errors import ModelError
from tinycc.frontends.importing import ImportOptions

IR_SUFFIX = ".tir"
FORMATS = {".tflite": "tflite", ".lite": "tflite", ".keras": "keras", ".h5": "keras", ".hdf5": "keras", ".onnx": "onnx"}


def format_of(path: Path) -> str:
    """The front end that reads a file or a SavedModel folder, or "ir"."""
    if not path.exists():
        raise ModelError(f"there is no file {path}; check the path")
    if path.is_dir():
        return "keras"
    limits.check_limit(f"the size in bytes of {path}", path.stat().st_size, limits.FILE_BYTES)
    if format := (FORMATS | {IR_SUFFIX: "ir"}).get(path.suffix.lower()):
        return format
    raise ModelError(
        f"{path} is not a kind of model that tinycc reads; give a .tflite, .keras, .h5, .onnx or .tir file"
    )


def load(source: object, options: ImportOptions | None = None) -> Graph:
    """A verified graph from a path, a live Keras model or a graph."""
    options = options or ImportOptions()
    graph: Graph
    if isinstance(source, Graph):
        graph = source
    elif not isinstance(source, str | os.PathLike):
        graph = import_module("tinycc.frontends.keras").load_live(source, options)
        graph.simulates_quantization = True
    else:
        path = Path(source)
        try:
            format = format_of(path)
            if format == "ir":
                options.check_names([])
                graph = import_module("tinycc.compiler.text").read(path)
            else:
                graph = import_module(f"tinycc.frontends.{format}").load(path, options)
                graph.simulates_quantization = format != "tflite"
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror or error}") from None
    verify(graph)
    return graph

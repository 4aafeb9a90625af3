"""A file in, IR out."""

import os
from importlib import import_module
from pathlib import Path

from tinycc.compiler import limits
from tinycc.compiler.graph import Graph
from tinycc.compiler.verifier import verify
from tinycc.errors import ModelError
from tinycc.frontends.importing import C_SUFFIXES, ImportOptions

IR_SUFFIX = ".tir"
FORMATS = {".tflite": "tflite", ".lite": "tflite", ".keras": "keras", ".h5": "keras", ".hdf5": "keras", ".onnx": "onnx"}
SIGNATURES = {".tflite": (4, b"TFL3"), ".h5": (0, b"\x89HDF"), IR_SUFFIX: (0, b"tinycc-ir")}
"""Where the formats that mark their files do so, and with what."""
FOLDER_MODELS = ("saved_model.pb", "saved_model.pbtxt", "config.json")


def format_of(path: Path) -> str:
    """The front end that reads a file or a SavedModel folder, or "ir"."""
    if not path.exists():
        raise ModelError(f"there is no file {path}; check the path")
    if path.is_dir():
        if not any((path / name).exists() for name in FOLDER_MODELS):
            raise ModelError(f"{path} is a folder that holds no SavedModel; name the model's file")
        return "keras"
    limits.check_limit(f"the size in bytes of {path}", path.stat().st_size, limits.FILE_BYTES)
    formats, suffix = FORMATS | {IR_SUFFIX: "ir"}, path.suffix.lower()
    if (marked := _marked_suffix(path)) and formats[marked] != formats.get(suffix):
        raise ModelError(f"{path} holds a {marked} model; rename it to end in {marked}")
    if suffix in formats:
        return formats[suffix]
    if suffix in C_SUFFIXES:
        return "tflite"
    raise ModelError(
        f"{path} is not a kind of model that tinycc reads; give a .tflite, .keras, .h5, .onnx, .tir or C file"
    )


def _marked_suffix(path: Path) -> str | None:
    if not path.is_file():  # Reading a pipe would take its bytes away.
        return None
    with path.open("rb") as file:
        head = file.read(max(offset + len(mark) for offset, mark in SIGNATURES.values()))
    return next((suffix for suffix, (offset, mark) in SIGNATURES.items() if head.startswith(mark, offset)), None)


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

"""Picks the ONNX model that onnxruntime runs for a source file."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from onnx import ModelProto, numpy_helper

from tinycc import frontends
from tinycc.compiler.builder import Builder
from tinycc.frontends.importing import ImportOptions
from tinycc.frontends.onnx.importer import declare_inputs
from tinycc.frontends.onnx.reading import read_model

OWN_EXPORT = "tinycc's own export"
CONVERSION = "tf2onnx's conversion"


def reference_model(path: Path, options: ImportOptions) -> tuple[ModelProto | None, str]:
    """A model made without tinycc's importers, so that they are checked too, or None; and where it comes from."""
    format = frontends.format_of(path)
    if format == "onnx":
        return _pinned(read_model(path), options), "the model's own file"
    if format == "ir" or not (find_spec("tensorflow") and find_spec("tf2onnx")):
        return None, OWN_EXPORT
    if options.input_values or (format == "tflite" and not _is_plain_float(path, options)):
        return None, OWN_EXPORT
    try:
        if format == "keras":
            return import_module("tinycc.frontends.keras").to_onnx(path, options), CONVERSION
        return import_module("tf2onnx").convert.from_tflite(str(path))[0], CONVERSION
    except Exception:  # TensorFlow and tf2onnx refuse a model with any error at all.
        return None, f"{OWN_EXPORT}, because tf2onnx cannot convert the model"


def _is_plain_float(path: Path, options: ImportOptions) -> bool:
    """tf2onnx turns integer operators into float ones, and drops variables."""
    graph = frontends.load(path, options)
    return not graph.states and not any(value.type.quant for node in graph.nodes for value in node.outputs)


def _pinned(model: ModelProto, options: ImportOptions) -> ModelProto:
    inputs = declare_inputs(Builder(), model.graph, options)
    model.graph.initializer.extend(
        numpy_helper.from_array(x.array, name) for name, x in inputs.items() if x.is_constant
    )
    return model

"""Picks the ONNX model that onnxruntime runs for a source model."""

import os
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from onnx import ModelProto, numpy_helper

from tinycc import frontends
from tinycc.compiler.builder import Builder
from tinycc.compiler.types import Array
from tinycc.data.samples import random_samples
from tinycc.frontends.importing import C_SUFFIXES, ImportOptions
from tinycc.frontends.onnx.importer import declare_inputs
from tinycc.frontends.onnx.reading import read_model
from tinycc.validation.comparison import compare
from tinycc.validation.references.onnx_session import Session

OWN_EXPORT = "tinycc's own export"
CONVERSION = "tf2onnx's conversion"

Choice = tuple[ModelProto | None, str]


def reference_model(source: object, options: ImportOptions) -> Choice:
    """A model made without tinycc's importers, so that they are checked too, or None; and where it comes from.

    `source` is a path, or a live Keras model.
    """
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    format = frontends.format_of(path) if path else "keras"
    if path and format == "onnx":
        return _pinned(read_model(path), options), "the model's own file"
    if format == "ir" or options.input_values or not (find_spec("tensorflow") and find_spec("tf2onnx")):
        return None, OWN_EXPORT
    if path and path.suffix.lower() in C_SUFFIXES:
        return None, OWN_EXPORT
    from tinycc.frontends import keras

    try:
        with keras.conversion.quietly():
            if path and format == "tflite":
                return _from_tflite(path, options)
            return keras.to_onnx(path or source, options), CONVERSION
    except Exception:  # TensorFlow and tf2onnx refuse a model with any error at all.
        return None, f"{OWN_EXPORT}, because tf2onnx cannot convert the model"


def _pinned(model: ModelProto, options: ImportOptions) -> ModelProto:
    inputs = declare_inputs(Builder(), model.graph, options)
    pinned = [numpy_helper.from_array(value.array, name) for name, value in inputs.items() if value.is_constant]
    model.graph.initializer.extend(pinned)
    return model


def _from_tflite(path: Path, options: ImportOptions) -> Choice:
    """tf2onnx changes quantized arithmetic and drops variables. It also gets some float models wrong, so its
    conversion is first held to TensorFlow."""
    graph = frontends.load(path, options)
    if graph.states or any(value.type.quant for node in graph.nodes for value in (*node.inputs, *node.outputs)):
        return None, OWN_EXPORT
    model, _ = import_module("tf2onnx").convert.from_tflite(str(path))
    (sample,) = random_samples(graph.inputs, 1)
    outputs, _ = Session(model, [], {}).run(sample, {})
    expected = _run_tensorflow(path, sample)
    if any(compare("", 0, got, wanted) for got, wanted in zip(outputs, expected, strict=True)):
        return None, f"{OWN_EXPORT}, because {CONVERSION} differs from TensorFlow"
    return model, CONVERSION


def _run_tensorflow(path: Path, sample: Sequence[Array]) -> list[Array]:
    interpreter = import_module("tensorflow").lite.Interpreter(str(path))
    ports = [port["index"] for port in interpreter.get_input_details()]
    for port, x in zip(ports, sample, strict=True):
        interpreter.resize_tensor_input(port, x.shape)
    interpreter.allocate_tensors()
    for port, x in zip(ports, sample, strict=True):
        interpreter.set_tensor(port, x)
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]

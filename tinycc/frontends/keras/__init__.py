"""Keras models, read from their configuration and weights. TensorFlow is needed only for what cannot be read so."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from tinycc.compiler.graph import Graph
from tinycc.errors import ModelError
from tinycc.frontends.importing import ImportOptions
from tinycc.frontends.keras import archive, conversion
from tinycc.frontends.keras.call import UnsupportedError
from tinycc.frontends.keras.importer import WAY_OUT, Importer, refusing_damage
from tinycc.frontends.keras.layers import RULES
from tinycc.frontends.keras.parsing import is_builtin

if TYPE_CHECKING:
    from onnx import ModelProto

SUPPORTED = tuple(sorted(RULES))
"""Layers by class, Keras 3's operations as `ops.Class`, and Keras 2's operator layers as `tf.function`."""


def load(path: Path, options: ImportOptions) -> Graph:
    try:
        return _import_file(path, options)
    except UnsupportedError:
        if not options.trust_model:
            raise
    return _import_converted(path, options)


def load_live(model: object, options: ImportOptions) -> Graph:
    try:
        with TemporaryDirectory() as folder:
            return _import_file(_save(model, Path(folder)), options)
    except UnsupportedError:
        if not options.trust_model:
            raise
    return _import_converted(model, options)


def to_onnx(source: object, options: ImportOptions) -> "ModelProto":
    """tf2onnx's conversion of a path or a live model. A file that is not trusted must hold only Keras's own layers."""
    if not isinstance(source, Path):
        conversion.keras_version(source)
        return conversion.convert_model(source, options)
    if _is_saved_model(source) and options.trust_model:
        return conversion.convert_saved_model(source, options)
    saved = _read(source)
    if not options.trust_model:
        with refusing_damage():
            Importer(saved).graph(options)
    return conversion.convert_model(conversion.load_model(source, saved, options), options)


def _is_saved_model(path: Path) -> bool:
    return (path / "saved_model.pb").is_file() or (path / "saved_model.pbtxt").is_file()


def _read(path: Path) -> archive.Archive:
    if _is_saved_model(path):
        raise UnsupportedError(
            f"{path} is a SavedModel, which only TensorFlow can load, and loading it can run code. "
            "Pass --trust-model if you trust its source, or save the model as a .keras file."
        )
    with refusing_damage():
        return archive.read(path)


def _import_file(path: Path, options: ImportOptions) -> Graph:
    saved = _read(path)
    with refusing_damage():
        return Importer(saved).graph(options)


def _import_converted(source: object, options: ImportOptions) -> Graph:
    from tinycc.frontends.onnx import import_model

    return import_model(to_onnx(source, options), options)


def _save(model: Any, folder: Path) -> Path:
    path = folder / ("model.keras" if conversion.keras_version(model) == 3 else "model.h5")
    if not model.built:
        raise ModelError("the Keras model is not built; give it a keras.Input, or call it once")
    for layer in model._flatten_layers():
        # An .h5 file would not tell it from Keras's own class of that name.
        if type(layer).__name__ in RULES and not is_builtin({"module": type(layer).__module__}):
            raise UnsupportedError(f"layer {layer.name!r} is of a custom class. {WAY_OUT}")
    try:
        with conversion.quietly():
            model.save(path, **({} if path.suffix == ".keras" else {"include_optimizer": False}))
    except (NotImplementedError, TypeError, ValueError) as error:
        raise UnsupportedError(f"Keras cannot describe the model's layers: {error}\n{WAY_OUT}") from None
    return path

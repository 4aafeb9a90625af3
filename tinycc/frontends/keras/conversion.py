"""Converts a model to ONNX with TensorFlow and tf2onnx, which are loaded only here."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from tinycc.compiler.builder import Builder
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import DType
from tinycc.errors import ModelError, TinyccError, ToolError
from tinycc.frontends.importing import ImportOptions
from tinycc.frontends.keras.archive import Archive, repack
from tinycc.frontends.keras.layers import RULES
from tinycc.frontends.keras.layers.optimization import HELPER_CLASSES
from tinycc.frontends.keras.parsing import OPERATOR_LAYERS

if TYPE_CHECKING:
    from onnx import ModelProto

OPSET = 17
DATA_CLASSES = (
    *("__tuple__", "__keras_tensor__", "__numpy__", "__tensor__", "__slice__", "__ellipsis__", "TensorShape"),
    *("DTypePolicy", "FloatDTypePolicy", "Policy"),
)


def keras_version(model: object) -> int:
    """The major version of the Keras that a live model belongs to."""
    for base in type(model).__mro__:
        package = base.__module__.partition(".")[0]
        if base.__name__ == "Model" and package in ("keras", "tf_keras"):
            return int(import_module(package).__version__.partition(".")[0])
    raise ModelError(f"a model is given as the path of its file, or as a keras.Model, not as {type(model).__name__}")


@contextmanager
def quietly() -> Iterator[None]:
    """Without TensorFlow's advice and progress messages."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


@contextmanager
def _using_tensorflow(doing: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except TinyccError:
        raise
    except Exception as error:  # TensorFlow, Keras and a model's own code raise errors of every class.
        raise ModelError(
            f"TensorFlow cannot {doing} the model: {str(error).strip():.300}\n"
            "If it has custom layers, build it in Python and pass the keras.Model to tinycc.compile."
        ) from None


def _package(name: str) -> Any:
    if find_spec(name) is None:
        raise ToolError(f"converting this model needs {name}; install it with: pip install 'tinycc-mcu[tensorflow]'")
    return import_module(name)


def load_model(path: Path, saved: Archive, options: ImportOptions) -> Any:
    """The file as the Keras that wrote it loads it."""
    with _using_tensorflow("load"), ExitStack() as scopes:
        _package("tensorflow")
        keras = _package("keras" if saved.version == 3 else "tf_keras")
        if not options.trust_model:
            _require_plain({key: item for key, item in saved.config.items() if key != "compile_config"}, keras)
            path = repack(path, Path(scopes.enter_context(TemporaryDirectory())))
        if saved.version == 2 and find_spec("tensorflow_model_optimization"):
            toolkit = import_module("tensorflow_model_optimization")
            scopes.enter_context(toolkit.quantization.keras.quantize_scope())
            scopes.enter_context(toolkit.sparsity.keras.prune_scope())
        return keras.models.load_model(str(path), compile=False, safe_mode=not options.trust_model)


def _require_plain(item: Any, keras: Any) -> None:
    """Keras builds every object that a file describes, even in settings that the importer has no use for."""
    if isinstance(item, dict):
        if "class_name" in item:
            message = f"loading its {item['class_name']!r} could run code; pass --trust-model if you trust its source"
            require(_is_plain(item, keras), message)
        item = list(item.values())
    for part in item if isinstance(item, list) else ():
        _require_plain(part, keras)


def _is_plain(entry: dict[str, Any], keras: Any) -> bool:
    name, module = entry["class_name"], entry.get("module") or "keras"
    if module.partition(".")[0] not in ("keras", "tf_keras") or entry.get("registered_name") not in (None, name):
        return False
    if name in OPERATOR_LAYERS:
        return f"tf.{entry['config']['function']}" in RULES
    helpers = keras.initializers, keras.regularizers, keras.constraints
    is_helper = any(isinstance(getattr(helper, name, None), type) for helper in helpers)
    return is_helper or name in (*RULES, *DATA_CLASSES, *HELPER_CLASSES) or f"ops.{name}" in RULES


def convert_model(model: Any, options: ImportOptions) -> "ModelProto":
    with _using_tensorflow("convert"):
        tf = _package("tensorflow")
        stateful = any(getattr(layer, "stateful", False) for layer in model._flatten_layers())
        require(not stateful, "tf2onnx cannot convert a stateful layer; pass its state as an input and an output")
        if inputs := getattr(model, "inputs", None):
            names = getattr(model, "input_names", None) or [x.name for x in inputs]
            specs = [tf.TensorSpec(x.shape, x.dtype, name) for name, x in zip(names, inputs, strict=True)]
        else:
            require(options.input_shapes, "the model does not record its inputs' shapes; give them with --input-shape")
            specs = [tf.TensorSpec(shape, tf.float32, name) for name, shape in options.input_shapes.items()]
        structure = getattr(model, "_inputs_struct", getattr(model, "_nested_inputs", None))
        if structure is None:
            structure = specs if len(specs) > 1 else specs[0]
        return _convert(lambda *xs: model(tf.nest.pack_sequence_as(structure, xs), training=False), specs, options)


def convert_saved_model(path: Path, options: ImportOptions) -> "ModelProto":
    with _using_tensorflow("convert"):
        tf = _package("tensorflow")
        loaded = tf.saved_model.load(str(path))
        require(loaded.signatures, f"{path} has no signature to call; export it with one")
        function = loaded.signatures.get("serving_default") or next(iter(loaded.signatures.values()))
        named = dict(sorted(function.structured_input_signature[1].items()))
        specs = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in named.items()]
        return _convert(lambda *xs: function(**dict(zip(named, xs, strict=True))), specs, options)


def _convert(function: Callable[..., Any], specs: Sequence[Any], options: ImportOptions) -> "ModelProto":
    tf, tf2onnx = _package("tensorflow"), _package("tf2onnx")
    options.check_names([spec.name for spec in specs])
    fixed = []
    for index, spec in enumerate(specs):
        port = options.declare_input(Builder(), index, spec.name, spec.shape.as_list(), DType.FLOAT32)
        fixed.append(tf.TensorSpec(port.type.shape, spec.dtype, spec.name))
    traced = tf.function(lambda *xs: tf.nest.flatten(function(*xs)), autograph=False)
    converted: ModelProto = tf2onnx.convert.from_function(traced, fixed, opset=OPSET)[0]
    return converted

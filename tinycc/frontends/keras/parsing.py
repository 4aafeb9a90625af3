"""Turns Keras's JSON into a tree of layers. Nothing that the JSON names is ever imported or called."""

from collections.abc import Container
from typing import Any

import numpy as np

from tinycc.compiler import limits
from tinycc.frontends.keras import variables, wiring
from tinycc.frontends.keras.model import MODELS, RECURRENT_LAYERS, Config, Layer, Port, Reference

OWN_PACKAGES = ("keras", "tf_keras", "tensorflow", "tensorflow_model_optimization")
OPERATOR_LAYERS = ("TFOpLambda", "SlicingOpLambda")
SINGLE_CHILDREN = ("layer", "cell")
CELL_KEYS = ("units", "activation", "recurrent_activation", "use_bias", "reset_after")
PROJECTIONS = ("query_dense", "key_dense", "value_dense", "output_dense")
ACTIVATION_WRAPPERS = ("function", "QuantizeAwareActivation")


def decode(item: Any) -> Any:
    """JSON with the tuples, slices, arrays and tensors that Keras wraps in it unwrapped."""
    match item:
        case list():
            return [decode(part) for part in item]
        case {"class_name": "__tuple__" | "TensorShape", "items": parts}:
            return decode(parts)
        case {"class_name": "__tuple__", "config": {"value": parts} | parts}:
            return decode(parts)
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
            return Reference(*decode(history))
        case {"class_name": "__numpy__" | "__tensor__", "config": {"value": value, "dtype": dtype}}:
            return np.asarray(value, np.float32 if "float" in dtype else bool if dtype == "bool" else np.int32)
        case {"class_name": "__slice__", "config": bounds}:
            return decode(bounds)
        case {"class_name": "__ellipsis__"}:
            return ...
        case dict():
            return {key: decode(part) for key, part in item.items()}
    return item


def is_builtin(entry: Config) -> bool:
    """Whether a saved object is Keras's own, as far as the file says."""
    return "module" not in entry or str(entry["module"]).partition(".")[0] in OWN_PACKAGES


class Parser:
    def __init__(self, version: int, known: Container[str]) -> None:
        self.version = version
        self._known = known
        self._shared: dict[Any, Layer] = {}

    def layer(self, entry: Config, depth: int = 0) -> Layer:
        limits.check_limit("the nesting of layers", depth, limits.NESTING)
        identity = entry.get("shared_object_id")
        if identity in self._shared:
            return self._shared[identity]
        config: Config = {"layers": entry["config"]} if isinstance(entry["config"], list) else dict(entry["config"])
        kind = self._kind(entry, config)
        name, trainable = str(config.pop("name", entry["class_name"])), config.pop("trainable", True)
        layer = Layer(kind, name, config, self.version, trainable)
        if kind in MODELS:
            self._add_network(layer, entry, depth + 1)
        elif kind in self._known:
            self._add_children(layer, depth + 1)
            variables.declare(layer)
        if identity is not None:
            self._shared[identity] = layer
        return layer

    def _kind(self, entry: Config, config: Config) -> str:
        """The class's name; for an operator layer, its function's."""
        kind = str(entry["class_name"])
        if not is_builtin(entry) or (kind in MODELS and "layers" not in config):
            return f"custom class {kind}"
        if kind in OPERATOR_LAYERS:
            config.pop("dtype", None)  # The layer's own, which would pass for its function's argument.
            return f"tf.{config.pop('function')}"
        if kind == "TensorFlowOpLayer":
            return f"tf.raw_ops.{config['node_def']['op']}"
        # Operations share names with layers, as Add does, but have nothing to train.
        is_operation = self.version == 3 and "trainable" not in config and f"ops.{kind}" in self._known
        return f"ops.{kind}" if is_operation else kind

    def _add_network(self, model: Layer, entry: Config, depth: int) -> None:
        entries = model.config.pop("layers")
        limits.check_limit("the number of layers", len(entries), limits.OPERATORS)
        model.children["layers"] = layers = [self.layer(child, depth) for child in entries]
        if model.kind in wiring.CHAINS:
            model.network = wiring.sequential(layers, _first_port(model, layers[0], entries[0], entry))
        else:
            ports = model.config.pop("input_layers"), model.config.pop("output_layers")
            model.network = wiring.functional(layers, entries, *ports)

    def _add_children(self, layer: Layer, depth: int) -> None:
        config, children = layer.config, layer.children
        if layer.kind in RECURRENT_LAYERS:
            settings = {key: config.pop(key) for key in CELL_KEYS if key in config}
            children["cell"] = self._part(layer, f"{layer.kind}Cell", settings, depth)
        elif layer.kind in ("MultiHeadAttention", "GroupedQueryAttention"):
            settings = {"use_bias": config.pop("use_bias")}
            children.update({name: self._part(layer, "Dense", settings, depth) for name in PROJECTIONS})
        elif layer.kind == "Bidirectional":
            forward = config.pop("layer")
            mirrored = forward["config"] | {"go_backwards": not forward["config"].get("go_backwards")}
            backward = config.pop("backward_layer", None) or forward | {"config": mirrored}
            for name, entry in (("forward_layer", forward), ("backward_layer", backward)):
                children[name] = self.layer(entry | {"shared_object_id": None}, depth)
        elif layer.kind == "StackedRNNCells":
            children["cells"] = [self.layer(entry, depth) for entry in config.pop("cells")]
        for key in SINGLE_CHILDREN:
            if key in config:
                children[key] = self.layer(config.pop(key), depth)
        activation = config.get("activation")
        if isinstance(activation, dict) and activation["class_name"] not in ACTIVATION_WRAPPERS:
            config["activation"] = children["activation"] = self.layer(activation, depth)

    def _part(self, owner: Layer, kind: str, settings: Config, depth: int) -> Layer:
        """A layer that Keras builds inside another, and does not describe."""
        config = settings | {"name": owner.name, "trainable": owner.trainable}
        return self.layer({"class_name": kind, "config": config}, depth)


def _first_port(model: Layer, first: Layer, first_entry: Config, entry: Config) -> Port:
    name = first.name if first.kind == "InputLayer" else f"{first.name}_input"
    candidates = [
        wiring.port_of(name, first_entry["config"]),
        *(first.network.inputs if first.network else []),
        wiring.port_of(name, model.config),
        Port(name, (entry.get("build_config") or {}).get("input_shape"), "float32"),
    ]
    return next((port for port in candidates if port.shape), candidates[0])

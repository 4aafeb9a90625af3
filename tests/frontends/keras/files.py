"""Writes models in the formats of Keras 2 (.h5) and Keras 3 (.keras), without Keras."""

import io
import json
import re
import zipfile
from collections import Counter
from dataclasses import dataclass, field

import h5py
import numpy as np

from tinycc import frontends
from tinycc.compiler.interpreter import Interpreter
from tinycc.frontends.importing import ImportOptions
from tinycc.frontends.keras import hdf5


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


@dataclass
class Saved:
    """A layer's entry in the JSON, and its weights by their path in a .keras file, in an .h5 file's order."""

    entry: dict
    weights: dict = field(default_factory=dict)
    layers: tuple = ()


def layer(kind, *weights, under="", **config):
    entry = {"class_name": kind, "config": {"name": kind.lower(), "trainable": True, "dtype": "float32"} | config}
    return Saved(entry, {f"{under}vars/{index}": np.float32(array) for index, array in enumerate(weights)})


def dense(kernel, bias, **config):
    return layer("Dense", kernel, bias, **{"units": len(bias), "activation": "linear", "use_bias": True} | config)


def input_layer(*shape, name="x"):
    return Saved({"class_name": "InputLayer", "config": {"name": name, "batch_shape": [None, *shape]}})


def _model(kind, layers, **config):
    counts, weights = Counter(), {}
    for saved in layers:
        stem = re.sub("(?<=[a-z])(?=[A-Z])", "_", saved.entry["class_name"]).lower()
        group = f"{stem}_{counts[stem]}" if counts[stem] else stem
        counts[stem] += 1
        weights |= {f"layers/{group}/{path}": array for path, array in saved.weights.items()}
    config = {"name": "model", "trainable": True, "layers": [saved.entry for saved in layers]} | config
    return Saved({"class_name": kind, "config": config}, weights, tuple(layers))


def sequential(shape, *layers, **config):
    return _model("Sequential", [input_layer(*shape), *layers], **config)


def functional(shape, outputs, *wired):
    """`wired` are pairs of a layer and its inbound nodes. The input is called x."""
    pairs = [(input_layer(*shape), []), *wired]
    layers = [
        Saved(saved.entry | {"name": saved.entry["config"]["name"], "inbound_nodes": nodes}, saved.weights)
        for saved, nodes in pairs
    ]
    return _model("Functional", layers, input_layers=[["x", 0, 0]], output_layers=outputs)


def tensor(name, call=0):
    return {"class_name": "__keras_tensor__", "config": {"keras_history": [name, call, 0]}}


def h5_bytes(model):
    data = io.BytesIO()
    with h5py.File(data, "w") as file:
        file.attrs.update(keras_version="2.15.0", model_config=json.dumps(model.entry))
        for saved in model.layers:
            group = file.create_group(f"model_weights/{saved.entry['config']['name']}")
            group.attrs["weight_names"] = list(saved.weights)
            group.update(saved.weights)
    return data.getvalue()


def weights_bytes(weights):
    data = io.BytesIO()
    with h5py.File(data, "w") as file:
        file.update(weights)
    return data.getvalue()


def keras_bytes(model, weights=None):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr(zipfile.ZipInfo("metadata.json"), json.dumps({"keras_version": "3.4.1"}))
        zipped.writestr(zipfile.ZipInfo("config.json"), json.dumps(model.entry))
        zipped.writestr(zipfile.ZipInfo("model.weights.h5"), weights or weights_bytes(model.weights))
    return data.getvalue()


def load(path, model, **options):
    """`model` is the file's bytes, or what to save in the format that the path's suffix names."""
    write = h5_bytes if path.suffix == ".h5" else keras_bytes
    path.write_bytes(model if isinstance(model, bytes) else write(model))
    return frontends.load(path, ImportOptions(**options))


def read_in_process(data):
    """In place of `hdf5.read`, for tests of many sound files."""
    return hdf5._contents(h5py.File(io.BytesIO(data)), lambda size: None)


def assert_computes(graph, x, *expected):
    for actual, wanted in zip(Interpreter(graph).run([x]), expected, strict=True):
        assert actual.shape == wanted.shape
        np.testing.assert_allclose(actual, wanted, atol=1e-4 * max(np.abs(wanted).max(), 1))

"""Damaged Keras models: their bytes, and their JSON."""

from dataclasses import replace
from unittest.mock import patch

import tinycc
from tests.frontends.keras import test_layers
from tests.frontends.keras.files import h5_bytes, keras_bytes, read_in_process, sequential
from tests.mutation.damage import damaged_bytes, damaged_json
from tinycc.frontends.keras import hdf5

WRITERS = {"model.keras": keras_bytes, "model.h5": h5_bytes}
ORIGINALS = [
    ("model.keras", test_layers.separable_classifier()),
    ("model.h5", test_layers.separable_classifier()),
    ("model.keras", sequential((3, 4), test_layers.bidirectional_gru())),
    ("model.keras", test_layers.keras3_operators()),
    ("model.keras", test_layers.masked_gru()),
    ("model.keras", test_layers.spectrogram_volume()),
    ("model.h5", test_layers.keras2_operators()),
    ("model.h5", test_layers.quantization_aware_dense()),
]


def attempt(folder, target, random):
    name, model = random.choice(ORIGINALS)
    if random.random() < 0.05:
        (folder / name).write_bytes(damaged_bytes(WRITERS[name](model), random))
        return tinycc.compile(folder / name, target)
    (folder / name).write_bytes(WRITERS[name](replace(model, entry=damaged_json(model.entry, random))))
    with patch.object(hdf5, "read", read_in_process):  # The HDF5 data is sound, so it needs no process of its own.
        return tinycc.compile(folder / name, target)

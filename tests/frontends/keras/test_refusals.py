"""What cannot be compiled, and damaged files, give one clear error."""

import io
import zipfile

import h5py
import pytest

from tests.frontends.keras.files import (
    Saved,
    dense,
    functional,
    keras_bytes,
    layer,
    load,
    normal,
    sequential,
    weights_bytes,
)
from tests.frontends.keras.test_layers import quantization_aware_dense
from tinycc import frontends
from tinycc.errors import ModelError
from tinycc.frontends.importing import ImportOptions
from tinycc.frontends.keras import archive, to_onnx

DENSE = dense(normal(4, 2), normal(2))
MODEL = sequential((4,), DENSE)


def test_all_unsupported_layers_are_listed_at_once(path):
    layers = layer("Hashing"), layer("ConvLSTM2D"), layer("Resizing", antialias=True), layer("Flatten", novel=1)
    with pytest.raises(ModelError, match=r"(?s)Hashing.*ConvLSTM2D.*antialias=True.*Flatten with novel=1.*--trust"):
        load(path, sequential((4,), *layers))


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (layer("Activation", activation="mine"), "the activation 'mine'"),
        (dense(normal(4, 2), normal(2), dtype="int8_from_float32"), "dtype='int8_from_float32'"),
        (Saved(DENSE.entry | {"module": "mine"}, DENSE.weights), "custom class Dense"),
        (dense(normal(3, 2), normal(2)), r"'dense' \(Dense\): its kernel has the shape \[3, 2\], not \[4, 2\]"),
        (Saved(DENSE.entry), "has 0 saved weights"),
        (layer("RepeatVector", n=10**9), "past tinycc's limit"),
    ],
)
def test_refused_layer(path, saved, message):
    with pytest.raises(ModelError, match=message):
        load(path, sequential((4,), saved))


def test_layer_forced_into_training_is_refused(tmp_path, in_process):
    model = functional((4,), ["dropout", 0, 0], (layer("Dropout", rate=0.5), [[["x", 0, 0, {"training": True}]]]))
    with pytest.raises(ModelError, match="Dropout with training=True"):
        load(tmp_path / "model.h5", model)


def test_a_mask_is_never_dropped_by_guesswork(path):
    with pytest.raises(ModelError, match="Softmax with a masked input"):
        load(path, sequential((3, 4), layer("Masking", mask_value=0.0), layer("Softmax", axis=-1)))


def test_a_switch_is_never_taken_for_a_count(tmp_path, in_process):
    model = quantization_aware_dense()
    model.layers[-1].entry["config"]["quantize_config"]["config"]["quantize_output"] = 2**40
    with pytest.raises(ModelError, match="saved weights"):
        load(tmp_path / "model.h5", model)


def test_code_needs_trust(path):
    with pytest.raises(ModelError, match=r"(?s)Lambda.*--trust-model"):
        load(path, sequential((4,), layer("Lambda", function=["", None, None])))
    with pytest.raises(ModelError, match="--trust-model"):
        to_onnx(path, ImportOptions())


def test_saved_model_needs_trust(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(ModelError, match=r"SavedModel.*--trust-model"):
        frontends.load(tmp_path)


def test_other_objects_are_not_models():
    with pytest.raises(ModelError, match="not as dict"):
        frontends.load({})


def test_weights_alone_are_not_a_model(tmp_path):
    with pytest.raises(ModelError, match="not save_weights"):
        load(tmp_path / "model.h5", weights_bytes(MODEL.weights))


@pytest.mark.parametrize("way", ["link", "storage", "size"])
def test_data_that_is_not_in_the_file_is_not_read(tmp_path, way):
    other, data = tmp_path / "other.h5", io.BytesIO()
    other.write_bytes(weights_bytes({"kernel": normal(4, 2)}))
    with h5py.File(data, "w") as file:
        file["layers/dense/vars/1"], name = normal(2), "layers/dense/vars/0"
        if way == "link":
            file[name] = h5py.ExternalLink(other, "kernel")
        elif way == "storage":
            file.create_dataset(name, (4, 2), "f", external=[(other, 0, 32)])
        else:
            file.create_dataset(name, (10**6, 10**6), "f", chunks=True)
    with pytest.raises(ModelError, match="limit" if way == "size" else "does not follow"):
        load(tmp_path / "model.keras", keras_bytes(MODEL, data.getvalue()))


def test_zip_bomb_is_not_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.keras", "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("config.json", bytes(archive.JSON_BYTES + 1))
    with pytest.raises(ModelError, match="unpacked size"):
        frontends.load(tmp_path / "model.keras")

"""Against the real Keras 3 and Keras 2."""

from importlib.util import find_spec

import numpy as np
import onnxruntime
import pytest

from tests.frontends.keras import catalog
from tests.frontends.keras.files import assert_computes, dense, load, normal, sequential
from tinycc import frontends
from tinycc.errors import ModelError
from tinycc.frontends.importing import ImportOptions
from tinycc.frontends.keras import to_onnx

pytestmark = pytest.mark.skipif(not find_spec("tensorflow"), reason="TensorFlow is absent")
TRUSTED = ImportOptions(trust_model=True)


@pytest.fixture(params=["keras", "tf_keras"])
def keras(request):
    return pytest.importorskip(request.param)


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask", "ignore:The structure of `inputs`")
@pytest.mark.parametrize("family", ["image", "sequence", "masked", "byte", "vector", "operator"])
def test_live_layers(keras, family):
    operators = catalog.keras3_cases if keras.__name__ == "keras" else catalog.keras2_cases
    cases, shape = {
        "image": (catalog.image_cases, catalog.IMAGE),
        "sequence": (catalog.sequence_cases, catalog.SEQUENCE),
        "masked": (catalog.masked_cases, catalog.SEQUENCE),
        "byte": (catalog.byte_cases, catalog.IMAGE),
        "vector": (catalog.vector_cases, catalog.VECTOR),
        "operator": (operators, catalog.IMAGE),
    }[family]
    flatten = pytest.importorskip("tensorflow").nest.flatten
    x = normal(2, *shape)
    if family == "masked":
        x[0, ::2] = x[1, 3:] = 0
    elif family == "byte":
        x = (abs(x) * 90).clip(0, 255).astype(np.uint8)
    port = keras.Input(shape, dtype=x.dtype.name)
    model = catalog.randomize(keras.Model(port, flatten([case(port) for case in cases(keras)])))
    graph = frontends.load(model, ImportOptions({"0": x.shape}))
    assert_computes(graph, x, *(np.asarray(y, np.float32) for y in model(x, training=False)))


def test_outputs_are_named_by_their_keys(keras):
    port = keras.Input((4,))
    graph = frontends.load(
        keras.Model(port, {"score": keras.layers.Dense(1)(port), "box": keras.layers.Dense(4)(port)})
    )
    assert [(y.name, y.type.size) for y in graph.outputs] == [("box", 4), ("score", 1)]


def test_lora_is_saved_in_the_kernel():
    keras, x = pytest.importorskip("keras"), normal(1, 4)
    model = catalog.randomize(keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, lora_rank=2)]))
    assert_computes(frontends.load(model), x, model(x).numpy())


@pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5 file")
def test_lambda_and_saved_model_go_through_onnx(keras, tmp_path):
    model, x = (
        keras.Sequential([keras.Input((4,)), keras.layers.Dense(3), keras.layers.Lambda(lambda x: x * x)]),
        normal(1, 4),
    )
    model.save(tmp_path / "model.h5")
    model.export(str(tmp_path / "folder"))
    for source in (model, tmp_path / "model.h5", tmp_path / "folder"):
        with pytest.raises(ModelError, match="--trust-model"):
            frontends.load(source)
        assert_computes(frontends.load(source, TRUSTED), x, model(x).numpy())


def test_conversion_agrees_with_the_import(keras, tmp_path):
    path, x = tmp_path / "model.keras", normal(1, 5, 4)
    keras.Sequential([keras.Input((5, 4)), keras.layers.Conv1D(3, 2, kernel_regularizer="l2")]).save(path)
    session = onnxruntime.InferenceSession(to_onnx(path, ImportOptions()).SerializeToString())
    assert_computes(frontends.load(path), x, *session.run(None, {session.get_inputs()[0].name: x}))


def test_untrusted_objects_never_reach_keras(tmp_path):
    initializer = {"module": "mine", "class_name": "Zeros", "config": {}}
    load(tmp_path / "model.keras", sequential((4,), dense(normal(4, 2), normal(2), bias_initializer=initializer)))
    with pytest.raises(ModelError, match="could run code"):
        to_onnx(tmp_path / "model.keras", ImportOptions())


def test_channels_first_pool(keras):
    """TensorFlow runs one only on some processors, so it is held to a pool of the transposed image."""
    x, nn = normal(1, *catalog.IMAGE), keras.layers
    model = keras.Sequential([keras.Input(catalog.IMAGE), nn.MaxPooling2D(**catalog.FIRST)])
    expected = nn.MaxPooling2D()(x.transpose(0, 2, 3, 1)).numpy().transpose(0, 3, 1, 2)
    assert_computes(frontends.load(model), x, expected)


def test_dilated_transposed_convolution(keras):
    """The same goes for this, which is held to a convolution with the kernel turned round."""
    x, layer = normal(1, *catalog.IMAGE), keras.layers.Conv2DTranspose(3, 3, dilation_rate=2, padding="same")
    model = keras.Sequential([keras.Input(catalog.IMAGE), layer])
    kernel = layer.get_weights()[0][::-1, ::-1].swapaxes(2, 3)
    expected = pytest.importorskip("tensorflow").nn.conv2d(x, kernel, 1, "SAME", dilations=2).numpy()
    assert_computes(frontends.load(model), x, expected)

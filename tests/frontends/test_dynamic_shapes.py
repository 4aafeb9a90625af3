"""Only a batch, or a length that the file stores, may default."""

import onnx
import pytest

from tests.frontends.keras import files
from tests.tflite_writer import Model
from tinycc import frontends
from tinycc.errors import ModelError
from tinycc.frontends.importing import ImportOptions
from tinycc.frontends.onnx import import_model


def onnx_shapes(ports, **given):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g ({ports}) => (y) {{ y = Neg(x) }}')
    return [x.type.shape for x in import_model(model, ImportOptions(given)).inputs]


@pytest.mark.parametrize("shape", ["N,3,H,W", "?,?", "samples", "sequence,1,8", "S,batch,8", "1,T,40"])
def test_onnx_length_is_asked_for(shape):
    with pytest.raises(ModelError, match="--input-shape"):
        onnx_shapes(f"float[{shape}] x")


def test_onnx_batch_is_known_by_its_place_or_its_name():
    assert onnx_shapes("float[?,3] x, float[7,batch_size,2] h") == [(1, 3), (7, 1, 2)]
    assert onnx_shapes("float[N,3] x, float[2,N,8] h") == [(1, 3), (2, 1, 8)]
    assert onnx_shapes("float[N,T] x, float[2,N,T] h", x=(4, 9)) == [(4, 9), (2, 4, 9)]


def test_tflite_length_must_be_stored_or_given(tmp_path):
    model, path = Model(), tmp_path / "model.tflite"
    x = model.input((None, None, None, 3), name="image")
    model.op("NEG", x, shape=x.shape)
    with pytest.raises(ModelError, match=r"--input-shape 'image=1,\?,\?,3'"):
        frontends.load(model.write(path))
    assert frontends.load(path, ImportOptions({"image": (1, 1, 1, 3)})).inputs[0].type.shape == (1, 1, 1, 3)
    x.table.shape = [1, 8, 6, 3]
    assert frontends.load(model.write(path)).inputs[0].type.shape == (1, 8, 6, 3)


def test_keras_length_is_asked_for(tmp_path):
    with pytest.raises(ModelError, match="--input-shape"):
        files.load(
            tmp_path / "model.keras", files.sequential((None, 4), files.dense(files.normal(4, 2), files.normal(2)))
        )

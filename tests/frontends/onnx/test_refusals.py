"""What cannot be compiled, and damaged files, give one clear error."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, parser

from tests.frontends.onnx.models import Net, assert_close, floats, ints, single
from tests.frontends.onnx.test_operators import recurrent_net
from tinycc import frontends
from tinycc.compiler import limits
from tinycc.compiler.interpreter import Interpreter
from tinycc.errors import ModelError
from tinycc.frontends.importing import ImportOptions
from tinycc.frontends.onnx import import_model

IMAGE = floats(1, 2, 4, 4)


def test_every_unsupported_layer_is_listed_at_once():
    net = Net()
    x = net.input(IMAGE)
    net("Add", net("Acosh", net("NonZero", x)), net("Relu", x, flavour=1))
    with pytest.raises(ModelError) as error:
        import_model(net.model())
    assert all(text in str(error.value) for text in ("NonZero", "'nonzero0'", "Acosh", "'flavour'", "operators.md"))


@pytest.mark.parametrize(
    ("net", "reason"),
    [
        (single("MaxPool", IMAGE, kernel_shape=[2, 2], outputs=2), "first 1 outputs"),
        (single("ConvTranspose", floats(1, 1, 3, 3, 3), floats(1, 1, 2, 2, 2)), "1 or 2 spatial axes"),
        (single("Conv", IMAGE, floats(1, 2, 2, 2), computed=1), "weights must be constant"),
        (single("Resize", IMAGE, None, np.float32([1, 1, 2, 2]), antialias=1), "antialias=1"),
        (single("Reshape", IMAGE, ints(-1), computed=1), "depends on the data"),
        (single("CastLike", IMAGE, np.uint16(0)), "uint16 is not supported"),
        (single("Attention", IMAGE, IMAGE, IMAGE, flavour=1, opset=23), "'flavour'"),
        (single("Add", IMAGE, "add0"), "in a circle"),
        (single("Softmax", IMAGE, axis=1.0), "wrong type"),
        (single("Gather", IMAGE, ints(2), axis=1), "out of range"),
        (single("QuantizeLinear", IMAGE, np.float32(1), np.int32(0), opset=21), "8 or 16 bits"),
        (single("Relu", IMAGE.astype(np.float64)), "double is not supported"),
        (single("Relu", IMAGE, opset=999), "opset is 999"),
        (single("Expand", IMAGE, ints(2**40, 1, 1, 1)), "limit"),
        (recurrent_net("LSTM", clip=1.0), "'clip'"),
    ],
)
def test_refusal_names_the_reason(net, reason):
    with pytest.raises(ModelError, match=reason):
        import_model(net.model())


def test_what_no_output_needs_is_not_refused():
    net = Net(10)
    kept, _ = net("Dropout", net.input(IMAGE), outputs=2)
    net("Acosh", kept)
    assert_close(Interpreter(import_model(net.model(kept))).run([IMAGE]), [IMAGE])


def test_input_of_unknown_rank_needs_a_shape():
    model = single("Relu", IMAGE).model()
    model.graph.input[0].type.tensor_type.ClearField("shape")
    with pytest.raises(ModelError, match="--input-shape"):
        import_model(model)
    assert import_model(model, ImportOptions({"0": (2, 3)})).inputs[0].type.shape == (2, 3)


@pytest.fixture
def split_model(tmp_path):
    """A model whose weights are in a file beside it."""
    path = tmp_path / "modèle" / "net.onnx"
    path.parent.mkdir()
    model = single("Add", IMAGE, IMAGE).model()
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_external_data_is_read(split_model):
    assert_close(Interpreter(frontends.load(split_model)).run([IMAGE]), [2 * IMAGE])


def test_external_tensor_past_the_limit_is_not_read(split_model, monkeypatch):
    monkeypatch.setattr(limits, "TENSOR_BYTES", IMAGE.nbytes - 1)
    monkeypatch.delattr(onnx.external_data_helper, "load_external_data_for_tensor")
    with pytest.raises(ModelError, match="external tensor"):
        frontends.load(split_model)


@pytest.mark.parametrize(("last_call", "reason"), [("Neg", "number of operators"), ("local.F0", "nesting")])
def test_functions_that_would_expand_past_the_limit_are_not_expanded(last_call, reason):
    header = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'
    calls = [*(f"local.F{level}" for level in range(1, 15)), last_call]
    functions = [
        f"{header} F{level} (a) => (e) {{ b = {call}(a) c = {call}(b) d = {call}(c) e = {call}(d) }}"
        for level, call in enumerate(calls)
    ]
    main = '<ir_version: 8, opset_import: ["" : 17, "local" : 1]> g (float[3] x) => (float[3] y) { y = local.F0(x) }'
    with pytest.raises(ModelError, match=reason):
        import_model(parser.parse_model("\n".join([main, *functions])))


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "missing"])
def test_external_data_stays_in_the_models_folder(split_model, way):
    weights = split_model.with_name("weights.bin")
    outside = weights.rename(split_model.parents[1] / weights.name)
    if way == "link":
        weights.symlink_to(outside)
    model = onnx.load(split_model, load_external_data=False)
    assert model.graph.initializer[0].data_location == TensorProto.EXTERNAL
    (location,) = (entry for entry in model.graph.initializer[0].external_data if entry.key == "location")
    location.value = {"parent": "../weights.bin", "absolute": str(outside)}.get(way, weights.name)
    split_model.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="model's folder"):
        frontends.load(split_model)


def test_double_input_is_taken_only_if_it_is_cast_at_once():
    def model(body):
        return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g (double[2] x) => (y) {{ {body} }}')

    assert import_model(model("y = Cast<to = 1>(x)")).inputs[0].type.dtype.numpy == np.float32
    with pytest.raises(ModelError, match="ports of float32"):
        import_model(model("y = Neg(x)"))

"""The onnxruntime check passes what is right, and names the first layer that is wrong."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from tests import strategies
from tests.frontends.onnx.models import Net, assert_close, floats, run_onnxruntime, single
from tests.frontends.onnx.test_control_flow import BRANCH, parse
from tests.frontends.onnx.test_quantized import hybrid_lstm, qdq_classifier, quantized_operators
from tinycc import frontends
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import Conv, Dense, Elementwise, Scan, Softmax, contraction, integer_rules
from tinycc.compiler.operators.functions import FUNCTIONS
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.data.samples import random_samples
from tinycc.frontends.importing import ImportOptions
from tinycc.frontends.onnx import import_model
from tinycc.passes import optimize
from tinycc.validation.comparison import steps_from_real
from tinycc.validation.references.onnx import check_onnxruntime, reference_model


def checked(graph, model=None):
    check = check_onnxruntime(graph, random_samples(graph.inputs, 2), model, "its source" if model else "")
    assert not check.skipped and check.tensors
    return check


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("dtype", [DType.INT8, DType.FLOAT32])
def test_random_network_raises_no_alarm(seed, dtype):
    check = checked(strategies.network(np.random.default_rng(seed), dtype=dtype))
    assert check.passed, str(check)
    assert ("end to end" if dtype.is_float else "layer by layer") in check.title


@pytest.mark.parametrize("net", [qdq_classifier(np.uint8), qdq_classifier(np.int8), *quantized_operators(np.uint8)])
def test_quantized_source_is_checked_layer_by_layer(net):
    check = checked(import_model(net.model()), net.model())
    assert check.passed and check.title.endswith("layer by layer (its source)"), str(check)


def float_chain():
    net = Net()
    net("Tanh", net("Conv", net("Neg", net.input(floats(1, 2, 5, 5))), floats(3, 2, 2, 2) / 4))
    return net


@pytest.mark.parametrize(("net", "layer"), [(float_chain(), "conv1"), (qdq_classifier(np.uint8), "conv3")])
def test_fault_of_the_importer_is_traced_to_its_layer(net, layer):
    graph = import_model(net.model())
    (weights,) = (node.inputs[1] for node in graph.nodes if isinstance(node.op, Conv))
    weights.data = weights.array[:, ::-1]
    assert checked(graph, net.model()).mismatch.layer == layer


@pytest.fixture
def sums_two_steps_high(monkeypatch):
    rescale = contraction.rescale
    return lambda: monkeypatch.setattr(contraction, "rescale", lambda *arguments: rescale(*arguments) + 2)


def test_fault_of_the_interpreter_is_traced_to_its_layer(sums_two_steps_high):
    graph = optimize(replace(import_model(qdq_classifier(np.int8).model()), simulates_quantization=True))
    assert checked(graph).passed
    sums_two_steps_high()
    assert checked(graph).mismatch.layer == next(node.name for node in graph.nodes if isinstance(node.op, Conv))


def test_quantized_loop_is_checked_inside(sums_two_steps_high):
    type, body, builder = TensorType((1, 8), DType.INT8, Quantization.per_tensor(0.05)), Builder(), Builder()
    body.layer_name = "cell"
    total = body.elementwise("add", body.input("state", type), body.input("step", type))
    update = body.apply(
        Elementwise("tanh"), strategies.add_dense(body, np.random.default_rng(0), total, channels=8), quant=type.quant
    )
    operands = builder.input("start", type), builder.input("x", type.with_shape((30, 1, 8)))
    graph = builder.finish(*builder.apply_all(Scan(body.finish(update), 30, 1, 1), *operands))
    assert checked(graph).passed
    sums_two_steps_high()
    assert not checked(graph).passed


def layer_of_int8(function, *operands, quant=None):
    builder = Builder()
    types = [TensorType(x.shape, DType.INT8, Quantization.per_tensor(0.004 * (1 + i))) for i, x in enumerate(operands)]
    result = builder.apply(Elementwise(function), *(builder.input("x", type) for type in types), quant=quant)
    return check_onnxruntime(builder.finish(result), [operands])


def test_quantized_nan_raises_no_alarm():
    quant = Quantization.per_tensor(0.05, 3)
    assert layer_of_int8("div", np.int8([0, 5, -5, 9]), np.int8([0, 0, 0, 3]), quant=quant).passed
    assert layer_of_int8("rsqrt", np.int8([-4, 0, 100]), quant=quant).passed


def test_quantized_comparison_is_checked_where_its_sides_differ(monkeypatch):
    a, b = (x.astype(np.int8) for x in np.mgrid[-128:128, -128:128])
    assert layer_of_int8("less", a, b).passed
    monkeypatch.setattr(integer_rules, "_centred", lambda operands, signature: [operands[0] + 4, operands[1]])
    assert not layer_of_int8("less", a, b).passed


@pytest.mark.parametrize(
    ("op", "shape", "scale", "most_steps"),
    [
        (Elementwise("logistic"), (4000,), 2**-12 * 1.0006, 16),
        (Elementwise("tanh"), (4000,), 2**-12 * 1.0006, 16),
        (Elementwise("squared_difference"), (4000,), 2**-15, 16),
        (Softmax(), (100, 10), 2**-11, 36),
        (Softmax(), (4, 1000), 2**-4, 2016),
    ],
)
def test_int16_function_is_held_to_its_own_error(op, shape, scale, most_steps):
    builder, type = Builder(), TensorType(shape, DType.INT16, Quantization.per_tensor(scale))
    arity = FUNCTIONS[op.function].arity if isinstance(op, Elementwise) else 1
    result = builder.apply(op, *(builder.input("x", type) for _ in range(arity)), quant=Quantization.per_tensor(2**-15))
    assert checked(builder.finish(result)).passed
    assert steps_from_real(builder.graph.nodes[0]) <= most_steps


def test_lstm_that_onnxruntime_rounds_gives_way_to_the_export():
    model = hybrid_lstm(np.float32([0.01, 0.02])).model()
    check = checked(import_model(model), model)
    assert check.passed and "rounds the inputs of an LSTM" in check.title


def test_mean_that_cancels_raises_no_alarm():
    net = Net()
    x = net.requantize(net.input(floats(1, 200)), 0.013, np.int8(0))
    net("ReduceMean", net("Sub", x, net("ReduceMean", x)))
    assert checked(import_model(net.model())).passed


def test_long_dense_sum_raises_no_alarm():
    builder, terms, steps = Builder(), 80_000, Quantization.per_tensor
    x = builder.input("x", TensorType((1, terms), DType.INT16, steps(2**-12)))
    weights = Value.constant(np.full((2, terms), 125, np.int8), quant=steps(1 / 127))
    y = builder.apply(Dense(), x, weights, Value.constant(np.zeros(2, np.int64)), quant=steps(terms * 2**-12))
    check = check_onnxruntime(builder.finish(y), [[np.full((1, terms), 32767, np.int16)]])
    assert check.passed and check.tensors, str(check)


def test_products_that_dwarf_their_clamped_sum_raise_no_alarm():
    builder, steps, random = Builder(), Quantization.per_tensor, np.random.default_rng(0)
    x = builder.input("x", TensorType((2000, 72), DType.INT16, steps(2**-13)))
    weights = Value.constant(random.integers(-127, 128, (20, 72), np.int8), quant=steps(1.55))
    y = builder.apply(Dense((0.0, 6.0)), x, weights, Value.constant(np.zeros(20, np.int64)), quant=steps(1.6e-4))
    assert checked(builder.finish(y)).passed


def test_saturated_logistic_raises_no_alarm():
    net = Net()
    net("Flatten", net("Sigmoid", net("Sub", net.input(floats(1, 8, 8)), np.float32(17))))
    assert checked(import_model(net.model()), net.model()).passed


def test_source_that_onnxruntime_refuses_gives_way_to_the_export_and_says_so():
    model = single("Add", floats(2), floats(2), opset=1).model()
    check = checked(import_model(model), model)
    assert check.passed and "own export, because its source cannot serve" in check.title


def test_reference_model_is_pinned_like_the_graph(tmp_path):
    path, options = tmp_path / "branch.onnx", ImportOptions({"x": (2, 3)}, {"rate": 16000})
    onnx.save(parse(BRANCH), path)
    model, origin = reference_model(path, options)
    check = check_onnxruntime(frontends.load(path, options), [[floats(2, 3)]], model, origin)
    assert str(check) == "interpreter against onnxruntime end to end (the model's own file): 1 tensors agree"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gtcrn_stream_gru", None),
        ("micro_kws_float", None),
        ("onnx2c_mnist_pytorch", None),
        ("onnx_zoo_mnist8", None),
        ("silero_vad_16k", ImportOptions({"input": (1, 576)}, {"sr": 16000})),
        ("micro_kws_qdq", None),
        ("micro_kws_qoperator", None),
        ("onnx_zoo_shufflenet_v2_qoperator", None),
    ],
)
def test_real_model_agrees_with_its_own_file(shared, name, options):
    path, options = shared / "models" / f"{name}.onnx", options or ImportOptions()
    check = checked(frontends.load(path, options), reference_model(path, options)[0])
    assert check.passed and check.title.endswith("(its source)"), str(check)


def test_opset_1_model_computes_what_its_later_export_does(shared):
    graph, sample = frontends.load(shared / "models/unsupported/onnx_zoo_mnist_opset1.onnx"), [floats(1, 1, 28, 28)]
    expected = run_onnxruntime(onnx.load(shared / "models/onnx_zoo_mnist8.onnx"), sample)
    assert_close(Interpreter(graph).run(sample), expected)


@pytest.mark.parametrize(
    "name", ["tflm_hello_world_float.tflite", "tflm_magic_wand_float.tflite", "mltk_magic_wand.h5"]
)
def test_tf2onnx_serves_only_where_it_is_right(shared, name):
    pytest.importorskip("tf2onnx")
    path = shared / "models" / name
    model, origin = reference_model(path, ImportOptions())
    assert model or origin.endswith("differs from TensorFlow")
    assert checked(frontends.load(path), model).passed

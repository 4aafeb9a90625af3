"""Any graph exports to a valid model that computes the same, and imports again."""

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.frontends.onnx.models import assert_close, floats, integers, run_onnxruntime
from tests.frontends.onnx.test_operators import CASES, recurrent_net
from tests.frontends.tflite.layers import RandomModel
from tinycc import frontends
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import OPERATORS, Elementwise, Lookup, Pad, Resize, Scan, Softmax
from tinycc.compiler.operators.functions import FUNCTIONS
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.data.samples import random_samples
from tinycc.frontends.onnx import export, import_model
from tinycc.frontends.onnx.export.operators import EXPORTERS

QUANT = Quantization.per_tensor(0.05, -3)


def assert_exports(graph, sample, steps=0):
    model, expected = export(graph), Interpreter(graph).run(sample)
    onnx.checker.check_model(model, full_check=True)
    assert [port.name for port in model.graph.input] == [value.name for value in graph.inputs]
    onnxruntime.InferenceSession(model.SerializeToString())  # With its optimizers, as users open it.
    assert_close(run_onnxruntime(model, sample), expected, steps)
    assert_close(Interpreter(import_model(model)).run(sample), expected, steps)


def assert_operator_exports(op, *sample, constants=(), quant=None, steps=0):
    builder = Builder()
    types = [TensorType(x.shape, DType(x.dtype.name), quant) for x in sample]
    inputs = [builder.input(f"x{index}", type) for index, type in enumerate(types)]
    assert_exports(builder.finish(builder.apply(op, *inputs, *constants)), sample, steps)


def test_every_operator_has_an_exporter():
    assert {*EXPORTERS, Scan} == set(OPERATORS.values())


@pytest.mark.parametrize("net", [*CASES, recurrent_net("LSTM", "bidirectional")], ids=lambda net: net.nodes[-1].op_type)
def test_imported_operator_exports(net):
    assert_exports(import_model(net.model()), net.sample)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_elementwise_function_exports(name):
    function = FUNCTIONS[name]
    low = 0.1 if any(word in name for word in ("sqrt", "log", "pow")) else -3
    kinds = [
        [np.round(8 * floats(40, index + 1, low=low, high=3)[:, 0]) / 8 + 1 / 16 for index in range(function.arity)]
    ]
    if name.startswith("logical"):
        kinds = [[x > 1 for x in kinds[0]]]
    elif function.integers:
        kinds.append([integers(40, index + 1, dtype=np.int32)[:, 0] | 1 for index in range(function.arity)])
    for sample in kinds:
        sample[0] = sample[0] > 0 if name == "select" else sample[0]
        assert_operator_exports(Elementwise(name, alpha=0.3 * function.takes_alpha), *sample)


@pytest.mark.parametrize("kind", ["nearest", "bilinear"])
@pytest.mark.parametrize("positions", [(False, False), (True, False), (False, True)])
@pytest.mark.parametrize("size", [(10, 12), (7, 3)])
def test_resize_exports(kind, positions, size):
    assert_operator_exports(Resize(kind, size, *positions), floats(1, 5, 4, 2))
    assert_operator_exports(Resize(kind, size, *positions), integers(1, 5, 4, 2), quant=QUANT, steps=1)


def test_operators_that_onnx_lacks():
    assert_operator_exports(Pad(((1, 2), (0, 3)), mode="symmetric"), floats(3, 4))
    assert_operator_exports(Pad(((1, 2), (0, 3)), fill=7), integers(3, 4, dtype=np.int16))
    assert_operator_exports(Softmax(beta=0.5), floats(3, 4))
    assert_operator_exports(Lookup(), integers(300), constants=[Value.constant(floats(256))])


def test_loop_with_no_sequence_reads_a_tensor_from_outside():
    type, body, builder = TensorType((3,), DType.FLOAT32), Builder(), Builder()
    product = body.elementwise("mul", body.input("h", type), body.input("factor", type))
    scan = Scan(body.finish(product, product), length=4, carried=1, sequences=0, reverse=True)
    results = builder.apply_all(scan, builder.input("start", type), builder.input("factor", type))
    assert_exports(builder.finish(*results), [floats(3), floats(3) / 2])


def test_state_becomes_a_pair_of_ports():
    type, builder = TensorType((3,), DType.FLOAT32), Builder()
    state = builder.state("total", type, np.zeros(3, np.float32))
    state.update = builder.elementwise("add", state.value, builder.input("x", type))
    model = export(builder.finish(builder.apply(Elementwise("neg"), state.update, name="x")))
    assert [port.name for port in (*model.graph.input, *model.graph.output)] == ["x", "total", "x_2", "total_next"]
    assert_close(run_onnxruntime(model, [floats(3), floats(3)]), [-2 * floats(3), 2 * floats(3)])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_quantized_network_opens_in_a_default_session(dtype, tmp_path):
    model = RandomModel(dtype)
    x = model.conv(model.x(1, 6, 6, 3), model.weights(4, 1, 1, 3), shape=(1, 6, 6, 4))
    window = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2}
    for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        model.op("RESIZE_NEAREST_NEIGHBOR", model.op(kind, x, **window), [6, 6])
    model.dense(model.op("RESIZE_BILINEAR", x, [12, 12]), model.weights(2, 4), keep_num_dims=True)
    graph = frontends.load(model.write(tmp_path / "model.tflite"))
    session = onnxruntime.InferenceSession(export(graph).SerializeToString())
    outputs = session.run(None, {graph.inputs[0].name: random_samples(graph.inputs, 1)[0][0]})
    assert [y.shape for y in outputs] == [y.type.shape for y in graph.outputs]

"""QDQ and QOperator models: right, with their ports' types, and on the integer kernels."""

from dataclasses import replace

import numpy as np
import pytest

from tests.frontends.onnx.models import (
    Net,
    assert_close,
    assert_imports,
    floats,
    integers,
    ints,
    run_onnxruntime,
    single,
)
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import Conv, Dense, Scan
from tinycc.compiler.types import DType
from tinycc.frontends.onnx import import_model
from tinycc.passes import optimize

F = np.float32
BYTES = pytest.mark.parametrize("dtype", [np.int8, np.uint8])


def scaled(scale, zero_point, dtype):
    return F(scale), dtype(zero_point + 128 * (dtype == np.uint8))


def quantized_operators(dtype):
    x, result, other = scaled(0.02, -5, dtype), scaled(0.11, 3, dtype), scaled(0.013, 9, dtype)
    image, rows = integers(1, 4, 6, 6, dtype=dtype), integers(3, 8, dtype=dtype)
    scales, zeros, bias = floats(5, low=0.002, high=0.004), np.zeros(5, np.int8), integers(5, dtype=np.int32)
    unary = [("Sigmoid", {}), ("LeakyRelu", {"alpha": 0.2}), ("GlobalAveragePool", {})]
    unary += [("AveragePool", {"kernel_shape": [3, 3]}), ("Softmax", {"opset": 13})]
    # Weights of 7 bits, on which onnxruntime saturates with no processor.
    yield single("QLinearConv", image, *x, integers(5, 4, 3, 3) // 2, scales, zeros, *result, bias, pads=[1, 1, 1, 1])
    yield single("QLinearMatMul", rows, *x, integers(8, 5) // 2, scales, zeros, *result)
    yield single("com.microsoft.QGemm", rows, *x, integers(5, 8) // 2, scales, zeros, bias, *result, transB=1)
    for kind in ("Add", "Mul"):
        yield single(f"com.microsoft.QLinear{kind}", rows, *x, rows[0], *other, *result)
    for kind, attributes in unary:
        net = Net()
        scale = scaled(1 / 256, -128, dtype) if kind in ("Sigmoid", "Softmax") else other
        net(f"com.microsoft.QLinear{kind}", net.input(image), *x, *scale, **attributes)
        yield net
    overhanging = {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1}
    yield single("com.microsoft.QLinearAveragePool", image, *x, *other, **overhanging)
    net = Net()
    net("com.microsoft.QLinearConcat", *other, net.input(image), *x, net.input(image[:, :2]), *result, axis=1)
    yield net


@pytest.mark.parametrize(
    "net", [*quantized_operators(np.int8), *quantized_operators(np.uint8)], ids=lambda net: net.nodes[-1].op_type
)
def test_quantized_operator_agrees_and_runs_in_integers(net):
    graph = assert_imports(net, steps=1)
    optimized = optimize(replace(graph, simulates_quantization=True))
    assert not any(node.output.type.dtype.is_float for node in optimized.nodes)
    assert_close(Interpreter(optimized).run(net.sample), Interpreter(graph).run(net.sample), steps=1)


def qdq_classifier(dtype):
    net = Net()

    def weights(data, axis):
        count = data.shape[axis]
        return net("DequantizeLinear", data, floats(count, low=0.002, high=0.004), np.zeros(count, np.int8), axis=axis)

    x = net.requantize(net.input(floats(1, 3, 8, 8)), *scaled(0.016, 0, dtype))
    x = net("Relu", net("Conv", x, weights(integers(4, 3, 3, 3), 0), floats(4)))
    x = net("MaxPool", net.requantize(x, *scaled(0.02, -128, dtype)), kernel_shape=[2, 2], strides=[2, 2])
    x = net.requantize(net("Flatten", net.requantize(x, *scaled(0.02, -128, dtype))), *scaled(0.02, -128, dtype))
    x = net("MatMul", x, net("Transpose", weights(integers(5, 36), 0)))
    net("QuantizeLinear", x, *scaled(0.1, 0, dtype))
    return net


@BYTES
def test_qdq_network_ends_on_integer_layers_without_inner_transposes(dtype):
    graph = optimize(replace(assert_imports(qdq_classifier(dtype), steps=1), simulates_quantization=True))
    assert [node.inputs[0].type.dtype for node in graph.nodes if isinstance(node.op, Conv | Dense)] == [DType.INT8] * 2
    assert sum(node.op.mnemonic == "transpose" for node in graph.nodes) == 1
    assert graph.outputs[0].type.dtype.numpy == dtype


def test_port_takes_the_scale_that_reads_it():
    (port,) = assert_imports(single("DequantizeLinear", integers(2, 3, dtype=np.uint8), F(0.5), np.uint8(7))).inputs
    assert (port.type.dtype, port.type.scale, port.type.zero_point) == (DType.UINT8, 0.5, 7)


@BYTES
def test_stored_integers_stand_for_themselves_in_other_operators(dtype):
    net = Net()
    x = net.input(floats(2, 6))
    a, b = (net("QuantizeLinear", x, *scaled(scale, 3, dtype)) for scale in (0.021, 0.043))
    padded = net("Pad", net("Concat", a, b, axis=0), ints(0, 1, 0, 0), dtype(9))
    kept = net("Pad", net("Concat", a, a, axis=0), ints(0, 1, 0, 0), dtype(9))
    outputs = [net("DequantizeLinear", part, F(0.3)) for part in (padded, kept)]
    assert_imports(net, *outputs, net("Cast", a, to=1), net("ArgMax", b, axis=1), net("Transpose", a))


def test_weights_quantized_in_the_graph_stay_int8():
    net, scales = Net(), (floats(5, low=0.01, high=0.02), np.zeros(5, np.int8))
    weights = net("DequantizeLinear", net("QuantizeLinear", floats(5, 8), *scales, axis=0), *scales, axis=0)
    net("Gemm", net.input(floats(1, 8)), weights, transB=1)
    (dense,) = assert_imports(net).nodes
    assert dense.inputs[1].type.dtype == DType.INT8


@pytest.mark.parametrize("zero_point", [np.int16(5), np.uint16(40000)])
def test_16_bit_activations(zero_point):
    net, scale = Net(21), F(2.0**-12)
    steps = net("QuantizeLinear", net.input(floats(2, 6)), scale, zero_point)
    assert_imports(net, net("DequantizeLinear", net("Transpose", steps), scale, zero_point), net("Cast", steps, to=1))


@BYTES
def test_quantized_where(dtype):
    rows, parameters = integers(3, 8, dtype=dtype), [scaled(scale, 3, dtype) for scale in (0.02, 0.03, 0.025)]
    operands = rows, *parameters[0], rows[0], *parameters[1], *parameters[2]
    assert_imports(single("com.microsoft.QLinearWhere", floats(3, 8) > 0, *operands, computed=1), steps=1)


@BYTES
def test_bytes_are_interpolated_in_integers(dtype):
    net = single("Resize", integers(1, 2, 3, 4, dtype=dtype), None, F([1, 1, 2, 2]), mode="linear")
    graph = optimize(replace(assert_imports(net, steps=1), simulates_quantization=True))
    assert not any(node.output.type.dtype.is_float for node in graph.nodes)


def test_scales_of_a_first_factor_are_those_of_its_rows():
    net, scales, one = Net(), F([1, 2]), (F(1), np.int8(0))
    net(
        "QLinearMatMul",
        np.int8([[1, 1], [1, 1]]),
        scales,
        np.int8([0, 0]),
        net.input(np.int8([[1, 0], [0, 1]])),
        *one,
        *one,
    )
    assert_close(Interpreter(import_model(net.model())).run(net.sample), [np.int8([[1, 1], [2, 2]])])


def test_int8_weights_survive_an_unsqueeze_and_the_left_of_a_product():
    net = Net()
    weights = net("Unsqueeze", net("DequantizeLinear", integers(8), F(0.01)), ints(0))
    net("MatMul", weights, net.input(floats(8, 3)))
    assert [node.inputs[1].type.dtype for node in assert_imports(net).nodes if isinstance(node.op, Dense)] == [
        DType.INT8
    ]


def hybrid_lstm(scales):
    net, zeros = Net(), np.zeros(scales.shape, np.int8)
    weights = integers(2, 4, 12) // 2, integers(2, 3, 12) // 2, floats(2, 24)
    operands = net.input(floats(5, 1, 4)), *weights, *[None] * 4, scales, zeros, scales / 2, zeros
    net("com.microsoft.DynamicQuantizeLSTM", *operands, hidden_size=3, direction="bidirectional")
    return net


@pytest.mark.parametrize("shape", [(2,), (2, 12)])
def test_dynamically_quantized_lstm_keeps_its_bytes(shape):
    net = hybrid_lstm(floats(*shape, low=0.002, high=0.01))
    graph = import_model(net.model())
    got, expected = Interpreter(graph).run(net.sample), run_onnxruntime(net.model(), net.sample)
    np.testing.assert_allclose(got, expected, atol=5e-3)  # onnxruntime also rounds the input.
    steps = [inner for node in graph.nodes if isinstance(node.op, Scan) for inner in node.op.body.nodes]
    assert {node.inputs[1].type.dtype for node in steps if isinstance(node.op, Dense)} == {DType.INT8}


@pytest.mark.parametrize(("kind", "shape"), [("MatMulInteger", (6, 3)), ("ConvInteger", (3, 2, 2, 2))])
def test_dynamic_quantization(kind, shape):
    net = Net()
    x, scale, zero_point = net("DynamicQuantizeLinear", net.input(floats(1, 2, 5, 6)), outputs=3)
    sums = net(kind, x, integers(*shape, dtype=np.uint8), zero_point, np.uint8(120))
    assert_imports(net, sums, scale)

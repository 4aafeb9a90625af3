"""`verify` passes what onnxruntime's own quantizer writes, and still sees a pass go wrong."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import tinycc
from tests.frontends.onnx.models import Net, floats, integers, run_onnxruntime
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import Conv, Dense, Scan
from tinycc.compiler.types import DType
from tinycc.passes import integer_layers

SHAPE = (1, 3, 12, 12)


def network():
    net = Net()

    def conv(x, outputs, inputs, size, **attributes):
        weights = floats(outputs, inputs, size, size) / (inputs * size * size) ** 0.5
        return net("Conv", x, weights, floats(outputs) / 4, pads=[size // 2] * 4, **attributes)

    stem = net("Clip", conv(net.input(floats(*SHAPE)), 8, 3, 3), np.float32(0), np.float32(6))
    x = net("HardSwish", conv(stem, 8, 1, 3, group=8))
    gate = net("Sigmoid", conv(net("Relu", conv(net("GlobalAveragePool", x), 4, 8, 1)), 8, 4, 1))
    x = net("Concat", net("Add", conv(net("Mul", x, gate), 8, 8, 1), stem), stem, axis=1)
    x = net("Flatten", net("AveragePool", x, kernel_shape=[4, 4], strides=[4, 4]))
    net("Softmax", net("Gemm", x, floats(5, 144) / 20, floats(5), transB=1))
    return onnx.shape_inference.infer_shapes(net.model())


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.samples = iter(floats(4, *SHAPE))

    def get_next(self):
        return next(({"x0": sample} for sample in self.samples), None)


def quantized(folder, format=QuantFormat.QDQ, activations=QuantType.QInt8):
    source, path = folder / "float.onnx", folder / "quantized.onnx"
    onnx.save(network(), source)
    quantization.quantize_static(source, path, Calibration(), format, per_channel=True, activation_type=activations)
    return path


@pytest.mark.parametrize(
    ("format", "activations"),
    [
        (QuantFormat.QDQ, QuantType.QInt8),
        (QuantFormat.QDQ, QuantType.QInt16),
        (QuantFormat.QDQ, QuantType.QUInt16),
        (QuantFormat.QOperator, QuantType.QUInt8),
    ],
)
def test_quantized_model_verifies_on_integer_kernels(tmp_path, format, activations):
    net = tinycc.compile(quantized(tmp_path, format, activations), "host")
    verification = net.verify(samples=2)
    assert verification.passed, str(verification)
    assert "cannot serve" not in str(verification)
    assert all(node.output.type.quant for node in net.graph.nodes if isinstance(node.op, Conv))


def test_16_bit_softmax_over_many_classes_keeps_its_peak(tmp_path):
    net, logits = Net(21), np.float32([[15, *[-15] * 999]])
    net.requantize(net("Softmax", net.requantize(net.input(logits), 2**-11, np.int16(0))), 2**-15, np.int16(0))
    onnx.save(net.model(), tmp_path / "net.onnx")
    got = Interpreter(tinycc.compile(tmp_path / "net.onnx", "host").graph).run(net.sample)
    np.testing.assert_allclose(got, run_onnxruntime(net.model(), net.sample), atol=2**-15)


def quantized_loop(folder):
    body, net, scale = Net(), Net(), (0.02, np.int8(0))
    state, step = (body.requantize(body.input(floats(1, 16)), *scale) for _ in range(2))
    weights = body("DequantizeLinear", integers(16, 16), np.float32(0.003))
    total = body.requantize(body("Add", state, step), *scale)
    body.requantize(body("Gemm", total, weights, floats(16)), *scale)
    inner = onnx.compose.add_prefix_graph(body.model().graph, "body/")
    net("Scan", net.input(floats(1, 16)), net.input(floats(40, 1, 16)), body=inner, num_scan_inputs=1)
    onnx.save(net.model(), folder / "loop.onnx")
    return folder / "loop.onnx"


def test_quantized_loop_verifies_on_integer_kernels(tmp_path):
    net = tinycc.compile(quantized_loop(tmp_path), "host")
    verification = net.verify(samples=2)
    assert verification.passed, str(verification)
    (body,) = (node.op.body for node in net.graph.nodes if isinstance(node.op, Scan))
    assert [node.inputs[0].type.dtype for node in body.nodes if isinstance(node.op, Dense)] == [DType.INT8]


@pytest.mark.parametrize("model", [quantized, quantized_loop])
def test_fault_in_lowering_is_caught(tmp_path, monkeypatch, model):
    with_integer_bias = integer_layers.with_integer_bias

    def without_bias(x, weights, bias):
        return with_integer_bias(x, weights, replace(bias, data=0 * bias.array))

    monkeypatch.setattr(integer_layers, "with_integer_bias", without_bias)
    code, passes = tinycc.compile(model(tmp_path), "host").verify(samples=1, references=False).checks
    assert code.passed and not passes.passed

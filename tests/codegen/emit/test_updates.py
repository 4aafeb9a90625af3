"""--updatable: models of one structure give one C, and each one's blob gives its own bits on the other's firmware."""

import struct
import subprocess
import zlib
from dataclasses import replace

import numpy as np
import pytest

import tinycc
from tests.support import WARNINGS, flags_for
from tests.twins import code_of, twin
from tinycc import frontends
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import (
    Concat,
    Conv,
    Dense,
    Elementwise,
    MatMul,
    Pad,
    Pool,
    Reduce,
    Softmax,
    Window,
)
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.data.samples import random_samples
from tinycc.errors import TinyccError
from tinycc.validation.harness import Firmware, Mode
from tinycc.validation.verify import check_generated_code, check_passes

RELU, RELU6, SAME = (0.0, np.inf), (0.0, 6.0), Window((3, 3), pads=((1, 1), (1, 1)))


class Network(Builder):
    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.rng = dtype, np.random.default_rng(0)

    def steps(self, span=12):
        if self.dtype.is_float:
            return None
        zero_point = self.rng.integers(-128, 0) if self.dtype == DType.INT8 else 0
        return Quantization.per_tensor(span * self.rng.uniform(1, 1.2) / 256**self.dtype.itemsize, zero_point)

    def start(self, *shape):
        return self.input("x", TensorType(shape, self.dtype, self.steps()))

    def scaled(self, op, *inputs):
        return self.apply(op, *inputs, quant=self.steps())

    def weighted(self, op, x, *shape):
        weights, unit = self.rng.normal(0, 40, shape).clip(-127, 127), 1 / 40 / np.sqrt(np.prod(shape[1:]))
        bias = self.rng.normal(0, 1, shape[0])
        if self.dtype.is_float:
            return self.apply(op, x, Value.constant(np.float32(weights * unit)), Value.constant(np.float32(bias)))
        quant = Quantization(tuple(unit * self.rng.uniform(0.7, 1.3, shape[0])), (0,) * shape[0], 0)
        bias = (bias / unit / x.type.scale).astype(np.int32 if self.dtype == DType.INT8 else np.int64)
        return self.scaled(op, x, Value.constant(weights.astype(np.int8), quant=quant), Value.constant(bias))


def classifier(dtype=DType.INT8, classes=5):
    net = Network(dtype)
    x = net.weighted(Conv(RELU6, SAME), net.start(1, 8, 8, 3), 8, 3, 3, 3)
    y = net.weighted(Conv(RELU, SAME), x, 8, 3, 3, 1)
    y = net.weighted(Conv(window=SAME), y, 8, 3, 3, 8)
    x = net.scaled(Elementwise("add", clamp=RELU), x, y)
    x = net.apply(Pool("max", Window((2, 2), (2, 2)), RELU6), x)
    x = net.weighted(Conv(RELU6), net.apply(Concat(3), x, net.apply(Pool("average", SAME), x)), 16, 1, 1, 16)
    x = net.scaled(Elementwise("mul"), x, net.scaled(Reduce("mean", (1, 2)), x))
    x = net.weighted(Dense(RELU6), net.reshape(x, (1, 256)), 12, 256)
    x = net.weighted(Dense(), x, classes, 12)
    return net.finish(net.apply(Softmax(), x, quant=Softmax().result_quantization(dtype, dtype)), x)


def arithmetic(dtype):
    net = Network(dtype)
    a, b, real = net.start(4, 4), net.start(4, 4), net.input("real", TensorType((4, 4), DType.FLOAT32))
    number = Value.constant(np.array([3], dtype.numpy), quant=net.steps())
    kept = net.state("kept", a.type, np.full(a.type.shape, a.type.zero_point, dtype.numpy))
    kept.update = a
    results = [net.scaled(Elementwise(x), a, b) for x in ("sub", "squared_difference", "prelu", "maximum")]
    results += [net.scaled(Elementwise(x, 0.2), a) for x in ("convert", "abs", "leaky_relu", "exp")]
    results += [net.scaled(Elementwise("add"), kept.value, b), net.scaled(Elementwise("mul"), a, number)]
    results += [net.apply(Elementwise("less"), a, b), net.scaled(MatMul(), a, b), net.scaled(Reduce("sum", (0,)), a)]
    results.append(net.apply(Elementwise("convert"), real, dtype=dtype, quant=net.steps()))
    results.append(net.apply(Elementwise("convert"), a, dtype=DType.FLOAT32))
    if dtype == DType.INT16:
        results += [net.apply(Elementwise(x), a, quant=Quantization.per_tensor(2**-15)) for x in ("logistic", "tanh")]
    return net.finish(*results)


def compiled(graph, target="host", **options):
    return tinycc.compile(graph, target, **{"name": "net", "updatable": True} | options)


def assert_takes_updates(graph, target, seeds, **options):
    first = compiled(graph, target, **options)
    firmware = Firmware(first.sources, Mode.TRACE, flags_for(target))
    for model in (twin(graph, seed, harsh=seed > 0) for seed in [0, *seeds]):
        net = compiled(model, target, **options)
        assert code_of(net) == code_of(first)
        firmware.sources, samples = net.sources, random_samples(model.inputs, 3)
        for check in (check_generated_code(firmware, samples), check_passes(model, net.graph, samples)):
            assert check.passed, str(check)


@pytest.mark.parametrize("target", ["host", "cortex-m7", "esp32", "esp32s3", "cortex-m55", "esp32c3"])
def test_an_int8_firmware_takes_the_blobs_of_its_twins(target):
    assert_takes_updates(classifier(), target, [1])


@pytest.mark.parametrize("dtype", [DType.INT16, DType.FLOAT32])
@pytest.mark.parametrize("target", ["cortex-m7", "esp32"])
def test_so_does_one_of_wider_numbers(dtype, target):
    assert_takes_updates(classifier(dtype), target, [1])


@pytest.mark.parametrize("target", ["cortex-m7", "esp32"])
def test_a_pruned_float_twin_has_the_same_code(target):
    pruned = classifier(DType.FLOAT32)
    for weights in (node.inputs[1].data for node in pruned.nodes if isinstance(node.op, Conv | Dense)):
        weights[np.abs(weights) < np.quantile(np.abs(weights), 0.9)] = 0
    assert "sparse" in code_of(compiled(pruned, target, updatable=False))["net.c"]
    assert code_of(compiled(pruned, target)) == code_of(compiled(classifier(DType.FLOAT32), target))


@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT16, DType.FLOAT32])
def test_arithmetic_and_states_read_their_numbers_from_the_blob(dtype):
    assert_takes_updates(arithmetic(dtype), "host", [1, 2])


@pytest.mark.parametrize("is_qdq", [False, True])
def test_a_factor_that_happens_to_be_one_is_in_the_blob(is_qdq):
    net = Network(DType.FLOAT32)
    graph = net.finish(net.elementwise("mul", net.start(4), np.ones(4, np.float32)))
    assert_takes_updates(replace(graph, simulates_quantization=is_qdq), "host", [])


def test_two_pads_have_one_code_whether_or_not_their_fills_are_equal():
    def padded_twice(fill):
        net, border = Network(DType.INT8), ((1, 1), (1, 1))
        return net.finish(net.apply(Pad(border, -128), net.apply(Pad(border, fill), net.start(4, 4))))

    assert code_of(compiled(padded_twice(-128))) == code_of(compiled(padded_twice(5)))


@pytest.mark.parametrize("options", [{"cores": 2}, {"optimize": "ram", "stream_input": True}])
def test_bands_of_rows_and_channels_take_updates(options):
    assert_takes_updates(classifier(), "esp32", [2], **options)


@pytest.mark.parametrize("model", ["mlperf_sww_int8", "tflm_mnist_lstm_int8"])
def test_public_models_take_updates(shared, model):
    graph = frontends.load(shared / "models" / f"{model}.tflite")
    assert_takes_updates(graph, "cortex-m7", [])


@pytest.mark.parametrize("target", ["cortex-m7", "esp32", "cortex-m55"])
def test_usual_weights_keep_the_tuned_kernels_and_others_are_named(target, caplog):
    graph = twin(classifier(), 0)
    last = graph.nodes[-2]
    last.output.type = TensorType(last.output.type.shape, DType.INT8, Quantization.per_tensor(1e-7))
    last.output.name = "logits"
    compiled(graph, target)
    assert "the weights of 'logits' are outside" in caplog.text


BIND = r"""
#include <stdio.h>
#include "net.h"
static net_arena_t arena;
static NET_ALIGNED(16) uint8_t blob[2 * NET_WEIGHTS_BYTES];
int main(void) {
    size_t bytes = fread(blob, 1, sizeof blob, stdin);
    if (net_init(&arena) || net_bind_weights(&arena, blob, bytes) == NET_WRONG_WEIGHTS) return 0;
    printf("%.9g %d %d %.9g", net_input0_scale(&arena), (int)net_input0_zero_point(&arena),
           net_quantize_input0(&arena, 1.0f), net_dequantize_output1(&arena, 100));
    return 0;
}
"""


@pytest.fixture(scope="module")
def bind(tmp_path_factory):
    """Gives a blob to the classifier's firmware, which prints the numbers of its ports if it takes it."""
    folder = tmp_path_factory.mktemp("bind")
    for name, text in (code_of(compiled(classifier())) | {"main.c": BIND}).items():
        (folder / name).write_text(text)
    subprocess.run(["cc", *WARNINGS, *folder.glob("*.c"), "-o", folder / "bind"], check=True)
    return lambda blob: subprocess.run(folder / "bind", input=blob, capture_output=True, check=True).stdout.split()


def blob_of(graph, **options):
    return compiled(graph, **options).sources.blobs[0].data


def test_the_ports_follow_the_blob_whatever_its_model_is_called(bind):
    graph = twin(classifier(), 5)
    x, y = graph.inputs[0].type, graph.outputs[1].type
    expected = x.scale, x.zero_point, min(round(1 / x.scale) + x.zero_point, 127), (100 - y.zero_point) * y.scale
    assert list(map(float, bind(blob_of(graph, name="retrained")))) == pytest.approx(expected)


def test_a_blob_has_the_documented_header():
    blob = blob_of(classifier())
    assert struct.unpack_from("<4sIII", blob) == (b"TCCW", 2, len(blob), zlib.crc32(blob[16:]))


def test_damaged_and_foreign_blobs_are_rejected(bind):
    blob = blob_of(classifier())
    assert bind(blob + bytes(16))
    for at in [*range(0, 48, 3), len(blob) // 2, len(blob) - 1]:
        assert not bind(blob[:at] + bytes([blob[at] ^ 1]) + blob[at + 1 :])
    subtracting = classifier()
    subtracting.nodes[3].op = Elementwise("sub", clamp=RELU)
    assert len(blob_of(subtracting)) == len(blob)
    fixed = blob_of(classifier(), updatable=False, weights_blob=True)
    for other in (b"", blob[:-1], blob_of(subtracting), blob_of(classifier(classes=6)), fixed.ljust(len(blob))):
        assert not bind(other)


def test_what_would_keep_numbers_in_the_code_is_refused():
    net = Network(DType.INT8)
    quotient = net.apply(Elementwise("div"), net.start(4), net.start(4), quant=net.steps(), name="ratio")
    with pytest.raises(TinyccError, match=r"'ratio' is a quantized div.*--weights-blob"):
        compiled(net.finish(quotient))
    with pytest.raises(TinyccError, match="self-test"):
        compiled(classifier(), self_test=True)

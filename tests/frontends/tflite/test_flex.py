"""Flex and custom operators, in files that are written without TensorFlow."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import tinycc
from tests.frontends.tflite.layers import RandomModel
from tinycc.compiler.interpreter import Interpreter
from tinycc.errors import ModelError


def options(value):
    return list(flexbuffers.Dumps(value))


def test_pool_reads_its_node_def(load):
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    window = field(1, field(3, bytes([1, 2, 3, 1, 1])))
    attributes = {b"ksize": window, b"strides": window, b"padding": field(2, b"VALID")}
    node = b"".join(field(5, field(1, key) + field(2, value)) for key, value in attributes.items())
    model = RandomModel()
    model.op("CUSTOM:FlexMaxPool3D", model.x(1, 4, 6, 2, 3), shape=(), custom_options=options(["", node.decode()]))
    x = model.data((1, 4, 6, 2, 3))
    assert np.array_equal(Interpreter(load(model)).run([x])[0], x.reshape(1, 2, 2, 2, 3, 2, 3).max((2, 4)))


@pytest.mark.parametrize("content", [None, [1, 2, 3], options(["MaxPool3D", "*\x7f"])])
def test_damaged_node_def_is_refused(content, load):
    model = RandomModel()
    model.op("CUSTOM:FlexMaxPool3D", model.x(1, 2, 2, 2, 1), shape=(), custom_options=content)
    with pytest.raises(ModelError, match="options are missing or damaged"):
        load(model)


@pytest.mark.parametrize("length", [1, 2, 15, 32, 512])
def test_inverse_transform_is_right_and_small(length, load):
    model = RandomModel()
    spectrum = model.op("CUSTOM:FlexComplex", model.x(3, 200), model.x(3, 200), shape=(3, 200), dtype="complex64")
    model.op("CUSTOM:FlexIRFFT", spectrum, [length], shape=(3, length), dtype="float32")
    graph, (real, imaginary) = load(model), model.data((2, 3, 200))
    expected = np.fft.irfft(real + 1j * imaginary, length)
    np.testing.assert_allclose(Interpreter(graph).run([real, imaginary])[0], expected, atol=1e-5)
    assert sum(x.type.nbytes for node in graph.nodes for x in node.inputs if x.is_constant) < 32 << 10


@pytest.mark.parametrize(("size", "stride", "squared"), [(480, 160, True), (64, 100, False)])
def test_spectrogram_and_mfcc(size, stride, squared, agrees):
    model = RandomModel()
    frames = options({"window_size": size, "stride": stride, "magnitude_squared": squared})
    bands = {"lower_frequency_limit": 125, "upper_frequency_limit": 7500, "filterbank_channel_count": 40}
    power = model.op("CUSTOM:AudioSpectrogram", model.x(1000, 2), custom_options=frames)
    model.op("CUSTOM:Mfcc", power, 16000, custom_options=options(bands | {"dct_coefficient_count": 10}))
    agrees(model, "LiteRT")


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize("count", [3, 40])
def test_padded_suppression(version, count, agrees):
    model = RandomModel()
    scores = [model.tensor((count,))] if version == 5 else []
    results = [model.tensor((count,), "int32"), *scores, model.tensor((), "int32")]
    thresholds = [0.2, -0.1, 0.0] if version == 5 else [0.2, -0.1]
    model.op(f"NON_MAX_SUPPRESSION_V{version}", model.x(30, 4), model.x(30), count, *thresholds, results=results)
    assert tinycc.compile(agrees(model, "LiteRT")).verify(references=False)


def test_float64_input_that_is_cast_is_a_float32_port(agrees):
    model = RandomModel()
    model.op("NEG", model.op("CAST", model.input((1, 4), "float64"), dtype="float32"))
    assert agrees(model, "LiteRT").inputs[0].type.dtype.numpy == np.float32

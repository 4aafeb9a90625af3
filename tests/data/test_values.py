"""What an array's numbers mean to a quantized input, and data that is on another scale."""

import numpy as np
import pytest

import tinycc
from tests.compression.models import mlp
from tests.data.reading import read, taking
from tests.passes.checks import graph_of
from tinycc.data.reader import parse_numbers
from tinycc.data.samples import fit_samples

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 16))
ZERO_TO_ONE = "int8[1,16]<0.003921569, -128>"
FLOAT_PORT = graph_of(f'input %x: float32[1,16] %q: {ZERO_TO_ONE} = elementwise(%x, function="convert") output %q')


@pytest.mark.parametrize("graph", [taking(ZERO_TO_ONE), FLOAT_PORT], ids=["quantized", "float"])
@pytest.mark.parametrize("x", [PIXELS, PIXELS / 127.5 - 1, PIXELS * (PIXELS > 253)], ids=["bytes", "signed", "sparse"])
def test_data_that_would_be_clipped_is_refused(graph, x):
    with pytest.raises(tinycc.TinyccError, match=r"range 0 to 1, which would clip it.*--data-scale"):
        read(x, graph)


def test_scaled_data_and_a_few_outliers_pass():
    x = PIXELS.copy()
    x[0, :3] = 9000
    assert read(x, taking(ZERO_TO_ONE), scale=parse_numbers("", "1/255"))[0].max() == pytest.approx(9000 / 255)


def test_a_few_unscaled_samples_are_refused_and_one_clipped_channel_is_announced(caplog):
    with pytest.raises(tinycc.TinyccError, match="would clip it"):
        read(np.concatenate([PIXELS[:2], PIXELS / 255]), taking(ZERO_TO_ONE))
    read(PIXELS / 255 + 5 * (np.arange(16) == 0), taking(ZERO_TO_ONE))
    assert "clips 6% of it" in caplog.text


def test_data_that_would_be_rounded_away_is_refused():
    graph = taking("int8[1,16]<1.0, -128>")
    with pytest.raises(tinycc.TinyccError, match="round nearly all"):
        read(PIXELS / 255, graph)
    assert read(PIXELS % 2, graph)[0].max() == 1


def test_scoring_data_must_be_on_the_scale_of_the_calibration():
    with pytest.raises(tinycc.TinyccError, match="would clip it"):
        tinycc.evaluate(mlp((16, 2)), PIXELS, quantize="int8", calibration=PIXELS / 255)


@pytest.mark.parametrize(("dtype", "low"), [(np.int8, 10), (np.uint8, 10), (np.int64, 120)])
def test_integers_mean_the_same_as_data_and_as_inputs(dtype, low):
    graph, x = taking("int8[1,2]<2.0, -20>"), np.array([[low, low + 20]], dtype)
    ((stored,),) = fit_samples(graph.inputs, [x])
    assert ((stored + 20) * 2.0).tolist() == read(x, graph)[0][0].tolist()


def test_integers_that_calibrated_as_real_values_never_run_as_stored_ones():
    readings = PIXELS // 4 - 100
    net = tinycc.compile(mlp((16, 2)), quantize="int8", calibration=readings)
    np.testing.assert_array_equal(net.run(readings), net.run(readings.astype(float)))
    with pytest.raises(tinycc.TinyccError, match="int32 integers may be real or stored"):
        net.run(readings.astype(np.int32))
    net = tinycc.compile(mlp((16, 2)), quantize="int8", calibration=readings.astype(np.int8))
    for verb in (net.run, net.verify):
        with pytest.raises(tinycc.TinyccError, match="int8 integers may be real or stored"):
            verb(readings.astype(np.int8))

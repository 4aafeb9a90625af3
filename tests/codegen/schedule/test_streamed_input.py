"""--stream-input takes an image's lines, whichever way its channels lie, and saves RAM."""

import numpy as np
import pytest

import tinycc
from tests import strategies
from tests.support import assert_matches
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Elementwise, Pool, Reshape, Slice, Transpose, Window
from tinycc.compiler.types import DType, Quantization, TensorType

SAME = {"size": (3, 3), "dilations": (1, 1), "pads": ((1, 1), (1, 1)), "style": "normal"}


def camera_network(builder, image):
    """Its peak lies behind the first layer, where the input is already spent."""
    random = np.random.default_rng(0)
    x = strategies.add_conv(builder, random, image, channels=8, strides=(2, 2), **SAME)
    x = strategies.add_conv(builder, random, x, channels=16, strides=(1, 1), **SAME)
    x = strategies.add_conv(builder, random, x, channels=8, strides=(2, 2), **SAME)
    return builder.finish(strategies.add_mean(builder, random, x))


def as_it_is(builder, x):
    return x


def normalized_and_quantized(builder, x):
    x = builder.elementwise("maximum", x, Value.constant(np.float32([-0.5, 0, 0.25]).reshape(3, 1, 1)))
    return builder.apply(Elementwise("convert"), x, dtype=DType.INT8, quant=Quantization.per_tensor(0.01))


@pytest.mark.parametrize("prepare", [as_it_is, normalized_and_quantized])
def test_a_channels_first_image_is_pushed_by_lines(prepare):
    builder = Builder()
    planes = prepare(builder, builder.input("x", TensorType((1, 3, 40, 24), DType.FLOAT32)))
    graph = camera_network(builder, builder.apply(Transpose((0, 2, 3, 1)), planes))
    net = assert_matches(graph, stream_input=True, skip_pass=["layout"])
    assert b"NET_INPUT0_ROWS 40\n" in net.files["net.h"] and b"NET_INPUT0_ROW_BYTES 288\n" in net.files["net.h"]
    assert "transpose" not in [layer["operator"] for layer in net.report["layers"]]
    assert net.ram_bytes < graph.inputs[0].type.nbytes


def test_a_channels_first_signal_is_pushed_by_time_steps():
    builder = Builder()
    x = builder.apply(Reshape((1, 6, 50, 1)), builder.input("x", TensorType((1, 6, 50), DType.FLOAT32)))
    net = assert_matches(camera_network(builder, builder.apply(Transpose((0, 2, 3, 1)), x)), stream_input=True)
    assert b"NET_INPUT0_ROWS 50\n" in net.files["net.h"]


@pytest.mark.parametrize("rescales", [Reshape, Transpose])
def test_a_scale_that_changes_on_the_way_to_the_transpose_is_kept(rescales):
    builder, steps = Builder(), Quantization.per_tensor
    x = builder.input("x", TensorType((1, 3, 8, 8), DType.INT8, steps(0.01)))
    means = Value.constant(np.int8([5, 20, -30]).reshape(3, 1, 1), quant=steps(0.01))
    x = builder.apply(Elementwise("sub"), x, means, quant=steps(0.02))
    if rescales is Reshape:
        x = builder.apply(Reshape(x.type.shape), x, quant=steps(0.5))
    graph = builder.finish(builder.apply(Transpose((0, 2, 3, 1)), x, quant=steps(0.5)))
    net = assert_matches(graph, stream_input=True, skip_pass=["layout"])
    assert b"NET_INPUT0_ROW_BYTES 24\n" in net.files["net.h"]


def test_a_state_that_takes_the_image_is_read_before_it_is_overwritten():
    builder = Builder()
    planes = builder.elementwise("abs", builder.input("x", TensorType((1, 3, 8, 8), DType.FLOAT32)))
    last = builder.state("last", TensorType((1, 8, 8, 3), DType.FLOAT32), np.ones((1, 8, 8, 3), np.float32))
    doubled = builder.elementwise("add", last.value, last.value)
    last.update = builder.apply(Transpose((0, 2, 3, 1)), planes)
    graph = builder.finish(builder.elementwise("sub", doubled, last.update))
    assert_matches(graph, stream_input=True, skip_pass=["layout", "order-operators"])


def test_an_image_of_few_lines_is_not_taken_for_planes():
    builder = Builder()
    x = builder.elementwise("abs", builder.input("x", TensorType((1, 4, 16, 8), DType.FLOAT32)))
    net = assert_matches(builder.finish(builder.apply(Pool("max", Window((2, 2))), x)), stream_input=True)
    assert b"NET_INPUT0_ROWS 4\n" in net.files["net.h"]


def test_planes_that_stay_planes_are_refused():
    builder = Builder()
    x = builder.input("x", TensorType((1, 3, 16, 16), DType.FLOAT32))
    red, green = (builder.apply(Slice((0, c, 0, 0), (1, 1, 16, 16), (1, 1, 1, 1)), x) for c in (0, 1))
    with pytest.raises(tinycc.TinyccError, match="colour planes"):
        tinycc.compile(builder.finish(builder.elementwise("sub", red, green)), stream_input=True)


@pytest.mark.parametrize("target", ["portable", "cortex-m7", "esp32"])
def test_streaming_saves_ram_with_no_other_option(target):
    builder = Builder()
    image = builder.input("x", TensorType((1, 64, 64, 3), DType.INT8, Quantization.per_tensor(0.01)))
    graph = camera_network(builder, image)
    held, streamed = (tinycc.compile(graph, target, stream_input=flag).report for flag in (False, True))
    assert streamed["ram_bytes"] <= held["ram_bytes"] - image.type.nbytes / 2
    assert streamed["estimated_cost"] <= 1.3 * held["estimated_cost"]

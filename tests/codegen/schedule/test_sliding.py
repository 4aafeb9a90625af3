import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tinycc
from tests.support import assert_matches
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Concat, Conv, Dense, Pad, Pool, Reduce, Slice, Transpose, Window
from tinycc.compiler.types import DType, TensorType
from tinycc.errors import TinyccError

DEPTH = 3


class Signal:
    """Float layers along one axis of an image."""

    def __init__(self, shape, axis=1):
        self.builder, self.axis, self.rng = Builder(), axis, np.random.default_rng(0)
        self.x = self.input = self.builder.input("x", TensorType(shape, DType.FLOAT32))

    def random(self, *shape):
        return Value.constant(self.rng.normal(0, 0.4, shape).astype(np.float32))

    @property
    def length(self):
        return self.x.type.shape[self.axis]

    def along(self, value, others):
        return tuple(value if axis == self.axis else other for axis, other in enumerate(others))

    def window(self, size, stride=1, dilation=1, pads=(0, 0)):
        pairs = (size, 1), (stride, 1), (dilation, 1), (pads, (0, 0))
        return Window(*(pair if self.axis == 1 else pair[::-1] for pair in pairs))

    def conv(self, *geometry):
        window = self.window(*geometry)
        self.apply(Conv(window=window), self.random(DEPTH, *window.size, self.x.type.shape[3]), self.random(DEPTH))

    def apply(self, op, *others):
        self.x = self.builder.apply(op, self.x, *others)

    def crop(self, x, start, length):
        return self.builder.apply(Slice(self.along(start, [0] * 4), self.along(length, x.type.shape), (1,) * 4), x)

    def classify(self):
        self.x = self.builder.reshape(self.x, (1, self.x.type.size))
        self.apply(Dense(), self.random(2, self.x.type.size), self.random(2))
        return self.builder.finish(self.x)


@st.composite
def networks(draw):
    """With a hop and a time axis."""
    length, width, layout = draw(st.integers(20, 48)), draw(st.integers(1, 3)), draw(st.sampled_from("HHFCW"))
    shape, axis = {
        "H": ((1, length, width, DEPTH), 1),
        "F": ((1, length * width * DEPTH), 1),
        "C": ((1, DEPTH, length, width), 2),
        "W": ((1, width + 1, length, DEPTH), 2),
    }[layout]
    net, hop = Signal(shape, 2 if layout == "W" else 1), draw(st.sampled_from([1, 2, 3, 4, 4, 6]))
    if layout == "F":
        net.x, hop = net.builder.reshape(net.x, (1, length, width, DEPTH)), hop * width * DEPTH
    elif layout == "C":
        net.x = net.builder.elementwise("mul", net.x, net.random(DEPTH, 1, 1))
        net.apply(Transpose((0, 2, 3, 1)))
    outputs, pads = [], st.tuples(st.integers(0, 2), st.integers(0, 2))
    kinds = ["conv", "conv", "pool", "residual", "pad", "join", "gate", "bias", "output", "other"]
    for kind in ["conv", *draw(st.lists(st.sampled_from(kinds), max_size=4))]:
        before = net.x
        if net.length < 8:
            break
        if kind == "conv":
            net.conv(draw(st.integers(1, 3)), draw(st.integers(1, 2)), draw(st.integers(1, 2)), draw(pads))
        elif kind == "pool":
            net.apply(
                Pool(draw(st.sampled_from(["max", "average"])), net.window(3, draw(st.integers(1, 2)), 1, draw(pads)))
            )
        elif kind == "residual":
            net.conv(3)
            net.x = net.builder.elementwise("add", net.x, net.crop(before, draw(st.integers(0, 2)), net.length))
        elif kind == "pad":
            net.apply(Pad(net.along(draw(pads), [(0, 0)] * 4), 0.5, draw(st.sampled_from(["constant", "reflect"]))))
        elif kind == "join":
            net.apply(Concat(draw(st.sampled_from([net.axis, 3]))), net.builder.elementwise("tanh", before))
            net.conv(1)
        elif kind == "gate":
            net.x = net.builder.elementwise("mul", before, net.builder.apply(Reduce("mean", (1, 2)), before))
        elif kind == "bias":
            net.x = net.builder.elementwise("add", before, net.random(*before.type.shape))
        elif kind == "other":
            other = net.builder.input(f"other{len(net.builder.graph.inputs)}", before.type)
            net.x = net.builder.elementwise("sub", before, other)
        else:
            outputs.append(net.builder.elementwise("abs", before))
    if draw(st.booleans()):
        net.x = net.crop(net.x, net.length - 1, 1)
    graph = net.classify()
    graph.outputs += outputs
    return graph, hop, axis


@settings(max_examples=25)
@given(networks())
def test_a_hop_gives_the_outputs_of_a_whole_run(case):
    graph, hop, axis = case
    assert_matches(graph, flags=("-O0", "-Wall", "-Wextra", "-Werror", "-fsanitize=address"), hop=hop, time_axis=axis)


def two_convolutions(shape=(1, 40, 2, DEPTH), axis=1, stride=1):
    net = Signal(shape, axis)
    net.conv(3, stride, 1, (1, 1))
    net.conv(5)
    return net.classify()


def test_only_rows_that_see_new_samples_or_padding_are_computed():
    slide = tinycc.compile(two_convolutions(), hop=2).sources.slide
    bands = [[(band.row, band.rows) for band in stage.bands] for stage in slide.stages[:2]]
    assert bands == [[(0, 1), (37, 3)], [(0, 1), (33, 3)]]


def test_time_across_an_image_is_turned_into_rows():
    graph = two_convolutions((1, 4, 40, DEPTH), axis=2)
    assert assert_matches(graph, hop=2, time_axis=2).report["hop"]["keeps_rows"]


@pytest.mark.parametrize("options", [{"target": "cortex-m7"}, {"target": "esp32", "cores": 2, "weights_blob": True}])
def test_it_slides_on_chips_with_the_weights_stored_once(options):
    calibration = np.random.default_rng(0).normal(size=(8, 40, 2, DEPTH))
    graph = tinycc.compile(two_convolutions(), quantize="int8", calibration=calibration).graph
    net = assert_matches(graph, hop=2, **options)
    assert net.report["hop"]["keeps_rows"]
    assert net.report["weight_bytes"] < 1.2 * sum(layer["weight_bytes"] for layer in net.report["layers"])


def test_a_hop_that_the_strides_divide_is_suggested():
    net = tinycc.compile(two_convolutions(stride=2), hop=3)
    assert not net.report["hop"]["keeps_rows"] and "--hop 4 is a multiple" in str(net)


def test_rows_that_do_not_fit_are_not_kept_and_the_summary_says_so():
    graph = two_convolutions((1, 200, 2, DEPTH))
    net = assert_matches(graph, hop=2, ram=tinycc.compile(graph, hop=2).report["state_bytes"] - 2000)
    assert "do not fit" in str(net)


def counting():
    net = Signal((1, 6, 1, DEPTH))
    state = net.builder.state("total", net.x.type, np.zeros(net.x.type.shape, np.float32))
    state.update = net.builder.elementwise("add", state.value, net.x)
    return net.builder.finish(net.builder.elementwise("abs", state.update))


@pytest.mark.parametrize("graph", [two_convolutions(), counting()])
def test_a_stream_matches_runs_on_its_windows_bit_for_bit(tmp_path, graph):
    tinycc.compile(graph, name="kws", hop=4).write(tmp_path)
    (tmp_path / "main.c").write_text("""
        #include <stdlib.h>
        #include <string.h>
        #include "kws.h"
        enum { HOP = KWS_HOP_BYTES / sizeof(float), HOPS = 40 };
        static kws_arena_t sliding, whole;
        static float stream[HOPS * HOP];
        int main(void) {
            for (int i = 0; i < HOPS * HOP; i++) stream[i] = (float)rand() / (float)RAND_MAX;
            for (int round = 0; round < 2; round++) {
                if (kws_init(&sliding) || kws_init(&whole)) return 1;
                for (int end = HOP; end <= HOPS * HOP; end += HOP) {
                    if (!kws_slide(&sliding, stream + end - HOP) != (end < KWS_INPUT0_COUNT)) return 2;
                    if (end < KWS_INPUT0_COUNT) continue;
                    memcpy(kws_input0(&whole), stream + end - KWS_INPUT0_COUNT, KWS_INPUT0_BYTES);
                    kws_run(&whole);
                    if (memcmp(kws_output0(&sliding), kws_output0(&whole), KWS_OUTPUT0_BYTES)) return 3;
                    memset(sliding.bytes + KWS_STATE_BYTES, 0xff, KWS_ARENA_BYTES - KWS_STATE_BYTES);
                }
            }
        }""")
    subprocess.run(["gcc", "-O2", *tmp_path.glob("*.c"), "-lm", "-o", tmp_path / "main"], check=True)
    assert subprocess.run(tmp_path / "main").returncode == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"hop": 41}, "longer than the window"),
        ({"hop": 1, "time_axis": 4}, "has no axis 4"),
        ({"hop": 0}, "1 or more"),
        ({"time_axis": 1}, "does nothing without --hop"),
        ({"hop": 1, "stream_input": True}, "leave out --stream-input"),
    ],
)
def test_mistakes_are_named(options, cause):
    with pytest.raises(TinyccError, match=cause):
        tinycc.compile(two_convolutions(), **options)

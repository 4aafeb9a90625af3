"""Harm to any output, channel or class is seen: by the warning, and by --max-drop."""

import numpy as np
import pytest

import tinycc
from tests.compression.models import start
from tinycc.compiler.operators import Concat, Softmax
from tinycc.compression.channel_errors import ChannelMeter, channel_axes
from tinycc.compression.class_losses import ClassMeter
from tinycc.compression.tracing import predictions
from tinycc.data.heads import probability_mask
from tinycc.frontends.lowering.linear import dense


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def outputs(graph, x):
    return [np.concatenate(column) for column in zip(*predictions(graph, zip(x[:, None])), strict=True)]


def two_heads():
    """The class needs one weight, and the second output all of them."""
    builder, _, x = start(1, 64)
    classes = builder.apply(Softmax(), dense(builder, x, np.float32([[4], [-4]] * np.eye(1, 64))))
    samples = normal(200, 64, seed=1)
    samples[:, 0] += 3 * np.sign(samples[:, 0])
    return builder.finish(classes, dense(builder, x, normal(32, 64))), samples, np.int64(samples[:, 0] < 0)


def small_channel():
    builder, _, x = start(1, 128)
    return builder.finish(dense(builder, x, normal(8, 128) * np.float32([[100]] * 7 + [[1]]))), normal(300, 128, seed=1)


def rare_class():
    """Class 2 is 3% of the samples, and needs many small weights."""
    means, shares = np.zeros((3, 128), np.float32), np.array([0.485, 0.485, 0.03])
    means[0, 0], means[1, 0], means[2, 1:] = -4, 4, 0.55
    builder, random, x = start(1, 128)
    bias = np.float32(np.log(shares) - (means**2).sum(axis=1) / 2)
    graph = builder.finish(builder.apply(Softmax(), dense(builder, x, means + 0.01 * normal(3, 128), bias)))
    y = random.choice(3, 600, p=shares)
    return graph, means[y] + normal(600, 128, seed=1), y


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1, 84, 8400), [1, 2]),
        ((1, 13, 13, 255), [3]),
        ((1, 255, 13, 13), [1]),
        ((1, 144, 256, 1), []),
        ((1, 15, 20, 24), [1, 3]),
    ],
)
def test_channel_axes(shape, axes):
    assert channel_axes(shape) == axes


@pytest.mark.parametrize(("is_probability", "error"), [(False, 1), (True, 0.002)])
def test_a_faint_channel_counts_unless_it_is_a_probability(is_probability, error):
    meter = ChannelMeter(np.full((10_000, 2), is_probability))
    original = np.random.default_rng(0).choice([-1, 1], (10_000, 1)) * [0.5, 0.0001]
    meter.add(original, original * [1, 0])
    assert meter.worst().error == pytest.approx(error, rel=0.03)


def test_probabilities_are_followed_through_a_concatenation():
    builder, _, x = start(1, 2)
    scores = builder.elementwise("logistic", x)
    graph = builder.finish(builder.apply(Concat(1), builder.elementwise("mul", scores, 96), scores))
    assert probability_mask(graph, graph.outputs[0]).tolist() == [[False, False, True, True]]


def test_a_lost_sample_is_chance_in_a_common_class_but_not_in_a_rare_one():
    true = np.repeat([0, 1, 2], [100, 100, 8])
    for lost, worst in [(0, None), (-1, 2)]:
        meter, after = ClassMeter(), true.copy()
        after[lost] = 1
        meter.add(true, true, after)
        assert (meter.worst() and meter.worst().label) == worst


def test_a_second_output_draws_a_warning(caplog):
    graph, x, _ = two_heads()
    tinycc.compile(graph, prune=0.6, calibration=x)
    assert "output 1 moved by" in caplog.text and "output 0" not in caplog.text


def test_a_small_channel_draws_a_warning(caplog):
    graph, x = small_channel()
    assert tinycc.compile(graph, prune=0.15, calibration=x).compressed.drift.relative_error < 0.05
    assert "channel 7 (axis 1)" in caplog.text


@pytest.mark.parametrize("labelled", [False, True])
def test_a_lost_class_draws_a_warning(labelled, caplog):
    graph, x, y = rare_class()
    assert tinycc.compile(graph, prune=0.98, calibration=(x, y) if labelled else x).compressed.drift.agreement > 0.9
    assert "the recall of class 2 fell" in caplog.text


def test_max_drop_holds_for_a_second_output():
    graph, x, y = two_heads()
    net = tinycc.compile(graph, max_drop="2%", data=(x, y), optimize="flash")
    got, wanted = (outputs(each, x)[1] for each in (net.compressed.graph, graph))
    assert np.linalg.norm(got - wanted) < 0.02 * np.linalg.norm(wanted)
    with pytest.raises(tinycc.TinyccError, match="output 1 moved by"):
        tinycc.compile(graph, max_drop="2%", data=(x, y), quantize="int8", prune=0.6)


@pytest.mark.parametrize("labelled", [False, True])
def test_max_drop_holds_for_a_small_channel(labelled):
    graph, x = small_channel()
    (y,) = outputs(graph, x)
    data = (x, y * (1 + 0.2 * normal(*y.shape, seed=2))) if labelled else x
    with pytest.raises(tinycc.TinyccError, match="channel 7"):
        tinycc.compile(graph, max_drop="5%", data=data, quantize="weights", prune=0.15)


def test_max_drop_does_not_give_up_a_rare_class():
    graph, x, y = rare_class()
    net = tinycc.compile(graph, max_drop="4%", data=(x, y), optimize="flash")
    assert (outputs(net.compressed.graph, x[y == 2])[0].argmax(axis=1) == 2).mean() >= 0.8

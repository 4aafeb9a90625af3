from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from tests.passes.checks import assert_equivalent, assert_untouched, rewritten
from tests.strategies import generators, network
from tinycc import frontends
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import Conv, Dense
from tinycc.compiler.types import DType
from tinycc.compiler.verifier import verify
from tinycc.data.samples import random_samples
from tinycc.passes import optimize
from tinycc.passes.channel_ranges import channel_ranges
from tinycc.passes.dead_channels import RemoveDeadChannels


def chain(bias, pads=0):
    """The first channel is live. The others are decided by their bias: 10**6 is far past any sum."""
    count = len(bias)
    return f"""
        input %x: int8[1,3,1,2]<0.1, 0>
        const %w: int8[{count},1,1,2]<0.01, 0> = random
        const %b: int32[{count}] = {bias}
        const %taps: int8[{count},3,1,1]<0.01, 0> = random
        const %c: int32[{count}] = random
        const %v: int8[2,{count * (1 + pads)}]<0.01, 0> = random
        const %d: int32[2] = random
        %a: int8[1,3,1,{count}]<0.1, -128> = conv(%x, %w, %b, clamp=(0, 6))
        %dw: int8[1,{1 + pads},1,{count}]<0.1, 0> = conv(
            %a, %taps, %c, window=Window(size=(3, 1), pads=(({pads}, 0), (0, 0))))
        %flat: int8[1,{count * (1 + pads)}]<0.1, 0> = reshape(%dw, shape=(1, {count * (1 + pads)}))
        %y: int8[1,2]<0.2, 0> = dense(%flat, %v, %d)
        output %y
    """


@pytest.mark.parametrize(
    ("bias", "pads", "left"),
    [
        ([0, -(10**6), 10**6], 0, 1),
        ([0, -(10**6), 10**6], 1, 2),
        ([0, *[-(10**6)] * 7], 1, 4),
        ([-(10**6)] * 3, 0, 1),
        ([0, -(10**6), -(2**31)], 0, 1),
    ],
)
def test_constant_channels_go(bias, pads, left):
    assert rewritten(chain(bias, pads), RemoveDeadChannels()).nodes[0].output.type.shape[-1] == left


def test_channels_that_reach_an_output_stay():
    assert_untouched(chain([0, -(10**6), 10**6]) + "output %dw", RemoveDeadChannels())


def with_dead_parts(random, dtype):
    """A network in which the same channels often die everywhere, so that residual blocks lose some too."""
    graph = network(random, dtype=dtype)
    dead, unread = random.random((2, 4096)) < random.uniform(0.3, 0.9, (2, 1))
    for node in graph.nodes:
        if isinstance(node.op, Conv | Dense):
            _, weights, bias = node.inputs
            if random.random() < 0.5:
                weights.data[dead[: len(bias.data)]] = 0
            elif not dtype.is_float and random.random() < 0.5:
                bias.data[dead[: len(bias.data)]] = random.choice([-1, 1]) * 2 ** random.integers(12, 31)
            if random.random() < 0.5 and weights.type.shape[-1] > 1:
                weights.data[..., np.resize(unread, weights.type.shape[-1])] = 0
    return replace(graph, outputs=graph.outputs[:1])


@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT16, DType.FLOAT32])
@settings(max_examples=60)
@given(generators)
def test_ranges_hold_and_removal_is_exact(dtype, random):
    graph = with_dead_parts(random, dtype)
    ranges = channel_ranges(graph)
    for value, array in Interpreter(graph).trace(random_samples(graph.inputs, 1)[0]).items():
        assert (ranges[value].low - 1e-4 <= array).all() and (array <= ranges[value].high + 1e-4).all()
    result = RemoveDeadChannels()(graph)
    verify(result)
    assert_equivalent(graph, result, samples=2)


def test_the_wake_words_model_loses_half_its_work(shared):
    graph = frontends.load(shared / "models" / "mlperf_vww_int8.tflite")
    assert optimize(graph).macs < 0.51 * graph.macs
    assert optimize(graph, skip=["remove-dead-channels"]).macs == graph.macs

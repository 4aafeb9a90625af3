import numpy as np
import pytest

import tinycc
from tests.compression.models import convnet, inputs_for, mlp
from tinycc.compiler.operators import Dense
from tinycc.compression.trade_offs import Setting, descend


def knob(part, *settings):
    return [Setting(name, harm, {part: left}) for name, harm, left in [("whole", 0, 1), *settings]]


def test_the_least_harm_for_the_saving_comes_first():
    knobs = [knob("large", ("half", 5, 0.5), ("tenth", 45, 0.1)), knob("small", ("half", 1, 0.5))]
    turns = [(x.knob, x.change, x.harm, x.cost) for x in descend({"large": 100, "small": 10}, knobs)]
    assert turns == [(0, "half", 5, 60), (1, "half", 6, 55), (0, "tenth", 46, pytest.approx(15))]


def test_a_cut_is_worth_less_once_another_has_shrunk_its_layer():
    knobs = [knob("a", ("first", 1, 0.1)), knob("a", ("second", 1, 0.5)), knob("b", ("other", 1, 0.8))]
    assert [x.change for x in descend({"a": 100, "b": 100}, knobs)] == ["first", "other", "second"]


def test_a_layer_of_low_rank_is_factored_without_loss():
    graph, random = mlp((48, 64, 4)), np.random.default_rng(0)
    weights = next(node for node in graph.nodes if isinstance(node.op, Dense)).inputs[1]
    weights.data = np.float32(random.normal(0, 0.3, (64, 4)) @ random.normal(0, 0.3, (4, 48)))
    net = tinycc.compile(graph, prune=0.6, prune_pattern="low-rank", calibration=inputs_for(graph, 256))
    assert net.macs <= 0.42 * graph.macs and net.verify(references=False)
    x = inputs_for(graph, seed=5)
    np.testing.assert_allclose(net.run(x), tinycc.compile(graph).run(x), atol=0.02)


def test_the_search_follows_the_objective():
    graph = convnet()
    options = {"target": "cortex-m7", "max_drop": "30%", "data": inputs_for(graph, 128), "quantize": "int8"}
    fast, small = (tinycc.compile(graph, optimize=each, **options).report for each in ("speed", "flash"))
    whole = tinycc.compile(graph, "cortex-m7", quantize="int8", calibration=options["data"]).report
    assert fast["estimated_cost"] < min(whole["estimated_cost"], small["estimated_cost"])
    assert small["weight_bytes"] < min(whole["weight_bytes"], fast["weight_bytes"])

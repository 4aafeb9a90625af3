"""A pinned layer has the precision that was asked for, whatever the rest of the model has."""

import numpy as np
import pytest

import tinycc
from tests.compression.models import convnet, inputs_for, mlp, rnn
from tests.compression.test_mixed_precision import detector
from tinycc.compiler.operators import Scan
from tinycc.compression.layers import layers_of
from tinycc.passes import optimize


def pinned(graph, precision, quantize="int8", **options):
    return tinycc.compile(graph, quantize=quantize, precision=precision, data=inputs_for(graph, 64), **options)


def precisions(net):
    """Of each layer with weights, as it is generated."""

    def precision(node):
        x, weights, _ = node.inputs
        if weights.type.dtype.is_float:
            return "float"
        if x.type.dtype.is_float:
            return "weights"
        return "int4" if abs(weights.array).max() <= 8 else node.output.type.dtype.value

    return [precision(node) for node in layers_of(optimize(net.compressed.graph))]


@pytest.mark.parametrize(
    ("quantize", "pins", "wanted"),
    [
        ("int8", {"dense3": "float"}, ["int8", "int8", "float"]),
        ("int8", {"dense1": "int4", "dense3": "int16"}, ["int4", "int8", "int16"]),
        ("int8", ["dense*=float", "dense2=int8"], ["float", "int8", "float"]),
        ("int8", {"dense1": "int16", "dense[23]": "int8"}, ["int16", "int8", "int8"]),
        ("int4", {"dense2": "int8"}, ["int8", "int8", "int8"]),
        ("int16x8", {"dense2": "int8"}, ["int16", "int8", "int16"]),
        ("weights", {"dense2": "float"}, ["weights", "float", "weights"]),
    ],
)
def test_layers_take_their_pins(quantize, pins, wanted):
    net = pinned(mlp(), pins, quantize)
    assert precisions(net) == wanted
    assert net.evaluation.drop < (20 if "int4" in wanted else 4)


@pytest.mark.parametrize("precision", ["int16", "float"])
def test_a_glob_pins_every_kind_of_layer(precision):
    graph = convnet()
    net = pinned(graph, {"*": precision})
    assert precisions(net).count(precision) >= len(layers_of(graph)) and net.evaluation.drop < 2


def test_a_loop_stands_for_its_layers():
    net = pinned(rnn("gru"), {"gru": "float"})
    (loop,) = (node for node in net.compressed.graph.nodes if isinstance(node.op, Scan))
    assert {layer.weights.type.dtype.value for layer in layers_of(loop.op.body).values()} == {"float32"}
    assert net.evaluation.drop < 4


def test_what_is_pinned_is_not_widened():
    graph = detector(2, 320.0)
    assert pinned(graph, None).outputs[0].type.dtype.value != "int8"
    net = pinned(graph, {"*": "int8"})
    assert net.outputs[0].type.dtype.value == "int8" and set(precisions(net)) == {"int8"}


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({"dence2": "int8"}, "did you mean 'dense2'"),
        ({"...nse3": "int8"}, "did you mean 'dense3'"),
        ({"conv*": "int8"}, "names no layer"),
        ({"dense2": "int12"}, "takes LAYER="),
        (["int16"], "takes LAYER="),
        ({"dense2": 8}, "takes a dictionary"),
    ],
)
def test_mistakes_are_named(pins, message):
    with pytest.raises(tinycc.TinyccError, match=message):
        pinned(mlp(), pins)


def test_a_quantized_layer_cannot_be_widened():
    graph = pinned(mlp(), None).compressed.graph
    with pytest.raises(tinycc.TinyccError, match="start from the float model"):
        tinycc.compile(graph, quantize="int8", precision={"*": "float"}, calibration=np.zeros((2, 12), np.float32))

"""Every scalar kernel, in both instruction sets, against the interpreter."""

import math
from dataclasses import replace

import numpy as np
import pytest

import tinycc
from tests import strategies as make
from tests.codegen.plain.cases import with_weights
from tests.support import assert_kernels_match
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.interpreter import evaluate
from tinycc.compiler.operators import Dense, Elementwise
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.arithmetic.requantization import Sums
from tinycc.targets.arithmetic.requantization.pieces import in_pieces
from tinycc.targets.registry import find_target

SAME = {"size": (3, 3), "strides": (1, 1), "dilations": (1, 1), "pads": ((1, 1), (1, 1))}
VALID = SAME | {"pads": ((0, 0), (0, 0))}
POINTWISE = VALID | {"size": (1, 1)}


@pytest.fixture(params=["cortex-m0plus", "esp32c3"])
def target(request):
    return request.param


@pytest.fixture
def random(target):
    return np.random.default_rng(list(target.encode()))


@pytest.fixture
def check(target):
    """Runs the kernels, and sees that every layer had one and that the named ones were among them."""

    def run(graphs, *expected):
        assert all(list(find_target(target).isa.kernels(graph.nodes[0])) for graph in graphs)
        encodings = "\n".join(assert_kernels_match(graphs, target))
        assert all(words in encodings for words in expected), encodings

    return run


def test_convolutions(random, check):
    graphs = [make.layer(random, make.add_conv) for _ in range(8)]
    graphs += [make.layer(random, make.add_conv, (1, 7, 1, 8), channels=channels) for channels in (1, 5)]
    graphs += [make.layer(random, make.add_conv, (1, 3, 3, 37), channels=300, **POINTWISE)]
    graphs += [make.layer(random, make.add_conv, (1, 3, 3, 5), **VALID), make.layer(random, make.add_dense, (9, 21))]
    graphs += [make.layer(random, make.add_dense, (6, depth), channels=2) for depth in (8192, 8200)]
    check(graphs, "pixels a block", "compact")


def test_strips(random, check):
    """With windows written out, runs written out, and loops within runs; and lanes that span rows."""
    cases = [
        ((1, 5, 16, 3), SAME | {"strides": (2, 2), "pads": ((0, 1), (0, 1))}),
        ((1, 12, 24, 1), SAME | {"size": (10, 8), "strides": (2, 2), "pads": ((4, 5), (3, 3))}),
        ((1, 4, 6, 21), SAME | {"style": "uniform"}),
        ((1, 8, 7, 4), VALID | {"size": (3, 3), "dilations": (2, 1), "style": "normal"}),
    ]
    graphs = [make.layer(random, make.add_conv, shape, channels=7, **choices) for shape, choices in cases]
    check(graphs, "strips of 2", "strips of 3", "strips of 5")


def test_depthwise(random, check):
    graphs = [make.layer(random, make.add_depthwise, (1, 6, width, 3), multiplier=2) for width in (2, 7, 13)]
    graphs += [make.layer(random, make.add_depthwise, (1, 17, 1, 5), size=(taps, 1)) for taps in (2, 9, 14)]
    graphs += [make.layer(random, make.add_depthwise, (1, 3, 14, depth), **SAME) for depth in (40, 700)]
    graphs += [make.layer(random, make.add_depthwise, (1, 5, 20, 300), size=(7, 7), strides=(3, 3))]
    check(graphs, "depthwise")


def test_dense(random, check):
    cases = [((1, 5), 1), ((1, 64), 19), ((1, 131), 40), ((3, 21), 6), ((2, 20), 35), ((1, 1280), 3)]
    check([make.layer(random, make.add_dense, shape, channels=n) for shape, n in cases], "skipping zero inputs")


def test_elementwise(random, check):
    graphs = []
    for function, shape, other in [
        *((name, (1, 3, 5, 7), (1, 3, 5, 7)) for name in ("add", "sub", "mul", "mul")),
        ("mul", (1, 4, 3, 600), (600,)),
        ("add", (5,), (1, 2, 3, 5)),
    ]:
        builder = Builder()
        a, b = (builder.input("x", TensorType(x, DType.INT8, make.quantization(random))) for x in (shape, other))
        graphs.append(builder.finish(make.add_binary(builder, random, a, b, function=function)))
    check(graphs, "add in 32 bits", "sub in 32 bits", "mul in 32 bits")


@pytest.mark.parametrize(("scale", "zero_point"), [(0.0437, 5), (1 / 256, -128), (1.9999e9, 127)])
def test_floats_round_as_tflm_does_beside_every_tie(target, scale, zero_point):
    ties = (np.arange(-300, 300) + 0.5).astype("f4") * np.float32(scale)
    near = (ties.view("i4")[:, None] + np.arange(-2, 3, dtype="i4")).view("f4")
    x = np.concatenate([near.ravel(), ties * 1.002, [0, -0.0, 1e-44, np.inf, -np.inf, 3e38]], dtype="f4")[None]
    builder, quant = Builder(), Quantization.per_tensor(scale, zero_point)
    stored = builder.apply(
        Elementwise("convert"), builder.input("x", TensorType(x.shape, DType.FLOAT32)), dtype=DType.INT8, quant=quant
    )
    graph = builder.finish(stored, builder.apply(Elementwise("convert"), stored, dtype=DType.FLOAT32, quant=None))
    net = tinycc.compile(graph, target)
    assert [stage.kernel.encoding for stage in net.sources.program.stages] == [
        "quantize by a table",
        "dequantize by a table",
    ]
    (expected,) = evaluate(graph.nodes[0], [x])
    for found, wanted in zip(net.run(x), [expected, *evaluate(graph.nodes[1], [expected])], strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_weights_with_a_zero_point(random, check):
    """Less that, many do not fit a byte."""
    graphs = []
    for shape, zero_point in [((1, 7), 9), ((4, 64), -128), ((6, 30), 127)]:
        graph = make.layer(random, make.add_dense, shape, channels=5, style="uniform")
        quant = Quantization.per_tensor(1 / (150 * math.sqrt(shape[1])), zero_point)
        graphs.append(with_weights(graph, graph.nodes[0].inputs[1].array, quant))
    graph = make.layer(random, make.add_depthwise, (1, 4, 7, 3), style="uniform", **SAME)
    graphs.append(with_weights(graph, graph.nodes[0].inputs[1].array, Quantization.per_tensor(1 / 400, -21)))
    check(graphs, "four weights a word", "two pixels a multiply", "depthwise")


def test_a_factor_of_many_pieces(random, check):
    """Long sums leave the least room for a piece, and their epilogue takes the most registers."""
    graphs = []
    for add, shape, choices in [
        (make.add_dense, (5, 300), {}),
        (make.add_dense, (1, 300), {}),
        (make.add_depthwise, (1, 5, 12, 40), {"size": (5, 5)}),
    ] * 2:
        graph = make.layer(random, add, shape, style="uniform", **choices)
        weights = graph.nodes[0].inputs[1].array
        scales = random.uniform(0.3, 1.5, len(weights)) / 12_000
        graphs.append(with_weights(graph, weights, Quantization(tuple(scales), (0,) * len(scales), 0)))
    assert max(in_pieces(Sums.of(Contraction.of(graph.nodes[0]))).count for graph in graphs) > 2
    check(graphs)


@pytest.mark.parametrize("pattern", [(127, 127, 1, 0), (-128, -127, 0, 0), (-128, -128), (64, 64, 64, 63), (-32,)])
def test_the_heaviest_groups_stay_in_their_lanes(monkeypatch, target, pattern):
    """Each pair of extreme pixels, through a layer whose results are off the rails."""
    builder, unit, depth = Builder(), Quantization.per_tensor(1.0), 48
    x = builder.input("x", TensorType((8, depth), DType.INT8, unit))
    weights = np.resize(np.array(pattern, np.int8), (6, depth))
    scale = Quantization.per_tensor(1 / (1.1 * np.abs(weights[0].astype(int)).sum()))
    constants = Value.constant(weights, quant=scale), Value.constant(np.arange(6, dtype=np.int32) * 999)
    graph = builder.finish(builder.apply(Dense(), x, *constants, quant=unit))
    chip = find_target(target)
    monkeypatch.setattr("tinycc.compilation.find_target", lambda _: replace(chip, isa=replace(chip.isa, plain_cost=99)))
    net = tinycc.compile(graph, target)
    assert "two pixels a multiply" in net.sources.program.stages[0].kernel.encoding
    x = np.array([-128, -128, -128, 127, 127, -128, 127, 127], np.int8)[:, None].repeat(depth, axis=1)
    np.testing.assert_array_equal(net.run(x), evaluate(graph.nodes[0], [x, *(each.array for each in constants)])[0])

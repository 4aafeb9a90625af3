"""Every tuned kernel, on both cores, against the interpreter."""

import math
import re
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest

import tinycc
from tests import strategies as make
from tests.codegen.plain.cases import with_weights
from tests.support import ALIGNED_ACCESSES, WARNINGS, assert_kernels_match, assert_quantizes_exactly
from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import NO_CLAMP
from tinycc.compiler.graph import Value
from tinycc.compiler.interpreter import evaluate
from tinycc.compiler.operators import Conv, Dense, Elementwise, Lookup, Window
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.targets.cortex_m import CORTEX_M7
from tinycc.targets.cortex_m.kernels import recipes
from tinycc.targets.registry import find_target

INT8, INT16, FLOAT32 = DType.INT8, DType.INT16, DType.FLOAT32
SAME = {"size": (3, 3), "strides": (1, 1), "dilations": (1, 1), "pads": ((1, 1), (1, 1))}

ALIGNED = (*WARNINGS, "-O2", *ALIGNED_ACCESSES)


@pytest.fixture(params=["cortex-m7", "cortex-m4"])
def target(request):
    return request.param


@pytest.fixture
def random(target):
    return np.random.default_rng(list(target.encode()))


@pytest.fixture
def check(target):
    """Runs the kernels with unaligned accesses trapped, and sees that the named ones were among them.

    `only` is a pattern for their encodings.
    """

    def run(graphs, *expected, only=""):
        def keep(kernel, is_tuned):
            block = re.search(r"(\d+) pixels a block", kernel.encoding)
            is_alike = block and int(block[1]) in (9, 18, 24, 48, 72)  # to the sizes beside it
            return is_tuned and bool(re.search(only, kernel.encoding)) and not is_alike

        encodings = "\n".join(assert_kernels_match(graphs, target, flags=ALIGNED, keep=keep))
        assert all(words in encodings for words in expected), encodings

    return run


def _offering(encoding, name):
    """The target, with no tuned kernels but these."""
    target = find_target(name)

    def kernels(node):
        return (kernel for kernel in target.isa.kernels(node) if encoding in kernel.encoding)

    return replace(target, isa=replace(target.isa, kernels=kernels))


def test_convolutions(random, check):
    graphs = [make.layer(random, make.add_conv, dtype=dtype) for dtype in [INT8] * 7 + [INT16] * 2]
    graphs += [
        make.layer(random, make.add_conv, (1, 4, 5, depth), groups=groups) for depth, groups in [(6, 2), (12, 3)]
    ]
    graphs += [make.layer(random, make.add_conv, (1, 7, 1, 8), channels=channels) for channels in (1, 2, 3, 5)]
    check(graphs, "packed", "packed once", "raw weights", "3 pixels a tile")


def test_sliding_lanes(random, check):
    """With rows and columns left over from the threes, sums in several segments, and windows that skip."""
    cases = [
        ((1, 7, 8, 3), SAME),
        ((1, 7, 5, 2), SAME),
        ((1, 5, 11, 4), {"size": (2, 5), "strides": (1, 2), "dilations": (2, 1), "groups": 2}),
        ((1, 13, 2, 21), {"size": (5, 2), "strides": (2, 1), "dilations": (1, 1), "style": "uniform"}),
        ((1, 23, 1, 1), {"size": (7, 1), "strides": (3, 1), "dilations": (1, 1)}),
    ]
    graphs = [make.layer(random, make.add_conv, shape, channels=6, **choices) for shape, choices in cases]
    check(graphs, "down, weights packed once", "across, weights packed once", only="sliding")


def test_chains_of_pixels(random, check):
    """With pixels and channels left over, and windows that are gathered, or read where they lie, or both."""
    cases = [
        ((1, 5, 3, 5), SAME | {"channels": 3}),
        ((1, 3, 7, 12), {"size": (1, 1), "strides": (1, 1), "pads": ((0, 0), (0, 0)), "groups": 3}),
        ((1, 14, 1, 8), {"size": (5, 1), "strides": (1, 1), "dilations": (1, 1), "pads": ((2, 1), (0, 0))}),
        ((1, 21, 1, 4), {"size": (3, 1), "strides": (2, 1), "dilations": (1, 1), "pads": ((0, 0), (0, 0))}),
        ((1, 2, 19, 4), {"size": (1, 3), "strides": (1, 2), "dilations": (1, 1), "pads": ((0, 0), (1, 2))}),
        ((1, 3, 3, 8), {"size": (1, 1), "strides": (1, 1), "pads": ((0, 0), (0, 0))}),
        ((1, 3, 5, 4), {"size": (1, 1), "strides": (1, 1), "pads": ((0, 0), (0, 0)), "channels": 2}),
        ((1, 2, 4, 1100), {"size": (1, 1), "strides": (1, 1), "pads": ((0, 0), (0, 0)), "style": "normal"}),
        ((1, 25, 1, 4), {"size": (2, 1), "strides": (3, 1), "dilations": (1, 1), "pads": ((1, 0), (0, 0))}),
        ((1, 13, 1, 4), {"size": (4, 1), "strides": (1, 1), "dilations": (1, 1), "pads": ((2, 1), (0, 0))}),
        ((1, 5, 1, 3), SAME),
        ((1, 4, 4, 130), SAME | {"channels": 2, "style": "normal"}),
    ]
    check(
        [make.layer(random, make.add_conv, shape, **choices) for shape, choices in cases], "overlapping", only="SMLAD"
    )


@pytest.mark.parametrize(
    ("pixels", "depths", "encoding"),
    [(48, (31, 32, 64, 65, 190), "packed"), (4, (512, 516, 520), "chains"), (1, (512, 516, 1216), "chained")],
)
def test_the_greatest_sums_stay_in_their_fields(monkeypatch, target, random, pixels, depths, encoding):
    """Extreme weights meet pixels that are extreme throughout, on each side of every depth that changes the proof."""
    builder, unit, results = Builder(), Quantization.per_tensor(1.0), []
    for depth, zero_point in product(depths, (-128, 3)):
        x = builder.input("x", TensorType((pixels, depth), INT8, unit))
        signs = np.resize([1, -1, -1, 1, 1, 1, -1, -1], 24)
        weights = np.repeat(127 * signs[:, None], depth, axis=1).astype(np.int8)
        constants = Value.constant(weights, quant=Quantization.per_tensor(1 / (140 * depth))), np.zeros(24, np.int32)
        quant = Quantization.per_tensor(1.0, zero_point)
        results.append(builder.apply(Dense(), x, constants[0], Value.constant(constants[1]), quant=quant))
    graph = builder.finish(*results)
    monkeypatch.setattr("tinycc.compilation.find_target", partial(_offering, encoding))
    monkeypatch.setattr("tinycc.targets.cortex_m.kernels.packed.suits_chains", lambda layer: False)
    net = tinycc.compile(graph, target, ram=1 << 20, flash=1 << 20)
    assert sum(encoding in stage.kernel.encoding for stage in net.sources.program.stages) >= 4
    for first in (-128, 127):
        levels = np.append(first, random.choice([-128, 127], pixels - 1)).astype(np.int8)
        inputs = [np.repeat(levels[:, None], value.type.shape[1], axis=1) for value in graph.inputs]
        for node, x, y in zip(graph.nodes, inputs, net.run(*inputs), strict=True):
            np.testing.assert_array_equal(y, evaluate(node, [x, *(value.array for value in node.inputs[1:])])[0])


def test_winograd(random, check):
    shapes = [(1, 2, 2, 4), (1, 5, 7, 8), (1, 6, 3, 12), (1, 3, 4, 96)]
    graphs = [make.layer(random, make.add_conv, shape, channels=make.pick(random, 8, 9), **SAME) for shape in shapes]
    unpadded = SAME | {"pads": ((0, 0), (0, 0))}
    graphs.append(make.layer(random, make.add_conv, (1, 7, 6, 16), channels=8, style="extreme", **unpadded))
    check(graphs, "Winograd", only="Winograd")


def test_depthwise(random, check):
    graphs = [make.layer(random, make.add_depthwise, multiplier=make.pick(random, 1, 1, 3)) for _ in range(12)]
    graphs += [make.layer(random, make.add_depthwise, (1, 17, 1, 5), size=(taps, 1)) for taps in (2, 3, 9, 14)]
    graphs += [make.layer(random, make.add_depthwise, (1, 3, 20, depth), **SAME) for depth in (3, 900)]
    graphs += [make.layer(random, make.add_depthwise, (1, 6, 9, 4), dtype=INT16) for _ in range(2)]
    check(graphs, "depthwise", only="depthwise")


def test_pairs_of_taps(random, check):
    """With each number of outputs left over from the tiles, strides, and windows that lie wholly in the padding."""
    graphs = [make.layer(random, make.add_depthwise, (1, 4, width, 3), **SAME) for width in (3, 6, 8, 9, 18, 29)]
    cases = [
        (make.add_depthwise, (1, 7, 11, 5), {"size": (5, 5), "pads": ((2, 2), (2, 2)), "style": "extreme"}),
        (make.add_depthwise, (1, 5, 14, 700), {"strides": (2, 2), "pads": ((0, 1), (0, 1))}),
        (make.add_depthwise, (1, 6, 20, 2), {"size": (2, 9), "dilations": (2, 1), "multiplier": 3}),
        (make.add_depthwise, (1, 13, 5, 300), {}),
        (make.add_depthwise, (1, 110, 3, 2), {"strides": (2, 1)}),
        (make.add_conv, (1, 25, 6, 1), {"size": (4, 4), "strides": (1, 1), "pads": ((2, 1), (1, 1))}),
        (make.add_conv, (1, 9, 21, 3), {"strides": (2, 2), "channels": 5}),
        (
            make.add_conv,
            (1, 12, 40, 1),
            {"size": (10, 8), "strides": (2, 2), "pads": ((4, 5), (3, 3)), "style": "normal"},
        ),
        (make.add_conv, (1, 2, 13, 4), {"size": (1, 4), "strides": (1, 3), "pads": ((2, 2), (5, 6)), "groups": 2}),
    ]
    graphs += [make.layer(random, add, shape, **SAME | choices) for add, shape, choices in cases]
    assert all(any("pairs of taps" in x.encoding for x in CORTEX_M7.kernels(graph.nodes[0])) for graph in graphs)
    check(graphs, "by columns", "rows at a time", only="pairs of taps")


def test_dense(random, check):
    shapes = [(1, 5), (1, 64), (1, 130), (1, 1280), (3, 20)]
    graphs = [make.layer(random, make.add_dense, shape, result=make.pick(random, INT8, INT16)) for shape in shapes]
    graphs += [
        make.layer(random, make.add_dense, (1, 1216), channels=19, style=style) for style in ("normal", "extreme")
    ]
    graphs += [make.layer(random, make.add_dense, (1, depth), dtype=INT16) for depth in (7, 48)]
    graphs += [make.layer(random, make.add_dense, (1, 70), channels=n, style="normal") for n in (20, 22, 23)]
    check(graphs, "chained weights, input widened", "accumulating")


def test_dense_with_a_weight_zero_point(random, check):
    graphs = []
    for depth, channels, zero_point in [(7, 1, 9), (64, 11, -128), (200, 6, 127), (1216, 5, -20)]:
        graph = make.layer(random, make.add_dense, (1, depth), channels=channels, style="uniform")
        quant = Quantization.per_tensor(1 / (150 * math.sqrt(depth)), zero_point)
        graphs.append(with_weights(graph, graph.nodes[0].inputs[1].array, quant))
    check(graphs, "raw weights, input widened", "widened weights, input widened", "accumulating")


def test_int16_sums_beyond_32_bits(target):
    builder, unit, depth = Builder(), Quantization.per_tensor(1.0), 4100
    x = builder.input("x", TensorType((9, depth), INT16, unit))
    weights = np.repeat(np.array([[127], [-128], [1], [-9], [50]], np.int8), depth, axis=1)
    constants = Value.constant(weights, quant=Quantization.per_tensor(4e-5)), Value.constant(np.arange(5) * 9999)
    graph = builder.finish(builder.apply(Dense(), x, *constants, quant=unit))
    net = tinycc.compile(graph, target)
    assert "SMLALD" in net.sources.program.stages[0].kernel.encoding
    # The partial sums of the last pixel leave 32 bits, and come back.
    x = np.repeat(np.array([-32768, -8250, -4100, -2100, 0, 500, 4200, 32767, 32767], np.int16)[:, None], depth, axis=1)
    x[-1, depth // 2 :] = -32700
    np.testing.assert_array_equal(net.run(x), evaluate(graph.nodes[0], [x, *(each.array for each in constants)])[0])


def test_sparse(random, check):
    cases = [((1, 300), 0.8), ((1, 9), 0.95), ((4, 70), 0.7), ((1, 2800), 0.6), ((1, 500), 0.995)]
    check([make.layer(random, make.add_dense, shape, zeros=zeros) for shape, zeros in cases], "sparse", only="sparse")


def test_float(random, check):
    graphs = [make.layer(random, make.add_conv, dtype=FLOAT32) for _ in range(8)]
    graphs += [make.layer(random, make.add_conv, (1, 3, 4, 300), dtype=FLOAT32, **SAME)]
    graphs += [make.layer(random, make.add_dense, shape, dtype=FLOAT32) for shape in [(1, 37), (1, 128), (5, 6)]]
    check(graphs, "1 pixels", "4 pixels", "5 pixels")


def _assert_tuned_unless_clamped_below_zero(graphs):
    for node in (graph.nodes[0] for graph in graphs):
        assert list(CORTEX_M7.kernels(node)) or -math.inf < node.op.clamp[0] < 0, node.signature


def test_float_depthwise_and_groups(random, check):
    graphs = [make.layer(random, make.add_depthwise, dtype=FLOAT32) for _ in range(6)]
    graphs += [make.layer(random, make.add_depthwise, shape, FLOAT32) for shape in [(1, 9, 1, 11), (1, 3, 4, 300)]]
    graphs += [make.layer(random, make.add_depthwise, (1, 5, 6, depth), FLOAT32, multiplier=3) for depth in (1, 4)]
    graphs += [make.layer(random, make.add_conv, (1, 4, 5, 6), FLOAT32, groups=groups) for groups in (2, 3, 6)]
    _assert_tuned_unless_clamped_below_zero(graphs)
    check(graphs, "1 pixels", "3 pixels", "4 pixels")


def test_float_with_narrow_weights(random, check):
    graphs = []
    for add, shape in [(make.add_conv, (1, 5, 4, 3)), (make.add_depthwise, (1, 4, 5, 7)), (make.add_dense, (1, 37))]:
        for scales in (None, "tensor", "channel"):
            graph = make.layer(random, add, shape, FLOAT32)
            weights = graph.nodes[0].inputs[1].array
            if scales:
                count = len(weights) if scales == "channel" else 1
                quant = Quantization(tuple(random.uniform(0.01, 0.02, count)), (0,) * count, 0 if count > 1 else None)
                graphs.append(with_weights(graph, random.integers(-128, 128, weights.shape, np.int8), quant))
            else:
                graphs.append(with_weights(graph, weights.astype(np.float16)))
    _assert_tuned_unless_clamped_below_zero(graphs)
    check(graphs)


def _scaled(random, groups, factors, bias=0, clamp=NO_CLAMP, weight_zero_point=0):
    """A 3x3 layer of eight channels with these multipliers."""
    builder = Builder()
    x = builder.input("x", TensorType((1, 4, 5, 8), INT8, Quantization.per_tensor(1.0, 0)))
    factors = np.resize(factors, 8)
    limits = np.clip(0.02 / factors, 1, 100).reshape(-1, 1, 1, 1)
    weights = np.rint(random.uniform(-1, 1, (8, 3, 3, 8 // groups)) * limits).astype(np.int8) + weight_zero_point
    quant = Quantization(tuple(factors), (weight_zero_point,) * 8, 0)
    op, bias = Conv(clamp, Window(**SAME)), Value.constant(np.resize(bias, 8).astype(np.int32))
    return builder.finish(builder.apply(op, x, Value.constant(weights, quant=quant), bias, quant=x.type.quant))


@pytest.mark.parametrize("groups", [1, 8])
def test_unusual_scales(random, check, groups):
    cases = [
        {"factors": [0.7, 0.01, 0.3]},
        {"factors": [1.5, 0.6]},
        {"factors": [2.0**-9, 2.0**-3]},
        {"factors": [0.003, 1e-9, 1e-12], "bias": [5, 2**30 + 9, -(2**30)]},
        {"factors": [0.002], "weight_zero_point": 20},
    ]
    graphs = [_scaled(random, groups, **case, clamp=clamp) for case in cases for clamp in (NO_CLAMP, (0.0, 90.0))]
    assert all(list(CORTEX_M7.kernels(graph.nodes[0])) for graph in graphs)
    check(graphs, only="SMLAD|Winograd|12 pixels a block$")


def test_nearly_dead_channels_step_at_the_right_sum(check):
    """Each channel's sum is one input plus a bias that puts the only step within its reach."""
    graphs = []
    for groups, clamp in product((1, 4), (NO_CLAMP, (0.0, math.inf))):
        builder, unit = Builder(), Quantization.per_tensor(1.0)
        x = builder.input("x", TensorType((1, 2, 512, 4), INT8, unit))
        weights = (np.eye(4) if groups == 1 else np.ones(4)).astype(np.int8).reshape(4, 1, 1, -1)
        weights = Value.constant(weights, quant=Quantization((2.0**-24,) * 3 + (0.3,), (0,) * 4, 0))
        bias = Value.constant(np.array([41 << 23, -41 << 23, 1 << 23, 0], np.int32))
        graphs.append(builder.finish(builder.apply(Conv(clamp), x, weights, bias, quant=unit)))
    check(graphs, "depthwise", "SMLAD on", only="SMLAD")


def test_max_pool(random, check):
    shapes = [(1, *random.integers(3, 12, 2).tolist(), depth) for depth in (4, 4, 8, 12, 44, 1100)]
    graphs = [make.layer(random, make.add_pool, shape, kind="max") for shape in shapes]
    tall = [{"size": (7, 2), "pads": pads} for pads in (((0, 0), (0, 0)), ((3, 3), (0, 1)))]
    graphs += [make.layer(random, make.add_pool, (1, 11, 5, 260), kind="max", **each) for each in tall]
    check(graphs, "SEL")


def _elementwise(op, result, *operands):
    builder = Builder()
    inputs = [x if isinstance(x, Value) else builder.input("x", x) for x in operands]
    return builder.finish(builder.apply(op, *inputs, dtype=result.dtype, quant=result.quant))


def _integers(dtype, scale, zero_point=0, shape=(3, 46)):
    return TensorType(shape, dtype, Quantization.per_tensor(scale, zero_point))


def test_int8_arithmetic(random, check):
    graphs = []
    for function in ("add", "sub", "mul"):
        graphs += [make.layer(random, make.add_binary, (1, 5, width, 7), function=function) for width in (1, 3, 11)]
        image, gate = _integers(INT8, 0.03, -7, (1, 3, 4, 10)), _integers(INT8, 1 / 256, -128, (1, 1, 1, 10))
        graphs += [_elementwise(Elementwise(function), image, *order) for order in ((image, gate), (gate, image))]
    check(graphs, "affine sum", "product")


def test_recurrent_steps(check):
    gate, cell, every = _integers(INT16, 2.0**-15), _integers(INT16, 2.0**-12), (2, 30000)
    graphs = [
        _elementwise(Elementwise("add"), cell, cell, cell),
        _elementwise(Elementwise("add", clamp=(-3.0, 7.9)), cell, cell, cell),
        _elementwise(Elementwise("mul"), cell, gate, cell),
        _elementwise(Elementwise("mul"), _integers(INT8, 0.0079, 3), gate, gate),
        _elementwise(Elementwise("mul"), _integers(DType.INT32, 1.0), *[_integers(INT16, 1.0)] * 2),
        _elementwise(Elementwise("logistic"), gate, cell.with_shape(every)),
        *(_elementwise(Elementwise("tanh"), gate, _integers(INT16, 2.0**-bits, 0, every)) for bits in (12, 10)),
    ]
    assert all(list(CORTEX_M7.kernels(graph.nodes[0])) for graph in graphs)
    check(graphs, "saturating add", "affine sum", "whole product", "straight segments")


def test_lookups(random, check):
    tables = [Value.constant(random.integers(-99, 99, 256).astype(dtype)) for dtype in ("i1", "i2", "f4")]
    check([_elementwise(Lookup(), table.type, _integers(INT8, 1.0), table) for table in tables], "table")


def test_quantizing_more_floats_than_the_fpu_holds_and_fewer_than_a_loop_is_worth(check):
    shapes = [(1, length) for length in (14, 15, 16, 27, 28, 29)]
    convert = partial(_elementwise, Elementwise("convert"))
    check([convert(_integers(INT8, 0.03, 5, x), TensorType(x, FLOAT32)) for x in shapes], "quantize by VFMA")


@pytest.mark.parametrize("encoding", ["quantize by VFMA", "quantize by edges"])
def test_quantizing_is_exact_at_every_edge(monkeypatch, target, encoding):
    if "edges" in encoding:
        monkeypatch.setattr(recipes, "split_reciprocal", lambda scale: None)
    assert_quantizes_exactly(target, encoding)

"""Every Helium kernel against the interpreter, whole and in bands."""

from functools import partial
from itertools import product

import numpy as np
import pytest

import tinycc
from tests import strategies as make
from tests.codegen.plain.cases import with_weights
from tests.support import ALIGNED_ACCESSES, WARNINGS, assert_kernels_match
from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import NO_CLAMP
from tinycc.compiler.graph import Value
from tinycc.compiler.interpreter import evaluate
from tinycc.compiler.operators import Conv, Dense, Elementwise, Lookup, Window
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.kernel.verifier import verify
from tinycc.targets.helium.kernels import helium_kernels

INT8, INT16, FLOAT32 = DType.INT8, DType.INT16, DType.FLOAT32
VALID = ((0, 0), (0, 0))
LARGE_LAYERS = 40


def window(height, width, stride=1, pads=None, dilations=(1, 1)):
    same = (((height - 1) // 2, height // 2), ((width - 1) // 2, width // 2))
    strides = (stride, stride if width > 1 or height == 1 else 1)
    return {"size": (height, width), "strides": strides, "dilations": dilations, "pads": pads or same}


@pytest.fixture
def random():
    return np.random.default_rng(55)


def check(graphs, *expected, declined=0):
    """Runs the Helium kernels, and sees that every layer has one and that the named ones were among them."""
    lacking = [node for graph in graphs for node in graph.nodes if not any(helium_kernels(node))]
    assert len(lacking) <= declined, [f"{node.op} {node.signature}" for node in lacking]
    flags = (*WARNINGS, "-O2", *ALIGNED_ACCESSES)
    found = assert_kernels_match(graphs, "cortex-m55", flags=flags, keep=lambda kernel, _: "Helium" in kernel.encoding)
    assert all(any(words in encoding for encoding in found) for words in expected), found


@pytest.mark.parametrize("dtype", [INT8, INT16])
def test_convolutions(random, dtype):
    cases = [((1, 4, 5, depth), window(1, 1)) for depth in (4, 5, 8, 12, 16, 24, 48, 64, 216)]
    cases += [
        ((1, 1, 3, 8), window(1, 2, 1, VALID) | {"channels": 4}),
        ((1, 9, 21, 1), window(10, 4, 2)),
        ((1, 6, 19, 3), window(3, 3, 2)),
        ((1, 4, 101, 2), window(3, 3)),
        ((1, 5, 7, 16), window(3, 3)),
        ((1, 4, 4, 101), window(2, 3, dilations=(2, 2))),
        ((1, 6, 8, 8), window(1, 1, 2)),
        ((1, 40, 1, 6), window(3, 1)),
        ((1, 40, 1, 8), window(5, 1, 2, VALID)),
        ((1, 40, 1, 12), window(3, 1, 1, ((16, 0), (0, 0)), (8, 1))),
        ((1, 3, 14, 20), window(1, 3, 1, VALID, (1, 3))),
        ((1, 7, 12, 3), window(3, 3, 2, dilations=(2, 3))),
        ((1, 9, 3, 4), window(2, 3, 1, VALID)),
        ((1, 5, 5, 6), window(3, 3) | {"groups": 3}),
    ]
    graphs = [make.layer(random, make.add_conv, shape, dtype, **choices) for shape, choices in cases]
    graphs += [make.layer(random, make.add_conv, dtype=dtype) for _ in range(6)]
    check(graphs, "read in place", "staged in columns", declined=dtype == INT16)


@pytest.mark.parametrize("dtype", [INT8, INT16])
def test_dense_layers(random, dtype):
    cases = [(1, 3), (5, 200), (16, 1), (96, 13), (112, 96), (130, 7), (640, 26)]
    graphs = [make.layer(random, make.add_dense, (1, depth), dtype, channels=channels) for depth, channels in cases]
    check(
        [*graphs, make.layer(random, make.add_dense, (7, 20), dtype)],
        "6 channels a tile",
        "read in place",
        declined=dtype == INT16,
    )


@pytest.mark.parametrize("dtype", [INT8, INT16])
def test_depthwise_convolutions(random, dtype):
    cases = [
        ((1, 7, 5, 16), window(3, 3)),
        ((1, 6, 14, 12), window(3, 3, 2)),
        ((1, 3, 3, 137), window(3, 3, 1, VALID)),
        ((1, 6, 70, 8), window(2, 2)),
        ((1, 6, 6, 21), window(5, 5)),
        ((1, 9, 6, 8), window(5, 5, 2)),
        ((1, 8, 4, 8), window(7, 7)),
        ((1, 6, 5, 8), window(4, 2)),
        ((1, 7, 7, 8), window(3, 3, dilations=(2, 2))),
        ((1, 45, 1, 20), window(9, 1)),
        ((1, 21, 1, 8), window(9, 1, 2)),
        ((1, 15, 1, 8), window(15, 1, 1, VALID)),
        ((1, 4, 5, 9), window(3, 3) | {"multiplier": 3}),
        ((1, 9, 1, 16), window(3, 1) | {"multiplier": 2}),
        ((1, 4, 5, 3), window(3, 3) | {"multiplier": 2}),
    ]
    graphs = [make.layer(random, make.add_depthwise, shape, dtype, **choices) for shape, choices in cases]
    graphs += [make.layer(random, make.add_depthwise, (1, 9, 8, depth), dtype) for depth in range(8, 14)]
    check(graphs, "transposed strips", "staged in columns", declined=dtype == INT16)


@pytest.mark.parametrize("dtype", [INT8, INT16])
def test_pools_and_means(random, dtype):
    cases = [
        ((1, 6, 7, 32), window(2, 2, 2, VALID)),
        ((1, 7, 6, 21), window(3, 3, 2)),
        ((1, 9, 1, 12), window(2, 1, 2, VALID)),
        ((1, 5, 5, 5), window(5, 5)),
        ((1, 2, 4, 200), window(2, 3)),
        ((1, 9, 7, 21), window(6, 2)),
        ((1, 15, 5, 12), window(7, 2, 2, VALID)),
    ]
    graphs = []
    for shape, choices in cases:
        choices.pop("dilations")
        graphs.append(make.layer(random, make.add_pool, shape, dtype, kind="max", **choices))
        if choices["pads"] == VALID:
            graphs.append(make.layer(random, make.add_pool, (*shape[:3], 14), dtype, kind="average", **choices))
    for shape in [(1, 2, 3, 38), (1, 2, 1, 3), (1, 1, 5, 64)]:
        graphs.append(make.layer(random, make.add_pool, shape, dtype, kind="average", size=shape[1:3], pads=VALID))
        graphs.append(make.layer(random, make.add_mean, shape, dtype))
    check(graphs, "maximum", "average", "sums")


def test_float_maxima(random):
    cases = [((1, 6, 7, 8), (2, 2), VALID), ((1, 7, 6, 21), (3, 3), None), ((1, 15, 5, 5), (7, 2), VALID)]
    pools = partial(make.layer, random, make.add_pool, dtype=DType.FLOAT32, kind="max", strides=(2, 2))
    check([pools(shape, size=size, pads=pads) for shape, size, pads in cases], "maximum")


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_a_float_maximum_skips_nan(random, target):
    graph = make.layer(
        random, make.add_pool, (1, 2, 4, 4), DType.FLOAT32, kind="max", size=(2, 2), strides=(2, 2), pads=VALID
    )
    x = np.full((1, 2, 4, 4), np.nan, np.float32)
    x[0, 1, 0] = [-3, 0, 2, np.inf]
    np.testing.assert_array_equal(tinycc.compile(graph, target).run(x).ravel(), [-3, 0, 2, np.inf, *[-np.inf] * 4])


def add_lookup(builder, random, x):
    table = Value.constant(random.integers(-128, 128, 256).astype(np.int8), quant=x.type.quant)
    return builder.apply(Lookup(), x, table)


def add_conversion(builder, random, x, dtype):
    quant = make.quantization(random, dtype, x.type.scale * 2.0 ** random.uniform(-8, 8))
    return builder.apply(Elementwise("convert"), x, dtype=dtype, quant=quant)


def binary(random, function, shape, other_shape, dtype):
    builder = Builder()
    a, b = (builder.input("x", TensorType(x, dtype, make.quantization(random, dtype))) for x in (shape, other_shape))
    return builder.finish(make.add_binary(builder, random, a, b, function=function))


def test_elementwise_layers(random):
    shapes = [((1, 3, 5, 9),) * 2, ((1, 4, 2, 40), (40,)), ((1, 2, 3, 6), (1, 1, 1, 6))]
    kinds = [("add", INT8), ("sub", INT8), ("mul", INT8), ("add", INT16), ("sub", INT16)]
    graphs = [binary(random, function, *pair, dtype) for function, dtype in kinds for pair in shapes]
    graphs += [make.layer(random, add_lookup, (1, 3, width)) for width in (3, 16, 150, 172)]
    for source, dtype in [(INT8, INT16), (INT16, INT8), (INT16, INT16)]:
        graphs.append(make.layer(random, partial(add_conversion, dtype=dtype), (1, 3, 22), source))
    check(graphs, "add", "sub", "mul", "lookup", "convert")


def test_additions_that_no_line_fits(random, monkeypatch):
    monkeypatch.setattr("tinycc.targets.helium.kernels.recipes.affine_form", lambda node: None)
    check([binary(random, function, (40, 50), (40, 50), INT8) for function in ("add", "sub") * 3], "add", "sub")


def test_float_layers(random):
    cases = [
        (make.add_conv, (1, 5, 7, 3), window(3, 3) | {"channels": 13}),
        (make.add_conv, (1, 4, 5, 20), window(1, 1) | {"channels": 16}),
        (make.add_conv, (1, 20, 1, 1), window(5, 1, 2) | {"channels": 3}),
        (make.add_depthwise, (1, 6, 7, 12), window(3, 3, 2)),
        (make.add_depthwise, (1, 9, 1, 136), window(3, 1, 1, VALID)),
        (make.add_dense, (1, 130), {"channels": 53}),
        (make.add_dense, (5, 7), {}),
        (make.add_conv, (1, 30, 1, 5), window(3, 1, dilations=(4, 1))),
        (make.add_conv, (1, 4, 1, 3), window(4, 1, 1, VALID) | {"channels": 30}),
    ]
    graphs = [make.layer(random, add, shape, FLOAT32, **choices) for add, shape, choices in cases]
    for add, shape, choices in cases[::2]:
        graph = make.layer(random, add, shape, FLOAT32, **choices)
        weights = random.integers(-128, 128, graph.nodes[0].inputs[1].type.shape, np.int8)
        quant = Quantization(tuple(random.uniform(0.001, 0.01, len(weights))), (0,) * len(weights), 0)
        graphs.append(with_weights(graph, weights, quant))
    check(graphs, "VFMA")


def test_quantizing_is_exact_beside_every_half_step(random):
    builder, inputs, results = Builder(), [], []
    for dtype, scale in [(INT8, 1 / 255), (INT8, 0.5), (INT16, 3e-4), *((INT8, x) for x in random.uniform(0, 9, 4))]:
        halves = ((np.arange(-300, 300) * dtype.itemsize**6 + 0.5) * scale).astype(np.float32)
        near = (halves.view(np.int32)[:, None] + np.arange(-2, 3, dtype=np.int32)).view(np.float32)
        inputs.append(np.append(near, np.float32([np.inf, -np.inf, 3e38, -0.0, 1e-42]))[None])
        x = builder.input("x", TensorType(inputs[-1].shape, FLOAT32))
        results.append(
            builder.apply(Elementwise("convert"), x, dtype=dtype, quant=make.quantization(random, dtype, scale))
        )
    graph = builder.finish(*results)
    net = tinycc.compile(graph, "cortex-m55")
    assert all("Helium" in stage.kernel.encoding for stage in net.sources.program.stages)
    for node, x, y in zip(graph.nodes, inputs, net.run(*inputs), strict=True):
        np.testing.assert_array_equal(y, evaluate(node, [x])[0])


def scaled_layer(random, op, shape, weights_shape, exponents, dtypes=(INT8, INT8), bias_type=np.int32):
    """Each channel's multiplier is about 2 to one of those powers, with weights to suit it."""
    builder, channels = Builder(), weights_shape[0]
    x = builder.input("x", TensorType(shape, dtypes[0], Quantization.per_tensor(1.0, 3 * (dtypes[0] == INT8))))
    scales = 2.0 ** (np.resize(exponents, channels) + random.choice([0, -0.3], channels))
    limits = np.clip(0.3 / scales, 1, 127).astype(int).reshape(-1, *[1] * (len(weights_shape) - 1))
    weights = random.integers(-limits, limits + 1, weights_shape).astype(np.int8)
    constants = Value.constant(weights, quant=Quantization(tuple(scales), (0,) * channels, 0))
    bias = Value.constant((random.uniform(-60, 60, channels) / scales).astype(bias_type))
    quant = Quantization.per_tensor(1.0, -9 * (dtypes[1] == INT8))
    return builder.finish(builder.apply(op, x, constants, bias, dtype=dtypes[1], quant=quant))


def test_every_step_of_requantizing(random):
    """Multipliers past 1, with no shift, and so small that a channel is nearly dead; with ties, and with clamps."""
    graphs = []
    for exponents, clamp in product([(-1, -3), (1, 0, -1, -6), (-2, -24)], [NO_CLAMP, (-50.0, 70.0)]):
        graphs.append(scaled_layer(random, Dense(clamp), (30, 4), (7, 4), exponents))
        graphs.append(scaled_layer(random, Dense(clamp), (1, 4), (21, 4), exponents))
        graphs.append(scaled_layer(random, Conv(clamp, Window((2, 2))), (1, 4, 4, 9), (9, 2, 2, 1), exponents))
    for dtypes, bias_type in [((INT8, INT16), np.int32), ((INT16, INT16), np.int64)]:
        graphs.append(scaled_layer(random, Dense(), (30, 4), (8, 4), (1, 0, -1, -9, -17), dtypes, bias_type))
    check(graphs)


def test_large_layers_find_registers_and_reach_their_operands(random):
    """Too large to run, but their routines are written out, which checks every operand's range."""
    written = 0
    for _ in range(LARGE_LAYERS):
        depth = make.pick(random, 1, 3, 6, 8, 30, 64, 129, 260, 1100)
        shape = (1, make.pick(random, 1, 5, 40), make.pick(random, 1, 2, 7, 66, 300), depth)
        add, choices = make.pick(random, make.add_conv, make.add_depthwise, make.add_dense, make.add_pool), {}
        if add is make.add_depthwise:
            choices = {"multiplier": make.pick(random, 1, 1, 2, 3)}
        elif add is not make.add_pool:
            choices = {"channels": make.pick(random, 1, 8, 35, 140)}
        (node,) = make.layer(random, add, shape, make.pick(random, INT8, INT8, INT16, FLOAT32), **choices).nodes
        for kernel in helium_kernels(node):
            verify(driver := kernel.generate())
            written += sum(bool(routine.lines("routine")) for routine in driver.callees)
            assert all(x.contents().nbytes == x.nbytes for x in driver.buffers if x.contents)
    assert written > LARGE_LAYERS / 2

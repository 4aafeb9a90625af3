"""The layout pass: transposes go, the numbers stay, and no graph gets worse."""

import math
from random import Random

import numpy as np
import pytest

from tinycc import frontends
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import (
    Broadcast,
    Concat,
    Elementwise,
    Gather,
    Pad,
    Reduce,
    Reshape,
    Transpose,
)
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.compiler.verifier import verify
from tinycc.frontends.lowering import linear, reductions, shapes, windows
from tinycc.passes import layout_orders, optimize
from tinycc.passes.layout import PropagateLayout

TO_NHWC, TO_NCHW = Transpose((0, 2, 3, 1)), Transpose((0, 3, 1, 2))


def numbers(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def start(*shape):
    builder = Builder()
    return builder, builder.input("x", TensorType(shape, DType.FLOAT32))


def nchw_conv(builder, x, channels):
    weights = numbers(channels, 3, 3, x.type.shape[1]) / 4
    return builder.apply(TO_NCHW, windows.conv(builder, builder.apply(TO_NHWC, x), weights, padding="same"))


def transposed(graph):
    return [node.output.type for node in graph.nodes if isinstance(node.op, Transpose)]


def propagated(graph):
    result = PropagateLayout()(graph)
    verify(result)
    assert [(x.name, x.type) for x in result.outputs] == [(x.name, x.type) for x in graph.outputs]
    assert sum(type.nbytes for type in transposed(result)) <= sum(type.nbytes for type in transposed(graph))
    before, after = Interpreter(graph), Interpreter(result)
    for step in range(2):
        sample = [numbers(*x.type.shape) + step for x in graph.inputs]
        old, new = before.trace(sample), after.trace(sample)
        for a, b in [*((x, x) for x in old.keys() & new.keys()), *zip(graph.results, result.results, strict=True)]:
            np.testing.assert_allclose(new[b], old[a], rtol=1e-4, atol=1e-4)
    return result


BETWEEN_CONVOLUTIONS = {
    "channel scale": lambda b, x: b.elementwise("tanh", b.elementwise("mul", x, numbers(6, 1, 1))),
    "residual": lambda b, x: b.elementwise("add", x, nchw_conv(b, x, 6)),
    "pad": lambda b, x: b.apply(Pad(((0, 0), (0, 0), (1, 2), (2, 0)), mode="reflect"), x),
    "concat": lambda b, x: b.apply(Concat(1), x, nchw_conv(b, x, 3), Value.constant(numbers(1, 2, 5, 4))),
    "split": lambda b, x: b.elementwise("mul", *shapes.split(b, x, 1, 2)),
    "gather": lambda b, x: b.apply(Gather(2), x, Value.constant(np.int32([3, 0, 0]))),
    "gate": lambda b, x: b.elementwise("mul", x, nchw_conv(b, b.apply(Reduce("mean", (2, 3)), x), 6)),
    "softmax": lambda b, x: reductions.softmax(b, x, [1]),
    "flat view": lambda b, x: b.reshape(
        b.elementwise("abs", b.reshape(b.elementwise("neg", x), (1, 6, 20))), (1, 6, 5, 4)
    ),
}


@pytest.mark.parametrize("name", BETWEEN_CONVOLUTIONS)
def test_only_the_ports_are_transposed(name):
    builder, x = start(1, 3, 5, 4)
    graph = builder.finish(nchw_conv(builder, BETWEEN_CONVOLUTIONS[name](builder, nchw_conv(builder, x, 6)), 2))
    assert [type.size for type in transposed(propagated(graph))] == [x.type.size, graph.outputs[0].type.size]


def test_channel_shuffle_stays_within_each_pixel():
    builder, x = start(1, 1, 5, 4)
    halves = builder.reshape(
        builder.apply(Concat(1), nchw_conv(builder, x, 4), nchw_conv(builder, x, 4)), (1, 2, 4, 5, 4)
    )
    mixed = builder.reshape(builder.apply(Transpose((0, 2, 1, 3, 4)), halves), (1, 8, 5, 4))
    graph = propagated(builder.finish(*(nchw_conv(builder, part, 1) for part in shapes.split(builder, mixed, 1, 2))))
    assert [type.shape for type in transposed(graph)] == [(5, 4, 4, 2)]


def test_flatten_and_unflatten_reorder_the_dense_weights():
    builder, x = start(1, 1, 5, 4)
    flat = builder.reshape(builder.elementwise("tanh", nchw_conv(builder, x, 3)), (1, 60))
    quant = Quantization(tuple(np.linspace(0.001, 0.002, 40)), (0,) * 40, 0)
    code = linear.dense(
        builder, flat, Value.constant((numbers(40, 60) * 127).astype(np.int8), quant=quant), numbers(40)
    )
    assert not transposed(propagated(builder.finish(nchw_conv(builder, builder.reshape(code, (1, 2, 5, 4)), 1))))


def test_transpose_that_must_stay_moves_the_narrowest_tensor():
    builder, x = start(1, 3, 5, 4)
    stored = builder.apply(Elementwise("convert"), x, dtype=DType.INT8, quant=Quantization.per_tensor(0.02))
    real = builder.apply(Elementwise("convert"), stored, dtype=DType.FLOAT32)
    graph = propagated(builder.finish(windows.conv(builder, builder.apply(TO_NHWC, real), numbers(2, 1, 1, 3))))
    assert [type.dtype for type in transposed(graph)] == [DType.INT8]


def test_change_of_scale_survives_transposes_that_cancel():
    builder, x = start(2, 3)
    stored = builder.apply(Elementwise("convert"), x, dtype=DType.INT8, quant=Quantization.per_tensor(0.02))
    relabelled = builder.apply(Transpose((1, 0)), stored, quant=Quantization.per_tensor(0.5, 3))
    real = builder.apply(Elementwise("convert"), builder.apply(Transpose((1, 0)), relabelled), dtype=DType.FLOAT32)
    assert not transposed(propagated(builder.finish(real)))


def test_graph_with_nothing_to_gain_is_returned_as_it_is():
    builder, x = start(2, 3)
    graph = builder.finish(builder.apply(Broadcast((4, 3, 2)), builder.apply(Transpose((1, 0)), x)))
    assert PropagateLayout()(graph) is graph


def random_step(builder, random, x, earlier):
    shape, axis = x.type.shape, random.randrange(x.type.rank)
    alike = random.choice([other for other in earlier if other.type.shape == shape])
    factor = random.choice([n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0])
    steps = [
        *[lambda: builder.apply(Transpose(tuple(random.sample(range(len(shape)), len(shape)))), x)] * 5,
        lambda: builder.apply(Reshape((*shape[:axis], factor, shape[axis] // factor, *shape[axis + 1 :])), x),
        lambda: builder.apply(Reshape((*shape[:axis], math.prod(shape[axis : axis + 2]), *shape[axis + 2 :])), x),
        lambda: builder.apply(Reshape(tuple(random.sample(shape, len(shape)))), x),
        lambda: builder.elementwise("sub", builder.elementwise("tanh", x), alike),
        lambda: builder.elementwise("mul", x, numbers(*shape[axis:])),
        lambda: builder.elementwise("add", x, reductions.reduce(builder, x, "max", range(axis))),
        lambda: builder.apply(Concat(axis), x, alike),
        lambda: builder.apply(Pad(tuple((int(a == axis), 0) for a in range(len(shape))), 0.5), x),
        lambda: shapes.index_axis(builder, x, axis, slice(None, None, random.choice([-1, 2]))),
        lambda: builder.apply(Reduce("mean", (axis,)), x),
        lambda: linear.dense(builder, x, numbers(factor, shape[-1])),
    ]
    return random.choice(steps)() if x.type.rank < 7 and x.type.size < 5000 else x


@pytest.mark.parametrize("seed", range(300))
def test_random_graph_keeps_its_numbers_and_gets_no_worse(seed):
    random = Random(seed)
    builder, x = start(*(random.choice([1, 2, 3, 4, 6]) for _ in range(random.randint(2, 4))))
    state = builder.state("state", x.type, numbers(*x.type.shape))
    values = [state.value, x]
    for index in range(random.randint(3, 25)):
        builder.layer_name = f"layer{index}"
        values.append(random_step(builder, random, random.choice(values[-3:]), values))
    state.update = [value for value in values if value.type == x.type][-1]
    propagated(builder.finish(values[-1], random.choice(values)))


def test_work_grows_with_the_graph_and_no_faster(monkeypatch):
    def fusions(branches):
        builder, x = start(1, 3, 5, 4)
        trunk, calls, fuse = nchw_conv(builder, x, 2), [], layout_orders.fuse
        parts = [nchw_conv(builder, builder.elementwise("add", trunk, index), 2) for index in range(branches)]
        with monkeypatch.context() as patch:
            patch.setattr(layout_orders, "fuse", lambda *orders: calls.append(orders) or fuse(*orders))
            PropagateLayout()(builder.finish(builder.apply(Concat(1), *parts)))
        return len(calls)

    assert fusions(200) < 11 * fusions(20)


@pytest.mark.parametrize(
    ("name", "at_ports"),
    [("tflm_mobilenet_v2_nchw_int8.tflite", 1), ("micro_kws_qdq.onnx", 0), ("onnx_zoo_mnist8.onnx", 0)],
)
def test_no_transpose_is_left_inside_real_networks(shared, name, at_ports):
    graph = optimize(frontends.load(shared / "models" / name))
    assert [type.size for type in transposed(graph)] == [graph.inputs[0].type.size] * at_ports

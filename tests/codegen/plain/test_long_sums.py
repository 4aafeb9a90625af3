"""Sums and rescalings that outgrow TFLM's 32 bits, held to arithmetic in double precision."""

import numpy as np
import pytest

import tinycc
from tests.codegen.plain.cases import single
from tests.support import assert_kernels_match
from tinycc.compiler.fixed_point import dequantize
from tinycc.compiler.graph import Value
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import Conv, Dense, Elementwise, MatMul, Pool, Reduce, Softmax, Window
from tinycc.compiler.types import DType, Quantization, TensorType

steps = Quantization.per_tensor


def tensor(shape, dtype, scale=1.0, zero_point=0):
    return TensorType(shape, dtype, steps(scale, zero_point))


def weighted(op, x, shape, bias, scale):
    """One channel of the greatest weights and one of the least."""
    weights = np.stack([np.full(shape, 127, np.int8), np.full(shape, -127, np.int8)])
    graph = single(op, x, Value.constant(weights, quant=steps(1)), Value.constant(bias), quant=steps(scale))
    return graph, lambda real: real.sum() * np.array([127, -127]) + bias


def softmax(length, dtype, result, log=False):
    op = Softmax(log=log)
    graph = single(op, tensor((length,), dtype, 1e-3), dtype=result, quant=op.result_quantization(dtype, result))
    return graph, lambda real: (np.log if log else np.asarray)(np.exp(real) / np.exp(real).sum())


def cases():
    """Each graph, and its real result from its real inputs."""
    int8, int16, int32 = DType.INT8, DType.INT16, DType.INT32
    frame, narrow, wide = tensor((1, 240, 320, 1), int16), np.zeros(2, np.int32), np.zeros(2, np.int64)
    yield single(Reduce("mean", (1, 2)), frame), np.mean
    yield single(Reduce("sum", (1, 2)), frame, quant=steps(1e5)), np.sum
    yield single(Pool("average", Window((240, 320))), frame), np.mean
    yield single(Reduce("mean", (0,)), tensor((5,), int32), quant=steps(256)), np.mean
    yield single(Reduce("sum", (0,)), tensor((64, 4), int8), quant=steps(1e-7)), lambda real: real.sum(0)
    yield weighted(Dense(), tensor((1, 2048), int16), (2048,), narrow, 3e5)
    yield weighted(Dense(), tensor((1, 70000), int8, 1, -128), (70000,), narrow, 2e7)
    yield weighted(Conv(window=Window((3, 3))), tensor((1, 3, 3, 64), int16), (3, 3, 64), narrow, 1e5)
    yield weighted(Dense(), tensor((1, 16), int8), (16,), np.int32([2**31 - 1, -(2**31)]), 2e7)
    yield weighted(Dense(), tensor((1, 16), int16), (16,), np.int64([2**63 - 1, -(2**63)]), 100)
    for dtype, bias, scale in [(int8, narrow, 1e-5), (int16, narrow, 1e-2), (int16, wide, 1e-3), (int16, wide, 0.9)]:
        yield weighted(Dense(), tensor((1, 1024), dtype), (1024,), bias, scale)
    for dtype, zero_point, depth, scale in [(int8, -128, 34000, 2e7), (int16, 0, 8, 0.01)]:
        a, b = (tensor(shape, dtype, 1, zero_point) for shape in ((1, depth), (depth, 1)))
        yield single(MatMul(), a, b, quant=steps(scale)), np.matmul
    for function, dtype, scale in [("mul", int8, 1e-6), ("mul", int16, 0.1), ("mul", int32, 2.0**31)]:
        yield single(Elementwise(function), *[tensor((8,), dtype)] * 2, quant=steps(scale)), np.multiply
    yield single(Elementwise("add"), *[tensor((8,), int16)] * 2, quant=steps(1e-6)), np.add
    yield single(Elementwise("convert"), tensor((8,), int16), dtype=int8, quant=steps(1e-6)), np.asarray
    yield softmax(10000, int8, int16)
    yield softmax(10000, int8, int8, log=True)
    yield softmax(70000, int16, int16)


@pytest.mark.parametrize(("graph", "expected"), list(cases()))
def test_the_interpreter_is_right_at_the_extremes(graph, expected):
    output = graph.outputs[0].type
    for end in (0, 1):
        inputs = [np.full(x.type.shape, x.type.dtype.bounds[end], x.type.dtype.numpy) for x in graph.inputs]
        reals = [dequantize(array, x.type).astype(np.float64) for array, x in zip(inputs, graph.inputs, strict=True)]
        stored = np.clip(expected(*reals) / output.scale + output.zero_point, *output.dtype.bounds)
        np.testing.assert_allclose(Interpreter(graph).run(inputs)[0].ravel(), np.ravel(stored), rtol=1e-6, atol=1)


@pytest.mark.parametrize("target", ["host", "cortex-m7", "esp32"])
def test_every_kernel_agrees_at_the_extremes(target):
    graphs = [graph for graph, _ in cases()]
    assert assert_kernels_match(graphs, target, samples=1, keep=lambda kernel, is_tuned: True)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_long_float_mean_does_not_drift(channels):
    image = TensorType((1, 480, 640, channels), DType.FLOAT32)
    graph, x = single(Reduce("mean", (1, 2)), image), np.full(image.shape, 0.9, np.float32)
    for mean in (tinycc.compile(graph, ram="8M").run(x), Interpreter(graph).run([x])[0]):
        np.testing.assert_allclose(mean, 0.9, 2e-5)

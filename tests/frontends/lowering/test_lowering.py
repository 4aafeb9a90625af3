from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.compiler.verifier import verify
from tinycc.errors import ModelError
from tinycc.frontends.lowering import linear, recurrent, reductions, shapes, windows


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def run(lower, x, quant=None):
    builder = Builder()
    graph = builder.finish(lower(builder, builder.input("x", TensorType(x.shape, DType(x.dtype.name), quant))))
    verify(graph)
    return Interpreter(graph).run([x])[0]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected.astype(actual.dtype), atol=1e-4, strict=True)


def scatter(x, weights, strides, dilations, crops):
    """A transposed convolution by its definition."""
    outputs, *size, depth = weights.shape
    groups, margin = x.shape[3] // depth, 2
    full = [(x.shape[1 + a] - 1) * strides[a] + (size[a] - 1) * dilations[a] + 1 + 2 * margin for a in (0, 1)]
    y = np.zeros((len(x), *full, outputs))
    for i, j, k, m in product(*map(range, (*x.shape[1:3], *size))):
        tap = weights[:, k, m].reshape(groups, -1, depth)
        sums = np.einsum("ngd,god->ngo", x[:, i, j].reshape(-1, groups, depth), tap).reshape(-1, outputs)
        y[:, margin + i * strides[0] + k * dilations[0], margin + j * strides[1] + m * dilations[1]] += sums
    rows, columns = (slice(margin + crops[a][0], max(full[a] - margin - crops[a][1], 0)) for a in (0, 1))
    return y[:, rows, columns]


def pairs(least, greatest):
    return st.tuples(st.integers(least, greatest), st.integers(least, greatest))


@given(pairs(2, 5), pairs(1, 4), pairs(1, 3), pairs(1, 3), st.tuples(pairs(-2, 2), pairs(-2, 2)), st.integers(1, 3))
def test_transposed_conv(lengths, size, strides, dilations, crops, groups):
    x, weights, bias = normal(2, *lengths, 2 * groups), normal(3 * groups, *size, 2), normal(3 * groups)
    expected = scatter(x, weights, strides, dilations, crops) + bias
    assume(expected.size)
    assert_close(run(lambda b, x: windows.transposed_conv(b, x, weights, bias, strides, dilations, crops), x), expected)


def test_quantized_transposed_conv_keeps_each_channels_scale():
    x, weights = (normal(1, 4, 4, 2) * 30).astype(np.int8), (normal(3, 3, 3, 2) * 30).astype(np.int8)
    scales, crops = (0.001, 0.002, 0.004), [(0, 1), (0, 1)]
    constant = Value.constant(weights, quant=Quantization(scales, (0, 0, 0), 0))
    quant = Quantization.per_tensor(1.0, 5)
    actual = run(lambda b, x: windows.transposed_conv(b, x, constant, None, (2, 2), None, crops), x, quant)
    expected = scatter(x - 5.0, weights, (2, 2), (1, 1), crops) * scales + 5
    assert np.abs(actual - expected).max() < 0.6


def test_causal_conv_of_a_sequence():
    x, weights = normal(1, 9, 1), normal(1, 3, 1)
    actual = run(lambda b, x: windows.conv(b, x, weights, padding="causal"), x)
    assert_close(actual.ravel(), np.convolve(x.ravel(), weights.ravel()[::-1])[:9])


@given(basic_indices((3, 4, 5), allow_newaxis=True))
def test_index(key):
    x, key = normal(3, 4, 5), key if isinstance(key, tuple) else (key,)
    assume(x[key].size)
    assert_close(run(lambda b, x: shapes.index(b, x, key), x), x[key])


@pytest.mark.parametrize(
    ("lower", "reference"),
    [
        (lambda b, x: shapes.tile(b, x, (2, 1, 3, 2)), lambda x: np.tile(x, (2, 1, 3, 2))),
        (lambda b, x: shapes.repeat(b, x, -2, 3), lambda x: np.repeat(x, 3, -2)),
        (lambda b, x: shapes.split(b, x, 2, [1, -1, 2])[1], lambda x: x[:, :, 1:4]),
        (lambda b, x: shapes.stack(b, shapes.unstack(b, x, 1), -1), lambda x: np.moveaxis(x, 1, -1)),
        (lambda b, x: shapes.depth_to_space(b, shapes.space_to_depth(b, x, (2, 3)), (2, 3)), lambda x: x),
        (lambda b, x: reductions.reduce(b, x, "max", [-1, 1]), lambda x: x.max((1, 3))),
        (lambda b, x: reductions.softmax(b, x, [0, 2]), lambda x: np.exp(x) / np.exp(x).sum((0, 2), keepdims=True)),
    ],
)
def test_like_numpy(lower, reference):
    assert_close(run(lower, normal(2, 4, 6, 3)), reference(normal(2, 4, 6, 3)))


@pytest.mark.parametrize(("left", "right"), list(product([(4,), (3, 4), (2, 3, 4)], [(4,), (4, 5), (1, 1, 4, 5)])))
def test_matmul_with_either_side_constant(left, right):
    a, c = normal(*left), normal(*right, seed=1)
    assert_close(run(lambda b, x: linear.matmul(b, x, Value.constant(c)), a), a @ c)
    assert_close(run(lambda b, x: linear.matmul(b, Value.constant(a), x), c), a @ c)


def test_reversed_lstm_with_peepholes_clip_and_projection():
    x, kernel, weights, peepholes, projection = (
        normal(5, 2, 3),
        normal(16, 3),
        normal(16, 2),
        normal(3, 4),
        normal(2, 4),
    )
    output, state, expected = np.zeros((2, 2)), np.zeros((2, 4)), []
    for step in x[::-1]:
        i, f, g, o = np.split(step @ kernel.T + output @ weights.T, 4, 1)
        state = state / (1 + np.exp(-f - state * peepholes[1])) + np.tanh(g) / (1 + np.exp(-i - state * peepholes[0]))
        state = state.clip(-0.5, 0.5)
        output = (np.tanh(state) / (1 + np.exp(-o - state * peepholes[2]))) @ projection.T
        expected.insert(0, output)
    cell = recurrent.LstmCell(kernel, weights, peepholes=peepholes, cell_clip=0.5, projection=projection)
    assert_close(run(lambda b, x: recurrent.run(b, cell, x, reverse=True)[0], x), np.array(expected))


def test_a_huge_stride_is_refused_before_allocating():
    with pytest.raises(ModelError, match="limit"):
        run(lambda b, x: windows.transposed_conv(b, x, normal(1, 1, 1, 1), None, (10**6, 10**6)), normal(1, 2, 2, 1))

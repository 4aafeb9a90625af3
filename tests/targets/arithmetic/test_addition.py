import numpy as np
import pytest

from tests import strategies
from tinycc.compiler.builder import Builder
from tinycc.compiler.interpreter import evaluate
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.targets.arithmetic.addition import affine_form, product_form

A, B = np.arange(-128, 128)[:, None], np.arange(-128, 128)


def nodes(function, count=60):
    random = np.random.default_rng(0)
    return [
        strategies.layer(random, strategies.add_binary, (256, 256), function=function).nodes[0] for _ in range(count)
    ]


def with_scales(function, *scales):
    builder = Builder()
    a, b, result = map(Quantization.per_tensor, scales, (-3, 7, 11))
    operands = (builder.input("x", TensorType((256, 256), DType.INT8, quant)) for quant in (a, b))
    return builder.finish(builder.apply(Elementwise(function), *operands, quant=result)).nodes[0]


def assert_affine_is_exact(node, form):
    totals = A * form.a_factor + B * form.b_factor + form.offset
    assert np.abs(totals).max() < 2**31
    assert np.array_equal(np.clip(totals >> form.shift, *form.bounds), evaluate(node, [A, B])[0])


@pytest.mark.parametrize("function", ["add", "sub"])
def test_sums_have_an_exact_affine_form(function):
    for node in nodes(function):
        assert_affine_is_exact(node, affine_form(node))


@pytest.mark.parametrize("scales", [(0.1, 0.1, 0.1), (0.1, 0.1, 0.2), (0.25, 0.125, 0.5), (1e-4, 1, 1)])
def test_sums_with_many_ties_have_one_too(scales):
    node = with_scales("add", *scales)
    assert_affine_is_exact(node, affine_form(node))


def test_factors_fit_the_width_asked_for():
    node = with_scales("add", 0.1, 0.1, 0.1)
    form = affine_form(node, factor_bits=16)
    assert max(form.a_factor, form.b_factor) < 2**15
    assert_affine_is_exact(node, form)


def test_products_have_an_exact_form():
    for node in nodes("mul"):
        form = product_form(node)
        p = (A - form.a_zero) * (B - form.b_zero)
        results = (p * form.factor + np.where(p < 0, form.negative_offset, form.offset)) >> form.shift
        assert np.array_equal(np.clip(results, *form.bounds), evaluate(node, [A, B])[0])


def test_other_nodes_and_extreme_scales_have_none():
    assert affine_form(with_scales("mul", 0.1, 0.1, 1)) is None
    assert affine_form(with_scales("add", 1, 1, 1e-5)) is None
    assert product_form(with_scales("mul", 1, 1, 1)) is None

"""Integer arithmetic on types that TFLM does not have, and so cannot vouch for."""

import numpy as np
import pytest

from tests.frontends.tflite.layers import RandomModel
from tests.support import assert_matches
from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import dequantize, quantize
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import Elementwise, Pad, Softmax
from tinycc.compiler.operators.functions import FUNCTIONS
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.data.samples import random_samples
from tinycc.errors import ModelError


@pytest.mark.parametrize("function", ["add", "sub", "mul", "prelu", "squared_difference"])
def test_int16_with_a_zero_point_does_not_overflow(function):
    builder, type = Builder(), TensorType((500,), DType.INT16, Quantization.per_tensor(1e-4, 30_000))
    operands = [builder.input(name, type) for name in "ab"]
    result = builder.apply(Elementwise(function), *operands, quant=Quantization.per_tensor(2e-3))
    (sample,) = random_samples(operands, 1)
    (got,) = Interpreter(builder.finish(result)).run(sample)
    expected = quantize(FUNCTIONS[function].compute(np, *(dequantize(x, type) for x in sample)), result.type)
    assert np.abs(got.astype(int) - expected).max() <= 1


def test_int16_softmax_of_a_masked_row_gives_the_masked_nothing():
    """An attention mask of -1e38 is calibrated to a scale at which TFLM's multiplier overflows."""
    builder = Builder()
    x = builder.input("x", TensorType((4,), DType.INT16, Quantization.per_tensor(7e33)))
    graph = builder.finish(builder.apply(Softmax(), x, quant=Quantization.per_tensor(2**-15)))
    (got,) = Interpreter(graph).run([np.int16([0, -32768, 0, -1])])
    np.testing.assert_allclose(got * 2**-15, [0.5, 0, 0.5, 0], atol=1e-3)
    assert_matches(graph)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_multiplier_too_large_for_tflm_means_the_same_in_c(dtype, load):
    model = RandomModel(dtype)
    x, y = model.x(1, 2, 6, 6), model.x(1, 2, 6, 6)
    for scale in (1e-13, 1e-30):
        result = {"shape": x.shape, "quant": (scale, 0)}
        model.conv(x, model.weights(6, 1, 1, 6, axis=0), **result)
        model.dense(x, model.weights(6, 6), keep_num_dims=True, **result)
        model.op("MEAN", x, [2], shape=(1, 2, 6), quant=(scale, 0))
        model.op("LEAKY_RELU", x, alpha=0.2, **result)
        for kind in ("ADD", "MUL", "SQUARED_DIFFERENCE", "PRELU", "BATCH_MATMUL"):
            model.op(kind, x, y, **result)
        model.op("QUANTIZE", x, **result)
    assert_matches(load(model))


@pytest.mark.parametrize("fill", [128, 0.5, float("nan")])
def test_fill_that_the_elements_cannot_hold_is_refused(fill):
    builder = Builder()
    with pytest.raises(ModelError, match="cannot hold"):
        builder.apply(Pad(((1, 1),), fill), builder.input("x", TensorType((4,), DType.INT8)))

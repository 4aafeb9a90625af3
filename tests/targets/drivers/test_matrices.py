import pytest

from tests.codegen.plain.cases import single
from tests.support import assert_kernels_match
from tinycc.compiler.operators import MatMul
from tinycc.compiler.types import DType, TensorType

SHAPES = [
    ((1, 1), (1, 1)),
    ((2, 7, 5), (2, 5, 11)),
    ((3, 1, 9), (9, 4)),
    ((13, 16), (2, 1, 16, 17)),
    ((5, 700), (700, 3)),
    ((4, 3), (3, 1100)),
]
"""The last two put rows beyond the reach of a load's or a store's offset."""


def products(shapes):
    return [single(MatMul(), *(TensorType(shape, DType.FLOAT32) for shape in pair)) for pair in shapes]


@pytest.mark.parametrize("target", ["cortex-m7", "esp32"])
def test_tuned_products_match_the_interpreter(target):
    assert len(assert_kernels_match(products(SHAPES), target)) > 3


def test_batches_that_broadcast_both_ways_are_left_to_plain_c():
    assert not assert_kernels_match(products([((2, 1, 4, 4), (1, 3, 4, 4))]), "esp32")

import numpy as np
import pytest
from hypothesis import given

from tests.strategies import generators, pick
from tinycc.targets.arithmetic.sparse import Blocks, ValueCoding, pack_bits


@given(generators)
def test_entries_decode_to_the_matrix(random):
    block, bits, multiple = pick(random, (1, 1), (1, 4), (2, 2)), pick(random, 2, 4, 8), pick(random, 1, 2, 8)
    grid = (int(random.integers(1, 6)), pick(random, 1, 7, 600))
    kept = np.kron(random.random(grid) < pick(random, 0, 0.005, 0.2, 1), np.ones(block, np.int8))
    matrix = random.integers(-128, 128, kept.shape).astype(np.int8) * kept
    entries, decoded = Blocks(matrix, block).entries(bits, multiple), np.zeros((*grid, *block), np.int8)
    assert entries.deltas.max(initial=0) < 1 << bits
    assert not (entries.counts % multiple).any()
    for row, end in enumerate(np.cumsum(entries.counts)):
        run = slice(end - entries.counts[row], end)
        np.add.at(decoded[row], np.cumsum(entries.deltas[run], dtype=int), entries.values[run])
    assert np.array_equal(decoded.swapaxes(1, 2).reshape(matrix.shape), matrix)


def test_bits_are_packed_lowest_first_and_each_row_starts_a_byte():
    assert pack_bits(np.array([[1, -1, 2], [7, 0, -8]]), 4).tolist() == [[0xF1, 0x02], [0x07, 0x08]]
    assert pack_bits(np.array([5, 3, 6]), 3).tolist() == [0b10_011_101, 1]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.arange(-8, 8, dtype=np.int8), [(4, False)]),
        (np.array([-7, 0, 7], np.int8), [(4, False), (2, True)]),
        (np.arange(-120, 120, 8, dtype=np.int8), [(5, True)]),
        (np.arange(-127, 127, dtype=np.int8), []),
        (np.arange(200, dtype=np.float32), [(8, True)]),
        (np.arange(300, dtype=np.float32), []),
    ],
)
def test_only_narrower_codings_are_offered(values, expected):
    assert [(coding.bits, coding.codebook is not None) for coding in ValueCoding.choices(values)] == expected


@pytest.mark.parametrize("with_zero", [False, True])
def test_a_codebook_holds_each_of_a_few_float16_weights_among_signed_zeros(with_zero):
    random = np.random.default_rng(0)
    for _ in range(100):
        weights = (random.normal(0, 0.1, 5000) * (random.random(5000) > 0.99)).astype(np.float16)
        (coding,) = ValueCoding.choices(weights, with_zero)
        assert np.array_equal(coding.codebook[coding.codes(weights)], weights)

"""The form for chips with no high multiply, held to TFLM's rule as the other forms are."""

from dataclasses import replace

import numpy as np

from tests.targets.arithmetic.test_requantization import LAYERS, random_sums, thresholds_by_bisection, word
from tinycc.compiler.fixed_point import Multiplier
from tinycc.targets.arithmetic.requantization.pieces import in_pieces


def in_32_bits(found, points):
    value, fraction = np.clip(word(points - found.start), 0, found.limit), 0
    *low, top = found.pieces
    for piece in low:
        fraction = (fraction + value * piece) % 2**32 >> found.bits
    total = word(value * top + fraction + found.offset)
    total = word(total + np.where(total >= 0, found.step, 0))
    return ((total >> found.shift) + found.late_offset).astype(np.int8)


def test_pieces_are_exact_at_every_threshold_and_beside_it():
    counts = []
    for seed in range(3 * LAYERS):
        sums = random_sums(seed, False)
        if seed % 11 == 0:
            sums = replace(sums, multipliers=Multiplier(*(field[:1].repeat(4) for field in sums.multipliers)))
        found = in_pieces(sums)
        assert bool(found) == (sums.thresholds is not None), seed
        if found:
            counts.append(found.count)
            edges = np.concatenate([thresholds_by_bisection(sums), [sums.least, sums.greatest]])
            points = np.clip(np.concatenate([edges - 1, edges, edges + 1]), sums.least, sums.greatest)
            assert np.array_equal(in_32_bits(found, points), sums.outputs(points)), seed
    assert counts.count(2) > counts.count(3) > 0

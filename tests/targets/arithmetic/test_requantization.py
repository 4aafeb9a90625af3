"""Each form is run as a chip would run it, and held to TFLM's rule at every threshold and one either side."""

from dataclasses import replace

import numpy as np
import pytest

from tinycc.compiler.fixed_point import Multiplier
from tinycc.targets.arithmetic.requantization import (
    Digits,
    FixedScale,
    Line,
    NarrowOneRounding,
    OneRounding,
    OneShift,
    RoundingMultiply,
    Sums,
    solve,
)

FORMS = [
    Line(256),
    Line(384),
    Line(1, 256, one_shift=True),
    Line(256, 256, one_shift=True),
    Line(256, 256, one_shift=True, nudges_negatives=True),
    Line(1, 1, product_shift=0),
    FixedScale(2),
    FixedScale(8),
    OneShift(),
    RoundingMultiply(),
    OneRounding(),
    NarrowOneRounding(),
]
LAYERS = 120


def random_sums(seed, rounds_once):
    """Of a few channels: usual ones, and now and then a tie-prone, a dead or a barely alive one."""
    rng, count = np.random.default_rng(seed), 4
    real = 2.0 ** (rng.uniform(-13, 1 if seed % 7 == 0 else -3) + rng.uniform(-2, 0, count))
    real[0] = 2.0 ** np.round(np.log2(real[0])) if seed % 3 == 0 else real[0]
    reach, bias = rng.integers(1, 1 << rng.integers(8, 22), count), rng.integers(-5000, 5000, count)
    if seed % 5 == 0:
        real[1], reach[1] = 2.0**-25, 3000
        bias[1] = rng.choice([-(1 << 30), 1 << 29, 3 << 24])
    zero_point = 0 if rounds_once else int(rng.choice([-128, rng.integers(-128, 128)]))
    limit = 32767 if rounds_once else 127
    bounds = (zero_point, int(rng.integers(zero_point, limit + 1))) if rng.random() < 0.3 else (-limit - 1, limit)
    missing, origin = (bias, 0) if seed % 2 else (0, bounds[0] if seed % 4 == 0 else 0)
    return Sums(bias - reach, bias + reach, Multiplier.of(real), zero_point, bounds, rounds_once, missing, origin)


def thresholds_by_bisection(sums):
    """[level, channel], from TFLM's rule alone. An int16 output gets 256 of its levels."""
    levels = np.unique(np.linspace(sums.bounds[0], sums.bounds[1], 256).astype(np.int64))[:, None]
    low, high = np.broadcast_arrays(sums.least, sums.greatest + 1 + 0 * levels)
    while (low < high).any():
        middle = (low + high) // 2
        reached = (sums.outputs(middle) >= levels) | (low == high)
        low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)
    return low


def word(x):
    return (x + 2**31) % 2**32 - 2**31


def on_a_chip(found, sums, points):
    value = word((points - sums.missing).astype(object) * found.scale + found.nudge)
    value = value - np.where(value < 0, found.negative_nudge, 0)
    product = value * found.factor + (found.rounds_product << 31) >> found.product_shift
    total = product + found.offset - np.where(value < 0, found.negative_step, 0)
    total = word(total) if found.product_shift else total
    return np.clip((total >> found.shift) + found.late_offset + sums.origin, *sums.bounds)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_a_form_is_exact_at_every_threshold_and_beside_it(form):
    solved = 0
    for seed in range(LAYERS):
        sums = random_sums(seed, form in (OneRounding(), NarrowOneRounding()))
        if getattr(form, "nudges_negatives", False):
            sums = replace(sums, missing=0)
        if found := form.solve(sums):
            solved += 1
            edges = np.concatenate([thresholds_by_bisection(sums), [sums.least, sums.greatest]])
            points = np.clip(np.concatenate([edges - 1, edges, edges + 1]), sums.least, sums.greatest)
            assert np.array_equal(on_a_chip(found, sums, points), sums.outputs(points)), seed
            assert 0 <= found.factor.min() <= found.factor.max() < 1 << 31
    assert solved >= LAYERS / 4


def test_the_thresholds_are_where_tflm_steps():
    checked = [sums for seed in range(LAYERS) if (sums := random_sums(seed, False)).thresholds is not None]
    assert len(checked) > LAYERS / 2
    for sums in checked:
        assert np.array_equal(sums.thresholds.T, thresholds_by_bisection(sums)[1:])


def test_neighbouring_channels_can_share_a_shift():
    multipliers = Multiplier.of(np.array([0.0031, 0.00071, 0.013, 0.0052]))
    sums = Sums(np.full(4, -90000), np.full(4, 90000), multipliers, -128, (-128, 127))
    found, totals = Line(256, shift_tile=2).solve(sums), np.arange(-90000, 90001)[:, None]
    assert found.shift[0] == found.shift[1] != found.shift[2] == found.shift[3]
    outputs = (totals * 256 + found.nudge) * found.factor >> 32 >> found.shift
    np.testing.assert_array_equal(outputs.clip(-128, 127), sums.outputs(totals))


def test_the_first_exact_form_wins():
    def form_for(zero_point):
        sums = Sums(np.array([-9000]), np.array([9000]), Multiplier.of(np.array([1 / 64])), zero_point, (-128, 127))
        return solve(sums, [OneRounding(), Line(1, 256), RoundingMultiply()]).form

    assert form_for(zero_point=-128) == Line(1, 256)
    # Ties go away from zero on both sides, which no straight line does.
    assert form_for(zero_point=0) == RoundingMultiply()


@pytest.mark.parametrize("spare_bits", [0, 3])
def test_digits_are_exact_at_every_threshold_and_beside_it(spare_bits):
    solved = []
    for seed in range(LAYERS):
        sums = random_sums(seed, False)
        sums = replace(sums, missing=(sums.least + sums.greatest) // 2)
        if sums.reach.max() >> 31 or not (line := Digits(spare_bits).solve(sums)):
            continue
        edges = np.concatenate([thresholds_by_bisection(sums), [sums.least, sums.greatest]])
        points = np.clip(np.concatenate([edges - 1, edges, edges + 1]), sums.least, sums.greatest)
        high, low = np.divmod(points - sums.missing, 16)
        total = high * line.factor + (low << 12) * ((line.factor + 2**15) >> 16) + line.offset
        outputs = np.clip((total + line.late_offset - (total < 0) * line.negative_step) >> line.shift, *sums.bounds)
        assert np.array_equal(outputs[:, line.is_solved], sums.outputs(points)[:, line.is_solved]), seed
        assert not (line.negative_step % 2 ** (16 + spare_bits)).any()
        solved += line.is_solved.tolist()
    assert len(solved) > 3 * LAYERS
    assert np.mean(solved) > 0.85

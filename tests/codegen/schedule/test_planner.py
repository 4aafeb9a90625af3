from dataclasses import replace

import pytest
from hypothesis import given

from tests.strategies import generators
from tinycc.codegen.schedule.plan_check import check_plan
from tinycc.codegen.schedule.planner import Buffer, plan


def random_buffers(random):
    buffers = []
    for _ in range(random.integers(1, 40)):
        first = int(random.integers(20))
        buffers.append(Buffer(8 * int(random.integers(1, 99)), first, first + int(random.integers(5)), 4 << first % 2))
        if random.random() < 0.3:
            after = buffers[-1].last + 1
            buffers.append(Buffer(8 * int(random.integers(1, 99)), after, after, 4, (buffers[-1], 8 * (first - 10))))
    return buffers


@given(generators)
def test_live_buffers_never_overlap(random):
    buffers = random_buffers(random)
    result = plan(buffers)
    check_plan(buffers, result)
    assert result.lower_bound <= result.size <= 1.5 * result.lower_bound + 160


@given(generators)
def test_a_chain_reaches_the_lower_bound(random):
    result = plan([Buffer(4 * int(size), time, time + 1) for time, size in enumerate(random.integers(1, 999, 30))])
    assert result.size == result.lower_bound


def test_large_scratch_does_not_strand_a_tensor_that_overwrites_its_input():
    image = Buffer(1728, -1, -1)
    shared = Buffer(5256, 0, 0, tie=(image, -3528))
    features = Buffer(4608, 1, 1, tie=(shared, 0))
    result = plan([image, shared, features, Buffer(7048, 0, 0), Buffer(5600, 1, 1), Buffer(2304, 1, 2)])
    assert result.size == result.lower_bound


@pytest.mark.parametrize(("offset", "complaint"), [(4, "overlap"), (9, "misplaced"), (12, "misplaced")])
def test_the_check_catches_a_bad_plan(offset, complaint):
    a, b = Buffer(8, 0, 1), Buffer(8, 1, 2)
    with pytest.raises(AssertionError, match=complaint):
        check_plan([a, b], replace(plan([a, b]), offsets={a: 0, b: offset}))


def test_the_check_catches_a_broken_tie():
    a = Buffer(8, 0, 0)
    b = Buffer(8, 1, 1, tie=(a, 4))
    with pytest.raises(AssertionError, match="tie"):
        check_plan([a, b], replace(plan([a, b]), offsets={a: 0, b: 0}))

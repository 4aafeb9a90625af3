"""The smallest form of each fault that the fuzzer has found."""

import numpy as np
import pytest

from tests import strategies
from tests.support import assert_matches


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_a_table_of_one_step_builds_without_warnings(random):
    assert_matches(strategies.layer(random, strategies.add_dense, (1, 8)), "cortex-m7", yielding=True)

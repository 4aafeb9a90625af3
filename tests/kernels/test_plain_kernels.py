import numpy as np
import pytest

from tests.kernels.cases import FAMILIES
from tests.support import assert_kernels_match


@pytest.mark.parametrize("family", FAMILIES)
def test_every_kernel_matches_the_interpreter_under_sanitizers(family):
    assert assert_kernels_match(FAMILIES[family](np.random.default_rng(0)))

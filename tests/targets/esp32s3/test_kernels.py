import re

import numpy as np
import pytest

from tests.strategies import network
from tests.support import assert_kernels_match, assert_matches
from tests.targets.esp32s3.layers import FAMILIES, graphs_of
from tinycc.targets.esp32s3.probe import PIE_GUARD


def is_vector(kernel, is_tuned=True):
    return kernel.guard == PIE_GUARD


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_every_kernel_matches_the_interpreter(family):
    count, expected = FAMILIES[family]
    encodings = assert_kernels_match(graphs_of(family, count), "esp32s3", samples=1, keep=is_vector)
    assert [pattern for pattern in expected if not any(re.search(pattern, x) for x in encodings)] == []


@pytest.mark.parametrize("options", [{}, {"optimize": "ram"}, {"cores": 2}], ids=str)
def test_whole_networks_match(options):
    net = assert_matches(network(np.random.default_rng(1), 4, (1, 20, 13, 8)), "esp32s3", samples=1, **options)
    assert any(is_vector(stage.kernel) for stage in net.sources.program.stages)

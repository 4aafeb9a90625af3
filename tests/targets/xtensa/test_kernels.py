import re

import numpy as np
import pytest

from tests.strategies import network
from tests.support import WARNINGS, assert_kernels_match, assert_matches, assert_quantizes_exactly
from tests.targets.xtensa.layers import FAMILIES, graphs_of


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_every_kernel_matches_the_interpreter(family):
    count, expected = FAMILIES[family]
    encodings = assert_kernels_match(graphs_of(family, count), "esp32", samples=1, halves=True)
    assert [pattern for pattern in expected if not any(re.search(pattern, x) for x in encodings)] == []


def test_quantizing_is_exact_at_every_edge():
    assert_quantizes_exactly("esp32", "quantize in a zero-overhead loop")


@pytest.mark.parametrize("level", ["-O0", "-Os"])
def test_kernels_build_and_run_at_other_levels(level):
    graphs = [graph for family in FAMILIES for graph in graphs_of(family, 1, seed=1)]
    assert assert_kernels_match(graphs, "esp32", samples=1, extremes=False, flags=(*WARNINGS, level))


@pytest.mark.parametrize("optimize", ["speed", "ram"])
@pytest.mark.parametrize("seed", range(2))
def test_whole_networks_match(seed, optimize):
    net = assert_matches(network(np.random.default_rng(seed), 4, (1, 20, 13, 8)), "esp32", samples=1, optimize=optimize)
    assert any(len(stage.alternatives) > 1 for stage in net.sources.program.stages)

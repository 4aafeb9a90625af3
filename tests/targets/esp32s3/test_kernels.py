import re

import numpy as np
import pytest

from tests.strategies import network
from tests.support import assert_kernels_match, assert_matches
from tests.targets.esp32s3.layers import FAMILIES, graphs_of
from tests.targets.esp32s3.routines import run_routines
from tinycc.targets.esp32s3.guard import PIE_GUARD


def is_vector(kernel, is_tuned=True):
    return kernel.guard == PIE_GUARD


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_every_kernel_matches_the_interpreter(family):
    count, expected = FAMILIES[family]
    encodings = assert_kernels_match(graphs_of(family, count), "esp32s3", samples=1, keep=is_vector, halves=True)
    assert [pattern for pattern in expected if not any(re.search(pattern, x) for x in encodings)] == []


@pytest.mark.parametrize("options", [{}, {"optimize": "ram"}, {"cores": 2}], ids=str)
def test_whole_networks_match(options):
    net = assert_matches(network(np.random.default_rng(1), 4, (1, 20, 13, 8)), "esp32s3", samples=1, **options)
    assert any(is_vector(stage.kernel) for stage in net.sources.program.stages)


def test_moves_by_vectors_may_overlap_either_way(tmp_path):
    (mover,) = PIE_GUARD.mover().callees
    cases = [(to, start, size) for to in (0, 32, 48, 64, 128) for start in (32, 48) for size in (0, 16, 32, 80)]
    calls = "".join(f"try({to}, {start}, {size});" for to, start, size in cases)
    main = f"""void move(void *, const void *, const void *);
    static void try(int to, int start, int size) {{
        _Alignas(16) static uint8_t data[256];
        for (int i = 0; i < 256; i++) data[i] = (uint8_t)i;
        move(data + to, data + start, data + start + size);
        board_write(data, 256);
    }}
    int main(void) {{ {calls} return 0; }}"""
    moved = run_routines(tmp_path, {"move": mover.lines("move")}, main).reshape(-1, 256)
    for (to, start, size), data in zip(cases, moved.tolist(), strict=True):
        assert data == [*range(to), *range(start, start + size), *range(to + size, 256)]

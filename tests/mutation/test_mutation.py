"""A seeded slice of `python -m tests.mutation`."""

from collections import Counter

import pytest

from tests.mutation.trial import KINDS, assert_runs_soundly, can_run, use_mutant

SEEDS, MOST_RUN = 200, 3


@pytest.mark.parametrize("kind", KINDS)
def test_damaged_files_compile_or_are_refused(kind):
    outcomes, runnable = Counter(), []
    for seed in range(SEEDS):
        outcome, net = use_mutant(kind, seed)
        outcomes[outcome] += 1
        runnable += [net] if can_run(net) else []
    assert outcomes["refused"] and outcomes["accepted"]
    for net in runnable[:MOST_RUN]:
        assert_runs_soundly(net)

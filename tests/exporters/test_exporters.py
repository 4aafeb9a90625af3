"""A seeded slice of `python -m tests.exporters converter`."""

import pytest

from tests.exporters.campaign import run_campaign


def test_the_converters_files_run_as_their_runtime_does():
    pytest.importorskip("tensorflow")
    failures = {}
    outcomes = run_campaign("converter", range(4), failures.__setitem__)
    assert failures == {}
    assert not any("no runtime" in name for name in outcomes)
    assert {name.partition(" against")[0] for name in outcomes} == {"float", "int8", "int16x8", "dynamic range"}

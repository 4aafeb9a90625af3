"""A seeded slice of what `python -m tests.fuzz` runs."""

import pytest

from tests.fuzz.campaign import Campaign


@pytest.mark.parametrize(("target", "count"), [("host", 72), ("cortex-m7", 12), ("cortex-m4", 12), ("esp32", 12)])
def test_random_networks_agree(target, count):
    failures = {}
    campaign = Campaign(target, failures.__setitem__)
    campaign.run(range(count))
    assert failures == {}
    assert campaign.checks["code"] == campaign.checks["passes"] == count

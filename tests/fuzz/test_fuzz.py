"""A seeded slice of what `python -m tests.fuzz` runs."""

from dataclasses import replace

import pytest

from tests import strategies
from tests.fuzz import case
from tests.fuzz.campaign import Campaign
from tinycc.codegen.plain import plain_kernels


@pytest.mark.parametrize(
    ("target", "count"),
    [
        ("host", 72),
        ("cortex-m7", 12),
        ("cortex-m4", 12),
        ("cortex-m55", 12),
        ("esp32", 12),
        ("cortex-m0plus", 8),
        ("esp32c3", 8),
    ],
)
def test_random_networks_agree(target, count):
    failures = {}
    campaign = Campaign(target, failures.__setitem__)
    campaign.run(range(count))
    assert failures == {}
    assert campaign.checks["code"] == campaign.checks["passes"] == count


@pytest.mark.parametrize(("damage", "symptom"), [("y", "is off by"), ("x0", "status 10")])
def test_it_sees_a_wrong_result_and_a_stray_write(monkeypatch, damage, symptom):
    def damaged(kernel):
        code = kernel.generate()
        return replace(kernel, generate=lambda: replace(code, body=f"{code.body}\n*(char *){damage} ^= 1;"))

    monkeypatch.setattr(case, "plain_kernels", lambda node: list(map(damaged, plain_kernels(node))))
    monkeypatch.setattr(case, "network", lambda random, **_: strategies.layer(random, strategies.add_conv))
    failures = {}
    Campaign("host", failures.__setitem__).run([1])
    assert symptom in failures[1]

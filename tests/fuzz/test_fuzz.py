"""A seeded slice of what `python -m tests.fuzz` runs."""

from dataclasses import replace

import pytest

from tests import strategies
from tests.fuzz import case
from tests.fuzz.campaign import BATCH, Campaign
from tests.fuzz.options import COUNTED
from tinycc.codegen.plain import plain_kernels
from tinycc.kernel.build import assign, block
from tinycc.kernel.types import UINT8


@pytest.mark.parametrize(
    ("target", "turn", "count"),
    [
        ("host", 0, 60),
        ("cortex-m7", 3, 12),
        ("cortex-m4", 7, 12),
        ("cortex-m55", 9, 12),
        ("esp32", 1, 12),
        ("cortex-m0plus", 6, 8),
        ("esp32c3", 2, 8),
    ],
)
def test_random_networks_agree(target, turn, count):
    failures = {}
    campaign = Campaign(target, failures.__setitem__)
    campaign.run(range(turn * BATCH, turn * BATCH + count))
    assert failures == {}
    assert campaign.checks["code"] == campaign.checks["passes"] == sum(campaign.builds.values()) == count
    if target == "host":
        assert len(campaign.options) == len(COUNTED) + 4 and campaign.checks["races"] and campaign.checks["update"]


def test_it_sees_a_race(monkeypatch):
    """Counters that order nothing make one, however the threads happen to be scheduled."""
    monkeypatch.setattr("tests.fuzz.builds.WARNINGS", ("-U__ATOMIC_SEQ_CST", "-D__ATOMIC_SEQ_CST=__ATOMIC_RELAXED"))
    monkeypatch.setattr(case, "network", lambda random, **_: strategies.network(random, 4, shape=(1, 20, 12, 8)))
    monkeypatch.setattr(case, "draw_options", lambda *_: {"cores": 2, "updatable": False})
    failures = []
    Campaign("host", lambda seed, text: failures.append(text)).run([1])
    assert "data race" in failures[-1]


@pytest.mark.parametrize(("damage", "symptom"), [("y", "is off by"), ("x0", "status 10")])
def test_it_sees_a_wrong_result_and_a_stray_write(monkeypatch, damage, symptom):
    def damaged(kernel):
        code = kernel.generate()
        byte = next(x for x in code.parameters if x.name == damage).cast(UINT8.pointer(writable=True))[0]
        return replace(kernel, generate=lambda: replace(code, body=block(code.body, assign(byte, byte ^ 1))))

    monkeypatch.setattr(case, "plain_kernels", lambda node: list(map(damaged, plain_kernels(node))))
    monkeypatch.setattr(case, "network", lambda random, **_: strategies.layer(random, strategies.add_conv))
    monkeypatch.setattr(case, "draw_options", lambda *_: {"updatable": False})
    failures = {}
    Campaign("host", failures.__setitem__).run([1])
    assert symptom in failures[1]

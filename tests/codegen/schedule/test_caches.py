"""The formulas against a cache that is simulated line by line."""

import random

import pytest

from tinycc.codegen.schedule.caches import missed_share
from tinycc.targets.chip import Cache

LINES, PASSES = 256, 12


def simulated_share(cache, lines, streamed=0):
    """Of all passes but the first two. Lines of one byte keep it short."""
    sets, chance, misses = [[] for _ in range(cache.bytes // cache.ways)], random.Random(0), 0
    for number in range(PASSES):
        fresh = range((number + 1) * 10**6, (number + 1) * 10**6 + streamed)
        for line in [*lines, *fresh]:
            held = sets[line % len(sets)]
            if line in held:
                held.remove(line)
            else:
                misses += number >= 2 and line not in fresh
                if len(held) == cache.ways:
                    del held[chance.randrange(cache.ways) if cache.evicts_at_random else 0]
            held.append(line)
    return misses / (PASSES - 2) / len(lines)


@pytest.mark.parametrize("ways", [2, 8])
@pytest.mark.parametrize(("weights", "code"), [(100, 20), (200, 40), (250, 0), (270, 0), (240, 60), (500, 30)])
def test_evicting_the_oldest_wherever_the_code_lies(ways, weights, code):
    cache = Cache(LINES, 1, ways)
    starts = range(1024, 1024 + LINES // ways, 4)
    shares = [simulated_share(cache, [*range(weights), *range(start, start + code)]) for start in starts]
    assert missed_share(cache, weights, code) == pytest.approx(sum(shares) / len(shares), abs=0.03)


@pytest.mark.parametrize(("footprint", "streamed"), [(128, 0), (128, 64), (200, 30), (384, 0), (700, 0)])
def test_evicting_at_random(footprint, streamed):
    cache = Cache(LINES, 1, 4, evicts_at_random=True)
    simulated = simulated_share(cache, range(footprint), streamed)
    assert missed_share(cache, footprint, streamed=streamed) == pytest.approx(simulated, abs=0.1)

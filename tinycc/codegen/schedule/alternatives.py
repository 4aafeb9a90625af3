"""Finds the kernels that stand in for a tuned one in builds that cannot run it."""

from collections.abc import Sequence

from tinycc.kernel.contract import Kernel

Alternatives = tuple[Kernel, ...]
"""A layer's kernels, best first and plain C last. A build takes the first whose guards hold."""

WEIGHT_SLACK, WEIGHT_SLACK_BYTES = 1.1, 512
"""A stand-in's weights may be so much larger, for speed, before a smaller format is preferred."""


def alternatives(kernel: Kernel, tuned: Sequence[Kernel], plain: Sequence[Kernel], rows: int) -> Alternatives | None:
    """`kernel`, a slower one for each other guard, then plain C. None if plain C cannot take the same bands."""
    if not (last := _stand_in(kernel, plain, rows)):
        return None
    # With no guard of its own, a kernel builds wherever any tuned one does.
    guards = dict.fromkeys(x.guard for x in tuned if kernel.guard and x.guard != kernel.guard)
    found = (_stand_in(kernel, [x for x in tuned if x.guard == guard], rows) for guard in guards)
    between = [x for x in found if x and (not x.guard or x.cost(rows) > kernel.cost(rows))]
    between.sort(key=lambda x: (not x.guard, x.cost(rows)))
    return (kernel, *between, last)


def _stand_in(kernel: Kernel, others: Sequence[Kernel], rows: int) -> Kernel | None:
    """The fastest of those that come nearest to its memory: all alternatives share one plan and one flash budget."""

    def excess(other: Kernel) -> tuple[bool, float]:
        scratch = max(other.scratch_bytes - kernel.scratch_bytes, 0)
        weights = max(other.weight_bytes - WEIGHT_SLACK * kernel.weight_bytes - WEIGHT_SLACK_BYTES, 0)
        return kernel.in_place and not other.in_place, scratch + weights

    alike = [other for other in others if bool(other.accumulator_bytes) == bool(kernel.accumulator_bytes)]
    least = min(map(excess, alike), default=None)
    nearest = [other for other in alike if excess(other) == least]
    if len(nearest) == 1:  # Costs are slow to find.
        return nearest[0]
    return min(nearest, key=lambda other: other.cost(rows), default=None)

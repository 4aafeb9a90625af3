"""The builds that one output folder can give, by which of its guards hold, and the kernels that each one takes."""

from collections.abc import Collection, Iterator
from itertools import combinations, product

from tinycc.codegen.schedule.program import Program, Stage, Steps
from tinycc.kernel.contract import Kernel
from tinycc.kernel.guards import Guard

Build = frozenset[Guard]
"""The guards that hold. With none, every layer is plain C."""


class Builds:
    def __init__(self, program: Program) -> None:
        self._isa = program.isa
        stages = [*_all_stages(program), *(_all_stages(program.hop) if program.hop else ())]
        needed = (guard for stage in stages for needs in self._needs(stage) for guard in needs)
        self.guards = list(dict.fromkeys(needed))
        """Those that some layer needs, the instruction set's own first."""

        base, extras = self.guards[:1], self.guards[1:]
        tuned = (frozenset([*base, *x]) for count in range(len(extras), -1, -1) for x in combinations(extras, count))
        self.all: list[Build] = list(dict.fromkeys([*tuned, frozenset()]))
        """The one for the target first, and plain C last."""

    @property
    def best(self) -> Build:
        return self.all[0]

    def choices(self, stage: Stage) -> list[tuple[Kernel, list[Build]]]:
        """Each of a layer's kernels that some build takes, with those builds."""
        choices, left = [], self.all
        for kernel, needs in zip(stage.alternatives, self._needs(stage), strict=True):
            if taking := [build for build in left if build.issuperset(needs)]:
                choices.append((kernel, taking))
                left = [build for build in left if build not in taking]
        return choices

    def condition(self, builds: Collection[Build], prefix: str) -> str:
        """For an `#if` that holds in just these builds, or "" for all of them. `prefix` starts each macro."""
        terms, uncovered = [], set(builds)
        # Each guard holds, fails or does not matter. Trying the shortest terms first keeps the condition short.
        for term in sorted(product((None, True, False), repeat=len(self.guards)), key=lambda x: -x.count(None)):
            tests = [(guard, holds) for guard, holds in zip(self.guards, term, strict=True) if holds is not None]
            covered = {build for build in self.all if all((guard in build) == holds for guard, holds in tests)}
            if covered & uncovered and covered.issubset(builds):
                terms.append(" && ".join(f"{'' if holds else '!'}{prefix}_{guard.macro}" for guard, holds in tests))
                uncovered -= covered
        return " || ".join(f"({term})" if "&&" in term and len(terms) > 1 else term for term in terms)

    def _needs(self, stage: Stage) -> Iterator[list[Guard]]:
        """For each of the layer's alternatives."""
        erratum = self._isa.erratum
        is_exposed = any(place and place.slow for place in [*stage.operands, *stage.results])
        for kernel in stage.alternatives[:-1]:
            guards = self._isa.guard, kernel.guard, erratum.guard if erratum and is_exposed else None
            yield [guard for guard in guards if guard]
        yield []


def _all_stages(program: Steps) -> Iterator[Stage]:
    for stage in program.stages:
        yield stage
        if body := stage.body:
            yield from _all_stages(body)

"""Runs seeds in batches, and keeps the score."""

import tempfile
import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path

from tests.fuzz.builds import Build
from tests.fuzz.case import Case
from tests.fuzz.options import options_in_effect
from tests.fuzz.toolchain import SharedToolchain
from tests.fuzz.worker import one_tflite_worker
from tinycc.errors import ToolError
from tinycc.targets.host import HostToolchain
from tinycc.targets.registry import find_target
from tinycc.validation.harness import Firmware, Mode

BATCH = 20
REFERENCES_EVERY = 3
"""What they say does not depend on the target, so they are asked only on the host, and of these seeds."""


class Campaign:
    """`report(seed, text)` hears of each failure. A `compiler` or an optimization `level` is for every batch."""

    def __init__(self, target, report, compiler=None, level=None, describe=False):
        self.target, self.report, self.describe = find_target(target), report, describe
        self.compiler, self.level = compiler, level
        self.networks, self.failed = 0, set()
        self.checks, self.kernels, self.options, self.builds = Counter(), Counter(), Counter(), Counter()

    def run(self, seeds, progress=lambda campaign: None):
        """A seed's batch, and so its build, does not depend on which others are run."""
        with one_tflite_worker():
            for turn, (*batch,) in groupby(seeds, lambda seed: seed // BATCH):
                self._run_together(batch, build := Build.in_turn(turn, self.target, self.compiler, self.level))
                self.networks += len(batch)
                self.builds[str(build)] += len(batch)
                progress(self)

    def _run_together(self, seeds, build):
        own = self.target.isa.toolchain
        with tempfile.TemporaryDirectory(prefix="tinycc-fuzz-") as folder:
            toolchain = SharedToolchain(own, build, Path(folder))
            target = replace(self.target, isa=replace(self.target.isa, toolchain=toolchain))
            cases = [Case(seed, target, Path(folder)) for seed in seeds]
            for case in cases:
                with self._watching(case):
                    case.compile(build.flags(own))
                    toolchain.members.append((case.net.sources, case.is_traced))
            cases = [case for case in cases if case.seed not in self.failed]
            if len(cases) > 1 and (error := _build_error(toolchain)):
                for half in (cases[::2], cases[1::2]):
                    self._run_together([case.seed for case in half], build)
                if self.failed.isdisjoint(case.seed for case in cases):
                    self._fail(cases[0], f"its batch builds in halves, but not together: {error}")
                return
            for case in cases:
                with self._watching(case):
                    self._check(case)
            if isinstance(own, HostToolchain):
                self._look_for_races([case for case in cases if case.net.sources.program.cores > 1], Path(folder))

    def _look_for_races(self, cases, folder):
        """ThreadSanitizer cannot be combined with the others, and a trace's lock would hide a race from it."""
        own, build, firmwares = self.target.isa.toolchain, Build("gcc", "0"), {}
        toolchain = SharedToolchain(own, build, folder)
        for case in cases:
            firmwares[case] = Firmware(case.net.sources, Mode.RUN, build.flags(own, ["-fsanitize=thread"]), toolchain)
            toolchain.members.append((case.net.sources, False))
        for case, firmware in firmwares.items():
            with self._watching(case):
                firmware.run(case.samples)
                self.checks["races"] += 1

    def _check(self, case):
        self.kernels.update(case.kernels)
        self.options.update(options_in_effect(case.net.sources))
        asks = self.target.name == "host" and case.seed % REFERENCES_EVERY == 0
        for kind, check in chain(case.checks(), case.reference_checks() if asks else ()):
            self.checks[f"{kind} (refused)" if check.skipped else kind] += 1
            if not check.passed:
                self._fail(case, str(check))

    @contextmanager
    def _watching(self, case):
        """Every network is valid, so even a refusal is a failure."""
        try:
            yield
        except Exception:
            self._fail(case, traceback.format_exc(limit=None if self.describe else -2))

    def _fail(self, case, text):
        self.failed.add(case.seed)
        self.report(case.seed, f"{text}\n{case}" if self.describe else text)

    def __str__(self):
        counts = {"checks run": self.checks, "options": self.options, "builds": self.builds}
        lists = (f"{title}: " + ", ".join(f"{x} {n}" for x, n in sorted(of.items())) for title, of in counts.items())
        return "; ".join([f"{self.target.name}: {self.networks} networks, {len(self.failed)} failed", *lists])


def _build_error(toolchain):
    try:
        assert toolchain.program
    except ToolError as error:
        return error
    return None

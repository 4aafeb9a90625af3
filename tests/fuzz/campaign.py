"""Runs seeds in batches, and keeps the score."""

import tempfile
import traceback
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path

from tests.fuzz.case import Case
from tests.fuzz.toolchain import SharedToolchain
from tests.fuzz.worker import one_tflite_worker
from tests.support import ALIGNED_ACCESSES, flags_for
from tinycc.errors import ToolError
from tinycc.targets.registry import find_target

BATCH = 20
REFERENCES_EVERY = 3
"""What they say does not depend on the target, so they are asked only on the host, and of these seeds."""


class Campaign:
    """`report(seed, text)` hears of each failure. `level` is the C compiler's optimization level."""

    def __init__(self, target, report, level=None, describe=False):
        self.target, self.report, self.describe = find_target(target), report, describe
        self.flags = (*flags_for(target), f"-O{level or ('0' if target == 'host' else '2')}")
        self.flags += ALIGNED_ACCESSES if target.startswith("cortex") else ()
        self.networks, self.failed, self.checks, self.kernels = 0, set(), Counter(), Counter()

    def run(self, seeds, progress=lambda campaign: None):
        with one_tflite_worker():
            for start in range(0, len(seeds), BATCH):
                self._run_together(batch := seeds[start : start + BATCH])
                self.networks += len(batch)
                progress(self)

    def _run_together(self, seeds):
        with tempfile.TemporaryDirectory(prefix="tinycc-fuzz-") as folder:
            toolchain = SharedToolchain(self.target.isa.toolchain, Path(folder))
            target = replace(self.target, isa=replace(self.target.isa, toolchain=toolchain))
            cases = [Case(seed, target, Path(folder)) for seed in seeds]
            for case in cases:
                with self._watching(case):
                    case.compile(self.flags)
                    toolchain.members.append((case.net.sources, case.is_traced))
            cases = [case for case in cases if case.seed not in self.failed]
            if len(cases) > 1 and not _builds(toolchain):
                for half in (cases[::2], cases[1::2]):
                    self._run_together([case.seed for case in half])
                return
            for case in cases:
                with self._watching(case):
                    self._check(case)

    def _check(self, case):
        self.kernels.update(case.kernels)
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
        checks = ", ".join(f"{kind} {count}" for kind, count in self.checks.items())
        return f"{self.target.name}: {self.networks} networks, {len(self.failed)} failed; checks run: {checks}"


def _builds(toolchain):
    try:
        return bool(toolchain.program)
    except ToolError:
        return False

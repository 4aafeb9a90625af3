"""Damages valid files and uses each under a cap of 2 GB and 10 s: python -m tests.mutation --count 1000"""

import argparse
import faulthandler
import multiprocessing
import resource
import signal
import sys
import traceback
from collections import Counter
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from importlib import import_module

from tests.mutation.trial import KINDS, TARGETS, assert_runs_soundly, can_run, use_mutant

MOST_BYTES, MOST_SECONDS = 2 << 30, 10


@contextmanager
def _capped():
    """Past the time, the process prints its stack and dies. It is CPU time, so a busy machine changes nothing."""
    usual = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, usual[1]))
    faulthandler.register(signal.SIGPROF, chain=True)
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, usual)


def _outcome(kind, seed, run_every):
    try:
        with _capped():
            outcome, net = use_mutant(kind, seed)
        if not (can_run(net) and seed // len(TARGETS) % run_every == 0):
            return outcome
        assert_runs_soundly(net)
    except Exception:
        print(traceback.format_exc(limit=-3)[-2000:], flush=True)
        return "failed"
    return "accepted and run"


def _campaign(kind, seeds, run_every):
    import_module(f"tests.mutation.{kind}_files")
    outcomes, worker = Counter(), None
    for seed in seeds:
        worker = worker or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            outcome = worker.submit(_outcome, kind, seed, run_every).result()
        except BrokenExecutor:
            outcome, worker = "failed", None
        if outcome == "failed":
            print(f"FAILED: python -m tests.mutation --kinds {kind} --count 1 --seed {seed}", flush=True)
        outcomes[outcome] += 1
    print(f"{kind}: {len(seeds)} files; {', '.join(f'{count} {name}' for name, count in outcomes.items())}", flush=True)
    return outcomes["failed"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--count", type=int, default=1000, help="of each kind")
    parser.add_argument("--seed", type=int, default=0, help="of the first file")
    parser.add_argument("--run-every", type=int, default=1, help="of the seeds whose C is run under sanitizers")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.count)
    return bool(sum(_campaign(kind, seeds, options.run_every) for kind in options.kinds))


if __name__ == "__main__":
    sys.exit(main())

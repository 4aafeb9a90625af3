"""What a writer leaves for each network. It needs only NumPy, so that it runs beside any framework."""

import sys
import traceback
from pathlib import Path

import numpy as np

SAMPLES, CALIBRATION_SAMPLES = 3, 8


def write_records(export):
    """For each path on the command line, which ends in EXPORTER-SEED.npz.

    `export(exporter, seed, stem)` returns the `model` that it wrote, its `scheme`, inputs `x` and the framework's `y`.
    """
    for path in map(Path, sys.argv[1:]):
        path.parent.mkdir(parents=True, exist_ok=True)
        exporter, _, seed = path.stem.rpartition("-")
        np.savez(path, refusal="it crashed")
        try:
            record = export(exporter, int(seed), path.with_suffix(""))
        except Exception:  # Exporters have faults and gaps of their own.
            record = {"refusal": traceback.format_exc()}
        np.savez(path, **record)


def inputs(seed, shape, count):
    """Each with a batch of 1."""
    return np.random.default_rng([seed, count]).normal(0.3, 1, (count, 1, *shape)).astype(np.float32)

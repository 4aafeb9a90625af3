"""Has an exporter write its files in a process of its own, and holds the generated C to each file's runtime."""

import re
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import numpy as np

import tinycc
from tests.fuzz.worker import one_tflite_worker
from tests.support import WARNINGS
from tinycc.data.samples import fit_samples
from tinycc.frontends.importing import ImportOptions
from tinycc.validation.comparison import compare
from tinycc.validation.harness import Firmware, Mode
from tinycc.validation.references.onnx import check_onnxruntime, reference_model
from tinycc.validation.references.tflite import check_tflite
from tinycc.validation.verify import check_generated_code, check_passes

WRITERS = {"converter": "keras_files", **dict.fromkeys(("litert-torch", "torchscript", "dynamo"), "torch_files")}
ROOT = Path(__file__).parents[2]


def run_campaign(exporter, seeds, report, python=sys.executable, target="host", folder=None):
    """Counts the outcomes. `report(seed, text)` hears of each failure."""
    outcomes = Counter()
    with tempfile.TemporaryDirectory(prefix="tinycc-exported-") as temporary, one_tflite_worker():
        records = {seed: Path(folder or temporary).resolve() / f"{exporter}-{seed}.npz" for seed in seeds}
        while missing := [path for path in records.values() if not path.exists()]:
            command = [python, "-m", f"tests.exporters.{WRITERS[exporter]}", *missing]
            result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
            assert missing[0].exists(), f"{python} cannot run {exporter}:\n{result.stderr[-2000:]}"
        for seed, path in records.items():
            record = dict(np.load(path))
            if "refusal" in record:
                outcomes["not exported"] += 1
                continue
            try:
                runtime = _check(path.with_name(str(record["model"])), record, target)
            except tinycc.ModelError as error:
                print(f"seed {seed} is refused: {error}")
                outcomes["refused"] += 1
            except Exception:
                report(seed, f"{record['scheme']}: {traceback.format_exc(limit=-1)}")
                outcomes["failed"] += 1
            else:
                outcomes[f"{record['scheme']} against {runtime}"] += 1
    return outcomes


def _check(file, record, target):
    """Layer by layer against the file's runtime, whose name is returned; a float model also against its framework."""
    net = tinycc.compile(file, target, name="net")
    imported, samples = net._compilation.imported, fit_samples(net.graph.inputs, (record["x"],))
    firmware = Firmware(net.sources, Mode.TRACE, (*WARNINGS, "-O1"))
    if file.suffix == ".tflite":
        reference = check_tflite(file, imported, samples)
    else:
        reference = check_onnxruntime(imported, samples, *reference_model(file, ImportOptions()))
    passes = check_passes(imported, net.graph, samples, net._compilation.simulating_stages)
    for check in (reference, passes, check_generated_code(firmware, samples)):
        assert check.passed, str(check)
    if record["scheme"] == "float":
        got = np.stack([trace.outputs[0] for trace in firmware.trace(samples)])
        mismatch = compare("output", 0, got, record["y"])
        assert not mismatch, f"against the framework, {mismatch}"
    return "no runtime" if reference.skipped else re.search(r"against (\w+)", reference.title)[1]

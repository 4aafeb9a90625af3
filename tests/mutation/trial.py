"""One damaged file, from its seed: it must compile or be refused with a `TinyccError`, and warn of nothing."""

import random
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

from tests.support import flags_for
from tinycc.data.samples import random_samples
from tinycc.errors import TinyccError
from tinycc.targets.registry import CHIPS
from tinycc.validation.harness import Firmware, Mode
from tinycc.validation.verify import check_generated_code

KINDS = ("tflite", "c_array", "onnx", "keras", "ir", "golden", "data")
CHIP_OF_EACH_SET = {chip.instruction_set: name for name, chip in reversed(CHIPS.items())}
TARGETS = ("host", "host", *CHIP_OF_EACH_SET.values())
"""A third are for the host, where they can be run."""
LARGEST_RUN = 1 << 22
"""The cost, and the arena, of a mutant that is worth running under sanitizers."""


def use_mutant(kind, seed):
    """Its outcome, and the compiled model if there is one."""
    attempt = import_module(f"tests.mutation.{kind}_files").attempt
    with tempfile.TemporaryDirectory(prefix="tinycc-mutant-") as folder, warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", ResourceWarning)
        try:
            if net := attempt(Path(folder), TARGETS[seed % len(TARGETS)], random.Random(seed)):
                assert net.files
        except TinyccError:
            return "refused", None
    return "accepted", net


def can_run(net):
    return net and net.target.name == "host" and max(net.sources.program.cost, net.ram_bytes) < LARGEST_RUN


def assert_runs_soundly(net):
    """Under sanitizers, which catch C that leaves its arena, and against the interpreter."""
    firmware = Firmware(net.sources, Mode.TRACE, (*flags_for("host"), "-O0"))
    check = check_generated_code(firmware, random_samples(net.graph.inputs, 1))
    assert check.passed, str(check)

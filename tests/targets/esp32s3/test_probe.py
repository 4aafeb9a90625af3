import re

import numpy as np
import pytest

import tinycc
from tests.small_models import classifier
from tests.support import flags_for
from tests.targets.esp32s3.routines import run_routines
from tinycc.data.samples import random_samples
from tinycc.errors import ToolError
from tinycc.targets.esp32s3.probe import EXPECTED, probe
from tinycc.targets.esp32s3.table import MNEMONICS
from tinycc.targets.xtensa.toolchain import XtensaToolchain
from tinycc.validation.harness import Firmware

WIDE_NOP = "or a1, a1, a1"


def probe_lines(symbol="probe"):
    (routine,) = probe().callees
    return list(routine.lines(symbol))


def mnemonic_of(line):
    found = re.search(r"/\* (\S+)", line)
    return found and found[1]


def outcomes(work, routines):
    """Of each, which is given as lines of assembly for a symbol."""
    named = {f"probe{index}": lines(f"probe{index}") for index, lines in enumerate(routines)}
    calls = "".join(f"void {name}(uint32_t *); {name}(&word); board_write(&word, 4);" for name in named)
    return run_routines(work, named, f"int main(void) {{ uint32_t word; {calls} return 0; }}").view("<u4").tolist()


def test_it_runs_every_instruction_that_kernels_can_use():
    assert set(filter(None, map(mnemonic_of, probe_lines()))) == MNEMONICS


def test_it_notices_any_computation_that_does_nothing(tmp_path):
    def without(place):
        return lambda symbol: [WIDE_NOP if index == place else x for index, x in enumerate(probe_lines(symbol))]

    lines = probe_lines()
    places = [i for i, x in enumerate(lines) if mnemonic_of(x) and not re.search(r"ld|st\.|zero\.q ", x)]
    whole, *damaged = outcomes(tmp_path, [probe_lines, *map(without, places)])
    assert hex(whole) == hex(EXPECTED)
    assert len(damaged) > 40
    assert [lines[place] for place, outcome in zip(places, damaged, strict=True) if outcome == EXPECTED] == []


def test_it_takes_a_few_hundred_cycles():
    (routine,) = probe().callees
    assert routine.cycles({}) < 400


def test_init_refuses_a_chip_that_differs_and_one_macro_then_gives_the_scalar_kernels():
    net = tinycc.compile(classifier(), "esp32s3", name="net")
    samples = random_samples(net.sources.program.network.graph.inputs, 1)
    expected = Firmware(net.sources).run(samples)
    files = net.sources.files
    files["net.c"] = files["net.c"].replace(f"{EXPECTED:#010x}".encode(), f"{EXPECTED ^ 1:#010x}".encode())
    with pytest.raises(ToolError, match="status 4"):
        Firmware(net.sources).run(samples)
    # The ESP32's simulator faults on any vector instruction.
    flags = [*flags_for("esp32s3"), "-DCONFIG_IDF_TARGET_ESP32S3", "-DNET_USE_PIE=0"]
    scalar = Firmware(net.sources, flags=flags, toolchain=XtensaToolchain("esp32")).run(samples)
    assert np.array_equal(scalar[0][0], expected[0][0])

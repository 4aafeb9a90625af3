import re

import numpy as np
import pytest

import tinycc
from tests.small_models import classifier, run, running_sum, with_changed_weight
from tests.support import WARNINGS, flags_for
from tinycc.compiler.types import DType

# The emulated ESP32 has no C library, and clang passes it variable arguments wrongly.
STDIO = """
#include "board.h"
#define printf(...) PRINT(__VA_ARGS__, 0, 0, 0)
#define PRINT(format, first, second, ...) print(format, (size_t)(first), (size_t)(second))
static void print(const char *format, size_t next, size_t last) {
    for (; *format; format++) {
        if (*format != '%') { board_write(format, 1); continue; }
        format += 1 + (format[1] == 'l');
        size_t unit = 1;
        while (next / unit > 9) unit *= 10;
        if (*format == 's') board_write((const char *)next, 4);
        else for (; unit; unit /= 10) board_write(&"0123456789"[next / unit % 10], 1);
        next = last;
    }
}
"""


def run_on_host(net, folder, status=0):
    net.write(folder)
    run(folder, "gcc", "-std=c99", *flags_for("host"), *folder.glob("*.c"), "self_test/main.c", "-o", "program")
    return run(folder, folder / "program", status=status)


@pytest.mark.parametrize(
    ("graph", "options"),
    [
        (classifier(), {"yielding": True}),
        (classifier(DType.FLOAT32), {"stream_input": True}),
        (classifier(), {"ram": 300, "slow_ram": "8K", "weights_section": ".weights"}),
        (running_sum(), {}),
    ],
)
def test_it_passes_with_each_way_of_running(tmp_path, graph, options):
    net = tinycc.compile(graph, name="net", self_test=True, **options)
    assert run_on_host(net, tmp_path).endswith("net: sample 3: no cycle counter\nnet: PASS\n")


@pytest.mark.parametrize("kind", [DType.INT8, DType.FLOAT32])
def test_it_fails_against_the_golden_file_of_other_weights(tmp_path, kind):
    tinycc.golden_record(classifier(kind), tmp_path / "golden")
    changed = with_changed_weight(classifier(kind), "scores")
    printed = run_on_host(tinycc.compile(changed, name="net", self_test_from=tmp_path / "golden"), tmp_path, status=1)
    assert re.search(r"net: sample \d: output0\[0\] is wrong", printed)
    assert printed.endswith("net: FAIL\n")


def test_outputs_that_are_not_finite_are_compared_too(tmp_path):
    tinycc.golden_record(running_sum(), tmp_path / "golden", np.array([np.nan, np.inf, -np.inf, 1]))
    net = tinycc.compile(running_sum(), name="net", self_test_from=tmp_path / "golden")
    assert run_on_host(net, tmp_path).endswith("PASS\n")


@pytest.mark.parametrize("kind", [DType.INT8, DType.FLOAT32])
def test_it_reads_ccount_on_the_emulated_esp32(tmp_path, kind):
    net = tinycc.compile(classifier(kind), "esp32", name="net", self_test=True)
    net.write(tmp_path)
    (tmp_path / "stdio.h").write_text(STDIO)
    toolchain = net.target.isa.toolchain
    firmware = toolchain.build(sorted(tmp_path.rglob("*.c")), ["-O2", *WARNINGS, f"-I{tmp_path}"], tmp_path)
    toolchain.run(firmware, tmp_path, 60)
    printed = (tmp_path / "output.bin").read_text()
    assert re.fullmatch(r"net: kernels: tuned\n(net: sample \d: [1-9]\d* cycles\n){4}net: PASS\n", printed)


def test_it_adds_no_main_and_nothing_writable_to_the_library(tmp_path):
    tinycc.compile(classifier(), name="net", self_test=True, weights_blob=True).write(tmp_path)
    run(tmp_path, "gcc", *WARNINGS, "-c", "net_self_test.c")
    symbols = [line.split()[1:] for line in run(tmp_path, "nm", "--defined-only", "net_self_test.o").splitlines()]
    assert ["T", "net_self_test"] in symbols
    assert all(kind in "TtRr" and name.startswith("net_") for kind, name in symbols)

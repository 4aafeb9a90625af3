import os
import subprocess
import sys

import numpy as np
import pytest

import tinycc
from tests.small_models import classifier
from tests.targets.xtensa.qemu import QemuToolchain
from tinycc.compiler.types import DType
from tinycc.data.samples import random_samples
from tinycc.errors import ToolError
from tinycc.targets.xtensa.toolchain import XtensaToolchain
from tinycc.validation.harness import Firmware

MISS = 288
WIDE_NOP = "xor a9, a9, a9"
VECTOR_LOAD = ".byte 0x24, 0x00, 0x83"  # ee.vld.128.ip q0, a2, 0


def profile(work, text, chip="esp32", mode="profile"):
    toolchain, source = XtensaToolchain(chip, MISS, (64 if chip == "esp32s3" else 32) << 10), work / "main.c"
    source.write_text(f'#include <stdint.h>\n#include "board.h"\n{text}')
    return getattr(toolchain, mode)(toolchain.build([source], ["-O2"], work), work, 60)


def routine(*lines):
    """`int routine(a2, a3)` in assembly, with the second of `lines` on a word boundary."""
    lines = [".text", ".p2align 2", "routine:", "entry a1, 32", WIDE_NOP, WIDE_NOP, *lines, "retw"]
    return '__asm__("{}");\nint routine(const volatile void *, int);\n'.format("\\n".join(lines))


@pytest.mark.parametrize(
    ("chip", "body", "cycles"),
    [
        ("esp32", ["l32i a4, a2, 0", "add a5, a4, a4"], 4),
        ("esp32", ["l32i a4, a2, 0", "nop", "nop", "add a5, a4, a4"], 4),
        ("esp32s3", ["l32i a4, a2, 0", "add a5, a4, a4"], 3),
        ("esp32", ["mulsh a4, a3, a3", "add a5, a4, a4"], 3),
        ("esp32", ["madd.s f0, f1, f2"], 4),
        ("esp32s3", [VECTOR_LOAD, VECTOR_LOAD], 2),
    ],
)
def test_a_loop_takes_its_instructions_and_stalls(tmp_path, chip, body, cycles):
    main = """_Alignas(16) int data[4];
    int main(void) {
        for (int id = -1; id < 2; id++) board_mark(id), routine(data, id == 1 ? 1010 : 10), board_mark(-1);
        return 0;
    }"""
    counts = profile(tmp_path, routine("loop a3, 1f", *body, "1:") + main, chip)
    assert counts[1].instructions - counts[0].instructions == pytest.approx(1000 * len(body), abs=4)
    shorter, longer = (counts[id].cycles - counts[id].memory_cycles for id in (0, 1))
    assert longer - shorter == pytest.approx(1000 * cycles, abs=10)


@pytest.mark.parametrize(("chip", "kb", "misses"), [("esp32", 16, 0), ("esp32", 48, 1536), ("esp32s3", 48, 0)])
def test_constants_are_read_again_once_they_outgrow_the_cache(tmp_path, chip, kb, misses):
    main = f"""const char table[{kb} << 10] = {{1}};
    int main(void) {{
        for (int id = 0; id < 2; id++) board_mark(id), routine(table, {kb} << 5), board_mark(-1);
    }}"""
    counts = profile(tmp_path, routine("loop a3, 1f", "l8ui a4, a2, 0", "addi a2, a2, 32", "1:") + main, chip)
    assert counts[0].misses == pytest.approx(kb << 5, abs=4)
    assert counts[1].misses == pytest.approx(misses, abs=12)
    assert counts[1].memory_cycles == MISS * counts[1].misses


def test_two_cores_work_at_once_and_queue_for_the_flash(tmp_path):
    main = """const char table[2][8 << 10] = {{1}};
    static volatile int done, in_ram[2048];
    static void work(void *from_flash, int core) {
        board_mark(!!from_flash);
        for (int i = 0; i < (from_flash ? 1 : 100); i++) routine(from_flash ? table[core] : (void *)in_ram, 256);
        board_mark(-1);
    }
    int main(void) {
        for (int i = 0; i < 2; i++) board_start_core(work, (void *)i), work((void *)i, 0), board_join_core();
        return 0;
    }"""
    counts = profile(tmp_path, routine("loop a3, 1f", "l8ui a4, a2, 0", "addi a2, a2, 32", "1:") + main)
    assert counts[0].instructions == pytest.approx(2 * counts[0].cycles, rel=0.15)
    assert counts[1].cycles == pytest.approx(2 * 256 * MISS, rel=0.03)


def test_a_run_shows_up_a_core_that_does_not_wait(tmp_path):
    text = """static volatile int sent, spin;
    static void send(void *unused, int core) { sent = 1; }
    int main(void) {
        board_start_core(send, 0);
        while (++spin < 500) {}
        return !sent;
    }"""
    profile(tmp_path, text)
    with pytest.raises(ToolError, match="status 1"):
        profile(tmp_path, text, mode="run")


@pytest.mark.parametrize(
    ("chip", "lines", "argument", "complaint"),
    [
        ("esp32", ["l32i a2, a2, 0"], "data + 1", "an unaligned access"),
        ("esp32s3", [VECTOR_LOAD], "data + 4", "an unaligned vector access"),
        ("esp32", [VECTOR_LOAD], "data", "only the ESP32-S3 has"),
        ("esp32", ["s8i a3, a2, 0"], '"constant"', "a store to code or constants"),
        ("esp32", ["l8ui a2, a2, 0"], "routine", "read only by words"),
        ("esp32", ["l8ui a2, a2, 0"], "0", "no memory"),
        ("esp32", [WIDE_NOP, "loop a3, 1f", WIDE_NOP, "1:"], "0", "spans two words"),
        ("esp32", ["1:", "j 1b"], "0", "deadlock"),
    ],
)
def test_a_fault_names_its_cause_and_function(tmp_path, chip, lines, argument, complaint):
    main = f"_Alignas(16) char data[32]; int main(void) {{ return routine({argument}, 1); }}"
    with pytest.raises(ToolError, match=rf"(?s)CPU fault.*{complaint}.* in routine"):
        profile(tmp_path, routine(*lines) + main, chip, "run")


@pytest.mark.parametrize("kind", [DType.INT8, DType.FLOAT32])
@pytest.mark.parametrize("flags", [("-O2",), ("-Os", "-DNET_TUNED=0")])
def test_qemu_gives_the_same_bits(kind, flags):
    net = tinycc.compile(classifier(kind), "esp32", name="net")
    samples = random_samples(net.graph.inputs, 2)
    ours, theirs = (Firmware(net.sources, flags=flags, toolchain=x).run(samples) for x in (None, QemuToolchain()))
    np.testing.assert_array_equal(ours, theirs)


def test_processes_that_start_together_share_one_build_and_need_no_cache_folder(tmp_path):
    script = "from tinycc.targets.xtensa.simulator import *; print(program(), os.access(program(), os.X_OK))"
    (tmp_path / "file").touch()
    quick = f"from tinycc.targets.xtensa import simulator; simulator.FLAGS = ('-O0',); {script}"
    started = [
        subprocess.Popen(
            [sys.executable, "-c", quick],
            env=os.environ | {"XDG_CACHE_HOME": str(tmp_path / folder)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for folder in ("cache", "cache", "file")
    ]
    first, second, uncached = (process.communicate()[0].split() for process in started)
    assert first == second == [str(*(tmp_path / "cache").glob("*/*/*")), "True"]
    assert uncached[1] == "True"

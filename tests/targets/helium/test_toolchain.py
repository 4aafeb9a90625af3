import shutil

import pytest

from tinycc.targets.cortex_m import profiler
from tinycc.targets.helium import toolchain
from tinycc.targets.registry import find_target

# Each trip is five instructions that take a cycle each, and the loop's end, which takes none.
COUNTED = """
static int data[4];
board_mark(7);
__asm__ volatile("dls lr, %1\\n 1: vldrw.u32 q0, [%0]\\n vmul.i32 q1, q1, q2\\n vpst\\n vstrwt.32 q0, [%0]\\n"
                 "vmul.i32 q3, q3, q2\\n le lr, 1b" :: "r"(data), "r"(1000) : "lr", "q0", "q1", "q3", "memory");
board_mark(-1);
"""


def built(target, work, body):
    tools = find_target(target).isa.toolchain
    (work / "main.c").write_text(f'#include <stdio.h>\n#include "board.h"\nint main(void) {{ {body} return 0; }}')
    return tools, tools.build([work / "main.c"], ["-O2"], work)


@pytest.mark.parametrize("target", ["cortex-m33", "cortex-m55"])
def test_files_newlib_and_megabytes(target, tmp_path):
    body = """static char text[9 << 20]; float x;
        if (!board_read(&x, 4)) return 1;
        board_write(text, sprintf(text, "%.1f", x * 3));"""
    (tmp_path / "input.bin").write_bytes(b"\0\0\0\x3f")
    tools, firmware = built(target, tmp_path, body)
    tools.run(firmware, tmp_path, 30)
    assert (tmp_path / "output.bin").read_bytes() == b"1.5"


@pytest.mark.parametrize(("target", "least", "most"), [("cortex-m55", 5000, 5100), ("cortex-m85", 4000, 7100)])
def test_profile_knows_vectors_and_hardware_loops(tmp_path, target, least, most):
    tools, firmware = built(target, tmp_path, COUNTED)
    count = tools.profile(firmware, tmp_path, 30)[7]
    assert count.instructions == pytest.approx(6000, abs=15)
    assert least <= count.cycles <= most if shutil.which(profiler.ANALYZER) else count.cycles is None


def test_profile_counts_instructions_without_llvm(tmp_path, monkeypatch):
    monkeypatch.setattr(profiler, "ANALYZER", "absent-program")
    monkeypatch.setattr(toolchain, "DISASSEMBLERS", toolchain.DISASSEMBLERS[1:])
    tools, firmware = built("cortex-m55", tmp_path, COUNTED)
    count = tools.profile(firmware, tmp_path, 30)[7]
    assert (count.instructions, count.cycles) == (pytest.approx(6000, abs=15), None)

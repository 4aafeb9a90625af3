import shutil

import pytest

from tinycc.errors import ToolError
from tinycc.targets.cortex_m import CORTEX_M4, CORTEX_M7, profiler

COUNTED = """
for (int i = 0; i < 3; i++) {
    board_mark(7);
    __asm__ volatile(".rept 1000\\n add r0, r0, #1\\n add r1, r1, #1\\n .endr" ::: "r0", "r1");
    board_mark(-1);
}
board_mark(2);
board_mark(-1);
"""


def build(toolchain, work, body, *flags):
    (work / "main.c").write_text(f'#include <stdio.h>\n#include "board.h"\nint main(void) {{ {body} return 0; }}')
    return toolchain.build([work / "main.c"], ["-O2", *flags], work)


@pytest.mark.parametrize("isa", [CORTEX_M7, CORTEX_M4], ids=lambda isa: isa.name)
def test_files_newlib_and_megabytes(isa, tmp_path):
    body = """static char text[9 << 20]; float x;
        if (!board_read(&x, 4) || board_read(text, 1)) return 1;
        board_write(text, sprintf(text, "%.1f", x * 3));"""
    (tmp_path / "input.bin").write_bytes(b"\0\0\0\x3f")
    isa.toolchain.run(build(isa.toolchain, tmp_path, body), tmp_path, 30)
    assert (tmp_path / "output.bin").read_bytes() == b"1.5"


@pytest.mark.parametrize(
    ("body", "message"),
    [("return 3;", "status 3"), ("*(volatile int *)0x20000001 = 0;", "CPU fault"), ("for (;;) {}", "did not finish")],
)
@pytest.mark.parametrize("verb", ["run", "profile"])
def test_failures_are_reported(tmp_path, verb, body, message):
    firmware = build(CORTEX_M7.toolchain, tmp_path, body, "-DBOARD_TRAP_UNALIGNED")
    with pytest.raises(ToolError, match=message):
        getattr(CORTEX_M7.toolchain, verb)(firmware, tmp_path, 0.3 if "for" in body else 30)


@pytest.mark.parametrize(("isa", "cycles"), [(CORTEX_M7, 3000), (CORTEX_M4, 6000)], ids=["m7", "m4"])
def test_profile_totals_each_mark(tmp_path, isa, cycles):
    counts = isa.toolchain.profile(build(isa.toolchain, tmp_path, COUNTED), tmp_path, 30)
    assert counts.keys() == {2, 7}
    assert counts[7].instructions == pytest.approx(6000, abs=15)
    assert counts[7].cycles == (pytest.approx(cycles, rel=0.02) if shutil.which(profiler.ANALYZER) else None)


def test_profile_counts_instructions_without_llvm(tmp_path, monkeypatch):
    monkeypatch.setattr(profiler, "ANALYZER", "absent-program")
    count = CORTEX_M7.toolchain.profile(build(CORTEX_M7.toolchain, tmp_path, COUNTED), tmp_path, 30)[7]
    assert count.instructions >= 6000
    assert count.cycles is None

import pytest

from tinycc.errors import ToolError
from tinycc.targets.registry import find_target

M0_LOOP = (
    ".syntax unified\\n 1: ldr r2, [%1]\\n ldm %1!, {r2, r3}\\n muls r2, r3\\n subs %1, #8\\n subs %0, #1\\n bne 1b"
)
RISCV_LOOP = "1: lw t0, 0(%1)\\n mulh t0, t0, t0\\n addi %0, %0, -1\\n bnez %0, 1b"


def built(target, work, body):
    tools = find_target(target).isa.toolchain
    assert tools.missing() == []
    (work / "main.c").write_text(f'#include <stdio.h>\n#include "board.h"\nint main(void) {{ {body} return 0; }}')
    return tools, tools.build([work / "main.c"], ["-O2"], work)


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m3", "esp32c3", "esp32p4"])
def test_files_the_c_library_and_megabytes(target, tmp_path):
    body = """static char text[9 << 20]; float x;
        if (!board_read(&x, 4)) return 1;
        board_write(text, sprintf(text, "%d", (int)(x * 30)));"""
    (tmp_path / "input.bin").write_bytes(b"\0\0\0\x3f")
    tools, firmware = built(target, tmp_path, body)
    tools.run(firmware, tmp_path, 30)
    assert (tmp_path / "output.bin").read_bytes() == b"15"


@pytest.mark.parametrize(
    ("target", "body"),
    [
        ("cortex-m0plus", "static int words[2]; char *volatile at = (char *)words + 1; *(volatile int *)at = 1;"),
        ("esp32c3", '__asm__ volatile(".word 0x00007053"); /* fadd.s */'),
    ],
)
def test_what_the_chip_cannot_do_is_a_fault(target, body, tmp_path):
    tools, firmware = built(target, tmp_path, body)
    with pytest.raises(ToolError, match="CPU fault"):
        tools.run(firmware, tmp_path, 30)


@pytest.mark.parametrize(
    ("target", "loop", "scratch", "instructions", "cycles"),
    [
        ("cortex-m0plus", M0_LOOP, '"r2", "r3"', 6, 2 + 3 + 1 + 1 + 1 + 2),
        ("cortex-m3", M0_LOOP, '"r2", "r3"', 6, 2 + 3 + 1 + 1 + 1 + 3),
        ("esp32c3", RISCV_LOOP, '"t0"', 4, 2 + 5 + 1 + 3),
        ("rp2350-riscv", RISCV_LOOP, '"t0"', 4, 2 + 1 + 1 + 2),
    ],
)
def test_profile_follows_the_cores_timings(tmp_path, target, loop, scratch, instructions, cycles):
    body = f"""static int data[2]; int trips = 1000, *at = data;
        board_mark(7);
        __asm__ volatile("{loop}" : "+r"(trips), "+r"(at) :: {scratch}, "cc", "memory");
        board_mark(-1);"""
    tools, firmware = built(target, tmp_path, body)
    count = tools.profile(firmware, tmp_path, 30)[7]
    assert (count.instructions, count.cycles) == pytest.approx((1000 * instructions, 1000 * cycles), abs=30)

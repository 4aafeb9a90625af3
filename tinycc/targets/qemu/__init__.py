"""What the chips that run in QEMU share: its command, the firmware's files, and the counting of its trace."""

from pathlib import Path

from tinycc.targets.toolchain import BOARD_HEADERS

FOLDER = Path(__file__).parent
BOARD_FILES: tuple[str | Path, ...] = ("-I", BOARD_HEADERS, "-I", FOLDER, FOLDER / "semihosting.c")
"""For a compiler's command line: all of `board.h`. A chip adds its start-up code."""


def emulator_command(program: str, machine: str, firmware: Path) -> list[str | Path]:
    devices = [word for device in ("display", "serial", "monitor", "nic") for word in (f"-{device}", "none")]
    return [program, "-M", machine, *devices, "-semihosting", "-kernel", firmware]

"""Builds ESP32 code with Espressif's GCC where that is on the PATH, so that tests see what ESP-IDF will build."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from tinycc.targets.host import HostToolchain
from tinycc.targets.toolchain import call
from tinycc.targets.xtensa.toolchain import BOARD, C_FLAGS, XtensaToolchain, start_up

OPT_OUT = "TINYCC_XTENSA_CLANG"

BOARD_FLAGS = ("-O2", "-fno-tree-loop-distribute-patterns")
"""Or GCC would turn the loop in `memset` into a call of `memset`."""


def gcc_for(chip: str) -> str:
    return f"xtensa-{chip}-elf-gcc"


class EspressifToolchain(XtensaToolchain):
    def missing(self) -> list[str]:
        return HostToolchain().missing()

    def build(self, sources: Sequence[Path], flags: Sequence[str], work: Path) -> Path:
        gcc = [gcc_for(self.chip), "-mlongcalls", "-mtext-section-literals", *C_FLAGS, *self.defines]
        call([*gcc, "-c", "-x", "assembler", "-", "-o", "start.o"], work, feed=start_up(BOARD))
        board = sorted(BOARD.glob("*.c"))
        call([*gcc, *BOARD_FLAGS, "-c", *board], work)
        objects = ["start.o", *(f"{source.stem}.o" for source in board)]
        link: list[str | Path] = ["-nostdlib", "-Wl,--gc-sections", "-T", BOARD / "link.ld"]
        call([*gcc, *flags, *link, *objects, *sources, "-lgcc", "-o", "firmware.elf"], work)
        return work / "firmware.elf"


def installed_toolchain(chip: str) -> XtensaToolchain:
    if shutil.which(gcc_for(chip)) and not os.environ.get(OPT_OUT):
        return EspressifToolchain(chip)
    return XtensaToolchain(chip)

"""Builds ESP32 code with Espressif's GCC where that is on the PATH, so that tests see what ESP-IDF will build."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from tinycc.targets.toolchain import BOARD_HEADERS, call, missing_packages
from tinycc.targets.xtensa.toolchain import BOARD, PACKAGES, QEMU, XtensaToolchain, claiming_all_registers

GCC = "xtensa-esp32-elf-gcc"
"""It serves the ESP32-S3 too: the emulated core has only what the two share."""
OPT_OUT = "TINYCC_XTENSA_CLANG"

COMPILE = [
    GCC,
    "-DCONFIG_IDF_TARGET_ESP32=1",
    "-mlongcalls",
    "-mtext-section-literals",
    "-ffreestanding",
    "-ffunction-sections",
    f"-I{BOARD_HEADERS}",
    f"-I{BOARD / 'include'}",
]
BOARD_FLAGS = ("-O2", "-fno-tree-loop-distribute-patterns")
"""Or GCC would turn the loop in `memset` into a call of `memset`."""


class EspressifToolchain(XtensaToolchain):
    def missing(self) -> list[str]:
        return missing_packages({QEMU: PACKAGES[QEMU]})

    def build(self, sources: Sequence[Path], flags: Sequence[str], work: Path) -> Path:
        texts = [_compile(source, BOARD_FLAGS, work) for source in sorted(BOARD.glob("*.c"))]
        texts += [_compile(source, flags, work) for source in sources]
        objects = [f"xtensa{index}.o" for index in range(len(texts))]
        for text, name in zip(texts, objects, strict=True):
            call([*COMPILE, "-c", "-x", "assembler", "-", "-o", name], work, feed=text)
        link: list[str | Path] = ["-nostdlib", "-Wl,--gc-sections", "-T", BOARD / "link.ld"]
        call([GCC, *link, BOARD / "start.s", *objects, "-lgcc", "-o", "firmware.elf"], work)
        return work / "firmware.elf"


def installed_toolchain() -> XtensaToolchain:
    return EspressifToolchain() if shutil.which(GCC) and not os.environ.get(OPT_OUT) else XtensaToolchain()


def _compile(source: Path, flags: Sequence[str], work: Path) -> str:
    return claiming_all_registers(call([*COMPILE, *flags, "-S", source, "-o", "-"], work))

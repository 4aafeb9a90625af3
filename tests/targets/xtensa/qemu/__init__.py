"""Runs ESP32 code on the nearest core that QEMU has, as a check of the simulator by an outside emulator."""

import re
from pathlib import Path

from tinycc.targets.toolchain import call, missing_packages
from tinycc.targets.xtensa.toolchain import BOARD, PACKAGES, board_assembly, compile_to_assembly, link, start_up

FOLDER = Path(__file__).parent
QEMU = "qemu-system-xtensa"


class QemuToolchain:
    def missing(self):
        return missing_packages(PACKAGES | {QEMU: "qemu-system-misc"})

    def build(self, sources, flags, work):
        texts = [board_assembly(FOLDER / "board.c"), board_assembly(BOARD / "library.c")]
        texts += [compile_to_assembly(source, ["-DCONFIG_IDF_TARGET_ESP32=1", *flags], work) for source in sources]
        return link([start_up(FOLDER), *map(_claiming_all_registers, texts)], work)

    def run(self, firmware, work, seconds):
        machine = ["-M", "sim", "-cpu", "de233_fpu", "-m", "256", "-display", "none", "-monitor", "none"]
        # Within one translated block, QEMU can multiply by the value that an m-register had before an LDINC.
        is_new = "one-insn-per-tb" in call([QEMU, "-help"], work)
        stepping = ["-accel", "tcg,one-insn-per-tb=on"] if is_new else ["-singlestep"]
        loader = f"loader,cpu-num=0,file={firmware.name}"
        call([QEMU, *machine, "-semihosting", *stepping, "-device", loader], work, seconds)


def _claiming_all_registers(assembly):
    """An emulated multiply cannot spill the caller whose registers it writes, so each function claims all 16 first."""
    return re.sub(r"^\s*entry\s.*", r"\g<0>\n\tor a15, a15, a15", assembly, flags=re.MULTILINE)

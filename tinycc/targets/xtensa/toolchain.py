"""Builds ESP32 code with LLVM and runs it on the nearest core that QEMU has."""

import re
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from tinycc.targets.toolchain import BOARD_HEADERS, Count, call, missing_packages

BOARD = Path(__file__).with_name("board")

CLANG, ASSEMBLER, LINKER, QEMU = "clang-22", "llvm-mc-22", "xtensa-lx106-elf-ld", "qemu-system-xtensa"
PACKAGES = {CLANG: "clang-22", ASSEMBLER: "llvm-22", LINKER: "binutils-xtensa-lx106", QEMU: "qemu-system-misc"}

# clang has no -mcpu=esp32, so it is told the core's options one by one.
OPTIONS = "bool,clamps,density,div32,fp,loop,mac16,minmax,mul16,mul32,mul32high,nsa,sext,windowed"
COMPILE = [
    CLANG,
    "--target=xtensa-none-elf",
    *(f"-Xclang={word}" for option in OPTIONS.split(",") for word in ("-target-feature", f"+{option}")),
    "-ffreestanding",
    "-fno-crash-diagnostics",
    "-fomit-frame-pointer",
    "-ffunction-sections",
    f"-I{BOARD_HEADERS}",
    f"-I{BOARD / 'include'}",
]


class XtensaToolchain:
    def missing(self) -> list[str]:
        return missing_packages(PACKAGES)

    def build(self, sources: Sequence[Path], flags: Sequence[str], work: Path) -> Path:
        texts = [*_board_assembly(), *(_compile(source, flags, work) for source in sources)]
        objects = [f"xtensa{index}.o" for index in range(len(texts))]
        for text, name in zip(texts, objects, strict=True):
            call([ASSEMBLER, "-triple=xtensa", "-mcpu=esp32", "-filetype=obj", "-o", name], work, feed=text)
        call([LINKER, "--no-relax", "--gc-sections", "-T", BOARD / "link.ld", *objects, "-o", "firmware.elf"], work)
        return work / "firmware.elf"

    def run(self, firmware: Path, work: Path, seconds: float) -> None:
        machine = ["-M", "sim", "-cpu", "de233_fpu", "-m", "256", "-display", "none", "-monitor", "none"]
        loader = f"loader,cpu-num=0,file={str(firmware).replace(',', ',,')}"
        call([QEMU, *machine, "-semihosting", *_one_instruction_at_a_time(), "-device", loader], work, seconds)

    def profile(self, firmware: Path, work: Path, seconds: float) -> Mapping[int, Count]:
        marks = work / "marks.bin"
        marks.write_bytes(b"")
        self.run(firmware, work, seconds)
        totals: Counter[int] = Counter()
        for mark, instructions in struct.iter_unpack("<iI", marks.read_bytes()):
            totals[mark] += instructions
        return {mark: Count(instructions) for mark, instructions in totals.items()}


def _compile(source: Path, flags: Sequence[str], work: Path) -> str:
    """clang's own objects misplace literals, so it writes assembly, in which each function's are put before it."""
    text = call([*COMPILE, *flags, "-S", source, "-o", "-"], work)
    functions = dict.fromkeys(re.findall(r"^\s*\.section\s+\.text(\.[\w.]+)", text, re.MULTILINE))
    order = [f'.section .{kind}{name},"ax",@progbits\n' for name in functions for kind in ("literal", "text")]
    return "".join([*order, ".text\n", claiming_all_registers(text)])


def claiming_all_registers(assembly: str) -> str:
    """An emulated multiply cannot spill the caller whose registers it writes, so each function claims all 16 first."""
    return re.sub(r"^\s*entry\s.*", r"\g<0>\n\tor a15, a15, a15", assembly, flags=re.MULTILINE)


@cache
def _board_assembly() -> list[str]:
    compiled = [_compile(source, ["-O2"], BOARD) for source in sorted(BOARD.glob("*.c"))]
    return [(BOARD / "start.s").read_text(), *compiled]


@cache
def _one_instruction_at_a_time() -> list[str]:
    """Within one translated block, QEMU can multiply by the value that an m-register had before an LDINC."""
    return (
        ["-accel", "tcg,one-insn-per-tb=on"] if "one-insn-per-tb" in call([QEMU, "-help"], BOARD) else ["-singlestep"]
    )

"""Builds ESP32 and ESP32-S3 code with LLVM, and runs it in the simulator."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

from tinycc.targets.host import HostToolchain
from tinycc.targets.toolchain import BOARD_HEADERS, Count, call, missing_packages
from tinycc.targets.xtensa.simulator import read_counts, simulate

BOARD = Path(__file__).with_name("board")

CLANG, ASSEMBLER, LINKER = "clang-22", "llvm-mc-22", "xtensa-lx106-elf-ld"
PACKAGES = {CLANG: "clang-22", ASSEMBLER: "llvm-22", LINKER: "binutils-xtensa-lx106"}

C_FLAGS = ["-ffreestanding", "-ffunction-sections", "-fdata-sections", f"-I{BOARD_HEADERS}", f"-I{BOARD / 'include'}"]

# clang has no -mcpu=esp32, so it is told the core's options one by one.
OPTIONS = "bool,clamps,density,div32,fp,loop,mac16,minmax,mul16,mul32,mul32high,nsa,prid,s32c1i,sext,windowed"
COMPILE = [
    CLANG,
    "--target=xtensa-none-elf",
    *(f"-Xclang={word}" for option in OPTIONS.split(",") for word in ("-target-feature", f"+{option}")),
    "-fno-crash-diagnostics",
    "-fomit-frame-pointer",
    *C_FLAGS,
]


@dataclass(frozen=True)
class XtensaToolchain:
    chip: str = "esp32"
    miss_cycles: int = 0
    cache_bytes: int = 32 << 10

    def missing(self) -> list[str]:
        return missing_packages(PACKAGES) + HostToolchain().missing()

    def build(self, sources: Sequence[Path], flags: Sequence[str], work: Path) -> Path:
        texts = [compile_to_assembly(source, [*self.defines, *flags], work) for source in sources]
        return link([start_up(BOARD), *map(board_assembly, sorted(BOARD.glob("*.c"))), *texts], work)

    def run(self, firmware: Path, work: Path, seconds: float) -> None:
        simulate(self.chip, firmware, work, seconds, self.miss_cycles, self.cache_bytes, "run")

    def profile(self, firmware: Path, work: Path, seconds: float) -> Mapping[int, Count]:
        simulate(self.chip, firmware, work, seconds, self.miss_cycles, self.cache_bytes, "profile")
        return read_counts(work)

    def with_flash(self, miss_cycles: int, cache_bytes: int) -> Self:
        return replace(self, miss_cycles=miss_cycles, cache_bytes=cache_bytes)

    @property
    def defines(self) -> list[str]:
        return [f"-DCONFIG_IDF_TARGET_{self.chip.upper()}=1", "-DBOARD_HAS_TWO_CORES"]


def compile_to_assembly(source: Path, flags: Sequence[str], work: Path) -> str:
    """clang's own objects misplace literals, so it writes assembly, in which each function's are put before it."""
    text = call([*COMPILE, *flags, "-S", source, "-o", "-"], work)
    text = re.sub(r"(\t\.literal_position\n(?:\t\.literal .*\n)+)((?:\t\.(?:text|section)\b.*\n)+)", r"\2\1", text)
    functions = dict.fromkeys(re.findall(r"^\s*\.section\s+\.text(\.[\w.]+)", text, re.MULTILINE))
    order = [f'.section .{kind}{name},"ax",@progbits\n' for name in functions for kind in ("literal", "text")]
    return "".join([*order, ".text\n", text])


def start_up(board: Path) -> str:
    return (BOARD / "vectors.s").read_text() + (board / "start.s").read_text()


@cache
def board_assembly(source: Path) -> str:
    return compile_to_assembly(source, ["-O2", "-DBOARD_HAS_TWO_CORES"], BOARD)


def link(texts: Sequence[str], work: Path) -> Path:
    objects = [f"xtensa{index}.o" for index in range(len(texts))]
    for text, name in zip(texts, objects, strict=True):
        call([ASSEMBLER, "-triple=xtensa", "-mcpu=esp32", "-filetype=obj", "-o", name], work, feed=text)
    call([LINKER, "--no-relax", "--gc-sections", "-T", BOARD / "link.ld", *objects, "-o", "firmware.elf"], work)
    return work / "firmware.elf"

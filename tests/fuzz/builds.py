"""The C compilers and optimization levels that the batches take in turn."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.support import ALIGNED_ACCESSES, SANITIZERS, WARNINGS
from tinycc.targets.cortex_m import toolchain as arm
from tinycc.targets.host import HostToolchain
from tinycc.targets.riscv import toolchain as riscv
from tinycc.targets.toolchain import BOARD_HEADERS, call
from tinycc.targets.xtensa.espressif import EspressifToolchain
from tinycc.targets.xtensa.toolchain import CLANG, XtensaToolchain

COMPILERS = ("gcc", "clang")
LEVELS = ("0", "2", "s", "fast", "1", "3")


@dataclass(frozen=True)
class Build:
    compiler: str
    level: str

    @classmethod
    def in_turn(cls, turn, target, compiler=None, level=None):
        """Any twelve turns in a row have every pair. Xtensa has only the compiler that tinycc chose."""
        lap, place = divmod(turn, len(LEVELS))
        if isinstance(target.isa.toolchain, XtensaToolchain):
            compiler = "gcc" if isinstance(target.isa.toolchain, EspressifToolchain) else "clang"
        return cls(compiler or COMPILERS[(lap + place) % 2], level or LEVELS[place])

    @property
    def assumes_finite_floats(self):
        return self.level == "fast"

    def flags(self, toolchain, checks=SANITIZERS):
        """`checks` are for this machine. clang no longer takes -Ofast, and says to spell it out."""
        level = ("-O3", "-ffast-math") if (self.compiler, self.level) == ("clang", "fast") else (f"-O{self.level}",)
        checks = {HostToolchain: checks, arm.ArmToolchain: ALIGNED_ACCESSES}
        return (*WARNINGS, *next((x for kind, x in checks.items() if isinstance(toolchain, kind)), ()), *level)

    def link(self, toolchain, source, flags, work):
        """On Arm and RISC-V, GCC still builds the board's code, and links its own C library."""
        if isinstance(toolchain, HostToolchain):
            toolchain = _NamedHostToolchain(CLANG if self.compiler == "clang" else "gcc")
        elif self.compiler == "clang" and not isinstance(toolchain, XtensaToolchain):
            call([CLANG, *_clang_flags(toolchain), f"-I{BOARD_HEADERS}", *flags, "-c", source, "-o", "all.o"], work)
            source, flags = work / "all.o", [*ALIGNED_ACCESSES, "-O2", "-Wl,-z,noexecstack"]
        return toolchain.build([source], flags, work)

    def __str__(self):
        return f"{self.compiler} -O{self.level}"


class _NamedHostToolchain(HostToolchain):
    compiler = ()

    def __init__(self, program):
        self.compiler = [program]


@cache
def _clang_flags(toolchain):
    if isinstance(toolchain, riscv.RiscvToolchain):
        headers = _library_headers(riscv.COMPILER, "--specs=picolibc.specs")
        return ["--target=riscv32-none-elf", *toolchain.core_flags, "-isystem", headers]
    fpu = [f"-mfpu={toolchain.fpu}"] if toolchain.fpu not in (None, "auto") else []
    core = [f"-mcpu={toolchain.cpu}", *fpu, f"-mfloat-abi={'hard' if toolchain.fpu else 'soft'}", "-fshort-enums"]
    return ["--target=arm-none-eabi", *core, "-isystem", _library_headers(arm.COMPILER)]


def _library_headers(*compiler):
    listing = call([*compiler, "-M", "-xc", "-"], Path(), feed="#include <string.h>\n")
    return re.findall(r"(\S+)/string.h", listing)[0]

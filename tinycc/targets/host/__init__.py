"""Plain C99, built and run on this machine."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from tinycc.errors import ToolError
from tinycc.targets.target import InstructionSet
from tinycc.targets.toolchain import BOARD_HEADERS, Count, call, missing_packages


class HostToolchain:
    """The compiler that `CC` names, or gcc."""

    @property
    def compiler(self) -> list[str]:
        return shlex.split(os.environ.get("CC", "")) or ["gcc"]

    def missing(self) -> list[str]:
        return missing_packages({self.compiler[0]: "gcc"})

    def build(self, sources: Sequence[Path], flags: Sequence[str], work: Path) -> Path:
        program, board = work / "firmware.exe", Path(__file__).with_name("board.c")
        call([*self.compiler, "-std=c99", f"-I{BOARD_HEADERS}", *flags, *sources, board, "-lm", "-o", program], work)
        return program

    def run(self, firmware: Path, work: Path, seconds: float) -> None:
        call([firmware], work, seconds)

    def profile(self, firmware: Path, work: Path, seconds: float) -> Mapping[int, Count]:
        raise ToolError("instructions are counted in an emulator; choose a chip as the --target")


PLAIN_C = InstructionSet("c99", HostToolchain(), unit="operations", copy_cost=0.6)

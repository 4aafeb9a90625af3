"""Plain C99, built and run on this machine."""

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from tinycc.errors import ToolError
from tinycc.targets.chip import Chip
from tinycc.targets.target import InstructionSet
from tinycc.targets.toolchain import BOARD_HEADERS, Count, call, missing_packages

THREADS = ("-pthread", "-DBOARD_HAS_TWO_CORES")


class HostToolchain:
    """The compiler that `CC` names, or gcc."""

    @property
    def compiler(self) -> list[str]:
        setting = os.environ.get("CC", "").strip() or "gcc"
        if shutil.which(setting):  # A path may hold spaces.
            return [setting]
        try:
            return shlex.split(setting.replace(os.sep, "/"))  # Windows' separator is shlex's escape.
        except ValueError:
            raise ToolError(f"CC is {setting}, which lacks a closing quote") from None

    def missing(self) -> list[str]:
        """If `CC` names a program that is absent, `build` says so."""
        return missing_packages({"gcc": "gcc"}) if self.compiler[0] == "gcc" else []

    def build(self, sources: Sequence[Path], flags: Sequence[str], work: Path) -> Path:
        program, board = work / "firmware.exe", Path(__file__).with_name("board.c")
        flags = ["-std=c99", f"-I{BOARD_HEADERS}", *(THREADS if os.name == "posix" else ()), *flags]
        call([*self.compiler, *flags, *sources, board, "-lm", "-o", program], work)
        return program

    def run(self, firmware: Path, work: Path, seconds: float) -> None:
        call([firmware], work, seconds)

    def profile(self, firmware: Path, work: Path, seconds: float) -> Mapping[int, Count]:
        raise ToolError("instructions are counted in an emulator; choose a chip as the --target")


PLAIN_C = InstructionSet("c99", HostToolchain(), unit="operations", copy_cost=0.6)


def plain_c_for(chip: Chip) -> InstructionSet:
    return PLAIN_C

"""Building and running firmware: what each instruction set provides, and the one way tools are started."""

import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from tinycc.errors import ToolError

BOARD_HEADERS = Path(__file__).with_name("include")
"""Holds `board.h`, which every toolchain implements."""

BUILD_SECONDS = 600
FAULT_STATUS = 99
SHOWN = 1500
"""The characters of a failed tool's messages that are kept from each end."""


@dataclass(frozen=True)
class Count:
    """Emulated instructions, and modelled cycles where there is a pipeline model."""

    instructions: int
    cycles: int | None = None
    memory_cycles: int | None = None
    """The part of `cycles` spent waiting for flash, where its cache is modelled."""
    misses: int | None = None
    """The cache lines that were fetched from flash."""


class Toolchain(Protocol):
    def missing(self) -> list[str]:
        """The Debian packages to install before `build` and `run` can work."""

    def build(self, sources: Sequence[Path], flags: Sequence[str], work: Path) -> Path:
        """Link C `sources`, one of which has `main`, with the board's code. `flags` are as GCC takes them."""

    def run(self, firmware: Path, work: Path, seconds: float) -> None:
        """Run in `work`, where the board's files are. A status other than 0 raises `ToolError`."""

    def profile(self, firmware: Path, work: Path, seconds: float) -> Mapping[int, Count]:
        """Run, and total what lies between each `board_mark(id)` and the next by `id`, leaving out negative ones."""


@runtime_checkable
class ModelsFlash(Protocol):
    """A toolchain whose profiles include the flash and its cache."""

    def with_flash(self, miss_cycles: int, cache_bytes: int) -> Toolchain:
        """The same, with a data cache of that size, each miss of which takes that long."""


def missing_packages(programs: Mapping[str, str]) -> list[str]:
    """Of programs and the Debian packages that hold them, the packages whose program is not on the PATH."""
    return sorted({package for program, package in programs.items() if not shutil.which(program)})


def require_installed(toolchain: Toolchain) -> None:
    if packages := toolchain.missing():
        raise ToolError(
            f"running on this target needs tools that are not on the PATH. On Debian or Ubuntu: apt-get install "
            f"{' '.join(packages)}. For other systems, see docs/targets.md"
        )


def work_folder(owner: object, files: Mapping[str, bytes]) -> Path:
    """A temporary folder that holds `files`, and is deleted with its `owner`."""
    try:
        work = Path(tempfile.mkdtemp(prefix="tinycc-"))
        weakref.finalize(owner, shutil.rmtree, work, ignore_errors=True)
        for name, data in files.items():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).write_bytes(data)
    except OSError as error:
        raise ToolError(f"cannot write in the temporary folder: {error.strerror}; set TMPDIR to another") from None
    return work


def call(command: Sequence[str | Path], work: Path, seconds: float = BUILD_SECONDS, feed: str = "") -> str:
    """Run a tool to its end with `feed` as its input, and return what it printed."""
    program = Path(command[0]).name
    try:
        result = subprocess.run(
            command, cwd=work, input=feed, capture_output=True, encoding="utf-8", errors="replace", timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise ToolError(f"{program} did not finish in {seconds:.0f} s") from None
    except OSError as error:
        raise ToolError(f"cannot start {program}: {error.strerror}; install it or put it on the PATH") from None
    if result.returncode:
        cause = " (a CPU fault)" if result.returncode == FAULT_STATUS else ""
        raise ToolError(f"{program} stopped with status {result.returncode}{cause}\n{_ends(result.stderr)}".rstrip())
    return result.stdout


def _ends(text: str) -> str:
    """A crash names its cause first, and a linker last."""
    return text if len(text) <= 2 * SHOWN else f"{text[:SHOWN]}\n...\n{text[-SHOWN:]}"

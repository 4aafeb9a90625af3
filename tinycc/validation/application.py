"""Builds the user's own C with compiled models, runs it natively or in an emulator, and measures the firmware."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import Lock

from tinycc.codegen.emit.sources import Sources
from tinycc.errors import TinyccError, ToolError
from tinycc.targets.toolchain import Count, require_installed, work_folder
from tinycc.validation.harness import timed_toolchain

LAUNCHER = Path(__file__).with_name("launcher.c")
WRAPPER = '#define main tinycc_application\n#pragma GCC diagnostic error "-Wreturn-type"\n#include TINYCC_SOURCE{}\n'
"""Each of the user's files is built through one. Under another name, `main` no longer returns 0 by reaching its end."""
TRAILER, TRAILER_TAG = struct.Struct("<4sI"), b"TCCS"
RUN_SECONDS = 600


@dataclass(frozen=True)
class ApplicationRun:
    output: bytes
    """All that it gave to `board_write`."""
    stack_bytes: int
    """The deepest that the stack was written."""
    counts: Mapping[int, Count]
    """If it was profiled: the total after each `board_mark(id)`, by id."""


class Application:
    """Sizes are those of the linked firmware, with the emulated board's start-up code."""

    def __init__(self, c_files: Sequence[Path], models: Sequence[Sources], flags: Sequence[str]) -> None:
        self._toolchain = timed_toolchain(_check_together(models).target)
        require_installed(self._toolchain)
        c_files = [_checked(path) for path in c_files]
        folders = {f"model{index}": model.files for index, model in enumerate(models)}
        files = {f"{folder}/{name}": data for folder in folders for name, data in folders[folder].items()}
        files |= {f"source{index}.c": WRAPPER.format(index).encode() for index in range(len(c_files))}
        self._work = work_folder(self, files)
        flags = [
            *flags,
            *(f"-I{folder}" for folder in [*folders, *(path.parent for path in c_files)]),
            *(f'-DTINYCC_SOURCE{index}="{path.as_posix()}"' for index, path in enumerate(c_files)),
        ]
        sources = [LAUNCHER, *(self._work / name for name in sorted(files) if name.endswith(".c"))]
        self.path = self._toolchain.build(sources, flags, self._work)
        """The firmware, which is deleted with this object."""
        self._running = Lock()  # Runs share the files in the work folder.

    @property
    def flash_bytes(self) -> int:
        """Code, constants and the initial values of variables."""
        return self._sizes[0]

    @property
    def static_ram_bytes(self) -> int:
        """Variables, and so any static arena, and code that runs from RAM. A run gives the stack."""
        return self._sizes[1]

    def run(self, input: bytes = b"", *, profile: bool = False, seconds: float = RUN_SECONDS) -> ApplicationRun:
        """Run `main`, whose `board_read` takes from `input`. A status other than 0 raises `ToolError`."""
        start = self._toolchain.profile if profile else self._toolchain.run
        with self._running:
            (self._work / "input.bin").write_bytes(input)
            (output_file := self._work / "output.bin").write_bytes(b"")
            counts = start(self.path, self._work, seconds)
            output = output_file.read_bytes()
        tag, stack_bytes = TRAILER.unpack(output[-TRAILER.size :].rjust(TRAILER.size))
        if tag != TRAILER_TAG:
            raise ToolError("the application ended before main() returned; return its status, and do not call exit()")
        return ApplicationRun(output[: -TRAILER.size], stack_bytes, counts or {})

    @cached_property
    def _sizes(self) -> tuple[int, int]:
        from elftools.common.exceptions import ELFError
        from elftools.elf.constants import SH_FLAGS
        from elftools.elf.elffile import ELFFile

        try:
            with self.path.open("rb") as file:
                sections = [x for x in ELFFile(file).iter_sections() if x["sh_flags"] & SH_FLAGS.SHF_ALLOC]
        except ELFError:
            raise ToolError("sizes are read from an ELF file; compile the models for a chip") from None
        flash = sum(x["sh_size"] for x in sections if x["sh_type"] != "SHT_NOBITS")
        in_ram = [x for x in sections if x["sh_flags"] & SH_FLAGS.SHF_WRITE or x.name == ".iram1"]
        return flash, sum(x["sh_size"] for x in in_ram)


def _check_together(models: Sequence[Sources]) -> Sources:
    """The first model, if all can be in one firmware."""
    if not models:
        raise TinyccError("an application is built for its models' target; give at least one compiled model")
    names = [model.name.upper() for model in models]
    for model in models:
        if names.count(model.name.upper()) > 1:
            raise TinyccError(f"two models are named {model.name!r}; compile each with a name of its own")
        if model.target.isa.name != models[0].target.isa.name:
            raise TinyccError(
                f"{models[0].name} is for {models[0].target.name} and {model.name} for {model.target.name}; "
                "compile them for one target"
            )
    return models[0]


def _checked(path: Path) -> Path:
    if path.suffix != ".c":
        raise TinyccError(f"{path} is not a .c file; give only C sources, whose headers are found beside them")
    if not path.is_file():
        raise TinyccError(f"cannot read {path}: there is no such file")
    if not {'"', "\n"}.isdisjoint(str(path.absolute())):
        raise TinyccError(f"C cannot include {path.absolute()}; take the quote or line break out of that path")
    return path.absolute()

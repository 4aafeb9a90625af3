"""Builds the user's own C with compiled models, runs it natively or in an emulator, and measures the firmware."""

import struct
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tinycc.codegen.folder import write_folder
from tinycc.codegen.sources import Sources
from tinycc.errors import TinyccError, ToolError
from tinycc.targets.toolchain import Count, require_installed

LAUNCHER = Path(__file__).with_name("launcher.c")
RENAMING = b'#define main tinycc_application\n#pragma GCC diagnostic error "-Wreturn-type"\n#line 1\n'
"""Goes before each of the user's files. Under another name, `main` no longer returns 0 by reaching its end."""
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
        self._toolchain = _check_together(models).target.isa.toolchain
        require_installed(self._toolchain)
        self._folder = tempfile.TemporaryDirectory(prefix="tinycc-")
        self._work = Path(self._folder.name)
        folders = {f"model{index}": model.files for index, model in enumerate(models)}
        folders |= {f"source{index}": {path.name: RENAMING + _read(path)} for index, path in enumerate(c_files)}
        for name, files in folders.items():
            write_folder(self._work / name, files)
        headers = [*sorted(self._work.glob("model*")), *(path.resolve().parent for path in c_files)]
        sources = [LAUNCHER, *sorted(self._work.glob("*/*.c"))]
        self.path = self._toolchain.build(sources, [*flags, *(f"-I{folder}" for folder in headers)], self._work)
        """The firmware, which is deleted with this object."""

    @property
    def flash_bytes(self) -> int:
        """Code, constants and the initial values of variables."""
        return self._sizes[0]

    @property
    def static_ram_bytes(self) -> int:
        """Variables, and so any static arena. A run gives the stack."""
        return self._sizes[1]

    def run(self, input: bytes = b"", *, profile: bool = False, seconds: float = RUN_SECONDS) -> ApplicationRun:
        """Run `main`, whose `board_read` takes from `input`. A status other than 0 raises `ToolError`."""
        (self._work / "input.bin").write_bytes(input)
        (output_file := self._work / "output.bin").write_bytes(b"")
        start = self._toolchain.profile if profile else self._toolchain.run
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
        return flash, sum(x["sh_size"] for x in sections if x["sh_flags"] & SH_FLAGS.SHF_WRITE)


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


def _read(path: Path) -> bytes:
    if path.suffix != ".c":
        raise TinyccError(f"{path} is not a .c file; give only C sources, whose headers are found beside them")
    try:
        return path.read_bytes().removeprefix(b"\xef\xbb\xbf")  # Compilers accept that mark only at the very start.
    except OSError as error:
        raise TinyccError(f"cannot read {path}: {error.strerror}") from None

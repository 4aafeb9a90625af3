"""Runs ESP32 and ESP32-S3 firmware and counts its cycles, in a C program that the host's compiler builds once."""

import hashlib
import os
import platform
import re
import struct
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tinycc.errors import ToolError
from tinycc.targets.host import HostToolchain
from tinycc.targets.toolchain import Count, call, work_folder

if TYPE_CHECKING:
    from elftools.elf.elffile import ELFFile

SOURCES = Path(__file__).parent
PIE_TABLE = SOURCES.with_name("pie.csv")
FLAGS = ("-std=gnu11", "-O2", "-fno-strict-aliasing", "-ffp-contract=off")

IMAGE_HEADER = struct.Struct("<5I")
SPAN = np.dtype(
    [("mark", "<i4"), ("core", "<i4"), ("instructions", "<u8"), ("cycles", "<u8"), ("memory", "<u8"), ("misses", "<u8")]
)
"""This and the header are laid out in main.c."""


def simulate(
    chip: str, firmware: Path, work: Path, seconds: float, miss_cycles: int, cache_bytes: int, mode: str
) -> None:
    """Run in `work`, where the board's files are. A fault names the function that it was in."""
    from elftools.elf.elffile import ELFFile

    with firmware.open("rb") as file:
        elf = ELFFile(file)
        (work / "firmware.bin").write_bytes(_image(elf))
        try:
            call([program(), chip, "firmware.bin", PIE_TABLE, str(miss_cycles), str(cache_bytes), mode], work, seconds)
        except ToolError as error:
            message = re.sub(r"pc (0x\w+)", lambda pc: f"{pc[0]} in {_function_at(elf, int(pc[1], 16))}", str(error))
            raise ToolError(message) from None


def read_counts(work: Path) -> Mapping[int, Count]:
    """By mark. Instructions and misses are those of both cores, and the time is core 0's."""
    spans, counts = np.fromfile(work / "marks.bin", SPAN), {}
    for mark in np.unique(spans["mark"]):
        both = spans[spans["mark"] == mark]
        first = both[both["core"] == 0]
        columns = both["instructions"], first["cycles"], first["memory"], both["misses"]
        counts[int(mark)] = Count(*(int(column.sum()) for column in columns))
    return counts


@cache
def program() -> Path:
    """The simulator, from the user's cache folder, or built for this process alone if that cannot be written."""
    from platformdirs import user_cache_path

    digest = hashlib.sha256(repr((FLAGS, platform.system(), platform.machine(), platform.libc_ver())).encode())
    for source in sorted(SOURCES.glob("*.[ch]")):
        digest.update(source.read_bytes())
    cached = user_cache_path("tinycc", appauthor=False) / digest.hexdigest()[:16] / "xtensa-simulator.exe"
    with suppress(OSError):
        if not cached.exists():
            cached.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cached.parent) as folder:
                _build(Path(folder) / cached.name).replace(cached)  # Another process sees all of it or none.
        if os.access(cached, os.X_OK):
            return cached
    return _build(work_folder(program, {}) / cached.name)


def _build(path: Path) -> Path:
    call([*HostToolchain().compiler, *FLAGS, *sorted(SOURCES.glob("*.c")), "-lm", "-o", path], path.parent)
    return path


def _image(elf: "ELFFile") -> bytes:
    """The header and the memory's first contents. board/link.ld names the sections and gives their order."""
    sections = {x.name: x for x in elf.iter_sections() if x["sh_addr"] and x["sh_type"] != "SHT_NOBITS"}
    start = {name: x["sh_addr"] for name, x in sections.items()}
    end = {name: x["sh_addr"] + x["sh_size"] for name, x in sections.items()}
    memory = bytearray(max(end.values()))
    for name, section in sections.items():
        memory[start[name] : end[name]] = section.data()
    flash_end = end.get(".rodata", end[".text"])
    header = IMAGE_HEADER.pack(elf["e_entry"], start[".vectors"], start[".text"], end[".text"], flash_end)
    return header + memory[start[".vectors"] :]


def _function_at(elf: "ELFFile", address: int) -> str:
    """The last symbol before it, because assembly may give its functions no size."""
    symbols = [x for table in elf.iter_sections("SHT_SYMTAB") for x in table.iter_symbols()]  # type: ignore[attr-defined]
    before = [(x["st_value"], x.name) for x in symbols if 0 < x["st_value"] <= address and x.name[:1] not in ("", ".")]
    return str(max(before)[1]) if before else "no function"

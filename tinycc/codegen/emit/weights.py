"""The constants of generated code, as C arrays or as a blob that is loaded at run time."""

import hashlib
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from tinycc.codegen.emit.builds import Build
from tinycc.codegen.schedule.layers import round_up
from tinycc.compiler.types import Array
from tinycc.kernel.types import c_type

BLOB_MAGIC = b"TCCW"
BLOB_VERSION = 1
BLOB_HEADER = struct.Struct("<4sIII")
"""The magic, the version, the size of the whole blob, and the CRC-32 of all that follows the header."""


@dataclass(eq=False)
class Constant:
    name: str
    data: Array
    alignment: int
    builds: set[Build] = field(default_factory=set)

    @property
    def c_type(self) -> str:
        return c_type(self.data.dtype)

    @property
    def nbytes(self) -> int:
        """It is padded to its alignment, so that a kernel may read its last elements with a wide load."""
        return round_up(self.data.nbytes, self.alignment)


@dataclass(frozen=True)
class Blob:
    file: str
    builds: list[Build]
    data: bytes
    offsets: dict[str, int]

    @property
    def checksum(self) -> int:
        """Of the whole file. The generated code holds it, since kernels are proved right for these weights alone."""
        return zlib.crc32(self.data)


class ConstantPool:
    """Equal arrays are stored once."""

    def __init__(self, least_alignment: int) -> None:
        self._least_alignment = least_alignment
        self._constants: dict[tuple[str, bytes], Constant] = {}

    def add(self, name: str, data: Array, alignment: int, builds: Iterable[Build]) -> Constant:
        data = np.ascontiguousarray(data if data.size else np.zeros(1, data.dtype)).reshape(-1)
        key = (data.dtype.name, hashlib.sha256(data.view(np.uint8).data).digest())
        constant = self._constants.setdefault(key, Constant(name, data, max(self._least_alignment, data.itemsize)))
        constant.alignment = max(constant.alignment, alignment)
        constant.builds.update(builds)
        return constant

    def __iter__(self) -> Iterator[Constant]:
        return iter(self._constants.values())

    def of(self, build: Build) -> tuple[Constant, ...]:
        return tuple(constant for constant in self if build in constant.builds)

    def blobs(self, model: str, builds: Iterable[Build]) -> list[Blob]:
        """One for each set of constants that some of the builds take: the target's first, and plain C's last."""
        sets: dict[tuple[Constant, ...], list[Build]] = {}
        for build in builds:
            sets.setdefault(self.of(build), []).append(build)
        suffixes = ["", *(f"_mixed{number}" for number in range(1, len(sets) - 1)), "_plain"]
        files = (f"{model}_weights{suffix}.bin" for suffix in suffixes)
        return [_blob(file, sets[constants], constants) for file, constants in zip(files, sets, strict=False)]


def _blob(file: str, builds: list[Build], constants: Iterable[Constant]) -> Blob:
    payload, offsets = bytearray(), {}
    for constant in constants:
        payload += bytes(-len(payload) % constant.alignment)
        offsets[constant.name] = BLOB_HEADER.size + len(payload)
        payload += constant.data.tobytes().ljust(constant.nbytes, b"\0")
    header = BLOB_HEADER.pack(BLOB_MAGIC, BLOB_VERSION, BLOB_HEADER.size + len(payload), zlib.crc32(payload))
    return Blob(file, builds, header + payload, offsets)

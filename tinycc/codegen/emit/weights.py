"""The constants of generated code, as C arrays or as a blob that is loaded at run time."""

import hashlib
import struct
import zlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tinycc.codegen.emit.builds import Build
from tinycc.codegen.schedule.layers import round_up
from tinycc.compiler.types import Array, TensorType
from tinycc.kernel.types import c_type

BLOB_MAGIC = b"TCCW"
BLOB_VERSION, UPDATABLE_BLOB_VERSION = 1, 2
BLOB_HEADER = struct.Struct("<4sIII")
"""The magic, the version, the size of the whole blob, and the CRC-32 of all that follows the header."""
STRUCTURE_BYTES = 16
"""In an updatable blob, the header is followed by a hash of the code that takes it, and then by the ports' numbers."""
PORTS_AT = BLOB_HEADER.size + STRUCTURE_BYTES
PORT_NUMBERS = struct.Struct("<fi")
"""The scale and the zero point. Inputs come first."""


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
        """Of the whole file. Unless it is updatable, the code holds this: its kernels suit these weights alone."""
        return zlib.crc32(self.data)

    @property
    def preamble(self) -> tuple[int, ...]:
        """The words that all updatable blobs for the same code start with, and a 0 in place of the CRC."""
        magic, version, size, _, *structure = struct.unpack_from(f"<{PORTS_AT // 4}I", self.data)
        return magic, version, size, 0, *structure


@dataclass(frozen=True)
class Update:
    """What an updatable blob holds beside the constants."""

    code: bytes
    """A hash of the generated C."""
    ports: Sequence[TensorType]


class ConstantPool:
    """If it `shares`, equal arrays are stored once."""

    def __init__(self, least_alignment: int, shares: bool = True) -> None:
        self._least_alignment, self._shares = least_alignment, shares
        self._constants: dict[Hashable, Constant] = {}

    def add(self, name: str, data: Array, alignment: int, builds: Iterable[Build]) -> Constant:
        data = np.ascontiguousarray(data if data.size else np.zeros(1, data.dtype)).reshape(-1)
        key = (data.dtype.name, hashlib.sha256(data.view(np.uint8).data).digest()) if self._shares else name
        constant = self._constants.setdefault(key, Constant(name, data, max(self._least_alignment, data.itemsize)))
        constant.alignment = max(constant.alignment, alignment)
        constant.builds.update(builds)
        return constant

    def __iter__(self) -> Iterator[Constant]:
        return iter(self._constants.values())

    def of(self, build: Build) -> tuple[Constant, ...]:
        return tuple(constant for constant in self if build in constant.builds)

    def blobs(self, model: str, builds: Iterable[Build], update: Update | None = None) -> list[Blob]:
        """One for each set of constants that some of the builds take: the target's first, and plain C's last."""
        sets: dict[tuple[Constant, ...], list[Build]] = {}
        for build in builds:
            sets.setdefault(self.of(build), []).append(build)
        suffixes = ["", *(f"_mixed{number}" for number in range(1, len(sets) - 1)), "_plain"]
        return [
            _blob(
                f"{model}_weights{suffix}.bin", sets[constants], constants, _preface(update, suffix) if update else b""
            )
            for suffix, constants in zip(suffixes, sets, strict=False)
        ]


def _preface(update: Update, suffix: str) -> bytes:
    """The suffix tells apart the blobs of one folder's builds."""
    structure = hashlib.sha256(update.code + suffix.encode()).digest()[:STRUCTURE_BYTES]
    return structure + b"".join(PORT_NUMBERS.pack(type.scale, type.zero_point) for type in update.ports)


def _blob(file: str, builds: list[Build], constants: Iterable[Constant], preface: bytes) -> Blob:
    payload, offsets, version = bytearray(preface), {}, UPDATABLE_BLOB_VERSION if preface else BLOB_VERSION
    for constant in constants:
        payload += bytes(-len(payload) % constant.alignment)
        offsets[constant.name] = BLOB_HEADER.size + len(payload)
        payload += constant.data.tobytes().ljust(constant.nbytes, b"\0")
    header = BLOB_HEADER.pack(BLOB_MAGIC, version, BLOB_HEADER.size + len(payload), zlib.crc32(payload))
    return Blob(file, builds, header + payload, offsets)

"""The constants of generated code, as C arrays or as a blob that is loaded at run time."""

import hashlib
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Flag, auto

import numpy as np

from tinycc.codegen.schedule.layers import round_up
from tinycc.compiler.types import Array
from tinycc.kernel.contract import c_type

BLOB_MAGIC = b"TCCW"
BLOB_VERSION = 1
BLOB_HEADER = struct.Struct("<4sIII")
"""The magic, the version, the size of the whole blob, and the CRC-32 of all that follows the header."""


class Build(Flag):
    """The side of the preprocessor guard on which something is needed."""

    TUNED = auto()
    PLAIN = auto()
    BOTH = TUNED | PLAIN


@dataclass
class Constant:
    name: str
    data: Array
    build: Build

    @property
    def c_type(self) -> str:
        return c_type(self.data.dtype)

    @property
    def alignment(self) -> int:
        return max(4, self.data.itemsize)


@dataclass(frozen=True)
class Blob:
    data: bytes
    offsets: dict[str, int]

    @property
    def checksum(self) -> int:
        """Of the whole file. The generated code holds it, since kernels are proved right for these weights alone."""
        return zlib.crc32(self.data)


@dataclass
class ConstantPool:
    """Equal arrays are stored once."""

    _constants: dict[tuple[str, bytes], Constant] = field(default_factory=dict)

    def add(self, name: str, data: Array, build: Build) -> Constant:
        data = np.ascontiguousarray(data if data.size else np.zeros(1, data.dtype)).reshape(-1)
        key = (data.dtype.name, hashlib.sha256(data.view(np.uint8).data).digest())
        constant = self._constants.setdefault(key, Constant(name, data, build))
        constant.build |= build
        return constant

    def __iter__(self) -> Iterator[Constant]:
        return iter(self._constants.values())

    def size(self, build: Build) -> int:
        return sum(round_up(constant.data.nbytes, 4) for constant in self if build in constant.build)

    def blob(self, build: Build) -> Blob:
        payload, offsets = bytearray(), {}
        for constant in self:
            if build in constant.build:
                payload += bytes(-len(payload) % constant.alignment)
                offsets[constant.name] = BLOB_HEADER.size + len(payload)
                payload += constant.data.tobytes()
        header = BLOB_HEADER.pack(BLOB_MAGIC, BLOB_VERSION, BLOB_HEADER.size + len(payload), zlib.crc32(payload))
        return Blob(header + payload, offsets)

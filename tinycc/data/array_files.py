"""NumPy's .npy and .npz files. An array's header is checked before any of it is read, and pickles are never loaded."""

import io
import math
import shutil
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from tinycc.compiler.graph import Value
from tinycc.compiler.types import Array
from tinycc.errors import TinyccError

LONGEST_HEADER = 16 << 10
SHOWN_KEYS = 12
BOUNDED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
"""NumPy writes no others, and zipfile would unpack those without bound."""
DAMAGE = (
    *(ValueError, TypeError, EOFError, OverflowError, RuntimeError, SyntaxError, TokenError),
    *(zipfile.BadZipFile, zlib.error),
)


def check_size(what: str, amount: int, limit: int) -> None:
    if amount > limit:
        raise TinyccError(f"{what} is {amount:,}, past tinycc's limit of {limit:,}; give fewer or smaller samples")


@dataclass(frozen=True)
class StoredArray:
    """A .npy file of `size` bytes, which may be inside an archive."""

    name: str
    open: Callable[[], IO[bytes]]
    size: int
    limit: int

    def outline(self) -> Array:
        """Zeros of its shape and type, which take no memory."""
        with self.open() as file:
            header = io.BytesIO(file.read(LONGEST_HEADER))
        read_header = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(header)
        unpacked = header.tell() + math.prod(shape) * dtype.itemsize
        check_size(f"the size in bytes of {self.name}", max(self.size, unpacked, dtype.itemsize), self.limit)
        if dtype.hasobject or not dtype.itemsize or unpacked > self.size:
            raise ValueError("not a whole array of numbers or words")
        return np.broadcast_to(np.zeros((), dtype), shape)

    def load(self) -> Array:
        self.outline()
        with self.open() as file:
            return npy.read_array(file)

    def copy_to(self, path: Path) -> Path:
        self.outline()
        with self.open() as source, path.open("wb") as copy:
            shutil.copyfileobj(source, copy)
        return path


@contextmanager
def open_arrays(path: Path, limit: int) -> Iterator[StoredArray | dict[str, StoredArray]]:
    """A file's array, or an archive's by key, each of at most `limit` bytes. Damage met meanwhile is reported."""
    try:
        with path.open("rb") as file:
            is_array = file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX
        if is_array:
            yield StoredArray(str(path), lambda: path.open("rb"), path.stat().st_size, limit)
            return
        with zipfile.ZipFile(path) as archive:
            if any(entry.compress_type not in BOUNDED_METHODS for entry in archive.infolist()):
                raise zipfile.BadZipFile
            entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
            yield {
                key: StoredArray(f"{key} in {path}", partial(archive.open, entry), entry.file_size, limit)
                for key, entry in entries.items()
            }
    except DAMAGE:
        raise TinyccError(
            f"{path} is not a whole NumPy file of numbers, and pickles are never loaded; "
            "save it again with numpy.save or numpy.savez"
        ) from None


def input_keys(keys: Collection[str], ports: Sequence[Value], name: str) -> list[str]:
    """The key of each port's array. All are named in one way: a port called `input1` need not be the second."""
    numbered = [[f"{prefix}{index}" for index in range(len(ports))] for prefix in ("x", "input", "arr_")]
    namings = [[port.name for port in ports], *numbered]
    if len(ports) == 1:
        namings = [["x"], ["X"], *namings, list(keys)]
    for naming in namings:
        if len(set(naming)) == len(ports) and all(key in keys for key in naming):
            return naming
    port_names, wanted = ", ".join(repr(port.name) for port in ports), numbered[0] if len(ports) > 1 else ["x"]
    raise TinyccError(f"{name} holds {list(keys)[:SHOWN_KEYS]}; name the samples for {port_names} {', '.join(wanted)}")

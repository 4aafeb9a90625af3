"""Reads the files that `run` and `verify` take their inputs from."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tinycc.compiler import limits
from tinycc.compiler.graph import Value
from tinycc.compiler.types import Array
from tinycc.errors import TinyccError


def read_inputs(paths: Sequence[Path], ports: Sequence[Value]) -> list[Array]:
    """A .npy or raw .bin file for each port, or one .npz with an array for each."""
    arrays: list[Array] = []
    for path in paths:
        try:
            arrays += _read(path, ports, len(arrays))
        except OSError as error:
            raise TinyccError(f"cannot read {path}: {error.strerror or error}") from None
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            raise TinyccError(f"{path} is not a whole NumPy file of numbers; save it again with numpy.save") from None
    return arrays


def _read(path: Path, ports: Sequence[Value], position: int) -> list[Array]:
    if path.suffix.lower() in (".bin", ".raw") and position < len(ports):
        type = ports[position].type
        if not path.stat().st_size or path.stat().st_size % type.nbytes:
            raise TinyccError(f"{path} must hold whole samples of {type}, {type.nbytes:,} bytes each")
        return [np.fromfile(path, type.dtype.numpy).reshape(-1, *type.shape)]
    loaded = np.load(path, mmap_mode="r")
    if isinstance(loaded, np.ndarray):
        return [loaded]
    with loaded:
        unpacked = sum(entry.file_size for entry in loaded.zip.infolist())
        limits.check_limit(f"the unpacked size of {path}", unpacked, limits.UNPACKED_BYTES)
        keys = []
        for index, port in enumerate(ports):
            names = [port.name, f"input{index}", f"x{index}", f"arr_{index}"]
            if len(ports) == 1:
                names += ["x", *(loaded.files if len(loaded.files) == 1 else [])]
            if (key := next((name for name in names if name in loaded), None)) is None:
                raise TinyccError(f"{path} holds {loaded.files}; name the array for {port.name!r} input{index}")
            keys.append(key)
        return [loaded[key] for key in keys]

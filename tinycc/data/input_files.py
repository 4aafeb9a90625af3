"""Reads the files that `run`, `verify` and `golden record` take their inputs from."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tinycc.compiler import limits
from tinycc.compiler.graph import Value
from tinycc.compiler.types import Array, TensorType
from tinycc.data.array_files import StoredArray, check_size, input_keys, open_arrays
from tinycc.errors import TinyccError
from tinycc.vision.pictures import is_picture

RAW_SUFFIXES, NUMPY_SUFFIXES = (".bin", ".raw"), (".npy", ".npz")


def read_inputs(
    paths: Sequence[Path], ports: Sequence[Value], read_picture: Callable[[Path], Array] | None = None
) -> list[Array]:
    """A .npy or raw .bin file for each port, or one .npz with an array for each. The first may be a picture."""
    arrays: list[Array] = []
    for path in paths:
        if len(arrays) >= len(ports):
            raise TinyccError(f"the model has no input left for {path}; leave it out")
        try:
            if path.suffix.lower() in RAW_SUFFIXES:
                arrays.append(_read_raw(path, ports[len(arrays)].type))
            elif path.suffix.lower() in NUMPY_SUFFIXES:
                arrays += _read_numpy(path, ports)
            elif read_picture and not arrays and is_picture(path):
                arrays.append(read_picture(path))
            else:
                raise TinyccError(
                    f"--input takes .npy, .npz or raw .bin files, or a picture; save what {path} holds as one of those"
                )
        except OSError as error:
            raise TinyccError(f"cannot read {path}: {error.strerror or error}") from None
    return arrays


def _read_raw(path: Path, type: TensorType) -> Array:
    size = path.stat().st_size
    check_size(f"the size in bytes of {path}", size, limits.UNPACKED_BYTES)
    if not size or size % type.nbytes:
        raise TinyccError(f"{path} must hold whole samples of {type}, {type.nbytes:,} bytes each")
    return np.fromfile(path, type.dtype.numpy).reshape(-1, *type.shape)


def _read_numpy(path: Path, ports: Sequence[Value]) -> list[Array]:
    with open_arrays(path, limits.UNPACKED_BYTES) as stored:
        if isinstance(stored, StoredArray):
            return [stored.load()]
        chosen = [stored[key] for key in input_keys(stored, ports, str(path))]
        check_size(f"the unpacked size of {path}", sum(array.size for array in chosen), limits.UNPACKED_BYTES)
        return [array.load() for array in chosen]

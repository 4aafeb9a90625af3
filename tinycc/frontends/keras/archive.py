"""Opens the two containers that Keras saves: one HDF5 file, or a zip (or folder) of JSON and HDF5."""

import json
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tinycc.compiler import limits
from tinycc.compiler.operators.base import require
from tinycc.errors import ModelError
from tinycc.frontends.keras import hdf5

CONFIG, METADATA, WEIGHTS = "config.json", "metadata.json", "model.weights.h5"
JSON_BYTES = 64 << 20


@dataclass(frozen=True)
class Archive:
    config: Any
    version: int
    """Of Keras: 2 or 3."""
    weights: hdf5.Contents
    is_legacy: bool
    """Whether it is one HDF5 file, whose weights are listed by layer name rather than by attribute path."""


def read(path: Path) -> Archive:
    if path.is_dir():
        return _read_members(lambda name, limit: _read_file(path / name, limit))
    with path.open("rb") as file:
        if file.read(len(hdf5.SIGNATURE)) == hdf5.SIGNATURE:
            return _read_legacy(hdf5.read(path.read_bytes()))
        try:
            with zipfile.ZipFile(file) as zipped:
                return _read_members(lambda name, limit: _unzip(zipped, name, limit))
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
            raise ModelError(f"{path} is not a whole Keras model ({error}); save the model again") from None


def _read_legacy(contents: hdf5.Contents) -> Archive:
    config = contents.texts.get(("", "model_config"))
    if not config:
        raise ModelError("the file holds weights but no model; write it with model.save(), not save_weights()")
    (version,) = contents.texts.get(("", "keras_version"), ["2"])
    return Archive(json.loads(config[0]), _major(version), contents, is_legacy=True)


def _read_members(member: Callable[[str, int], bytes]) -> Archive:
    config, metadata = (json.loads(member(name, JSON_BYTES)) for name in (CONFIG, METADATA))
    weights = hdf5.read(member(WEIGHTS, limits.UNPACKED_BYTES))
    return Archive(config, _major(metadata["keras_version"]), weights, is_legacy=False)


def _read_file(path: Path, limit: int) -> bytes:
    require(path.is_file() and not path.is_symlink(), _missing(path.name))
    limits.check_limit(f"the size in bytes of {path.name}", path.stat().st_size, limit)
    return path.read_bytes()


def _unzip(zipped: zipfile.ZipFile, name: str, limit: int) -> bytes:
    require(name in zipped.namelist(), _missing(name))
    entry = zipped.getinfo(name)
    limits.check_limit(f"the unpacked size in bytes of {name}", entry.file_size, limit)
    # Only these methods unpack no more than is asked for, whatever size the entry claims.
    bounded = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    require(bounded, f"{name} is not packed as Keras packs it; save the model again")
    with zipped.open(entry) as member:
        return member.read(entry.file_size)


def _missing(name: str) -> str:
    return f"the model has no {name}; write it with model.save() as one .keras file, without shards"


def _major(version: str) -> int:
    require(version[:2] in ("2.", "3."), f"it was saved by Keras {version}; save it again with Keras 2 or 3")
    return int(version[0])

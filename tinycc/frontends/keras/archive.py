"""Opens the two containers that Keras saves: one HDF5 file, or a zip (or folder) of JSON and HDF5."""

import json
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tinycc.compiler import limits
from tinycc.compiler.operators.base import require
from tinycc.errors import ModelError
from tinycc.frontends.keras import hdf5
from tinycc.frontends.keras.model import Release

CONFIG, METADATA, WEIGHTS = "config.json", "metadata.json", "model.weights.h5"
LEGACY = "model.h5"
JSON_BYTES = 64 << 20
MEMBER_LIMITS = {CONFIG: JSON_BYTES, METADATA: JSON_BYTES, WEIGHTS: limits.FILE_BYTES}


@dataclass(frozen=True)
class Archive:
    config: Any
    release: Release
    weights: hdf5.Contents
    is_legacy: bool
    """Whether it is one HDF5 file, whose weights are listed by layer name rather than by attribute path."""

    @property
    def version(self) -> int:
        """Of Keras: 2 or 3."""
        return self.release[0]


def read(path: Path) -> Archive:
    members = _members(path)
    if LEGACY not in members:
        config, metadata = json.loads(members[CONFIG]), json.loads(members[METADATA])
        return Archive(config, _release(metadata["keras_version"]), hdf5.read(members[WEIGHTS]), is_legacy=False)
    contents = hdf5.read(members[LEGACY])
    texts = contents.texts.get(("", "model_config"), [])
    require(texts, "the file holds weights but no model; write it with model.save(), not save_weights()")
    (version,) = contents.texts.get(("", "keras_version"), ["2.0"])
    return Archive(json.loads(texts[0]), _release(version), contents, is_legacy=True)


def repack(path: Path, folder: Path) -> Path:
    """A copy that holds only what `read` looks at, under the suffix by which Keras knows its container."""
    members = _members(path)
    if LEGACY in members:
        (folder / LEGACY).write_bytes(members[LEGACY])
        return folder / LEGACY
    with zipfile.ZipFile(folder / "model.keras", "w") as zipped:
        for name, data in members.items():
            zipped.writestr(name, data)
    return folder / "model.keras"


def _members(path: Path) -> dict[str, bytes]:
    if path.is_dir():
        return {name: _read_file(path / name, limit) for name, limit in MEMBER_LIMITS.items()}
    with path.open("rb") as file:
        # Older versions of Keras write HDF5 whatever the suffix.
        if file.read(len(hdf5.SIGNATURE)) == hdf5.SIGNATURE:
            return {LEGACY: path.read_bytes()}
        try:
            with zipfile.ZipFile(file) as zipped:
                return {name: _unzip(zipped, name, limit) for name, limit in MEMBER_LIMITS.items()}
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
            raise ModelError(f"{path} is not a whole Keras model ({error}); save the model again") from None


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


def _release(version: str) -> Release:
    require(version[:2] in ("2.", "3."), f"the model was saved by Keras {version}; save it again with Keras 2 or 3")
    return tuple(map(int, re.findall(r"\d+", version)))

"""Writes output whole or not at all, and touches only files that tinycc wrote."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from tinycc.errors import TinyccError

MANIFEST = ".tinycc.json"
"""Lists the files that tinycc wrote, with their hashes."""


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Files that have not changed keep their timestamps, and those of an earlier output that are not needed go."""
    manifest = {"version": 1, "files": {name: _digest(data) for name, data in files.items()}}
    with _reported(folder):
        folder = folder.resolve()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(Path(tempfile.gettempdir(), f"tinycc-{_digest(bytes(folder))[:16]}.lock"), mode=0o666):
            exists = folder.exists()
            if exists and not folder.is_dir():
                raise TinyccError(f"{folder} is a file; name a folder for the output")
            written = _written_before(folder)
            changed = {name: data for name, data in files.items() if _contents(folder / name) != data}
            for name in changed:
                if os.path.lexists(folder / name) and name not in written:
                    raise TinyccError(
                        f"{folder / name} was not written by tinycc, or has been edited; "
                        "move it away or choose another folder (--no-build-files leaves out the manifests)"
                    )
            if _contents(folder / MANIFEST) != (listing := json.dumps(manifest, indent=1).encode()):
                changed[MANIFEST] = listing
            with _staging(folder if exists else folder.parent) as staging:
                for name, data in changed.items():
                    (staging / name).parent.mkdir(parents=True, exist_ok=True)
                    (staging / name).write_bytes(data)
                if exists:
                    _swap_in(staging, folder, list(changed), [name for name in written if name not in files])
                else:
                    staging.rename(folder)


def write_file(path: Path, data: bytes) -> None:
    """A single file that the user named."""
    with _reported(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with _staging(path.parent) as staging:
            (staging / path.name).write_bytes(data)
            (staging / path.name).replace(path)


@contextmanager
def _reported(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TinyccError(f"cannot write {path}: {error.strerror or error}; choose another place") from None


@contextmanager
def _staging(parent: Path) -> Iterator[Path]:
    """An empty folder with ordinary permissions, on the destination's file system."""
    holder = Path(tempfile.mkdtemp(prefix=".tinycc-", dir=parent))
    try:
        (holder / "new").mkdir()
        yield holder / "new"
    finally:
        shutil.rmtree(holder, ignore_errors=True)


def _swap_in(staging: Path, folder: Path, changed: list[str], stale: list[str]) -> None:
    """Only renames remain, so after an interrupt they are finished before it takes effect."""

    def finish() -> None:
        for name in stale:
            (folder / name).unlink(missing_ok=True)
        for name in changed:
            if (staging / name).exists():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).replace(folder / name)

    try:
        finish()
    except (KeyboardInterrupt, SystemExit):
        finish()
        raise


def _written_before(folder: Path) -> set[str]:
    """The files inside the folder that its manifest lists and that nobody has changed since."""
    listed = {}
    with suppress(ValueError, KeyError, TypeError):
        listed = dict(json.loads(_contents(folder / MANIFEST) or "")["files"])
    return {
        name
        for name, digest in listed.items()
        if (folder / name).resolve().is_relative_to(folder)
        and (data := _contents(folder / name)) is not None
        and _digest(data) == digest
    }


def _contents(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _digest(data: bytes) -> str:
    # Git on Windows changes line ends, which is not an edit.
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()

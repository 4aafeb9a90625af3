"""Writes output whole or not at all, and touches only files that tinycc wrote.

No system renames several files at once. So a child process does the renames, and finishes them if tinycc is killed
outright. Should both die, files are missing, which the next run restores: every old file leaves before the first new
one arrives, so there is never a mixture that builds.
"""

import hashlib
import json
import os
import secrets
import shutil
import signal
import threading
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tinycc.errors import TinyccError

MANIFEST = ".tinycc.json"
"""Lists the files that tinycc wrote, with their hashes."""
LOCK, STAGING = ".tinycc-lock", ".tinycc-staging-"
LOCK_SECONDS = 60


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Files that have not changed keep their timestamps, and those of an earlier output that are not needed go."""
    with _reported(folder), _created(folder) as folder, _locked(folder):
        leaving = [name for name, data in _written_before(folder).items() if files.get(name) != data]
        arriving = {}
        for name, data in files.items():
            if not os.path.lexists(folder / name) or _is_among(folder, name, leaving):
                arriving[name] = data
            elif _contents(folder / name) != data:
                raise TinyccError(
                    f"{folder / name} was not written by tinycc, or has been edited; "
                    "move it away or choose another folder (--no-build-files leaves out the manifests)"
                )
        if leaving or arriving or _contents(folder / MANIFEST) != _manifest(files):
            with _staging(folder) as staging:
                _swap(folder, staging, leaving, {MANIFEST: _manifest(files), **arriving})


def write_file(path: Path, data: bytes) -> None:
    """A single file that the user named. If that is a link, the link stays."""
    with _reported(path):
        if path.exists() and not path.is_file():
            raise TinyccError(f"{path} is a folder or a device; name a file for the output")
        path = Path(os.path.realpath(path))
        partial = path.with_name(f".tinycc-part-{secrets.token_hex(4)}")
        with _created(path.parent):
            try:
                _write_to_disk(partial, data)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)


@contextmanager
def _reported(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # Windows also denies access to a file that is open.
        hint = "close any program that has it open, or " if isinstance(error, PermissionError) else ""
        raise TinyccError(f"cannot write {path}: {error.strerror or error}; {hint}choose another place") from None


@contextmanager
def _created(folder: Path) -> Iterator[Path]:
    """Yields its real path. A folder that is made here is removed again if nothing comes to be in it."""
    folder = Path(os.path.realpath(folder))
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except FileExistsError:
        raise TinyccError(f"{folder} is a file; name a folder for the output") from None
    try:
        yield folder
    finally:
        if is_new:
            _remove_if_empty(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The lock is in the folder, so it holds between users and containers, and is there only while it is held."""
    from filelock import FileLock, Timeout

    try:
        with FileLock(folder / LOCK, LOCK_SECONDS, mode=0o666):
            try:
                yield
            finally:
                if os.name != "nt":  # There filelock deletes it. Here, whoever waits on a deleted file starts again.
                    (folder / LOCK).unlink(missing_ok=True)
    except Timeout:
        raise TinyccError(f"another tinycc has been writing {folder} for {LOCK_SECONDS} s; stop it") from None


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """Under the lock, any other staging folder is what a killed process left."""
    for abandoned in folder.glob(f"{STAGING}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    # Not `mkdtemp`: on Windows, files keep its owner-only access when they are moved out.
    staging = folder / f"{STAGING}{secrets.token_hex(4)}"
    try:
        staging.mkdir()
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _swap(folder: Path, staging: Path, leaving: Sequence[str], arriving: Mapping[str, bytes]) -> None:
    """An error or an interrupt undoes it. The manifest arrives first, so it always lists the files that are there."""
    old = {name: staging / f"old{index}" for index, name in enumerate([MANIFEST, *leaving])}
    new = {name: staging / f"new{index}" for index, name in enumerate(arriving)}
    for name, data in arriving.items():
        _write_to_disk(new[name], data)
    if (folder / MANIFEST).is_file():
        shutil.copyfile(folder / MANIFEST, old[MANIFEST])

    def rename_what_is_left() -> None:
        for name in leaving:
            if not os.path.lexists(old[name]):
                (folder / name).replace(old[name])
        for name, staged in new.items():
            if staged.exists():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                staged.replace(folder / name)

    try:
        _try_in_a_child(rename_what_is_left)
        rename_what_is_left()  # If the child met an error, this meets it too, and can report it.
    except BaseException:
        for name, staged in reversed(new.items()):
            if not staged.exists():
                (folder / name).unlink()
        for name, kept in old.items():
            if kept.exists():
                kept.replace(folder / name)
        raise
    finally:
        subfolders = {parent for name in [*old, *new] for parent in Path(name).parents}
        for subfolder in sorted(subfolders, reverse=True):
            _remove_if_empty(folder / subfolder)


def _try_in_a_child(action: Callable[[], None]) -> None:
    """The child holds the folder's lock too, and is in a session of its own, which a signal to this one misses."""
    if not hasattr(os, "fork") or threading.active_count() > 1:  # Another thread may hold a lock that it needs.
        return
    # An interrupt waits, or its undoing would race with the child.
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        # Python warns of the idle threads of NumPy's BLAS. A program that ignores SIGCHLD gets an error from the wait.
        with warnings.catch_warnings(action="ignore"), suppress(OSError):
            if child := os.fork():
                os.waitpid(child, 0)
                return
            try:
                os.setsid()
                action()
            finally:
                os._exit(0)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _written_before(folder: Path) -> dict[str, bytes]:
    """The files inside the folder that its manifest lists and that nobody has changed since."""
    written = {}
    # A damaged manifest vouches for nothing more.
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        for name, digest in json.loads(_contents(folder / MANIFEST) or "")["files"].items():
            is_inside = Path(os.path.realpath(folder / name)).is_relative_to(folder)
            if is_inside and (data := _contents(folder / name)) is not None and _digest(data) == digest:
                written[name] = data
    return written


def _is_among(folder: Path, name: str, names: Collection[str]) -> bool:
    """On Windows and macOS, KWS.h is kws.h."""
    return any(other.lower() == name.lower() and (folder / other).samefile(folder / name) for other in names)


def _write_to_disk(path: Path, data: bytes) -> None:
    """Or a power cut could keep a rename and lose the contents."""
    with path.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _contents(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _manifest(files: Mapping[str, bytes]) -> bytes:
    digests = {name: _digest(data) for name, data in files.items()}
    return json.dumps({"version": 1, "files": digests}, indent=1).encode()


def _digest(data: bytes) -> str:
    # Git on Windows changes line ends, which is not an edit.
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()

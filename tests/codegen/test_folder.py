import errno
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tinycc.codegen.folder import MANIFEST, write_folder
from tinycc.errors import TinyccError

OLD, NEW = {"a.c": b"old\n", "b.c": b"same\n", "gone.c": b"x"}, {"a.c": b"new\n", "b.c": b"same\n", "sub/c.h": b"y"}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_a_rewrite_keeps_unchanged_and_foreign_files_and_drops_stale_ones(tmp_path):
    write_folder(tmp_path, OLD)
    (tmp_path / "mine.c").write_bytes(b"mine")
    before = (tmp_path / "b.c").stat()
    write_folder(tmp_path, NEW)
    after = (tmp_path / "b.c").stat()
    assert contents(tmp_path) == NEW | {"mine.c": b"mine"}
    assert (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize("earlier_output", [False, True])
def test_a_foreign_or_edited_file_is_never_overwritten(tmp_path, earlier_output):
    if earlier_output:
        write_folder(tmp_path, OLD)
    (tmp_path / "a.c").write_bytes(b"mine")
    before = contents(tmp_path)
    with pytest.raises(TinyccError, match=r"a\.c was not written by tinycc"):
        write_folder(tmp_path, NEW)
    assert contents(tmp_path) == before


def test_changed_line_ends_are_not_an_edit(tmp_path):
    write_folder(tmp_path, OLD)
    (tmp_path / "a.c").write_bytes(b"old\r\n")
    write_folder(tmp_path, NEW)
    assert contents(tmp_path) == NEW


def test_a_manifest_cannot_have_files_outside_the_folder_deleted(tmp_path):
    write_folder(tmp_path / "out", OLD)
    (tmp_path / "outside.c").write_bytes(OLD["a.c"])
    manifest = json.loads((tmp_path / "out" / MANIFEST).read_text())
    manifest["files"]["../outside.c"] = manifest["files"]["a.c"]
    (tmp_path / "out" / MANIFEST).write_text(json.dumps(manifest))
    write_folder(tmp_path / "out", NEW)
    assert (tmp_path / "outside.c").exists()


def fail_on_second_call(monkeypatch, method, error):
    original, calls = getattr(Path, method), []

    def failing(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise error
        return original(*arguments)

    monkeypatch.setattr(Path, method, failing)


@pytest.mark.parametrize("before", [{}, OLD])
def test_a_full_disk_leaves_what_was_there(tmp_path, monkeypatch, before):
    if before:
        write_folder(tmp_path / "out", before)
    fail_on_second_call(monkeypatch, "write_bytes", OSError(errno.ENOSPC, "No space left on device"))
    with pytest.raises(TinyccError, match="No space left"):
        write_folder(tmp_path / "out", NEW)
    assert contents(tmp_path) == {f"out/{name}": data for name, data in before.items()}


def test_an_interrupt_between_renames_leaves_the_new_output_whole(tmp_path, monkeypatch):
    write_folder(tmp_path, OLD)
    fail_on_second_call(monkeypatch, "replace", KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        write_folder(tmp_path, NEW)
    assert contents(tmp_path) == NEW


def test_writers_take_turns(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda files: write_folder(tmp_path / "out", files), [OLD, NEW] * 10))
    assert contents(tmp_path / "out") in (OLD, NEW)

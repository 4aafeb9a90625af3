import errno
import itertools
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import FileLock

from tinycc import output_files as module
from tinycc.errors import TinyccError
from tinycc.output_files import LOCK, MANIFEST, write_file, write_folder

OLD = {"a.c": b"old\n", "a.h": b"old\n", "b.c": b"same\n", "gone/d.c": b"x"}
NEW = {"a.c": b"new\n", "a.h": b"new\n", "b.c": b"same\n", "sub/deeper/c.h": b"y"}
NOBODY = 65534
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links, signals or users")


def contents(folder):
    """Everything but the manifest. An empty folder is None."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
        if path.name != MANIFEST and (path.is_file() or not any(path.iterdir()))
    }


def in_another_process(folder, code):
    start = f"import os; from pathlib import Path; from {module.__name__} import *; OLD, NEW = {OLD}, {NEW}\n"
    return subprocess.run([sys.executable, "-c", start + code], cwd=folder, capture_output=True, text=True)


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


def test_an_edited_file_that_is_no_longer_needed_stays(tmp_path):
    write_folder(tmp_path, OLD)
    (tmp_path / "gone" / "d.c").write_bytes(b"mine")
    write_folder(tmp_path, NEW)
    assert contents(tmp_path) == NEW | {"gone/d.c": b"mine"}


def test_a_file_in_a_subfolders_place_stops_it_with_the_old_output_whole(tmp_path):
    write_folder(tmp_path, OLD)
    (tmp_path / "sub").write_bytes(b"mine")
    with pytest.raises(TinyccError, match="cannot write"):
        write_folder(tmp_path, NEW)
    assert contents(tmp_path) == OLD | {"sub": b"mine"}


def test_changed_line_ends_are_not_an_edit(tmp_path):
    write_folder(tmp_path, OLD)
    (tmp_path / "a.c").write_bytes(b"old\r\n")
    write_folder(tmp_path, NEW)
    assert contents(tmp_path) == NEW


def test_names_may_change_only_their_case(tmp_path):
    write_folder(tmp_path, {name.upper(): OLD[name] for name in ("a.c", "b.c")})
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


@pytest.mark.parametrize("text", ["", "[]", '{"files": [[1, 2]]}', '{"files": {"\\u0000": 1}}', "[" * 9999], ids=len)
def test_a_damaged_manifest_vouches_for_nothing(tmp_path, text):
    write_folder(tmp_path, OLD)
    (tmp_path / MANIFEST).write_text(text)
    with pytest.raises(TinyccError, match="was not written by tinycc"):
        write_folder(tmp_path, NEW)


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full"), OSError(errno.EACCES, "open")])
@pytest.mark.parametrize("before", [{}, OLD])
@pytest.mark.parametrize("call", ["replace", "fsync"])
@pytest.mark.parametrize("took_effect", [False, True])
def test_a_failure_at_any_step_leaves_what_was_there(tmp_path, monkeypatch, error, before, call, took_effect):
    original, out = getattr(os, call), tmp_path / "out"
    if before:
        write_folder(out, before)

    def failing(*arguments):
        fails = next(calls) == step
        if took_effect or not fails:
            original(*arguments)
        if fails:
            raise error

    monkeypatch.setattr(os, call, failing)
    monkeypatch.delattr(os, "fork", raising=False)  # or the calls would be counted in two processes
    for step in itertools.count():  # noqa: B007
        calls = itertools.count()
        try:
            write_folder(out, NEW)
            break
        except (KeyboardInterrupt, TinyccError):
            assert contents(tmp_path) == {f"out/{name}": data for name, data in before.items()}
    assert step >= 4
    assert contents(out) == NEW


@pytest.mark.parametrize("step", range(7))
def test_with_no_child_to_finish_a_kill_never_mixes_outputs_and_the_next_run_repairs_it(tmp_path, step):
    write_folder(tmp_path, OLD)
    dies = f"""
vars(os).pop("fork", None)
calls, replace = iter(range(99)), os.replace
os.replace = lambda *paths: os._exit(9) if next(calls) == {step} else replace(*paths)
write_folder(Path(), NEW)"""
    assert in_another_process(tmp_path, dies).returncode == 9
    left = {(name, data) for name, data in contents(tmp_path).items() if data and not name.startswith(".")}
    assert left <= set(OLD.items()) or left <= set(NEW.items())
    third = dict.fromkeys([*OLD, *NEW], b"third")
    write_folder(tmp_path, third)
    assert contents(tmp_path) == third


@posix_only
@pytest.mark.parametrize("step", range(7))
def test_a_kill_between_renames_leaves_the_new_output_whole(tmp_path, step):
    write_folder(tmp_path, OLD)
    killed = f"""
calls, replace, tinycc = iter(range(99)), os.replace, os.getpid()
os.setsid()
os.replace = lambda *paths: (next(calls) == {step} and os.killpg(tinycc, 9)) or replace(*paths)
write_folder(Path(), NEW)"""
    assert in_another_process(tmp_path, killed).returncode == -signal.SIGKILL
    assert {name: data for name, data in contents(tmp_path).items() if data and not name.startswith(".")} == NEW


def test_writers_take_turns(tmp_path):
    code = "for files in [OLD, NEW] * 15: write_folder(Path('out'), files)"
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(in_another_process, [tmp_path] * 3, [code] * 3))
    assert [result.stderr for result in results] == [""] * 3
    assert contents(tmp_path / "out") == NEW


def test_a_writer_that_is_stuck_is_not_awaited_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "LOCK_SECONDS", 0)
    with FileLock(tmp_path / LOCK), pytest.raises(TinyccError, match="another tinycc"):
        write_folder(tmp_path, NEW)


@posix_only
@pytest.mark.parametrize(("mode", "expected"), [(0o555, OLD), (0o777, NEW)])
def test_another_user_writes_if_the_folder_allows_it(tmp_path, mode, expected):
    write_folder(tmp_path, OLD)
    for folder in (tmp_path, tmp_path / "gone"):
        folder.chmod(mode)
    # Root may write anywhere, and nobody else can reach pytest's folders or be sure to read Python's.
    as_user = f"write_folder(Path(), OLD); os.chroot('.'); os.setuid({NOBODY})\n" if os.getuid() == 0 else ""
    errors = in_another_process(tmp_path, as_user + "write_folder(Path(), NEW)").stderr
    assert ("TinyccError: cannot write" in errors) == (expected is OLD), errors
    assert contents(tmp_path) == expected


@posix_only
def test_a_file_past_the_systems_limit_leaves_what_was_there(tmp_path):
    write_folder(tmp_path, OLD)
    limited = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))\n"
    for call in ("write_folder(Path(), NEW | {'a.h': bytes(1000)})", "write_file(Path('a.c'), bytes(1000))"):
        assert "TinyccError: cannot write" in in_another_process(tmp_path, limited + call).stderr
        assert contents(tmp_path) == OLD


@posix_only
def test_a_single_file_is_written_through_a_link_and_replaces_no_pipe(tmp_path):
    (tmp_path / "link").symlink_to("real")
    write_file(tmp_path / "link", b"new")
    assert (tmp_path / "real").read_bytes() == b"new"
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(TinyccError, match="a folder or a device"):
        write_file(tmp_path / "pipe", b"new")


@posix_only
def test_a_terminated_command_removes_its_temporary_files(tmp_path):
    (compiler := tmp_path / "cc").write_text("#!/bin/sh\nkill $PPID\nexec sleep 60\n")
    compiler.chmod(0o755)
    model = Path(__file__).parent / "validation" / "version1" / "int8.tir"
    environment = os.environ | {"CC": str(compiler), "TMPDIR": str(tmp_path)}
    status = subprocess.run([sys.executable, "-m", "tinycc", "run", model], env=environment).returncode
    assert (status, list(tmp_path.iterdir())) == (128 + signal.SIGTERM, [compiler])

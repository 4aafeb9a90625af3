"""What Windows needs, as far as any system can show it."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tinycc
from tests.small_models import classifier, save

FOLDER = "模型 é $HOME %PATH% & [a] (it's); #1,x=y"
STRICT_PYTHON = [sys.executable, "-X", "warn_default_encoding", "-W", "error::EncodingWarning"]
WITHOUT_POSIX = """
import os, signal, sys
del os.mkfifo, os.symlink, os.getuid, os.killpg, signal.SIGHUP, signal.SIGKILL, signal.SIGALRM
sys.modules["resource"] = None
from tinycc.cli import main
main()
"""


def command(folder, *arguments, python=(sys.executable, "-m", "tinycc")):
    """Through a pipe in Windows' usual code page, and with the folder for temporary files too."""
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "TMPDIR": str(folder / FOLDER)}
    result = subprocess.run([*python, *arguments], cwd=folder, env=environment, capture_output=True, encoding="cp1252")
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def model(tmp_path):
    return save(classifier(names=("入力", "b", "c", "d", "出力")), tmp_path / FOLDER / "网 net.tir")


def test_compile_and_inspect_need_nothing_posix_and_no_default_encoding(tmp_path, model):
    python, output = [*STRICT_PYTHON, "-c", WITHOUT_POSIX], model.with_name("出 out")
    printed = command(tmp_path, "compile", model, "-t", "esp32", "-o", output, "--report", "--self-test", python=python)
    assert "\\u51fa out" in printed
    assert all((output / name).read_bytes().isascii() for name in ("net.h", "net.c", "CMakeLists.txt"))
    assert "\\u5165" in command(tmp_path, "inspect", model, python=python)


def test_every_other_command_takes_awkward_paths(tmp_path, model):
    samples, golden, results = (model.with_name(f"数 {name}") for name in ("x.npz", "net.golden", "y.npy"))
    np.savez(samples, x=np.zeros((2, 12, 8, 3), np.int8))
    command(tmp_path, "run", model, "--input", samples, "-o", results, "-t", "esp32")
    assert len(np.load(results)) == 2
    assert command(tmp_path, "verify", model).endswith("PASS\n")
    command(tmp_path, "evaluate", model, "--data", samples)
    command(tmp_path, "golden", "record", model, "-o", golden, "-t", "cortex-m7")  # It runs `bench` too.
    assert command(tmp_path, "golden", "check", model, golden).endswith("PASS\n")
    command(tmp_path, "script", "cmake", "-o", model.parent)
    assert not [*model.parent.glob("tinycc-*"), *model.parent.glob(".tinycc-*")]


@pytest.mark.parametrize("name", ["aux", "CON", "com1", "nul"])
def test_no_file_is_named_after_a_windows_device(tmp_path, name):
    with pytest.raises(tinycc.TinyccError, match="Windows cannot have a file"):
        tinycc.compile(classifier(), name=name)
    assert tinycc.compile(save(classifier(), tmp_path / f"{name}-.tir")).name == f"model_{name.lower()}"


def test_cc_may_be_a_path_with_spaces_or_a_command_with_options(tmp_path, monkeypatch):
    (compiler := tmp_path / "my gcc").symlink_to(shutil.which("gcc"))
    for setting in (str(compiler), f'"{compiler}" -g'):
        monkeypatch.setenv("CC", setting)
        assert tinycc.compile(classifier()).verify(samples=1, references=False).passed


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [("PATH", "", "not on the PATH.*gcc"), ("CC", "absent-cc", "cannot start absent-cc"), ("CC", '"gcc', "quote")],
)
def test_a_missing_compiler_is_named(monkeypatch, variable, value, message):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv(variable, value)
    with pytest.raises(tinycc.ToolError, match=message):
        tinycc.verify(classifier())


def test_counting_cycles_without_named_pipes_is_refused(monkeypatch):
    monkeypatch.delattr(os, "mkfifo")
    with pytest.raises(tinycc.ToolError, match="WSL"):
        tinycc.bench(classifier(), "cortex-m7")

"""Installed away from the checkout, it does the main job."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.test_cli import EXAMPLE

ROOT = Path(__file__).parents[1]


def call(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_compiles_and_runs(tmp_path, origin):
    uv, source = (sys.executable, "-m", "uv"), f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        call(*uv, "build", "--wheel", "--out-dir", tmp_path, ROOT)
        (source,) = tmp_path.glob("*.whl")
    call(*uv, "pip", "install", "--python", sys.executable, "--no-deps", "--target", tmp_path / "site", source)
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert call(sys.executable, "-c", "import tinycc; print(tinycc.__file__)", **away).startswith(str(tmp_path))
    command = tmp_path / "site" / "bin" / "tinycc"
    assert "shapes_run" in call(command, "compile", EXAMPLE, "--target", "esp32-wroom", "--report", **away)
    outputs = {call(command, "run", EXAMPLE, "--target", target, **away) for target in ("host", "cortex-m7", "esp32")}
    assert len(outputs) == 1

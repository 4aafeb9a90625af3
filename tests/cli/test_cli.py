"""The command, as a user runs it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tinycc

EXAMPLE = Path(__file__).parents[2] / "examples" / "shapes" / "shapes.tflite"


def read_folder(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("target", ["cortex-m7", "esp32"])
def test_compile_needs_no_tools_and_gives_the_same_bytes_every_time(command, tmp_path, target):
    printed = command("compile", EXAMPLE, "--target", target, env={"PATH": "", "PYTHONHASHSEED": "1"})
    command("compile", EXAMPLE, "--target", target, "-o", "über all/again", env={"PYTHONHASHSEED": "2"})
    assert read_folder(tmp_path / "shapes") == read_folder(tmp_path / "über all" / "again")
    report = json.loads((tmp_path / "shapes" / "report.json").read_text())
    assert f"#define SHAPES_ARENA_BYTES {report['ram_bytes']} " in (tmp_path / "shapes" / "shapes.h").read_text()
    assert f"{report['ram_bytes']:,} bytes" in printed and "shapes_run(&arena);" in printed


def test_compiling_a_tflite_file_loads_no_heavy_library():
    script = f"import sys, tinycc; tinycc.compile({str(EXAMPLE)!r}, 'esp32').files; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"tensorflow", "onnx", "onnxruntime", "h5py"} & set(loaded)


def test_dump_ir_shows_each_stage(command, tmp_path):
    command("compile", EXAMPLE, "--dump-ir", "ir")
    stages = {path.stem[3:]: path.read_text() for path in (tmp_path / "ir").glob("*.txt")}
    assert stages.pop("memory").startswith("arena of") and stages["schedule"].startswith("group 0")
    assert "\nkernel " in stages["kernels"] and stages.pop("machine") == ""  # Plain C has no machine code.
    assert len(stages) > 5 and all("conv" in text for text in stages.values())


def test_inspect_and_targets(command):
    assert "int8[1,12,12,8]" in command("inspect", EXAMPLE)
    assert json.loads(command("inspect", EXAMPLE, "--json")) == tinycc.inspect(EXAMPLE)
    assert {"host", "portable", "cortex-m7", "cortex-m4", "esp32", "esp32s3"} <= set(command("targets").split())


@pytest.mark.parametrize("target", ["portable", "cortex-m7", "esp32s3"])
def test_run_gives_the_same_outputs_everywhere(command, tmp_path, target):
    images = np.random.default_rng(0).integers(-128, 128, (3, 24, 24, 1), np.int8)
    np.save(tmp_path / "x.npy", images)
    command("run", EXAMPLE, "--target", target, "--input", "x.npy", "-o", "y.npy")
    assert np.array_equal(np.load(tmp_path / "y.npy"), tinycc.run(EXAMPLE, images))


def test_verify_names_each_reference(command):
    printed = command("verify", EXAMPLE, "--target", "cortex-m7")
    assert printed.endswith("PASS\n") and "not run" not in printed
    assert "TFLM" in printed and "onnxruntime" in printed


@pytest.mark.parametrize(("target", "unit"), [("cortex-m7", "cycles"), ("esp32", "cycles")])
def test_bench_counts_each_layer(command, target, unit):
    result = json.loads(command("bench", EXAMPLE, "--target", target, "--json"))
    assert result[unit] == sum(layer[unit] for layer in result["layers"]) > result["macs"] / 5
    assert all(layer["instructions"] > 0 for layer in result["layers"])
    assert "not measured on a board" in command("bench", EXAMPLE, "--target", target)


def test_a_missing_toolchain_says_what_to_install(command):
    assert "qemu-system-arm" in command("run", EXAMPLE, "--target", "cortex-m7", fails=True, env={"PATH": ""})


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["absent.tflite"], "no file absent.tflite"),
        (["cut.tflite"], "cut.tflite"),
        (["text.tflite"], "text.tflite"),
        (["text.txt"], "not a kind of model"),
        ([EXAMPLE, "--target", "esp23"], "Did you mean esp32?"),
        ([EXAMPLE, "--name", "2 fast"], "cannot name C symbols"),
        ([EXAMPLE, "--name", "string"], "system header"),
        ([EXAMPLE, "--ram", "lots"], "takes a size"),
        ([EXAMPLE, "--ram", "100"], "needs at least"),
        ([EXAMPLE, "--optimize", "all"], "speed, ram, flash"),
        ([EXAMPLE, "--input-shape", "a,b"], "takes numbers"),
        ([EXAMPLE, "--input-shape", "x=1,2"], "no input 'x'"),
        ([EXAMPLE, "--weights-section", '")); x'], "not a section name"),
        ([EXAMPLE, "-o", "text.txt"], "is a file"),
    ],
)
def test_bad_input_gets_one_error_and_writes_nothing(command, tmp_path, arguments, complaint):
    (tmp_path / "cut.tflite").write_bytes(EXAMPLE.read_bytes()[:3000])
    for name in ("text.tflite", "text.txt"):
        (tmp_path / name).write_text("This is not a model at all.")
    before = set(tmp_path.iterdir())
    error = command("compile", *arguments, fails=True)
    assert error.startswith("error: ") and complaint in error
    assert set(tmp_path.iterdir()) == before

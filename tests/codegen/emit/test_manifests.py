import json
import os
import runpy
import sys
from pathlib import Path

import pytest

import tinycc
from tests.small_models import AWKWARD, TINYCC, classifier, run, save, with_changed_weight
from tests.support import WARNINGS
from tinycc.codegen.emit.build_files import write_script
from tinycc.codegen.emit.scripts.tinycc_platformio import find_inputs, parse_models


def test_a_tensors_name_reaches_only_c_comments_and_json(tmp_path):
    net = tinycc.compile(classifier(names=(AWKWARD, "b", "c", "d", AWKWARD)), name="net", self_test=True)
    net.write(tmp_path)
    holders = {name for name, data in net.files.items() if b"<script>" in data}
    assert holders == {"net.h", "net.c", "net_self_test.c", "report.json"}
    assert "<script>" not in run(tmp_path, "gcc", *WARNINGS, "-E", "net.c", "net_self_test.c")
    assert json.loads(net.files["report.json"])["outputs"][0]["name"] == AWKWARD


def test_plain_make_builds_it_from_another_folder(tmp_path):
    tmp_path /= "my firmwäre & (it's)"
    tinycc.compile(classifier(), name="kws", self_test=True).write(tmp_path / "models" / "kws")
    (tmp_path / "Makefile").write_text(
        "include models/kws/kws.mk\n"
        "program: $(KWS_SOURCES) $(KWS_HEADERS)\n"
        "\t$(CC) $(KWS_CPPFLAGS) $(KWS_SOURCES) $(KWS_DIR)self_test/main.c -o $@\n"
    )
    run(tmp_path, "make")
    assert run(tmp_path, tmp_path / "program").endswith("kws: PASS\n")


def test_the_manifests_agree_with_the_folder(tmp_path):
    files = tinycc.compile(classifier(), name="kws", self_test=True).files
    properties = dict(line.split("=", 1) for line in files["library.properties"].decode().splitlines())
    assert {"name", "version", "author", "maintainer", "sentence", "paragraph", "url"} <= set(properties)
    assert properties["includes"] == json.loads(files["library.json"])["headers"] == "kws.h"
    assert b"sources(../kws.c ../kws_kernels.c ../kws_weights.c ../kws_self_test.c)" in files["zephyr/CMakeLists.txt"]
    assert files[".mbedignore"] == b"self_test/main.c\n"


def test_the_manifests_can_be_left_out_of_a_folder_that_has_its_own(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("# mine")
    with pytest.raises(tinycc.TinyccError, match=r"CMakeLists\.txt was not written by tinycc"):
        tinycc.compile(classifier(), name="kws").write(tmp_path)
    tinycc.compile(classifier(), name="kws", build_files=False).write(tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} == {".c", ".h", ".json", ".txt"}
    assert (tmp_path / "CMakeLists.txt").read_text() == "# mine"


class Environment(dict):
    """The part of PlatformIO's SCons environment that the script uses."""

    def GetProjectOption(self, name, default):
        return self.get(name, default)

    def Prepend(self, **lists):
        self.update(lists)


def test_the_platformio_script_compiles_only_what_changed(tmp_path, capfd):
    script, model = write_script("platformio", tmp_path), save(classifier(), tmp_path / "my mödel $1;.tir")
    env = Environment(PROJECT_DIR=tmp_path, PROJECT_WORKSPACE_DIR=tmp_path / ".pio", PIOENV="board")
    env["custom_tinycc_executable"] = TINYCC

    def build(models):
        env["custom_tinycc_models"] = models
        runpy.run_path(str(script), {"Import": lambda name: None, "env": env})
        return capfd.readouterr().out

    line = f'\nkws = "{model.name}" --target esp32'
    assert build(line) == "tinycc: compiling kws\n"
    library = Path(*env["LIBSOURCE_DIRS"], "kws")
    assert build(line) == ""
    os.utime(library / "kws.h", (0, 0))
    save(with_changed_weight(classifier(), "stem"), model)
    assert build(line) == "tinycc: compiling kws\n"
    assert (library / "kws.h").stat().st_mtime == 0
    with pytest.raises(SystemExit, match="could not compile other"):
        build("other = absent.tflite")
    assert not library.exists()


def test_platformio_watches_folders_and_external_weights(tmp_path):
    watched = [tmp_path / name for name in ("net.onnx", "net.onnx.data", "data [v2]/cat/a.png")]
    for path in [*watched, tmp_path / "other.onnx"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert find_inputs(["net.onnx", "--quantize", "int8", "--calibration=data [v2]", ""], tmp_path) == watched


def test_platformio_lines_keep_windows_paths():
    assert parse_models('a = models\\a#1.onnx -t esp32\n\nb="it\'s b.h5"') == {
        "a": ["models\\a#1.onnx", "-t", "esp32"],
        "b": ["it's b.h5"],
    }


@pytest.mark.parametrize("text", ["a.tflite", "a =", 'a = "open', "a = x\na = y", "../a = x"])
def test_a_bad_platformio_line_is_named(text):
    with pytest.raises(SystemExit, match="custom_tinycc_models takes"):
        parse_models(text)


def test_the_script_command(tmp_path):
    command = [sys.executable, "-m", "tinycc", "script"]
    run(tmp_path, *command, "cmake", "-o", "cmake")
    assert "function(tinycc_add_model" in (tmp_path / "cmake" / "tinycc.cmake").read_text()
    assert "No such command 'bazel'" in run(tmp_path, *command, "bazel", status=2)

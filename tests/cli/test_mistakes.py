"""A newcomer's mistakes each give one error that says what to do, and harm no file."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tinycc
from tests.cli.test_cli import EXAMPLE
from tinycc.compiler.builder import Builder
from tinycc.compiler.types import DType, TensorType


@pytest.fixture(scope="module")
def net():
    return tinycc.compile(EXAMPLE)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"taget": "esp32"}, "did you mean target"),
        ({"output": "folder"}, r"call write\(folder\)"),
        ({"xyzzy": 1}, "lists them"),
        ({"target": None}, "target takes a name or a path"),
        ({"name": 3}, "name takes a string"),
        ({"yielding": "no"}, "True or False"),
        ({"codebook": 4.5}, "a whole number"),
        ({"prune": "0.5"}, "a number"),
        ({"audio": 3}, "a name or a path"),
        ({"dump_ir": "a\0"}, "a path"),
        ({"skip_pass": "layout"}, "a list of strings"),
        ({"input_shape": (1, 24, 24, 1)}, "a dictionary of shapes"),
        ({"input_shape": {0: (None, 24, 24, 1)}}, "a dictionary of shapes"),
        ({"input_value": {0: "a"}}, "a dictionary of numbers"),
        ({"audio_rate": 48000}, "--audio-rate does nothing without --audio"),
        ({"epochs": 3}, "without --finetune"),
        ({"float_ports": True}, "without --quantize"),
        ({"data_scale": np.ones(3)}, "without --calibration"),
    ],
)
def test_a_wrong_option_is_named(options, complaint):
    with pytest.raises(tinycc.TinyccError, match=complaint):
        tinycc.compile(EXAMPLE, **options)


def test_numpy_numbers_serve_as_options():
    shape = {np.int64(0): np.array([1, 24, 24, 1])}
    net = tinycc.compile(EXAMPLE, ram=np.int64(4096), keep_input=np.True_, input_shape=shape)
    assert net.ram_bytes <= 4096


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda net: net.run("x.npy"), "takes numbers, not 'x.npy'"),
        (lambda net: net.run([[1], [1, 2]]), "differ in length"),
        (lambda net: net.verify(samples=10**11), "at most 10,000"),
        (lambda net: net.verify(samples="3"), "a whole number"),
        (lambda net: net.verify(seed=-1), "0 or more"),
        (lambda net: net.write(None), "takes a path"),
        (lambda net: net.write("\ud800"), "takes a path"),
        (lambda net: net.export_onnx("train.npz"), "end train.npz in .onnx"),
        (lambda net: net.golden_record("a.golden", samples="3"), "a whole number"),
        (lambda net: net.golden_check("a.golden", max_ram_growth="2%"), "takes a number"),
        (lambda net: tinycc.build(net, "main.c"), "first argument takes a path"),
        (lambda net: tinycc.build("main.c", EXAMPLE), "what tinycc.compile returns"),
        (lambda net: tinycc.build("main.c", net, flags="-O2"), "a list of strings"),
    ],
)
def test_a_wrong_argument_is_named(net, tmp_path, monkeypatch, mistake, complaint):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tinycc.TinyccError, match=complaint):
        mistake(net)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("model.onnx", "rename it to end in .tflite"), ("model.bin", "rename it to end in .tflite"), ("", "is a folder")],
)
def test_a_misnamed_model_is_recognized(tmp_path, name, complaint):
    shutil.copy(EXAMPLE, tmp_path / name)
    with pytest.raises(tinycc.ModelError, match=complaint):
        tinycc.compile(tmp_path / name)


def test_a_c_array_that_is_no_model_is_refused(tmp_path):
    (tmp_path / "model.cc").write_text("const unsigned char model[] = {0x1c};")
    with pytest.raises(tinycc.ModelError, match="no whole C array of a TFLite model"):
        tinycc.compile(tmp_path / "model.cc")


def test_no_output_replaces_an_input(net, command, tmp_path):
    shutil.copy(EXAMPLE, tmp_path / "model.tflite")
    net.export_onnx(tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.zeros((24, 24)))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert ".npy or .npz" in command("run", "model.tflite", "-o", "model.tflite", fails=True)
    assert "also an input" in command("run", "model.tflite", "-i", "x.npy", "-o", tmp_path / "x.npy", fails=True)
    assert "also an input" in command("compile", "model.onnx", "--export-onnx", "model.onnx", fails=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_unscaled_pixels_bring_a_warning(net, caplog):
    net.run(np.full((24, 24), 1.2))
    assert not caplog.text
    net.run(np.full((24, 24), 200.0))
    assert "holds 0 to 1" in caplog.text


def test_a_name_may_hold_a_lone_surrogate(tmp_path):
    builder = Builder()
    builder.layer_name = "\ud800"
    x = builder.input("\ud800", TensorType((1, 4), DType.FLOAT32))
    net = tinycc.compile(builder.finish(builder.elementwise("abs", x)))
    assert r"\ud800" in (net.write(tmp_path, report=True) / "report.html").read_text(encoding="utf-8")
    assert net.verify(samples=1).passed


def test_threads_that_share_a_model_get_their_own_results(net):
    pictures = np.random.default_rng(0).integers(-128, 128, (16, 24, 24)) >> np.arange(16)[:, None, None] % 8
    pictures = pictures.astype(np.int8)
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(net.run, pictures))
    assert np.array_equal(np.concatenate(results), net.run(pictures))


def test_the_usual_ways_to_ask_for_help_and_the_version_work(command):
    assert "..." not in command("-h").partition("Commands:")[2]
    assert command("--version").split() == ["tinycc", tinycc.__version__]

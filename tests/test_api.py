import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tinycc
from tests import strategies
from tests.cli.test_cli import EXAMPLE
from tinycc.compiler.fixed_point import quantize
from tinycc.compiler.interpreter import Interpreter
from tinycc.data.input_files import read_inputs


@pytest.fixture(scope="module")
def net():
    return tinycc.compile(EXAMPLE)


def test_run_takes_one_sample_or_many_as_real_or_stored_values(net):
    reals = np.random.default_rng(0).random((5, 24, 24))
    stored = quantize(reals, net.inputs[0].type)
    (expected,) = Interpreter(net.graph).run([stored[0].reshape(1, 24, 24, 1)])
    assert np.array_equal(net.run(reals[0]), expected)
    assert net.run(reals).shape == (5, 4)
    assert np.array_equal(net.run(reals), net.run(stored.reshape(5, -1).tolist()))


@pytest.mark.parametrize(
    ("inputs", "complaint"),
    [
        ([], "1, not 0"),
        ([np.zeros((12, 48))], "does not fit"),
        ([np.full((24, 24), 200, np.uint8)], "cannot hold these uint8"),
        ([[0] * 576], "int64 integers may be real or stored"),
        ([np.full((24, 24), np.nan)], "NaN"),
        ([np.full((24, 24), "a")], "takes numbers"),
    ],
)
def test_run_refuses_what_it_would_have_to_guess(net, inputs, complaint):
    with pytest.raises(tinycc.TinyccError, match=complaint):
        net.run(*inputs)


def test_input_files(net, tmp_path):
    images, ports = np.arange(2 * 576).astype(np.int8).reshape(2, 1, 24, 24, 1), net.graph.inputs
    np.savez(tmp_path / "data.npz", x=images, y=[0, 1])
    images.tofile(tmp_path / "data.bin")
    for name in ("data.npz", "data.bin"):
        assert np.array_equal(read_inputs([tmp_path / name], ports)[0], images)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:700])
        with pytest.raises(tinycc.TinyccError, match="whole"):
            read_inputs([tmp_path / name], ports)


def test_a_picture_is_not_an_input_file(net):
    with pytest.raises(tinycc.TinyccError, match=r"takes \.npy"):
        read_inputs([Path("cat.png")], net.graph.inputs)


def test_verify_names_the_first_wrong_layer():
    net = tinycc.compile(strategies.network(np.random.default_rng(3), blocks=4))
    net.files  # noqa: B018 - the C is now fixed, and only the interpreter sees the change below
    node = next(node for node in net.graph.nodes if node.op.mnemonic == "conv")
    node.output.name = "planted"
    node.inputs = (*node.inputs[:2], replace(node.inputs[2], data=node.inputs[2].array + 3000))
    result = net.verify(references=False)
    assert not result.passed and result.checks[0].mismatch.layer == "planted"


def test_the_example_classifies_its_pictures():
    printed = subprocess.run([sys.executable, EXAMPLE.with_name("classify.py")], capture_output=True, text=True).stdout
    assert int(printed.split(" names ")[1].split()[0]) > 380

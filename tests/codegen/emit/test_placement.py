"""--weights-in-ram."""

import numpy as np
import pytest

import tinycc
from tests.small_models import classifier, run
from tests.support import WARNINGS, assert_matches
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Dense, Gather
from tinycc.compiler.types import DType, TensorType


def perceptron(layers=6, width=64):
    """Each layer has 16 KB of weights."""
    random, builder = np.random.default_rng(0), Builder()
    x = builder.input("x", TensorType((1, width), DType.FLOAT32))
    for _ in range(layers):
        weights = Value.constant(random.normal(0, 0.1, (width, width)).astype("f4"))
        x = builder.elementwise("abs", builder.apply(Dense(), x, weights, Value.constant(np.zeros(width, "f4"))))
    return builder.finish(x)


@pytest.mark.parametrize("target", ["host", "cortex-m7", "esp32"])
@pytest.mark.parametrize("options", [{}, {"weights_blob": True}])
def test_the_results_are_the_same(target, options):
    net = assert_matches(classifier(), target, weights_in_ram=1500, **options)
    assert net.ram_bytes - net.report["arena_bytes"] == net.report["weights_in_ram_bytes"] <= 1500


def test_the_linker_puts_just_that_much_with_the_data(tmp_path):
    net = tinycc.compile(perceptron(), "cortex-m4", name="net", weights_in_ram="40K")
    net.write(tmp_path)
    flags = ["-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard", "-O2", "-nostdlib", *WARNINGS]
    assert run(tmp_path, "arm-none-eabi-gcc", *flags, "-Wl,-e,0", "net_weights.c", "-o", "net.elf") == ""
    sizes = dict(line.split()[:2] for line in run(tmp_path, "size", "-A", "net.elf").splitlines() if line)
    assert 32 * 1024 <= int(sizes[".data"]) == net.report["weights_in_ram_bytes"] <= 40 * 1024


def test_it_saves_the_esp32_the_waits_that_the_estimate_says():
    usual, placed = (tinycc.compile(perceptron(), "esp32", weights_in_ram=size) for size in (None, "52K"))
    assert placed.bench().memory_cycles < 0.6 * usual.bench().memory_cycles
    assert placed.report["estimated_memory_cycles"] < 0.6 * usual.report["estimated_memory_cycles"]


def test_the_arena_comes_first_under_a_ram_budget():
    net = tinycc.compile(perceptron(), "esp32", weights_in_ram="64K", ram="20K")
    assert 16 * 1024 < net.ram_bytes <= 20 * 1024


def test_a_table_of_which_one_row_is_read_comes_last():
    random, builder = np.random.default_rng(0), Builder()
    table, weights = (Value.constant(random.normal(size=(rows, 32)).astype("f4")) for rows in (64, 48))
    row = builder.apply(Gather(0), table, builder.input("token", TensorType((1,), DType.INT32)))
    graph = builder.finish(builder.apply(Dense(), row, weights, Value.constant(np.zeros(48, "f4"))))
    in_ram = tinycc.compile(graph, weights_in_ram=table.type.nbytes).report["weights_in_ram_bytes"]
    assert weights.type.nbytes <= in_ram < table.type.nbytes

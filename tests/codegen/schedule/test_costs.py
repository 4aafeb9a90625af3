"""The cost model against the simulator, and the choices that follow from it."""

import numpy as np
import pytest

import tinycc
from tests import strategies
from tinycc.compiler.builder import Builder
from tinycc.compiler.types import DType, TensorType

SAME = {"size": (3, 3), "strides": (1, 1), "dilations": (1, 1), "pads": ((1, 1), (1, 1)), "style": "normal"}


def stack(side, *channels, dtype=DType.INT8):
    random, builder = np.random.default_rng(0), Builder()
    x = builder.input("x", TensorType((1, side, side, channels[0]), dtype, strategies.quantization(random, dtype)))
    for count in channels[1:]:
        x = strategies.add_conv(builder, random, x, channels=count, **SAME)
    return builder.finish(x)


@pytest.mark.parametrize("cores", [1, 2])
@pytest.mark.parametrize("shape", [(16, 4, 16, 8), (8, 16, 64, 96)], ids=["fits the cache", "outgrows it"])
def test_the_printed_time_is_near_the_simulated_one(shape, cores):
    net = tinycc.compile(stack(*shape), "esp32", cores=cores)
    report, simulated = net.report, net.bench()
    assert report["estimated_cost"] == pytest.approx(simulated.cycles, rel=0.1)
    assert report["sdk_default"]["estimated_cost"] == pytest.approx(simulated.sdk_default.cycles, rel=0.15)
    assert bool(report["estimated_memory_cycles"]) == (net.flash_bytes > 32768)


@pytest.mark.parametrize("dtype", [DType.INT8, DType.FLOAT32])
def test_weights_that_outgrow_the_cache_are_read_once_by_default(dtype):
    net = tinycc.compile(stack(8, 16, 64, 64, dtype=dtype), "esp32")
    assert 32 * sum(layer.misses for layer in net.bench().layers) <= 1.3 * net.flash_bytes


def test_reading_flash_again_to_meet_a_budget_is_reported():
    graph = stack(16, 8, 64, 64, 8)
    least = tinycc.compile(graph, "esp32", optimize="ram").ram_bytes
    net = tinycc.compile(graph, "esp32", ram=least)
    assert net.report["flash_reread_bytes"] > net.flash_bytes and "read again in each run" in str(net)


def test_the_summary_gives_the_time_with_both_flash_modes():
    text = str(tinycc.compile(stack(8, 16, 64, 96), "esp32"))
    assert " ms at 240 MHz and QIO flash at 80 MHz, " in text and "% of it waiting for memory" in text
    assert "with ESP-IDF's defaults, " in text and " ms at 160 MHz and DIO flash at 40 MHz, " in text
    assert " ms " not in str(tinycc.compile(stack(4, 4, 4), "portable"))


@pytest.mark.parametrize("target", ["cortex-m7", "esp32"])
def test_no_objective_gives_up_much_for_little(target):
    graph = stack(24, 3, 16, 48, 48, 8)
    usual, ram, flash = (tinycc.compile(graph, target, optimize=goal).report for goal in ("speed", "ram", "flash"))
    assert ram["ram_bytes"] < usual["ram_bytes"] and ram["estimated_cost"] <= 2 * usual["estimated_cost"]
    growth = max(flash[key] / usual[key] for key in ("estimated_cost", "ram_bytes"))
    assert flash["flash_bytes"] <= usual["flash_bytes"] * (0.8 if growth > 2 else 1)

"""--cores 2 gives the same bits, with no race, on threads, in the simulator and under FreeRTOS."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import tinycc
from tests import strategies
from tests.small_models import classifier
from tests.support import WARNINGS, assert_matches
from tinycc.compiler.builder import Builder
from tinycc.compiler.types import DType, TensorType
from tinycc.data.samples import random_samples
from tinycc.validation.harness import Firmware

FREERTOS = Path(__file__).with_name("freertos")
THREAD_SANITIZER = (*WARNINGS, "-O1", "-g", "-fsanitize=thread")
OPTIONS = [{}, {"optimize": "ram"}, {"optimize": "ram", "keep_input": True, "weights_blob": True}]


def network(seed):
    random = np.random.default_rng(seed)
    return strategies.network(random, blocks=4, shape=(1, 20, 12, 8), dtype=[DType.INT8, DType.FLOAT32][seed % 2])


@pytest.mark.parametrize("seed", range(6))
def test_two_threads_never_race(seed):
    net = tinycc.compile(network(seed), name="net", cores=2, **OPTIONS[seed % 3])
    assert net.report["cores"] == 2
    samples = random_samples(net.graph.inputs, 3)
    on_threads = Firmware(net.sources, flags=THREAD_SANITIZER).run(samples)
    on_one = Firmware(net.sources, flags=("-O1", "-UBOARD_HAS_TWO_CORES")).run(samples)
    assert all(map(np.array_equal, on_threads, on_one))


@pytest.mark.parametrize(("seed", "target"), [(6, "host"), (8, "esp32"), (10, "esp32"), (9, "esp32"), (12, "esp32s3")])
def test_every_layer_is_right_when_either_core_lags(seed, target):
    assert_matches(network(seed), target, cores=2, samples=3, **OPTIONS[seed % 3])


def test_a_model_with_nothing_to_share_runs_on_core_0():
    builder = Builder()
    x = builder.input("x", TensorType((1, 4), DType.FLOAT32))
    net = assert_matches(builder.finish(builder.elementwise("neg", x)), cores=2, samples=3)
    assert net.report["cores"] == 1 and b"net_run_core" in net.files["net.h"]


def test_two_cores_are_faster_at_either_flash_speed():
    one, two = (tinycc.compile(network(8), "esp32", cores=cores).bench() for cores in (1, 2))
    assert two.cycles < 0.7 * one.cycles and two.sdk_default.cycles < one.sdk_default.cycles


def test_under_freertos_a_run_takes_the_other_core_and_gives_it_back(tmp_path):
    folder = tinycc.compile(classifier(), name="net", cores=2).write(tmp_path / "net")
    flags = [*THREAD_SANITIZER, "-pthread", "-DESP_PLATFORM", "-DNET_PROFILE", f"-I{FREERTOS}", f"-I{folder}"]
    subprocess.run(["gcc", *flags, FREERTOS / "firmware.c", *folder.glob("*.c"), "-o", tmp_path / "run"], check=True)
    output = subprocess.run([tmp_path / "run"], capture_output=True, text=True, timeout=120, check=True).stdout
    counts = {name: int(count) for name, count in map(str.split, output.splitlines())}
    assert counts["wrong_outputs"] == counts["wrong_helpers"] == counts["steps_with_no_heap"] == 0
    assert counts["tasks"] == 2 and counts["steps"] > 0 and counts["sleeps"] > 0
    assert counts["early_rests"] == 0 < counts["rests"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cores": 3}, "1 or 2"),
        ({"cores": 2, "target": "cortex-m7"}, "cortex-m7 has one core"),
        ({"cores": 2, "stream_input": True}, "--stream-input"),
        ({"cores": 2, "yielding": True}, "--yielding"),
    ],
)
def test_what_cannot_use_two_cores_is_refused(options, message):
    with pytest.raises(tinycc.TinyccError, match=message):
        tinycc.compile(classifier(), **options)

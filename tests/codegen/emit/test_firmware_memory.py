"""What the memories and compilers of real boards ask of the generated code."""

from pathlib import Path

import numpy as np
import pytest

import tinycc
from tests.small_models import classifier, run, running_sum
from tests.support import WARNINGS, assert_matches
from tinycc import audio
from tinycc.compiler.builder import Builder
from tinycc.compiler.operators import Concat, Slice
from tinycc.compiler.types import DType, Quantization, TensorType

TRAPS_UNALIGNED = ("-O2", "-DBOARD_TRAP_UNALIGNED", "-Wl,--defsym=memcpy=memmove,-u,memmove", *WARNINGS)


def history(width=3, dtype=DType.INT8):
    builder, type = Builder(), TensorType((1, 4, width), dtype)
    state = builder.state("history", type, np.arange(type.size).astype(dtype.numpy).reshape(type.shape))
    joined = builder.apply(Concat(1), state.value, builder.input("x", type.with_shape((1, 1, width))))
    state.update = builder.apply(Slice((0, 1, 0), type.shape, (1, 1, 1)), joined)
    return builder.finish(joined)


def listener(preset="kws-8khz", dtype=DType.INT8):
    builder, quant = Builder(), None if dtype.is_float else Quantization.per_tensor(0.2)
    return builder.finish(builder.input("x", TensorType(audio.spec(preset).shape, dtype, quant)))


@pytest.mark.parametrize(
    ("graph", "options"),
    [(history(4), {}), (history(2, DType.FLOAT32), {}), (running_sum(), {}), (classifier(), {"yielding": True})],
)
def test_no_port_shares_a_cache_line_with_the_state(graph, options):
    net = assert_matches(graph, "cortex-m7", samples=3, **options)
    for base in (0, 16):
        last_line = (base + net.report["state_bytes"] - 1) // 32
        assert all((base + port.place.offset) // 32 > last_line for port in [*net.inputs, *net.outputs])


@pytest.mark.parametrize(
    ("graph", "options"),
    [(history(1), {}), (history(2), {}), (history(3), {}), (classifier(), {"optimize": "ram", "stream_input": True})],
)
def test_plain_o2_makes_no_unaligned_access(graph, options):
    assert_matches(graph, "cortex-m7", flags=TRAPS_UNALIGNED, **options)


def test_clang_is_told_the_alignment_of_the_weights(monkeypatch):
    """On x86-64 it otherwise takes any array of 16 bytes to be aligned to 16."""
    monkeypatch.setenv("CC", "clang-22")
    net = assert_matches(classifier(DType.FLOAT32), flags=("-O2", *WARNINGS))
    declarations = [x for x in net.files["net_internal.h"].decode().splitlines() if x.endswith("];")]
    assert declarations and all(line.startswith("extern NET_ALIGNED(4) ") for line in declarations)


@pytest.mark.parametrize(
    ("graph", "options"),
    [
        (classifier(), {"optimize": "ram", "stream_input": True}),
        (classifier(DType.FLOAT32), {"weights_blob": True, "yielding": True}),
        (history(), {}),
        (listener(), {"audio": "kws-8khz", "audio_rate": 16000}),
    ],
)
def test_every_file_builds_as_cpp(tmp_path, graph, options):
    tinycc.compile(graph, "cortex-m7", name="net", self_test=True, **options).write(tmp_path)
    arm = ["arm-none-eabi-g++", "-mthumb", "-mcpu=cortex-m7", "-mfpu=fpv5-d16", "-mfloat-abi=hard"]
    run(tmp_path, *arm, *WARNINGS, "-xc++", "-fsyntax-only", *tmp_path.rglob("*.c"))
    if "weights_blob" not in options:
        run(tmp_path, "clang++-22", *WARNINGS, "-xc++", *tmp_path.rglob("*.c"), "-o", "program")
        assert run(tmp_path, tmp_path / "program").endswith("PASS\n")


def test_the_manual_names_no_model_net():
    """Zephyr has its own NET_OK and net_init."""
    pages = (Path(__file__).parents[3] / "docs").glob("*.md")
    assert [page.name for page in pages if '"net.h"' in page.read_text(encoding="utf-8")] == []

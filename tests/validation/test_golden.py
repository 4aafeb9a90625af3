import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tinycc
from tests.small_models import LAYERS, classifier, run, running_sum, save, with_changed_weight
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Elementwise, Slice
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.passes import PIPELINE
from tinycc.testing import UPDATE, assert_golden
from tinycc.validation.golden.file import read_golden, write_golden
from tinycc.validation.golden.precision import Precision, precisions
from tinycc.validation.harness import Firmware

VERSION_1 = Path(__file__).with_name("version1")
KINDS = [DType.INT8, DType.FLOAT32]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    paths = {dtype: tmp_path_factory.mktemp("golden") / "net.golden" for dtype in KINDS}
    for dtype, path in paths.items():
        tinycc.golden_record(classifier(dtype), path)
    return paths


@pytest.mark.parametrize("target", ["host", "cortex-m7", "esp32"])
@pytest.mark.parametrize("kind", KINDS)
def test_files_of_version_1_still_pass(kind, target, monkeypatch):
    monkeypatch.delenv(UPDATE, raising=False)
    assert_golden(VERSION_1 / f"{kind}.tir", VERSION_1 / f"{kind}.golden", target)


@pytest.mark.parametrize("kind", KINDS)
def test_every_layer_of_version_1_is_still_compared_with_other_passes_and_schedules(kind):
    options = {"optimize": "ram", "skip_pass": [step.name for step in PIPELINE]}
    result = tinycc.golden_check(VERSION_1 / f"{kind}.tir", VERSION_1 / f"{kind}.golden", **options)
    assert (result.passed, result.compared, result.missing) == (True, len(LAYERS), ())


@pytest.mark.parametrize(
    ("target", "layer"), [("host", "stem"), ("cortex-m7", "depthwise"), ("esp32", "pointwise"), ("host", "scores")]
)
@pytest.mark.parametrize("kind", KINDS)
def test_one_changed_weight_fails_at_its_layer(recorded, kind, target, layer):
    result = tinycc.golden_check(with_changed_weight(classifier(kind), layer), recorded[kind], target)
    assert not result
    assert result.first_moved == layer
    assert f"the first that moved is {layer!r}" in str(result)


def test_it_is_the_built_code_that_is_checked(recorded, monkeypatch):
    def faulty(firmware, samples, trace=Firmware.trace):
        for each in trace(firmware, samples):
            next(array for value, array in each.layers.items() if value.name == "depthwise")[3] ^= 1
            yield each

    monkeypatch.setattr(Firmware, "trace", faulty)
    assert tinycc.golden_check(classifier(), recorded[DType.INT8]).moved == ("depthwise",)


def test_floats_have_a_tolerance(recorded):
    changed, path = with_changed_weight(classifier(DType.FLOAT32), "stem"), recorded[DType.FLOAT32]
    assert tinycc.golden_check(changed, path, tolerance=0.2)


def test_rows_and_channels_that_are_never_computed_do_not_count(tmp_path):
    builder = Builder()
    builder.graph = classifier()
    del builder.graph.nodes[3:]
    builder.graph.nodes[2].inputs[1].data[..., :4] = 0
    x = builder.graph.nodes[2].output
    graph = builder.finish(builder.apply(Slice((0, 0, 0, 0), (1, 2, *x.type.shape[2:]), (1, 1, 1, 1)), x, name="top"))
    tinycc.golden_record(graph, tmp_path / "a", skip_pass=[step.name for step in PIPELINE])
    net = tinycc.compile(graph, optimize="ram")
    assert net.graph.nodes[0].output.type.shape[-1] == 4
    result = net.golden_check(tmp_path / "a")
    assert (result.passed, result.compared) == (True, 4)


def test_samples_run_in_sequence_from_the_initial_state(tmp_path):
    golden = tinycc.golden_record(running_sum(), tmp_path / "a", np.full((3, 4), 2.0))
    assert golden.outputs[0][:, 0, 0].tolist() == [3, 5, 7]
    assert tinycc.golden_check(running_sum(), tmp_path / "a")


def test_recording_again_gives_the_same_bytes(recorded, tmp_path):
    tinycc.golden_record(classifier(), tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == recorded[DType.INT8].read_bytes()


def test_recording_never_replaces_another_kind_of_file(tmp_path):
    model = save(classifier(), tmp_path / "net.tir")
    with pytest.raises(tinycc.TinyccError, match="is there already and is not a golden file"):
        tinycc.golden_record(model, model)
    assert tinycc.compile(model).macs


def test_recording_replaces_a_golden_file_whose_keys_were_sorted(recorded, tmp_path):
    (tmp_path / "a").write_text(json.dumps(json.loads(recorded[DType.INT8].read_bytes()), indent=2000, sort_keys=True))
    assert len(tinycc.golden_record(classifier(), tmp_path / "a", samples=1).samples) == 1


def test_too_many_samples_are_refused_before_they_are_made(tmp_path):
    with pytest.raises(tinycc.TinyccError, match="record fewer samples"):
        tinycc.golden_record(classifier(), tmp_path / "a", samples=10**9)


def test_renamed_layers_are_reported_and_the_rest_decide(recorded):
    names = ("first", *LAYERS[1:])
    result = tinycc.golden_check(classifier(names=names), recorded[DType.INT8])
    assert (result.passed, result.missing) == (True, ("stem",))
    changed = with_changed_weight(classifier(names=names), "first")
    assert tinycc.golden_check(changed, recorded[DType.INT8]).first_moved == "depthwise"


def rounding_network(factor):
    builder = Builder()
    x = builder.input("x", TensorType((1, 4000), DType.FLOAT32))
    builder.layer_name = "scaled"
    x = builder.elementwise("mul", x, factor)
    return builder.finish(
        builder.apply(Elementwise("convert"), x, dtype=DType.INT8, quant=Quantization.per_tensor(0.01), name="rounded")
    )


def test_integers_rounded_from_floats_may_go_the_other_way(tmp_path):
    assert max(precisions(rounding_network(1.1)).values()) == Precision.ROUNDED
    before = tinycc.golden_record(rounding_network(1.1), tmp_path / "a")
    after = tinycc.golden_record(rounding_network(1.10005), tmp_path / "b")
    assert before.layers[-1].hash != after.layers[-1].hash
    assert tinycc.golden_check(rounding_network(1.10005), tmp_path / "a")
    assert tinycc.golden_check(rounding_network(1.3), tmp_path / "a").moved == ("scaled", "rounded")


def simulated(graph):
    """Each layer in floats between a dequantize and a quantize, as an ONNX QDQ file has it."""
    builder, convert = Builder(), Elementwise("convert")
    x = builder.input("x", graph.inputs[0].type)
    for node in graph.nodes[:3]:
        builder.layer_name = node.name
        real, weights = (builder.apply(convert, each, dtype=DType.FLOAT32) for each in (x, node.inputs[1]))
        y = builder.apply(node.op, real, weights, Value.constant(np.zeros(8, np.float32)))
        x = builder.apply(convert, y, dtype=DType.INT8, quant=node.output.type.quant)
    first = builder.apply(Slice((0, 0, 0, 7), (1, 1, 1, 1), (1, 1, 1, 1)), x, name="one element")
    return replace(builder.finish(first), simulates_quantization=True)


def test_simulated_quantization_fails_at_a_changed_weight_that_no_output_shows(tmp_path):
    tinycc.golden_record(simulated(classifier()), tmp_path / "a")
    result = tinycc.golden_check(simulated(with_changed_weight(classifier(), "pointwise")), tmp_path / "a")
    assert (result.moved, result.outputs) == (("pointwise",), ())


@pytest.mark.parametrize(
    ("size", "option"), [("ram_bytes", "ram"), ("flash_bytes", "flash"), ("cycles_with_flash", "cycle")]
)
def test_growth_fails_only_past_its_limit(tmp_path, size, option):
    net, path = tinycc.compile(classifier(), "esp32"), tmp_path / "a"
    golden = net.golden_record(path, samples=1)
    smaller = replace(golden.sizes, **{size: getattr(golden.sizes, size) * 10 // 11})
    write_golden(path, replace(golden, sizes=smaller))
    assert net.golden_check(path, **{f"max_{option}_growth": 12})
    result = net.golden_check(path, **{f"max_{option}_growth": 8})
    assert (result.passed, result.first_moved) == (False, None)
    assert "past the 8% allowed" in str(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "esp32", "max_ram_growth": 0}, "has the sizes for 'host'"),
        ({"max_cycle_growth": 0}, "cycles are not counted on 'host'"),
        ({"max_flash_growth": -1}, "--max-flash-growth takes a number"),
        ({"tolerance": float("nan")}, "--tolerance takes a number"),
    ],
)
def test_limits_that_cannot_be_checked_are_refused(recorded, options, message):
    with pytest.raises(tinycc.TinyccError, match=message):
        tinycc.golden_check(classifier(), recorded[DType.INT8], **options)


def test_another_models_file_is_refused(recorded):
    with pytest.raises(tinycc.TinyccError, match=r"inputs int8\[1,12,8,3\], and this model's are float32\[1,4\]"):
        tinycc.golden_check(running_sum(), recorded[DType.INT8])


def test_the_pytest_helper_records_only_when_asked(tmp_path, monkeypatch):
    path, changed = tmp_path / "a", with_changed_weight(classifier(), "pointwise")
    monkeypatch.setenv(UPDATE, "1")
    assert_golden(classifier(), path, inputs=[np.full((1, 12, 8, 3), 100, np.int8)])
    assert len(read_golden(path).samples) == 1
    monkeypatch.delenv(UPDATE)
    with pytest.raises(AssertionError, match="the first that moved is 'pointwise'"):
        assert_golden(changed, path)
    with pytest.raises(tinycc.TinyccError, match="`tinycc golden record` makes one"):
        assert_golden(changed, tmp_path / "absent")


def test_the_command_line(tmp_path):
    golden = [sys.executable, "-m", "tinycc", "golden"]
    save(classifier(), tmp_path / "net.tir")
    assert "4 samples and 5 layers" in run(tmp_path, *golden, "record", "net.tir", "-o", "a b.golden")
    check = [*golden, "check", "net.tir", "a b.golden", "--target", "host", "--max-ram-growth", "0%"]
    assert run(tmp_path, *check).endswith("PASS\n")
    save(with_changed_weight(classifier(), "depthwise"), tmp_path / "net.tir")
    assert "the first that moved is 'depthwise'" in run(tmp_path, *check, status=1)


def test_a_file_with_only_instructions_for_the_esp32_is_held_to_instructions(tmp_path):
    model, path = VERSION_1 / "int8.tir", tmp_path / "model.golden"
    tinycc.golden_record(model, path, target="esp32")
    golden, counted = read_golden(path), tinycc.compile(model, "esp32").bench()
    cycles = tinycc.golden_check(model, path, target="esp32", max_cycle_growth=0).sizes[-1]
    assert (cycles.what, cycles.recorded, cycles.now) == ("simulated cycles", counted.cycles, counted.cycles)
    write_golden(path, replace(golden, sizes=replace(golden.sizes, cycles_with_flash=None)))
    older = tinycc.golden_check(model, path, target="esp32", max_cycle_growth=0).sizes[-1]
    assert (older.what, older.recorded, older.now) == ("emulated instructions", *[counted.instructions] * 2)

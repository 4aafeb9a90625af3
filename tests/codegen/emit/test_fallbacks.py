"""Which kernels a build gets, and that it says so."""

import re
from dataclasses import replace

import numpy as np
import pytest

import tinycc
from tests import strategies
from tests.small_models import classifier, run
from tests.support import WARNINGS
from tinycc.codegen.emit.budgets import generate
from tinycc.codegen.options import CodegenOptions
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Dense, Elementwise
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.data.samples import random_samples
from tinycc.kernel import band
from tinycc.kernel.build import assign, function, loop
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Var
from tinycc.kernel.guards import Condition, Guard
from tinycc.targets.registry import find_target
from tinycc.validation.harness import Firmware, Mode
from tinycc.validation.verify import check_generated_code

ARM = ("arm-none-eabi-gcc", "-mthumb")
M4, M4_WITH_FPU = ("-mcpu=cortex-m4",), ("-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard")
WORKAROUND = "-DCONFIG_SPIRAM_CACHE_WORKAROUND=1"
IN_PSRAM = "(void *)0x3F800000"


def int8_then_float(kept=1.0, width=64):
    random, builder, steps = np.random.default_rng(0), Builder(), Quantization.per_tensor
    x = builder.input("x", TensorType((1, width), DType.INT8, steps(0.01)))
    weights = random.integers(-100, 100, (width, width), np.int8) * (random.random((width, width)) < kept)
    bias = Value.constant(np.zeros(width, np.int32))
    x = builder.apply(Dense(), x, Value.constant(weights, quant=steps(0.002)), bias, quant=steps(0.02))
    x = builder.apply(Elementwise("convert"), x, dtype=DType.FLOAT32, quant=None)
    weights, bias = random.normal(size=(16, width)).astype("f4"), np.zeros(16, "f4")
    return builder.finish(builder.apply(Dense(), x, Value.constant(weights), Value.constant(bias)))


def macros(folder, *compiler):
    return dict(re.findall(r"#define NET_(\w+) (.*)", run(folder, *compiler, "-E", "-dM", "net_config.h")))


@pytest.fixture(scope="module")
def esp32_folder(tmp_path_factory):
    return tinycc.compile(classifier(), "esp32", name="net").write(tmp_path_factory.mktemp("esp32"))


@pytest.mark.parametrize(
    ("defined", "cause", "may_use_psram"),
    [
        ("__clang__", "not an Xtensa", False),
        ("__XTENSA__", "neither an ESP32", False),
        ("__XTENSA__ __clang__", "", True),
        ("__XTENSA__ __clang__ __XTENSA_CALL0_ABI__", "call0", False),
        ("__XTENSA__ __clang__ NET_TUNED=0", "defined as 0", False),
        ("__XTENSA__ ESP_PLATFORM CONFIG_IDF_TARGET_ESP32", "", True),
        ("__XTENSA__ ESP_PLATFORM CONFIG_IDF_TARGET_ESP32S3", "", True),
        ("__XTENSA__ ESP_PLATFORM CONFIG_IDF_TARGET_ESP32S2 __clang__", "neither an ESP32", False),
        ("__XTENSA__ CONFIG_IDF_TARGET_ESP32 __ZEPHYR__", "Zephyr", False),
        ("__XTENSA__ __clang__ CONFIG_SPIRAM_CACHE_WORKAROUND", "", False),
        ("__XTENSA__ __clang__ CONFIG_SPIRAM_CACHE_WORKAROUND ARDUINO", "", True),
        ("__XTENSA__ __clang__ CONFIG_SPIRAM_CACHE_WORKAROUND ARDUINO BOARD_HAS_PSRAM", "", False),
        ("__XTENSA__ __clang__ CONFIG_SPIRAM_CACHE_WORKAROUND ARDUINO CONFIG_SPIRAM_BOOT_INIT", "", False),
    ],
)
def test_the_esp32s_guards_name_their_cause(esp32_folder, defined, cause, may_use_psram):
    found = macros(esp32_folder, "gcc", "-undef", *(f"-D{macro}" for macro in defined.split()))
    assert (found["TUNED"], found["FALLBACK"]) == (("0", "1") if cause else ("1", "0"))
    assert cause in found.get("TUNED_FAILS", found["FALLBACK_CAUSE"])
    assert found["USE_PSRAM"] == str(int(may_use_psram))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (M4_WITH_FPU, None),
        (M4, "some layers fall back to slower kernels, because the FPU is off"),
        (("-mcpu=cortex-m3",), "every layer falls back to plain C, because the core has no DSP"),
        (("-mcpu=cortex-m3", "-DNET_TUNED=0"), None),
    ],
)
def test_a_fallback_on_a_chip_is_announced_and_builds_under_werror(tmp_path, flags, message):
    tinycc.compile(int8_then_float(), "cortex-m4", name="net").write(tmp_path)
    printed = run(tmp_path, *ARM, *flags, *WARNINGS, "-fsyntax-only", *tmp_path.glob("*.c"))
    assert printed.count(message) == 1 if message else printed == ""


def test_a_desktop_builds_quietly_and_its_self_test_gives_the_cause(tmp_path):
    tinycc.compile(classifier(), "cortex-m4", name="net", self_test=True).write(tmp_path)
    assert run(tmp_path, "gcc", *WARNINGS, *tmp_path.rglob("*.c"), "-o", "program") == ""
    assert "kernels: plain C, because the processor is not a Cortex-M" in run(tmp_path, tmp_path / "program")


def test_with_the_fpu_off_only_float_layers_fall_back(tmp_path):
    net = tinycc.compile(int8_then_float(), "cortex-m4", name="net")
    net.write(tmp_path)
    on, off = (run(tmp_path, *ARM, *flags, "-S", "net_kernels.c", "-o", "-") for flags in (M4_WITH_FPU, M4))
    assert on.count("smla") == off.count("smla") > 0
    assert "vfma" in on and "vfma" not in off
    firmware = Firmware(net.sources, Mode.TRACE, ("-O2", "-mfloat-abi=soft", *WARNINGS))
    assert check_generated_code(firmware, random_samples(net.graph.inputs, 2)).passed


def test_each_build_names_a_blob_that_it_accepts(tmp_path):
    net = tinycc.compile(int8_then_float(), "cortex-m4", name="net", weights_blob=True)
    net.write(tmp_path)
    for flags in (M4_WITH_FPU, M4, ("-mcpu=cortex-m3",)):
        found = macros(tmp_path, *ARM, *flags)
        blob = net.files[found["WEIGHTS_FILE"].strip('"')]
        assert found["WEIGHTS_BYTES"] == f"{len(blob)}u"
    main = """#include "board.h"
        #include "net.h"
        static net_arena_t arena;
        static NET_ALIGNED(16) uint8_t blob[NET_WEIGHTS_BYTES];
        int main(void) {
            if (net_init(&arena) || !board_read(blob, sizeof blob)) return 1;
            if (net_bind_weights(&arena, blob, sizeof blob)) return 1;
            board_read(net_input0(&arena), NET_INPUT0_BYTES);
            net_run(&arena);
            board_write(net_output0(&arena), NET_OUTPUT0_BYTES);
            return 0;
        }"""
    (tmp_path / "main.c").write_text(main.replace("        #", "#"))
    x = np.arange(64, dtype=np.int8)[None]
    mixed = net.files[macros(tmp_path, *ARM, *M4)["WEIGHTS_FILE"].strip('"')]
    result = tinycc.build(tmp_path / "main.c", net, flags=["-mfloat-abi=soft"]).run(mixed + x.tobytes())
    np.testing.assert_allclose(np.frombuffer(result.output, "f4"), net.run(x)[0], atol=1e-4)


@pytest.mark.parametrize("target", ["cortex-m7", "esp32"])
def test_a_sparse_layer_falls_back_to_sparse_plain_c(target):
    net = tinycc.compile(int8_then_float(kept=0.1, width=256), target, flash="48K")
    assert net.report["fallback_flash_bytes"] <= 48 * 1024
    assert all(kernel.weight_bytes < 256 * 256 / 3 for kernel in net.sources.program.stages[0].alternatives)


@pytest.mark.parametrize(("flags", "offset"), [((), 1), (("-DNET_USE_VECTORS=0",), 2), (("-DNET_TUNED=0",), 0)])
def test_a_layer_steps_down_through_its_tiers(flags, offset):
    """Each tier is wrong by an amount of its own, which shows the one that ran."""

    def tier(node, offset, cost, guard=None):
        i, x, y = Var("i"), band.operand(node), band.result(node)
        driver = function("negate", "Negates.", loop(i, 4, assign(y[i], float(offset) - x[i])))
        return Kernel("negated", lambda: driver, lambda rows: cost, code_bytes=0, guard=guard)

    vectors, host, builder = Guard("USE_VECTORS", (Condition("1", ""),)), find_target("host"), Builder()
    isa = replace(host.isa, kernels=lambda node: [tier(node, 2, cost=2), tier(node, 1, cost=1, guard=vectors)])
    graph = builder.finish(builder.elementwise("neg", builder.input("x", TensorType((4,), DType.FLOAT32))))
    sources = generate(graph, "net", replace(host, isa=isa), CodegenOptions())
    (result,) = Firmware(sources, flags=(*WARNINGS, *flags)).run([[np.ones(4, "f4")]])
    assert result.tolist() == [[offset - 1] * 4]


def test_under_the_psram_workaround_only_layers_in_the_slow_memory_are_plain_c():
    graph = strategies.network(np.random.default_rng(3), blocks=5, shape=(1, 16, 12, 4))
    net = tinycc.compile(graph, "esp32", name="net", ram=1500, slow_ram="64K")
    layers = net.sources.module.procedures[-1].layers
    build = frozenset([net.target.isa.guard])
    kinds = set()
    for layer in (x for x in layers if len(x.stage.alternatives) > 1):
        is_slow = any(place and place.slow for place in [*layer.stage.operands, *layer.stage.results])
        (call,) = (call for call in layer.calls if build in call.builds)
        assert (call.kernel is layer.stage.alternatives[-1]) == is_slow
        kinds.add(is_slow)
    assert kinds == {False, True}
    firmware = Firmware(net.sources, Mode.TRACE, ("-O2", WORKAROUND, *WARNINGS))
    assert check_generated_code(firmware, random_samples(net.graph.inputs, 1)).passed


def test_under_the_psram_workaround_an_arena_or_a_blob_in_psram_is_refused(tmp_path):
    net = tinycc.compile(classifier(), "esp32", name="net", weights_blob=True)
    main = f"""#include "board.h"
#include "net.h"
static net_arena_t arena;
int main(void) {{
    uint8_t results[4], ignores_them;
    results[0] = NET_TUNED, results[1] = net_init(&arena), results[2] = net_init({IN_PSRAM});
    results[3] = net_bind_weights(&arena, {IN_PSRAM}, NET_WEIGHTS_BYTES);
    board_write(results, 4);
    if (board_read(&ignores_them, 1)) net_run({IN_PSRAM});
    return 0;
}}"""
    (tmp_path / "main.c").write_text(main)
    firmware = tinycc.build(tmp_path / "main.c", net, flags=[WORKAROUND, *WARNINGS])
    assert list(firmware.run().output) == [1, 0, 3, 3]
    with pytest.raises(tinycc.ToolError, match=r"(?i)illegal"):
        firmware.run(b"\1")

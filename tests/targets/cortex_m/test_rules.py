"""What an emulator cannot see: the size of loops, weights and stacks; honest costs; and where the assembly builds."""

import re

import numpy as np
import pytest

import tinycc
from tests import strategies as make
from tests.support import WARNINGS, assert_matches
from tinycc.compiler.builder import Builder
from tinycc.compiler.types import DType, TensorType
from tinycc.kernel.statements import Assembly
from tinycc.targets.cortex_m import CORTEX_M4, CORTEX_M7
from tinycc.targets.toolchain import call

SAME = {"size": (3, 3), "strides": (1, 1), "dilations": (1, 1), "pads": ((1, 1), (1, 1))}


@pytest.fixture(scope="module")
def large_layers():
    """Nodes with each of their kernels, at sizes that are too slow to run."""
    random = np.random.default_rng(0)
    graphs = [
        *(make.layer(random, make.add_conv, (1, 14, 14, depth), channels=64, **SAME) for depth in (3, 40, 64, 512)),
        make.layer(random, make.add_conv, (1, 49, 40, 1), channels=8, size=(10, 8)),
        make.layer(random, make.add_conv, (1, 14, 14, 256), channels=64, dtype=DType.FLOAT32, **SAME),
        *(make.layer(random, make.add_depthwise, (1, 30, 30, 1280), size=(size, size)) for size in (3, 5, 7, 9, 15)),
        make.layer(random, make.add_depthwise, (1, 14, 14, 64), DType.FLOAT32, size=(5, 5)),
        make.layer(random, make.add_depthwise, (1, 200, 1, 64), size=(61, 1)),
        *(make.layer(random, make.add_dense, (1, 4000), channels=63, zeros=zeros) for zeros in (0, 0.9)),
        make.layer(random, make.add_pool, (1, 30, 30, 512), kind="max", size=(5, 5)),
        make.layer(random, make.add_binary, (1, 30, 30, 512), function="mul"),
    ]
    return [(node, kernel, kernel.generate()) for g in graphs for node in g.nodes for kernel in CORTEX_M7.kernels(node)]


def _listings(driver):
    return [list(routine.lines("f")) for routine in driver.callees if isinstance(routine, Assembly)]


def test_hot_loops_stay_under_4_kb(large_layers):
    """The loop over tiles of channels may be longer, since each of its trips runs a whole block."""
    for _, kernel, code in large_layers:
        for lines in _listings(code):
            ends = {line[4:]: index for index, line in enumerate(lines) if line.startswith("bne ")}
            lengths = sorted(end - lines.index(f"{label}:") for label, end in ends.items())
            assert all(4 * length < 4096 for length in lengths[:-1] or lengths), kernel.encoding


def test_weights_are_not_widened_in_flash(large_layers):
    for node, kernel, code in large_layers:
        assert kernel.weight_bytes == sum(x.contents().nbytes for x in code.buffers if x.contents), kernel.encoding
        if node.macs:
            weights = node.inputs[1].array
            rounding = weights.nbytes / 3 if weights.shape[-1] == 1 else weights.nbytes / 16
            assert kernel.weight_bytes <= weights.nbytes + rounding + 32 * len(weights), kernel.encoding


def test_kernels_that_say_so_prefetch_their_weights_on_the_m7_alone(large_layers):
    for _, kernel, code in large_layers:
        assert kernel.prefetches == any("pld" in line for lines in _listings(code) for line in lines), kernel.encoding
    assert not any(kernel.prefetches for kernel in CORTEX_M4.kernels(large_layers[0][0]))


def test_routines_take_little_stack(large_layers):
    for _, kernel, code in large_layers:
        for lines in _listings(code):
            frame = sum(int(line.split("#")[1]) for line in lines if line.startswith("sub sp"))
            assert frame + 36 + 64 * any(line.startswith("vpush") for line in lines) <= 320, kernel.encoding


@pytest.mark.parametrize("isa", [CORTEX_M7, CORTEX_M4], ids=lambda isa: isa.name)
def test_every_int8_layer_has_a_tuned_kernel(isa):
    random = np.random.default_rng(1)
    for add in [make.add_conv, make.add_depthwise, make.add_dense] * 12:
        (node,) = make.layer(random, add).nodes
        assert list(isa.kernels(node)), node.signature


def _network(dtype=DType.INT8):
    random, builder = np.random.default_rng(2), Builder()
    x = builder.input("x", TensorType((1, 12, 12, 3), dtype, make.quantization(random, dtype)))
    for channels in (16, 24):
        x = make.add_conv(builder, random, x, channels=channels, style="normal", **SAME)
    x = make.add_binary(builder, random, x, make.add_depthwise(builder, random, x, style="normal", **SAME))
    x = make.add_pool(builder, random, x, kind="max", size=(2, 2), strides=(2, 2))
    return builder.finish(make.add_dense(builder, random, builder.reshape(x, (1, x.type.size)), style="normal"))


def test_costs_are_within_a_tenth_of_the_pipeline_model():
    benchmark = tinycc.compile(_network(), "cortex-m7").bench()
    for layer in (layer for layer in benchmark.layers if layer.macs):
        assert layer.estimate == pytest.approx(layer.cycles, rel=0.1), layer.kernel


@pytest.mark.parametrize(
    "flags", [["-O0"], ["-Os", "-mfloat-abi=soft"], ["-O2", "-mfloat-abi=softfp", "-flto"]], ids=str
)
@pytest.mark.parametrize("dtype", [DType.INT8, DType.FLOAT32])
def test_builds_under_any_flags(dtype, flags):
    assert_matches(_network(dtype), "cortex-m4", samples=1, flags=[*WARNINGS, "-std=c99", *flags])


@pytest.mark.parametrize(("cpu", "dtype"), [("cortex-m33", DType.INT8), ("cortex-m7", DType.FLOAT32)])
def test_clang_builds_it_for_the_core_that_it_is_given(tmp_path, cpu, dtype):
    tinycc.compile(_network(dtype), "cortex-m7", name="net").write(tmp_path / "net")
    headers = re.findall(r"(\S+)/string.h", call(["arm-none-eabi-gcc", "-M", "net/net_kernels.c"], tmp_path))
    clang = [
        "clang-22",
        "--target=arm-none-eabi",
        f"-mcpu={cpu}",
        "-mfloat-abi=hard",
        "-isystem",
        headers[0],
        *WARNINGS,
    ]
    for flags in (["-flto"], ["-x", "c++"], ["-std=c99", "-pedantic"]):
        call([*clang, *flags, "-c", "net/net_kernels.c"], tmp_path)
    assert f'Tag_CPU_name: "{cpu}"' in call(["arm-none-eabi-readelf", "-A", "net_kernels.o"], tmp_path)
    assert "_asm" in call(["arm-none-eabi-nm", "--defined-only", "--extern-only", "net_kernels.o"], tmp_path)


def test_rows_too_long_to_divide_by_are_left_to_other_kernels():
    """A lane finds its row by a 31-bit reciprocal of the width, which is one too many at this image's last pixel."""
    geometry = SAME | {"size": (1, 3), "pads": ((0, 0), (0, 0))}
    for dtype in (DType.INT8, DType.FLOAT32):
        (node,) = make.layer(np.random.default_rng(0), make.add_conv, (1, 2, 48_003, 1), dtype, **geometry).nodes
        assert not any(kernel.encoding.startswith(("packed", "VFMA")) for kernel in CORTEX_M7.kernels(node))


@pytest.mark.parametrize(
    ("flags", "dtype", "is_tuned"),
    [
        ("-mcpu=cortex-m0", DType.INT8, False),
        ("-mcpu=cortex-m3", DType.INT8, False),
        ("-mcpu=cortex-m4 -mbig-endian", DType.INT8, False),
        ("-mcpu=cortex-m33+nodsp", DType.INT8, False),
        ("-mcpu=arm1156t2-s", DType.INT8, False),
        ("-mcpu=cortex-m55 -D__ARM_FEATURE_BTI_DEFAULT", DType.INT8, False),
        ("-mcpu=cortex-m4 -D__ARM_RWPI", DType.INT8, False),
        ("-mcpu=cortex-m33", DType.INT8, True),
        ("-mcpu=cortex-m4 -mfloat-abi=soft", DType.INT8, True),
        ("-mcpu=cortex-m4 -mfloat-abi=soft", DType.FLOAT32, False),
        ("-mcpu=cortex-m4 -mfloat-abi=hard", DType.FLOAT32, True),
    ],
)
def test_assembly_reaches_only_cores_that_can_run_it(tmp_path, flags, dtype, is_tuned):
    tinycc.compile(_network(dtype), "cortex-m7", name="net").write(tmp_path / "net")
    text = call(["arm-none-eabi-gcc", "-mthumb", *flags.split(), "-E", "net/net_kernels.c"], tmp_path)
    assert (".pushsection" in text) == is_tuned

"""The runtime's own float functions, on every kind of input, against NumPy in double precision."""

import subprocess
from importlib.resources import files

import numpy as np
import pytest

import tinycc
from tests.codegen.plain.cases import FAMILIES, single
from tests.support import flags_for
from tinycc.codegen.plain.curves import REACHES
from tinycc.compiler.builder import Builder
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import ArgReduce, Elementwise, Pool, Reduce, Softmax, Window
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.targets.xtensa.toolchain import BOARD
from tinycc.validation.harness import Firmware, Mode

SPECIAL = np.array([0, np.inf, np.nan, 1, 0.5, 1.5, 2.5, 2, 3, 17, 88.7, 103, 2**23, 2**31, 2**63, 3e38], np.float32)
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])

EXACT = ["floor", "ceil", "round", "abs", "sign", "floor_mod", "minimum", "maximum", "less", "greater_equal", "equal"]
TOLERANCES = {"exp": 3e-7, "log": 3e-7, "sqrt": 2e-7, "tanh": 1e-6, "erf": 1e-6, "sin": 3e-7, "cos": 3e-7}
TOLERANCES |= {"logistic": 3e-7, "pow": 3e-5, "floor_div": 2e-7, **dict.fromkeys(EXACT, 0)}


def run(graph, target, *inputs, flags=None, **options):
    net = tinycc.compile(graph, target, name="net", ram="1M", **options)
    return [output[0] for output in Firmware(net.sources, Mode.RUN, flags or flags_for(target)).run([inputs])]


def operands():
    """All pairs of special values, ordinary numbers, and normal numbers of any size."""
    random = np.random.default_rng(0)
    any_size = random.choice([-1, 1], (2, 1500)) * np.exp(random.uniform(-87, 88, (2, 1500)))
    pairs = np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1))
    return np.hstack([pairs, random.normal(0, 3, (2, 1500)), any_size]).astype(np.float32)


@pytest.mark.parametrize("target", ["host", "cortex-m7", "esp32"])
def test_float_functions_are_accurate_everywhere(target):
    builder, data = Builder(), operands()
    a, b = (builder.input(name, TensorType(data[0].shape, DType.FLOAT32)) for name in "ab")
    binary = {"pow", "floor_div", *EXACT[5:]}
    graph = builder.finish(*(builder.elementwise(name, *(a, b)[: 1 + (name in binary)]) for name in TOLERANCES))
    formulas = run(graph, target, *data, optimize="flash")  # That leaves out the tables of cubics.
    results = zip(TOLERANCES.items(), formulas, Interpreter(graph).run(data), strict=True)
    for (name, tolerance), got, expected in results:
        floor = 1e-8 if name in ("sin", "cos") else 1e-37
        np.testing.assert_allclose(got.astype(float), expected, 2 * tolerance, floor * bool(tolerance), err_msg=name)


@pytest.mark.parametrize(("dtype", "stride"), [(DType.INT8, 1), (DType.INT16, 111)])
@pytest.mark.parametrize("scale", [1 / 127.5, 0.0123, 0.25, 3e-9])
def test_quantizing_gives_the_bits_of_a_division_next_to_ties(scale, dtype, stride):
    ties = (np.arange(-300, 300, dtype=np.float32) * stride + 0.5) * np.float32(scale)
    near = (ties.view(np.int32)[:, None] + [*range(-4, 5), *range(-6000, 6000, 61)]).astype(np.int32).view(np.float32)
    x = np.concatenate([near.ravel(), SPECIAL[~np.isnan(SPECIAL)]])
    quant = Quantization.per_tensor(scale, -77)
    graph = single(Elementwise("convert"), TensorType(x.shape, DType.FLOAT32), dtype=dtype, quant=quant)
    assert np.array_equal(run(graph, "host", x)[0], Interpreter(graph).run([x])[0])


@pytest.mark.parametrize("target", ["host", "esp32"])
def test_tables_of_cubics_are_accurate_and_leave_the_rest_to_the_formulas(target):
    builder, x = Builder(), np.float32([*np.linspace(-17, 17, 4001), *np.geomspace(1e-30, 1, 99), *SPECIAL])
    value = builder.input("x", TensorType(x.shape, DType.FLOAT32))
    graph = builder.finish(*(builder.elementwise(name, value) for name in REACHES))
    assert all("cubic" in stage.kernel.encoding for stage in tinycc.compile(graph, target).sources.program.stages)
    for name, got, expected in zip(REACHES, run(graph, target, x), Interpreter(graph).run([x]), strict=True):
        np.testing.assert_allclose(got, expected, 1e-6, 1e-6, err_msg=name)
        np.testing.assert_allclose(got[4001:4100], expected[4001:4100], 1e-5, err_msg=name)


@pytest.mark.parametrize("target", ["host", "cortex-m7", "esp32"])
def test_softmax_keeps_small_shares_masks_and_nan(target):
    x = np.float32([np.linspace(0, -85, 50), [3, -np.inf, -1e9, -3e38, -90] * 10, [1, np.nan] * 25, [1, -np.nan] * 25])
    graph = single(Softmax(), TensorType(x.shape, DType.FLOAT32))
    np.testing.assert_allclose(run(graph, target, x)[0], Interpreter(graph).run([x])[0], 1e-5, 1e-40)


@pytest.mark.parametrize("target", ["host", "esp32"])
def test_gates_saturate_without_passing_their_limits(target):
    builder, x = Builder(), np.linspace(5, 100, 5000, dtype=np.float32)
    value = builder.input("x", TensorType(x.shape, DType.FLOAT32))
    graph = builder.finish(*(builder.elementwise(name, value) for name in ("logistic", "tanh")))
    assert [results.max() for results in run(graph, target, x)] == [1, 1]


@pytest.mark.parametrize("target", ["host", "cortex-m7", "esp32"])
def test_maxima_and_minima_pass_over_nan_as_in_the_interpreter(target):
    builder, x = Builder(), np.random.default_rng(0).choice(np.float32([np.nan, np.nan, -1, 2]), (1, 4, 4, 8))
    value = builder.input("x", TensorType(x.shape, DType.FLOAT32))
    ops = Pool("max", Window((2, 2))), Reduce("max", (1,)), Reduce("min", (2,)), ArgReduce("max", 3)
    graph = builder.finish(*(builder.apply(op, value) for op in ops))
    for got, expected in zip(run(graph, target, x), Interpreter(graph).run([x]), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_every_half_float_converts_both_ways():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    singles = (halves.astype(np.float32).view(np.int32) + np.resize([4096, 4095, 4097], 1 << 16)).astype(np.int32)
    builder, inputs = Builder(), [halves, singles.view(np.float32)]
    types = (DType.FLOAT16, DType.FLOAT32)
    values = [builder.input("x", TensorType(halves.shape, dtype)) for dtype in types]
    graph = builder.finish(
        *(builder.apply(Elementwise("convert"), x, dtype=to) for x, to in zip(values, types[::-1], strict=True))
    )
    with np.errstate(all="ignore"):
        for got, expected in zip(run(graph, "host", *inputs), Interpreter(graph).run(inputs), strict=True):
            np.testing.assert_array_equal(got, expected)


def test_plain_integer_arithmetic_is_defined_at_the_limits():
    builder, inputs, outputs = Builder(), [], []
    for dtype in (DType.INT8, DType.INT32, DType.INT64):
        low, high = dtype.bounds
        edges = np.array([low, low + 1, -7, -2, -1, 0, 1, 2, 7, high], dtype.numpy)
        inputs += [edges[:, None], edges]
        a, b = (builder.input("x", TensorType(x.shape, dtype)) for x in inputs[-2:])
        outputs += [builder.elementwise(name, a) for name in ("abs", "neg", "square", "sign")]
        outputs += [
            builder.elementwise(x, a, b) for x in ("add", "sub", "mul", "floor_div", "floor_mod", "truncated_div")
        ]
    graph = builder.finish(*outputs)
    for got, expected in zip(run(graph, "host", *inputs), Interpreter(graph).run(inputs), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_arm_code_never_waits_for_the_fpus_flags(tmp_path):
    builder = Builder()
    for family in ("float functions", "softmax", "pool"):
        for graph in FAMILIES[family](np.random.default_rng(0)):
            if graph.inputs[0].type.dtype.is_float:
                builder.graph.inputs += graph.inputs
                builder.graph.outputs += builder.add(graph.nodes[0])
    folder = tinycc.compile(builder.graph, "portable", name="net").write(tmp_path / "net")
    core = ["-mcpu=cortex-m7", "-mfpu=fpv5-d16", "-mfloat-abi=hard"]
    command = ["arm-none-eabi-gcc", *core, "-O2", "-S", "-o", "-", folder / "net_kernels.c"]
    assembly = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert (assembly.count("vcmp"), "vmaxnm" in assembly) == (0, True)


def test_a_chip_with_a_16_bit_int_is_refused():
    header = files("tinycc") / "runtime_c" / "tinycc_memory.h"
    command = ["clang-22", "--target=msp430", "-ffreestanding", f"-I{BOARD / 'include'}", "-fsyntax-only", header]
    assert "needs an int of 32 bits" in subprocess.run(command, capture_output=True, text=True).stderr
